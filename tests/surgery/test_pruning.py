"""prune_model cuts a model's own matrices, and leaves it what it was."""

import copy
from functools import partial

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach.lab import TinyTransformer, load_model, load_pretrained, save_model
from ffn_teach.probes import activation_stats, extract, find_ffns, hidden_values
from ffn_teach.surgery import by_activation, keep_best, prune_model, pruning, without
from tests.helpers import assert_close
from tests.probes.families import BASE, D_FF, FAMILIES, D, padded_batch, tiny
from tests.probes.models import snapshot
from tests.surgery.models import CAUSAL, IDS, causal, is_stock, llama, output

QUICK = ["GPT-2", "Phi-3", "BERT", "BART", "ViT", "Mixtral", "gpt-oss", "DeepSeek-V3"]
NO_FIELD = ["BLOOM", "DINOv2"]  # their widths follow from d_model
REFUSED = ["Gemma 3n", "BitNet", "DeBERTa-v2", "DBRX", "Gemma 4 MoE", "DeepSeek-V4"]
pytestmark = pytest.mark.filterwarnings("ignore:no stock config")


def outline(model):
    classes = [(path, type(part)) for path, part in model.named_modules()]
    return classes, [*model.state_dict()]


@pytest.mark.parametrize(
    "title",
    [
        pytest.param(f.title, marks=[pytest.mark.slow] * (f.title not in QUICK))
        for f in FAMILIES
    ],
)
def test_every_family_keeps_its_classes_and_gets_its_new_config(title, tmp_path):
    model = tiny(title).eval()
    batch, before, sites = padded_batch(model)[0], outline(model), find_ffns(model)
    if title in REFUSED:
        with pytest.raises(ValueError, match="cannot be pruned"):
            prune_model(model, batch, keep=0.5)
        return
    prune_model(model, batch, keep=0.5)
    assert outline(model) == before
    assert [2 * s.d_ff for s in find_ffns(model)] == [s.d_ff for s in sites]
    if title not in NO_FIELD:
        type(model)(copy.deepcopy(model.config)).load_state_dict(model.state_dict())
    model.save_pretrained(tmp_path)
    load = partial(load_pretrained, device="cpu")
    again = (load if title in NO_FIELD else type(model).from_pretrained)(tmp_path)
    assert_close(output(again, batch), output(model, batch), 1e-4)


@pytest.mark.parametrize("title", ["GPT-2", "Phi-3", "BERT", "ModernBERT"])
def test_it_keeps_what_keep_best_would(title):
    model = tiny(title).eval()
    site, x = find_ffns(model)[0], torch.randn(9, D)
    ffn, (hidden,) = extract(site), hidden_values(model, IDS, sites=[site]).values()
    hidden = hidden.flatten(0, -2)
    mean = None if ffn.w_2.bias is None else hidden.mean(dim=0)
    squares = (hidden if mean is None else hidden - mean).square().sum(dim=0)
    wanted = keep_best(ffn, by_activation(ffn, squares), 0.5, mean)
    prune_model(model, IDS, 0.5)
    assert_close(extract(find_ffns(model)[0])(x), wanted(x), 1e-4)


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


def test_a_frozen_ffn_stays_frozen_when_its_model_is_pruned():
    model = llama()
    model.model.layers[0].mlp.requires_grad_(False)
    prune_model(model, IDS)
    learns = [{p.requires_grad for p in site.parameters} for site in find_ffns(model)]
    assert learns == [{False}, {True}]


def test_interleaved_transposed_experts_lose_their_idle_and_constant_units():
    model = tiny("gpt-oss").eval()  # its matrices are (expert, input, output)
    for site in find_ffns(model):
        experts = site.module.experts
        for n in range(site.num_experts):
            experts.down_proj.data[n, n : n + 2] = 0
            experts.gate_up_proj.data[n, :, 2 * n + 4 : 2 * n + 8] = 0
        site.module.router.top_k = 8  # so that each expert's mean is seen
    before = output(model)
    prune_model(model, IDS, keep=8 / 12)
    assert_close(output(model), before, 1e-3)


