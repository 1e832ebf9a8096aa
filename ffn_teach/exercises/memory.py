"""Exercises for "The FFN as a memory"."""

from typing import Any

from torch import Tensor

from ffn_teach.exercises.checker import Exercise, normal, on


def contributions(hidden: Tensor, w_2: Tensor) -> Tensor:
    # Column j of w_2 is what unit j writes, so row j of w_2.T is too.
    return hidden[:, None] * w_2.T


def promoted(w_2: Tensor, head: Tensor, unit: int, n: int) -> Tensor:
    # The head has a row for each token: its dot product with the column is the logit.
    return (head @ w_2[:, unit]).topk(n).indices


def hold_unit(hidden: Tensor, unit: int, strength: float) -> Tensor:
    changed = hidden.clone()  # the caller, or autograd, may still need the original
    changed[:, -1, unit] = strength
    return changed


def _written(hidden: Tensor, where: Any, value: Any) -> Tensor:
    hidden = hidden.clone()
    hidden[where] = value
    return hidden


ALL = slice(None)

EXERCISES = [
    Exercise(
        contributions,
        on(lambda: [normal(f, (d, f)) for d, f in [(6, 6), (3, 8), (4, 1)]]),
        {
            "You scaled the rows of w_2. A unit writes with a column.": (
                lambda h, w: h[:, None] * w
            ),
            "Each unit should have a row of the result; yours has a column.": (
                lambda h, w: h * w
            ),
            "That is the sum of the contributions. Keep one row for each unit.": (
                lambda h, w: w @ h
            ),
        },
    ),
    Exercise(
        promoted,
        on(
            lambda: [
                (*normal((d, f), (40, d)), unit, n)
                for d, f, unit, n in [(6, 6, 2, 5), (4, 9, 8, 1), (5, 3, 0, 30)]
            ]
        ),
        {
            "You took a row of w_2. A unit writes with a column.": (
                lambda w, head, u, n: promoted(w.T, head, u, n)
            ),
            "Return the tokens' ids, not their logits.": (
                lambda w, head, u, n: (head @ w[:, u]).topk(n).values
            ),
            "Those are the tokens that it lowers most. Sort the other way.": (
                lambda w, head, u, n: promoted(-w, head, u, n)
            ),
            "A large negative logit lowers a token. Do not take the magnitude.": (
                lambda w, head, u, n: (head @ w[:, u]).abs().topk(n).indices
            ),
        },
    ),
    Exercise(
        hold_unit,
        on(
            lambda: [
                (*normal((2, 5, 6)), 3, 9.0),
                (*normal((3, 1, 4)), 0, -2.5),
                (*normal((1, 3, 2)), 1, 0.0),
            ]
        ),
        {
            "You set the unit at every position. Set it at the last alone.": (
                lambda h, u, v: _written(h, (ALL, ALL, u), v)
            ),
            "You added the strength. Replace what was there.": (
                lambda h, u, v: _written(h, (ALL, -1, u), h[:, -1, u] + v)
            ),
            "That is the last text of the batch, not the last position of each.": (
                lambda h, u, v: _written(h, (-1, ALL, u), v)
            ),
        },
    ),
]
