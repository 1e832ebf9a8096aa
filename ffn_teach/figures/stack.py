"""A stack of FFNs, between the signal that goes down it and the gradient that comes up."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ffn_teach.display import Drawing
from ffn_teach.display.style import plain_numbers
from ffn_teach.figures.charts import COLOURS
from ffn_teach.layers import FFNSublayer

TOP, PITCH, STREAM, BRANCH = 62, 52, 138, 214


def sizes(
    stack: Sequence[nn.Module], x: Tensor, delta_y: Tensor
) -> tuple[list[float], list[float]]:
    """The root mean square of the signal and of its gradient, from input to output."""
    stream = [x.clone().requires_grad_()]
    for layer in stack:
        stream.append(layer(stream[-1]))
    back = torch.autograd.grad(stream[-1], stream, delta_y)
    forward, backward = (
        [t.square().mean().sqrt().item() for t in ts] for ts in (stream, back)
    )
    return forward, backward


def figure(size: float) -> str:
    """An RMS to two figures, as the ribbons show it."""
    return plain_numbers(f"{size:#.2g}" if size < 9.95 else f"{size:.0f}")


def stack_ribbons(stack: Sequence[FFNSublayer], x: Tensor, delta_y: Tensor) -> Drawing:
    """The sublayers as they are wired, with the RMS that x and ``delta_y`` reach."""
    signal, gradient = sizes(stack, x, delta_y)
    levels = [TOP + n * PITCH for n in range(len(signal))]
    drawing = Drawing(levels[-1] + 32)
    drawing.readout = (
        f"The signal enters with an RMS of {figure(signal[0])} and leaves with "
        f"{figure(signal[-1])}. The gradient sets out with {figure(gradient[-1])} and "
        f"arrives with {figure(gradient[0])}."
    )
    drawing.alt = (
        f"A stack of {len(stack)} FFNs. From input to output, the signal's RMS is "
        f"{', '.join(map(figure, signal))}, and the gradient's {', '.join(map(figure, gradient))}."
    )
    _ribbon(drawing, 54, levels, signal, "signal", "RMS, forward ↓", COLOURS["ffn"])
    _ribbon(
        drawing,
        306,
        levels,
        gradient,
        "gradient",
        "RMS, backward ↑",
        COLOURS["trouble"],
    )
    middle = STREAM if any(each.residual for each in stack) else 180
    drawing.label(middle, TOP - 14, "input", muted=True)
    drawing.label(middle, levels[-1] + 14, "output", muted=True)
    for n, (sublayer, top) in enumerate(zip(stack, levels, strict=False), 1):
        if sublayer.residual:
            _on_a_branch(drawing, top, f"FFN {n}", sublayer.placement)
        else:
            _in_line(drawing, middle, top, f"FFN {n}")
    return drawing


def _ribbon(
    drawing: Drawing,
    x: float,
    levels: Sequence[float],
    values: Sequence[float],
    title: str,
    note: str,
    colour: str,
) -> None:
    """Each doubling of the RMS adds the same to the ribbon's width."""
    drawing.label(x, 10, title, size=13, bold=True)
    drawing.label(x, 25, note, size=11, muted=True)
    halves = [min(max(23 + 3.6 * math.log2(value), 0.4), 52) for value in values]
    edge = [
        (halves[0], levels[0] - 14),
        *zip(halves, levels, strict=True),
        (halves[-1], levels[-1] + 14),
    ]
    outline = [(x - half, y) for half, y in edge] + [
        (x + half, y) for half, y in edge[::-1]
    ]
    drawing.line(*outline, colour=colour, width=0, fill=0.3)
    for n, (value, y) in enumerate(zip(values, levels, strict=True)):
        with drawing.group(f"{title} {n}"):
            drawing.label(x, y, figure(value), size=13)


def _ffn(drawing: Drawing, x: float, y: float, name: str) -> None:
    with drawing.group(name):
        drawing.box(x, y, 52, 30, name, colour=COLOURS["ffn"], fill=0.2)


def _norm(drawing: Drawing, x: float, y: float, name: str) -> None:
    with drawing.group(f"norm of {name}"):
        drawing.box(x, y, 34, 14, colour=COLOURS["norm"], fill=0.3, radius=4)
        drawing.label(x, y - 1, "norm", size=11)


def _in_line(drawing: Drawing, x: float, top: float, name: str) -> None:
    drawing.arrow((x, top), (x, top + 11))
    _ffn(drawing, x, top + 26, name)
    drawing.line((x, top + 41), (x, top + PITCH))


def _on_a_branch(drawing: Drawing, top: float, name: str, placement: str) -> None:
    out, back, edge, blue = top + 6, top + 24, BRANCH - 26, COLOURS["ffn"]
    drawing.line((STREAM, top - 1), (STREAM, back - 7), width=4)
    drawing.dot(STREAM, back, 7, "+", colour=blue)
    if placement == "post":
        drawing.line((STREAM, back + 7), (STREAM, back + 11), width=4)
        _norm(drawing, STREAM, back + 18, name)
        drawing.line((STREAM, back + 25), (STREAM, top + PITCH - 1), width=4)
    else:
        drawing.line((STREAM, back + 7), (STREAM, top + PITCH - 1), width=4)
    if placement == "pre":
        drawing.line((STREAM, out), (STREAM + 8, out), colour=blue)
        _norm(drawing, STREAM + 25, out, name)
    drawing.arrow(
        (STREAM + (42 if placement == "pre" else 0), out), (edge, out), colour=blue
    )
    _ffn(drawing, BRANCH, top + 15, name)
    drawing.arrow((edge, back), (STREAM + 8, back), colour=blue)
