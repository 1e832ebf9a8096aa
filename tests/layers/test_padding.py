"""Padding stays out of the losses of an MoE that its model gives no mask."""

import pytest
import torch
import transformers
from torch import nn

from ffn_teach import MoELayer, collect_routing
from ffn_teach.probes import expert_load, extract, find_ffns
from ffn_teach.surgery import replace, upcycle
from tests.helpers import assert_close
from tests.probes.families import padded_batch, tiny


def upcycled(model):
    for site in find_ffns(model):
        replace(model, site, upcycle(extract(site), 4, 2))
    return model.eval()


def collected(model, *args, **kwargs):
    with collect_routing(model) as routings:
        model(*args, **kwargs)
    return routings


@pytest.mark.parametrize("title", ["Llama", "BERT", "OPT", "T5"])
def test_the_routings_are_those_that_expert_load_counts(title):
    model = upcycled(tiny(title))
    batch, real = padded_batch(model)
    routings = collected(model, **batch)
    for routing, load in zip(routings, expert_load(model, batch), strict=True):
        assert routing.tokens.tolist() == real.nonzero()[:, 0].tolist()
        assert routing.load().tolist() == load.counts.tolist()


def test_padding_changes_no_loss_and_no_gradient_of_the_router():
    model, ids = upcycled(tiny("Llama")), torch.randint(3, 50, (1, 8))
    mask, gate = torch.tensor([[1, 1, 0, 0, 0, 0, 0, 0]]), model.layers[0].mlp.gate
    padded, bare = collected(model, ids, mask), collected(model, ids[:, :2])
    assert [len(routing.tokens) for routing in padded] == [2, 2]
    losses = [each.balance_loss() + each.z_loss() for each in [padded, bare]]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, gate.weight)[0] for loss in losses), 1e-4)
    assert not model._forward_pre_hooks and not model._forward_hooks


def test_a_decoder_reads_its_labels_and_never_the_encoders_mask():
    model = upcycled(tiny("T5", transformers.AutoModelForSeq2SeqLM))
    ids, mask = torch.tensor([[5, 6, 7]]), torch.tensor([[1, 0, 0]])
    by_labels = collected(model, ids, mask, labels=torch.tensor([[5, 6, -100]]))
    assert [len(routing.tokens) for routing in by_labels] == [1, 1, 2, 2]
    unmasked = collected(model, ids, mask, decoder_input_ids=ids)
    assert [len(routing.tokens) for routing in unmasked] == [1, 1, 3, 3]


@pytest.mark.parametrize("title", ["BART", "T5"])
def test_a_classifiers_decoder_reads_the_same_text_and_so_the_same_mask(title):
    kind = transformers.AutoModelForSequenceClassification
    model = upcycled(tiny(title, kind, decoder_start_token_id=0, eos_token_id=2))
    ids, mask = torch.tensor([[5, 2, 1], [5, 6, 2]]), torch.tensor([[1, 1, 0], [1] * 3])
    batch = dict(input_ids=ids, attention_mask=mask, labels=torch.tensor([0, 1]))
    assert set(counts(model, **batch)) == {5}


def test_generating_counts_each_real_token_once():
    model = upcycled(tiny("Llama", transformers.AutoModelForCausalLM))
    ids, mask = torch.randint(3, 50, (2, 3)), torch.tensor([[0, 0, 1], [1, 1, 1]])
    with collect_routing(nn.ModuleList([model])) as routings:
        model.generate(ids, attention_mask=mask, max_new_tokens=2, min_new_tokens=2)
        model.model.layers[0].mlp(torch.randn(2, 3, 16))  # the mask is forgotten
    assert [len(routing.tokens) for routing in routings] == [4, 4, 2, 2, 6]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("title", ["Llama", "Qwen3", "Gemma 3"])
