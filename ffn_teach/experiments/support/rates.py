"""Choosing a learning rate for a model that ``compare`` cannot train."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

TUNING_SEED, MOST_RATES = 1000, 7


def tuned(
    loss: Callable[[float, int], float],
    rates: Sequence[float],
    factor: int = 2,
    most: int = MOST_RATES,
) -> dict[str, Any]:
    """Try ``loss(rate, seed)``, and go on by ``factor`` until the best is at no edge.

    A tie goes to the rate nearest the middle. A single rate is taken untried, and no
    more than ``most`` are tried.
    """
    losses = {rate: loss(rate, TUNING_SEED) for rate in rates if len(rates) > 1}
    best, middle = rates[0], geometric_mean(rates)
    while losses:
        best = min(losses, key=lambda r: (losses[r], max(r / middle, middle / r)))
        if min(losses) < best < max(losses) or len(losses) >= most:
            break
        further = best / factor if best == min(losses) else best * factor
        losses[further] = loss(further, TUNING_SEED)
    return {
        "learning_rate": best,
        "tuning_rates": sorted(losses),
        "tuning_losses": [[losses[rate]] for rate in sorted(losses)],
    }
