from xml.etree import ElementTree

import ipywidgets
import plotly.graph_objects as go
import pytest

from ffn_teach.display import Drawing, Formula, number
from ffn_teach.display.definition import Definition
from ffn_teach.display.live import live_widget
from ffn_teach.display.static import static_html


def tile(n=2):
    drawing = Drawing(40, f"The tile holds {n}.")
    drawing.cell(180, 20, n)
    return drawing


def words(svg):
    return "".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.parametrize(
    ("value", "text"),
    [(3.0, "3"), (-0.159, "−0.16"), (2.996, "3.00"), (-0.004, "−0.004"), (-0.0, "0")],
)
def test_numbers(value, text):
    assert number(value) == text


def test_text_stays_text():
    text = '<b>$x$ & "a_{b}" \\(y\\)</b>'
    drawing = Drawing(40, text)
    with drawing.group(text):
        drawing.label(180, 20, text)
    assert words(drawing.svg()) == text
    assert ElementTree.fromstring(drawing.svg()).get("aria-label") == text
    assert "$x$" not in list(ElementTree.fromstring(drawing.svg()).itertext())


def test_a_formula_has_subscripts():
    drawing = Drawing(40)
    drawing.label(180, 20, Formula("d_{ff}"))
    assert list(ElementTree.fromstring(drawing.svg()).itertext())[:2] == ["d", "ff"]


def test_text_too_small_for_a_phone_is_refused():
    with pytest.raises(ValueError, match="at least 11"):
        Drawing(40).label(0, 0, "small", size=9)


def test_the_page_holds_the_opening_state_without_a_script():
    page = static_html(Definition(tile, {"n": [1, 2, 3]}))
    assert tile(2).svg() in page.partition("<script")[0]
    assert 'data-traces=""' in page


def test_charts_and_drawings_do_not_mix():
    mixed = Definition(lambda n: tile() if n else go.Figure(), {"n": [0, 1]})
    with pytest.raises(ValueError, match="not both"):
        static_html(mixed)


@pytest.mark.parametrize("on_colab", [False, True])
def test_with_a_kernel_it_is_html_that_follows_its_control(on_colab):
    box, _ = live_widget(Definition(tile, {"n": [1, 2, 3]}), in_frame=on_colab)
    slider, readout, picture, _ = box.children
    slider.index = 2
    assert isinstance(picture, ipywidgets.HTML)
    assert (words(picture.value), readout.value) == ("3", "The tile holds 3.")
