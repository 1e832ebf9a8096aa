import csv
import importlib
import json
import math
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import warnings
from dataclasses import replace
from functools import partial

import cloudpickle
import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from torch import nn

import ffn_teach as ft
from ffn_teach import lab
from ffn_teach.fast import GroupedMoE, by_fusing, by_grouping, by_padding
from ffn_teach.lab import Comparison, TextTask
from ffn_teach.lab.transformer import PLAIN_FFN, ffns_of
from ffn_teach.lab.trial import observer
from ffn_teach.lab.trial.variant import Variant
from ffn_teach.layers import shared
from ffn_teach.probes import count_flops, count_parameters, diagnose
from tests.helpers import ROOT

TEXT = " ".join(f"{n} and {n * n}," for n in range(300))
TASK = TextTask(TEXT, context=8)
SMALL = dict(d_model=16, n_heads=2, batch_size=4, final_examples=16, watch_examples=2)
MOE = partial(ft.MoELayer, num_experts=4, expert=PLAIN_FFN)


def compare(variants, task=TASK, **options):
    usual = SMALL | dict(rates=[0.01], seeds=2, steps=2, tuning_seeds=1)
    usual |= dict(tune_scale=False, device="cpu", progress=False)
    return lab.compare(variants, task, **usual | options)


@pytest.fixture
def trained(monkeypatch):
    """The settings of every run that starts."""
    calls, train = [], observer.train

    def spy(model, task, settings, **options):
        calls.append(settings)
        return train(model, task, settings, **options)

    monkeypatch.setattr(observer, "train", spy)
    return calls


class Wrapped(nn.Module):
    def __init__(self, then, d_model, d_ff):
        super().__init__()
        self.ffn, self.then = PLAIN_FFN(d_model, d_ff), then

    def forward(self, x):
        return self.then(self.ffn(x))


