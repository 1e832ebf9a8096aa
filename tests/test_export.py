from functools import partial

import onnxruntime
import pytest
import torch

import ffn_teach as ft
from ffn_teach.fast import GroupedMoE, export_onnx, skip_zeros
from tests.helpers import assert_close
from tests.layers.catalogue import LAYERS

MAKERS = {name: LAYERS[name][0] for name in ["pre-norm", "swiglu", "sparse"]} | {
    "moe": partial(ft.MoELayer, num_experts=3, shared_d_ff=4, bias_balancing=True),
    "stacked, with groups and a capacity": lambda d, f: ft.FFNSublayer(
        GroupedMoE(
            ft.MoELayer(d, f, 4, scores="sigmoid", groups=2, capacity_factor=1.1)
        ),
        d,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
def test_onnx_runtime_matches_at_any_batch_and_length(tmp_path, name):
    layer = MAKERS[name](8, 16)
    session = onnxruntime.InferenceSession(export_onnx(layer, 8, tmp_path / "层.onnx"))
    assert layer.training
    assert session.get_inputs()[0].shape == ["batch", "length", 8]
    assert [path.name for path in tmp_path.iterdir()] == ["层.onnx"]
    for shape in [(1, 1, 8), (5, 20, 8)]:
        x = torch.randn(shape)
        assert_close(session.run(["y"], {"x": x.numpy()})[0], layer.eval()(x))


def test_a_refusal_leaves_the_old_file(tmp_path):
    (path := tmp_path / "ffn.onnx").write_bytes(b"old")
    with pytest.raises(ValueError, match="d_model=9"):
        export_onnx(ft.GLUFeedForward(8, 16), 9, path)
    assert path.read_bytes() == b"old"


def test_a_layer_without_parameters_is_refused(tmp_path):
    frozen = skip_zeros(ft.PositionwiseFeedForward(8, 16))
    with pytest.raises(ValueError, match="the FFN that it was made from"):
        export_onnx(frozen, 8, tmp_path / "ffn.onnx")
