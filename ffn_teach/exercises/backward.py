"""Exercises for "The backward pass"."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, MistakeError, Trial, on


def relu2_backward(h: Tensor, delta_h: Tensor) -> Tensor:
    # The slope is 2 · max(0, z), and max(0, z) is the root of h.
    return delta_h * 2 * h.sqrt()


def sublayer_backward(
    x: Tensor,
    scale: Tensor,
    w_gate: Tensor,
    w_1: Tensor,
    w_2: Tensor,
    eps: float,
    delta_y: Tensor,
) -> tuple[Tensor, ...]:
    shape = x.shape
    x, delta_y = x.reshape(-1, shape[-1]), delta_y.reshape(-1, shape[-1])
    r = (x.square().mean(dim=-1, keepdim=True) + eps).sqrt()
    n = x / r
    seen = scale * n
    z, up = seen @ w_gate.T, seen @ w_1.T
    s = z.sigmoid()

    delta_h = delta_y @ w_2
    delta_up = delta_h * z * s
    delta_z = delta_h * up * (s + z * s * (1 - s))
    delta_seen = delta_up @ w_1 + delta_z @ w_gate
    delta_n = delta_seen * scale
    # Through r: its gradient is −Σ delta_n · n / r, and ∂r/∂x is n / d_model.
    through_r = -n * (delta_n * n).mean(dim=-1, keepdim=True) / r
    delta_x = delta_y + delta_n / r + through_r  # the residual, the numerator, and r
    return (
        delta_x.reshape(shape),
        (delta_seen * n).sum(dim=0),
        delta_z.T @ seen,
        delta_up.T @ seen,
        delta_y.T @ (z * s * up),
    )


def by_hand(cases: Callable[[], list[tuple]]) -> Trial:
    """The trial that refuses an answer for which autograd keeps a tensor."""

    def refuse(_: Tensor) -> Tensor:
        raise MistakeError("That uses autograd. Write each gradient out yourself.")

    def trial(answer: Any) -> list:
        with torch.autograd.graph.saved_tensors_hooks(refuse, refuse):
            return on(cases)(answer)

    return trial


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def _squares() -> list[tuple]:
    shapes = [(4, 9), (2, 3, 5), (7,)]
    return [
        ((4 * _random(*shape)).relu().square(), _random(*shape)) for shape in shapes
    ]


def _sublayers() -> list[tuple]:
    return [
        (x, _random(d), _random(f, d), _random(f, d), _random(d, f), eps, delta_y)
        for tokens, d, f, eps in [
            ((5,), 4, 7, 1e-5),
            ((2, 3), 6, 6, 0.5),
            ((), 3, 2, 0.1),
        ]
        for x, delta_y in [_random(2, *tokens, d)]
    ]


def _flawed_sublayer(flaw: str, *given: Any) -> tuple[Tensor, ...]:
    x, *_, eps, delta_y = given
    delta_x, *rest = sublayer_backward(*given)
    r = (x.square().mean(dim=-1, keepdim=True) + eps).sqrt()
    n, normed = x / r, delta_x - delta_y
    # The path through r is along n, so it can be solved for, given the two paths' sum.
    along = (normed * n).mean(dim=-1, keepdim=True) * r.square() / eps
    through_r = -n * along
    delta_x = {
        "residual": normed,
        "constant r": delta_x - through_r,
        "sum": delta_x + (x.shape[-1] - 1) * through_r,
    }[flaw]
    return delta_x, *rest


EXERCISES = [
    Exercise(
        relu2_backward,
        by_hand(_squares),
        {
            "The slope is 2z, and h is z squared.": lambda h, delta: 2 * h * delta,
            "That is plain ReLU's slope.": lambda h, delta: delta * (h > 0),
            "The slope of z² is 2z: the 2 is missing.": lambda h, delta: (
                h.sqrt() * delta
            ),
            "That is the slope. Multiply it by delta_h.": lambda h, delta: 2 * h.sqrt(),
        },
    ),
    Exercise(
        sublayer_backward,
        by_hand(_sublayers),
        {
            "Only x's gradient is off: the residual passes delta_y straight to it.": (
                partial(_flawed_sublayer, "residual")
            ),
            "Only x's gradient is off: r is no constant, since x moves it.": (
                partial(_flawed_sublayer, "constant r")
            ),
            "Only x's gradient is off: r takes a mean, so divide its path by d_model.": (
                partial(_flawed_sublayer, "sum")
            ),
            "The gradients of w_gate and w_1 have changed places.": lambda *given: [
                sublayer_backward(*given)[n] for n in [0, 1, 3, 2, 4]
            ],
        },
    ),
]