def even_only(d_model, d_ff):
    return nn.Sequential(
        nn.Linear(d_model, d_ff), nn.GLU(), nn.Linear(d_ff // 2, d_model)
    )


def test_two_copies_tie_exactly_and_another_layer_does_not():
    dropping = ft.PositionwiseFeedForward
    result = compare({"a": dropping, "other": ft.GLUFeedForward, "b": dropping})
    assert result.losses["a"] == result.losses["b"] != result.losses["other"]
    assert len(set(result.losses["a"])) == 2
    assert result.verdict("b") == "within noise"


@pytest.mark.parametrize(
    "task",
    ["text", "names", pytest.param("pronunciation", marks=pytest.mark.slow), "digits"],
)
def test_on_any_task_weights_outside_the_ffn_depend_on_the_seed_alone(task):
    task = {
        "text": lambda: TASK,
        "names": lab.NamesTask,
        "pronunciation": lab.PronunciationTask,
        "digits": lab.DigitsTask,
    }[task]()

    def outside(ffn, seed):
        model = Variant("", ffn, task, {"d_model": 16, "n_heads": 2}, 8).model(seed)
        first, second = (next(f.parameters()) for f in ffns_of(model)[:2])
        assert not torch.equal(first, second)
        named = model.named_parameters()
        return torch.cat([p.flatten() for n, p in named if "feed_forward.ffn" not in n])

    assert torch.equal(outside(PLAIN_FFN, 3), outside(MOE, 3))
    assert not torch.equal(outside(PLAIN_FFN, 3), outside(PLAIN_FFN, 4))
    result = compare({"plain": PLAIN_FFN, "gated": ft.GLUFeedForward}, task)
    assert np.isfinite(list(result.losses.values())).all()


def test_variants_see_the_same_batches(monkeypatch):
    seen, loss = [], TASK.loss

    def spy(model, inputs, targets):
        if model.training and len(inputs) == 5:
            seen.append(inputs.tolist())
        return loss(model, inputs, targets)

    monkeypatch.setattr(TASK, "loss", spy)
    compare({"dropout": ft.PositionwiseFeedForward, "MoE": MOE}, batch_size=5)
    assert len(seen) == 8
    assert seen[:4] == seen[4:] and seen[:2] != seen[2:4]


@pytest.mark.parametrize("match", ["parameters", "flops"])
def test_widths_are_chosen_to_match(match):
    variants = {
        "plain": PLAIN_FFN,
        "gated": ft.GLUFeedForward,
        "MoE": MOE,
        "shared": shared(PLAIN_FFN),
        "refuses narrow": partial(ft.DynamicFFN, min_ff=100),
        "refuses odd": even_only,
    }
    result = compare(variants, match=match, d_ff=200, seeds=1, steps=1)
    costs = []
    for name, make in variants.items():
        ffns = nn.Sequential(*(make(16, result.widths[name]) for _ in range(2)))
        assert count_parameters(ffns) == result.parameters[name]
        assert count_flops(ffns, torch.randn(1, 16)) == result.flops[name]
        costs.append(getattr(result, match)[name])
    assert costs == pytest.approx([costs[0]] * 6, rel=0.02)
    assert result.widths["plain"] == 200
    assert result.cautions == []


def test_what_cannot_be_matched_gets_no_verdict():
    def fixed(d_model, d_ff):
        return PLAIN_FFN(d_model, 7)

    with pytest.warns(UserWarning, match="could not be matched within 2%"):
        result = compare({"plain": PLAIN_FFN, "fixed": fixed, "twin": fixed})
    assert "'fixed' could not be matched" in str(result)
    assert result.verdict("fixed") == "no verdict: sizes differ"
    assert result.verdict("plain", "fixed") == "no verdict: sizes differ"
    assert result.verdict("twin", "fixed") == "within noise"
    unmatched = compare({"plain": PLAIN_FFN, "gated": ft.GLUFeedForward}, match=None)
    assert unmatched.widths == {"plain": 64, "gated": 64}
    assert "no verdict" not in unmatched.verdict("gated")


def test_no_run_inherits_another_ones_weights():
    one = PLAIN_FFN(16, 64)
    before, wrapper = one.w_1.weight.clone(), shared(PLAIN_FFN)
    wrapper(16, 64).w_1.weight.data.fill_(math.nan)
    variants = {"used": wrapper, "new": shared(PLAIN_FFN), "one": lambda *_: one}
    result = compare(variants, match=None)
    assert result.losses["used"] == result.losses["new"]
    assert torch.equal(one.w_1.weight, before)


def test_rates_are_chosen_on_unreported_seeds(trained):
    rates, seeds = [1e-5, 3e-3, 3e-2, 0.3, 1e30], [1000, 7]
    result = compare(
        {"plain": PLAIN_FFN, "gated": ft.GLUFeedForward},
        rates=rates,
        seeds=seeds,
        steps=12,
    )
    assert [each.seed for each in trained] == [1001] * 10 + seeds * 2
    for name, reported in zip(result.rates, [trained[10], trained[12]], strict=True):
        assert list(result.tuning[name]) == rates
        assert result.tuning[name][1e30] == [math.inf]
        best = min(rates, key=result.tuning[name].get)
        assert reported.learning_rate == result.rates[name] == best


def pretend(monkeypatch, loss):
    """In place of training, ``loss(ffn, rate, scale)``, read from the model itself."""

    def run(self, model, task, settings):
        ffn = ffns_of(model)[0]
        scale = ffn.w_1.weight.abs().max().item() * 4  # torch draws up to 1 / √16
        return {"loss": 1 + loss(ffn, settings.learning_rate, scale)}

    monkeypatch.setattr(observer.Observer, "run", run)


def off(value, ideal):
    return math.log(value / ideal) ** 2


def test_each_variant_gets_its_own_rate_and_scale_at_no_edge(monkeypatch):
    def loss(ffn, rate, scale):
        gated = isinstance(ffn, ft.GLUFeedForward)
        return off(rate, 0.1 if gated else 0.01) + off(scale, 6 if gated else 0.4)

    pretend(monkeypatch, loss)
    variants = {"plain": PLAIN_FFN, "gated": ft.GLUFeedForward}
    usual = SMALL | dict(seeds=2, steps=2, tuning_seeds=1, progress=False)
    result = lab.compare(variants, TASK, rates=[0.005, 0.01, 0.025], **usual)
    assert result.rates == {"plain": 0.01, "gated": 0.1}
    assert result.scales == {"plain": 0.4, "gated": 6.25}
    assert [len(tried) for tried in result.search.values()] == [6, 9]
    assert list(result.tuning["gated"]) == [0.005, 0.01, 0.025, 0.05, 0.1, 0.2]
    assert result.losses["gated"] == pytest.approx([1, 1], abs=0.01)
    assert result.cautions == [] and "not tuned" not in str(result)


def test_a_close_rate_is_tried_again_at_the_new_scale(monkeypatch):
    def loss(ffn, rate, scale):
        return 0.01 * off(rate, 0.02 if scale < 2 else 0.01) + off(scale, 2.5)

    pretend(monkeypatch, loss)
    result = compare({"plain": PLAIN_FFN}, rates=[0.01, 0.02, 0.04], tune_scale=True)
    assert (result.rates["plain"], result.scales["plain"]) == (0.01, 2.5)
    assert min(result.tuning["plain"]) == 0.005


def test_a_scale_that_loses_at_the_best_rate_is_tried_at_the_runner_up(monkeypatch):
    table = {(0.02, 1): 0.02, (0.01, 1): 0.03, (0.02, 2.5): 0.025, (0.01, 2.5): 0}

    def loss(ffn, rate, scale):
        return table.get((rate, round(scale, 1)), 1)

    pretend(monkeypatch, loss)
    result = compare({"plain": PLAIN_FFN}, rates=[0.01, 0.02, 0.04], tune_scale=True)
    assert (result.rates["plain"], result.scales["plain"]) == (0.01, 2.5)


def test_one_scale_is_used_untuned(monkeypatch):
    pretend(monkeypatch, lambda ffn, rate, scale: off(scale, 2.5))
    result = compare({"plain": PLAIN_FFN}, tune_scale=[2.5])
    assert result.losses["plain"] == pytest.approx([1, 1], abs=0.01)
    assert result.scales == {"plain": 2.5} and result.search == {"plain": {}}


def test_a_search_that_ends_at_its_limit_is_warned_of(monkeypatch):
    pretend(monkeypatch, lambda ffn, rate, scale: off(rate, 0.1) + off(scale, 1000))
    with pytest.warns(UserWarning, match="'plain', 0.02, is at the edge.*higher"):
        compare({"plain": PLAIN_FFN}, rates=[0.01, 0.02], widen=0)
    with pytest.warns(UserWarning, match="'plain', 0.5, is at the edge.*lower"):
        compare({"plain": PLAIN_FFN}, rates=[1, 2], widen=1)
    with pytest.warns(UserWarning, match="scale for 'plain', 244.141, is as far"):
        compare({"plain": PLAIN_FFN}, tune_scale=True)


@pytest.mark.filterwarnings("ignore:The best scale")
@pytest.mark.parametrize("which", ["w_1", "w_"])
def test_larger_initial_weights_win_nothing_once_both_are_tuned(which):
    def larger(d_model, d_ff):
        ffn = ft.GLUFeedForward(d_model, d_ff)
        for name, weight in ffn.named_parameters():
            weight.data *= 4 if name.startswith(which) else 1
        return ffn

    variants = {"usual": ft.GLUFeedForward, "larger": larger}
    untuned, tuned = (
        compare(variants, steps=6, tune_scale=s) for s in [False, [0.4, 1, 2.5]]
    )
    assert untuned.losses["larger"] != pytest.approx(untuned.losses["usual"], abs=0.05)
    assert tuned.losses["larger"] == pytest.approx(tuned.losses["usual"], abs=0.005)
    assert tuned.scales["usual"] == tuned.scales["larger"]
    assert "sizes at which 'larger' builds w_1.weight" in " ".join(str(tuned).split())
    assert tuned.verdict("larger").endswith(" (initial scale tuned away)")
    assert "tuned away" not in untuned.verdict("larger")
    _, row = csv.DictReader(tuned.to_csv().splitlines())
    assert row["verdict"] == tuned.verdict("larger") and float(row["margin"]) > 0


class Stacked(nn.Module):
    """Its matrices are split and masked before they are used."""

    def __init__(self, d_model, d_ff):
        super().__init__()
        self.both = nn.Parameter(nn.Linear(d_model, 2 * d_ff).weight.view(2, d_ff, -1))
        self.down = nn.Linear(d_ff, d_model)

    def forward(self, x):
        gate, up = self.both * torch.ones(self.both.shape).tril()
        return self.down(torch.einsum("...d,fd->...f", x, gate).relu() * (x @ up.T))


class Bare(nn.Module):
    """Square, as in the maths, with a gain and nothing named as ours are."""

    def __init__(self, d_model, d_ff):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d_model))
        self.b, self.a = (nn.Linear(d_model, d_model).weight for _ in "ab")

    def forward(self, x):
        return (x.mul_(self.gain.detach()) * self.gain @ self.a).relu() @ self.b


