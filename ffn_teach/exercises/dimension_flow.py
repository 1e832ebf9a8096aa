"""Exercises for "Dimension flow"."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ffn_teach.exercises.checker import Exercise, as_layer, normal, on


def by_hand(x: Tensor, w_1: Tensor, b_1: Tensor, w_2: Tensor, b_2: Tensor) -> Tensor:
    # torch stores (outputs, inputs), hence .T. The @ leaves leading dimensions alone.
    hidden = (x @ w_1.T + b_1).relu()
    return hidden @ w_2.T + b_2


class MendedFFN(nn.Module):
    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.w_1 = nn.Linear(d_model, d_ff)
        self.w_2 = nn.Linear(d_ff, d_model)  # the loud fault: these sizes were swapped

    def forward(self, x: Tensor) -> Tensor:
        # The quiet fault: the ReLU came first, so the two matrices collapsed into one.
        return self.w_2(self.w_1(x).relu())


def _wired(forward: Callable[[Any, Tensor], Tensor]) -> type:
    return type("Mistaken", (MendedFFN,), {"forward": forward})


def _weights() -> list[tuple]:
    cases = [
        normal((*leading, d), (f, d), f, (d, f), d, learnt=True)
        for leading, d, f in [
            ((2, 3), 6, 10),
            ((4,), 5, 5),
            ((), 3, 8),
            ((1, 2, 1), 4, 2),
        ]
    ]
    x, *weights = normal((3, 4), (6, 4), 6, (4, 6), 4)
    return [*cases, (1000 * x, *weights)]  # ReLU has no ceiling


RELU_FIRST = (
    "The ReLU comes before w_1, so nothing nonlinear lies between the matrices."
)
RELU_LAST = "The ReLU comes after w_2. It belongs between the two matrices."
NO_RELU = "There is no activation, so the two matrices act as one."

EXERCISES = [
    Exercise(
        by_hand,
        on(_weights),
        {
            NO_RELU: lambda x, w, b, v, c: (x @ w.T + b) @ v.T + c,
            RELU_FIRST: lambda x, w, b, v, c: (x.relu() @ w.T + b) @ v.T + c,
            RELU_LAST: lambda x, w, b, v, c: ((x @ w.T + b) @ v.T + c).relu(),
            "The biases are missing.": lambda x, w, b, v, c: (x @ w.T).relu() @ v.T,
            "b_1 is added after the ReLU. It goes before: it moves the bend.": (
                lambda x, w, b, v, c: ((x @ w.T).relu() + b) @ v.T + c
            ),
        },
    ),
    Exercise(
        MendedFFN,
        as_layer("w_1", bias=True),
        {
            RELU_FIRST: _wired(lambda ffn, x: ffn.w_2(ffn.w_1(x.relu()))),
            RELU_LAST: _wired(lambda ffn, x: ffn.w_2(ffn.w_1(x)).relu()),
            NO_RELU: _wired(lambda ffn, x: ffn.w_2(ffn.w_1(x))),
        },
    ),
]
