"""Experts whose weights lie in one tensor for each matrix."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import require
from ffn_teach.layers import GLUFeedForward, PositionwiseFeedForward
from ffn_teach.layers.mechanics.precision import at_least_float32

Map = Callable[..., Tensor]


class StackedLinear(nn.Module):
    """One linear map for each expert, in one tensor."""

    def __init__(self, linears: list[nn.Linear]) -> None:
        super().__init__()

        def stacked(tensors: list[Tensor]) -> nn.Parameter:
            frozen = {not each.requires_grad for each in tensors}
            if len(frozen) > 1 or len(set(tensors)) < len(tensors):
                raise ValueError(
                    "stacked experts cannot share a weight, or be frozen one at a "
                    "time. Keep the MoELayer, with dispatch=by_fusing"
                )
            return nn.Parameter(torch.stack(tensors).detach(), tensors[0].requires_grad)

        self.weight = stacked([each.weight for each in linears])
        biased = linears[0].bias is not None
        self.bias = stacked([each.bias for each in linears]) if biased else None

    def reset_parameters(self) -> None:
        """Draw each expert's weights as ``nn.Linear`` does."""
        bound = 1 / math.sqrt(self.weight.shape[-1])
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, rows: Tensor, owners: Tensor, ends: Tensor) -> Tensor:
        """``rows`` are sorted by expert, and expert e's end at ``ends[e]``."""
        y = F.grouped_mm(rows, self.weight.to(rows.dtype).mT, offs=ends)
        if self.bias is None:
            return y
        # Backward adds up a gradient from every row, and in 16 bits that sum stalls.
        return y + at_least_float32(self.bias).index_select(0, owners).to(y.dtype)

    def split(self, counts: list[int]) -> list[Map]:
        """A map of ``(count, length, inputs)`` for each run of ``count`` experts."""
        # Split once: in backward, each slice would cost a tensor as large as all.
        biases = [None] * len(counts) if self.bias is None else self.bias.split(counts)
        pairs = zip(self.weight.split(counts), biases, strict=True)
        return [partial(_batched, weight, bias) for weight, bias in pairs]


def _batched(weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    if bias is None:
        return rows.bmm(weight.mT)
    return bias[:, None].baddbmm(rows, weight.mT)


class StackedExperts(nn.Module):
    """Plain or GLU experts of one shape."""

    def __init__(self, experts: list[Any]) -> None:
        super().__init__()
        first = experts[0]
        known = [PositionwiseFeedForward.forward, GLUFeedForward.forward]
        allowed = "PositionwiseFeedForward or GLUFeedForward"
        require(type(first).forward in known, "the experts", type(first), allowed)
        if len({repr(each) for each in experts}) > 1 or [*first.parameters()] != [
            p for m in first.children() if type(m) is nn.Linear for p in m.parameters()
        ]:
            raise ValueError("the experts must be alike, and learn only their matrices")
        self.w_1 = StackedLinear([each.w_1 for each in experts])
        self.w_2 = StackedLinear([each.w_2 for each in experts])
        gates = [each.w_1_gate for each in experts if isinstance(each, GLUFeedForward)]
        self.w_1_gate = StackedLinear(gates) if gates else None
        self.activation = copy.deepcopy(first.activation)
        self.dropout = nn.Dropout(first.dropout.p)

    def __len__(self) -> int:
        return len(self.w_1.weight)

    def __iter__(self) -> Iterator[nn.Module]:
        raise ValueError("stacked experts are not modules: use GroupedMoE.ungrouped()")

    def forward(self, rows: Tensor, *groups: Tensor) -> Tensor:
        return self._run(self.w_1, self.w_1_gate, self.w_2, rows, *groups)

    def split(self, counts: list[int]) -> list[Map]:
        """A function of ``(count, length, d_model)`` for each run of ``count`` experts."""
        gates = self.w_1_gate.split(counts) if self.w_1_gate else [None] * len(counts)
        maps = zip(self.w_1.split(counts), gates, self.w_2.split(counts), strict=True)
        return [partial(self._run, *each) for each in maps]

    def _run(
        self, w_1: Map, w_1_gate: Map | None, w_2: Map, rows: Tensor, *groups: Tensor
    ) -> Tensor:
        hidden = w_1(rows, *groups)
        if w_1_gate is None:
            hidden = self.activation(hidden)
        else:
            hidden = self.activation(w_1_gate(rows, *groups)) * hidden
        return w_2(self.dropout(hidden).to(rows.dtype), *groups)


def check_stacked(experts: object) -> None:
    allowed = "stacked for this dispatch: use GroupedMoE(layer, dispatch=...)"
    require(isinstance(experts, StackedExperts), "the experts", type(experts), allowed)
