"""The numbers drawn are those that the package's layers compute."""

import pytest
import torch

from ffn_teach import probes
from ffn_teach.figures import block, example, gated_rows, shapes, unit_rows
from ffn_teach.layers import PositionwiseFeedForward
from tests.figures.helpers import SVG, column, group, numbers

X = example.token()


def rounded(tensor):
    return pytest.approx(tensor.flatten().tolist(), abs=0.0051)


def test_the_running_example_is_the_one_that_the_text_works():
    drawing = unit_rows(example.layer(), X)
    assert column(drawing, "pre-activation", 4) == [2, -1, 3, -1]
    assert column(drawing, "activation", 4) == [2, 0, 3, 0]
    assert numbers(drawing, "y") == [5, -2]
    assert numbers(gated_rows(example.gated_layer(), X), "y") == [1, -6]


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_every_number_of_a_plain_layer(activation):
    torch.manual_seed(0)
    layer = PositionwiseFeedForward(2, 5, 0.0, activation=activation, bias=False)
    drawing, hidden = unit_rows(layer, X), layer.activation(layer.w_1(X))
    assert numbers(drawing, "x") == rounded(X)
    assert column(drawing, "reads", 5) == rounded(layer.w_1.weight)
    assert column(drawing, "pre-activation", 5) == rounded(layer.w_1(X))
    assert column(drawing, "activation", 5) == rounded(hidden)
    assert column(drawing, "writes", 5) == rounded(layer.w_2.weight.T)
    assert column(drawing, "adds", 5) == rounded((layer.w_2.weight * hidden).T)
    assert numbers(drawing, "y") == rounded(layer(X))


@pytest.mark.parametrize("activation", ["relu", "silu", "sigmoid", "identity"])
def test_every_number_of_a_gated_layer(activation):
    layer = example.gated_layer(4, activation)
    drawing, gates = gated_rows(layer, X), layer.activation(layer.w_1_gate(X))
    assert column(drawing, "reads", 4) == rounded(layer.w_1_gate.weight)
    assert column(drawing, "up reads", 4) == rounded(layer.w_1.weight)
    assert column(drawing, "pre-act.", 4) == rounded(layer.w_1_gate(X))
    assert column(drawing, "gate", 4) == rounded(gates)
    assert column(drawing, "up", 4) == rounded(layer.w_1(X))
    assert column(drawing, "activation", 4) == rounded(gates * layer.w_1(X))
    assert numbers(drawing, "y") == rounded(layer(X))


def test_a_layer_with_biases_is_refused():
    with pytest.raises(ValueError, match="bias=False"):
        unit_rows(PositionwiseFeedForward(2, 4), X)


@pytest.mark.parametrize("k", [1, 3, 6])
def test_top_k_turns_the_other_rows_off(k):
    layer = example.layer(8, "gelu")
    drawing = unit_rows(layer, X, top_k=k)
    with probes.keep_top_k(layer, k):
        assert numbers(drawing, "y") == rounded(layer(X[None]))
    faint = [group(drawing, f"writes {n}").get("opacity") for n in range(1, 9)]
    assert faint.count(None) == k


def test_a_unit_that_top_k_cut_is_marked_and_a_silent_one_is_not():
    drawing = unit_rows(example.layer(), X, top_k=1)
    seen = ["".join(group(drawing, f"activation {n}").itertext()) for n in range(1, 5)]
    assert seen == ["cut0", "→0", "→3", "→0"]
    assert "activation 0 cut" in drawing.alt


def test_a_step_shows_nothing_that_is_still_to_come():
    drawing = unit_rows(example.layer(), X, upto="pre-activation")
    assert column(drawing, "pre-activation", 4) == [2, -1, 3, -1]
    assert column(drawing, "activation", 4) == numbers(drawing, "y") == []
    assert "pre-activation 3" in drawing.alt
    assert ", activation" not in drawing.alt


def test_the_block_adds_the_answer_to_the_stream():
    drawing = block(numbers=(example.layer(), X))
    assert [numbers(drawing, n) for n in ["x", "y", "x + y"]] == [
        [2, 1],
        [5, -2],
        [7, -1],
    ]


def test_shapes_share_one_scale():
    drawing = shapes(256, 1024, 400, largest=(512, 2048, 1600))
    expected = {
        "W₁": (1024, 256),
        "W₂": (256, 1024),
        "input": (400, 256),
        "hidden": (400, 1024),
        "output": (400, 256),
    }
    scale = float(group(shapes(512, 2048, 1600), "hidden")[0].get("width")) / 2048
    for name, (height, width) in expected.items():
        drawn = group(drawing, name)
        size = [
            float(drawn.find(f"{SVG}rect").get(side)) for side in ["height", "width"]
        ]
        assert size == pytest.approx([scale * height, scale * width], abs=0.02)
        assert f"{height} × {width}" in "".join(drawn.itertext())
    assert f"{2 * 256 * 1024 + 1024 + 256:,} parameters" in drawing.readout
    assert f"{4 * 256 * 1024 * 400:,} in all" in drawing.readout
