"""Redo a slice of every recording, so that none can drift from the code."""

import copy
import json
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from ffn_teach.experiments import load, second_look
from ffn_teach.experiments.support.recording import FOLDER
from ffn_teach.experiments.support.runner import NAMES, all_runs, cases, experiment
from ffn_teach.lab.trial.variant import Variant
from tests.helpers import GPT2, T5, assert_close

TRAINED = [name for name in NAMES if "train" in experiment(name).SETTINGS]
TUNED = [n for n in TRAINED if n not in ["norm_placement", "sweep_rate"]]
RELEASED = json.loads(Path(__file__).with_name("released_keys.json").read_bytes())
SMOL = "HuggingFaceTB/SmolLM2-135M"

pytestmark = pytest.mark.extra


def redo(name, case, **changes):
    (pair,) = redo_together(name, [case], **changes)
    return pair


def redo_together(name, together, **changes):
    """New and old runs of cases that share a seed, a rate and a scale."""
    recording = load(name)
    settings = copy.deepcopy(recording.settings)
    if "stop_after" in changes and "train" in settings:
        settings["train"]["stop_after"] = changes.pop("stop_after")
    olds = [run for case in together for run in recording.select(**case)]
    if "tuning" in settings:  # straight to the rate and the scale that were chosen
        settings["tuning"] = {"rates": [olds[0]["learning_rate"]]}
        settings["tuning"]["tune_scale"] = "scale" in olds[0] and [olds[0]["scale"]]
    elif "tuning_rates" in olds[0]:
        settings["rates"] = [olds[0]["learning_rate"]]
    settings |= changes | {"seeds": [together[0]["seed"]]}
    settings["grid"] = {
        axis: [*dict.fromkeys(case[axis] for case in together)]
        for axis in settings["grid"]
    }
    # It changes no number, and takes longer than the steps that are redone.
    with patch.object(Variant, "examine"):
        runs = all_runs(name, settings, "cpu", progress=False)
    news = [run for case in together for run in runs if case.items() <= run.items()]
    return list(zip(news, olds, strict=True))


def skip_on_other_data(name, new, old):
    if new["text_sha256"] != old.get("text_sha256", load(name).text_sha256):
        pytest.skip(
            f"the losses of {name} were not compared: the installed data is not that "
            f"of its recording, made with Python {load(name).versions['python']}"
        )


@pytest.mark.parametrize("name", NAMES)
def test_holds_every_case_of_the_current_settings(name):
    recording, module = load(name), experiment(name)
    assert recording.settings == module.SETTINGS
    wanted = cases(module.SETTINGS)
    assert [{key: run[key] for key in wanted[0]} for run in recording.runs] == wanted
    assert module.LARGE.keys() <= module.SETTINGS.keys()
    limit = 1_000_000 if name == "playground" else 300_000  # it holds three models
    assert (FOLDER / f"{name}.json").stat().st_size < limit


@pytest.mark.parametrize("name", TRAINED)
def test_a_comparison_has_five_seeds(name):
    assert len(set(load(name).settings["seeds"])) >= 5


@pytest.mark.parametrize("name", RELEASED)
def test_keeps_its_released_cases_and_keys(name):
    recording = load(name)
    for axis, values in RELEASED[name]["grid"].items():
        assert set(values) <= set(recording.settings["grid"][axis])
    assert set(RELEASED[name]["keys"]) <= set().union(*recording.runs)


@pytest.mark.parametrize("name", TUNED)
def test_every_rate_is_the_best_tried_and_at_no_edge(name):
    for run in load(name).runs:
        for whose in ["", "twin_"] if "twin_loss" in run else [""]:
            rates = run[f"{whose}tuning_rates"]
            losses = np.array(run[f"{whose}tuning_losses"], dtype=float).mean(axis=1)
            best = np.nanargmin(losses)
            assert 0 < best < len(rates) - 1
            assert run[f"{whose}learning_rate"] == rates[best]


@pytest.mark.parametrize("name", TRAINED)
def test_the_first_steps_of_every_case(name, monkeypatch):
    # It decodes every held-out word, and after three steps there is nothing to compare.
    monkeypatch.setattr(experiment("recipes"), "accuracy", lambda *_: {})
    recording = load(name)
    seed, groups = recording.settings["seeds"][-1], defaultdict(list)
    for case in cases(recording.settings | {"seeds": [seed]}):
        (run,) = recording.select(**case)
        # One trial for all that it can hold, so that their baseline is run once.
        *others, _ = (case[axis] for axis in recording.settings["grid"])
        groups[run["learning_rate"], run.get("scale"), *others].append(case)
    brief = dict(stop_after=3, final_examples=1, watch_examples=1)
    pairs = [p for each in groups.values() for p in redo_together(name, each, **brief)]
    assert all(new["ffn_parameters"] == old["ffn_parameters"] for new, old in pairs)
    for new, old in pairs:
        skip_on_other_data(name, new, old)
        assert_close(new["first_losses"], old["first_losses"], 1e-4)


