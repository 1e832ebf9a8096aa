"""Exercises for "Adaptive FFNs"."""

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, normal, on


def unit_shares(width: Tensor, max_ff: int) -> Tensor:
    # Only the unit on the edge is between 0 and 1, and only it passes a gradient.
    return (width[:, None] - torch.arange(max_ff)).clamp(0, 1)


def recall(scores: Tensor, memory: Tensor) -> Tensor:
    return scores.softmax(dim=-1) @ memory  # each token's weights sum to 1


def _above(width: Tensor, max_ff: int) -> Tensor:
    return width[:, None] - torch.arange(max_ff)


def _widths() -> list[tuple]:
    # On a whole number the slope is a matter of taste, so it is compared between them.
    between = torch.tensor([0.3, 2.9, 1.5], requires_grad=True)
    edges = torch.tensor([0.0, 2.5, 4.0, 5.25])
    return [(edges, 6), (between, 3), (torch.tensor([4.0]), 4)]


def _reads() -> list[tuple]:
    sizes = [(5, 4, 7), (3, 3, 3), (1, 6, 2)]
    far_apart = torch.randn(3, 4) + torch.tensor([[0.0], [-200.0], [200.0]])
    return [
        *(normal((t, s), (s, f), learnt=True) for t, s, f in sizes),
        (far_apart, torch.randn(4, 5)),
    ]


EXERCISES = [
    Exercise(
        unit_shares,
        on(_widths),
        {
            "That is a hard mask, which gives the controller no gradient.": (
                lambda w, n: (_above(w, n) > 0).float()
            ),
            "It is inverted: the units below the width should pass.": (
                lambda w, n: 1 - unit_shares(w, n)
            ),
            "Units count from 0: a width of 4 passes units 0 to 3 whole.": (
                lambda w, n: unit_shares(w - 1, n)
            ),
            "A share above 1 amplifies the unit. Clamp at both ends.": (
                lambda w, n: _above(w, n).relu()
            ),
        },
    ),
    Exercise(
        recall,
        on(_reads),
        {
            "The softmax runs over tokens, so they compete. Run it over slots.": (
                lambda s, m: s.softmax(dim=0) @ m
            ),
            "The softmax is missing.": lambda s, m: s @ m,
            "The exponential overflows on a large logit. Use softmax, which does not.": (
                lambda s, m: s.exp() / s.exp().sum(dim=-1, keepdim=True) @ m
            ),
            "That takes the best slot alone. Blend them all.": (
                lambda s, m: m[s.argmax(dim=-1)]
            ),
        },
    ),
]
