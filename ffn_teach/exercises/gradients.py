"""Exercises for "Gradients"."""

import math
from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, normal, on


def pre_ln(x: Tensor, ffn: Callable, norm: Callable, dropout: Callable) -> Tensor:
    # x itself passes through nothing: no norm and no dropout.
    return x + dropout(ffn(norm(x)))


def clip(gradients: list[Tensor], limit: float) -> list[Tensor]:
    norm = math.sqrt(sum(gradient.square().sum().item() for gradient in gradients))
    scale = limit / norm if norm > limit else 1.0  # one scale keeps the direction
    return [gradient * scale for gradient in gradients]


def highest_rate(loss: Callable[[Tensor], Tensor], w: Tensor) -> float:
    w = w.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(w), w, create_graph=True)

    def dominant(shift: float) -> float:
        """The eigenvalue of the Hessian that lies farthest from ``shift``."""
        v = torch.randn_like(w)
        for _ in range(100):
            v = v / v.norm()
            (bent,) = torch.autograd.grad(gradient @ v, w, retain_graph=True)  # H v
            value, v = (bent @ v).item(), bent - shift * v
        return value

    sharpness = dominant(0.0)
    if sharpness < 0:  # that was the lowest eigenvalue; the highest is farthest from it
        sharpness = dominant(sharpness)
    return 2 / sharpness  # each step multiplies the error by 1 − rate · sharpness


def _sublayer_parts(norm: nn.Module, *shape: int) -> tuple:
    for learnt in norm.parameters():  # or any LayerNorm would do in its place
        nn.init.normal_(learnt)
    keep = 2.0 * (torch.rand(shape) < 0.5)  # one dropout mask, however often it is used
    ffn = nn.Sequential(nn.Linear(shape[-1], shape[-1]), nn.Tanh())
    x = (3 * torch.randn(shape) + 1).requires_grad_()
    return x, ffn, norm, lambda x: x * keep


def _sublayers() -> list[tuple]:
    return [
        _sublayer_parts(nn.LayerNorm(6), 3, 6),
        _sublayer_parts(nn.RMSNorm(5), 2, 4, 5),
    ]


def _large_and_small() -> list[tuple]:
    cases = [([*normal((3, 4), 5, (2, 1, 2))], 2.0), ([*normal((2, 2))], 0.1)]
    cases.append(([1e4 * each for each in normal(3, (2, 5))], 50.0))  # a spike
    # Joint norms of 5, 1.25, 0.625 and 0, set against limits that part the slips.
    for size, limit in [(1, 4.5), (0.25, 1.5), (0.125, 0.5), (0, 1.0)]:
        cases.append(([torch.tensor([size * part]) for part in (3.0, -4.0)], limit))
    return cases


def _bowl(*curvatures: float) -> tuple:
    passes, c = count(1), torch.tensor(curvatures)

    def note(_: Tensor) -> None:
        if next(passes) > 1000:
            raise MistakeError("That takes over 1,000 backward passes.")

    def loss(w: Tensor) -> Tensor:
        w = w.clone()
        if w.requires_grad:
            w.register_hook(note)
        return (c * w * w).sum() / 2

    return loss, torch.randn(len(c))


def _landscapes() -> list[tuple]:
    x, y, w = normal((32, 3), (32, 3), 48)

    def ffn_loss(w: Tensor) -> Tensor:
        w_1, w_2 = w.view(2, 8, 3)
        return (F.gelu((x + 1) @ w_1.T) @ w_2 - y).square().mean()

    wide = _bowl(*torch.linspace(0, 2, 1500).tolist(), 3.0)
    return [_bowl(1.0, 4.0), (ffn_loss, w), _bowl(-9.0, 4.0, 1.0), wide]


def _along_the_gradient(loss: Callable[[Tensor], Tensor], w: Tensor) -> Tensor:
    gradient = torch.autograd.functional.jacobian(loss, w)
    bent = torch.autograd.functional.vhp(loss, w, gradient)[1]
    return 2 * (gradient @ gradient) / (gradient @ bent)


def _always_scaled(gradients: list[Tensor], limit: float) -> list[Tensor]:
    return clip([1e6 * gradient for gradient in gradients], limit)


EXERCISES = [
    Exercise(
        pre_ln,
        on(_sublayers),
        {
            "That is Post-LN: the norm sits on the residual path.": (
                lambda x, f, n, d: n(x + d(f(x)))
            ),
            "The residual adds the normalised x. Keep the original for it.": (
                lambda x, f, n, d: n(x) + d(f(n(x)))
            ),
            "The residual connection is missing.": lambda x, f, n, d: d(f(n(x))),
            "Dropout is on the sum, so it erases parts of x too.": (
                lambda x, f, n, d: d(x + f(n(x)))
            ),
            "Dropout goes on the FFN's output, not its input.": (
                lambda x, f, n, d: x + f(d(n(x)))
            ),
            "That is a norm of your own. Call the one that you were given.": (
                lambda x, f, n, d: x + d(f(F.layer_norm(x, x.shape[-1:])))
            ),
            "The norm is missing: the FFN should read norm(x).": (
                lambda x, f, n, d: x + d(f(x))
            ),
            "The dropout is missing.": lambda x, f, n, d: x + f(n(x)),
        },
    ),
    Exercise(
        clip,
        on(_large_and_small),
        {
            "Each tensor is clipped alone, which turns the gradient. Use one scale.": (
                lambda g, limit: [clip([each], limit)[0] for each in g]
            ),
            "That clamps each number, which turns the gradient. Scale it instead.": (
                lambda g, limit: [each.clamp(-limit, limit) for each in g]
            ),
            "A gradient under the limit is scaled up. Leave it alone.": _always_scaled,
        },
        tolerance=1e-4,  # torch's own adds 1e-6 to the norm
        advice="Gradients over the limit should end with a joint norm of exactly limit.",
    ),
    Exercise(
        highest_rate,
        on(_landscapes),
        {
            "That rate lands on the bottom in one step. Descent bears a higher one.": (
                lambda loss, w: highest_rate(loss, w) / 2
            ),
            "That is the sharpness itself. Turn it into a rate.": (
                lambda loss, w: 2 / highest_rate(loss, w)
            ),
            "That is the curvature along the gradient. Another direction is sharper.": (
                _along_the_gradient
            ),
        },
        tolerance=0.01,
        advice="Has it converged, and to the highest eigenvalue rather than the lowest?",
    ),
]
