import torch


def by_floor(width, max_ff):
    units, full = torch.arange(max_ff), width.floor()[:, None]
    return (units < full) + (units == full) * width.frac()[:, None]


SOUND = {
    "unit_shares": by_floor,
    "recall": lambda s, m: (s - s.logsumexp(1, True)).exp() @ m,
}
