"""What it means for a stored model to open whole."""

from ffn_teach.probes import find_ffns
from tests.compatibility.write_models import logits
from tests.helpers import assert_close


def assert_whole(model, name, expected):
    wanted = expected[name]
    assert [(site.kind, site.d_ff) for site in find_ffns(model)] == wanted["ffns"]
    assert_close(logits(model), wanted["logits"])
    # Tied weights count once, so this also holds them tied.
    assert sum(p.numel() for p in model.parameters()) == wanted["parameters"]
    assert not any(part.training for part in model.modules())
    if name.startswith("small"):
        assert "".join(model.characters()) == "ab é\n"
    elif model.can_generate():
        assert model.generation_config.max_new_tokens == 7
