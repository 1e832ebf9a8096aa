"""Exercises for "Fewer parameters"."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.exercises.checker import Exercise, MistakeError, normal, on
from ffn_teach.layers import PositionwiseFeedForward


def factors(weight: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    u, s, vh = torch.linalg.svd(weight, full_matrices=False)  # s comes largest first
    return u[:, :rank] * s[:rank], vh[:rank]


def share_w_1(layers: list[nn.Module]) -> list[nn.Module]:
    for layer in layers:
        layer.w_1 = layers[0].w_1  # the same module, and not a copy of its numbers
    return layers


def _matrices() -> list[tuple]:
    sizes = [((10, 6), 3), ((4, 9), 1), ((5, 5), 2), ((3, 7), 3)]
    return [(*normal(shape), rank) for shape, rank in sizes]


def _product(result: Any, weight: Tensor, rank: int) -> Tensor:
    (m, n), shapes = weight.shape, [tuple(each.shape) for each in result]
    if shapes != [(m, rank), (rank, n)]:
        raise MistakeError(
            f"For a {(m, n)} weight at rank {rank}, the shapes should be {(m, rank)} "
            f"and then {(rank, n)}. Yours are {shapes}."
        )
    return result[0] @ result[1]


def _from_svd(weight: Tensor, kept: slice, power: int) -> tuple[Tensor, Tensor]:
    u, s, vh = torch.linalg.svd(weight, full_matrices=False)
    return u[:, kept] * s[kept] ** power, vh[kept]


def _stacks() -> list[tuple]:
    return [([PositionwiseFeedForward(3, 5) for _ in range(n)],) for n in (4, 2, 1)]


def _sharing(layers: list[nn.Module], _: Any) -> list:
    names = ["w_1.weight", "w_1.bias", "w_2.weight", "w_2.bias"]
    held = [[layer.get_parameter(name) for layer in layers] for name in names]
    if not all(each.requires_grad for group in held for each in group):
        raise MistakeError("Frozen weights stay equal, but they cannot learn.")
    return [[len(set(group)), torch.stack(tuple(group))] for group in held]


def _weights_alone(layers: list[Any]) -> list[nn.Module]:
    for layer in layers:
        layer.w_1.weight = layers[0].w_1.weight
    return layers


EXERCISES = [
    Exercise(
        factors,
        on(_matrices, _product),
        {
            "The singular values are missing. One factor must carry them.": (
                lambda w, r: _from_svd(w, slice(r), 0)
            ),
            "Both factors carry the singular values, which squares them.": (
                lambda w, r: _from_svd(w, slice(r), 2)
            ),
            "You kept the smallest singular values. The largest come first.": (
                lambda w, r: _from_svd(w, slice(-r, None), 1)
            ),
        },
        tolerance=1e-4,
        advice="That is in left @ right. svd returns V already transposed.",
    ),
    Exercise(
        share_w_1,
        on(_stacks, _sharing),
        {
            "The layers still have a w_1 each. Copies drift apart in training.": (
                lambda layers: [copy.deepcopy(each) for each in share_w_1(layers)]
            ),
            "You shared the whole layer. Each should keep its own w_2.": (
                lambda layers: layers[:1] * len(layers)
            ),
            "The weight is shared, but not the bias.": _weights_alone,
        },
        advice="There should be one w_1, the first layer's, and a w_2 for each layer.",
    ),
]
