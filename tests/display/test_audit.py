"""A figure that would hide its data fails the build, and is marked for a reader."""

import numpy as np
import plotly.graph_objects as go
import pytest

from ffn_teach.display import axis, chart, explore, explorer, panel
from ffn_teach.display.audit import Audit
from ffn_teach.display.definition import Definition
from ffn_teach.display.environment import BUILD_VARIABLE
from ffn_teach.display.live import live_widget
from ffn_teach.figures import bars, line, seed_band

BLUE = "#2b86c5"
X, Y, LOG = axis("step", -1, 3), axis("loss", 0, 10), axis("loss", 0.1, 10, log=True)
BOTH = axis("loss", -10, 10)


def one(*traces, x=X, y=Y, **layout):
    return chart(panel(*traces, x=x, y=y), **layout)


def bar(*heights, **options):
    return go.Bar(y=heights, **options)


def dots(*heights, **options):
    return go.Scatter(y=heights, mode="markers", **options)


def drawn(figure):
    traces = [trace.to_plotly_json() for trace in figure.data]
    faults = Audit(traces, figure.layout.to_plotly_json()).faults
    return Definition(lambda n: figure, {"n": [0]}).frame([0]), faults


MISLEADING = {
    "at 11, beyond the y axis “loss”": lambda: one(bar(1, 11)),
    "at -1,": lambda: one(bar(1, -1)),
    "at 4, beyond the x": lambda: one(go.Bar(x=[4], y=[1], orientation="h")),
    "at 12": lambda: one(bar(6), bar(6), barmode="stack"),
    "the foot of a bar at 0": lambda: one(bar(6), y=axis("loss", 5, 10)),
    "at 10.1": lambda: one(dots(1, 10.1)),
    "at 4, beyond the x axis “step”": lambda: one(dots(1, 1, 1, 1, 1)),
    "at 14": lambda: one(dots(14), y=axis("loss", 10, 0)),
    "at 20": lambda: one(dots(20), y=LOG),
    "at inf": lambda: one(dots(1, np.inf), y=axis("loss")),
    "at 50": lambda: one(line([0, 1, 2], [1, 50, None], None, BLUE)),
    "at 11": lambda: one(*seed_band([0, 1], [[1, 11], [1, 1]], "a", BLUE)),
    "error bar at 11": lambda: one(bar(9, error_y=dict(array=[2]))),
    "error bar at -2": lambda: one(dots(1, error_y=dict(array=[0], arrayminus=[3]))),
    "at 5": lambda: one(go.Heatmap(z=np.ones((2, 6)))),
    "at 0, beyond": lambda: one(dots(1, 0), y=LOG),
    "at -2, beyond": lambda: one(bar(-2), y=axis("loss", log=True)),
    "labelled 'a'": lambda: one(bar(1, 2), x=axis("", labels=["a", "a"])),
    "labelled 'b'": lambda: go.Figure(go.Bar(x=["b", "c", "b"], y=[1, 2, 3])),
    "the legend has 2": lambda: one(bar(1, name="a"), bar(2, name="a")),
    "3 x values and 2 y values": lambda: one(bars(range(3), [1, 2], None, BLUE)),
    "the text 'a'": lambda: one(bar(1, x=["a"])),
    "beyond the y2 axis": lambda: chart(
        panel(bar(50), x=X, y=axis("", 0, 50)), panel(bar(50), x=X, y=Y)
    ),
}
SOUND = {
    "on the edge": lambda: one(dots(0, np.float32(10.000001))),
    "gaps": lambda: one(dots(1, np.nan, None)),
    "side by side": lambda: one(bar(6), bar(6)),
    "stacks apart": lambda: one(bar(6, 1), bar(1, 6), barmode="stack"),
    "up and down": lambda: one(bar(9), bar(-9), bar(-1), y=BOTH, barmode="relative"),
    "bars on a log scale": lambda: one(bar(1, 5), y=LOG),
    "a free axis": lambda: one(dots(1e9), y=axis("loss")),
    "plotly's range": lambda: one(dots(99), y=axis("", 0, 1, autorange="reversed")),
    "against itself": lambda: one(dots(1, name="a"), dots(1, name="a")),
    "hidden": lambda: one(dots(99, visible=False)),
    "tokens": lambda: one(bar(1, 2), x=axis("", labels=["a", "a"], repeats=True)),
    "dots in a category": lambda: go.Figure(dots(1, 2, x=["a", "a"])),
    "dates": lambda: go.Figure(dots(1, x=np.array(["2020-01-01"], "datetime64[D]"))),
    "two levels": lambda: go.Figure(bar(1, 2, x=[["a", "a"], ["b", "c"]])),
    "cell edges": lambda: one(go.Heatmap(z=[[1, 2]], x=[-1.5, 1, 3.5])),
    "a bar with a base": lambda: one(bar(15, base=-10), y=BOTH),
    "nothing": lambda: one(go.Scatter(), go.Bar(x=[], y=[]), go.Heatmap()),
    "a pie": lambda: go.Figure(go.Pie(values=[1, 2])),
}