EXPERTS = {"gate.weight", *(f"experts.{n}.w_1.weight" for n in range(4))}
GATES = {f"experts.{n}.w_1_gate.weight" for n in range(4)}
STACKS = {"gate.weight", "experts.w_1.weight"}


@pytest.mark.parametrize(
    ("ffn", "scaled"),
    [
        (ft.GLUFeedForward, {"w_1.weight", "w_1_gate.weight"}),
        (shared(PLAIN_FFN), {"w_1.weight"}),
        (Bare, {"a"}),
        (Stacked, {"both"}),
        (partial(ft.DynamicFFN, min_ff=4), {"w_1.weight", "controller.weight"}),
        (MOE, EXPERTS),
        (partial(MOE, dispatch=by_fusing), EXPERTS),
        (partial(MOE, expert=ft.GLUFeedForward, dispatch=by_fusing), EXPERTS | GATES),
        *(
            (lambda *sizes, way=way: GroupedMoE(MOE(*sizes), dispatch=way), STACKS)
            for way in [by_grouping, by_padding]
        ),
        (lambda *_: nn.LayerNorm(16), set()),
    ],
)
def test_the_scale_multiplies_once_each_matrix_that_reads_the_token(ffn, scaled):
    variant = Variant("", ffn, TASK, {"d_model": 16}, 16)
    before, after = variant.model(0), variant.model(0)
    lab.scale_first_weights(after, TASK, 3)
    for (name, old), new in zip(
        before.named_parameters(), after.parameters(), strict=True
    ):
        factor = 3 if name.partition("feed_forward.ffn.")[2] in scaled else 1
        assert torch.equal(new, factor * old) and new.grad is None, name
        assert new.requires_grad
    assert repr(after) == repr(before) and after.training


