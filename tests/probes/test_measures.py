"""Shapes, cost, gradients, activations and routing."""

import gc

import pytest
import torch
from torch import nn

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.lab import TinyTransformer
from tests.helpers import assert_close
from tests.probes import families
from tests.probes.models import tiny


def test_traced_shapes():
    steps = probes.trace_shapes(ft.PositionwiseFeedForward(4, 6), torch.zeros(2, 3, 4))
    assert steps == [
        ("w_1", "Linear", (2, 3, 4), (2, 3, 6), 30),
        ("activation", "ReLU", (2, 3, 6), (2, 3, 6), 0),
        ("dropout", "Dropout", (2, 3, 6), (2, 3, 6), 0),
        ("w_2", "Linear", (2, 3, 6), (2, 3, 4), 28),
    ]


def test_a_shape_error_names_its_module():
    with pytest.raises(RuntimeError) as raised:
        probes.trace_shapes(
            nn.Sequential(nn.Linear(4, 6), nn.Linear(4, 6)), torch.ones(4)
        )
    assert raised.value.__notes__ == ["It happened in 1, whose input had shape (6,)."]


def test_flops_match_the_formulas(device):
    def flops(layer):
        return probes.count_flops(layer.to(device), torch.randn(2, 5, 8, device=device))

    assert flops(ft.PositionwiseFeedForward(8, 12)) == 10 * 4 * 8 * 12
    assert flops(ft.SparseFFN(8, 12)) == 10 * 4 * 8 * 12
    assert flops(ft.GLUFeedForward(8, 12)) == 10 * 6 * 8 * 12
    assert flops(ft.MoELayer(8, 12, 4, 2)) == 10 * (2 * 8 * 4 + 2 * 4 * 8 * 12)
    attention = 8 * 8 * 8 + 4 * 5 * 8
    block = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
    assert flops(block) == 10 * (attention + 4 * 8 * 12)


def test_a_tied_matrix_counts_once():
    first, second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
    second.weight = first.weight
    assert probes.count_parameters(nn.Sequential(first, second)) == 9


def test_gradient_norms_match_backward(device):
    model = TinyTransformer(9, d_model=8, n_layers=3).to(device)
    model.blocks[1].requires_grad_(False)
    x = torch.randint(9, (2, 5), device=device)
    norms = probes.gradient_norms(model, lambda: model(x).square().mean())
    model(x).square().mean().backward()
    for n in (0, 2):
        name = f"blocks.{n}.feed_forward.ffn"
        flat = torch.cat(
            [p.grad.flatten() for p in model.get_submodule(name).parameters()]
        )
        assert_close(norms[name], flat.norm())
    assert norms["blocks.1.feed_forward.ffn"] == 0


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_gradients_keep_their_size(scale):
    layer, x = ft.GLUFeedForward(4, 6), torch.randn(3, 4)
    plain = probes.gradient_norms(layer, lambda: layer(x).sum())[""]
    assert_close(
        probes.gradient_norms(layer, lambda: scale * layer(x).sum())[""], scale * plain
    )


def test_each_definition_of_active():
    layer = ft.GLUFeedForward(4, 4, activation="relu")
    nn.init.eye_(layer.w_1_gate.weight)
    nn.init.constant_(layer.w_1.weight, -1)
    x = torch.tensor([[20.0, 1, -1, -2], [1, 1, -1, -1]])  # w_1 gives -18, then 0
    stats = {
        definition: probes.activation_stats(layer, x, definition=definition)[0]
        for definition in ["nonzero", "positive", "large"]
    }
    assert stats["nonzero"].counts.tolist() == [1, 1, 0, 0]
    assert stats["positive"].counts.tolist() == [2, 2, 0, 0]
    assert stats["large"].counts.tolist() == [1, 0, 0, 0]
    large = stats["large"]
    assert (large.tokens, large.share, large.silent) == (2, 1 / 8, 3 / 4)
    assert "tenth" in large.definition


def test_the_gate_half_of_a_fused_matrix_decides_positive():
    block, x = tiny("phi3").layers[0].mlp, torch.randn(9, 16)
    (stats,) = probes.activation_stats(block, x, definition="positive")
    assert torch.equal(stats.counts, (block.gate_up_proj(x)[:, :24] > 0).sum(0))


def test_dropout_is_off_while_measuring():
    layer = ft.PositionwiseFeedForward(8, 64, dropout=0.5, bias=False).train()
    share = probes.activation_stats(layer, torch.randn(500, 8))[0].share
    assert share == pytest.approx(0.5, abs=0.02)


def padded_and_separate(family):
    texts = [torch.randint(3, 50, (1, length)) for length in (7, 2, 4)]
    ids = nn.utils.rnn.pad_sequence([text[0] for text in texts], batch_first=True)
    padded = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    separate = [{"input_ids": text} for text in texts]
    if "t5" in family:  # the decoder's padding differs from the encoder's
        padded["decoder_input_ids"] = ids.flip(0)
        padded["decoder_attention_mask"] = ids.flip(0) != 0
        for batch, target in zip(separate, texts[::-1], strict=True):
            batch["decoder_input_ids"] = target
    return padded, separate


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5", "opt", "llama", "qwen2_moe"])
def test_padding_is_left_out_and_batches_add_up(family, device):
    model = tiny(family).to(device)
    padded, separate = padded_and_separate(family)
    whole = probes.activation_stats(model, padded, definition="positive")
    streamed = probes.activation_stats(model, iter(separate), definition="positive")
    for a, b in zip(whole, streamed, strict=True):
        assert a.tokens == b.tokens == 13
        assert torch.equal(a.counts, b.counts)
        assert 0 < a.share == b.share < 1


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_padding_mask_is_true_for_padding(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=batch_first)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [2]])

    def laid_out(x):
        return x if batch_first else x.transpose(0, 1)

    batch = {"src": laid_out(x), "src_key_padding_mask": padding}
    whole = probes.activation_stats(model, batch)[1]
    parts = probes.activation_stats(model, [laid_out(x[:1]), laid_out(x[1:, :2])])[1]
    assert whole.tokens == 7
    assert torch.equal(whole.counts, parts.counts)


