import torch
from torch.nn import functional as F

from ffn_teach.exercises.dimension_flow import MendedFFN, by_hand


class AlwaysFourTimes(MendedFFN):
    def __init__(self, d_model, d_ff):
        super().__init__(d_model, 4 * d_model)


class AlwaysDropping(MendedFFN):
    def forward(self, x):
        return self.w_2(F.dropout(self.w_1(x).relu(), 0.1))


class CutOff(MendedFFN):
    def forward(self, x):
        return self.w_2(self.w_1(x).relu().detach())


class Squeezed(MendedFFN):
    def forward(self, x):
        return super().forward(x).squeeze()


FLAWED = {
    "by_hand": [
        lambda x, w, b, v, c: (v @ (w @ x.mT + b[:, None]).relu()).mT + c,
        lambda x, *weights: by_hand(x.flatten(0, -2), *weights),
        lambda x, *weights: by_hand(x, *weights).squeeze(),
        lambda x, w, b, v, c: (x @ w.T + b).clamp(0, 100) @ v.T + c,
        lambda x, *weights: torch.tensor(by_hand(x, *weights).tolist()),
    ],
    "MendedFFN": [AlwaysFourTimes, AlwaysDropping, CutOff, Squeezed],
}
