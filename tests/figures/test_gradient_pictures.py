"""The gradients drawn are those that the formulas of the text give."""

import pytest
import torch
from torch import nn

from ffn_teach.figures import example, unit_rows
from ffn_teach.figures.backward import backward_rows, weight_rows
from ffn_teach.figures.stack import stack_ribbons
from ffn_teach.layers import FFNSublayer
from tests.figures.helpers import SVG, column, group, numbers

X, TARGET = example.token(), torch.tensor([4.0, 0.0])


def test_the_running_example_backwards():
    drawing = backward_rows(example.layer(), X, TARGET)
    assert column(drawing, "δ_{h}", 4) == [3, 2, 1, -5]
    assert column(drawing, "slope", 4) == [1, 0, 1, 0]
    assert column(drawing, "δ_{z}", 4) == [3, 0, 1, 0]
    assert column(drawing, "sends back", 4) == [3, 0, 0, 0, 1, 1, 0, 0]
    assert numbers(drawing, "sum") == [4, 1]
    faint = ["opacity" in group(drawing, f"sends back {n}").attrib for n in "1234"]
    assert faint == [False, True, False, True]
    assert drawing.height == unit_rows(example.layer(), X).height


def test_a_step_shows_nothing_that_comes_after_it():
    drawing = backward_rows(example.layer(), X, TARGET, upto="activation")
    assert column(drawing, "δ_{z}", 4) == numbers(drawing, "sum") == []
    assert "activations" in drawing.alt and "pre-activations" not in drawing.alt


def test_a_smooth_activation_has_its_own_slopes():
    layer = example.layer(4, "silu")
    z = layer.w_1(X)
    slopes = z.sigmoid() * (1 + z * (1 - z.sigmoid()))
    delta_z = slopes * ((layer(X) - TARGET) @ layer.w_2.weight)
    drawn = column(backward_rows(layer, X, TARGET), "δ_{z}", 4)
    assert drawn == pytest.approx(delta_z.tolist(), abs=0.0051)


@pytest.mark.parametrize("batch", [[0], [1], [0, 1]])
@pytest.mark.parametrize(("matrix", "part"), [("W₁", "row"), ("W₂", "column")])
def test_each_table_is_the_product_of_its_margins(batch, matrix, part):
    tokens = torch.tensor([[2.0, 1.0], [1.0, 2.0]])
    drawing = weight_rows(example.layer(), tokens, TARGET, batch)
    margins = [torch.tensor(numbers(drawing, f"{matrix} {'AB'[t]}")) for t in batch]
    table = sum(torch.outer(each[2:], each[:2]) for each in margins)
    assert table.any() and column(drawing, part, 4) == table.flatten().tolist()


@pytest.mark.parametrize(("residual", "factor"), [(False, 0.5), (True, 1.5)])
def test_the_ribbons_of_layers_that_halve(residual, factor):
    half = nn.Linear(2, 2, bias=False)
    half.weight.data = torch.eye(2) / 2
    stack = 3 * [FFNSublayer(half, 2, norm=None, dropout=0.0, residual=residual)]
    drawing = stack_ribbons(stack, torch.tensor([7.0, -1.0]), torch.ones(2))
    for n in range(4):
        drawn = numbers(drawing, f"signal {n}") + numbers(drawing, f"gradient {n}")
        assert drawn == pytest.approx([5 * factor**n, factor ** (3 - n)], rel=0.05)


@pytest.mark.parametrize(("norm", "before"), [("pre", True), ("post", False)])
def test_the_norm_is_drawn_where_it_acts(norm, before):
    drawing = stack_ribbons([FFNSublayer(example.layer(), 2, norm=norm)], X, X)
    its, ffn = (
        float(group(drawing, name).find(f"{SVG}text").get("y"))
        for name in ["norm of FFN 1", "FFN 1"]
    )
    assert (its < ffn) == before
