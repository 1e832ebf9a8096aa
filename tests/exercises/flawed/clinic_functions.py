import math

import torch
from torch import nn
from torch.nn import functional as F

from ffn_teach.exercises.clinic_functions import (
    flan_block,
    model_balance_loss,
    one_layers_loss,
)


def gated_by(activation):
    return lambda x, a, b, c: (activation(x @ a.T) * (x @ b.T)) @ c.T


def dropout_switched_off(ffn, x):
    ffn.dropout.p = 0.0
    return (ffn.dropout(ffn.w_1(x).relu()) != 0).float().mean()


def added_in(dtype, rate=0.001):
    def answer(load, steps):
        step = rate * (load.mean() - load).sign().to(dtype)
        return sum([step] * steps).float()

    return answer


FLAWED = {
    "flan_block": [
        gated_by(F.gelu),
        gated_by(F.silu),
        lambda *args: flan_block(*args).detach(),
    ],
    "units_kept": [
        lambda f, s: max(1, math.ceil(f * (1 - s))),
        lambda f, s: round(f * (1 - s)),
        lambda f, s: max(1, int(f * (1 - s) + 1e-9)),
        lambda f, s: f - int(f * s),
    ],
    "small_weights": [
        lambda r, c: (torch.rand(r, c) - 0.5) * 0.02 * 12**0.5,
        lambda r, c: 0.02 * torch.randn(r, c).sign(),
        lambda r, c: 0.02 * torch.randn(c).expand(r, c),
        lambda r, c: 0.02 * torch.randn(c, r),
        lambda r, c: (
            0.02 * torch.randn(r, c, generator=torch.Generator().manual_seed(1))
        ),
        lambda r, c: nn.init.xavier_normal_(torch.empty(r, c), gain=0.02 * 35.8),
    ],
    "measure_activity": [
        dropout_switched_off,
        lambda f, x: 0.5,
        lambda f, x: (f.w_1(x) != 0).float().mean(),
        lambda f, x: (
            (f.dropout(f.w_1(x).relu()) != 0).float().mean() / (1 - f.dropout.p)
        ),
    ],
    "model_balance_loss": [
        lambda layers: max(map(one_layers_loss, layers)),
        lambda layers: one_layers_loss(layers[-1]),
        lambda layers: (
            sum(len(p) * one_layers_loss(p) for p in layers) / sum(map(len, layers))
        ),
        lambda layers: model_balance_loss(layers).detach().requires_grad_(),
    ],
    "balancing_bias": [
        added_in(torch.bfloat16),
        added_in(torch.float16),
        added_in(torch.bfloat16, 0.004),
        lambda load, n: 2 * (load.mean() - load).sign(),
    ],
}
