"""Editing hidden values, reading one unit, and leaving the model as it was."""

import warnings
from functools import partial

import pytest
import torch
import transformers
from torch import nn

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.lab import TinyTransformer
from tests.helpers import assert_close
from tests.probes import families
from tests.probes.models import snapshot, tiny

language_model = partial(tiny, auto=transformers.AutoModelForCausalLM)


def test_top_k_on_a_relu_layer_is_the_sparse_layer(device):
    dense = ft.PositionwiseFeedForward(8, 20).to(device).eval()
    sparse, x = ft.SparseFFN(8, 20, 0.85).to(device), torch.randn(9, 8, device=device)
    sparse.load_state_dict(dense.state_dict())
    for how in ({"k": 3}, {"share": 0.15}):
        with probes.keep_top_k(dense, **how):
            assert_close(dense(x), sparse(x))


def test_top_k_goes_by_magnitude_and_other_probes_see_it():
    model, ids = tiny("llama"), torch.randint(50, (2, 6))
    before = probes.hidden_values(model, ids)["layers.0.mlp"]
    with probes.keep_top_k(model, 4):
        after = probes.hidden_values(model, ids)["layers.0.mlp"]
        assert [s.share for s in probes.activation_stats(model, ids)] == [4 / 24] * 2
        extracted = probes.extract(probes.find_ffns(model)[0])
    assert (after < 0).any()
    assert_close(after.abs().sum(-1), before.abs().topk(4).values.sum(-1))
    assert probes.activation_stats(extracted, torch.randn(3, 16))[0].share == 1


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "granite"])
def test_top_k_reaches_fused_experts(family):
    block, x = probes.find_ffns(tiny(family).eval())[0].module, torch.randn(2, 5, 16)
    whole, ours = block(x), probes.extract(probes.find_ffns(block)[0])
    with probes.keep_top_k(block, share=1.0):
        assert_close(block(x), whole)
    with probes.keep_top_k(block, 1), probes.keep_top_k(ours, 1):
        assert_close(block(x), ours(x))
        assert (block(x) - whole).norm() > 0.1 * whole.norm()


def test_top_k_is_not_skipped_by_torchs_fused_path():
    layer = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    with torch.no_grad():
        whole = layer(x)
        with probes.keep_top_k(layer, 1):
            assert not torch.allclose(layer(x), whole, atol=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "opt", "bert"])
@pytest.mark.parametrize("position", [None, -1, 1])
def test_set_unit_changes_that_unit_alone(family, position):
    model, ids = tiny(family), torch.randint(3, 50, (2, 4))
    site = probes.find_ffns(model)[0]
    wanted = probes.hidden_values(model, ids)[site.name].view(2, 4, -1)
    wanted[:, slice(None) if position is None else position, 5] = 9.0
    with probes.set_unit(site, 5, 9.0, position=position):
        assert_close(probes.hidden_values(model, ids)[site.name].view(2, 4, -1), wanted)


def test_set_unit_in_a_sequence_first_layer():
    layer, x = nn.TransformerEncoderLayer(8, 2, 12), torch.randn(5, 2, 8)
    with probes.set_unit(probes.find_ffns(layer)[0], 3, 99.0, position=-1):
        held = probes.hidden_values(layer, x)[""].view(2, 5, 12) == 99  # text by text
    assert held.nonzero().tolist() == [[0, 4, 3], [1, 4, 3]]


def test_set_unit_refuses_a_last_position_that_is_padding():
    model, mask = tiny("opt"), torch.tensor([[1, 1, 1], [1, 1, 0]])
    site = probes.find_ffns(model)[0]
    with probes.set_unit(site, 5, 9.0, position=-1):
        batch = {"input_ids": mask + 5, "attention_mask": mask.flip(1)}
        held = probes.hidden_values(model, batch)[site.name][:, 5] == 9
        assert held.tolist() == [0, 0, 1, 0, 1]
        with pytest.raises(ValueError, match="position -1 is padding"):
            model(mask + 5, mask)


class Attends(nn.Module):
    """torch's attention has the length first, and the FFN beside it may or may not."""

    def __init__(self, turns):
        super().__init__()
        self.turn = (lambda x: x.transpose(0, 1)) if turns else (lambda x: x)
        self.attention, self.ffn = nn.MultiheadAttention(8, 2), ft.GLUFeedForward(8, 12)

    def forward(self, x):
        return self.ffn(x + self.turn(self.attention(*3 * [self.turn(x)])[0]))


