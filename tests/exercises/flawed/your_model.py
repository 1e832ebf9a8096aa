import math

import numpy as np


def share_by(count):
    return lambda part, model: count(part) / count(model)


FLAWED = {
    "parameter_share": [
        share_by(lambda m: sum(p.numel() for p in m.parameters() if p.requires_grad)),
        share_by(lambda m: sum(p.numel() for p in [*m.parameters(), *m.buffers()])),
        share_by(lambda m: sum(p.nbytes for p in m.parameters())),
        share_by(lambda m: sum(map(math.prod, {p.shape for p in m.parameters()}))),
    ],
    "overall_loss": [
        lambda losses, n: np.dot(losses, n) / (sum(n) + len(n)),
        lambda losses, n: np.dot(losses, n) / (len(n) * n[0]),
        lambda losses, n: np.average(losses, weights=np.minimum(n, 512)),
        lambda losses, n: f"{np.average(losses, weights=n):.9f}",
    ],
    "busiest": [
        lambda c, e: c[:, :3].flatten().bincount().max() * e / c[:, :3].numel(),
        lambda c, e: (c == 0).sum() * e / c.numel(),
        lambda c, e: c.flatten().bincount().max() * e / (2 * len(c)),
        lambda c, e: c.flatten().bincount().max() / c.numel(),
    ],
}