def test_a_variant_that_diverges_loses_and_ends_nothing():
    variants = {"plain": PLAIN_FFN, "NaN": partial(Wrapped, lambda y: y * math.nan)}
    result = compare(variants)
    assert result.losses["NaN"] == [math.inf] * 2
    assert result.verdict("NaN") == "worse: 2 of 2 diverged"
    assert result.verdict("plain", against="NaN").startswith("better")
    assert "2 of 2 diverged" in str(result)


def test_a_run_that_blows_up_and_stays_finite_has_diverged():
    model = TASK.model(d_model=16, n_heads=2, seed=0)
    settings = lab.TrainSettings(steps=3, learning_rate=30, warmup=0, batch_size=4)
    assert observer.Observer("cpu", 16).run(model, TASK, settings) == {"loss": math.inf}
    assert math.isfinite(lab.evaluate(model, TASK))


def test_a_layer_that_is_never_finite_is_not_told_to_widen():
    variants = {"NaN": partial(Wrapped, torch.sqrt)}
    with pytest.warns(UserWarning, match="diverged at every rate"):
        assert len(compare(variants, rates=[0.01, 0.02]).cautions) == 1


def silent_at_first(d_model, d_ff):
    layer = Wrapped(lambda y: y.roll(-1, dims=1), d_model, d_ff)
    for weight in layer.ffn.w_2.parameters():
        nn.init.zeros_(weight)
    return layer


def swap_pairs(y):
    """It leaks, though nothing sees the last token."""
    return y[:, [1, 0, 3, 2, 5, 4, 6, 7]]


class Remembering(Wrapped):
    """It leaks, and no two calls give the same output."""

    def __init__(self, d_model, d_ff):
        super().__init__(lambda y: y.roll(-1, dims=1), d_model, d_ff)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) + self.calls


def with_spare(spare, d_model, d_ff):
    layer = PLAIN_FFN(d_model, d_ff)
    layer.spare = spare(nn.Linear(d_model, d_ff))
    return layer


