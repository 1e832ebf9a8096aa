import functools
import json
import re

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from ffn_teach.display import Drawing, claim, claim_number, explore, explorer, live
from ffn_teach.display.definition import Definition
from ffn_teach.display.environment import BUILD_VARIABLE
from ffn_teach.display.live import live_widget
from ffn_teach.display.static import static_html

X = np.linspace(0, 1, 200)
CONTROLS = {"slope": [1, 2, 3], "shape": ["line", "square"]}


def curve(slope=2, shape="square"):
    """Try a <steep>
    slope."""
    y = slope * (X if shape == "line" else X**2)
    return go.Figure(
        go.Scatter(x=X, y=y), {"title": {"text": f"<b>{slope}</b> &lt; 4"}}
    )


def states_in(html):
    payload = json.loads(re.search(r"<script[^>]*>(.*)</script>", html)[1])

    def expand(item):
        if not isinstance(item, list):
            return item
        part = payload["parts"][item[0]]
        if isinstance(part, list):
            return [expand(each) for each in part]
        return {key: expand(each) for key, each in part.items()}

    return [expand([state]) for state in payload["states"]]


def test_the_static_face_holds_every_state_with_equal_arrays_once():
    html = static_html(Definition(curve, CONTROLS))
    states = states_in(html)
    middles = [state["data"][0]["y"][100] for state in states]
    wanted = [slope * X[100] ** power for slope in (1, 2, 3) for power in (1, 2)]
    assert middles == pytest.approx(wanted, rel=1e-4)
    assert states[-1]["readout"] == "3 < 4"
    assert html.count("0.0050251,0.01005,") == 1  # x, and the line of slope 1
    assert "<figcaption>Try a &lt;steep&gt; slope.</figcaption>" in html
    assert 'value="1" selected>square' in html


def test_the_live_face_runs_one_state_at_a_time():
    seen = []

    def logged(slope=2, shape="square"):
        seen.append((slope, shape))
        if slope == 1:
            raise KeyError("<oops>")
        return curve(slope, shape)

    box, _ = live_widget(Definition(logged, CONTROLS), in_frame=True)
    slider, menu, readout, plot, _ = box.children
    opening = plot.value
    slider.index, menu.index = 2, 0
    assert seen == [(2, "square"), (3, "square"), (3, "line")]
    assert plot.value.startswith("<iframe") and plot.value != opening
    slider.index = 0
    assert "failed" in readout.value and "&lt;oops&gt;" in readout.value


@pytest.mark.parametrize("in_frame", [False, True])
def test_an_error_in_the_opening_state_is_raised(in_frame):
    with pytest.raises(ZeroDivisionError) as raised:
        live_widget(Definition(lambda n: 1 / n, {"n": [0, 1]}), in_frame=in_frame)
    assert "{'n': 0}" in raised.value.__notes__[0]


def test_the_face_follows_the_environment(monkeypatch):
    shown = []
    monkeypatch.setattr(explorer, "display", shown.append)
    monkeypatch.setattr(live, "display", lambda data, raw: shown.append(set(data)))
    explore(curve, **CONTROLS)
    monkeypatch.setitem(__import__("sys").modules, "google.colab", object())
    explore(curve, **CONTROLS)
    monkeypatch.setenv(BUILD_VARIABLE, "1")
    explore(curve, **CONTROLS)
    assert shown[0] == {live.WIDGET, live.PLOTLY, "text/plain"}
    assert shown[1] == {live.WIDGET, "text/plain"}
    assert 'class="ffn-explore"' in shown[2].data


def test_too_many_states_are_refused_before_any_is_computed():
    with pytest.raises(ValueError, match=r"30 a × 30 b is 900, and the limit is 500"):
        explore(lambda a, b: pytest.fail("ran"), a=range(30), b=range(30))


def test_too_much_data_is_refused_early():
    def noisy(seed):
        return go.Figure(go.Scatter(y=np.random.default_rng(seed).random(50_000)))

    with pytest.raises(ValueError, match="too large for one page: the first 3 states"):
        static_html(Definition(noisy, {"seed": range(100)}))


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({}, "needs a control"),
        ({"slop": [1]}, "do not fit"),
        ({"slope": []}, "one or more distinct"),
        ({"slope": [2, 2]}, "one or more distinct"),
        ({"slope": 2}, "must be a sequence"),
        ({"shape": "square"}, "must be a sequence"),
        ({"slope": [5, 6]}, "default slope=2 must be one of"),
    ],
)
def test_a_bad_definition_is_explained(controls, message):
    with pytest.raises(ValueError, match=message):
        explore(curve, **controls)


def test_a_reader_who_changed_the_values_gets_the_first(monkeypatch):
    monkeypatch.delenv("PYTEST_VERSION")
    (control,) = Definition(curve, {"slope": [5, 6]}).controls
    assert control.labels[control.opening] == "5"


def test_a_function_that_returns_no_figure_is_explained():
    with pytest.raises(ValueError, match="or a Drawing, got NoneType"):
        explore(lambda n: None, n=[1])


def test_a_false_claim_raises_in_tests_and_builds_and_is_a_note_for_readers(
    monkeypatch, capsys
):
    claim("true", np.True_)
    with pytest.raises(AssertionError, match="the sky is green"):
        claim("the sky is green", False)
    monkeypatch.delenv("PYTEST_VERSION")
    claim("the sky is green", False)
    assert "Note" in capsys.readouterr().out
    monkeypatch.setenv(BUILD_VARIABLE, "1")
    with pytest.raises(AssertionError):
        claim("the sky is green", False)


@pytest.mark.parametrize(
    ("quoted", "right", "wrong"),
    [
        ("1.89", 1.894, 1.896),
        ("41.6%", 0.4163, 0.417),
        ("2,099,712", 2099712, 2099713),
        ("−0.10", -0.103, 0.1),
        ("3", 3.2, float("nan")),
    ],
)
def test_a_number_must_round_to_what_the_text_prints(quoted, right, wrong):
    claim_number("it", right, quoted)
    with pytest.raises(AssertionError):
        claim_number("it", wrong, quoted)


def test_a_tensor_of_values_makes_a_slider():
    (control,) = Definition(lambda n=0.5: n, {"n": torch.linspace(0, 1, 3)}).controls
    assert (control.is_slider, control.labels[control.opening]) == (True, "0.5")


def test_a_readers_own_variable_does_not_break_a_figure():
    notebook = {"Drawing": Drawing, "cache": functools.cache}
    exec(
        "loss, gone = [1.5, 2.5], 'nats'\n"
        "@cache\ndef words(n): return ''.join(f'{loss[m]} {gone}' for m in [n])\n"
        "def figure(n): return Drawing(10, words(n))",
        notebook,
    )
    box, _ = live_widget(Definition(notebook["figure"], {"n": [0, 1]}), in_frame=False)
    exec("loss = 0.3; del gone", notebook)
    box.children[0].index = 1
    assert box.children[1].value == "2.5 nats"
    assert notebook["loss"] == 0.3
