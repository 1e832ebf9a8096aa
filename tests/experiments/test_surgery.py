"""The surgery recordings against the code, and the edits against figures known before."""

from functools import partial

import numpy as np
import pytest

from ffn_teach.experiments import load
from ffn_teach.experiments import surgery_quantise as rounding
from ffn_teach.experiments import surgery_recover as recover
from ffn_teach.experiments import surgery_svd as svd
from ffn_teach.experiments.support import editable
from ffn_teach.lab import load_pretrained, load_tokenizer, reference_text
from ffn_teach.probes import find_ffns
from ffn_teach.surgery import prune_model, without
from tests.experiments import test_recordings
from tests.helpers import assert_close

GPT2, SMOL = editable.MODELS
SCORED = ["remove", "prune", "quantise", "svd", "upcycle"]
# On the first 384 tokens of the reference text, measured with other code.
KNOWN = {
    GPT2: {
        "unedited": 3.44,
        "weights": {(8, "matrix"): 3.57, (8, "row"): 3.44, (4, "matrix"): 7.98}
        | {(4, "row"): 3.61, (4, "group"): 3.48},
        "hidden": {"passage": 3.60, "token": 3.44},
        "outlier": {"block": 2, "unit": 666, "channel": 447},
        "peak": 2317,
        "zeroed": 3.44,
        "rank_90": 507,
    },
    SMOL: {
        "unedited": 3.06,
        "weights": {(8, "matrix"): 3.10, (8, "row"): 3.07, (4, "matrix"): 13.07}
        | {(4, "row"): 3.56, (4, "group"): 3.19},
        "hidden": {"passage": 3.41, "token": 3.07},
        "outlier": {"block": 11, "unit": 1229, "channel": 507},
        "peak": 19229,
        "zeroed": 3.50,
        "rank_90": 354,
    },
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(GPT2, marks=pytest.mark.hub),
        pytest.param(SMOL, marks=[pytest.mark.hub, pytest.mark.large_models]),
    ],
)
def model(request, hub):
    yield hub(request.param)
    editable.load.cache_clear()


def redo(name, model, **changes):
    case = {"model": model, "seed": 0}
    return test_recordings.redo(f"surgery_{name}", case, **changes)


def first(losses):
    return np.array(losses)[..., :1]


@pytest.mark.parametrize("name", SCORED)
def test_each_loss_rests_on_5000_tokens_of_three_kinds(name):
    for run in load(f"surgery_{name}").runs:
        assert sum(run["tokens"]) > 5000 and len(set(run["kinds"])) == 3
        (other,) = load("surgery_prune").select(model=run["model"])
        assert_close(run["unedited"], other["unedited"], 1e-4)


def test_each_upcycling_rate_is_the_best_tried_and_at_no_edge():
    for run in load("surgery_upcycle").runs:
        for each in [run["dense"], run["upcycled"]]:
            rates, losses = zip(*each["tuning"], strict=True)
            assert 0 < np.argmin(losses) < len(rates) - 1
            assert each["rate"] == rates[np.argmin(losses)]