def test_a_cache_of_a_fixed_size_changes_no_count(title, attention):
    model = upcycled(tiny(title, transformers.AutoModelForCausalLM))
    model.set_attn_implementation(attention)
    ids, mask = torch.randint(3, 50, (2, 3)), torch.tensor([[0, 0, 1], [1, 1, 1]])
    options = dict(max_new_tokens=4, min_new_tokens=4, cache_implementation="static")
    with collect_routing(model) as routings:
        model.generate(ids, attention_mask=mask, **options)
    assert [len(routing.tokens) for routing in routings] == [4, 4, *[2] * 6]


@pytest.mark.parametrize("batch_first", [False, True])
def test_torchs_own_layer_with_as_many_texts_as_tokens(batch_first):
    block = upcycled(nn.TransformerEncoderLayer(8, 2, 12, batch_first=batch_first))
    padding = torch.tensor([[False, False], [True, False]])
    (routing,) = collected(block, torch.randn(2, 2, 8), src_key_padding_mask=padding)
    assert routing.tokens.tolist() == ([0, 1, 3] if batch_first else [0, 2, 3])


@pytest.mark.slow
def test_in_one_compiled_graph_the_loss_comes_from_route():
    layer, x = MoELayer(4, 6).eval(), torch.randn(5, 4)

    def step(x):
        return layer(x), layer.route(x).balance_loss()

    _, loss = torch.compile(step, backend="eager", fullgraph=True)(x)
    assert_close(loss, collected(layer, x).balance_loss())


def test_leaving_padding_out_does_not_upset_checkpointing():
    model, ids = upcycled(tiny("Llama")).train(), torch.randint(3, 50, (1, 8))
    mask, gate = torch.tensor([[1, 1, 1, 0, 0, 0, 0, 0]]), model.layers[0].mlp.gate

    def gradient():
        with collect_routing(model) as routings:
            output = model(ids, mask, use_cache=False).last_hidden_state
        loss = output[..., 0].sum() + routings.balance_loss()
        return torch.autograd.grad(loss, gate.weight)[0]

    wanted = gradient()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_close(gradient(), wanted)


class Masked(nn.Module):
    """A reader's own model, which keeps its mask from the MoE."""

    def __init__(self):
        super().__init__()
        self.moe = MoELayer(4, 6)

    def forward(self, x, attention_mask=None, mask=None):
        return self.moe(x)


def counts(model, **batch):
    """The real tokens in each layer, on which the losses and the probes must agree."""
    routed = [len(routing.tokens) for routing in collected(model, **batch)]
    assert routed == [load.tokens for load in expert_load(model, batch)]
    return routed


def assert_both_refuse(model, cause, **batch):
    with pytest.raises(ValueError, match=cause):
        collected(model, **batch)
    with pytest.raises(ValueError, match=cause):
        expert_load(model, batch)


def added(allowed):
    return allowed.float().log()


REAL = torch.arange(6) < torch.tensor([[3], [2]])
CAUSAL = torch.ones(6, 6).tril().bool()
KEYS = REAL[:, None, None]


@pytest.mark.parametrize("name", ["attention_mask", "mask"])
@pytest.mark.parametrize(
    ("mask", "tokens"),
    [
        *((mask, 5) for mask in [REAL, REAL.long(), added(REAL), REAL[:, None], KEYS]),
        *((mask, 5) for mask in [KEYS & CAUSAL, added(KEYS & CAUSAL)]),
        *((mask, 12) for mask in [CAUSAL, ~CAUSAL, added(CAUSAL), CAUSAL[None, None]]),
        (~CAUSAL[None], 12),
    ],
)
def test_every_usual_form_of_a_mask_gives_one_count(name, mask, tokens):
    assert counts(Masked(), x=torch.randn(2, 6, 4), **{name: mask}) == [tokens]


@pytest.mark.parametrize("name", ["attention_mask", "mask"])
def test_a_causal_mask_with_as_many_texts_as_tokens(name):
    x, causal = torch.randn(32, 32, 4), torch.ones(32, 32).tril().bool()
    window = causal & ~causal.tril(-4)
    for mask in [causal, ~causal, added(causal), window]:
        assert counts(Masked(), x=x, **{name: mask}) == [1024]
    assert counts(Masked(), x=x, **{name: causal.flip(0)}) == [528]  # this is padding
    few = {"x": x[:3, :3], name: causal[:3, :3]}
    assert_both_refuse(Masked(), "could be causal, or pad texts of 1 to 3", **few)
    assert counts(Masked(), **few | {name: causal[None, :3, :3]}) == [9]