@pytest.mark.parametrize(
    ("variant", "flaw"),
    [
        (partial(Wrapped, lambda y: y + y.mean(dim=-2, keepdim=True)), "a later token"),
        (partial(Wrapped, lambda y: y + y.roll(1, dims=0)), "a later token"),
        (partial(Wrapped, swap_pairs), "a later token"),
        (silent_at_first, "a later token"),
        (Remembering, "a later token"),
        (partial(Wrapped, lambda y: y * random.Random().random()), "some random"),
        (partial(with_spare, lambda layer: layer), "no gradient reached .*spare"),
        (partial(with_spare, lambda layer: [layer]), ".*spare.*nn.ModuleList"),
    ],
)
def test_a_flaw_that_would_spoil_the_trial_is_warned_of(variant, flaw):
    with pytest.warns(UserWarning, match=f"In 'mine', {flaw}"):
        result = compare(
            {"plain": PLAIN_FFN, "mine": variant}, match=None, seeds=1, steps=1
        )
    assert len(result.flaws) == 1
    assert "In 'mine'" in str(result)
    leaks = flaw == "a later token"
    assert (result.verdict("mine") == "no verdict: it leaks") == leaks
    assert (result.verdict("plain", "mine") == "no verdict: its rival leaks") == leaks


def test_a_capacity_is_no_leak():
    limited = partial(MOE, capacity_factor=1.0)  # its queues are in token order
    assert compare({"MoE": limited}, seeds=1, steps=1).flaws == []


def test_diagnose_finds_a_leak_that_starts_at_zero():
    assert "a later token" in str(diagnose(silent_at_first(16, 64)))


def test_numpy_and_python_are_seeded_and_left_as_they_were():
    def drawn(d_model, d_ff):
        layer = Wrapped(lambda y: y * random.random() + np.random.rand(), d_model, d_ff)
        layer.ffn.w_1.weight.data = torch.tensor(np.random.randn(d_ff, d_model)).float()
        return layer

    results = []
    for seed in [1, 2]:
        np.random.seed(seed)
        random.seed(seed)
        results.append(compare({"mine": drawn}, seeds=[0, 2**64 - 1]))
        assert np.random.rand() == np.random.RandomState(seed).rand()
        assert random.random() == random.Random(seed).random()
    assert results[0] == results[1] and not results[0].flaws


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (lambda d_model: None, "TypeError"),
        (PLAIN_FFN(16, 64), "class or function"),
        (lambda d, f: 3, "class or function"),
        (nn.Linear, r"returned \(2, 8, 64\)"),
        (lambda d, f: nn.Linear(d, 1), r"returned \(2, 8, 1\)"),
        (partial(Wrapped, lambda y: (y, 0)), "returned a tuple"),
        (partial(Wrapped, lambda y: y.sigmoid().add_(1)), "training step.*inplace"),
    ],
)
def test_a_broken_variant_is_named_before_any_training(variant, cause, trained):
    with pytest.raises(ValueError, match=f"variant 'mine' .*{cause}"):
        compare({"plain": PLAIN_FFN, "mine": variant})
    assert trained == []


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"variants": {}}, "variants must be"),
        ({"variants": [PLAIN_FFN]}, "variants must be"),
        ({"variants": {"none": lambda *_: nn.Identity()}}, "has no parameters"),
        ({"match": "size"}, "match must be"),
        ({"rates": 0.01}, "rates must be a list"),
        ({"rates": [0.01, -1]}, "each of rates must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "seeds must be all different"),
        ({"seeds": range(10**12)}, "seeds must be a list of 1 to 1000"),
        ({"steps": 0}, "steps must be"),
        ({"n_heads": 3}, "^n_heads must be"),
        ({"d_ff": 0}, "^d_ff must be"),
        *(
            ({size: 10**9}, "at most 1,000,000,000")
            for size in ["n_layers", "d_model", "d_ff"]
        ),
        ({"n_layers": 10**5}, "n_layers must be .* to 10000,"),
        *(
            ({name: 10**9}, f"{name} must be")
            for name in ["steps", "batch_size", "workers"]
        ),
        ({"final_examples": 10**9}, "final_examples must be"),
        ({"learning_rate": 0.1}, "pass rates="),
        ({"stepz": 3}, "takes 'stepz'"),
        ({"task": lab.DigitsTask}, "task must be"),
        ({"task": "no/such.txt"}, "no/such.txt"),
        ({"tune_scale": 2.5}, "tune_scale must be"),
        ({"tune_scale": [1, 0]}, "each of tune_scale must be"),
        ({"measure": lambda model, task: {"w": model}}, "watch or measure"),
        ({"measure": lambda model, task: 0.5}, "must be a dictionary"),
        ({"measure": lambda model, task: {"loss": 0}}, "already has a 'loss'"),
        ({"watch": lambda model, task: {"curve": 0}}, "already has a 'curve'"),
        (dict.fromkeys(["watch", "measure"], lambda *_: {"a": 0}), "already has"),
    ],
)
def test_a_bad_argument_is_named_before_any_training(bad, message, trained):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        compare(**{"variants": {"plain": PLAIN_FFN}} | bad)
    assert trained == []


