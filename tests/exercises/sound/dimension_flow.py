import torch

import ffn_teach as ft


def by_einsum(x, w_1, b_1, w_2, b_2):
    hidden = torch.einsum("...d,fd->...f", x, w_1) + b_1
    hidden[hidden < 0] = 0
    return torch.einsum("...f,df->...d", hidden, w_2) + b_2


SOUND = {
    "by_hand": by_einsum,
    "MendedFFN": [ft.PositionwiseFeedForward, ft.PositionwiseFeedForward(3, 40)],
}