def test_other_usual_names_for_a_mask_are_read_or_refused():
    class Own(Masked):
        def forward(self, x, padding_mask=None, key_padding_mask=None):
            return self.moe(x)

    x = torch.randn(2, 6, 4)
    assert counts(Own(), x=x, key_padding_mask=~REAL) == [5]
    assert counts(Own(), x=x, padding_mask=REAL) == [5]
    assert_both_refuse(Own(), "padding_mask could mark", x=x, padding_mask=~REAL)


def test_to_transformers_a_triangle_is_padding():
    ids, mask = torch.randint(3, 50, (9, 9)), torch.ones(9, 9).tril().long()
    model = upcycled(tiny("Llama"))
    assert counts(model, input_ids=ids, attention_mask=mask) == [45, 45]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (~REAL, "could mark the real tokens or the padding"),
        (REAL * 2, "only 1 for real tokens"),
        (REAL[:, :5], r"shape \(2, 5\), which does not fit a layer's \(2, 6\) tokens"),
    ],
)
def test_a_mask_in_doubt_is_refused_unless_the_layer_has_its_own(mask, cause):
    class Passes(Masked):
        def forward(self, x, mask):
            return self.moe(x, REAL)

    x = torch.randn(2, 6, 4)
    assert_both_refuse(Masked(), cause, x=x, mask=mask)
    assert counts(Passes(), x=x, mask=mask) == [5]


def test_a_mask_that_the_model_makes_for_itself_is_read():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(9, 8)
            self.stack = nn.Transformer(8, 2, 1, 1, 12, batch_first=True)

        def forward(self, source, target):
            x, y = self.table(source), self.table(target)
            masks = dict(src_key_padding_mask=source == 0)
            return self.stack(x, y, **masks, tgt_key_padding_mask=target == 0)

    source, target = REAL.long(), 1 - REAL.flip(1).long()
    assert counts(upcycled(Own()), source=source, target=target) == [5, 7]


def test_one_row_for_each_text_has_no_padding():
    class Pooled(Masked):
        def forward(self, x, attention_mask):
            return self.moe(x[:, 0])

    assert counts(Pooled(), x=torch.randn(2, 6, 4), attention_mask=REAL) == [2]


def test_a_layer_that_the_encoder_and_decoder_share_reads_each_ones_mask():
    model = upcycled(tiny("T5", num_hidden_layers=1, num_decoder_layers=1))
    shared = model.encoder.block[0].layer[-1].DenseReluDense
    model.decoder.block[0].layer[-1].DenseReluDense = shared
    ids = torch.randint(3, 50, (2, 6))
    routings = collected(model, ids, REAL, decoder_input_ids=ids)
    assert [len(routing.tokens) for routing in routings] == [5, 12]


def test_length_first_attention_with_as_many_texts_as_tokens_is_refused():
    class Own(Masked):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2)

        def forward(self, x, src_key_padding_mask):
            return self.moe(self.attention(x, x, x, src_key_padding_mask)[0])

    x = torch.randn(6, 2, 4)
    assert counts(Own(), x=x, src_key_padding_mask=~REAL) == [5]
    padding = torch.tensor([[False, True], [False, False]])
    assert_both_refuse(Own(), "one text more", x=x[:2], src_key_padding_mask=padding)


@pytest.mark.slow
def test_a_model_that_was_compiled_and_run_reads_each_steps_mask():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Masked()

        def forward(self, x):
            return self.block(2 * x, mask=x[..., 0] != 0).relu()

    model, x = Own(), torch.randn(2, 6, 4)
    compiled = torch.compile(model, backend="eager")
    compiled(x)
    for real in [REAL, REAL | REAL.roll(1, dims=1)]:
        for watched in [model, compiled]:
            with collect_routing(watched) as routings:
                compiled(x * real[..., None])
            assert len(routings[0].tokens) == real.sum()
