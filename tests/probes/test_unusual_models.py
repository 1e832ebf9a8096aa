"""Models and batches as people really write them: the right result, or a refusal."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.fast import GroupedMoE, skip_zeros
from tests.helpers import assert_close
from tests.probes.models import tiny

FFN = ft.PositionwiseFeedForward
REAL = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])


def test_grouped_and_sparse_products_are_counted():
    moe, x = ft.MoELayer(8, 16, 4, expert=ft.GLUFeedForward), torch.randn(1, 10, 8)
    wanted = 10 * (2 * 8 * 4 + 2 * 6 * 8 * 16)
    assert probes.count_flops(moe, x) == wanted
    assert probes.count_flops(GroupedMoE(moe), x) == wanted

    site, wide = probes.find_ffns(tiny("mixtral"))[0], torch.randn(1, 10, 16)
    counts = [probes.count_flops(f, wide) for f in [site.module, probes.extract(site)]]
    assert counts[0] == counts[1]

    ffn = FFN(8, 16)
    active = (ffn.w_1(x) > 0).sum()
    assert probes.count_flops(skip_zeros(ffn), x) == 2 * 8 * (10 * 16 + active)


def xlnet():
    sizes = dict(vocab_size=50, d_model=16, n_layer=1, n_head=2, d_inner=24)
    return transformers.XLNetModel(transformers.XLNetConfig(**sizes)).eval()


@pytest.mark.parametrize("texts", [2, 5])
def test_a_model_that_puts_the_length_first(texts):
    model, ids = xlnet(), torch.randint(3, 50, (texts, 5))
    mask = torch.ones_like(ids)
    mask[0, 2:] = 0
    (padded,) = probes.hidden_values(
        model, {"input_ids": ids, "attention_mask": mask}
    ).values()
    (alone,) = probes.hidden_values(model, ids[:1, :2]).values()
    assert_close(padded[:2], alone)

    with probes.set_unit(probes.find_ffns(model)[0], 0, 9.0, position=-1):
        (hidden,) = probes.hidden_values(model, ids[:1]).values()
    assert (hidden[:, 0] == 9).tolist() == [False] * 4 + [True]


class Turned(nn.Module):
    def __init__(self):
        super().__init__()
        self.ffn = FFN(8, 16)

    def forward(self, x, mask=None, src_key_padding_mask=None):
        return self.ffn(x.transpose(0, 1))


@pytest.mark.parametrize(
    "padding", [{"mask": REAL}, {"src_key_padding_mask": REAL == 0}]
)
def test_the_masks_shape_shows_the_layout(padding):
    model, x = Turned(), torch.randn(2, 5, 8)
    (hidden,) = probes.hidden_values(model, {"x": x} | padding).values()
    assert_close(hidden, model.ffn.w_1(x[REAL == 1]).relu())


def test_torchs_layer_hears_an_attention_mask():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    batch = {"src": torch.randn(2, 5, 8), "attention_mask": REAL}
    assert probes.activation_stats(model, batch)[0].tokens == 7


def test_a_decoder_that_makes_its_own_padded_input_leaves_the_padding_out():
    sizes = dict(d_model=16, encoder_layers=1, decoder_layers=1, vocab_size=50)
    sizes |= dict(encoder_ffn_dim=24, decoder_ffn_dim=24)
    model = transformers.BartModel(transformers.BartConfig(**sizes))
    ids = torch.randint(3, 50, REAL.shape)
    padded = probes.hidden_values(model, {"input_ids": ids, "attention_mask": REAL})
    texts = [row[real == 1][None] for row, real in zip(ids, REAL, strict=True)]
    alone = [probes.hidden_values(model, text) for text in texts]
    for name, hidden in padded.items():
        assert_close(hidden, torch.cat([each[name] for each in alone]))


def test_interventions_on_torchs_encoder_with_padding():
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(block, 2).eval(), torch.randn(2, 5, 8)
    site = probes.find_ffns(model)[0]
    with torch.no_grad():
        whole = model(x[:1])[0]
        for change in [probes.keep_top_k(model, 1), probes.set_unit(site, 0, 9.0)]:
            with change:
                changed = model(x, src_key_padding_mask=REAL == 0)[0]
            assert (changed - whole).norm() > 0.01


class Rewritten(FFN):
    def __init__(self, d_model, d_ff):
        super().__init__(d_model, d_ff)
        self.norm = nn.LayerNorm(d_model)

    def forward(self, x):
        return x + self.w_2(F.gelu(self.w_1(self.norm(x))))


def test_a_subclass_is_taken_for_what_it_computes():
    layer, x = Rewritten(8, 16), torch.randn(5, 8)
    (site,) = probes.find_ffns(layer)
    assert site.n_params == 280
    assert_close(probes.extract(site)(x), layer.w_2(F.gelu(layer.w_1(x))))
    for convert in [skip_zeros, lambda dense: ft.LowRankFFN.from_dense(dense, 8)]:
        with pytest.raises(ValueError, match="forward unchanged"):
            convert(layer)


def test_an_moes_width_is_its_experts():
    moe = ft.MoELayer(8, 16, expert=lambda d_model, _: FFN(d_model, 21))
    assert probes.find_ffns(moe)[0].d_ff == 21


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        self.kept = [self.up(x).relu()]
        return self.down(self.kept[0])


def test_stored_activations_and_pruned_weights():
    model, x = Keeper(), torch.randn(5, 8)
    prune.l1_unstructured(model.up, "weight", 0.3)
    wanted = model(x)
    assert_close(probes.extract(probes.find_ffns(model)[0])(x), wanted)
    assert probes.diagnose(model).problems == {}


def test_diagnose_says_what_width_it_guessed():
    model = Keeper()
    model._modules = dict(reversed(model._modules.items()))
    assert "d_model was taken to be 16" in repr(probes.diagnose(model))


def test_saved_bytes_changes_no_buffer_and_takes_token_ids():
    model = nn.Sequential(nn.Embedding(5, 8), nn.BatchNorm1d(8))
    assert probes.saved_bytes(model, torch.arange(5)) > 5 * 8 * 4
    assert model[1].num_batches_tracked == 0 and not model[1].running_mean.any()


def test_saved_bytes_puts_back_a_buffer_that_the_layer_assigns():
    class Counting(FFN):
        def forward(self, x):
            self.calls = self.calls + 1
            return super().forward(x)

    layer = Counting(8, 16)
    layer.register_buffer("calls", torch.zeros(()))
    assert probes.saved_bytes(layer, torch.randn(5, 8)) > 0
    assert layer.calls == 0


def test_the_wrong_kind_of_argument_is_named():
    model, x = FFN(8, 16), torch.randn(5, 8)
    sites = probes.find_ffns(model)
    for name, call in [
        ("site", lambda: probes.extract(sites)),
        ("site", lambda: probes.set_unit(model, 0, 1.0).__enter__()),
        ("sites", lambda: probes.activation_stats(model, x, sites=sites[0])),
        ("loss", lambda: probes.gradient_norms(model, model(x).sum())),
        (
            "activation",
            lambda: probes.find_ffns(model, up="a", down="b", activation=nn.PReLU()),
        ),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            call()


def test_flops_are_counted_on_a_slice_of_a_parameter():
    class Queries(nn.Module):
        def __init__(self):
            super().__init__()
            self.queries, self.ffn = nn.Parameter(torch.randn(9, 8)), FFN(8, 16)

        def forward(self, n):
            return self.ffn(self.queries[:n])

    model = Queries()
    assert probes.count_flops(model, 3) == 3 * 4 * 8 * 16
    assert probes.count_flops(ft.MoELayer(8, 16), model.queries[:3]) > 0