class Fused(nn.Module):
    def __init__(self, split):
        super().__init__()
        self.d_ff, self.split = 6, split
        self.both, self.out = nn.Linear(6, 12), nn.Linear(6, 6, bias=False)

    def forward(self, x):
        gate, up = self.split(self, self.both(x))
        return self.out(F.silu(gate) * up)


@pytest.mark.parametrize(
    "split",
    [
        lambda ffn, z: z.split(ffn.d_ff, dim=-1)[::-1],
        lambda _, z: (z[..., 0::2], z[..., 1::2]),
    ],
)
def test_a_readers_fused_square_ffn(split):
    ffn, x = Fused(split), torch.randn(20, 6)
    ffn.out.weight.data[:, [0, 3]] = 0
    before = ffn(x)
    prune_model(ffn, x, 4 / 6)
    assert_close(ffn(x), before)
    assert (ffn.d_ff, ffn.both.in_features, ffn.both.out_features) == (4, 6, 8)


@pytest.mark.parametrize(
    "ffn",
    [
        partial(ft.LowRankFFN, rank=3),
        partial(ft.BottleneckFFN, bottleneck=5),
        ft.MemoryEnhancedFFN,
        ft.SparseFFN,
        partial(ft.MoELayer, num_experts=3, shared_d_ff=10),
    ],
)
def test_our_own_layers_are_cut_and_saved(ffn, tmp_path):
    model = TinyTransformer(50, ffn, d_model=8, d_ff=12, n_layers=1).eval()
    before = outline(model)
    prune_model(model, IDS, 0.5)
    assert outline(model) == before and find_ffns(model)[0].d_ff == 6
    save_model(model, tmp_path / "model.pt")
    assert torch.equal(load_model(tmp_path / "model.pt")(IDS), model(IDS))


@pytest.mark.parametrize("only", [slice(None), slice(1)])
def test_a_mixtral_keeps_every_router_in_its_balance_loss(only, tmp_path):
    model = tiny("Mixtral", CAUSAL, output_router_logits=True, intermediate_size=16)
    prune_model(model, IDS, 0.4, sites=find_ffns(model)[only])  # to an odd width
    model.save_pretrained(tmp_path)
    for each in [model, load_pretrained(tmp_path, "cpu")]:
        result = each(IDS, labels=IDS)
        assert len(result.router_logits) == 2
        result.aux_loss.backward()
        assert all(block.mlp.gate.weight.grad.any() for block in each.model.layers)


def test_gpt_2_keeps_its_dropout_and_gets_the_width_that_it_left_unsaid():
    model = causal("gpt2", n_inner=None).train()
    twin = copy.deepcopy(model)
    prune_model(twin, IDS, keep=1.0)
    torch.manual_seed(0)
    wanted = model(IDS).logits
    torch.manual_seed(0)
    assert torch.equal(twin(IDS).logits, wanted)
    prune_model(twin, IDS, keep=0.5)
    assert twin.config.n_inner == 2 * D


def test_peft_adapts_the_ffn_and_does_not_name_the_unpruned_model(tmp_path):
    llama().save_pretrained(tmp_path / "whole")
    model = CAUSAL.from_pretrained(tmp_path / "whole")
    prune_model(model, IDS)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"])
    adapted = peft.get_peft_model(model, config)
    assert model.model.layers[0].mlp.up_proj.lora_B["default"].out_features == 18
    adapted.save_pretrained(tmp_path / "adapters")
    saved = peft.PeftConfig.from_pretrained(tmp_path / "adapters")
    assert not saved.base_model_name_or_path
    with pytest.raises(ValueError, match=r"up_proj is not a plain.*merge_and_unload"):
        prune_model(adapted, IDS)


