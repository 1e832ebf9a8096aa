"""Exercises for "Speed and memory"."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ffn_teach.exercises.checker import Exercise, MistakeError, on


def active_only(hidden: Tensor, w_2: Tensor) -> Tensor:
    active = hidden.nonzero()[:, 0]
    return w_2[:, active] @ hidden[active]


def queues(chosen: Tensor, num_experts: int) -> tuple[Tensor, Tensor]:
    order = chosen.flatten().argsort(stable=True)
    # A place in the flattened choices is token · k + slot.
    return order // chosen.shape[1], chosen.flatten().bincount(minlength=num_experts)


class _NoCopyOf(TorchFunctionMode):
    """Refuses any new tensor as large as a matrix. Views of it are free."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.memory = matrix.untyped_storage()

    def __torch_function__(
        self, func: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.layout == torch.strided:
            memory = result.untyped_storage()
            is_new = memory.data_ptr() != self.memory.data_ptr()
            if is_new and memory.nbytes() >= self.memory.nbytes():
                raise MistakeError(
                    "That works on all of w_2. Select the columns first."
                )
        return result


def _sparse_tokens() -> list[tuple]:
    rows = [
        [0, 2.0, 0, 0.5, 0, 0],
        [-1.5, 0, 1e-9, 0, 3.0],
        [0, 0, 1e-9],
        [0.0, 0],
        [1.0],
    ]
    cases = [(torch.tensor(row), torch.randn(6, len(row))) for row in rows]
    hidden, w_2 = torch.tensor(rows[0]), torch.randn(9, 6)
    return [*cases, (hidden, w_2.where(hidden != 0, torch.nan))]


def _skipping_trial(answer: Any) -> list:
    @wraps(answer, updated=())
    def watched(hidden: Tensor, w_2: Tensor) -> Any:
        if not w_2.isnan().any():
            return answer(hidden, w_2)
        with _NoCopyOf(w_2):
            return answer(hidden, w_2)

    return on(_sparse_tokens)(watched)


def _choices() -> list[tuple]:
    many = torch.rand(200, 5).topk(3).indices  # a short sort is stable by luck
    few = [[[2, 0], [0, 1], [2, 1], [1, 0]], [[3], [1], [3]], [[1, 2]]]
    return [*((torch.tensor(each), 4) for each in few), (many, 5)]


def _unordered(chosen: Tensor, num_experts: int) -> tuple[Tensor, Tensor]:
    order = chosen.flatten().argsort(stable=False)
    return order // chosen.shape[1], queues(chosen, num_experts)[1]


EXERCISES = [
    Exercise(
        active_only,
        _skipping_trial,
        {
            "The result is right, but the inactive columns were read: multiplying by "
            "zero is still multiplying.": lambda h, w: w @ h,
            "You added the active columns without their activations.": (
                lambda h, w: w[:, h != 0].sum(dim=1)
            ),
            "A negative activation counts too.": lambda h, w: active_only(h.relu(), w),
            "You took rows of w_2. A unit has a column.": (
                lambda h, w: h[h != 0] @ w[h != 0]
            ),
        },
    ),
    Exercise(
        queues,
        on(_choices),
        {
            "The queues are right, but not in token order. Ask for a stable sort.": _unordered,
            "Those are places among the choices. Divide by k to get tokens.": (
                lambda c, e: (c.flatten().argsort(stable=True), queues(c, e)[1])
            ),
            "Those are the sorted experts. Return the tokens that chose them.": (
                lambda c, e: (c.flatten().sort().values, queues(c, e)[1])
            ),
            "An idle last expert is missing. Give bincount a minlength.": (
                lambda c, e: queues(c, 1)
            ),
        },
    ),
]
