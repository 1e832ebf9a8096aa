"""Exercises for "Gating"."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, as_layer, on, whole


class SwiGLU(nn.Module):
    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.w_1 = nn.Linear(d_model, d_ff, bias=False)
        self.w_1_gate = nn.Linear(d_model, d_ff, bias=False)
        self.w_2 = nn.Linear(d_ff, d_model, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(F.silu(self.w_1_gate(x)) * self.w_1(x))


def llama_width(d_model: int, multiplier: float, multiple: int) -> int:
    width = 8 * d_model // 3  # two thirds of 4 · d_model
    width = math.floor(multiplier * width)
    return math.ceil(width / multiple) * multiple  # last, or the multiple is lost


def exact_quadratic(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # x·Ax sees only A's symmetric part, which is a sum of squares, each with a sign.
    values, vectors = torch.linalg.eigh((a + a.T) / 2)
    roots = (vectors * values.abs().sqrt()).T
    plus, minus = roots[values > 1e-3], roots[values < -1e-3]
    pairs = max(len(plus), len(minus))
    plus, minus = (F.pad(each, (0, 0, 0, pairs - len(each))) for each in (plus, minus))
    # p² − m² = (p + m)(p − m), and g · c = SiLU(g) · c + SiLU(−g) · (−c).
    gate, content = plus + minus, plus - minus
    w_2 = torch.ones(1, 2 * pairs)
    return torch.cat([gate, -gate]), torch.cat([content, -content]), w_2


def _forms() -> list[tuple]:
    """The symmetric ones come first: an answer that fails only the rest gets a hint."""
    symmetric = [torch.tensor([[0.0, 1.0], [1.0, 0.0]])]
    others = [torch.tensor([[0.0, 1.0], [0.0, 0.0]])]
    for values in [[2.0, 1, 3], [3.0, 1, -2, -1], [-1.0, -2, -4, 2, 0, 0], [-2.0]]:
        noise = torch.randn(len(values), len(values))
        axes = torch.linalg.qr(noise).Q
        a = axes * torch.tensor(values) @ axes.T
        symmetric.append((a + a.T) / 2)
        others.append(a + noise - noise.T)
    return [(a,) for a in symmetric + others]


def _is_the_form(weights: Any, a: Tensor) -> bool:
    gate, up, down = (torch.as_tensor(each).detach() for each in weights)
    d_ff, most = len(gate), len(exact_quadratic(a)[0])
    shapes = [tuple(each.shape) for each in (gate, up, down)]
    if shapes != [(d_ff, len(a)), (d_ff, len(a)), (1, d_ff)]:
        wanted = f"(d_ff, {len(a)}) twice, then (1, d_ff)"
        raise MistakeError(f"The shapes should be {wanted}. Yours are {shapes}.")
    gate, up, down, a = gate.double(), up.double(), down.double(), a.double()
    for size in [1, 1e-4, 1e4]:  # a nearly linear stretch of SiLU serves at one size
        x = size * torch.randn(50, len(a), dtype=torch.float64)
        y, right = (F.silu(x @ gate.T) * (x @ up.T)) @ down[0], (x @ a * x).sum(dim=1)
        off = (y - right).norm() / right.norm()
        if not off <= 1e-4:
            if not torch.equal(a, a.T):
                hint = "Symmetric matrices come out right, but a need not be symmetric."
            elif size != 1:
                hint = "Inputs of size 1 come out right, but it must hold at any size."
            else:
                hint = (
                    "Check the signs and sizes: that each pair of units adds up to one "
                    "product, and that a negative eigenvalue's square is subtracted."
                )
            raise MistakeError(
                f"For a {len(a)} × {len(a)} matrix and inputs of size {size:g}, the "
                f"relative error is {off:.2g}. {hint}"
            )
    if d_ff > most:
        raise MistakeError(
            f"The output is exact, but for one {len(a)} × {len(a)} matrix you use "
            f"{d_ff} units where {most} will do."
        )
    return True


def _with_hidden(hidden: Callable[[Tensor, Tensor], Tensor]) -> type[SwiGLU]:
    class Mistaken(SwiGLU):
        def forward(self, x: Tensor) -> Tensor:
            return self.w_2(hidden(self.w_1_gate(x), self.w_1(x)))

    return Mistaken


EXERCISES = [
    Exercise(
        SwiGLU,
        as_layer("w_1", "w_1_gate", bias=False),
        {
            "The branches are swapped: SiLU goes on w_1_gate, and w_1 stays linear.": (
                _with_hidden(lambda gate, up: gate * F.silu(up))
            ),
            "A sigmoid gate makes the original GLU. SiLU is x · sigmoid(x).": (
                _with_hidden(lambda gate, up: gate.sigmoid() * up)
            ),
            "Both branches are bent. Only the gate should be.": (
                _with_hidden(lambda gate, up: F.silu(gate) * F.silu(up))
            ),
            "The branches are added. A gate multiplies.": (
                _with_hidden(lambda gate, up: F.silu(gate) + up)
            ),
            "@ is a matrix product. A gate multiplies unit by unit, with *.": (
                _with_hidden(lambda gate, up: F.silu(gate) @ up)
            ),
            "The gate's sign is flipped. SiLU is x · sigmoid(x), or x / (1 + exp(−x)).": (
                _with_hidden(lambda gate, up: gate * (-gate).sigmoid() * up)
            ),
            "SiLU is applied to the product. Apply it to the gate, then multiply.": (
                _with_hidden(lambda gate, up: F.silu(gate * up))
            ),
        },
    ),
    Exercise(
        llama_width,
        on(
            lambda: [
                (4096, 1.0, 256),
                (4096, 1.3, 1024),
                (768, 1.0, 256),
                (100, 1.0, 64),
                (4096, 1.3, 1),
                (100, 0.75, 1),
                (512, 1.0, 1),  # the sizes above leave no remainder of 2 in a third
                (50, 1.5, 7),
            ],
            whole,
        ),
        {
            "You rounded down to the multiple. Llama rounds up.": (
                lambda d, m, n: int(m * (8 * d // 3)) // n * n
            ),
            "You rounded to the nearest multiple. Llama always rounds up.": (
                lambda d, m, n: round(int(m * (8 * d // 3)) / n) * n
            ),
            "A width that is already a multiple should stay as it is.": (
                lambda d, m, n: (int(m * (8 * d // 3)) // n + 1) * n
            ),
            "The multiplier goes before the rounding up, not after.": (
                lambda d, m, n: int(m * llama_width(d, 1.0, n))
            ),
            "Round down after each of the first two steps.": (
                lambda d, m, n: math.ceil(m * 8 * d / 3 / n) * n
            ),
            "Multiply before you divide by 3, or you round down too early.": (
                lambda d, m, n: math.ceil(int(m * 2 * (4 * d // 3)) / n) * n
            ),
            "The two thirds is missing: start from 8 · d_model / 3.": (
                lambda d, m, n: math.ceil(int(m * 4 * d) / n) * n
            ),
        },
    ),
    Exercise(exact_quadratic, on(_forms, _is_the_form), {}),
]
