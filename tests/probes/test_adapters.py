"""A map with a hand-written adapter is one map, as the model calls it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach import probes, surgery
from ffn_teach.lab import TinyTransformer
from tests.helpers import assert_close
from tests.probes import families
from tests.probes.test_find import Block, having

IDS = torch.arange(1, 9)[None]


class LoRA(nn.Module):
    """As Surgery writes it, after some training."""

    def __init__(self, linear):
        super().__init__()
        self.linear = linear
        self.a = nn.Linear(linear.in_features, 4, bias=False)
        self.b = nn.Linear(4, linear.out_features, bias=False)

    def forward(self, x):
        return self.linear(x) + self.b(self.a(x))


class BareLoRA(nn.Module):
    keep = staticmethod(nn.Parameter)

    def __init__(self, linear):
        super().__init__()
        self.A = self.keep(0.3 * torch.randn(linear.in_features, 2))
        self.B = self.keep(0.3 * torch.randn(2, linear.out_features))
        self.linear = linear

    def forward(self, x):
        return self.linear(x) + x @ self.A @ self.B


class FrozenLoRA(BareLoRA):
    keep = staticmethod(nn.Buffer)


class DoRA(BareLoRA):
    def forward(self, x):
        weight = self.linear.weight + (self.A @ self.B).T
        return F.linear(x, F.normalize(weight), self.linear.bias)


def nested(linear):
    return nn.Sequential(LoRA(linear), nn.Dropout(0.1))


def adapted_and_merged(title, wrap):
    torch.manual_seed(0)
    model = TinyTransformer(9, d_model=8) if title == "ours" else families.tiny(title)
    merged = copy.deepcopy(model.eval())
    for site, plain in zip(*map(probes.find_ffns, [model, merged]), strict=True):
        for ffn, other in zip(dense_in(site), dense_in(plain), strict=True):
            for path in ffn.maps.paths:
                linear = ffn.module.get_submodule(path)
                ffn.module.set_submodule(path, wrapper := wrap(linear).eval())
                eye = torch.eye(linear.in_features)
                whole = (wrapper(eye) - wrapper(0 * eye)).T
                other.module.get_submodule(path).weight.data = whole.detach()
    return model, merged


def dense_in(site):
    return site.mixture.experts + site.mixture.shared if site.kind == "moe" else [site]


RARER = [pytest.param(w, marks=pytest.mark.slow) for w in [FrozenLoRA, DoRA, nested]]


@pytest.mark.parametrize("wrap", [LoRA, BareLoRA, *RARER])
@pytest.mark.parametrize(
    "title", ["ours", "Llama", "BERT", "OPT", "Phi-3", "Qwen2-MoE"]
)
def test_probes_and_interventions_give_what_the_merged_model_gives(title, wrap):
    def results(model):
        sites = probes.find_ffns(model)
        ffn = dense_in(sites[0])[0]
        changes = [probes.keep_top_k(model, 3), probes.set_unit(ffn, 1, 5.0)]
        found = [*probes.hidden_values(model, IDS).values()]
        for change in [*changes, surgery.without(model, sites[0])]:
            with change:
                found.append(model(IDS)[0])
        stats = probes.activation_stats(model, IDS, definition="positive")
        found += [each.counts.float() for each in stats]
        return [(s.name, s.kind, s.d_ff) for s in sites], found

    model, merged = adapted_and_merged(title, wrap)
    (sites, got), (plain, wanted) = results(model), results(merged)
    assert sites == plain
    for pair in zip(got, wanted, strict=True):
        assert_close(*pair, 1e-4)
    ours, theirs = (
        probes.count_parameters(each) - sum(s.n_params for s in probes.find_ffns(each))
        for each in [model, merged]
    )
    assert ours == theirs  # the adapters count as the FFNs'


def test_an_adapter_written_into_the_ffn_is_watched_and_not_cut():
    def formula(m, x):
        hidden = m.a(x).relu()
        return m.z(hidden) + m.out(m.thin(hidden))

    layer = having(Block(formula), thin=nn.Linear(12, 2), out=nn.Linear(2, 8))
    model, x = nn.Sequential(layer), torch.randn(5, 8)
    (site,) = probes.find_ffns(model)
    assert_close(probes.hidden_values(model, x)["0"], layer.a(x).relu())
    for change in [probes.keep_top_k(model, 1), probes.set_unit(site, 0, 1.0)]:
        with pytest.raises(ValueError, match="without passing through z"), change:
            pass


@pytest.mark.parametrize("wrap", [LoRA, BareLoRA])
def test_a_router_with_an_adapter(wrap):
    layer, x = ft.MoELayer(8, 12, 6), torch.randn(9, 8)
    layer.gate = wrap(layer.gate)
    (site,) = probes.find_ffns(layer)
    assert (site.num_experts, site.d_model) == (6, 8)
    assert torch.equal(probes.expert_load(layer, x)[0].counts, layer.route(x).load())


def test_extract_copies_our_adapted_layer_and_refuses_anothers():
    ours, x = adapted_and_merged("ours", LoRA)[0], torch.randn(3, 8)
    site = probes.find_ffns(ours)[0]
    assert_close(probes.extract(site)(x), site.module(x))
    assert probes.diagnose(site.module).problems == {}
    with pytest.raises(ValueError, match="merge that into its matrix"):
        probes.extract(probes.find_ffns(adapted_and_merged("Llama", LoRA)[0])[0])


def test_an_activation_after_an_adapted_map_is_no_part_of_it():
    model = families.tiny("BERT")
    inner = model.encoder.layer[0].intermediate
    inner.dense = LoRA(inner.dense)
    assert probes.find_ffns(model)[0].ups == [inner.dense]


def test_a_path_that_skips_the_down_map_is_refused_when_it_is_taken():
    def formula(m, x):
        hidden = m.a(x).relu()
        return m.z(hidden) if x.numel() > 8 else hidden @ m.z.weight.T

    layer = Block(formula)
    with pytest.raises(ValueError, match="never calls z"), probes.keep_top_k(layer, 1):
        layer(torch.randn(5, 8))
        layer(torch.randn(1, 8))