def test_a_text_file_and_numpys_numbers(tmp_path):
    (tmp_path / "mine.txt").write_bytes(TEXT.encode("utf-8-sig"))
    numbers = dict(seeds=np.arange(2), rates=np.array([0.01]), d_model=np.int64(16))
    result = compare({"plain": PLAIN_FFN}, tmp_path / "mine.txt", **numbers)
    assert result.losses == compare({"plain": PLAIN_FFN}, TextTask(TEXT)).losses
    result.save(tmp_path / "mine.json")
    assert Comparison.load(tmp_path / "mine.json") == result


def test_measures_join_the_report():
    def size(model, task):
        return {"size": model.head.weight.norm().item()}

    result = compare({"plain": PLAIN_FFN}, watch=size, watch_every=1, seeds=1)
    ((run,),) = result.runs.values()
    assert run["step"] == [0, 1, 2]
    assert len(set(run["size"])) == len(run["curve"]) == 3
    ((last,),) = compare({"plain": PLAIN_FFN}, measure=size, seeds=1).runs.values()
    assert last["size"] == run["size"][-1]


def test_a_measure_that_turns_into_a_tensor_is_saved_as_its_number(tmp_path):
    values = iter([0.0, torch.tensor(0.25)])
    result = compare({"a": PLAIN_FFN}, measure=lambda *_: {"x": next(values)}, seeds=1)
    result.save(tmp_path / "trial.json")
    assert Comparison.load(tmp_path / "trial.json").runs["a"][0]["x"] == 0.25


