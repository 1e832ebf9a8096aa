"""Exercises for "More features than units"."""

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, on


def interference(w: Tensor) -> Tensor:
    overlaps = w.T @ w  # (features, features)
    # The diagonal is a feature's own signal, and no interference.
    return (overlaps - overlaps.diagonal().diag()).square().sum(dim=1)


def variance_missed(y: Tensor, guess: Tensor) -> Tensor:
    # The rival to beat gives every token the mean output, channel by channel.
    return (y - guess).square().sum() / (y - y.mean(dim=0)).square().sum()


def edit_facts(w_2: Tensor, keys: Tensor, values: Tensor, moments: Tensor) -> Tensor:
    changes = values - keys @ w_2.T  # (edits, d_model)
    directions = torch.linalg.solve(moments, keys.T)  # (d_ff, edits)
    # For one edit, keys @ directions is the number that we divided by. For several it
    # is a matrix, which says how far each edit would disturb the others.
    return w_2 + changes.T @ torch.linalg.solve(keys @ directions, directions.T)


def _guesses() -> list[tuple]:
    y = torch.randn(9, 4) + torch.arange(4.0)
    wide = torch.randn(2, 7)
    return [(y, y + 0.5 * torch.randn(9, 4)), (wide, -wide), (y[:, :1], y[:, :1] + 1)]


def _edits() -> list[tuple]:
    cases = []
    for d_model, d_ff, edits in [(3, 6, 2), (4, 5, 1), (5, 5, 5), (1, 4, 3)]:
        sizes = [(d_model, d_ff), (edits, d_ff), (edits, d_model), (20, d_ff)]
        *given, hidden = (torch.randn(size, dtype=torch.float64) for size in sizes)
        cases.append((*given, hidden.T @ hidden))
    return cases


def _one_by_one(w_2: Tensor, keys: Tensor, values: Tensor, moments: Tensor) -> Tensor:
    for key, value in zip(keys, values, strict=True):
        w_2 = edit_facts(w_2, key[None], value[None], moments)
    return w_2


def _each_alone(w_2: Tensor, keys: Tensor, values: Tensor, moments: Tensor) -> Tensor:
    pairs = zip(keys[:, None], values[:, None], strict=True)
    return w_2 + sum(edit_facts(w_2, *pair, moments) - w_2 for pair in pairs)


EXERCISES = [
    Exercise(
        interference,
        on(
            lambda: [
                (torch.randn(4, 4),),
                (torch.randn(2, 5),),
                (torch.tensor([[1.0, -1.0, 0.0]]),),
                (torch.tensor([[2.0], [1.0]]),),
            ]
        ),
        {
            "You counted each feature's overlap with itself. Leave it out.": (
                lambda w: (w.T @ w).square().sum(dim=1)
            ),
            "You compared the rows of w. A feature's direction is a column.": (
                lambda w: interference(w.T)
            ),
            "Square each overlap before you add, or opposite signs cancel.": (
                lambda w: (w.T @ w).sum(dim=1) - w.square().sum(dim=0)
            ),
            "A feature's overlap with itself is not always 1.": (
                lambda w: (w.T @ w - torch.eye(w.shape[1])).square().sum(dim=1)
            ),
        },
    ),
    Exercise(
        variance_missed,
        on(_guesses),
        {
            "Take the mean out of y first. A bias alone would explain that part.": (
                lambda y, g: (y - g).square().sum() / y.square().sum()
            ),
            "Each channel has its own mean: take it over the tokens alone.": (
                lambda y, g: (y - g).square().sum() / (y - y.mean()).square().sum()
            ),
            "That is the share explained. Return the share missed.": (
                lambda y, g: 1 - variance_missed(y, g)
            ),
            "torch's var divides by n − 1, and its mean by n. Use two sums.": (
                lambda y, g: (y - g).square().mean() / y.var(dim=0).mean()
            ),
        },
    ),
    Exercise(
        edit_facts,
        on(_edits),
        {
            "That is the plain edit. It is exact, but ignores the other facts in C.": (
                lambda w, k, v, c: edit_facts(w, k, v, torch.eye(len(c)).to(c))
            ),
            "Made one after another, each edit disturbs the earlier ones.": _one_by_one,
            "Made separately and added up, the edits disturb each other.": _each_alone,
            "That is the change. Return the new w_2.": (
                lambda w, k, v, c: edit_facts(w, k, v, c) - w
            ),
            "You added the values to what the keys gave before. Add the difference.": (
                lambda w, k, v, c: edit_facts(w, k, v + k @ w.T, c)
            ),
        },
    ),
]
