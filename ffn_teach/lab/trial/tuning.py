"""Searching for one variant's best learning rate and scale of initial weights."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

Setting = tuple[float, float]  # a rate and a scale
Tried = dict[Setting, list[float]]  # the loss on each tuning seed
Entry = tuple[str, Setting]  # a variant's name, with a setting
Play = Callable[[list[Entry]], list[list[dict]]]  # for each entry, a report a seed

SCALES = [round(2.5**n, 6) for n in range(-6, 7)]
CLOSE = 0.02  # a rate that lost by less than this share may win at another scale


def best_setting(tried: Tried) -> Setting:
    """The rate and scale with the lowest mean loss."""

    def rank(setting: Setting) -> tuple[float, ...]:
        rate, scale = setting  # a tie goes to the usual scale and the safer rate
        return fmean(tried[setting]), abs(math.log(scale)), rate

    return min(tried, key=rank)


@dataclass(frozen=True)
class Search:
    """Try every rate, and then the best setting's neighbours, until none is better.

    That takes about seven settings, where every rate at every scale would take over 20.
    """

    rates: list[float]
    widen: int
    scales: list[float]

    @property
    def start(self) -> float:
        return self.scales[len(self.scales) // 2]

    def next_settings(self, tried: Tried) -> list[Setting]:
        """What to try now. Nothing, once the search is over."""
        if not tried:
            fixed = len(self.rates) == len(self.scales) == 1
            return [] if fixed else [(rate, self.start) for rate in self.rates]
        rate, scale = best_setting(tried)
        by_scale = [(rate, each) for each in _beside(scale, self.scales)]
        by_rate = [
            (each, scale)
            for each in _beside(rate, self._ladder())
            if not self._lost_clearly(each, rate, tried)
        ]
        # Settle the rate before the scale moves, and the scale before the rate moves on.
        nearby = by_rate + by_scale if scale == self.start else by_scale + by_rate
        untried = [each for each in nearby if each not in tried]
        if not untried and scale == self.start and by_rate and by_scale:
            # The two interact: a scale that lost at this rate may win at the runner-up.
            next_rate, _ = best_setting({each: tried[each] for each in by_rate})
            _, next_scale = best_setting({each: tried[each] for each in by_scale})
            untried = [each for each in [(next_rate, next_scale)] if each not in tried]
        return untried[:1]

    def run(self, names: Iterable[str], play: Play) -> dict[str, Tried]:
        """Search for all variants at once, which keeps the workers busy."""
        tried: dict[str, Tried] = {name: {} for name in names}
        while True:
            entries = [(n, s) for n in tried for s in self.next_settings(tried[n])]
            if not entries:
                return {name: dict(sorted(its.items())) for name, its in tried.items()}
            for (name, setting), runs in zip(entries, play(entries), strict=True):
                tried[name][setting] = [run["loss"] for run in runs]

    def best(self, tried: Tried) -> Setting:
        return best_setting(tried) if tried else (self.rates[0], self.start)

    def _ladder(self) -> list[float]:
        """The rates, with those that widening may add at either end."""
        factors = [2**n for n in range(1, self.widen + 1) if len(self.rates) > 1]
        lower = [self.rates[0] / factor for factor in reversed(factors)]
        return lower + self.rates + [self.rates[-1] * factor for factor in factors]

    def _lost_clearly(self, rate: float, rival: float, tried: Tried) -> bool:
        pair = [tried.get((each, self.start)) for each in [rate, rival]]
        losses = [fmean(each) for each in pair if each]
        return len(losses) == 2 and losses[0] - losses[1] > CLOSE * abs(losses[1])


def _beside(value: float, ladder: list[float]) -> list[float]:
    """The next value up, and the next down."""
    at = ladder.index(value)
    return [ladder[n] for n in [at + 1, at - 1] if 0 <= n < len(ladder)]
