"""Exercises for "Beyond one device"."""

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, normal, on


def shard(w_1: Tensor, w_2: Tensor, rank: int, ranks: int) -> tuple[Tensor, Tensor]:
    # A hidden unit is a row of w_1 and a column of w_2.
    return w_1.chunk(ranks, dim=0)[rank], w_2.chunk(ranks, dim=1)[rank]


def all_reduce(partials: list[Tensor], b_2: Tensor) -> Tensor:
    return torch.stack(partials).sum(dim=0) + b_2  # the bias once, after the sum


EXERCISES = [
    Exercise(
        shard,
        on(
            lambda: [
                (*normal((f, d), (d, f)), rank, ranks)
                for d, f, rank, ranks in [
                    (6, 12, 1, 3),
                    (4, 4, 0, 2),
                    (3, 8, 3, 4),
                    (2, 5, 0, 1),
                ]
            ]
        ),
        {
            "w_2 must be split too, by the same hidden units.": (
                lambda a, b, r, n: (a.chunk(n)[r], b)
            ),
            "w_2 is split by outputs. Its hidden units are its columns.": (
                lambda a, b, r, n: (a.chunk(n)[r], b.chunk(n)[r])
            ),
            "You split d_model. Split the hidden units, so each ReLU has its whole sum.": (
                lambda a, b, r, n: (a.chunk(n, 1)[r], b.chunk(n)[r])
            ),
        },
    ),
    Exercise(
        all_reduce,
        on(
            lambda: [
                ([*torch.randn(shape)], torch.randn(shape[-1]))
                for shape in [(3, 4, 6), (2, 2, 3, 5), (1, 4, 4)]
            ]
        ),
        {
            "The bias is added once for each rank. Add it once in all.": (
                lambda parts, b: sum(part + b for part in parts)
            ),
            "The parts are averaged. They are terms of one sum.": (
                lambda parts, b: sum(parts) / len(parts) + b
            ),
            "The bias is missing.": lambda parts, b: sum(parts),
        },
    ),
]
