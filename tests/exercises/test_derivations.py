"""A derived solution must agree with what torch measures, and not only with itself."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ffn_teach import FFNSublayer, GLUFeedForward
from ffn_teach.exercises import backward, check, moe_training, why_ffn
from ffn_teach.layers.router import Router
from tests.helpers import assert_close


@pytest.mark.parametrize("base", [2, 3, 10, 16])
def test_the_adder_adds_every_pair(base):
    w_1, b_1, w_2, b_2 = why_ffn.digit_adder(base)
    pairs = torch.cartesian_prod(torch.arange(base), torch.arange(base))
    hidden = F.linear(F.one_hot(pairs).flatten(1).float(), w_1, b_1).relu()
    wanted = F.one_hot(pairs.sum(dim=1) % base).float()
    assert torch.equal(F.linear(hidden, w_2, b_2), wanted)


def test_squared_relu_backward_is_autograds():
    z, h_bar = torch.randn(5, 9, requires_grad=True), torch.randn(5, 9)
    h = z.relu().square()
    h.backward(h_bar)
    assert_close(backward.relu2_backward(h.detach(), h_bar), z.grad, 1e-5)


def test_the_sigmoid_routers_gradient_is_that_of_the_packages_router():
    logits, w_bar = torch.randn(6, 8, requires_grad=True), torch.randn(6, 3)
    routing = Router(8, 3, scores="sigmoid")(logits, None, torch.arange(6))
    routing.weights.backward(w_bar)
    chosen = logits.detach().gather(1, routing.experts)
    derived = moe_training.sigmoid_router_backward(chosen, w_bar)
    assert_close(derived, logits.grad.gather(1, routing.experts), 1e-5)


def by_autograd(x, scale, w_gate, w_1, w_2, eps, y_bar):
    d_model, d_ff = w_2.shape
    ffn = GLUFeedForward(d_model, d_ff)
    layer = FFNSublayer(ffn, d_model, norm_type="rms", eps=eps, dropout=0.0)
    parts = [layer.norm, ffn.w_1_gate, ffn.w_1, ffn.w_2]
    for part, weight in zip(parts, [scale, w_gate, w_1, w_2], strict=True):
        part.weight = nn.Parameter(weight)
    x = x.clone().requires_grad_()
    return torch.autograd.grad(layer(x), [x, *(p.weight for p in parts)], y_bar)


def test_the_sublayers_gradients_are_autograds():
    shapes = [(2, 3, 4), (4,), (7, 4), (7, 4), (4, 7), (2, 3, 4)]
    *given, y_bar = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    derived = backward.sublayer_backward(*given, 0.1, y_bar)
    for ours, theirs in zip(derived, by_autograd(*given, 0.1, y_bar), strict=True):
        assert_close(ours, theirs, 1e-12)


def test_an_answer_by_autograd_is_refused():
    assert "uses autograd" in check("sublayer_backward", by_autograd).hint