def test_a_mask_serves_a_model_that_takes_none():
    model, tokens = TinyTransformer(9, d_model=8), torch.randint(9, (1, 6))
    batch = {"tokens": tokens, "attention_mask": torch.arange(6)[None] < 4}
    masked = probes.hidden_values(model, batch)
    for name, values in probes.hidden_values(model, tokens[:, :4]).items():
        assert_close(masked[name], values)


@pytest.mark.parametrize("probe", [probes.activation_stats, probes.expert_load])
def test_memory_does_not_grow_with_the_text(probe):
    model, alive = TinyTransformer(9, ft.MoELayer, d_model=8), []
    model.blocks[0].feed_forward.ffn = ft.GLUFeedForward(8, 12)

    def batches():
        for number in range(31):
            if number in (3, 30):
                gc.collect()
                tensors = [o for o in gc.get_objects() if type(o) is torch.Tensor]
                alive.append(len(tensors))
                del tensors
            yield torch.randint(9, (4, 32))

    assert probe(model, batches())[0].tokens == 31 * 4 * 32
    assert alive[0] == alive[1]


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "granite"])
def test_expert_load_matches_the_models_own_router(family):
    model = tiny(family).eval()
    padded, _ = padded_and_separate(family)
    block, seen = probes.find_ffns(model)[1].module, []
    router = getattr(block, "router", None) or block.gate
    with router.register_forward_hook(lambda _, __, output: seen.append(output)):
        model(**padded)
    real = padded["attention_mask"].flatten() == 1
    _, weights, chosen = seen[0]
    load = probes.expert_load(model, [padded, padded])[1]
    counts = 2 * chosen[real].flatten().bincount(minlength=len(load.counts))
    assert (load.tokens, load.counts.tolist()) == (26, counts.tolist())
    assert_close(load.busiest, counts.max() / counts.double().mean())
    experts, ours = probes.chosen_experts(model, padded)[load.name]
    assert torch.equal(experts, chosen[real])
    assert_close(ours, weights[real])


def test_our_moe_is_measured_within_the_experts_that_ran():
    layer, x = ft.MoELayer(8, 12, 4, 1), torch.randn(2, 10, 8)
    mask = torch.arange(20).view(2, 10) % 2
    (stats,) = probes.activation_stats(layer, (x, mask))
    real = x[mask == 1]
    chosen = layer.gate(real).argmax(-1)
    for n, expert in enumerate(layer.experts):
        assert torch.equal(stats.counts[n], (expert.w_1(real[chosen == n]) > 0).sum(0))
    assert stats.share == stats.counts.sum().item() / (10 * 12)


def test_bad_input_names_its_cause():
    layer, x = ft.GLUFeedForward(4, 6), torch.randn(2, 3, 4)
    stranger = probes.find_ffns(ft.GLUFeedForward(4, 6))
    assert probes.expert_load(layer, x) == []
    for model, batches, options, message in [
        (nn.Linear(4, 4), x, {}, "Linear has no feed-forward"),
        (layer, [], {}, "no real token"),
        (layer, {"x": x, "attention_mask": torch.zeros(2, 3)}, {}, "no real token"),
        (layer, {"x": x, "attention_mask": torch.eye(2, 4)}, {}, "padding mask"),
        (layer, "some text", {}, "Tokenise"),
        (layer, x * torch.nan, {}, "NaN"),
        (layer, x, {"definition": "on"}, "definition must be"),
        (layer, x, {"sites": stranger}, "another model"),
    ]:
        with pytest.raises(ValueError, match=message):
            probes.activation_stats(model, batches, **options)


def test_positive_is_read_at_the_activation_itself():
    block, x = families.tiny("Gemma 3n").layers[0].mlp, torch.randn(50, 16)
    wanted = (
        block._gaussian_topk(block.gate_proj(x)) > 0
    )  # it first subtracts a cut-off
    (stats,) = probes.activation_stats(block, x, definition="positive")
    assert torch.equal(stats.counts, wanted.sum(0))

    block.act_fn, block.activation_sparsity = nn.Identity(), 0
    with pytest.raises(ValueError, match='use definition="nonzero"'):
        probes.activation_stats(block, x, definition="positive")
    assert probes.activation_stats(block, x, definition="nonzero")[0].share == 1


def test_counting_leaves_a_module_that_is_held_twice_as_it_was():
    norm = nn.BatchNorm1d(8)
    model, x = nn.Sequential(norm, nn.Linear(8, 8), norm), torch.randn(5, 8)
    before = model.state_dict(keep_vars=True)
    assert probes.count_flops(model, x) == 2 * 5 * 8 * 8
    assert probes.saved_bytes(model, x) > 0
    after = model.state_dict(keep_vars=True)
    assert all(after[name] is tensor for name, tensor in before.items())
    assert norm.num_batches_tracked == 0
