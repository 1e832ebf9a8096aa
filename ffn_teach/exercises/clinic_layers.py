"""The bug clinic's broken layers, mended. The broken ones are in its notebook."""

import copy
import zlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, call, on_tokens
from ffn_teach.layers import PositionwiseFeedForward
from ffn_teach.probes import diagnose

__all__ = ["EXERCISES", "DynamicParts", "FFNParts", "MoEParts"]


class FFNParts(nn.Module):
    """Two matrices, for a patient to inherit."""

    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.w_1, self.w_2 = nn.Linear(d_model, d_ff), nn.Linear(d_ff, d_model)


class DynamicParts(FFNParts):
    """Two matrices, a controller, and each unit's number."""

    units: Tensor

    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__(d_model, d_ff)
        self.d_ff, self.controller = d_ff, nn.Linear(d_model, 1)
        self.register_buffer("units", torch.arange(d_ff))


class MoEParts(nn.Module):
    """A router and four experts."""

    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.gate = nn.Linear(d_model, 4)
        self.experts = nn.ModuleList(
            PositionwiseFeedForward(d_model, d_ff, dropout=0.0) for _ in range(4)
        )


class Straight(FFNParts):
    # The test for this kind: the midpoint's output must differ from the outputs' mean.
    def forward(self, x: Tensor) -> Tensor:
        hidden = self.w_1(x)
        hidden = F.relu(hidden)  # F.relu returns a new tensor
        return self.w_2(hidden)


class AlmostGPT2(FFNParts):
    # The test for this kind: compare with the original by relative error, near 1e-5.
    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(F.gelu(self.w_1(x), approximate="tanh"))


class FortuneTeller(DynamicParts):
    # The test for this kind: change a later token; no earlier output may move.
    def forward(self, x: Tensor) -> Tensor:
        width = self.d_ff * self.controller(x).sigmoid()  # each token's own
        return self.w_2(self.w_1(x).relu() * (width - self.units).clamp(0, 1))


class Stubborn(DynamicParts):
    # The test for this kind: every parameter gets a nonzero gradient.
    def forward(self, x: Tensor) -> Tensor:
        width = self.d_ff * self.controller(x).sigmoid()
        mask = (width - self.units).clamp(0, 1)  # a comparison has no slope; this has
        return self.w_2(self.w_1(x).relu() * mask)


class Crowded(MoEParts):
    # The test for this kind: a token's output in a batch equals its output alone.
    def forward(self, x: Tensor) -> Tensor:
        weight, chosen = self.gate(x).softmax(dim=-1).max(dim=-1)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mine = chosen == number
            y[mine] += weight[mine].unsqueeze(-1) * expert(x[mine])  # one weight a row
        return y


class Deaf(MoEParts):
    # The test for this kind: every parameter gets a gradient well above rounding.
    def forward(self, x: Tensor) -> Tensor:
        # One weight divided by its own sum is always 1, so leave it as it is.
        weight, chosen = self.gate(x).softmax(dim=-1).topk(1)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mine = chosen[..., 0] == number
            y[mine] += weight[mine] * expert(x[mine])
        return y


class Thrifty(MoEParts):
    # The test for this kind: after a batch of one token, no gradient is None.
    def forward(self, x: Tensor) -> Tensor:
        weight, chosen = self.gate(x).softmax(dim=-1).topk(1)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mine = chosen[..., 0] == number  # an idle expert runs too, on no rows
            y[mine] += weight[mine] * expert(x[mine])
        return y


class Brittle(MoEParts):
    # The test for this kind: run forward and backward under autocast, and in each dtype.
    def forward(self, x: Tensor) -> Tensor:
        weight, chosen = self.gate(x).softmax(dim=-1).topk(1)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mine = chosen[..., 0] == number
            # Under autocast an expert's output has a narrower dtype than x.
            y[mine] = (weight[mine] * expert(x[mine])).to(y.dtype)
        return y


def _admitted(answer: Any, d_model: int, d_ff: int) -> Any:
    layer = None if isinstance(answer, nn.Module) else answer(d_model, d_ff)
    if not isinstance(layer, nn.Module):
        raise MistakeError("Pass the class itself, a subclass of nn.Module.")
    for name, parameter in layer.named_parameters():  # the same for every answer
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        parameter.detach().normal_(std=0.5, generator=generator)
    torch.default_generator.manual_seed(0)
    return layer.eval()


def _diagnose(layer: nn.Module, d_model: int) -> None:
    problems = diagnose(layer, d_model).problems
    if problems:
        # The name of the check alone: the whole report would give the cause away.
        raise MistakeError(f"It still has a problem with {' and '.join(problems)}.")


def _examined(answer: Any) -> list:
    layer = _admitted(answer, 6, 10)
    outputs = [on_tokens(layer, 6), on_tokens(_admitted(answer, 4, 7), 4)]
    _diagnose(layer, 6)
    rows = []
    for expert in getattr(layer, "experts", []):
        expert.register_forward_hook(lambda _, __, y: rows.append(y.numel() // 6))
    layer(torch.randn(1, 40, 6))
    if sum(rows) >= 80:
        raise MistakeError("A token should run through one expert, and no others.")
    return outputs


def _any_soft_edge(answer: Any) -> bool:
    """Many edges let a controller learn, so this asks only what all of them share."""
    layer = _admitted(answer, 64, 64)
    x = torch.randn(1, 50, 64) / 4
    output = call(layer, x)
    _diagnose(_admitted(answer, 6, 10), 6)
    bare = copy.deepcopy(layer)  # with every unit at 1, its output is the mask
    one, eye = torch.ones(64), torch.eye(64)
    weights = {
        "w_1.weight": 0 * eye,
        "w_1.bias": one,
        "w_2.weight": eye,
        "w_2.bias": 0 * one,
    }
    bare.load_state_dict(weights, strict=False)
    mask, room = bare(x), 64 * layer.controller(x).sigmoid() - torch.arange(64)
    if not output.allclose(layer.w_2(layer.w_1(x).relu() * mask), atol=1e-4):
        raise MistakeError("Change only the mask. The rest of the layer was sound.")
    if not ((mask - 1.0 * (room > 0)).abs() <= 0.1 + 0.9 * (room.abs() < 16)).all():
        raise MistakeError(
            "A unit that is a quarter of d_ff below the width should pass at least 90%, "
            "and one that is as far above it at most 10%."
        )
    if not torch.autograd.grad(mask.sum(), bare.controller.bias)[0] > 0:
        raise MistakeError("The gradient should say that a wider layer passes more.")
    return True


class _ExactGELU(FFNParts):
    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(F.gelu(self.w_1(x)))


SAME = "Mend the fault alone, and let the layer compute what its text describes."

EXERCISES = [
    Exercise(AlmostGPT2, _examined, {"It is close, and not GPT-2's.": _ExactGELU}),
    Exercise(Stubborn, _any_soft_edge, {}),
    *(
        Exercise(mended, _examined, {}, advice=SAME)
        for mended in [Straight, FortuneTeller, Crowded, Deaf, Thrifty, Brittle]
    ),
]
