"""FFNs at the edges of size, experts kept in lists, and blocks that are alike."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.probes import UnknownFFNError, find_ffns
from ffn_teach.probes.find import tracing
from tests.helpers import assert_close
from tests.probes.families import D, tiny
from tests.probes.test_own_code import Routed, ffn

IDS = torch.arange(3, 11)[None]


@pytest.mark.parametrize(
    ("title", "field"),
    [
        ("Llama", "intermediate_size"),
        ("Phi-3", "intermediate_size"),
        ("BERT", "intermediate_size"),
        ("DeBERTa-v2", "intermediate_size"),
        ("GPT-2", "n_inner"),
        ("OPT", "ffn_dim"),
        ("T5", "d_ff"),
    ],
)
@pytest.mark.parametrize("d_ff", [1, 2])
def test_a_very_narrow_ffn_is_found(title, field, d_ff):
    sites = find_ffns(tiny(title, **{field: d_ff}))
    assert [s.name for s in sites] == [s.name for s in find_ffns(tiny(title))]
    assert {(site.d_model, site.d_ff) for site in sites} == {(D, d_ff)}


def test_square_maps_in_attention_are_no_narrow_ffn():
    model = tiny("BitNet", num_key_value_heads=1)  # its attention has an attn_sub_norm
    assert [site.name for site in find_ffns(model)] == ["layers.0.mlp", "layers.1.mlp"]


def test_a_narrow_pair_that_computes_a_scale_is_no_ffn():
    scale = nn.Sequential(nn.Linear(32, 2), nn.ReLU(), nn.Linear(2, 32), nn.Sigmoid())
    assert find_ffns(nn.ModuleDict({"excite": scale})) == []
    assert find_ffns(nn.ModuleDict({"norm": nn.ModuleDict({"mlp": scale})})) == []


@pytest.mark.parametrize(
    ("title", "field"),
    [
        ("Mixtral", "num_local_experts"),
        ("gpt-oss", "num_local_experts"),
        ("Qwen2-MoE", "num_experts"),
    ],
)
def test_a_mixture_of_one_expert(title, field):
    model = tiny(title, **{field: 1}, num_experts_per_tok=1).eval()
    sites = find_ffns(model)
    assert [(s.kind, s.num_experts, s.top_k, s.d_ff) for s in sites] == 2 * [
        ("moe", 1, 1, 12)
    ]
    assert sites[0].active_params == probes.count_parameters(sites[0].module)
    assert probes.expert_load(model, IDS)[0].counts.tolist() == [8]
    assert probes.hidden_values(model, IDS)[sites[0].name].shape == (8, 1, 12)
    x = torch.randn(1, 5, D)
    assert_close(probes.extract(sites[0])(x), sites[0].module(x)[0].view(x.shape), 1e-4)


def test_a_mixture_of_two_experts():
    model = tiny("Mixtral", num_local_experts=2)
    assert probes.expert_load(model, IDS)[0].counts.tolist() == [8, 8]


def test_a_readers_own_mixture_of_one_expert():
    layer = Routed(pick=lambda logits: logits.topk(1))
    layer.gate, layer.experts = nn.Linear(8, 1), nn.ModuleList([ffn()])
    (site,) = find_ffns(layer)
    assert (site.kind, site.num_experts, site.top_k) == ("moe", 1, 1)


class ByMatrix(nn.Module):
    """One list for each matrix of a SwiGLU."""

    def __init__(self, count, router="gate"):
        super().__init__()
        self.router_name = router
        self.add_module(router, nn.Linear(8, count))
        self.fc1 = nn.ModuleList(nn.Linear(8, 12) for _ in range(count))
        self.fc2 = nn.ModuleList(nn.Linear(8, 12) for _ in range(count))
        self.fc3 = nn.ModuleList(nn.Linear(12, 8) for _ in range(count))

    def forward(self, x):
        rows = x.flatten(0, 1)
        best, chosen = getattr(self, self.router_name)(rows).topk(2)
        y = torch.zeros_like(rows)
        for n in chosen.unique().tolist():
            token, slot = torch.where(chosen == n)
            hidden = F.silu(self.fc1[n](rows[token])) * self.fc2[n](rows[token])
            y[token] += best.softmax(-1)[token, slot, None] * self.fc3[n](hidden)
        return y.view(x.shape)


@pytest.mark.parametrize("count", [2, 4])  # with 2, every expert sees every token
@pytest.mark.parametrize("names", [{}, dict(gate="fc1.0", up="fc2.0", down="fc3.0")])
def test_experts_kept_as_a_list_for_each_matrix_are_refused(count, names):
    model = nn.ModuleDict({"ff": ByMatrix(count), "fine": ft.GLUFeedForward(8, 12)})
    cause = rf"^ff .* its {count} experts as a list for each matrix \(fc1, fc2, fc3\)"
    with pytest.raises(UnknownFFNError, match=cause) as refusal:
        find_ffns(model, **names)
    assert refusal.value.paths == ["ff"]
    assert [site.name for site in find_ffns(model, ignore=["ff"])] == ["fine"]


def test_no_maps_are_suggested_where_several_would_fit():
    with pytest.raises(UnknownFFNError) as refusal:
        find_ffns(ByMatrix(4, router="chooser"))
    assert "fc1" not in str(refusal.value)


@pytest.mark.parametrize("title", ["Llama", "BERT", "OPT", "Mixtral", "Qwen2-MoE"])
def test_blocks_that_are_alike_are_traced_once(title, monkeypatch):
    def copies(depth):
        made.clear()
        assert len(find_ffns(tiny(title, num_hidden_layers=depth))) == depth
        return len(made)

    made, real = [], tracing.cpu_copy
    monkeypatch.setattr(tracing, "cpu_copy", lambda *a: made.append(1) or real(*a))
    assert copies(6) == copies(1) > 0


def test_blocks_that_differ_only_in_a_setting_are_traced_apart():
    model = tiny("Mixtral")
    model.layers[1].mlp.gate.top_k = 3
    assert [site.top_k for site in find_ffns(model)] == [2, 3]
