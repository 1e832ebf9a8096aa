"""A run's marks lie where its axis says."""

from xml.etree import ElementTree

import pytest

from ffn_teach.display import Drawing
from ffn_teach.figures.runs import curves, seed_rows
from tests.figures.helpers import SVG, group


def points(line):
    return [tuple(map(float, pair.split(","))) for pair in line.get("points").split()]


def tick(drawing, text, side):
    texts = ElementTree.fromstring(drawing.svg()).iter(f"{SVG}text")
    return next(float(each.get(side)) for each in texts if each.text == text)


@pytest.mark.parametrize(("log", "middle"), [(False, 50.5), (True, 10)])
def test_a_curve_is_the_mean_in_a_band_of_its_seeds(log, middle):
    drawing, lines = Drawing(200), [("a", "red", [0, 8], [[1, 1], [100, 100]])]
    curves(drawing, 0, 200, "loss", lines, x=[0, 8], y=[1, middle, 100], log=log)
    *_, band, mean = ElementTree.fromstring(drawing.svg()).iter(f"{SVG}polyline")
    low, level, high = (tick(drawing, f"{n}", "y") - 3.85 for n in [1, middle, 100])
    assert points(mean)[-1] == pytest.approx((tick(drawing, "8", "x"), level))
    assert [y for _, y in points(band)] == pytest.approx([low, low, high, high])


def test_a_rows_stroke_is_at_the_mean_of_its_dots():
    drawing = Drawing(60)
    seed_rows(drawing, 0, "loss", {"a": ([1, 1, 4], "red")}, [1, 2, 4])
    row = group(drawing, "a")
    dots = [float(dot.get("x")) + 3.5 for dot in row.iter(f"{SVG}rect")]
    assert dots == [tick(drawing, n, "x") for n in ["1.00", "1.00", "4.00"]]
    assert points(row.find(f"{SVG}polyline"))[0][0] == tick(drawing, "2.00", "x")
