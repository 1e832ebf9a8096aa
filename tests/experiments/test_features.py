"""The experiments of "More features than units": their measures, and a slice of each."""

import math
import warnings

import numpy as np
import pytest
import torch

from ffn_teach.experiments import gpt2_edit, load, transcoder
from ffn_teach.experiments.fact_capacity import bits_held
from ffn_teach.experiments.gpt2_units import two_words
from ffn_teach.experiments.support.rates import MOST_RATES, TUNING_SEED, tuned
from tests.experiments.test_recordings import redo
from tests.helpers import GPT2, assert_close


@pytest.mark.parametrize("best", [0.125, 2, 16])
def test_tuning_widens_until_the_best_rate_is_at_no_edge(best):
    def loss(rate, seed):
        assert seed == TUNING_SEED
        return abs(math.log2(rate / best))

    found = tuned(loss, [1, 2, 4]) if best > 1 else tuned(loss, [0.5, 1, 2])
    assert found["learning_rate"] == best
    assert min(found["tuning_rates"]) < best < max(found["tuning_rates"])


def test_tuning_ends_on_a_tie_and_on_an_endless_slope():
    assert tuned(lambda *_: 0.0, [1, 2, 4])["learning_rate"] == 2
    assert len(tuned(lambda rate, _: -rate, [1, 2, 4])["tuning_rates"]) == MOST_RATES


@pytest.mark.parametrize("name", ["fact_capacity", "transcoder"])
def test_every_rate_is_the_best_tried_on_another_seed_and_at_no_edge(name):
    recording = load(name)
    assert TUNING_SEED not in recording.settings["seeds"]
    assert len(set(recording.settings["seeds"])) >= 5
    for run in recording.runs:
        at = run["tuning_rates"].index(run["learning_rate"])
        assert 0 < at < len(run["tuning_rates"]) - 1
        assert run["tuning_losses"][at] == min(run["tuning_losses"])


@pytest.mark.parametrize(
    ("p", "bits"), [(1 - 1e-7, 4), (1 / 2, 3), (1 / 16, 0), (1 / 64, -2)]
)
def test_bits_held_by_three_facts(p, bits):
    probs = torch.full((3, 16), (1 - p) / 15).fill_diagonal_(p)
    assert bits_held(probs.log(), torch.arange(3)) == pytest.approx(3 * bits, abs=1e-4)


@pytest.mark.extra
@pytest.mark.parametrize("exposures", [100, 1000])
def test_fact_capacity(exposures):
    case = {"d_ff": 32, "offered": 2, "exposures": exposures, "seed": 4}
    new, old = redo("fact_capacity", case)
    assert (new["parameters"], new["facts"]) == (old["parameters"], old["facts"])
    # At such rates, rounding sends a run along another path, as another seed would.
    for key in ["bits", "bits_in_int8", "recalled"]:
        assert_close(new[key], old[key], 0.08)


def test_explained_is_the_correlation():
    strengths, endings = torch.rand(50, 3), torch.arange(50) % 4
    both = np.corrcoef(np.eye(4)[endings].T, strengths.numpy().T)
    assert_close(transcoder.explained(strengths, endings), both[:4, 4:], 1e-4)


def test_readability_tells_one_meaning_from_two_and_from_luck():
    texts = ["".join("abcd"[n] for n in row) for row in torch.randint(4, (8000, 3))]

    def on(ending):
        return torch.tensor([float(text.endswith(ending)) for text in texts])

    first_half = torch.arange(8000) < 4000
    units = [
        on("ab"),
        on("ab") + on("cd"),
        torch.where(first_half, on("ab"), on("cd")),  # its description does not hold
        torch.rand(8000),
        on("ab") * first_half,  # silent where it would be tested
    ]
    scores = transcoder.readability(torch.stack(units, dim=1), texts)
    assert scores["live"].tolist() == [0, 1, 2, 3]
    assert scores["rule"][0] == "ab"
    # One of two equally common endings, each a sixteenth of the text, explains 7/15.
    assert scores["whole"].tolist() == pytest.approx([1, 7 / 15, 0, 0], abs=0.05)
    assert scores["top"][[0, 2]].tolist() == [1, 0]


@pytest.mark.extra
def test_transcoder():
    new, old = redo("transcoder", {"width": 256, "kept": 4, "seed": 0})
    assert new["loss"] < new["loss_with_transcoder"] < new["loss_when_cut"]
    if new["text_sha256"] != load("transcoder").text_sha256:
        warnings.warn("other data: only the direction was checked", stacklevel=1)
        return
    for key in ["loss", "loss_with_transcoder"]:
        assert_close(new[key], old[key], 0.02)
    for key in ["units_whole", "random_whole", "features_whole", "features_top"]:
        assert_close(new[key], old[key], 0.15)


def test_the_shortlist_needs_two_real_words():
    assert two_words([" ice", "Ice", " ice", "ice", *[" every"] * 4, "x"])
    assert not two_words([" ice"] * 9 + [" every"] * 3)
    assert not two_words([" ice"] * 6 + [" of"] * 6)
    assert not two_words([" ice"] * 12)


@pytest.mark.hub
def test_gpt2_units(hub):
    hub(GPT2)
    new, old = redo("gpt2_units", {"seed": 0}, layers=2)
    assert new["shortlist"] == [unit for unit in old["shortlist"] if unit[0] < 2]
    assert_close(new["tests"], old["tests"], 1e-3)
    assert_close(new["in_common"], old["in_common"], 0.02)
    assert [peak[:3] for peak in new["peaks"]] == [peak[:3] for peak in old["peaks"]]
    pairs = ([run["chosen"], *run["drawn"][:6]] for run in (new, old))
    for a, b in zip(*pairs, strict=True):
        assert (a["unit"], a["places"][0][:3]) == (b["unit"], b["places"][0][:3])
        assert_close(*([place[3] for place in u["places"]] for u in (a, b)), 1e-3)


def test_the_careful_edit_is_exact_and_moves_the_other_keys_least():
    keys, change = torch.rand(20, 6).double(), torch.randn(3).double()
    direction = torch.linalg.solve(keys.T @ keys, keys[0])
    delta = gpt2_edit.rank_one(change, keys[0], direction).requires_grad_()
    assert_close(delta @ keys[0], change)
    assert torch.linalg.matrix_rank(delta) == 1
    # No change that keeps the edit lowers the harm: the gradient lies along the key.
    (gradient,) = torch.autograd.grad((keys @ delta.T).square().sum(), delta)
    unit = keys[0] / keys[0].norm()
    assert_close(torch.outer(gradient @ unit, unit), gradient)


@pytest.mark.parametrize("n", range(gpt2_edit.SETTINGS["edits"]))
def test_no_question_already_has_the_new_answer(n):
    asked = gpt2_edit.questions(gpt2_edit.SETTINGS, n)
    assert all(true != new for *_, true, new in asked)
    assert len({prompt for _, prompt, *_ in asked}) == len(asked)


@pytest.mark.hub
def test_gpt2_edit(hub):
    hub(GPT2)
    new, old = redo("gpt2_edit", {"layer": 4, "seed": 0}, edits=1)
    for how in ["before", "plain", "careful", "guarded"]:
        tolerance = 1e-3 if how == "before" else 0.05
        for key, values in old["edits"][0][how].items():
            assert_close(new["edits"][0][how][key], values, tolerance)
