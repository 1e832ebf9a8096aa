from functools import partial

import pytest
import torch
from torch import nn

import ffn_teach as ft
from ffn_teach.fast import GroupedMoE, checkpointed
from ffn_teach.lab import TinyTransformer
from ffn_teach.probes import count_parameters, extract, find_ffns
from ffn_teach.surgery import (
    keep_best,
    prune,
    prune_model,
    replace,
    to_transformers,
    upcycle,
)
from tests.helpers import assert_close
from tests.probes.families import D_FF, FAMILIES, D, padded_batch, tiny
from tests.probes.models import snapshot
from tests.surgery.models import (
    IDS,
    causal,
    edited,
    is_stock,
    llama,
    mixture,
    narrower,
    output,
)

QUICK = ["GPT-2", "Phi-3", "BERT", "BART", "ViT", "Mixtral"]
NO_FIELD = ["BLOOM", "DINOv2"]  # their widths follow from d_model


@pytest.mark.parametrize(
    "title",
    [
        pytest.param(f.title, marks=[pytest.mark.slow] * (f.title not in QUICK))
        for f in FAMILIES
        if f.rebuilt
    ],
)
def test_our_layers_of_one_width_go_back_into_their_family(title):
    model = tiny(title).eval()
    for site in find_ffns(model):
        replace(model, site, extract(site))
    prune_model(model, padded_batch(model)[0], keep=0.5)
    if title in NO_FIELD:
        with pytest.raises(ValueError, match=r"32 wide, where .* 64 wide"):
            to_transformers(model)
        return
    (batch, real), stock = padded_batch(model), to_transformers(model)
    assert type(stock) is type(model) and is_stock(stock)
    assert count_parameters(stock) == count_parameters(model)
    assert_close(*(output(m, batch).flatten(0, 1)[real] for m in [stock, model]), 1e-4)


def test_a_width_that_the_config_leaves_unsaid_is_found():
    stock = to_transformers(edited(causal("gpt2", n_inner=None), narrower))
    assert stock.config.n_inner == 6


def test_a_field_that_only_has_the_same_value_is_left_alone():
    model = llama(vocab_size=48, intermediate_size=48, max_position_embeddings=48)
    config = to_transformers(edited(model, narrower)).config
    assert (config.intermediate_size, config.max_position_embeddings) == (6, 48)


@pytest.mark.parametrize(
    ("family", "kin", "changes"),
    [
        (
            "llama",
            "mixtral",
            {"sliding_window": 20},
        ),  # a stray key, which Llama ignores
        ("mistral", "mixtral", {"sliding_window": 20}),
        ("qwen2", "qwen2_moe", {}),
        ("qwen3", "qwen3_moe", {"head_dim": 8}),
        ("granite", "granitemoe", {"residual_multiplier": 0.5}),
        ("olmo2", "flex_olmo", {}),
    ],
)
def test_an_upcycled_model_becomes_its_familys_moe(family, kin, changes):
    model = edited(causal(family, **changes), mixture)
    stock, long = to_transformers(model), {"input_ids": IDS.view(1, -1)}
    assert stock.config.model_type == kin and is_stock(stock)
    assert_close(output(stock, long), output(model, long), 1e-4)
    stock.train()(IDS, output_router_logits=True).aux_loss.backward()
    routers = [p for p in find_ffns(stock)[0].parameters if p.shape == (4, D)]
    assert routers[0].grad.any()


@pytest.mark.parametrize(
    ("make", "edit", "only"),
    [
        (llama, lambda f: upcycle(narrower(f), 3, 2), slice(None)),
        (llama, lambda f: GroupedMoE(mixture(f)), slice(None)),
        (llama, lambda f: checkpointed(narrower(f)), slice(None)),
        (llama, lambda f: prune(f, range(D_FF - 1, -1, -1)), slice(1)),
        (llama, lambda f: ft.GLUFeedForward(D, 9, activation="gelu"), slice(None)),
        (
            llama,
            lambda f: keep_best(f, torch.rand(D_FF), 0.5, torch.rand(D_FF)),
            slice(None),
        ),
        (partial(causal, "qwen3", head_dim=8), mixture, slice(1)),
    ],
)
def test_other_edits_that_a_config_can_describe(make, edit, only):
    model = edited(make(), edit, only)
    assert_close(output(to_transformers(model)), output(model), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_is_unchanged_and_shares_nothing(dtype):
    model = edited(llama(tie_word_embeddings=True), mixture).to(dtype)
    model.generation_config.max_new_tokens = 7
    before, config, state = (
        snapshot(model),
        model.config.to_dict(),
        torch.get_rng_state(),
    )
    stock = to_transformers(model)
    assert torch.equal(state, torch.get_rng_state())
    assert {p.dtype for p in stock.parameters()} == {dtype}
    assert stock.lm_head.weight is stock.model.embed_tokens.weight
    assert stock.generation_config.max_new_tokens == 7
    for weight in stock.parameters():
        weight.data.zero_()
    assert snapshot(model) == before and model.config.to_dict() == config


def with_capacity(ffn):
    moe = mixture(ffn)
    moe.capacity_factor = 3.0
    return moe


@pytest.mark.parametrize(
    ("make", "edit", "only", "message"),
    [
        (llama, narrower, slice(1), "layers.1.mlp is gated and 24 wide"),
        (llama, lambda f: upcycle(f, 3, 1), slice(None), "router would not learn"),
        (llama, mixture, slice(1), "layers.1.mlp is gated.*top-2 of 4"),
        (llama, with_capacity, slice(None), "with a capacity"),
        (llama, lambda f: ft.PositionwiseFeedForward(D, 5), slice(None), "is plain"),
        (llama, lambda f: ft.GatedFeedForward(D, 5), slice(None), "GatedFeedForward"),
        (
            llama,
            lambda f: ft.ClampedGLUFeedForward(D, 5),
            slice(None),
            "something else",
        ),
        (llama, lambda f: nn.Linear(D, D), slice(1), r"mlp \(Linear\) is not wired"),
        (
            llama,
            lambda f: nn.Sequential(f, nn.Tanh()),
            slice(1),
            "other logits|not wired",
        ),
        (
            partial(llama, attention_bias=True),
            mixture,
            slice(None),
            "no place for .*bias",
        ),
        (partial(causal, "gpt2"), mixture, slice(None), "GPT2LMHeadModel is plain"),
        (
            partial(causal, "gpt2"),
            lambda f: ft.SparseFFN(D, 8),
            slice(None),
            "SparseFFN",
        ),
        (
            partial(causal, "qwen3", use_sliding_window=True, max_window_layers=1),
            mixture,
            slice(None),
            "sliding window",
        ),
    ],
)
def test_what_no_config_describes_is_named(make, edit, only, message):
    with pytest.raises(ValueError, match=f"no stock config.*({message})"):
        to_transformers(edited(make(), edit, only))


def test_only_a_model_from_transformers_is_taken():
    with pytest.raises(ValueError, match="a model from transformers"):
        to_transformers(TinyTransformer(5))
