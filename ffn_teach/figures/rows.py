"""The layout of the book's central picture: columns of cells, and one row a unit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import SupportsFloat

from torch import Tensor

from ffn_teach.display import Drawing, number
from ffn_teach.display.drawing import WIDTH
from ffn_teach.figures.charts import COLOURS

MARGIN, NAMES = 6, 16  # the room at each side, and for the rows' names


@dataclass(frozen=True)
class Column:
    """One number or one vector for each unit.

    Args:
        title: The column's name.
        note: A smaller line under that.
        values: ``(units,)`` or ``(units, n)``.
        sign: What stands between the column before and this one.
        width: Of one cell: 26 holds "−3", and 36 holds "−0.16".
        fades: Whether it turns faint in a silent row.
        shown: If not, its cells are empty: a step that is still to come.
        room: More space before it than between the others.
        forced: The rows, counted from 0, whose number was set by force, each with a
            word such as "cut" or "held". It replaces the sign, and needs a room of 10.
    """

    title: str
    note: str
    values: Tensor
    sign: str = ""
    width: float = 26
    fades: bool = False
    shown: bool = True
    room: float = 0
    forced: Mapping[int, str] = field(default_factory=dict)

    @property
    def rows(self) -> list[list[float]]:
        return self.values.reshape(len(self.values), -1).tolist()

    @property
    def span(self) -> float:
        return self.width * len(self.rows[0])


class Rows:
    """Columns spread across a drawing, with their heads at ``top``.

    ``xs`` holds the centre of each column, ``ys`` of each row, and ``bottom`` is where
    the last row ends, so that a picture can add parts of its own.
    """

    def __init__(
        self, columns: Sequence[Column], top: float, pitch: float = 30
    ) -> None:
        self.columns, self.top, self.pitch = columns, top, pitch
        spare = WIDTH - 2 * MARGIN - NAMES - sum(c.span + c.room for c in columns)
        self.gap = spare / (len(columns) - 1)
        if self.gap < 0:
            raise ValueError(f"the columns are {-spare:g} too wide for a drawing")
        self.xs: list[float] = []
        left: float = MARGIN + NAMES
        for column in columns:
            self.xs.append(left + column.room + column.span / 2)
            left += column.room + column.span + self.gap
        self.ys = [top + 32 + (n + 0.5) * pitch for n in range(len(columns[0].values))]
        self.bottom = self.ys[-1] + pitch / 2

    def draw(self, drawing: Drawing, *, silent: Collection[int] = ()) -> None:
        """Rows are counted from 0 here, and from 1 in the drawing."""
        self.draw_heads(drawing)
        for n, y in enumerate(self.ys):
            name = str(n + 1)
            drawing.label(MARGIN + 5, y, name, size=11, muted=True)
            for place in range(len(self.columns)):
                self.draw_cells(drawing, place, y, n, name, n in silent)

    def draw_heads(self, drawing: Drawing) -> None:
        for x, column in zip(self.xs, self.columns, strict=True):
            drawing.label(x, self.top + 8, column.title, size=11, bold=True)
            drawing.label(x, self.top + 22, column.note, size=11, muted=True)

    def draw_cells(
        self,
        drawing: Drawing,
        place: int,
        y: float,
        n: int,
        name: str,
        silent: bool = False,
    ) -> None:
        """Row n's cells of one column, in a group named like "activation 3"."""
        x, column = self.xs[place], self.columns[place]
        values, word = column.rows[n], column.forced.get(n)
        before = x - (column.span + column.room + self.gap) / 2
        faint = silent and column.fades and not word
        with drawing.group(f"{column.title} {name}", faint=faint):
            if word:
                drawing.label(before, y, word, size=11, bold=True)
                drawing.box(x, y, column.span, 24, colour=COLOURS["trouble"], fill=0.1)
            elif column.sign:
                drawing.label(before, y, column.sign, muted=True)
            cells = values if column.shown else [None] * len(values)
            drawing.strip(x, y, cells, width=column.width)

    def light_column(self, drawing: Drawing, place: int) -> None:
        top, span = self.top + 31, self.columns[place].span
        with drawing.group("light on a column"):
            box = (self.xs[place], (top + self.bottom) / 2, span + 4, self.bottom - top)
            drawing.box(*box, colour=COLOURS["ffn"], fill=0.06)

    def describe(self) -> str:
        """Every number that is shown, in words."""
        return " ".join(
            f"Unit {n + 1}: "
            + ", ".join(
                f"{c.title} {vector(c.rows[n])} {c.forced.get(n, '')}".strip()
                for c in self.columns
                if c.shown
            )
            + "."
            for n in range(len(self.ys))
        )


def vector(values: Iterable[SupportsFloat]) -> str:
    """Numbers as the text writes them: "(5, −2)", or "3" for one alone."""
    texts = [number(value) for value in values]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
