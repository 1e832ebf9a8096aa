import copy

import pytest
import torch
from torch import nn

import ffn_teach as ft
from ffn_teach.probes import extract, find_ffns, hidden_values
from ffn_teach.surgery import (
    by_activation,
    by_weight_size,
    keep_best,
    prune_model,
    quantise,
)
from ffn_teach.surgery.shrinking import round_to_bits
from tests.helpers import assert_close
from tests.probes.families import D_FF, padded_batch, tiny
from tests.probes.models import snapshot
from tests.surgery.models import IDS, llama, output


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


def test_units_that_write_nothing_go_first_whatever_their_weights():
    model = llama()
    for site in find_ffns(model):
        site.module.up_proj.weight.data[0::8] = 0  # never active
        site.module.down_proj.weight.data[:, 0::8] *= 100
        site.module.down_proj.weight.data[:, 1::8] = 0  # loud, to no effect
        site.module.up_proj.weight.data[1::8] *= 100
    before = output(model)
    prune_model(model, iter(IDS.split(1)))
    assert [site.d_ff for site in find_ffns(model)] == [18, 18]
    assert_close(output(model), before)


def test_a_constant_unit_moves_into_the_bias():
    model = tiny("GPT-2").eval()
    for site in find_ffns(model):
        site.module.c_fc.weight.data[:, :6], site.module.c_fc.bias.data[:6] = 0, 5
    before = output(model)
    prune_model(model, IDS)
    assert_close(output(model), before, 1e-4)


def test_each_expert_keeps_its_own_units():
    model = tiny("Mixtral").eval()
    for site in find_ffns(model):
        for n, matrix in enumerate(site.module.experts.down_proj.data):
            matrix[:, n : n + 4] = 0
    before = output(model)
    prune_model(model, IDS[:1, :3], keep=8 / 12)  # some experts get no token
    assert [site.d_ff for site in find_ffns(model)] == [8, 8]
    assert_close(output(model), before, 1e-4)


@pytest.mark.parametrize("title", ["Llama", "BERT"])
def test_padding_has_no_vote(title):
    model = tiny(title)
    twin, (batch, _) = copy.deepcopy(model), padded_batch(model)
    prune_model(model, batch, 0.5)
    real = zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True)
    prune_model(twin, [ids[mask][None] for ids, mask in real], 0.5)
    assert_close(output(model), output(twin), 1e-4)


def test_only_the_sites_given_are_pruned():
    model = llama()
    prune_model(model, IDS, 0.001, sites=find_ffns(model)[1:])
    assert [site.d_ff for site in find_ffns(model)] == [D_FF, 1]


def test_after_a_refusal_the_model_is_as_it_was():
    model = llama()
    before = snapshot(model)
    for keep in [0, 1.5, 75, True, "half", float("nan"), [1, 2]]:
        with pytest.raises(ValueError, match="keep must be a share"):
            prune_model(model, IDS, keep)
    with pytest.raises(ValueError, match="no real token"):
        prune_model(model, [])
    model.model.layers[1].mlp.register_forward_pre_hook(lambda _, x: x[0] * torch.inf)
    with pytest.raises(
        ValueError, match=r"layers\.1\.mlp has hidden values that are not"
    ):
        prune_model(model, IDS)
    assert [site.d_ff for site in find_ffns(model)] == [D_FF] * 2
    model.model.layers[1].mlp._forward_pre_hooks.clear()
    assert snapshot(model) == before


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


def test_a_frozen_ffn_stays_frozen_when_its_model_is_pruned():
    model = llama()
    model.model.layers[0].mlp.requires_grad_(False)
    prune_model(model, IDS)
    learns = [{p.requires_grad for p in site.parameters} for site in find_ffns(model)]
    assert learns == [{False}, {True}]


def test_a_bottlenecks_units_are_scored_by_the_map_that_makes_them():
    ffn = ft.BottleneckFFN(8, 12, 5)
    wanted = ffn.w_1b.weight.norm(dim=1) * ffn.w_2.weight.norm(dim=0)
    assert_close(by_weight_size(ffn), wanted)
