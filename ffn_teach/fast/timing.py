"""Timing several ways to do one job, fairly."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from ffn_teach._checks import check_integer


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median over the rounds, and the two quartiles."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        median, low, high = (
            f"{float(f'{1e3 * seconds:.3g}'):g}"  # three digits, and 1020 for 1.02e+03
            for seconds in [self.median, self.low, self.high]
        )
        return f"{median} ms ({low}–{high})"


def race(
    runners: Mapping[str, Callable[[], object]], *, rounds: int = 7
) -> dict[str, Timing]:
    """Time each function, after a warm-up, waiting for any GPU to finish its work.

    The runners take turns, in an order that rotates, so that a slow moment of the
    machine falls on all alike. A turn repeats a quick function for about 20 ms.
    """
    check_integer("rounds", rounds, 2)
    for run in runners.values():
        run()
    calls = {name: 1 + int(0.02 / _seconds(run, 1)) for name, run in runners.items()}
    seen: dict[str, list[float]] = {name: [] for name in runners}
    turns = list(runners)
    for _ in range(rounds):
        for name in turns:
            seen[name].append(_seconds(runners[name], calls[name]))
        turns = turns[1:] + turns[:1]
    quartiles = {n: statistics.quantiles(seen[n], method="inclusive") for n in seen}
    return {
        name: Timing(mid, low, high) for name, (low, mid, high) in quartiles.items()
    }


def _seconds(run: Callable[[], object], calls: int) -> float:
    _wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    _wait()  # a GPU call returns when its work is queued, not when it is done
    return max(time.perf_counter() - start, 1e-7) / calls


def _wait() -> None:
    """For every GPU that holds a tensor. Waiting for another would start it up."""
    if torch.accelerator.is_available():
        count = torch.accelerator.device_count()
        for number in range(count):
            if count == 1 or torch.accelerator.memory_reserved(number):
                torch.accelerator.synchronize(number)