@pytest.mark.parametrize("batch_first", [True, False])
def test_the_attention_shows_which_way_an_ffns_tokens_lie(batch_first):
    model, x = Attends(batch_first), torch.randn(2, 5, 8)
    x = x if batch_first else x.transpose(0, 1)
    with probes.set_unit(probes.find_ffns(model)[0], 3, 99.0, position=1):
        held = probes.hidden_values(model, x)["ffn"].view(2, 5, 12) == 99
    assert held.nonzero().tolist() == [[0, 1, 3], [1, 1, 3]]


def test_an_order_of_tokens_that_nothing_shows_is_refused():
    x = torch.randn(3, 3, 8)
    assert probes.activation_stats(Attends(True), x)[0].tokens == 9
    with pytest.raises(ValueError, match="one text more, or one fewer"):
        probes.hidden_values(Attends(True), x)

    model = nn.Sequential(nn.Embedding(18, 8), ft.GLUFeedForward(8, 12))
    model[0].register_forward_hook(lambda _, __, y: y.transpose(0, 1))
    ids, (site,) = torch.arange(18).view(3, 6), probes.find_ffns(model)
    with pytest.raises(ValueError, match="add an attention_mask"):
        probes.top_contexts(model, site, 0, ids)
    batch = {"input": ids, "attention_mask": torch.ones(3, 6)}
    for context in probes.top_contexts(model, site, 0, batch, n=18):
        last = context.tokens[-1]
        assert context.tokens == [*range(last - last % 6, last + 1)]


def test_top_contexts_across_padded_batches():
    model = tiny("gpt2")
    site = probes.find_ffns(model)[1]
    texts = [torch.randint(1, 50, (length,)) for length in (6, 3, 5, 2)]
    wanted = sorted(
        (value, text[: end + 1][-3:].tolist())
        for text in texts
        for end, value in enumerate(
            probes.hidden_values(model, text[None])[site.name][:, 7].tolist()
        )
    )[::-1][:5]
    padded = (nn.utils.rnn.pad_sequence(texts[n : n + 2], True) for n in (0, 2))
    batches = ({"input_ids": ids, "attention_mask": ids != 0} for ids in padded)
    found = probes.top_contexts(model, site, 7, batches, n=5, window=3)
    assert [context.tokens for context in found] == [tokens for _, tokens in wanted]
    assert_close([context.value for context in found], [value for value, _ in wanted])


def test_written_tokens_read_the_right_column():
    gpt2, ours = language_model("gpt2"), TinyTransformer(9, d_model=8)
    for model, head, value in [
        (gpt2, gpt2.lm_head, gpt2.transformer.h[1].mlp.c_proj.weight[3]),
        (ours, ours.head, ours.blocks[1].feed_forward.ffn.w_2.weight[:, 3]),
    ]:
        site = probes.find_ffns(model)[1]
        tokens, scores = zip(*probes.written_tokens(model, site, 3, n=4), strict=True)
        wanted = (head.weight @ value).topk(4)
        assert list(tokens) == wanted.indices.tolist()
        assert_close(scores, wanted.values)


