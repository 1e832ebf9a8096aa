import itertools

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from ffn_teach.display import axis, chart, explore, panel
from ffn_teach.figures import bars, seed_band


@pytest.mark.parametrize(
    ("title", "shown"),
    [
        ("Error 0e+00.", "Error 0."),
        ("0.0e+00 and 1.2e-02", "0 and 0.012"),
        ("3e-07, 1e+20, 4.5e+03", "3 × 10⁻⁷, 10²⁰, 4,500"),
        ("“1e-05” and a1e-05 stay", "“1e-05” and a1e-05 stay"),
    ],
)
def test_a_readout_writes_numbers_as_people_do(title, shown):
    assert chart(title=title).layout.title.text == shown


@pytest.mark.parametrize(
    ("options", "hover"),
    [
        ({}, "expert: %{x}<br>%{y}<br>value: %{z:.3~r}<extra></extra>"),
        ({"name": "load"}, "expert: %{x}<br>%{y}<br>load: %{z:.3~r}<extra></extra>"),
        ({"hoverinfo": "x"}, "expert: %{x}<br>%{y}<extra></extra>"),
        ({"hovertemplate": "mine"}, "mine"),
        ({"hoverinfo": "skip"}, None),
    ],
)
def test_a_heat_map_is_read_out_in_the_words_of_its_axes(options, hover):
    heat = go.Heatmap(z=[[0]], **options)
    figure = chart(panel(heat, x=axis("expert"), y=axis("", labels=["the"])))
    assert figure.data[0].hovertemplate == hover


@pytest.mark.parametrize(
    "values",
    [
        range(10**8),
        range(10**30),
        itertools.count(),
        np.zeros(10**6),
        torch.zeros(1).expand(10**10),
        "x" * 10**6,
        [0.5] * 400,
        torch.tensor(1.0),
    ],
    ids=lambda values: type(values).__name__,
)
def test_a_vast_control_is_refused_in_a_few_words(values):
    with pytest.raises(ValueError, match=r"\ba\b") as raised:
        explore(lambda a: pytest.fail("ran"), a=values)
    assert len(str(raised.value)) < 200


def test_a_series_is_one_group_across_its_band_and_panels():
    on = dict(x=axis("x"), y=axis("y"))
    figure = chart(
        panel(*seed_band([0, 1], [[1, 2], [2, 3]], "mine", "#2b86c5"), **on),
        panel(bars([0], [1], None, "#2b86c5"), bars([1], [1], None, "#e69f00"), **on),
    )
    assert [trace.legendgroup for trace in figure.data] == ["mine"] * 3 + [None]


def test_no_token_is_a_blank_label():
    made = axis("", labels=[" ", "  ", "\n", " the"])
    assert made["ticktext"] == ["␣", "␣␣", "\\n", " the"]
