"""The experts' queues laid end to end, and the ways to multiply each by its matrix.

``matrices`` is always one matrix for each expert, as a list or as one stack. They are
cast to the rows' dtype at the last moment, so that no cast copy outlives its multiply.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.layers.routing import count

# Numbers in one block of rows on a CPU: enough for threads to share, and few enough to
# stay in the cache from one step to the next. A GPU is quickest with a single block.
BLOCK = 2**19
# Multiply-adds from which oneDNN repays the half millisecond that a new shape costs it.
WORTH_ONEDNN = 2**28
MOST_GROUPS = 1023  # CUDA's grouped multiply refuses more


def groups_well(
    device: torch.device, dtype: torch.dtype, n_experts: int, *widths: int
) -> bool:
    """Whether PyTorch's grouped multiply is one kernel here, and not a loop."""
    return (
        device.type == "cuda"
        and dtype == torch.bfloat16
        and torch.cuda.get_device_capability(device)[0] in (9, 10)
        and n_experts <= MOST_GROUPS
        and all(width % 8 == 0 for width in widths)
    )


def most_rows(x_TD: Tensor, d_ff: int) -> float:
    return BLOCK / max(d_ff, x_TD.shape[1]) if x_TD.is_cpu else math.inf


def line_up(owners_TK: Tensor, queues: int) -> tuple[Tensor, Tensor]:
    """The order that sorts the choices into their queues, and where each queue ends."""
    owners = owners_TK.flatten()
    short = owners.to(torch.int16 if queues < 2**15 else torch.int32)
    if owners.is_cpu:  # NumPy sorts small integers by counting, many times faster
        order = torch.from_numpy(short.numpy().argsort(kind="stable"))
    else:
        order = short.argsort(stable=True)
    return order.int(), count(owners, queues).cumsum(0, dtype=torch.int32)


class InTurn:
    """Neighbouring experts, with a multiply for each. Any device can do this."""

    def __init__(self, first: int, edges: list[int], answers: Tensor) -> None:
        self.sizes = [end - start for start, end in pairwise(edges)]
        self.experts = slice(first, first + len(self.sizes))
        self.rows = slice(edges[0], edges[-1])
        self.answers = answers[self.rows]

    def times(self, rows: Tensor, matrices: Any, transposed: bool) -> Tensor:
        """Each queue's rows times its expert's matrix, or that matrix transposed."""
        out = rows.new_empty(len(rows), matrices[0].shape[0 if transposed else 1])
        for mine, matrix, to in self._each(rows, matrices, transposed, out):
            torch.mm(mine, matrix, out=to)
        return out

    def answer(self, *terms: tuple[Tensor, Any], transposed: bool) -> None:
        """Give each row's answer: the sum of these products."""
        for number, (rows, matrices) in enumerate(terms):
            queues = self._each(rows, matrices, transposed, self.answers)
            for mine, matrix, to in queues:
                if number == 0:
                    torch.mm(mine, matrix, out=to)
                else:
                    to.addmm_(mine, matrix)

    def gradients(self, d_out: Tensor, given: Tensor, matrices: Any) -> list[Any]:
        """Each matrix's gradient, from its queue's inputs and their outputs' gradients."""
        pairs = zip(d_out.split(self.sizes), given.split(self.sizes), strict=True)
        return [
            d.t().mm(x) if matrix.requires_grad else None
            for matrix, (d, x) in zip(matrices[self.experts], pairs, strict=True)
        ]

    def _each(
        self, rows: Tensor, matrices: Any, transposed: bool, out: Tensor
    ) -> Iterator:
        cast = (each.to(rows.dtype) for each in matrices[self.experts])
        return zip(
            rows.split_with_sizes(self.sizes),
            map(torch.t, cast) if transposed else cast,
            out.split_with_sizes(self.sizes),
            strict=True,
        )


class ByOneDNN(InTurn):
    """One large expert, multiplied by oneDNN, which torch carries beside MKL."""

    def times(self, rows: Tensor, matrices: Any, transposed: bool) -> Tensor:
        (matrix,) = matrices[self.experts]
        return _linear(rows, matrix if transposed else matrix.t())

    def answer(self, *terms: tuple[Tensor, Any], transposed: bool) -> None:
        first, *others = (self.times(*term, transposed) for term in terms)
        self.answers.copy_(sum(others, first))

    def gradients(self, d_out: Tensor, given: Tensor, matrices: Any) -> list[Any]:
        (matrix,) = matrices[self.experts]
        return [_linear(d_out.t(), given.t()) if matrix.requires_grad else None]


def _linear(rows: Tensor, matrix: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, matrix, None, "none", [], "")


@cache
def onednn_is_faster() -> bool:
    """It is on AMD's CPUs with AVX-512, which is the one place where we have seen it."""
    has: dict = getattr(torch.cpu, "get_capabilities", dict)()  # only AMD has SSE4a
    there = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return bool(there and has.get("sse4a") and has.get("avx512_f"))


class AtOnce:
    """Every expert in one grouped multiply, which reads ``ends`` on the device."""

    rows = slice(None)

    def __init__(self, ends: Tensor, answers: list[Tensor]) -> None:
        self.ends, self.answers = ends, answers

    def times(self, rows: Tensor, matrices: Any, transposed: bool) -> Tensor:
        if matrices[0].ndim == 3:
            stack = matrices[0].to(rows.dtype)
        else:
            stack = rows.new_empty(len(matrices), *matrices[0].shape)
            torch.stack(matrices, out=stack)
        return F.grouped_mm(rows, stack.mT if transposed else stack, offs=self.ends)

    def answer(self, *terms: tuple[Tensor, Any], transposed: bool) -> None:
        self.answers += [self.times(*term, transposed) for term in terms]

    def gradients(self, d_out: Tensor, given: Tensor, matrices: Any) -> list[Any]:
        if not any(each.requires_grad for each in matrices):
            return [None] * len(matrices)
        stack = F.grouped_mm(d_out.t(), given, offs=self.ends).to(matrices[0].dtype)
        return [stack] if matrices[0].ndim == 3 else list(stack.unbind())


def blocks(
    ends: Tensor | list[int], like: Tensor, rows: int, d_ff: int
) -> tuple[Sequence[InTurn | AtOnce], list[Tensor]]:
    """The blocks of experts, and the tensors whose sum will be each row's answer.

    ``ends`` is a tensor if it has stayed on the device. A row beyond the last end is a
    dropped choice, and its answer is zero.
    """
    if isinstance(ends, Tensor):
        parts: list[Tensor] = []
        return [AtOnce(ends, parts)], parts
    answers, edges = like.new_empty(rows, like.shape[1]), [0, *ends]
    answers[ends[-1] :].zero_()
    found, first, most = [], 0, most_rows(like, d_ff)
    for last, end in enumerate(ends, 1):
        if end - edges[first] >= most or last == len(ends):
            work = (end - edges[first]) * d_ff * like.shape[1]
            one_large = last - first == 1 and work >= WORTH_ONEDNN
            fits = one_large and like.is_cpu and like.dtype == torch.float32
            kind = ByOneDNN if fits and onednn_is_faster() else InTurn
            found.append(kind(first, edges[first : last + 1], answers))
            first = last
    return found, [answers]
