"""One row a unit: what a layer does to one token, with every number in view."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, get_args

from torch import Tensor

from ffn_teach import probes
from ffn_teach.display import Drawing
from ffn_teach.figures.charts import COLOURS
from ffn_teach.figures.rows import Column, Rows, vector
from ffn_teach.layers import GLUFeedForward, PositionwiseFeedForward

Layer = PositionwiseFeedForward | GLUFeedForward
Stage = Literal["weights", "pre-activation", "activation", "adds", "sum"]
GatedStage = Literal["weights", "readings", "gate", "activation", "adds", "sum"]
TOP, FOOT = 36, 42  # the room for x above the rows, and for y below them


def unit_rows(
    layer: PositionwiseFeedForward,
    x: Tensor,
    *,
    top_k: int | None = None,
    upto: Stage = "sum",
    readout: str = "",
) -> Drawing:
    """A plain FFN with a ``d_model`` of 2 and no biases, at work on the token x.

    Args:
        layer: It is run, and the numbers drawn are those that pass through it.
        x: One token.
        top_k: Keep only this many activations, as ``probes.keep_top_k`` does. The
            others are marked as cut.
        upto: The last stage to fill in. An earlier one than the sum is outlined.
        readout: By default, how many units are active and what they add up to.
    """
    hidden, y = _run(layer, x, top_k)
    reached = get_args(Stage).index(upto)
    z = layer.w_1(x)
    cut = [n for n in _silent(hidden) if layer.activation(z)[n] != 0]
    values = Column("activation", "h = φ(z)", hidden, "→", 38, True, reached > 1)
    columns = [
        Column("reads", "row of W₁", layer.w_1.weight),
        Column("pre-activation", "z", z, "→", 34, shown=reached > 0),
        replace(values, room=20, forced=dict.fromkeys(cut, "cut")),
        *_writing(layer, hidden, shown=reached > 2),
    ]
    rows = Rows(columns, TOP)
    drawing = _frame(rows, x, y if upto == "sum" else None)
    drawing.readout = readout or _summary(hidden, y)
    if cut and not readout:
        drawing.readout += f" Units that top-k cut to zero: {len(cut)}."
    if upto not in ("weights", "sum"):
        rows.light_column(drawing, [-4, -3, -1][reached - 1])
    silent = _silent(hidden) if reached > 1 else []
    rows.draw(drawing, silent=silent)
    return drawing


def gated_rows(
    layer: GLUFeedForward, x: Tensor, *, upto: GatedStage = "sum", readout: str = ""
) -> Drawing:
    """The same for a gated FFN. Each unit reads on two lines."""
    hidden, y = _run(layer, x)
    reached = get_args(GatedStage).index(upto)
    z, ups = layer.w_1_gate(x), layer.w_1(x)
    gates = layer.activation(z)
    columns = [
        Column("reads", "two rows", layer.w_1_gate.weight, width=24),
        Column("pre-act.", "z", z, "→", shown=reached > 0),
        Column("gate", "and up", gates, "→", 36, shown=reached > 1),
        Column("activation", "h", hidden, "=", 36, fades=True, shown=reached > 2),
        *_writing(layer, hidden, shown=reached > 3, width=24),
    ]
    rows = Rows(columns, TOP, pitch=74)
    drawing = _frame(rows, x, y if upto == "sum" else None)
    drawing.readout = readout or _summary(hidden, y)
    drawing.alt += f" The up branches are {vector(ups)}." if reached else ""
    rows.draw_heads(drawing)
    silent = _silent(hidden) if reached > 2 else []
    reads, _, factors = rows.xs[:3]
    band: dict[str, Any] = dict(colour=COLOURS["gate"], fill=0)
    for n, middle in enumerate(rows.ys):
        name, upper, lower = str(n + 1), middle - 19, middle + 19
        if n:
            drawing.line((6, middle - 37), (354, middle - 37), width=0.3)
        drawing.label(9, middle, name, size=11, muted=True)
        drawing.box((reads + factors - 6) / 2, upper, factors - reads + 46, 26, **band)
        for place in range(len(columns)):
            level = upper if place < 3 else middle
            rows.draw_cells(drawing, place, level, n, name, n in silent)
        drawing.label(factors, middle, "×", muted=True)
        with drawing.group(f"up reads {name}"):
            drawing.strip(reads, lower, layer.w_1.weight[n], width=24)
        with drawing.group(f"up {name}"):
            drawing.arrow((reads + 27, lower), (factors - 20, lower), width=1)
            drawing.label(rows.xs[1], lower - 8, "up", size=11, muted=True)
            drawing.cell(factors, lower, ups[n] if reached else None, width=36)
    drawing.box(300, 16, 108, 22, **band)
    drawing.label(300, 16, "the gate's branch", size=11)
    return drawing


def _run(layer: Layer, x: Tensor, top_k: int | None = None) -> tuple[Tensor, Tensor]:
    """The activations as they reach W₂, and the output."""
    if layer.w_1.bias is not None:
        raise ValueError("the rows have no room for biases: build it with bias=False")
    with nullcontext() if top_k is None else probes.keep_top_k(layer, top_k):
        (hidden,) = probes.hidden_values(layer, x[None]).values()
    return hidden[0], layer.w_2(hidden)[0]


def _writing(
    layer: Layer, hidden: Tensor, shown: bool, width: float = 26
) -> list[Column]:
    writes = layer.w_2.weight.T
    adds = hidden[:, None] * writes
    room = 36 if adds.shape[1] > 1 else 60  # one cell alone must still span its head
    return [
        Column("writes", "column of W₂", writes, "×", width, fades=True),
        Column("adds", "to the sum", adds, "=", room, True, shown),
    ]


def _frame(rows: Rows, x: Tensor, y: Tensor | None) -> Drawing:
    """The token above the rows that read it, and the sum under what they add."""
    last, width = rows.xs[-1], rows.columns[-1].width
    left = last - rows.columns[-1].span / 2
    level = rows.bottom
    drawing = Drawing(level + FOOT)
    drawing.alt = f"The token is {vector(x)}. {rows.describe()}"
    drawing.label(11, 16, "x", size=14, bold=True)
    with drawing.group("x"):
        drawing.strip(rows.xs[0], 16, x, width=rows.columns[0].width)
    drawing.label(rows.xs[0] + 36, 16, "the token", size=11, anchor="start", muted=True)
    with drawing.group("y"):
        drawing.line((left, level + 4), (2 * last - left, level + 4))
        words = "the sum, y = FFN(x)"
        drawing.label(left - 8, level + 23, words, anchor="end", bold=True)
        drawing.strip(
            last, level + 23, [None] * len(x) if y is None else y, width=width
        )
    if y is not None:
        drawing.alt += f" The sum is {vector(y)}."
    return drawing


def _silent(hidden: Tensor) -> list[int]:
    return [n for n, value in enumerate(hidden.tolist()) if value == 0]


def _summary(hidden: Tensor, y: Tensor) -> str:
    active = f"{hidden.count_nonzero()} of {len(hidden)}"
    return f"Active units: {active}. What they add comes to y = {vector(y)}."
