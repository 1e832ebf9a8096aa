"""Exercises for "A fair trial"."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, on, whole


def nearest_width(cost: Callable[[int], int], budget: int) -> int:
    return min(range(1, 1025), key=lambda d_ff: abs(cost(d_ff) - budget))


def tuned_rate(rates: list[float], losses: Tensor) -> float:
    means = losses.mean(dim=1).nan_to_num(nan=torch.inf)  # NaN would win an argmin
    return rates[int(means.argmin())]


def _budgets() -> list[tuple]:
    gated, routed = (lambda f: 3 * 64 * f), (lambda f: 8 * (129 * f + 64) + 520)
    inside = [(gated, 32_768), (gated, 16_384), (routed, 33_500)]
    return [*inside, (lambda f: f * (f + 128), 50_000), (routed, 10), (gated, 10**6)]


def _tunings() -> list[tuple]:
    nan, rates = math.nan, [0.003, 0.01, 0.03, 0.1]
    tables: list[list[list[float]]] = [
        [[1.9, 1.8], [1.7, 1.6], [1.5, 1.9], [1.4, nan]],
        [[nan, nan], [1.6, 1.8], [1.8, 1.7], [1.7, 1.65]],
        [[300, 310, 900], [400, 410, 420], [nan, 1, 1]],
        [[2.0], [nan]],
    ]
    usual = [(rates[: len(table)], torch.tensor(table)) for table in tables]
    # Rates in no order, of which the best is the last, and seeds that outnumber them.
    wide = torch.tensor([[2.5] * 6 + [nan], [3.0] * 7, [3.5] + [2.75] * 6])
    return [*usual, ([2.0, 1e-5, 0.25], wide)]


EXERCISES = [
    Exercise(
        nearest_width,
        on(_budgets, whole),
        {
            "That is the widest under the budget. One unit more may be nearer.": (
                lambda cost, budget: max(w for w in range(1, 1025) if cost(w) <= budget)
            ),
            "That is the first over the budget. One unit fewer may be nearer.": (
                lambda cost, budget: min(w for w in range(1, 1025) if cost(w) >= budget)
            ),
            "Not every cost is proportional to d_ff: a router's does not grow.": (
                lambda cost, budget: round(budget / cost(1))
            ),
        },
    ),
    Exercise(
        tuned_rate,
        on(_tunings),
        {
            "A rate that diverged won. Make its NaN infinite before you compare.": (
                lambda rates, losses: rates[losses.mean(dim=1).argmin()]
            ),
            "You skipped the run that diverged, which flatters its rate.": (
                lambda rates, losses: rates[
                    losses.nanmean(dim=1).nan_to_num(nan=9).argmin()
                ]
            ),
            "That is the rate of the luckiest run. Use the mean over seeds.": (
                lambda rates, losses: rates[losses.amin(dim=1).nan_to_num(9).argmin()]
            ),
        },
    ),
]
