"""An explorer for a page with no kernel: native controls, and every state as JSON.

``explore.js`` in the book's Sphinx extension draws it. A drawing's opening state is
written out, and shows without any script.
"""

import itertools
import json
from html import escape
from typing import Any
from urllib.parse import urlencode

from ffn_teach.display.definition import Control, Definition, Frame
from ffn_teach.display.drawing import Drawing

MAX_BYTES = 1_000_000
_serial = itertools.count()


class Parts:
    """A table that stores each distinct list or dictionary once.

    In a stored part, ``[n]`` stands for part n. Lists of plain values are stored
    whole, with floats cut to the five digits that a figure can show.
    """

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.size = 0

    def add(self, value: Any) -> Any:
        if isinstance(value, float):
            return (
                int(value)
                if value.is_integer() and abs(value) < 1e15
                else float(f"{value:.5g}")
            )
        if isinstance(value, dict):
            value = {key: self.add(item) for key, item in value.items()}
        elif isinstance(value, list):
            value = [self.add(item) for item in value]
        else:
            return value
        text = json.dumps(value, separators=(",", ":"))
        if text not in self.places:
            self.places[text] = len(self.places)
            self.size += len(text)
        return [self.places[text]]


def static_html(definition: Definition) -> str:
    controls = definition.controls
    parts, states = Parts(), []
    traces: set[str] = set()
    kinds, longest = set(), ""
    for places in itertools.product(*(range(len(c.values)) for c in controls)):
        frame = definition.frame(places)
        if places == tuple(control.opening for control in controls):
            opening = frame
        kinds.add(type(frame))
        if len(kinds) > 1:
            raise ValueError("the function must return charts or drawings, not both")
        if isinstance(frame, Drawing):
            # Each piece in a list of its own, so that it is stored once.
            state = {"svg": [[p] for p in frame.pieces()], "readout": frame.readout}
            longest = max(longest, frame.readout, key=len)
        else:
            state = vars(frame)
            traces |= {trace["type"] for trace in frame.data}
        states.append(parts.add(state)[0])
        if parts.size > MAX_BYTES:
            raise ValueError(
                f"too large for one page: the first {len(states)} states hold "
                f"{parts.size:,} bytes, and the limit is {MAX_BYTES:,}. Use fewer "
                f"states, or fewer points in each."
            )
    labels = json.dumps([control.labels for control in controls])
    payload = (
        f'{{"labels":{labels},"states":{states},"parts":[{",".join(parts.places)}]}}'
    )
    payload = payload.replace("<", "\\u003c")  # or "</script>" in a label would end it
    identity = f"explore-{escape(definition.name)}"
    settings = urlencode({c.name: c.labels[c.opening] for c in controls})
    # All but the plot is written out, so the page has its final shape before any script.
    return (
        f'<figure class="ffn-explore" id="{identity}" '
        f'data-traces="{" ".join(sorted(traces))}">'
        f'<div class="ffn-controls">{"".join(map(_control, controls))}</div>'
        f'<p class="ffn-readout" aria-live="polite" data-longest="{escape(longest)}">'
        f"{escape(opening.readout)}</p>{_picture(opening, definition.caption)}"
        f"<figcaption>{escape(definition.caption)}</figcaption>"
        '<p class="ffn-tools">'
        f'<a class="ffn-link" href="?{escape(settings)}#{identity}">Link to this view</a>'
        '<button class="ffn-save" type="button">Save as SVG</button>'
        '<button class="ffn-present" type="button">Present</button></p>'
        f'<script type="application/json">{payload}</script>'
        "</figure>"
    )


def _picture(opening: Frame | Drawing, caption: str) -> str:
    if isinstance(opening, Drawing):
        return (
            f'<div class="ffn-plot">{opening.svg()}</div>'
            "<noscript>The controls need JavaScript.</noscript>"
        )
    return (
        f'<div class="ffn-plot" role="img" style="{_room(opening.layout)}" '
        f'aria-label="{escape(opening.readout or caption)}"></div>'
        "<noscript>This figure needs JavaScript.</noscript>"
    )


def _room(layout: dict[str, Any]) -> str:
    """The heights that ``fitted`` in explore.js will give, on each kind of screen."""
    wide = layout.get("height", 400)
    panels = layout.get("grid", {}).get("columns", 1)
    narrow = panels * max(230, wide - 70) + 50 if panels > 1 else wide
    return f"--wide:{wide}px;--narrow:{narrow}px"


def _control(control: Control) -> str:
    identity = f"ffn-control-{next(_serial)}"
    # autocomplete: after a reload, a browser would restore the control alone.
    common = f'id="{identity}" name="{escape(control.name)}" autocomplete="off"'
    if control.is_slider:
        shown = escape(control.labels[control.opening])
        field = (
            f'<input type="range" {common} min="0" max="{len(control.values) - 1}" '
            f'value="{control.opening}" aria-valuetext="{shown}">'
            f'<span class="ffn-value" aria-hidden="true">{shown}</span>'
        )
        if control.name == "step":
            field += (
                '<button class="ffn-step" type="button" value="-1">Back</button>'
                '<button class="ffn-step" type="button" value="1">Next</button>'
            )
    else:
        options = "".join(
            f'<option value="{n}"{" selected" if n == control.opening else ""}>'
            f"{escape(label)}</option>"
            for n, label in enumerate(control.labels)
        )
        field = f"<select {common}>{options}</select>"
    label = f'<label for="{identity}">{escape(control.title)}</label>'
    return f'<div class="ffn-control">{label}{field}</div>'
