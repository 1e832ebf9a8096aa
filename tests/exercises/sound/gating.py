import itertools

import numpy as np
import torch

import ffn_teach as ft


def by_counting_up(d_model, multiplier, multiple):
    width = int(multiplier * int(2 * 4 * d_model / 3))
    return width + -width % multiple


def pair_by_pair(a):
    values, vectors = np.linalg.eigh((a + a.T).double().numpy() / 2)
    roots = [(v, abs(v) ** 0.5 * u) for v, u in zip(values, vectors.T, strict=True)]
    plus, minus = ([r for v, r in roots if s * v > 1e-3] for s in (1, -1))
    gates, contents = [], []
    for p, m in itertools.zip_longest(plus, minus[::-1], fillvalue=0):
        gates += [p - m, m - p]
        contents += [p + m] * 2
    signs = [[1.0, -1.0] * (len(gates) // 2)]
    return [torch.tensor(np.array(each)) for each in (gates, contents, signs)]


SOUND = {
    "SwiGLU": [ft.GLUFeedForward, ft.GLUFeedForward(32, 48, dropout=0.5)],
    "llama_width": by_counting_up,
    "exact_quadratic": pair_by_pair,
}
