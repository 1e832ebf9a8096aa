"""One look for every figure."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import plotly.graph_objects as go

# Okabe and Ito's colour-blind-safe palette, with a grey that shows on dark and light.
BLUE, ORANGE, GREEN, RED = "#2b86c5", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, YELLOW, GREY = "#cc79a7", "#56b4e9", "#b8ad1f", "#8a8f98"
PALETTE = [BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY]

_AXIS = dict(
    automargin=True,
    fixedrange=True,  # so that a finger on a figure scrolls the page
    gridcolor="rgba(138,143,152,0.2)",
    zerolinecolor="rgba(138,143,152,0.55)",
    ticklabelstandoff=4,
    exponentformat="power",  # plotly would write 0.0001 as 100µ
    minexponent=4,
    title=dict(standoff=8, font=dict(size=13)),
)
TEMPLATE = go.layout.Template(
    layout=dict(
        colorway=PALETTE,
        font=dict(family="system-ui, sans-serif", size=13),
        margin=dict(l=10, r=14, t=28, b=10),
        legend=dict(
            orientation="h",
            x=0,
            y=1,
            yref="container",
            yanchor="top",
            traceorder="normal",
        ),
        hovermode="closest",
        dragmode=False,
        xaxis=_AXIS,
        yaxis=_AXIS,
    )
)


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def as_text(text: str) -> str:
    """Make a token or a reader's text safe for any label, title or hover in plotly.

    Tags and dollar signs appear as they are. A line break or a tab, which would be
    invisible, appears as ``\\n`` or ``\\t``, and a token of only spaces as ␣.
    """
    text = text if text.strip(" ") else "␣" * len(text)
    shown = "".join(
        each if each.isprintable() else each.encode("unicode_escape").decode()
        for each in text
    )
    escaped = html.escape(shown, quote=False)
    return escaped.replace("$", "&#36;").replace("%{", "&#37;{")


def plain_numbers(text: str) -> str:
    """Rewrite Python's ``0e+00`` as 0, ``1.2e-02`` as 0.012 and ``3e-07`` as 3 × 10⁻⁷.

    What stands in “curly quotes” is somebody's text, and is left alone.
    """

    def rewrite(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        if not float(found[1]):
            return "0"
        power = int(found[2])
        if abs(power) <= 4:
            return f"{Decimal(found[0]):,f}"
        raised = str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
        return f"{found[1]} × 10{raised}".removeprefix("1 × ")

    return re.sub(r"“[^”]*”|(?<![\w.])(\d(?:\.\d+)?)e([-+]\d{2,3})\b", rewrite, text)


def axis(
    title: str,
    low: float | None = None,
    high: float | None = None,
    *,
    log: bool = False,
    ticks: Sequence[float] | None = None,
    labels: Sequence[str] | None = None,
    cut: bool = False,
    repeats: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """An axis that stays at ``low`` to ``high`` while a control moves.

    ``ticks`` are where to put tick marks, and ``labels`` their plain text. Labels
    alone go at 0, 1, 2 and so on. Other keywords are plotly's own.

    The book's build fails if an explorer has data beyond an axis, or two equal
    labels on one. ``cut`` allows the first, and triangles then mark where data
    leaves. ``repeats`` allows the second, as the tokens of a text need.
    """
    made: dict[str, Any] = dict(title=dict(text=title), type="log" if log else "linear")
    if labels is not None:
        ticks = range(len(labels)) if ticks is None else ticks
        made |= dict(ticktext=[as_text(label) for label in labels], zeroline=False)
        made["range"] = [-0.5, len(labels) - 0.5]
    if ticks is not None:
        made["tickvals"] = list(ticks)
    if low is not None and high is not None:
        made["range"] = [math.log10(low), math.log10(high)] if log else [low, high]
    declared = [word for word, on in [("cut", cut), ("repeats", repeats)] if on]
    if declared:
        made["declared"] = declared  # not plotly's: chart moves it to the layout's meta
    return made | options


@dataclass(frozen=True)
class Panel:
    traces: Sequence[Any]
    x: dict[str, Any]
    y: dict[str, Any]
    title: str


def panel(*traces: Any, x: dict[str, Any], y: dict[str, Any], title: str = "") -> Panel:
    """Plotly traces on one pair of axes, for :func:`chart`."""
    return Panel(traces, x, y, title)


def chart(
    *panels: Panel,
    title: str = "",
    height: int = 340,
    gap: float = 0.28,
    stacked: bool = False,
    **layout: Any,
) -> go.Figure:
    """Panels side by side, or one above another if ``stacked`` or on a narrow screen.

    ``title`` is plain text. An explorer prints it above the figure, where it can
    wrap, so it is the place for a readout of the current state. ``gap`` is the room
    between panels: widen it for long labels. A heat map's ``name`` says what its
    values are, when one is pointed at.
    """
    traces, notes = [], []
    for place, each in enumerate(panels):
        n = str(place + 1) if place else ""
        traces += [trace.update(xaxis=f"x{n}", yaxis=f"y{n}") for trace in each.traces]
        for trace in each.traces:
            _word_hover(trace, each)
        for key, given in {f"xaxis{n}": each.x, f"yaxis{n}": each.y}.items():
            layout[key] = dict(given)
            declared = layout[key].pop("declared", None)
            if declared:
                layout["meta"] = layout.get("meta", {}) | {key: declared}
        if each.title:
            where = dict(x=0.5, y=1, xref=f"x{n} domain", yref=f"y{n} domain")
            text = f"<b>{as_text(each.title)}</b>"
            notes.append(dict(where, text=text, showarrow=False, yanchor="bottom"))
    _join_series(traces)
    if len(panels) > 1:
        rows, columns = (len(panels), 1) if stacked else (1, len(panels))
        layout["grid"] = dict(rows=rows, columns=columns, pattern="independent")
        layout["grid"]["ygap" if stacked else "xgap"] = gap
    named = [
        any(
            t.name and t.showlegend is not False and t.type != "heatmap"
            for t in p.traces
        )
        for p in panels
    ]
    if any(named) and notes:
        layout["margin"] = dict(t=58)  # room for both the legend and the panels' titles
    if any(named) and not named[0]:
        layout["legend"] = dict(x=1, xanchor="right")  # over the panel that it explains
    readout = dict(text=as_text(plain_numbers(title)))
    layout |= dict(template=TEMPLATE, title=readout, height=height)
    return go.Figure(traces, layout | dict(annotations=notes))


def _join_series(traces: Sequence[Any]) -> None:
    """A click on the legend hides all of that colour: its band, and its other panels."""
    free = [t for t in traces if t.type in ["scatter", "bar"] and not t.legendgroup]
    listed = [t for t in free if t.name and t.showlegend is not False]
    for trace in free:
        entries = [t for t in listed if _colour(t) and _colour(t) == _colour(trace)]
        if len(entries) == 1:  # two entries of one colour differ in some other way
            trace.legendgroup = entries[0].name


def _colour(trace: Any) -> str | None:
    """A trace's one colour, however faded."""
    drawn = (trace.fillcolor or trace.line.color) if trace.type == "scatter" else None
    colour = drawn or trace.marker.color
    if not isinstance(colour, str):
        return None
    colour = faded(colour, 1) if re.fullmatch("#.{6}", colour) else colour
    return colour.rsplit(",", 1)[0]


def _word_hover(trace: Any, on: Panel) -> None:
    """Name things as the axes do. Plotly's own words are "z: 0" and "trace 0"."""
    if getattr(trace, "hovertemplate", True) or trace.hoverinfo in ["skip", "none"]:
        return
    if trace.type != "heatmap":
        if trace.name is None and trace.hoverinfo is None:
            trace.hoverinfo = "x+y+text"
        return
    lines = []
    for letter, its in [("x", on.x), ("y", on.y)]:
        title = its.get("title", "")
        title = title.get("text", "") if isinstance(title, dict) else title
        lines.append(f"{title}: %{{{letter}}}" if title else f"%{{{letter}}}")
    if trace.hoverinfo is None or {"z", "all"} & set(trace.hoverinfo.split("+")):
        lines.append(f"{as_text(trace.name or 'value')}: %{{z:.3~r}}")
    trace.hovertemplate = "<br>".join(lines) + "<extra></extra>"
