"""What A fair trial says of the second looks, against the recordings."""

from ffn_teach.experiments import difference, load
from ffn_teach.experiments.second_look import PAIRS, as_recorded


def test_no_runner_up_rate_would_have_served_better():
    again = load("second_look")
    for name, pair in PAIRS.items():
        losses = again.values("behind_loss", pair=name, change="runner-up rate")
        ahead, behind = as_recorded(pair)
        assert ahead.mean() < behind.mean(), name
        assert difference(losses, behind).verdict != "lower", name
        assert difference(ahead, losses).mean < 0, name