def test_bad_input_names_its_cause():
    t5, moe, bare = tiny("t5"), tiny("mixtral"), tiny("gpt2")
    site = probes.find_ffns(bare)[0]
    for attempt, message in [
        (lambda: probes.keep_top_k(bare).__enter__(), "either k or share"),
        (lambda: probes.keep_top_k(bare, 0.5).__enter__(), "k must be"),
        (lambda: probes.keep_top_k(bare, share=0).__enter__(), "share must be"),
        (lambda: probes.set_unit(site, 24, 1).__enter__(), "unit must be .* 0 to 23"),
        (
            lambda: probes.set_unit(probes.find_ffns(moe)[0], 0, 1).__enter__(),
            "mixture",
        ),
        (lambda: probes.written_tokens(t5, probes.find_ffns(t5)[0], 0), "encoder"),
        (lambda: probes.written_tokens(bare, site, 0), "no output head"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def inside(context, model, ids):
    with context, torch.no_grad():
        model(ids)


def first(model):
    return probes.find_ffns(model)[0]


PROBES = {
    "shapes": probes.trace_shapes,
    "flops": probes.count_flops,
    "stats": probes.activation_stats,
    "load": probes.expert_load,
    "choices": probes.chosen_experts,
    "gradients": lambda m, x: probes.gradient_norms(m, lambda: m(x).logits.sum()),
    "top-k": lambda m, x: inside(probes.keep_top_k(m, 2), m, x),
    "hidden": lambda m, x: probes.hidden_values(m, x, sites=[first(m)]),
    "unit": lambda m, x: inside(probes.set_unit(first(m), 1, 2.0), m, x),
    "contexts": lambda m, x: probes.top_contexts(m, first(m), 1, x),
    "writes": lambda m, x: (probes.written_tokens(m, first(m), 1), m(x)),
    "extract": lambda m, x: (list(map(probes.extract, probes.find_ffns(m))), m(x)),
}


@pytest.mark.parametrize("name", PROBES)
def test_every_probe_leaves_the_model_as_it_found_it(name):
    model = language_model("qwen2_moe", mlp_only_layers=[0])  # one dense, one MoE
    model.model.layers[1].eval()
    model.lm_head.requires_grad_(False)
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    ids = torch.randint(50, (2, 5))
    model(ids).logits.sum().backward()
    before = snapshot(model)
    PROBES[name](model, ids)
    assert snapshot(model) == before
    with pytest.raises(IndexError):
        PROBES[name](model, ids + 1000)
    assert snapshot(model) == before


@pytest.mark.parametrize("title", ["OLMo 3", "Gemma 3"])
def test_written_tokens_apply_the_gain_of_a_norm_on_the_output(title):
    model = families.tiny(title, transformers.AutoModelForCausalLM)
    block, site = model.model.layers[0], probes.find_ffns(model)[0]
    gain = block.post_feedforward_layernorm.weight + (title == "Gemma 3")
    wanted = (model.lm_head.weight @ (gain * block.mlp.down_proj.weight[:, 3])).topk(4)
    tokens, scores = zip(*probes.written_tokens(model, site, 3, n=4), strict=True)
    assert list(tokens) == wanted.indices.tolist()
    assert_close(scores, wanted.values, 1e-4)


class Scaled(nn.Module):
    def __init__(self, d_model, d_ff):
        super().__init__()
        self.up, self.down = nn.Linear(d_model, d_ff), nn.Linear(d_ff, d_model)
        self.gain = nn.Parameter(torch.randn(d_model))

    def forward(self, x):
        return self.gain * self.down(self.up(x).relu())


def test_written_tokens_apply_a_readers_own_scale():
    model = TinyTransformer(9, Scaled, d_model=8)
    site = probes.find_ffns(model)[0]
    wanted = model.head.weight @ (site.module.gain * site.module.down.weight[:, 3])
    assert_close(probes.written_tokens(model, site, 3)[0][1], wanted.max())


def test_a_change_without_with_says_so():
    layer = ft.GLUFeedForward(4, 6)
    (site,) = probes.find_ffns(layer)
    for make in [
        partial(probes.keep_top_k, layer, 1),
        partial(probes.set_unit, site, 0, 1),
    ]:
        with pytest.warns(UserWarning, match=f"with {make.func.__name__}"):
            assert "changes nothing" in repr(make())  # as a notebook would show it
        with warnings.catch_warnings(record=True, action="always") as caught, make():
            pass
        assert not caught


@pytest.mark.parametrize("ids_length_first", [True, False])
def test_top_contexts_reads_each_text_of_a_length_first_layer(ids_length_first):
    model = nn.Sequential(nn.Embedding(18, 8), nn.TransformerEncoderLayer(8, 2, 16))
    texts, site = torch.arange(18).view(3, 6), probes.find_ffns(model)[0]
    values = probes.hidden_values(model, texts.T)[site.name]  # text by text
    unit = int((values > 0).sum(dim=0).argmax())
    ends = values[:, unit].topk(3).indices.tolist()
    wanted = [[*range(end - end % 6, end + 1)][-3:] for end in ends]
    if not ids_length_first:
        model[0].register_forward_hook(lambda _, __, y: y.transpose(0, 1))
    ids = texts.T if ids_length_first else texts
    found = probes.top_contexts(model, site, unit, ids, n=3, window=3)
    assert [context.tokens for context in found] == wanted
    with pytest.raises(ValueError, match="one text more, or one fewer"):
        probes.top_contexts(model, site, unit, ids[:3, :3])
