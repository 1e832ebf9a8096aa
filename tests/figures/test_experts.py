"""The numbers in the MoE drawings are those that MoELayer computes."""

import pytest
import torch

from ffn_teach.figures import example
from ffn_teach.figures.experts import (
    TOKENS,
    expert_rows,
    mixture,
    overflow,
    queues,
    router_gradient,
    sentence,
)
from tests.figures.helpers import column, group, numbers


def as_drawn(values):
    return pytest.approx(values.detach().flatten().tolist(), abs=0.0051)


def test_the_experts_together_are_the_examples_eight_units():
    x = sentence()
    together = sum(expert(x) for expert in mixture().experts)
    assert torch.equal(together, example.layer(d_ff=8)(x))
    assert list(TOKENS["cat"]) == example.token().tolist()


@pytest.mark.parametrize("top_k", [1, 2, 3, 4])
def test_one_token(top_k):
    moe, x = mixture(top_k), example.token()
    drawing, routing = expert_rows(moe, x), moe.route(x[None])
    assert column(drawing, "logit expert", 4) == [2, 0, 1, -1]
    assert column(drawing, "probability expert", 4) == as_drawn(routing.probs)
    chosen, order = routing.experts[0].sort()
    assert column(drawing, "weight expert", 4) == as_drawn(routing.weights[0, order])
    assert drawing.svg().count("does not run") == 4 - top_k
    rows = torch.tensor([numbers(drawing, f"answer {e + 1}") for e in chosen])
    assert rows[:, :2].tolist() == [moe.experts[e](x).tolist() for e in chosen]
    assert rows[:, 3:].sum(dim=0).tolist() == pytest.approx(moe(x).tolist(), abs=0.02)
    assert numbers(drawing, "y") == as_drawn(moe(x))


def test_a_batch_is_sorted_run_and_put_back():
    moe, x = mixture(), sentence()
    routing, last = moe.route(x), queues(moe, 4)
    for t, word in enumerate(TOKENS):
        assert numbers(queues(moe, 3), f"output {word}") == []
        assert numbers(last, f"output {word}") == as_drawn(moe(x)[t])
        for e, g in zip(routing.experts[t], routing.weights[t], strict=True):
            name = f"{word} in {e + 1}"
            assert numbers(last, f"weight of {name}") == as_drawn(g)
            assert numbers(last, f"answer to {name}") == as_drawn(moe.experts[e](x[t]))
            frame = group(last, f"queue {e + 1}")[0].attrib
            below_its_top = float(group(last, name)[0].get("y")) - float(frame["y"])
            assert 0 < below_its_top < float(frame["height"])


@pytest.mark.parametrize("factor", [1.0, 1.25, 1.5, None])
def test_the_crossed_tokens_are_those_that_the_layer_drops(factor):
    moe = mixture(capacity_factor=factor)
    drawing, routing = overflow(moe), moe.route(sentence())
    for word, experts, kept in zip(TOKENS, routing.experts, routing.kept, strict=True):
        texts = [
            "".join(group(drawing, f"{word} in {e + 1}").itertext()) for e in experts
        ]
        assert ["✕" not in text for text in texts] == kept.tolist()
    empty = 0 if factor is None else 4 * routing.capacity - routing.kept.sum()
    assert drawing.svg().count('data-name="padding') == empty


@pytest.mark.parametrize("renormalize", [True, False])
@pytest.mark.parametrize("top_k", [1, 2, 4])
def test_the_logits_gradients_are_those_behind_the_routers_own(top_k, renormalize):
    moe, x = mixture(top_k, renormalize=renormalize), example.token()
    delta_y = torch.tensor([1.0, -2.0])
    drawing = router_gradient(moe, x, delta_y)
    moe(x).backward(delta_y)
    assert numbers(drawing, "the mixture") == as_drawn(moe(x) @ delta_y)
    assert column(drawing, "logit", 4) == as_drawn(moe.gate.weight.grad[:, 0] / x[0])
    # One rule gives every row from what is drawn: its share × (its δ_g − the mean).
    (mean,) = numbers(drawing, "the mixture")
    for e in range(1, 5):
        *_, delta_g, share = [0, 0, *numbers(drawing, f"expert {e}")]
        (delta_s,) = numbers(drawing, f"logit {e}")
        assert delta_s == pytest.approx(share * (delta_g - mean), abs=0.05)
