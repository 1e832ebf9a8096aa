"""Exercises for "Surgery"."""

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, on


def rounded_bytes(rows: int, columns: int, bits: int, group: int) -> float:
    scales = rows * -(-columns // group)  # a row's last group may be short
    return rows * columns * bits / 8 + 2 * scales


def loudest_units(hidden: Tensor, w_2: Tensor, count: int) -> list[int]:
    # A unit writes its activation times its column, so the two lengths multiply.
    written = hidden.norm(dim=0) * w_2.norm(dim=0)
    return sorted(written.topk(count).indices.tolist())


def prune_fused(
    gate_up: Tensor, down: Tensor, keep: list[int]
) -> tuple[Tensor, Tensor]:
    d_ff = down.shape[1]
    rows = keep + [d_ff + unit for unit in keep]  # each unit has a row in both halves
    return gate_up[rows], down[:, keep]


def round_by_row(weight: Tensor, bits: int) -> Tensor:
    top = 2 ** (bits - 1) - 1
    scale = weight.abs().amax(dim=1, keepdim=True) / top
    scale = torch.where(scale > 0, scale, 1.0)  # a row of zeros stays zeros
    return (weight / scale).round() * scale


def _units() -> list[tuple]:
    def case(tokens: int, d_model: int, d_ff: int, count: int) -> tuple:
        hidden = torch.randn(tokens, d_ff) * torch.rand(d_ff).mul(3).exp()
        return hidden, torch.randn(d_model, d_ff) * torch.rand(d_ff).mul(3).exp(), count

    # Unit 0 fires once, and hard: a mean of magnitudes would rank it below unit 1.
    rare = torch.tensor([[3.0, 1.0], [0.0, 1.0], [0.0, 1.0], [0.0, 1.0]])
    # Here the steady unit wins, though it has no spread and the lower peak.
    steady = torch.tensor([[3.0, -2.0], [0.0, -2.0], [0.0, -2.0], [0.0, -2.0]])
    cases = [case(20, 6, 24, 8), case(9, 9, 9, 3), case(1, 4, 7, 1), case(5, 3, 4, 4)]
    # And the same two as columns of W₂: the first is longer, with the smaller sum.
    columns = torch.ones(1, 2), rare, 1
    return [*cases, (rare, torch.eye(2), 1), (steady, torch.eye(2), 1), columns]


def _best(score: Tensor, count: int) -> list[int]:
    return sorted(score.topk(count).indices.tolist())


def _fused() -> list[tuple]:
    return [
        (torch.randn(2 * d_ff, d_model), torch.randn(d_model, d_ff), keep)
        for d_model, d_ff, keep in [
            (4, 6, [5, 0, 2]),
            (6, 3, [1]),
            (4, 4, [0, 1, 2, 3]),
        ]
    ]


def _weights() -> list[tuple]:
    loud, silent = torch.randn(5, 8), torch.randn(3, 3)
    loud[1, 2], silent[1] = -40.0, 0.0
    cases = [(loud, 4), (torch.randn(6, 2), 8), (silent, 3), (torch.randn(1, 9), 2)]
    return [*cases, (0.02 * torch.randn(4, 16), 4)]  # as small as a real model's


def _rounded(weight: Tensor, scale: Tensor) -> Tensor:
    return ((weight / scale).round() * scale).nan_to_num()


def _peaks(weight: Tensor, dim: int) -> Tensor:
    return weight.abs().amax(dim=dim, keepdim=True)


SIZES = [(768, 3072, 4, 32), (576, 1536, 8, 1536), (10, 100, 4, 32), (3, 5, 3, 8)]

EXERCISES = [
    Exercise(
        rounded_bytes,
        on(lambda: [*SIZES]),
        {
            "The scales are missing. Each takes 2 bytes.": (
                lambda r, c, bits, g: r * c * bits / 8
            ),
            "A row's last group needs a scale even if it is short. Round up.": (
                lambda r, c, bits, g: r * c * bits / 8 + 2 * r * (c // g)
            ),
            "A group stays within one row, so count whole groups for each row.": (
                lambda r, c, bits, g: r * c * bits / 8 + 2 * r * c / g
            ),
            "That is in bits. A byte has 8.": (
                lambda r, c, bits, g: 8 * rounded_bytes(r, c, bits, g)
            ),
        },
    ),
    Exercise(
        loudest_units,
        on(_units),
        {
            "A large activation writes little through a short column. Multiply by the "
            "column's length.": lambda h, w, n: _best(h.norm(dim=0), n),
            "That is weight size alone. A unit that stays silent writes nothing.": (
                lambda h, w, n: _best(w.norm(dim=0), n)
            ),
            "Sum the squares over the tokens, not the magnitudes.": (
                lambda h, w, n: _best(h.abs().sum(dim=0) * w.norm(dim=0), n)
            ),
            "These are the right units. Put their numbers in rising order.": (
                lambda h, w, n: (h.norm(dim=0) * w.norm(dim=0)).topk(n).indices.tolist()
            ),
        },
    ),
    Exercise(
        prune_fused,
        on(_fused),
        {
            "Only the gate's rows are left. Unit j also has row d_ff + j.": (
                lambda both, down, keep: (both[keep], down[:, keep])
            ),
            "The halves are interleaved. All the gate's rows come first.": (
                lambda both, down, keep: (
                    both[[row for j in keep for row in (j, down.shape[1] + j)]],
                    down[:, keep],
                )
            ),
            "The second half starts at the old d_ff, not at len(keep).": (
                lambda both, down, keep: (
                    both[keep + [len(keep) + j for j in keep]],
                    down[:, keep],
                )
            ),
            "Keep the units in the order given.": (
                lambda both, down, keep: prune_fused(both, down, sorted(keep))
            ),
        },
    ),
    Exercise(
        round_by_row,
        on(_weights),
        {
            "That is one scale for the whole matrix, so one large weight spoils "
            "every row.": lambda w, b: _rounded(w, w.abs().max() / (2 ** (b - 1) - 1)),
            "That is a scale for each column. Take the largest along dim=1.": (
                lambda w, b: _rounded(w, _peaks(w, 0) / (2 ** (b - 1) - 1))
            ),
            "One bit is the sign. With 4 bits the largest whole number is 7.": (
                lambda w, b: _rounded(w, _peaks(w, 1) / (2**b - 1))
            ),
            "The largest whole number is one less: 127 with 8 bits, not 128.": (
                lambda w, b: _rounded(w, _peaks(w, 1) / 2 ** (b - 1))
            ),
        },
    ),
]
