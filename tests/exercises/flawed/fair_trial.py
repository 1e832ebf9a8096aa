import math

from ffn_teach.exercises.fair_trial import tuned_rate


def nearest_among(widths):
    return lambda cost, budget: min(widths, key=lambda f: abs(cost(f) - budget))


FLAWED = {
    "nearest_width": [
        nearest_among(range(1, 1024)),
        nearest_among(range(1025)),
        lambda cost, budget: round((budget - cost(0)) / (cost(1) - cost(0))),
    ],
    "tuned_rate": [
        lambda r, losses: tuned_rate(r, losses.nan_to_num_(math.inf)),
        lambda r, losses: tuned_rate(r, losses.nan_to_num(100)),
        lambda r, losses: r[losses[~losses.isnan().any(1)].mean(1).argmin()],
        lambda r, losses: tuned_rate(sorted(r), losses),
        lambda r, losses: tuned_rate(r, losses[:, :3]),
        lambda r, losses: r.index(tuned_rate(r, losses)),
    ],
}
