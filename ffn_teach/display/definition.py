"""What an explorer is, whichever face shows it: a function and its controls."""

import html
import inspect
import json
import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from typing import Any

import plotly.graph_objects as go
from plotly.utils import PlotlyJSONEncoder
from torch import Tensor

from ffn_teach.display import environment
from ffn_teach.display.audit import Audit
from ffn_teach.display.drawing import Drawing

MAX_STATES = 500


@dataclass(frozen=True)
class Control:
    name: str
    values: Sequence[Any]
    opening: int

    @property
    def title(self) -> str:
        """``learning_rate`` reads "learning rate", and ``d_ff`` stays as it is."""
        return re.sub(r"(?<=\w\w)_", " ", self.name)

    @property
    def labels(self) -> list[str]:
        return [_label(value) for value in self.values]

    @property
    def is_slider(self) -> bool:
        return all(isinstance(v, Real) and not isinstance(v, bool) for v in self.values)


@dataclass(frozen=True)
class Frame:
    """One state of a chart: plotly's data and layout as JSON values, and the title."""

    data: list[dict[str, Any]]
    layout: dict[str, Any]
    readout: str


class Definition:
    def __init__(
        self,
        fn: Callable[..., go.Figure | Drawing],
        controls: Mapping[str, Iterable[Any]],
    ) -> None:
        if not controls:
            raise ValueError("explore needs a control, as in explore(fn, n=[1, 2, 3])")
        signature = inspect.signature(fn)
        try:
            signature.bind(**controls)
        except TypeError as error:
            raise ValueError(f"the controls do not fit the function: {error}") from None
        self.fn = fn
        plain = getattr(fn, "func", fn)  # a partial has neither name nor docstring
        self.name = getattr(plain, "__name__", "figure").strip("<>")
        self.caption = " ".join((plain.__doc__ or "").split())
        self.controls = [
            _control(name, values, signature.parameters.get(name))
            for name, values in controls.items()
        ]
        states = math.prod(len(c.values) for c in self.controls)
        if states > MAX_STATES:
            sizes = " × ".join(f"{len(c.values)} {c.name}" for c in self.controls)
            raise ValueError(
                f"too many states for one page: {sizes} is {states:,}, and the limit "
                f"is {MAX_STATES}. Use fewer values, or two explorers."
            )

    def frame(self, places: Sequence[int]) -> Frame | Drawing:
        state = {
            c.name: c.values[n] for c, n in zip(self.controls, places, strict=True)
        }
        try:
            figure = self.fn(**state)
        except Exception as error:
            error.add_note(f"The explorer's state was {state}.")
            raise
        if isinstance(figure, Drawing):
            return figure
        if not isinstance(figure, go.Figure):
            raise ValueError(
                f"the function must return a plotly figure or a Drawing, got "
                f"{type(figure).__name__} for {state}"
            )
        # Trace by trace: the whole figure's JSON would pack its arrays in base64.
        traces = [trace.to_plotly_json() for trace in figure.data]
        given = figure.layout.to_plotly_json()
        audit = Audit(traces, given)
        if audit.faults and environment.building():
            raise ValueError(
                f"the explorer {self.name!r} would mislead its reader with {state}: "
                f"{'; '.join(dict.fromkeys(audit.faults))}. Widen the axis or make the "
                "labels differ. If it is meant, say so with axis(..., cut=True) or "
                "axis(..., repeats=True)."
            )
        parts = [traces + audit.marks, given]
        data, layout = json.loads(json.dumps(parts, cls=PlotlyJSONEncoder))
        title = layout.pop("title", {}).get("text", "").replace("<br>", " ")
        readout = html.unescape(re.sub(r"</?[a-z][^<>]*>", "", title))
        return Frame(data, layout, " ".join(filter(None, [readout, audit.note])))


def _control(name: str, given: Any, parameter: inspect.Parameter | None) -> Control:
    unordered = isinstance(given, str | set | frozenset)
    if unordered or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise ValueError(f"{name} must be a sequence of values, got {_short(given)}")
    enough = MAX_STATES + 1  # to refuse, without listing what may have no end
    given = given[:enough].tolist() if isinstance(given, Tensor) else given
    values = list(islice(given, enough))
    if len(values) > MAX_STATES:
        raise ValueError(
            f"too many states for one page: {name} alone has more values than the "
            f"limit of {MAX_STATES}. Use fewer values."
        )
    labels = [_label(value) for value in values]
    if not values or len(set(labels)) < len(labels):
        raise ValueError(
            f"{name} must hold one or more distinct values, got {_short(values)}"
        )
    if parameter is None or parameter.default is parameter.empty:
        return Control(name, values, 0)
    # By label, so that a default of 0.3 finds linspace's 0.30000000000000004.
    opening = _label(parameter.default)
    if opening in labels:
        return Control(name, values, labels.index(opening))
    if environment.strict():
        raise ValueError(
            f"the default {name}={parameter.default!r} must be one of {_short(values)}"
        )
    return Control(name, values, 0)  # a reader has changed the values


def _short(value: Any) -> str:
    brief = reprlib.Repr()
    brief.maxlist, brief.maxstring = 20, 60
    return brief.repr(value)


def _label(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):g}"
    return str(getattr(value, "__name__", value))
