"""Drawings: SVG made of a few parts, which needs no script and follows the theme."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any, Literal, SupportsFloat

from torch import Tensor

from ffn_teach.display.style import BLUE, GREY, ORANGE

Point = tuple[float, float]
Anchor = Literal["start", "middle", "end"]

WIDTH = 360  # about its size on a phone; on a desk it is half as large again
SMALLEST_TEXT = 11  # which leaves 10 pixels on a screen 390 wide
INK = "currentColor"  # the page's own, dark or light
FAINT = 0.7  # which leaves text a contrast of 4.5 to 1. Shapes fade further.


class Formula(str):
    """Text in which ``_{...}`` is a subscript. Any other text is drawn as it is."""


def number(value: SupportsFloat) -> str:
    """A number as a cell shows it: ``3``, ``−0.16``, ``12.5``, ``0.004``."""
    x = _plain(value)
    if abs(x) < 0.0005:
        return "0"
    places = 3 if abs(x) < 0.005 else 2 if abs(x) < 10 else 1 if abs(x) < 100 else 0
    # 2.996 reads 3.00, so that it is not taken for exactly 3.
    text = f"{round(x)}" if abs(x - round(x)) < 1e-5 else f"{x:.{places}f}"
    return text.replace("-", "−")


class Drawing:
    """A canvas 360 wide, with y running down. Every part is placed by its centre.

    Args:
        height: In the same units as the width.
        readout: A sentence or two about this state, printed beside the drawing.
        alt: What it shows, for those who cannot see it. The readout, if not given.
    """

    def __init__(self, height: float, readout: str = "", alt: str = "") -> None:
        self.height, self.readout, self.alt = height, readout, alt
        self._parts: list[str] = []
        self._faint = False

    def label(
        self,
        x: float,
        y: float,
        text: str,
        *,
        size: float = 12,
        anchor: Anchor = "middle",
        bold: bool = False,
        muted: bool = False,
    ) -> None:
        """One line of text. ``anchor`` says which part of it is at x."""
        muted = muted and not self._faint  # twice faded, it could not be read
        if size < SMALLEST_TEXT:
            raise ValueError(
                f"size must be at least {SMALLEST_TEXT}, to be read on a phone, got {size}"
            )
        # Jupyter typesets $...$ and \(...\) in outputs, but never across an element.
        content = re.sub(r"[$\\]", r"<tspan>\g<0></tspan>", escape(text))
        if isinstance(text, Formula):
            lowered = rf'<tspan dy="3" font-size="{SMALLEST_TEXT}">\1</tspan>'
            raised = (
                '<tspan dy="-3">\u200b</tspan>'  # a shift needs a character to act on
            )
            content = re.sub(r"_\{(.*?)\}", lowered + raised, content)
        attributes = {
            "x": x,
            "y": y + 0.35 * size,  # from the middle of a digit to its baseline
            "font_size": size,
            "text_anchor": None if anchor == "middle" else anchor,
            "font_weight": 600 if bold else None,
            "fill_opacity": 0.75 if muted else None,
        }
        self._parts.append(_tag("text", attributes, content))

    def cell(
        self,
        x: float,
        y: float,
        value: SupportsFloat | None,
        *,
        width: float = 28,
        height: float = 24,
        full: float = 5,
        colour: str | None = None,
        text: str | None = None,
    ) -> None:
        """A number on a tile: blue above zero, orange below, deepest at ``full``.

        ``None`` leaves the tile empty, and ``text`` is shown in place of the number.
        """
        amount = 0.0 if value is None else _plain(value)
        depth = 0.1 + 0.5 * min(abs(amount) / full, 1) if number(amount) != "0" else 0
        tile = _rect(x, y, width - 2, height - 2, 4) | {
            "fill": colour or (ORANGE if amount < 0 else BLUE),
            "fill_opacity": round(depth, 2),
            "stroke": GREY,
            "stroke_opacity": 0.5,
            "stroke_dasharray": "2 3" if value is None else None,
        }
        if text is None:
            text = "" if value is None else number(value)
        size = 13 if 7.5 * len(text) < width - 6 else SMALLEST_TEXT
        self._add("rect", tile)
        if text:
            self.label(x, y, text, size=size)

    def strip(
        self,
        x: float,
        y: float,
        values: Iterable[Any],
        *,
        width: float = 28,
        **cell: Any,
    ) -> None:
        """A vector, as cells side by side. The options are those of :meth:`cell`."""
        values = list(values)
        for n, value in enumerate(values):
            across = (n - (len(values) - 1) / 2) * width
            self.cell(x + across, y, value, width=width, **cell)

    def grid(
        self,
        x: float,
        y: float,
        rows: Iterable[Any],
        *,
        height: float = 24,
        **cell: Any,
    ) -> None:
        """A matrix, as strips one above another."""
        rows = list(rows)
        for n, row in enumerate(rows):
            down = (n - (len(rows) - 1) / 2) * height
            self.strip(x, y + down, row, height=height, **cell)

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        text: str = "",
        *,
        colour: str = GREY,
        fill: float = 0.2,
        radius: float = 6,
        dashed: bool = False,
    ) -> None:
        """A rectangle: a part of a model, a bar, or with ``fill=0`` an outline."""
        look = dict(fill=colour, fill_opacity=fill, stroke=colour, stroke_width=1.25)
        dashes = {"stroke_dasharray": "4 3" if dashed else None}
        self._add("rect", _rect(x, y, width, height, radius) | look | dashes)
        if text:
            self.label(x, y, text, size=13)

    def dot(
        self,
        x: float,
        y: float,
        radius: float,
        text: str = "",
        *,
        colour: str = GREY,
        fill: float = 0.2,
    ) -> None:
        """A circle: a point, a token, or a sign such as +."""
        size = 2 * radius
        self.box(x, y, size, size, text, colour=colour, fill=fill, radius=radius)

    def line(
        self,
        *points: Point,
        colour: str = GREY,
        width: float = 1.5,
        dashed: bool = False,
        fill: float = 0,
    ) -> None:
        """A line through the points. ``fill`` shades the shape that they enclose."""
        path = {
            "points": " ".join(f"{_short(x)},{_short(y)}" for x, y in points),
            "fill": colour if fill else "none",
            "fill_opacity": fill or None,
            "stroke": colour,
            "stroke_width": width,
            "stroke_linejoin": "round",
            "stroke_dasharray": "4 3" if dashed else None,
        }
        self._add("polyline", path)

    def arrow(
        self,
        *points: Point,
        colour: str = GREY,
        width: float = 1.5,
        dashed: bool = False,
    ) -> None:
        """A line with a head at its last point."""
        before, tip = (complex(*map(_plain, point)) for point in points[-2:])
        if tip == before:
            return  # a vector of zeros has no direction
        head = (
            (tip - before) / abs(tip - before) * min(4 + 2 * width, abs(tip - before))
        )
        neck = tip - head
        shaft = [*points[:-1], (neck.real, neck.imag)]
        self.line(*shaft, colour=colour, width=width, dashed=dashed)
        corners = [neck + 0.5j * head, tip, neck - 0.5j * head]
        self.line(*((c.real, c.imag) for c in corners), colour=colour, width=0, fill=1)

    @contextmanager
    def group(self, name: str = "", *, faint: bool = False) -> Iterator[None]:
        """Parts that belong together. On the page, a named group glides between states."""
        before = self._faint
        opacity = FAINT if faint and not before else None
        attributes = {"data_name": name or None, "opacity": opacity}
        self._parts.append(_tag("g", attributes).removesuffix("</g>"))
        self._faint = before or faint
        yield
        self._faint = before
        self._parts.append("</g>")

    def _add(self, shape: str, attributes: dict[str, Any]) -> None:
        opacity = 0.4 if self._faint else None
        self._parts.append(_tag(shape, attributes | {"opacity": opacity}))

    def pieces(self) -> list[str]:
        """The SVG in pieces, most of which two states of an explorer have in common."""
        root = {
            "xmlns": "http://www.w3.org/2000/svg",
            "class": "ffn-drawing",
            "viewBox": f"0 0 {WIDTH} {_short(self.height)}",
            "role": "img",
            "aria_label": self.alt or self.readout,
            "fill": INK,
            "font_family": "Helvetica, Arial, sans-serif",  # alike in width everywhere
            "text_anchor": "middle",
            "style": f"display:block;width:100%;max-width:{1.5 * WIDTH:g}px;margin:auto",
        }
        return [_tag("svg", root).removesuffix("</svg>"), *self._parts, "</svg>"]

    def svg(self) -> str:
        """The text of an SVG file."""
        return "".join(self.pieces())


def _plain(value: SupportsFloat) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)


def _short(value: SupportsFloat) -> str:
    return f"{round(_plain(value), 2):g}"


def _tag(name: str, attributes: dict[str, Any], content: str = "") -> str:
    pairs = (
        f' {key.replace("_", "-")}="{escape(v) if isinstance(v, str) else _short(v)}"'
        for key, v in attributes.items()
        if v is not None
    )
    return f"<{name}{''.join(pairs)}>{content}</{name}>"


def _rect(x: float, y: float, width: float, height: float, rx: float) -> dict[str, Any]:
    return dict(x=x - width / 2, y=y - height / 2, width=width, height=height, rx=rx)
