"""An explorer for a running kernel, made of ipywidgets."""

from functools import partial
from html import escape

import ipywidgets as widgets
import plotly.io
from IPython.display import display

from ffn_teach.display import environment
from ffn_teach.display.blocks import as_image, inert
from ffn_teach.display.definition import Control, Definition, Frame
from ffn_teach.display.drawing import Drawing
from ffn_teach.display.folded import swapped_in, variables_of
from ffn_teach.display.questions import HELD

CONFIG = {"displayModeBar": False, "responsive": True, "typesetMath": False}
PLOTLY = "application/vnd.plotly.v1+json"
WIDGET = "application/vnd.jupyter.widget-view+json"
# The outputs are the widget, then the opening view's words and its figure. Show the
# widget if it is alive, and else the other two. Plotly knows nothing of the dark theme.
LAB_STYLE = """<style>
.jp-OutputArea-child:not(:has(.ffn-live)):has(+ * .ffn-saved),
.jp-OutputArea-child:has(.ffn-live) + :has(.ffn-saved),
.jp-OutputArea-child:has(.ffn-live) + :has(.ffn-saved) + * { display: none; }
[data-jp-theme-light="false"] .js-plotly-plot { filter: invert(0.93) hue-rotate(180deg); }
</style>"""
PRESENT = """<style>
.ffn-live:fullscreen { padding: 2vh 4vw; background: var(--jp-layout-color0, white); }
.ffn-live:fullscreen .widget-html-content { font-size: 3vh; line-height: 1.3; }
.ffn-live:fullscreen .ffn-drawing { height: 62vh; max-width: none !important; }
.ffn-live:fullscreen .ffn-full { display: none; }
</style><button class="ffn-full" onclick="this.closest('.ffn-live').requestFullscreen()"
>Present</button>"""


def show_live(definition: Definition, *, held: bool) -> None:
    """Widgets die with their kernel, so this also leaves the opening view as outputs."""
    box, opening = live_widget(definition, in_frame=environment.on_colab())
    settings = (f"{c.title} = {c.labels[c.opening]}" for c in definition.controls)
    words = f"With {', '.join(settings)}. {opening.readout}"
    picture = _bundle(opening)
    if held:
        box = widgets.Accordion([box], selected_index=None).add_class("ffn-live")
        box.set_title(0, HELD)
        words, picture = "This figure answers the question above.", {"text/plain": ""}
    shown = {WIDGET: box.get_view_spec(), "text/plain": words}
    if environment.on_colab():  # it saves widgets by itself
        display(shown, raw=True)
    elif environment.under_jupyter_server():
        note = (
            f'{LAB_STYLE}<p class="ffn-saved">{inert(words)}<br>'
            f"<em>To use the controls, choose Run All Cells from the Run menu. "
            f"{inert(definition.caption)}</em></p>"
        )
        display(shown | {"text/plain": ""}, {"text/html": note}, picture, raw=True)
    else:  # one output, of which each program shows the form that it can
        display(picture | shown, raw=True)


def live_widget(
    definition: Definition, *, in_frame: bool
) -> tuple[widgets.VBox, Frame | Drawing]:
    """The widget, and its opening view.

    ``in_frame`` draws in an iframe: on Colab, plotly in an ``Output`` is blank.
    """
    controls = [_control(control) for control in definition.controls]
    readout = widgets.HTML()
    opening = definition.frame([control.opening for control in definition.controls])
    variables, notebook = variables_of(definition.fn)
    as_html = in_frame or isinstance(opening, Drawing)
    plot = widgets.HTML() if as_html else widgets.Output()
    caption = widgets.HTML(f"<em>{inert(definition.caption)}</em> {PRESENT}")

    def draw(frame: Frame | Drawing) -> None:
        readout.value = inert(frame.readout)
        if isinstance(frame, Drawing):
            plot.value = frame.svg()
        elif in_frame:
            plot.value = _iframe(frame)
        else:  # not captured by `with plot:`, which can hang a run without a browser
            data = _bundle(frame)
            plot.outputs = (dict(output_type="display_data", data=data, metadata={}),)

    def redraw(_: object) -> None:
        try:
            with swapped_in(variables, notebook):
                draw(definition.frame([control.index for control in controls]))
        except Exception as error:  # Jupyter would only log it, out of sight
            readout.value = f"<b>This state failed:</b> {inert(repr(error))}"

    draw(opening)
    for control in controls:
        control.observe(redraw, names="index")
    rows = [_with_buttons(c) if c.description == "step" else c for c in controls]
    return widgets.VBox([*rows, readout, plot, caption]).add_class("ffn-live"), opening


def _bundle(frame: Frame | Drawing) -> dict[str, object]:
    if isinstance(frame, Drawing):
        return {"text/html": as_image(frame)}
    return {PLOTLY: {"data": frame.data, "layout": frame.layout, "config": CONFIG}}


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


def _with_buttons(steps: widgets.Widget) -> widgets.HBox:
    def move(by: int, _: object) -> None:
        steps.index = (steps.index + by) % len(steps.options)

    buttons = []
    for name, by in [("Back", -1), ("Next", 1)]:
        buttons.append(widgets.Button(description=name, layout={"width": "6em"}))
        buttons[-1].on_click(partial(move, by))
    return widgets.HBox([steps, *buttons])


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
