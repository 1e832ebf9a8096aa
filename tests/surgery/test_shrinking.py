import pytest
import torch
from torch import nn

import ffn_teach as ft
from ffn_teach.probes import extract, find_ffns, hidden_values
from ffn_teach.surgery import (
    by_activation,
    by_weight_size,
    keep_best,
    quantise,
)
from ffn_teach.surgery.shrinking import round_to_bits
from tests.helpers import assert_close
from tests.probes.families import tiny
from tests.probes.models import snapshot


def test_the_scores_by_hand():
    ffn = ft.PositionwiseFeedForward(2, 2, bias=False)
    ffn.w_1.weight.data = torch.tensor([[3.0, 4.0], [1.0, 0.0]])
    ffn.w_2.weight.data = torch.tensor([[0.0, 6.0], [2.0, 8.0]])
    assert_close(by_weight_size(ffn), [10.0, 10.0])
    assert_close(by_activation(ffn, torch.tensor([9.0, 0.25])), [6.0, 5.0])


@pytest.mark.parametrize("layer", [ft.PositionwiseFeedForward, ft.GLUFeedForward])
def test_keeping_the_mean_leaves_the_mean_output_as_it_was(layer):
    ffn, x = layer(8, 20).eval(), torch.randn(50, 8) + 1
    (hidden,) = hidden_values(ffn, x).values()
    score, wanted = torch.rand(20), ffn(x).mean(dim=0)
    assert_close(keep_best(ffn, score, 0.5, hidden.mean(dim=0))(x).mean(dim=0), wanted)
    assert not torch.allclose(keep_best(ffn, score, 0.5)(x).mean(0), wanted, 0.01)


def test_rounding_by_hand():
    values = torch.tensor([[7.0, 2.4, -0.4, 0.0], [0.0, 0.0, 0.7, 0.26]])
    assert_close(round_to_bits(values, 4, 4), [[7, 2, 0, 0], [0, 0, 0.7, 0.3]])
    assert_close(round_to_bits(values, 4, 2), [[7, 2, -0.4, 0], [0, 0, 0.7, 0.3]])
    assert_close(round_to_bits(values, 4, 3), [[7, 2, 0, 0], [0, 0, 0.7, 0.26]])


@pytest.mark.parametrize("group", [None, 32, 1000])
@pytest.mark.parametrize("sizes", [(32, 48), (48, 43)])
def test_a_group_lies_within_a_row(sizes, group):
    layer = ft.GLUFeedForward(*sizes, bias=True)
    before, new = snapshot(layer), quantise(layer, 4, group)
    assert snapshot(layer) == before and new.training
    for old, weight in zip(layer.parameters(), new.parameters(), strict=True):
        wanted = old
        if old.ndim == 2:
            parts = old.split(group or 99, dim=1)
            scales = [part.abs().amax(dim=1, keepdim=True) / 7 for part in parts]
            rounded = [(p / s).round() * s for p, s in zip(parts, scales, strict=True)]
            wanted = torch.cat(rounded, dim=1)
        assert_close(weight, wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_zeros_and_tiny_rows_survive_in_16_bits(dtype):
    layer = nn.Linear(4, 2).to(dtype)
    layer.weight.data = torch.tensor([[0.0] * 4, [1e-6] * 4], dtype=dtype)
    assert torch.equal(quantise(layer, 8).weight, layer.weight)


def test_a_row_is_one_outputs_weights_in_gpt_2_too():
    site = find_ffns(tiny("GPT-2"))[0]
    rounded = quantise(site.module, 3).c_fc.weight.T
    assert_close(rounded, quantise(extract(site), 3).w_1.weight)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        *(((nn.Linear(2, 2), bits), "bits") for bits in [1, 17, 4.0, True]),
        *(((nn.Linear(2, 2), 4, group), "group") for group in [0, "row"]),
        *(((layer, 4), "layer") for layer in [nn.ReLU(), torch.eye(2)]),
    ],
)
def test_bad_arguments_of_quantise(arguments, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        quantise(*arguments)


def test_a_bottlenecks_units_are_scored_by_the_map_that_makes_them():
    ffn = ft.BottleneckFFN(8, 12, 5)
    wanted = ffn.w_1b.weight.norm(dim=1) * ffn.w_2.weight.norm(dim=0)
    assert_close(by_weight_size(ffn), wanted)
