"""The playground's recording holds the models that its code trains."""

import pytest
import torch

from ffn_teach.experiments import load, playground
from ffn_teach.experiments.support.small_model import text_task
from ffn_teach.lab import evaluate
from tests.experiments.test_recordings import redo
from tests.helpers import assert_close

VARIANTS = playground.SETTINGS["grid"]["variant"]


def recorded(variant):
    recording = load("playground")
    task = text_task(context=recording.settings["model"]["context"])
    if task.sha256 != recording.text_sha256:
        pytest.skip("this Python's language reference is not the recorded one")
    return recording.settings, *recording.select(variant=variant), task


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_first_steps(variant):
    settings, _, _ = recorded(variant)
    brief = {
        "training": settings["training"] | {"stop_after": 3},
        "endings": settings["endings"] | {"characters": 512, "at_least": 1},
        "final_examples": 1,
    }
    new, old = redo("playground", {"variant": variant, "seed": 0}, **brief)
    assert_close(new["first_losses"], old["first_losses"], 1e-4)
    assert new.keys() - {"text_sha256"} == old.keys()


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_stored_weights_give_the_recorded_loss(variant):
    settings, run, task = recorded(variant)
    model = playground.restore(settings, run)
    loss = evaluate(model, task, examples=settings["final_examples"])
    assert loss == pytest.approx(run["loss"], abs=1e-3)
    assert loss < run["baseline"] / 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_unit_has_the_recorded_mean_after_its_ending(variant):
    settings, run, task = recorded(variant)
    model, unit = playground.restore(settings, run), 40
    ending, mean = run["units"][1][unit]["reads"][0]
    windows = task.splits["train"].unfold(0, model.context, model.context)
    found = (windows.unfold(1, 4, 1) == task.encode(ending)).all(dim=-1)
    rows = found.any(dim=1)
    ffn, seen = model.blocks[1].feed_forward.ffn, []
    with torch.no_grad():
        with ffn.register_forward_pre_hook(lambda _, given: seen.extend(given)):
            model(windows[rows])
        values = playground.hidden_values(ffn, seen[0][:, 3:][found[rows]])[:, unit]
    assert len(values) >= settings["endings"]["at_least"]
    assert values.mean().item() == pytest.approx(mean, abs=0.051)
    assert values.abs().max() <= run["units"][1][unit]["peak"] + 0.051


@pytest.mark.parametrize("size", [0.0, 1e-3, 50.0])
def test_packing_moves_a_weight_by_half_a_step_at_most(size):
    weights = size * torch.randn(5, 7)
    error = playground.unpack(playground.pack(weights)) - weights
    assert error.abs().max() <= 1.001 * weights.abs().max() / 254
