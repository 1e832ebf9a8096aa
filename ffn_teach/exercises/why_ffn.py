"""Exercises for "Why an FFN"."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, call, on


def one_matrix(
    w_1: Tensor, b_1: Tensor, w_2: Tensor, b_2: Tensor
) -> tuple[Tensor, Tensor]:
    # x + W₂(W₁x + b₁) + b₂ = (I + W₂W₁)x + (W₂b₁ + b₂)
    return torch.eye(len(w_2)) + w_2 @ w_1, w_2 @ b_1 + b_2


def hinge_weights(xs: Tensor, ys: Tensor) -> Tensor:
    slopes = ys.diff() / xs.diff()
    # A hinge never switches off again, so its weight is the change of slope.
    return torch.cat([slopes[:1], slopes.diff()])


def digit_adder(base: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # Every unit reads s = a + b, which is linear in the two one-hot vectors.
    bends = torch.arange(-1.0, 2 * base - 2)
    w_1 = torch.arange(float(base)).repeat(len(bends), 2)
    w_2 = torch.zeros(base, len(bends))
    # Hinges at s − 1, s and s + 1, weighted 1, −2 and 1, make a spike at s. Output
    # c has a spike at c and one at c + base. No sum is past the last hinges.
    for s in range(2 * base - 1):
        for unit, weight in [(s, 1), (s + 1, -2), (s + 2, 1)]:
            if unit < len(bends):
                w_2[s % base, unit] += weight
    return w_1, -bends, w_2, torch.zeros(base)


def product_from_hinges(error: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # x · y = g(x + y) − g(x − y), where g(u) = u² / 4 and u runs from −2 to 2.
    pieces = math.ceil(1 / math.sqrt(error))  # a chord of length h is off by h² / 16
    h = 4 / pieces
    corners = -2 + h * torch.arange(pieces)
    bends = torch.full((pieces,), h / 2)  # each chord is steeper than the last by this
    bends[0] = -1 + h / 4  # the first chord's own slope
    w_1 = torch.tensor([[1.0, 1.0]] * pieces + [[1.0, -1.0]] * pieces)
    w_2 = torch.cat([bends, -bends])[None]
    return w_1, -corners.repeat(2), w_2, torch.zeros(1)  # the two g(−2) cancel


def _layers() -> list[tuple]:
    return [
        (torch.randn(f, d), torch.randn(f), torch.randn(d, f), torch.randn(d))
        for d, f in [(3, 12), (5, 2), (1, 1)]
    ]


def _curves() -> list[tuple]:
    return [((0.2 + torch.rand(n)).cumsum(0) - 2, torch.randn(n)) for n in [6, 2, 3]]


def _sums_of_every_pair(answer: Any) -> list[Tensor]:
    outputs = []
    for base in [10, 2, 7]:
        parts = call(answer, base)
        four = isinstance(parts, tuple | list) and len(parts) == 4
        if not four or not all(isinstance(part, Tensor) for part in parts):
            raise MistakeError("Return four tensors: w_1, b_1, w_2 and b_2.")
        w_1, b_1, w_2, b_2 = (part.double() for part in parts)
        units = b_1.numel()
        shapes = [(units, 2 * base), (units,), (base, units), (base,)]
        got = [tuple(part.shape) for part in parts]
        if got != shapes:
            raise MistakeError(f"In base {base}, expected shapes {shapes}, got {got}.")
        if units > 2 * base + 1:
            raise MistakeError(
                "That is too many units. Pairs with the same sum can share them: "
                "let every unit read a + b."
            )
        pairs = torch.cartesian_prod(*[torch.arange(base)] * 2)
        x = F.one_hot(pairs).flatten(1).double()
        outputs.append(F.linear(F.linear(x, w_1, b_1).relu(), w_2, b_2))
    return outputs


def _a_unit_for_each_pair(base: int) -> tuple[Tensor, ...]:
    pairs = torch.cartesian_prod(*[torch.arange(base)] * 2)
    w_2 = F.one_hot(pairs.sum(dim=1) % base).T
    return F.one_hot(pairs).flatten(1), -torch.ones(base**2), w_2, torch.zeros(base)


def _adder_of(base: int, sums: range, weights: list[int]) -> tuple[Tensor, ...]:
    w_1, b_1, _, b_2 = digit_adder(base)
    w_2 = torch.zeros(base, len(b_1) + 2)
    for s in sums:
        w_2[s % base, s : s + 3] += torch.tensor(weights)
    return w_1, b_1, w_2[:, :-2], b_2


def _multiplies(weights: Any, error: float) -> bool:
    w_1, b_1, w_2, b_2 = (torch.as_tensor(each).detach() for each in weights)
    d_ff, most = len(w_1), int(3 / math.sqrt(error) + 6)
    shapes = [tuple(each.shape) for each in (w_1, b_1, w_2, b_2)]
    if shapes != [(d_ff, 2), (d_ff,), (1, d_ff), (1,)]:
        wanted = "(d_ff, 2), (d_ff,), (1, d_ff) and (1,)"
        raise MistakeError(f"The shapes should be {wanted}. Yours are {shapes}.")
    if d_ff > most:
        raise MistakeError(
            f"For error = {error} you may use {most} units, not {d_ff:,}."
        )
    # The edges, and points on no grid: on its own corners any such layer is exact.
    x = (2.2 * torch.rand(4000, 2, dtype=torch.float64) - 1.1).clamp(-1, 1)
    hidden = F.linear(x, w_1.double(), b_1.double()).relu()
    y = F.linear(hidden, w_2.double(), b_2.double())[:, 0]
    off, worst = (y - x.prod(dim=1)).abs().max(dim=0)
    if not off <= error + 1e-5:
        a, b = x[worst]
        raise MistakeError(
            f"For error = {error}, your layer says that {a:.3f} × {b:.3f} is "
            f"{y[worst]:.4f}, which is off by {off:.2g}."
        )
    return True


EXERCISES = [
    Exercise(
        one_matrix,
        on(_layers),
        {
            "The residual is missing. Which matrix leaves x as it is?": (
                lambda w, b, v, c: (v @ w, v @ b + c)
            ),
            "Adding 1 changes every entry. The identity has ones on its diagonal only.": (
                lambda w, b, v, c: (1 + v @ w, v @ b + c)
            ),
            "b_1 is missing. It passes through w_2.": (
                lambda w, b, v, c: one_matrix(w, 0 * b, v, c)
            ),
            "The matrix is transposed. It is stored as (outputs, inputs).": (
                lambda w, b, v, c: (one_matrix(w, b, v, c)[0].T, v @ b + c)
            ),
        },
    ),
    Exercise(
        hinge_weights,
        on(_curves),
        {
            "Those are the slopes. The earlier hinges are still rising, so a weight "
            "is a change of slope.": lambda xs, ys: ys.diff() / xs.diff(),
            "The points are not 1 apart. Divide each rise by its run.": (
                lambda xs, ys: hinge_weights(torch.arange(len(xs)), ys)
            ),
            "The first hinge is missing: it changes the slope from 0.": (
                lambda xs, ys: hinge_weights(xs, ys)[1:]
            ),
        },
    ),
    Exercise(
        digit_adder,
        _sums_of_every_pair,
        {
            "That is too many units. Pairs with the same sum can share them: "
            "let every unit read a + b.": _a_unit_for_each_pair,
            "Sums of base or more give nothing. Each output needs a second spike.": (
                lambda base: _adder_of(base, range(base), [1, -2, 1])
            ),
            "Each spike goes on falling. A third hinge must level it off at zero.": (
                lambda base: _adder_of(base, range(2 * base - 1), [1, -2, 0])
            ),
            "Each output steps up and stays there. A spike takes three hinges.": (
                lambda base: _adder_of(base, range(2 * base - 1), [1, -1, 0])
            ),
        },
    ),
    Exercise(
        product_from_hinges,
        on(lambda: [(0.07,), (0.3,), (0.01,), (0.0005,)], _multiplies),
        {},
    ),
]
