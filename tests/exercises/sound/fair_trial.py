import bisect
import math


def by_bisection(cost, budget):
    above = bisect.bisect(range(1024), budget, lo=1, key=cost)
    return min([max(1, above - 1), above], key=lambda f: abs(cost(f) - budget))


def among_the_sound(rates, losses):
    rows = zip(losses.tolist(), rates, strict=True)
    return min((sum(row), rate) for row, rate in rows if not math.isnan(sum(row)))[1]


SOUND = {
    "nearest_width": by_bisection,
    "tuned_rate": among_the_sound,
}