def test_the_config_changes_for_this_model_alone_and_only_where_it_is_true():
    model = llama(vocab_size=48, intermediate_size=48, max_position_embeddings=48)
    sibling = type(model)(model.config)
    prune_model(model, IDS, 0.5, sites=find_ffns(model)[:1])
    assert model.config.intermediate_size == 48
    prune_model(model, IDS, 0.5, sites=find_ffns(model)[1:])
    config = model.config
    assert (config.intermediate_size, config.max_position_embeddings) == (24, 48)
    assert config is model.model.config is model.model.layers[0].mlp.config
    assert sibling.config.intermediate_size == 48


def test_an_encoder_or_a_tower_can_be_pruned_alone():
    bart, clip = tiny("BART"), two_towers()
    prune_model(bart, padded_batch(bart)[0], 0.5, sites=find_ffns(bart)[:2])
    assert (bart.config.encoder_ffn_dim, bart.config.decoder_ffn_dim) == (12, 24)
    batch = {"input_ids": IDS, "pixel_values": torch.randn(2, 3, 8, 8)}
    prune_model(clip, batch, 0.5, sites=find_ffns(clip)[:2])
    towers = clip.config.text_config, clip.config.vision_config
    assert [each.intermediate_size for each in towers] == [12, 24]


def two_towers():
    image = BASE | dict(image_size=8, patch_size=4)
    config = transformers.CLIPConfig(text_config=BASE, vision_config=image)
    return transformers.CLIPModel(config)


def test_a_model_pruned_through_a_part_still_saves(tmp_path):
    model = llama()
    prune_model(model.model, IDS)
    model.save_pretrained(tmp_path)
    again = CAUSAL.from_pretrained(tmp_path)
    assert is_stock(again) and torch.equal(output(again), output(model))


def test_a_16_bit_model_stays_so(tmp_path):
    model = causal("gpt2").bfloat16()
    prune_model(model, IDS)
    model.save_pretrained(tmp_path)
    for each in [model, CAUSAL.from_pretrained(tmp_path)]:
        assert {weight.dtype for weight in each.parameters()} == {torch.bfloat16}


def test_a_refusal_at_the_second_site_or_ctrl_c_changes_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = llama()
    mlp = model.model.layers[1].mlp
    mlp.act_fn = nn.Sequential(nn.SiLU(), nn.LayerNorm(D_FF, elementwise_affine=False))
    before, sites = snapshot(model), find_ffns(model)
    with pytest.raises(ValueError, match=r"layers\.1\.mlp cannot be pruned"):
        prune_model(model, IDS)
    monkeypatch.setattr(pruning, "keep_in_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        prune_model(model, IDS, sites=sites[:1])
    assert snapshot(model) == before and model.config.intermediate_size == D_FF
    assert len(activation_stats(model, IDS, sites=sites)) == 2  # they are still current


def test_ffns_that_share_one_matrix_are_refused():
    model = TinyTransformer(50, d_model=8)
    first, second = (site.module for site in find_ffns(model))
    second.w_1 = first.w_1
    with pytest.raises(ValueError, match=r"share their w_1\.weight"):
        prune_model(model, IDS)


def test_an_offloaded_model_is_refused():
    model = accelerate.cpu_offload(llama(), "cpu")
    with pytest.raises(ValueError, match="offloaded"):
        prune_model(model, IDS)


def test_the_old_sites_are_refused_afterwards():
    model = tiny("OPT")
    sites = find_ffns(model)
    prune_model(model, IDS)
    for use in [
        lambda: without(model, sites[0]),
        lambda: prune_model(model, IDS, sites=sites),
    ]:
        with pytest.raises(ValueError, match="out of date"):
            use()


def test_a_model_that_was_pruned_in_inference_mode_can_be_trained():
    model = llama()
    with torch.inference_mode():
        prune_model(model, IDS)
    model(IDS, labels=IDS).loss.backward()
    assert model.model.layers[0].mlp.up_proj.weight.grad.any()
