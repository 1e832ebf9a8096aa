"""One definition, shown live with a kernel and precomputed in the book."""

from collections.abc import Callable, Iterable
from typing import Any

import plotly.graph_objects as go
from IPython.display import HTML, display

from ffn_teach.display import environment
from ffn_teach.display.definition import Definition
from ffn_teach.display.drawing import Drawing
from ffn_teach.display.live import show_live
from ffn_teach.display.questions import take_hold
from ffn_teach.display.static import static_html


def explore(
    fn: Callable[..., go.Figure | Drawing], /, **controls: Iterable[Any]
) -> None:
    """Show ``fn``'s chart or drawing under a control for each keyword.

    Numbers make a slider, and anything else a menu. ``fn``'s defaults are the opening
    state, its docstring is the caption, and its figure's title is printed above the
    plot. With a kernel, ``fn`` runs when a control moves, and sees the notebook's
    variables as they were when ``explore`` was called. In the book's build it runs for
    every state, and the page needs no kernel.

    A :class:`Drawing` is shown in the same way, under its readout. A control called
    ``step`` also gets buttons for the step before and the next.

    Raises:
        ValueError: For more than 500 states or, in the build, 1 MB of figure data.
            In the build too, if any state would mislead: data beyond an axis, a zero
            on a log scale, or two categories with one label. See :func:`axis`. With a
            kernel, such data is marked in the figure and nothing is raised.
    """
    definition = Definition(fn, controls)
    if environment.building():
        display(HTML(static_html(definition)))
    else:
        show_live(definition, held=take_hold())
