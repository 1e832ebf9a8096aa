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


def test_generating_counts_each_real_token_once():
    model = upcycled(tiny("Llama", transformers.AutoModelForCausalLM))
    ids, mask = torch.randint(3, 50, (2, 3)), torch.tensor([[0, 0, 1], [1, 1, 1]])
    with collect_routing(nn.ModuleList([model])) as routings:
        model.generate(ids, attention_mask=mask, max_new_tokens=2, min_new_tokens=2)
        model.model.layers[0].mlp(torch.randn(2, 3, 16))  # the mask is forgotten
    assert [len(routing.tokens) for routing in routings] == [4, 4, 2, 2, 6]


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