def interrupted(monkeypatch, trained, after, *arguments, **options):
    spy = observer.train

    def interrupt(*arguments, **options):
        if len(trained) == after:
            raise KeyboardInterrupt
        return spy(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as raised:
        patch.setattr(observer, "train", interrupt)
        compare(*arguments, **options)
    assert "finished runs are kept" in raised.value.__notes__[-1]
    trained.clear()


def test_an_interrupted_trial_goes_on(trained, monkeypatch):
    variants = {"plain": PLAIN_FFN, "gated": ft.GLUFeedForward}
    interrupted(monkeypatch, trained, 5, variants, seeds=3)
    resumed = compare(variants, seeds=3)
    assert len(trained) == 1 + 2  # what was left, and a check of each variant
    assert resumed == compare(variants, seeds=3)
    assert len(trained) == 3 + 6


@pytest.fixture
def editable():
    """A layer, and a value that it uses. No first step shows a change to the value."""
    top = [100.0]

    def clamp(y):
        return y if torch.is_grad_enabled() else y.clamp(max=top[0])

    return {"mine": partial(Wrapped, clamp)}, top


def test_an_edit_after_an_interruption_is_noticed(trained, monkeypatch, editable):
    variants, top = editable
    interrupted(monkeypatch, trained, 2, variants, seeds=3)
    top[0] = 0.1
    assert compare(variants, seeds=3) == compare(variants, seeds=3)
    assert len(trained) == 6


@pytest.mark.slow
def test_kept_runs_are_reused_only_while_they_stand(trained, tmp_path, editable):
    def runs(**changes):
        fresh = compare(variants, **changes)
        trained.clear()
        assert compare(variants, keep_in=tmp_path, **changes) == fresh
        return len(trained)

    variants, top = editable
    assert [runs(seeds=3), runs(seeds=3), runs(seeds=4)] == [3, 1, 2]
    top[0] = 0.1
    assert runs(seeds=4) == 4
    top[0] = 0.2
    assert runs(seeds=[4, 5]) == 2
    assert runs(seeds=6) == 5  # the new runs vouch for none of the old
    assert runs(seeds=3, measure=lambda *_: {"pair": (1, 2)}) == 3
    assert runs(seeds=3, measure=lambda *_: {"pair": (1, 2)}) == 1
    assert runs(seeds=3, steps=3) == 3


@pytest.mark.filterwarnings("ignore:The best scale")
def test_an_edit_that_acts_at_one_scale_alone_is_noticed(monkeypatch, tmp_path):
    best = [2.5]

    def loss(ffn, rate, scale):
        return off(scale, best[0]) if scale > 2 else off(scale, 2.5)

    pretend(monkeypatch, loss)
    trial = partial(compare, {"plain": PLAIN_FFN}, tune_scale=True, keep_in=tmp_path)
    assert trial().scales == {"plain": 2.5}
    best[0] = 4.5
    assert trial().scales == {"plain": 6.25}


def test_a_kept_run_that_is_damaged_or_diverged_is_redone(trained, tmp_path):
    first = compare({"plain": PLAIN_FFN}, seeds=3, keep_in=tmp_path)
    (file,) = tmp_path.iterdir()
    diverged = json.loads(file.read_bytes()) | {"rate 0.01, seed 0": {"loss": math.inf}}
    cases = {b"": 3, b"\xff": 3, b"[]": 3, json.dumps(diverged).encode(): 1 + 1}
    for content, runs in cases.items():
        file.write_bytes(content)
        trained.clear()
        assert compare({"plain": PLAIN_FFN}, seeds=3, keep_in=tmp_path) == first
        assert len(trained) == runs


MY_LAYER = """
import torch
from torch import nn

TOP = 100

class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h): return h / 2
    @staticmethod
    def backward(ctx, gradient): return gradient / 2

class Top(nn.Module):
    def forward(self, h): return Halve.apply(h) if self.training else h.clamp(max=TOP)

def make(d, f): return nn.Sequential(nn.Linear(d, f), nn.ReLU(), Top(), nn.Linear(f, d))
"""


@pytest.mark.slow
def test_workers_run_the_code_that_the_caller_has_now(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_layer.py").write_text(MY_LAYER)
    monkeypatch.syspath_prepend(tmp_path)
    module, lock = importlib.import_module("my_layer"), threading.Lock()
    variants = {
        "mine": module.make,
        "lambda": lambda d, f: PLAIN_FFN(d, f, activation=lambda z: z.sin()),
        "cannot be sent": lambda d, f: lock and PLAIN_FFN(d, f),
    }
    before = compare(variants)
    (tmp_path / "my_layer.py").write_text(MY_LAYER.replace("ReLU", "Sigmoid"))
    module.TOP = 0.1  # no first step shows this, and no file has it
    here = compare(variants)
    there = compare(
        variants, workers=2, progress=True, measure=lambda *_: {"in": os.getpid()}
    )
    assert "6/6" in capsys.readouterr().out
    assert here.losses["mine"] != pytest.approx(before.losses["mine"])
    for name, runs in there.runs.items():
        assert there.losses[name] == pytest.approx(here.losses[name])
        assert (runs[0]["in"] == os.getpid()) == (name == "cannot be sent")
    assert not multiprocessing.active_children()
    assert not cloudpickle.list_registry_pickle_by_value()
    del sys.modules["my_layer"]


@pytest.mark.slow
def test_a_patch_that_the_workers_lack_is_refused(monkeypatch):
    monkeypatch.setattr(
        ft.GLUFeedForward, "forward", lambda f, x: f.w_2(f.w_1(x) * f.w_1_gate(x))
    )
    with pytest.raises(ValueError, match=r"'mine' computes something else.*workers=1"):
        compare({"mine": ft.GLUFeedForward}, workers=2)


@pytest.mark.slow
def test_a_script_with_workers_ends_without_a_warning():
    script = (
        "from ffn_teach.lab.progress import progress_bar\n"
        "from ffn_teach.lab.trial.jobs import Job, working\n"
        "job = Job('g', 'a', lambda: {'n': progress_bar(False).n})\n"
        "with working('', 2, None, False) as finish:\n"
        "    print(finish([job]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[{'n': 0}]\n", "")


@pytest.fixture(scope="module")
def result():
    names = ["plain", "<b>$x^{$ 门控", "=1|*2*", "noisy", "lost"]
    with warnings.catch_warnings(action="ignore"):
        real = compare(
            dict.fromkeys(names, PLAIN_FFN),
            rates=[0.01, 0.02],
            widen=0,
            tune_scale=True,
            seeds=3,
        )
    rows = [
        [1, 2, 3],
        [0.9, 1.9, 2.89],
        [1.1, 2.1, 3.11],
        [0.5, 2.4, 2.9],
        [1, math.inf, 1],
    ]
    runs = (
        [
            {"loss": x} | ({"step": [0, 2], "curve": [4, x]} if x < 9 else {})
            for x in row
        ]
        for row in rows
    )
    return replace(real, runs=dict(zip(names, runs, strict=True)))


def test_the_table_gives_paired_intervals_and_plain_verdicts(result):
    rows = str(result).splitlines()[1:6]
    assert [row.rsplit("  ", 1)[1] for row in rows] == [
        "baseline",
        "better",
        "worse",
        "within noise",
        "worse: 1 of 3 diverged",
    ]
    assert "-0.103 ± 0.014" in rows[1]  # unpaired, the margin would be over 2
    assert rows[0].split()[:4] == ["plain", "64", "4,256", "8,192"]
    assert "&lt;b&gt;<span>$</span>x^{" in result._repr_html_()
    with pytest.raises(ValueError, match="one of 'plain'"):
        result.verdict("Plain")


def test_the_table_as_markdown_and_csv_keeps_names_as_text(result, tmp_path):
    page = MarkdownIt("commonmark").enable("table").render(result.to_markdown())
    assert page.count("<tr>") == 6 and "<th>FLOPs</th>" in page
    for cell in ["&lt;b&gt;$x^{$ 门控", "=1|*2*", "-0.103 ± 0.014"]:
        assert f"<td>{cell}</td>" in page

    text = result.to_csv(tmp_path / "trial.csv")
    assert (tmp_path / "trial.csv").read_bytes().decode("utf-8-sig") == text
    rows = list(csv.DictReader(text.splitlines()))
    assert [row["variant"] for row in rows[1:3]] == ["<b>$x^{$ 门控", "'=1|*2*"]
    assert float(rows[1]["change"]) == result.difference(rows[1]["variant"]).mean
    assert [rows[0][key] for key in ["parameters", "FLOPs"]] == ["4256", "8192"]


def test_thin_evidence_is_called_so():
    text = " ".join(str(compare({"a": PLAIN_FFN, "b": PLAIN_FFN}, seeds=1)).split())
    for words in [
        "no verdict from one seed",
        "rate was not tuned",
        "weights was not tuned",
        "add steps",
    ]:
        assert words in text


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.slow
def test_the_plot_shows_every_seed_and_keeps_names_as_text(result, tmp_path):
    figure = result.plot()
    figure.savefig(tmp_path / "plot.png")  # as maths, the second name would not parse
    tuning, scales, curves, seeds = figure.axes
    assert {1, 2.5} <= set(scales.lines[0].get_xdata())
    assert [list(curves.lines[n].get_ydata()) for n in [0, 4]] == [[4, 2], [4, 1]]
    assert [list(line.get_xdata()) for line in seeds.lines] == [*result.losses.values()]
    assert list(tuning.lines[0].get_xdata()) == [0.01, 0.02]
    assert seeds.get_yticklabels()[-1].get_text() == "lost (1 diverged)"


def test_it_saves_and_loads(result, tmp_path):
    file = tmp_path / "trial.json"
    result.save(str(file))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert Comparison.load(file) == result
    for content, message in [
        ('{"comparison_format": 3}', "upgrade"),
        ('{"format": 1}', "not a whole comparison"),
        ("{", "not a whole comparison"),
    ]:
        file.write_text(content)
        with pytest.raises(ValueError, match=message):
            Comparison.load(file)
    torch.save({}, file)
    with pytest.raises(ValueError, match="not a whole comparison"):
        Comparison.load(file)
    with pytest.raises(FileNotFoundError, match="no folder"):
        result.save(tmp_path / "no" / "trial.json")


def test_a_leak_in_a_file_of_format_1_gets_no_verdict(tmp_path):
    old = ROOT / "tests/compatibility/commit-3558bee/comparison.json"
    content = json.loads(old.read_bytes())
    _, name = content["runs"]
    content["flaws"] = [f"In {name!r}, a later token changes an earlier one's output."]
    (tmp_path / "old.json").write_text(json.dumps(content))
    assert (
        Comparison.load(tmp_path / "old.json").verdict(name) == "no verdict: it leaks"
    )
