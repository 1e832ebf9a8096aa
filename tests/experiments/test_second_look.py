"""The table of second looks in the docs, against the recordings."""

from ffn_teach.experiments import difference, load
from ffn_teach.experiments.second_look import CHANGES, PAIRS, TWIN
from tests.helpers import ROOT


def as_recorded(pair):
    recording = load(pair.recording)
    *_, axis = recording.settings["grid"]
    layer = pair.behind if pair.ahead == TWIN else pair.ahead
    return [
        recording.values("twin_loss", **pair.case, **{axis: layer})
        if value == TWIN
        else recording.values("loss", **pair.case, **{axis: value})
        for value in [pair.ahead, pair.behind]
    ]


def figures(name):
    """A row's cells. In bold is each scale at which the verdict is another."""
    again, first = load("second_look"), difference(*as_recorded(PAIRS[name]))
    assert first.mean < 0
    cells = []
    for change in [None, *CHANGES]:
        gap = first
        if change:
            sides = (f"{side}_loss" for side in ["ahead", "behind"])
            gap = difference(
                *(again.values(s, pair=name, change=change) for s in sides)
            )
        text = f"{gap.mean:+.3f} ± {gap.margin:.3f}".replace("-", "−")
        turned = CHANGES.get(change) and gap.verdict != first.verdict
        cells.append(f"**{text}**" if turned else text)
    return " | ".join(cells)


def test_the_docs_give_every_figure():
    page = (ROOT / "book" / "reference" / "recordings.md").read_text(encoding="utf-8")
    for name, pair in PAIRS.items():
        end = f"{figures(name)} |"
        rows = [row for row in page.splitlines() if row.endswith(end)]
        assert len(rows) == 1 and rows[0].startswith(f"| `{pair.recording}`"), name


def test_no_runner_up_rate_would_have_served_better():
    again = load("second_look")
    for name, pair in PAIRS.items():
        losses = again.values("behind_loss", pair=name, change="runner-up rate")
        ahead, behind = as_recorded(pair)
        assert difference(losses, behind).verdict != "lower", name
        assert difference(ahead, losses).mean < 0, name
