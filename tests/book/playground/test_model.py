"""The JavaScript model, in Chromium, against PyTorch. These need no built book."""

import json

import numpy as np
import pytest
import torch
from ffn_playground import assets

from ffn_teach.experiments.playground import hidden_values
from tests.book.playground.reference import (
    changed,
    ffn_of,
    logits_of,
    model_of,
    tokens_of,
)
from tests.helpers import array

VARIANTS = ["ReLU", "SwiGLU", "MoE"]
TEXT = (
    'If the "try" clause raises an exception, Python looks for a handler:\n'
    "   >>> def f(x, *args): return x[0] + 1  # then the next one, and so on"
)[:128]
ANY_MODEL = {
    "silence": {"held": [[0, unit, 0] for unit in range(0, 170, 5)]},
    "raise": {"held": [[1, 37, 12.5]]},
    "lower": {"held": [[2, 169, -8]]},
    "keep 1": {"keep": 1},
    "keep 4": {"keep": 4},
    "one off": {"off": [1]},
    "all off": {"off": [0, 1, 2]},
    "together": {"keep": 8, "held": [[0, 3, 5], [2, 100, 0]], "off": [1]},
}
MOE_ONLY = {
    "top 1": {"topK": 1},
    "top 8": {"topK": 8},
    "an expert off": {"closed": [[0, 3]]},
    "too few left": {"topK": 4, "closed": [[1, expert] for expert in range(6)]},
    "together": {"topK": 3, "closed": [[2, 0]], "keep": 2, "held": [[2, 255, 9]]},
}
CASES = [
    *(pytest.param(v, {}, id=v) for v in VARIANTS),
    *(
        pytest.param(v, c, id=f"{v}, {n}")
        for v in VARIANTS
        for n, c in ANY_MODEL.items()
    ),
    *(pytest.param("MoE", c, id=f"MoE, {n}") for n, c in MOE_ONLY.items()),
]


@pytest.fixture(scope="module")
def js(browser):
    """Evaluate an expression of ``model``, ``steps``, ``changes`` and model.js's names."""
    page, files = browser.new_page(offline=True), assets()
    for name in ["numbers.js", "model.js", "recording.js"]:
        page.add_script_tag(content=files[name])

    def evaluate(expression, variant="ReLU", text="a", changes=None):
        script = f"""([variant, tokens, changes]) => {{
            const {{ load, read, write, loss, pushes, keepLargest }} = ffnPlayground.model;
            const {{ settings, runs }} = ffnPlayground.recording;
            const model = load(settings, runs.find((run) => run.variant === variant));
            const steps = read(model, tokens, changes);
            const lists = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
            return JSON.stringify({expression}, lists);
        }}"""
        tokens = tokens_of(model_of(variant), text)
        return json.loads(page.evaluate(script, [variant, tokens, changes or {}]))

    yield evaluate
    page.close()


def assert_within(got, wanted):
    """Every single number, and not their mean."""
    np.testing.assert_allclose(got, array(wanted), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("variant", "changes"), CASES)
def test_the_logits_are_pytorchs(js, variant, changes):
    wanted = logits_of(variant, TEXT, changes)
    assert_within(js("steps.map((s) => s.logits)", variant, TEXT, changes), wanted)
    if changes:  # or ignoring them would pass
        assert (wanted - logits_of(variant, TEXT, {})).abs().max() > 0.1


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_stage_that_is_drawn_is_pytorchs(js, variant):
    model, text, changes = model_of(variant), TEXT[:12], {"held": [[0, 5, 9]]}
    sublayer, ffn, seen = model.blocks[1].feed_forward, ffn_of(model, 1), []
    with (
        changed(model, changes),
        sublayer.register_forward_pre_hook(lambda _, given: seen.extend(given)),
    ):
        model(torch.tensor(tokens_of(model, text)))
        x = sublayer.norm(seen[0])
        wanted = {"stream": seen[0], "input": x, "output": ffn(x)}
        wanted["hidden"] = hidden_values(ffn, x)
        if variant == "MoE":
            routing = ffn.route(x)
            weights = torch.zeros(12, 8).scatter(1, routing.experts, routing.weights)
            wanted |= {
                "routing.probabilities": routing.probs,
                "routing.weights": weights,
            }
        else:
            wanted["up"] = ffn.w_1(x)
        if variant == "SwiGLU":
            wanted["gate"] = ffn.activation(ffn.w_1_gate(x))
    for stage, values in wanted.items():
        got = js(f"steps.map((s) => s.layers[1].{stage})", variant, text, changes)
        assert_within(got, values)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("changes", [{}, {"keep": 4, "off": [2]}], ids=["as is", "cut"])
def test_the_likeliest_continuation_and_the_loss_are_pytorchs(js, variant, changes):
    model, text = model_of(variant), TEXT[:100]
    written, loss = js(
        "[[...write(model, steps, changes, 48)], loss(steps)]", variant, text, changes
    )
    assert len(written) == 29  # the context is then full
    with changed(model, changes):
        wanted = model.generate(text, 29, temperature=0)
    assert written == tokens_of(model, wanted[100:])
    targets = torch.tensor(tokens_of(model, text[1:]))
    logits = logits_of(variant, text, changes)[:-1]
    assert_within(loss, torch.nn.functional.cross_entropy(logits, targets))


def test_draws_follow_the_probabilities(js):
    draws = """Array.from({ length: 4000 }, (_, n) =>
        write(model, steps, changes, 1, { temperature: 0.7, seed: n + 1 }).next().value)"""
    wanted = (logits_of("ReLU", "of the ", {})[-1] / 0.7).softmax(dim=-1).numpy()
    shares = np.bincount(js(draws, text="of the "), minlength=len(wanted)) / 4000
    assert wanted.max() < 0.5 and abs(shares - wanted).max() < 0.025


def test_reusing_earlier_steps_changes_nothing(js):
    edited = "[...tokens.slice(0, 5), 7, ...tokens.slice(6)]"
    both = (
        f"[steps, []].map((known) => read(model, {edited}, {{}}, known).at(-1).logits)"
    )
    reused, fresh = js(both, text=TEXT[:12])
    assert reused == fresh != js("steps.at(-1).logits", text=TEXT[:12])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_units_votes_are_its_column_through_the_head(js, variant):
    model = model_of(variant)
    ffn = ffn_of(model, 2)
    column = torch.cat([e.w_2.weight for e in getattr(ffn, "experts", [ffn])], 1)[:, 70]
    wanted = model.head.weight @ (model.final_norm.weight * (column - column.mean()))
    assert_within(js("pushes(model, 2, 70)", variant), wanted)


def test_top_k_goes_by_size_and_keeps_no_more_when_values_tie(js):
    assert js("keepLargest(Float64Array.of(2, 2, 1, -3, 2), 2)") == [2, 0, 0, -3, 0]


def test_with_every_expert_off_the_ffn_adds_nothing(js):
    closed = {"closed": [[1, expert] for expert in range(8)]}
    got = js("steps.map((s) => s.logits)", "MoE", TEXT[:12], closed)
    assert_within(got, logits_of("MoE", TEXT[:12], {"off": [1]}))


def test_it_all_fits_in_two_megabytes():
    assert sum(len(text.encode()) for text in assets().values()) < 2_000_000
