import math

import torch
from torch.nn import functional as F

from ffn_teach.exercises.gating import SwiGLU, exact_quadratic, llama_width


class Narrowed(SwiGLU):
    def __init__(self, d_model, d_ff):
        super().__init__(d_model, 2 * d_ff // 3)


class OneMatrixTwice(SwiGLU):
    def __init__(self, d_model, d_ff):
        super().__init__(d_model, d_ff)
        self.w_1_gate = self.w_1


class Frozen(SwiGLU):
    def __init__(self, d_model, d_ff):
        super().__init__(d_model, d_ff)
        self.w_2.requires_grad_(False)


class BareWeights(SwiGLU):
    def forward(self, x):
        return self.w_2(F.silu(x @ self.w_1_gate.weight.data.T) * self.w_1(x))


def a_pair_a_row(a):
    gate = torch.eye(len(a))
    return torch.cat([gate, -gate]), torch.cat([a, -a]), torch.ones(1, 2 * len(a))


def nearly_linear(a):
    gate, up, down = exact_quadratic(a)
    half = len(gate) // 2
    return 1e-6 * gate[:half], up[:half], 2e6 * down[:, :half]


FLAWED = {
    "SwiGLU": [Narrowed, OneMatrixTwice, Frozen, BareWeights],
    "llama_width": [
        lambda *sizes: float(llama_width(*sizes)),
        lambda d, m, n: math.ceil(int(m * 4 * (2 * d // 3)) / n) * n,
        lambda d, m, n: math.ceil(round(m * (8 * d // 3)) / n) * n,
    ],
    "exact_quadratic": [
        a_pair_a_row,
        nearly_linear,
        lambda a: exact_quadratic(a.tril() + a.tril(-1).T),
        lambda a: exact_quadratic(a + a.T),
        lambda a: [each.T for each in exact_quadratic(a)],
    ],
}
