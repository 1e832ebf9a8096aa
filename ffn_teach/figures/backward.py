"""One row a unit, from right to left: the gradients that autograd finds in a layer."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from ffn_teach.display import Drawing, Formula
from ffn_teach.figures.charts import COLOURS
from ffn_teach.figures.rows import Column, Rows, vector
from ffn_teach.figures.units import FOOT, TOP
from ffn_teach.layers import PositionwiseFeedForward

Stage = Literal["output", "activation", "pre-activation", "sum"]


@dataclass(frozen=True)
class Gradients:
    """The units' activations and slopes, and the loss's gradient for each tensor."""

    activations: Tensor
    slopes: Tensor
    y: Tensor
    h: Tensor
    z: Tensor
    x: Tensor
    w_1: Tensor
    w_2: Tensor


def gradients(layer: PositionwiseFeedForward, x: Tensor, target: Tensor) -> Gradients:
    """Autograd's gradients of half the squared distance from ``layer(x)`` to target."""
    seen: list[Tensor] = []
    x = x.clone().requires_grad_()
    with (
        layer.w_1.register_forward_hook(lambda _, __, z: seen.append(z)),
        layer.w_2.register_forward_hook(lambda _, h, __: seen.append(h[0])),
    ):
        y = layer(x)
    z, h = seen
    (slopes,) = torch.autograd.grad(h.sum(), z, retain_graph=True)
    wanted = [y, h, z, x, layer.w_1.weight, layer.w_2.weight]
    found = torch.autograd.grad((y - target).square().sum() / 2, wanted)
    return Gradients(h.detach(), slopes, *found)


def backward_rows(
    layer: PositionwiseFeedForward,
    x: Tensor,
    target: Tensor,
    *,
    upto: Stage = "sum",
    readout: str = "",
) -> Drawing:
    """The gradient's way from the output, at the top right, back to the token.

    It is the mirror image of ``unit_rows``, and as high. ``upto`` is the last
    gradient to fill in.
    """
    delta, reached = gradients(layer, x, target), get_args(Stage).index(upto)
    reads, writes = layer.w_1.weight, layer.w_2.weight.T
    sent = delta.z[:, None] * reads
    wide = 28 if sent.equal(sent.round()) else 37  # of a cell, with or without decimals
    columns = [
        Column("sends back", Formula("row × δ_{z}"), sent, "", wide, True, reached > 2),
        Column("row", "of W₁", reads, "←", 24, fades=True),
        Column(Formula("δ_{z}"), "for z", delta.z, "×", wide, True, reached > 1),
        Column("slope", "φ′(z)", delta.slopes, "←", wide, shown=reached > 1),
        Column(Formula("δ_{h}"), "for h", delta.h, "×", wide, shown=reached > 0),
        Column("column", "of W₂", writes, "←", 24),
    ]
    rows = Rows(columns, TOP)
    drawing = Drawing(rows.bottom + FOOT, readout)
    first, last = rows.xs[0], rows.xs[-1]
    with drawing.group("from the loss"):
        drawing.strip(last + 24 - wide, 16, delta.y, width=wide)
    edge = last + 18 - 2 * wide
    drawing.label(edge, 16, Formula("δ_{y}"), size=14, anchor="end", bold=True)
    drawing.label(edge - 22, 16, "from the loss", size=11, anchor="end", muted=True)
    drawing.arrow(
        (edge - 96, 16), (first - wide, 16), colour=COLOURS["trouble"], width=2
    )

    if upto in ("activation", "pre-activation"):
        rows.light_column(drawing, 4 if upto == "activation" else 2)
    shut = [n for n, slope in enumerate(delta.slopes) if slope == 0 and reached > 1]
    rows.draw(drawing, silent=shut)

    level = rows.bottom + 23
    drawing.line((first - wide, level - 19), (first + wide, level - 19))
    with drawing.group("sum"):
        drawing.strip(first, level, delta.x if reached > 2 else [None] * 2, width=wide)
    words = Formula("the sum, δ_{x}")
    drawing.label(first + wide + 8, level, words, anchor="start", bold=True)
    drawing.label(
        first + wide + 83,
        level,
        "to the layer before",
        size=11,
        anchor="start",
        muted=True,
    )

    names = ["output", "activations", "pre-activations", "token"][: reached + 1]
    drawing.alt = " ".join(
        f"The gradient of the {name} is {vector(each)}."
        for name, each in zip(names, [delta.y, delta.h, delta.z, delta.x], strict=False)
    )
    return drawing


def weight_rows(
    layer: PositionwiseFeedForward,
    tokens: Tensor,
    target: Tensor,
    batch: Collection[int],
    *,
    readout: str = "",
) -> Drawing:
    """Both matrices' gradients as multiplication tables, for one or both of two tokens.

    ``batch`` says which of the tokens, counted from 0, enter the loss.
    """
    each = gradients(layer, tokens, target)
    total = gradients(layer, tokens[list(batch)], target)
    top, pitch, width = 106, 30, 30
    levels = [top + 15 + n * pitch for n in range(len(total.w_1))]
    drawing = Drawing(levels[-1] + 44, readout)
    halves = [
        (52, "W₁", "row", "δ_{z}", each.z, "x", tokens, total.w_1),
        (228, "W₂", "column", "h", each.activations, "δ_{y}", each.y, total.w_2.T),
    ]
    for left, matrix, part, side, down, head, across, table in halves:
        right = left + 74
        drawing.label(left + 37, 10, f"the gradient of {matrix}", size=13, bold=True)
        height = len(levels) * pitch
        drawing.box(
            right,
            top + height / 2,
            70,
            height + 4,
            colour=COLOURS["trouble"],
            fill=0.04,
        )
        drawing.label(right, levels[-1] + 30, f"units' {part}s", size=11, muted=True)
        drawing.label(left, levels[-1] + 30, Formula(side), size=14, bold=True)
        drawing.label(right, 35, Formula(head), size=14, bold=True)
        for t, name in enumerate("AB"):
            x, y = left + (t - 0.5) * width, 60 + 26 * t
            if t not in batch:
                continue
            with drawing.group(f"{matrix} {name}"):
                drawing.strip(right, y, across[t], width=width)
                drawing.grid(
                    x, top + height / 2, down[t, :, None], width=width, height=pitch
                )
                drawing.line((x, y + 9), (x, top), width=1)
                drawing.line((x + 9, y), (right - width, y), width=1)
                drawing.dot(x, y, 9, "×")
                drawing.label(right + width + 8, y, name, size=11, muted=True)
        for n, y in enumerate(levels):
            with drawing.group(f"{part} {n + 1}", faint=not table[n].any()):
                drawing.strip(right, y, table[n], width=width)
    for n, y in enumerate(levels):
        drawing.label(11, y, str(n + 1), size=11, muted=True)
    drawing.alt = " ".join(
        f"Unit {n + 1}: its row's gradient is {vector(row)}, and its column's {vector(column)}."
        for n, (row, column) in enumerate(zip(total.w_1, total.w_2.T, strict=True))
    )
    return drawing
