"""Exercises for "ReLU sparsity"."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, normal, on


def gelu(x: Tensor) -> Tensor:
    chance_below_x = 0.5 * (1 + torch.erf(x / math.sqrt(2)))
    return x * chance_below_x


def active_share(hidden: Tensor, mask: Tensor) -> float:
    real = hidden[mask]  # padding leaves both sides of the fraction
    return (real != 0).float().mean().item()


def silent_units(hidden: Tensor) -> Tensor:
    # Reduce over tokens, so that one answer is left for each unit.
    return (hidden == 0).all(dim=0)


def top_k_units(hidden: Tensor, k: int) -> Tensor:
    # Copy by position. Comparing with the k-th value would keep all of its ties.
    values, places = hidden.topk(k, dim=-1)
    return torch.zeros_like(hidden).scatter(-1, places, values)


def highest_input(w_1: Tensor, b_1: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    # A pre-activation is a · u + c, where u sums to 0 and has length √d_model.
    a, c = w_1 * gain, w_1 @ shift + b_1
    a = a - a.mean(dim=1, keepdim=True)  # a constant part meets u's sum, which is 0
    return math.sqrt(w_1.shape[1]) * a.norm(dim=1) + c  # u points along a


def _padded() -> list[tuple]:
    cases = []
    masks = [["11111", "11000", "11100"], ["0011", "1010", "0000"], ["1"]]
    for rows, d_ff in zip(masks, [8, 13, 30], strict=True):
        mask = torch.tensor([[each == "1" for each in row] for row in rows])
        shape = (*mask.shape, d_ff)
        sizes = torch.tensor([0, 0, 0, 1, 40, 1e-9])[torch.randint(6, shape)]
        sizes[~mask] = (torch.arange(d_ff) % 5).float()  # padding is busier than text
        cases.append((sizes * torch.randn(shape), mask))
    return cases


def _some_silent() -> list[tuple]:
    tables = [
        [[0, 1, 0, 2, -1, 0], [0, 3, 0, -2, 0, 0], [0, 1, 5, 0, 0, 0]],
        [[0, 0, 4], [1e-9, 0, 0], [0, 0, 0]],
        [[0, -2]],
    ]
    return [(torch.tensor(rows, dtype=torch.float32),) for rows in tables]


def _distinct_and_tied() -> list[tuple]:
    sizes = [((4, 6, 10), 3), ((5, 7), 1), ((6,), 6)]
    distinct = [((9 * torch.rand(shape)).requires_grad_(), k) for shape, k in sizes]
    return [*distinct, (torch.ones(6, 6, 10), 5), (torch.randint(3, (20, 8)) / 2, 5)]


def _any_of_the_ties(kept: Tensor, hidden: Tensor, _: int) -> Tensor:
    if hidden.requires_grad or kept.shape != hidden.shape:
        return kept
    if not kept.isclose(hidden * (kept != 0)).all():
        raise MistakeError("A value that survives must keep its size and its place.")
    return kept.sort().values


def _normed_layers() -> list[tuple]:
    layers = [normal((f, d), f, d, d) for f, d in [(7, 5), (4, 4), (1, 2), (9, 256)]]
    layers[0][1][0] = -30  # a unit that is dead
    return layers


def _along(dim: int, hidden: Tensor, k: int) -> Tensor:
    return top_k_units(hidden.transpose(dim, -1), k).transpose(dim, -1)


EXERCISES = [
    Exercise(
        gelu,
        on(
            lambda: [
                (torch.linspace(-3, 3, 13),),
                normal((2, 3, 4), learnt=True),
                (torch.tensor([-50.0, 50.0]),),
            ]
        ),
        {
            "That is the tanh approximation. Use torch.erf for the exact function.": (
                lambda x: F.gelu(x, approximate="tanh")
            ),
            "That is SiLU: it has a sigmoid where GELU has the normal's Φ.": F.silu,
            "erf needs x / √2, not x.": lambda x: x * 0.5 * (1 + x.erf()),
            "That is Φ(x) alone. Multiply it by x.": torch.special.ndtr,
        },
    ),
    Exercise(
        active_share,
        on(_padded),
        {
            "Divide by the number of activations, not of tokens.": (
                lambda h, m: (h[m] != 0).sum() / m.sum()
            ),
            "You counted the padding. Select the real tokens first.": (
                lambda h, m: (h != 0).float().mean()
            ),
            "Padding left the count, but is still in the total that you divide by.": (
                lambda h, m: (h[m] != 0).sum() / h.numel()
            ),
            "That is the share of zeros.": lambda h, m: 1 - active_share(h, m),
            "A negative activation is not zero: it still reaches w_2.": (
                lambda h, m: active_share(h.relu(), m)
            ),
            "The mask is true for real tokens; you kept the padding instead.": (
                lambda h, m: active_share(h, ~m)
            ),
        },
    ),
    Exercise(
        silent_units,
        on(_some_silent),
        {
            "That marks a unit that is zero on any token. It must be zero on all.": (
                lambda h: (h == 0).any(dim=0)
            ),
            "That gives one answer a token. Reduce over the tokens instead.": (
                lambda h: (h == 0).all(dim=1)
            ),
            "A sum or a mean can be zero because activations cancel.": lambda h: (
                h.sum(0) == 0
            ),
            "A unit with negative activations is not silent.": lambda h: (h <= 0).all(
                dim=0
            ),
        },
    ),
    Exercise(
        top_k_units,
        on(_distinct_and_tied, _any_of_the_ties),
        {
            "A threshold keeps every tied value. Use the indices from topk.": (
                lambda h, k: h * (h >= h.topk(k).values[..., -1:])
            ),
            "A strict threshold drops the k-th value itself.": (
                lambda h, k: h * (h > h.topk(k).values[..., -1:])
            ),
            "That picks among tokens. The units are the last dimension.": (
                lambda h, k: _along(1, h, k)
            ),
            "That is only the k values. Put them back in place, among zeros.": (
                lambda h, k: h.topk(k).values
            ),
        },
    ),
    Exercise(
        highest_input,
        on(_normed_layers),
        {
            "No token reaches that. A normalised token also sums to 0: what does that "
            "leave of a row?": lambda w, b, g, s: (
                len(g) ** 0.5 * (w * g).norm(dim=1) + w @ s + b
            ),
            "A normalised token has variance 1. Its length is not 1.": (
                lambda w, b, g, s: highest_input(w, b, g / len(g) ** 0.5, s)
            ),
            "LayerNorm's variance divides by d_model, not by d_model − 1.": (
                lambda w, b, g, s: highest_input(w, b, g * (1 - 1 / len(g)) ** 0.5, s)
            ),
            "The row is centred too soon. Multiply it by the gain first.": (
                lambda w, b, g, s: (
                    len(g) ** 0.5 * ((w - w.mean(1, True)) * g).norm(dim=1) + w @ s + b
                )
            ),
            "The shift passes through w_1 too, and adds to the bias.": (
                lambda w, b, g, s: highest_input(w, b, g, 0 * s)
            ),
        },
        tolerance=1e-4,
    ),
]
