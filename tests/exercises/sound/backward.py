"""Sound answers for "The backward pass", each by another road than the solution's."""

import torch
from torch.nn import functional as F


def by_finite_differences(x, scale, w_gate, w_1, w_2, eps, y_bar):
    def loss(x, scale, w_gate, w_1, w_2):
        seen = F.rms_norm(x, scale.shape, scale, eps)
        hidden = F.silu(F.linear(seen, w_gate)) * F.linear(seen, w_1)
        return ((x + F.linear(hidden, w_2)) * y_bar).sum()

    given = [x, scale, w_gate, w_1, w_2]

    def slope(n, step):
        up, down = (
            loss(*given[:n], given[n] + way * step.view_as(given[n]), *given[n + 1 :])
            for way in [1e-6, -1e-6]
        )
        return (up - down) / 2e-6

    return [
        torch.stack(
            [slope(n, step) for step in torch.eye(each.numel(), dtype=each.dtype)]
        ).view_as(each)
        for n, each in enumerate(given)
    ]


SOUND = {
    "relu2_backward": lambda h, h_bar: (4 * h) ** 0.5 * h_bar,
    "sublayer_backward": by_finite_differences,
}
