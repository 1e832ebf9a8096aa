"""An explorer for a running kernel, made of ipywidgets."""

from html import escape
from typing import Any

import ipywidgets as widgets
import plotly.io
from IPython.display import display

from ffn_teach.display import environment
from ffn_teach.display.blocks import inert
from ffn_teach.display.definition import Control, Definition, Frame
from ffn_teach.display.drawing import Drawing
from ffn_teach.display.remembered import Remembered

CONFIG = {"displayModeBar": False, "responsive": True, "typesetMath": False}
PLOTLY = "application/vnd.plotly.v1+json"
WIDGET = "application/vnd.jupyter.widget-view+json"
# The outputs are the widget, the saved view's words, and its figure. Show the widget
# if it is alive, and else the other two. Plotly knows nothing of the dark theme.
LAB_STYLE = """<style>
.jp-OutputArea-child:not(:has(.ffn-live)):has(+ * .ffn-saved),
.jp-OutputArea-child:has(.ffn-live) + :has(.ffn-saved),
.jp-OutputArea-child:has(.ffn-live) + :has(.ffn-saved) + * { display: none; }
[data-jp-theme-light="false"] .js-plotly-plot { filter: invert(0.93) hue-rotate(180deg); }
</style>"""
RELOADED = (
    "<br><b>This page was reloaded, so saving would keep the earlier view. "
    "To keep this one, run the cell again and set its controls.</b>"
)


class LiveExplorer(widgets.VBox):
    """Widgets die with their kernel, so this also leaves its view in plain outputs."""

    saved: list[dict[str, Any]]
    window: str | None = None  # JupyterLab lets only this one update those outputs

    def _ipython_display_(self) -> None:
        shown = {
            WIDGET: self.get_view_spec(),
            "text/plain": self.saved[0]["text/plain"],
        }
        if environment.on_colab():  # it saves widgets by itself
            display(shown, raw=True)
        elif environment.under_jupyter_server():
            display(shown, raw=True)
            self.copies = [display(d, raw=True, display_id=True) for d in self.saved]
            self.window = environment.asking_window()
        else:  # one output, of which each program shows the form that it can
            display(shown | self.saved[1], raw=True)

    def keep(self, words: str, caption: str, picture: dict[str, Any]) -> None:
        page = (
            f'{LAB_STYLE}<p class="ffn-saved">{inert(words)}<br>'
            f"<em>To use the controls, choose Run All Cells from the Run menu. "
            f"{inert(caption)}</em></p>"
        )
        self.saved = [{"text/html": page, "text/plain": words}, picture]
        for copy, data in zip(getattr(self, "copies", []), self.saved, strict=False):
            copy.update(data, raw=True)


def live_widget(definition: Definition, *, in_frame: bool) -> widgets.VBox:
    """``in_frame`` draws in an iframe: on Colab, plotly in an ``Output`` is blank."""
    controls = [_control(control) for control in definition.controls]
    readout = widgets.HTML()
    opening = definition.frame([control.opening for control in definition.controls])
    variables = Remembered(definition.fn)
    as_html = in_frame or isinstance(opening, Drawing)
    plot = widgets.HTML() if as_html else widgets.Output()
    caption = widgets.HTML(f"<em>{inert(definition.caption)}</em>")
    box = LiveExplorer([*controls, readout, plot, caption]).add_class("ffn-live")

    def draw(frame: Frame | Drawing) -> None:
        readout.value = inert(frame.readout)
        settings = ", ".join(f"{c.description} = {c.value}" for c in controls)
        words = f"Saved with {settings}. {frame.readout}"
        if isinstance(frame, Drawing):
            plot.value = frame.svg()
            box.keep(words, definition.caption, {"text/html": plot.value})
            return
        data = {PLOTLY: {"data": frame.data, "layout": frame.layout, "config": CONFIG}}
        box.keep(words, definition.caption, data)
        if in_frame:
            plot.value = _iframe(frame)
            return
        # Assigned, not captured by `with plot:`, which can hang a run without a browser.
        plot.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)

    def redraw(_: Any) -> None:
        try:
            with variables.restored():
                frame = definition.frame([control.index for control in controls])
            draw(frame)
            if box.window and box.window != environment.asking_window():
                readout.value += RELOADED
        except Exception as error:  # Jupyter would only log it, out of sight
            readout.value = f"<b>This state failed:</b> {inert(repr(error))}"

    draw(opening)
    for control in controls:
        control.observe(redraw, names="index")
    return box


def _control(control: Control) -> widgets.Widget:
    options = dict(
        options=control.labels,
        value=control.labels[control.opening],
        description=control.title,
        style={"description_width": "9em"},
        layout={"width": "32em", "max_width": "95%"},
    )
    if control.is_slider:
        return widgets.SelectionSlider(continuous_update=False, **options)
    return widgets.Dropdown(**options)


def _iframe(frame: Frame) -> str:
    page = plotly.io.to_html(
        {"data": frame.data, "layout": frame.layout},
        config=CONFIG,
        include_plotlyjs="cdn",  # Colab is online, and the script is 5 MB a redraw
        validate=False,
    )
    height = frame.layout.get("height", 450) + 20
    return (
        f'<iframe title="Figure" srcdoc="{escape(page)}" '
        f'style="width:100%;height:{height}px;border:0"></iframe>'
    )
