"""Exercises for "Recipes by task"."""

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, on


def trivial_accuracy(train_labels: Tensor, held_out_labels: Tensor) -> float:
    commonest = train_labels.bincount().argmax()  # chosen without the held-out labels
    return (held_out_labels == commonest).float().mean().item()


def margin(these: Tensor, those: Tensor) -> float:
    gaps = these - those  # a seed's luck is in both runs, and cancels
    return 2.776 * gaps.std().item() / len(gaps) ** 0.5


def _labels() -> list[tuple]:
    pairs = [
        ([2, 2, 2, 0, 1], [0, 0, 1, 2]),
        ([7, 3, 5, 3, 9, 8, 3], [3, 3, 5, 7, 3]),
        ([0, 4, 4], [0, 1]),
    ]
    return [tuple(map(torch.tensor, pair)) for pair in pairs]


def _paired() -> list[tuple]:
    luck = 2 + torch.randn(3, 5) / 2
    gaps = torch.randn(3, 5) / 10 + torch.tensor([[0.0], [0.2], [-0.1]])
    return list(zip(luck + gaps, luck, strict=True))


EXERCISES = [
    Exercise(
        trivial_accuracy,
        on(_labels),
        {
            "You chose the commonest class on the held-out labels, which is peeking.": (
                lambda a, b: trivial_accuracy(b, b)
            ),
            "That is the accuracy on the training labels.": (
                lambda a, b: trivial_accuracy(a, a)
            ),
            "That is a uniform guess. The classes are not equally common.": (
                lambda a, b: 1 / len(a.unique())
            ),
        },
    ),
    Exercise(
        margin,
        on(_paired),
        {
            "You treated the runs as unpaired. Subtract seed by seed first.": (
                lambda a, b: 2.776 * ((a.var() + b.var()) / 5).sqrt()
            ),
            "That is the spread of one run. A mean of 5 is √5 times as sure.": (
                lambda a, b: margin(a, b) * 5**0.5
            ),
            "The standard deviation should divide by n − 1, as torch's does.": (
                lambda a, b: margin(a, b) * 0.8**0.5
            ),
        },
        tolerance=1e-3,  # t is 2.7764, to one more place
    ),
]