def test_the_edits_give_the_known_losses(model):
    subject, known = editable.load(model, "cpu"), KNOWN[model]
    ids = subject.tokenizer(reference_text(), return_tensors="pt")["input_ids"]
    baseline = subject.measure(ids[:, :384])

    def check(wanted, first=0, within=0.01):
        loss = subject.losses([baseline], first)[0]
        assert loss == pytest.approx(wanted, rel=0.001, abs=within)

    check(known["unedited"])
    for (bits, scale), wanted in known["weights"].items():
        with subject.everywhere(partial(rounding.rounded, bits=bits, scale=scale)):
            check(wanted)
    for scale, wanted in known["hidden"].items():
        with rounding.hidden_rounded(subject, 8, scale):
            # A value near a step falls to either side, as the processor has it.
            check(wanted, within=0.04 if scale == "passage" else 0.02)

    found = rounding.trace_outlier(subject, baseline)
    assert found.items() >= known["outlier"].items()
    assert abs(found["output"]) == pytest.approx(known["peak"], abs=1)
    ffn = subject.ffns[block := found["block"]]
    with subject.edited({block: rounding.zeroed(ffn, found)}):
        check(known["zeroed"], first=block)

    middle = svd.svds_of(subject.ffns[len(subject.ffns) // 2]).values()
    assert known["rank_90"] in [svd.spectrum(s, [1])["rank_90"] for _, s, _ in middle]

    if model == GPT2:
        losses = []
        for n, site in enumerate(find_ffns(subject.model)):
            with without(subject.model, site):
                losses += subject.losses([baseline], first=n)
        ends = [losses[0], min(losses[1:]), max(losses[1:])]
        assert ends == pytest.approx([7.72, 3.48, 3.58], abs=0.01)


def test_remove(model):
    new, old = redo("remove", model, passages=1, every=5)
    assert_close(new["without"], first(old["without"][::5]), 1e-3)
    subject = editable.load(model, "cpu")  # skipping the first blocks changes nothing
    with without(subject.model, find_ffns(subject.model)[5]):
        assert_close(subject.losses(subject.baselines([0])), new["without"][1], 1e-4)


def test_prune(model):
    new, old = redo("prune", model, passages=1, shares=[0.75])
    for rule in load("surgery_prune").settings["rules"]:
        assert_close(new[rule][0], first(old[rule][1]), 5e-3)


def test_quantise(model):
    new, old = redo("quantise", model, passages=1, bits=[4], scales=["group"])
    for key in ["4 bits by group", "hidden by token", "without the weight"]:
        assert_close(new[key], first(old[key]), 5e-3)
    assert_close(new["first_token"], old["first_token"][:1], 1e-3)
    assert_close(new["outlier"]["terms"], old["outlier"]["terms"], 1e-3)


def test_svd(model):
    new, old = redo("svd", model, passages=1, all_matrices=False)
    assert_close(new["one matrix"], first(old["one matrix"]), 1e-3)
    for name, spectrum in old["spectra"].items():
        assert_close(new["spectra"][name]["values"], spectrum["values"], 1e-3)


def test_upcycle(model):
    rate = load("surgery_upcycle").select(model=model)[0]["upcycled"]["rate"]
    sizes = dict(passages=1, tuning_windows=1, test_windows=1, stop_after=3)
    new, old = redo("upcycle", model, **sizes, rates=[rate], more_rates=0)
    assert max(new["gap at top-1"], new["gap at top-2"]) < 1e-5
    if new["training_sha256"] == old["training_sha256"]:
        assert_close(new["upcycled"]["curve"], old["upcycled"]["curve"][:3], 5e-3)


def test_text(model):
    edit = "4 bits by group"
    new, old = redo("text", model, edits=[edit], new_tokens=4)
    for start, whole in zip(new[edit]["texts"], old[edit]["texts"], strict=True):
        assert whole.startswith(start)
    assert new[edit]["change_on_loading"] == 0
    assert_close(new[edit]["megabytes"], old[edit]["megabytes"], 1e-3)


def test_time(model):
    new, old = redo(
        "time", model, shares=[0.5], prompt_tokens=4, new_tokens=1, rounds=2
    )
    for key in ["in_ffns", "in_blocks", "in_head"]:
        assert new[key] == old[key]
    assert np.shape(new["read"]) == np.shape(new["write"]) == (1, 3)


@pytest.mark.hub
@pytest.mark.large_models
def test_recover(hub):
    recording = load("surgery_recover")
    (old,) = recording.runs
    model, tokenizer = (
        load_pretrained(hub(old["model"]), "cpu"),
        load_tokenizer(old["model"]),
    )
    prune_model(model, recover.halves(model, tokenizer)[0].batches)
    first_question = dict([*recording.settings["quiz"].items()][:1])
    new = recover.examine(model, tokenizer, {"quiz": first_question, "new_tokens": 8})
    for key in ["same text", "passages"]:
        assert_close(new[key], old["on text"][key], 5e-3)
    assert old["on text"]["replies"][0].startswith(new["replies"][0])


def test_the_rate_of_distilling_is_the_best_tried_and_at_no_edge():
    (run,) = load("surgery_recover").runs
    rates, losses = zip(*run["tuning"], strict=True)
    assert run["rate"] == rates[np.argmin(losses)] and run["rate"] in rates[1:-1]