@pytest.mark.parametrize("words", MISLEADING)
def test_what_would_mislead_is_found(words):
    _, faults = drawn(MISLEADING[words]())
    assert any(words in fault for fault in faults), faults


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_figure_is_left_alone(name):
    figure = SOUND[name]()
    frame, faults = drawn(figure)
    assert (faults, len(frame.data), frame.readout) == ([], len(figure.data), "")


def growth(rate=1, cut=False):
    heights = bars([0, 1], [rate, 3 * rate], "ReLU", BLUE)
    return one(heights, y=axis("loss", 0, 10, cut=cut), title="Two bars.")


@pytest.fixture
def shown(monkeypatch):
    shown = []
    monkeypatch.setattr(explorer, "display", shown.append)
    return shown


def test_the_build_names_the_explorer_state_trace_and_value(shown, monkeypatch):
    monkeypatch.setenv(BUILD_VARIABLE, "1")
    with pytest.raises(ValueError) as raised:
        explore(growth, rate=[1, 20, 4])
    assert str(raised.value).startswith(
        "the explorer 'growth' would mislead its reader with {'rate': 20}: trace 0 "
        "(ReLU) has a value at 60, beyond the y axis “loss”."
    )
    assert shown == []


def test_a_declared_cut_builds_and_is_marked_only_where_data_leaves(shown, monkeypatch):
    monkeypatch.setenv(BUILD_VARIABLE, "1")
    explore(lambda rate: growth(rate, cut=True), rate=[1, 4])
    assert len(shown) == 1
    assert len(drawn(growth(1, cut=True))[0].data) == 1
    frame, _ = drawn(growth(4, cut=True))
    mark = frame.data[1]
    assert (mark["x"], mark["y"], mark["text"]) == ([1], [9.99], ["12"])
    assert mark["marker"]["symbol"] == "triangle-up"
    assert frame.readout.endswith(
        "bars. Triangles mark data beyond the axis, as far as 12."
    )


def test_a_cut_excuses_its_own_axis_alone():
    _, faults = drawn(one(dots(99, x=[7]), y=axis("loss", 0, 10, cut=True)))
    assert len(faults) == 1 and "the x axis" in faults[0]


def test_zeros_on_a_cut_log_scale_are_marked_along_the_bottom():
    flat = line(np.linspace(0, 3, 240), np.zeros(240), None, BLUE)
    frame, faults = drawn(one(flat, y=axis("loss", 0.1, 10, log=True, cut=True)))
    mark = frame.data[1]
    assert faults == [] and mark["marker"]["symbol"] == "triangle-down"
    assert mark["y"] == pytest.approx([0.1005] * 12, abs=1e-4) and set(
        mark["text"]
    ) == {"0"}


def test_a_reader_with_a_kernel_gets_marks_and_no_exception():
    box, _ = live_widget(Definition(growth, {"rate": [1, 20]}), in_frame=False)
    slider, readout, plot, _ = box.children
    slider.index = 1
    assert "as far as 60" in readout.value and "failed" not in readout.value
    assert "triangle-up" in str(plot.outputs)
