"""Finding what a chart would hide from its reader, and marking it.

Traces and layouts are plotly's dictionaries, before JSON turns infinity into a gap.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from ffn_teach.display.style import RED, plain_numbers

Props = dict[str, Any]
CHECKED = {"scatter", "scattergl", "bar", "heatmap"}
# With one of these, a trace is not drawn where its x and y say, and is left unchecked.
MOVED = {"base", "stackgroup", "transpose", "x0", "y0", "dx", "dy"}
SLACK = 1e-3  # of an axis's length: less than a pixel
MARKS_ALONG_A_LINE = 12
SYMBOLS = {"x": ("left", "right"), "y": ("down", "up")}


class Scale:
    """One axis: where it puts a value, and what it was declared to allow."""

    def __init__(self, layout: Props, ref: str) -> None:
        key = f"{ref[0]}axis{ref[1:]}"
        self.ref, self.props = ref, layout.get(key, {})
        meta = layout.get("meta")
        declared = meta.get(key, []) if isinstance(meta, dict) else []
        self.cut, self.repeats = "cut" in declared, "repeats" in declared
        self.log = self.props.get("type") == "log"
        self.name = f"the {ref} axis “{self.props.get('title', {}).get('text', '')}”"
        ends = _numbers(self.props.get("range", []))
        fixed = np.isfinite(ends).sum() == 2 and not self.props.get("autorange")
        self.low: float = ends.min() if fixed else -np.inf
        self.high: float = ends.max() if fixed else np.inf
        self.reversed = bool(fixed and ends[0] > ends[1])
        self.slack = SLACK * (self.high - self.low) if fixed else 0

    def place(self, values: np.ndarray) -> np.ndarray:
        """In the units of the axis's range. Zero on a log scale is endlessly low."""
        with np.errstate(divide="ignore"):
            return np.log10(values.clip(0)) if self.log else values

    def beyond(self, values: np.ndarray, side: int) -> np.ndarray:
        """Which values lie below (side 0) or above (side 1) the axis."""
        place = self.place(values)
        if side:
            return (place > self.high + self.slack) | np.isposinf(place)
        return (place < self.low - self.slack) | np.isneginf(place)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Each brought just inside the axis, since plotly drops a mark beyond it."""
        place = self.place(values).clip(self.low + self.slack, self.high - self.slack)
        finite = place[np.isfinite(place)]
        if (
            finite.size
        ):  # where plotly chooses the range, infinity goes to the data's end
            place = place.clip(finite.min(), finite.max())
        return 10**place if self.log else place


class Audit:
    """One state of a chart.

    Attributes:
        faults: What would mislead, and was not declared with :func:`axis`.
        marks: Traces that put a triangle wherever data leaves an axis.
        note: A sentence that explains them, if there are any.
    """

    def __init__(self, data: list[Props], layout: Props) -> None:
        self.faults: list[str] = []
        self.marks: list[Props] = []
        self._layout = layout
        self._stacks: dict[object, float] = defaultdict(float)
        self._furthest: dict[tuple[str, int], float] = {}
        shown = [trace for trace in data if trace.get("visible", True) is True]
        for number, trace in enumerate(shown):
            if trace["type"] in CHECKED and not MOVED & trace.keys():
                self._trace(trace, f"trace {number} ({trace.get('name', 'unnamed')})")
        # A variant that is compared with itself is one category, drawn twice.
        listed = {
            (t["name"], *(tuple(np.ravel(t.get(k, [])).astype(str)) for k in "xy"))
            for t in shown
            if t.get("name") and t["type"] != "heatmap" and t.get("showlegend", True)
        }
        if layout.get("showlegend", True):
            self._distinct(sorted(name for name, *_ in listed), "the legend")
        ends = " and ".join(dict.fromkeys(map(_said, self._furthest.values())))
        self.note = ends and f"Triangles mark data beyond the axis, as far as {ends}."

    def _trace(self, trace: Props, who: str) -> None:
        scales = {k: Scale(self._layout, trace.get(f"{k}axis", k)) for k in "xy"}
        for letter, scale in scales.items():
            words = [each for each in trace.get(letter, []) if isinstance(each, str)]
            if not scale.repeats:
                self._distinct(scale.props.get("ticktext", []), scale.name)
            if "scatter" not in trace["type"]:  # many dots may share a category
                self._distinct(words, scale.name)
            if words and scale.props.get("type") in ["linear", "log"]:
                self.faults.append(f"{who} has the text {words[0]!r} on {scale.name}")

        at = _points(trace)
        if len(at["x"]) != len(at["y"]):
            sizes = f"{len(at['x'])} x values and {len(at['y'])} y values"
            self.faults.append(f"{who} has {sizes}, so some are not drawn")
            return
        if any(np.isnan(values).all() for values in at.values()):
            return  # on an axis of names or dates, a mark has no place
        if trace["type"] == "bar":
            along, across = "xy" if trace.get("orientation") == "h" else "yx"
            if not scales[along].log:  # there, a bar rises from the bottom
                feet = at | {along: 0 * at[along]}
                self._check(f"{who} has the foot of a bar", feet, along, scales)
            if self._layout.get("barmode") == "stack":
                for n, place in enumerate(at[across]):
                    pile = scales[along].ref, trace.get("offsetgroup"), place
                    self._stacks[pile] += np.nan_to_num(at[along][n])
                    at[along][n] = self._stacks[pile]
        dense = trace["type"] == "heatmap" or trace.get("mode") == "lines"
        for letter in "xy":
            self._check(f"{who} has a value", at, letter, scales, dense=dense)
            error = trace.get(f"error_{letter}", {})
            up = _numbers(error.get("array", []))
            for size in [up, -_numbers(error.get("arrayminus", up))]:
                if size.shape == at[letter].shape:
                    ends = at | {letter: at[letter] + size}
                    self._check(f"{who} has an error bar", ends, letter, scales)

    def _check(
        self,
        what: str,
        at: dict[str, np.ndarray],
        letter: str,
        scales: dict[str, Scale],
        *,
        dense: bool = False,
    ) -> None:
        scale, values = scales[letter], at[letter]
        for side, furthest in enumerate([min, max]):
            which = np.flatnonzero(scale.beyond(values, side))
            if not which.size:
                continue
            worst, key = furthest(values[which]), (scale.ref, side)
            self._furthest[key] = furthest(worst, self._furthest.get(key, worst))
            if not scale.cut:
                self.faults.append(f"{what} at {worst:.5g}, beyond {scale.name}")
            if dense:
                which = which[:: max(1, len(values) // MARKS_ALONG_A_LINE)]
            symbol = SYMBOLS[letter][side != scale.reversed]
            mark: Props = {
                "type": "scatter",
                "mode": "markers",
                "marker": {"symbol": f"triangle-{symbol}", "size": 10, "color": RED},
                "cliponaxis": False,
                "showlegend": False,
                "text": [_said(value) for value in values[which]],
                "hovertemplate": "beyond the axis: %{text}<extra></extra>",
            }
            for k, its in scales.items():
                mark |= {k: its.inside(at[k])[which], f"{k}axis": its.ref}
            self.marks.append(mark)

    def _distinct(self, labels: Iterable[object], where: str) -> None:
        for label, count in Counter(map(str, filter(None, labels))).most_common(1):
            if count > 1:
                self.faults.append(f"{where} has {count} categories labelled {label!r}")


def _numbers(values: Any) -> np.ndarray:
    """What is no number, such as a name or a date, is NaN, as a gap is."""
    given = np.asarray(values)
    if given.ndim == 1 and given.dtype.kind in "biuf":
        return given.astype(float)
    return np.array([n if isinstance(n, Real) else np.nan for n in values], float)


def _points(trace: Props) -> dict[str, np.ndarray]:
    """An x and a y for each point, bar or cell. Where none is given, they count from 0."""
    sizes = dict.fromkeys("xy", max(len(trace.get(k, [])) for k in "xy"))
    if trace["type"] == "heatmap":
        rows = trace.get("z", [])
        sizes = {"x": max(map(np.size, rows), default=0), "y": len(rows)}
    at = {k: _numbers(trace.get(k, np.arange(sizes[k]))) for k in "xy"}
    if trace["type"] == "heatmap":
        # With one more than there are cells, they are the edges, and all but two inside.
        x, y = np.meshgrid(
            *(at[k][1:-1] if len(at[k]) > sizes[k] else at[k] for k in "xy")
        )
        return {"x": x.ravel(), "y": y.ravel()}
    return at


def _said(value: float) -> str:
    if np.isinf(value):
        return "infinity" if value > 0 else "minus infinity"
    return plain_numbers(f"{value:.3g}").replace("-", "−")