@pytest.mark.parametrize("name", TRAINED)
def test_one_run_as_far_as_its_first_checkpoint(name):
    recording = load(name)
    # At a high rate, the loss can fall so fast that rounding alone moves it by half.
    calmest = min(recording.runs, key=lambda run: run["learning_rate"])
    case = {key: calmest[key] for key in cases(recording.settings)[0]}
    step = recording.settings["watch_every"]
    new, old = redo(name, case, stop_after=step, final_examples=8)
    assert new["curve"][1] < new["curve"][0]
    skip_on_other_data(name, new, old)
    lists = [key for key, values in old.items() if isinstance(values, list)]
    by_step = [key for key in lists if len(new[key]) == 2 < len(old[key])]
    assert "curve" in by_step
    for key in by_step:
        assert_close(new[key], old[key][:2], 0.02 if key == "load" else 0.005)


@pytest.mark.parametrize("pair", second_look.PAIRS)
def test_the_first_steps_of_each_second_look(pair, monkeypatch):
    source = load(second_look.PAIRS[pair].recording)
    source.settings.update(final_examples=1, watch_examples=1)
    monkeypatch.setattr(second_look, "load", lambda _: source)
    changes = list(second_look.CHANGES)
    change = changes[list(second_look.PAIRS).index(pair) % len(changes)]
    case = {"pair": pair, "change": change, "seed": 4}
    new, old = redo("second_look", case, training={"stop_after": 3})
    for key in ["ahead_rate", "behind_rate"]:
        assert new[key] == old[key]
    skip_on_other_data("second_look", new, old)
    assert_close(new["first_losses"], old["first_losses"], 1e-4)


@pytest.mark.parametrize("model", load("model_sizes").settings["grid"]["model"])
def test_model_sizes(model):
    new, old = redo("model_sizes", {"model": model, "seed": 0})
    assert new == old | {"text_sha256": ""}


@pytest.mark.hub
@pytest.mark.parametrize("weights", ["trained", "random"])
def test_t5_activity(hub, weights):
    hub(T5)
    new, old = redo("t5_activity", {"weights": weights, "seed": 0}, passages=3)
    assert new["labels"] == old["labels"]
    assert new["picture"][3][5] == old["picture"][3][5]
    assert_close(new["passage_shares"], old["passage_shares"][:3], 1e-3)
    to_512 = old["token_counts"].index(512) + 1
    assert_close(*(np.array(run["silent"])[:, :to_512] for run in (new, old)), 1e-3)


@pytest.mark.hub
@pytest.mark.parametrize(
    "model", [T5, GPT2, pytest.param(SMOL, marks=pytest.mark.large_models)]
)
def test_real_top_k(hub, model):
    case = {"model": hub(model), "seed": 0}
    shares = load("real_top_k").settings["shares"]
    new, old = redo("real_top_k", case, shares=shares[::3], passages=1)
    # Rounding decides which unit is the k-th, and a damaged model magnifies that:
    # GPT-2's loss at a quarter differs by 0.03 between processors.
    assert_close(new["loss"][0], old["loss"][0][::3], 0.01)
    assert_close(
        new["loss_without_negatives"], old["losses_without_negatives"][0], 1e-3
    )
    for key in ["nonzero", "positive", "large"]:
        assert_close(new[key], old[f"{key}_by_passage"][0], 1e-3)


@pytest.mark.hub
def test_gpt2_memory(hub):
    hub(GPT2)
    values = load("gpt2_memory").settings["values"]
    case = {"group": "months", "seed": 0}
    new, old = redo("gpt2_memory", case, values=values[::4], controls=1, passages=2)
    assert_close(new["controls"][0], old["controls"][0][::4], 1e-3)
    assert_close(new["chosen"]["group"], old["chosen"]["group"][::4], 1e-3)
    assert new["changed_by_passage"] == old["changed_by_passage"][:2]
    new, old = new["chosen"], old["chosen"]
    assert_close(new["passage_peaks"], old["passage_peaks"][:2], 1e-3)
    for key, count in [("contexts", 1), ("writes", 8)]:
        (words, numbers), (old_words, old_numbers) = (
            zip(*run[key][:count], strict=True) for run in (new, old)
        )
        assert words == old_words
        assert_close(numbers, old_numbers, 1e-3)


@pytest.mark.large_models
def test_granite_routing(hub):
    hub(load("granite_routing").settings["model"])
    new, old = redo("granite_routing", {"seed": 0}, top_k=[8, 4], passages=[0, 1])
    assert_close(new["passage_load"], old["passage_load"][:2], 0.005)
    assert_close(new["passage_loss"], np.array(old["passage_loss"])[:2, :2], 1e-3)
    assert (np.array(new["experts"]) == old["experts"]).mean() > 0.99
