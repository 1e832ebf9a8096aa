"""What is overheard in a mixture: its choices, its weights and its hidden values."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach import probes
from tests.helpers import assert_close
from tests.probes import families


def test_choices_are_the_models_own_in_bfloat16():
    model = families.tiny(
        "Qwen3-MoE", num_experts=128, num_experts_per_tok=8, moe_intermediate_size=8
    )
    block, x = model.layers[0].mlp.bfloat16(), torch.randn(1, 512, 16).bfloat16()
    _, weights, experts = block.gate(x)
    again = F.linear(x[0].float(), block.gate.weight.float()).topk(8).indices
    assert not torch.equal(again.sort().values, experts.sort().values)
    ((got, got_weights),) = probes.chosen_experts(block, x).values()
    assert torch.equal(got, experts) and torch.equal(got_weights, weights)


class Readers(nn.Module):
    """Normalises inside, has a scale, and queues each expert's tokens backwards."""

    def __init__(self, twice=False):
        super().__init__()
        self.norm, self.scale = nn.LayerNorm(8), nn.Parameter(torch.tensor(3.0))
        self.chooser, self.twice = nn.Linear(8, 4), twice
        self.team = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8)) for _ in "abcd"
        )

    def choose(self, x):
        scores = self.chooser(x).sigmoid()
        if self.twice:
            first = scores.argmax(-1, keepdim=True)
            second = scores.scatter(-1, first, 0).argmax(-1, keepdim=True)
            experts = torch.cat([first, second], dim=-1)
        else:
            experts = scores.topk(2).indices
        weights = scores.gather(-1, experts)
        return experts, self.scale * weights / weights.sum(-1, keepdim=True)

    def forward(self, x):
        rows = self.norm(x).flatten(0, 1)
        (experts, weights), y = self.choose(rows), torch.zeros_like(rows)
        for n, expert in enumerate(self.team):
            token, slot = (each.flip(0) for each in torch.where(experts == n))
            y[token] += weights[token, slot, None] * expert(rows[token])
        return y.view(x.shape)


@pytest.mark.parametrize("twice", [False, True])
def test_a_readers_own_mixture(twice):
    layer, x = Readers(twice), torch.randn(2, 6, 8)
    real = torch.arange(6) < torch.tensor([[6], [2]])
    batch, rows = {"x": x, "attention_mask": real}, layer.norm(x[real])
    (site,) = probes.find_ffns(layer)
    assert (site.num_experts, site.top_k, site.d_ff) == (4, 2, 12)
    assert (site.n_params, site.active_params) == (37 + 4 * 212, 37 + 2 * 212)

    experts, weights = layer.choose(rows)
    assert torch.equal(probes.chosen_experts(layer, batch)[""][0], experts)
    assert_close(probes.chosen_experts(layer, batch)[""][1], weights)
    before = torch.stack([expert[0](rows) for expert in layer.team], dim=1)
    mine = before[torch.arange(8)[:, None], experts]
    assert_close(probes.hidden_values(layer, batch)[""], F.gelu(mine))
    (stats,) = probes.activation_stats(layer, batch, definition="positive")
    for n in range(4):
        assert torch.equal(stats.counts[n], (mine[experts == n] > 0).sum(0))
    with pytest.raises(ValueError, match="no place for scale"):
        probes.extract(site)


@pytest.mark.parametrize("title", ["gpt-oss", "Llama 4", "JetMoE"])
def test_positive_and_top_k_in_stacked_experts(title):
    site = probes.find_ffns(families.tiny(title).eval())[0]
    block, x = site.module, torch.randn(2, 5, 16)
    ((experts, weights),) = probes.chosen_experts(block, x).values()
    if title == "JetMoE":
        gates = block.input_linear.weight[:, :12].mT
    else:
        both = block.experts.gate_up_proj
        gates = both[..., ::2] if title == "gpt-oss" else both[..., :12]
    wanted = torch.einsum("td,tkdf->tkf", x.flatten(0, 1), gates[experts])
    if title == "gpt-oss":
        wanted += block.experts.gate_up_proj_bias[:, ::2][experts]
    (stats,) = probes.activation_stats(block, x, definition="positive")
    assert (weights > 0).all()
    for n in range(8):
        assert torch.equal(stats.counts[n], (wanted[experts == n] > 0).sum(0))
    with probes.keep_top_k(block, 3):
        assert probes.activation_stats(block, x)[0].share == 3 / 12


class Stacked(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.router = way, nn.Linear(8, 4)
        self.w_in = nn.Parameter(torch.randn(4, 8, 12))
        self.w_out = nn.Parameter(torch.randn(4, 12, 8))

    def forward(self, x):
        rows = x.flatten(0, 1)
        weights, experts = self.router(rows).softmax(-1).topk(2)
        if self.way == "einsum":
            hidden = torch.einsum("td,edf->tef", rows, self.w_in).relu()
            outputs = torch.einsum("tef,efd->ted", hidden, self.w_out)
        elif self.way == "broadcast":
            outputs = torch.bmm((rows @ self.w_in).relu(), self.w_out).transpose(0, 1)
        else:
            hidden = (rows[:, None, None] @ self.w_in.clone()).relu()
            outputs = (hidden @ self.w_out.clone())[:, :, 0]
        mine = outputs[torch.arange(len(rows))[:, None], experts]
        return (weights[..., None] * mine).sum(1).view(x.shape)


@pytest.mark.parametrize("way", ["einsum", "broadcast", "copied"])
def test_a_readers_own_stacks(way):
    layer, x = Stacked(way), torch.randn(1, 4, 8)  # as many tokens as experts
    experts = layer.router(x[0]).topk(2).indices
    assert torch.equal(probes.chosen_experts(layer, x)[""][0], experts)
    assert_close(probes.extract(probes.find_ffns(layer)[0])(x), layer(x))
    if way == "copied":
        with pytest.raises(ValueError, match="hides them"):
            probes.hidden_values(layer, x)
        return
    wanted = torch.einsum("td,tkdf->tkf", x[0], layer.w_in[experts]).relu()
    assert_close(probes.hidden_values(layer, x)[""], wanted)
    (stats,) = probes.activation_stats(layer, x, definition="positive")
    for n in range(4):
        assert torch.equal(stats.counts[n], (wanted[experts == n] > 0).sum(0))


def test_rows_that_match_no_token_are_refused_and_loads_still_read():
    layer, x = Readers(), torch.randn(2, 6, 8)
    sites = probes.find_ffns(layer)
    for expert in layer.team:
        expert.register_forward_pre_hook(lambda _, args: 2 * args[0])
    batch = {"x": x, "attention_mask": torch.arange(6).expand(2, 6) < 4}
    with pytest.raises(ValueError, match="changes tokens on the way"):
        probes.hidden_values(layer, batch, sites=sites)
    assert probes.expert_load(layer, batch)[0].counts.sum() == 16


def test_finding_tokens_in_the_experts_queues_takes_memory_in_step_with_them():
    block = families.tiny("Mixtral").layers[0].mlp
    sites = probes.find_ffns(block)

    def peak(tokens):
        x = torch.randn(1, tokens, 16)
        return probes.peak_bytes(lambda: probes.hidden_values(block, x, sites=sites))

    assert peak(10_000) < 12 * peak(1000)


def test_dropped_choices_have_no_hidden_values():
    layer = ft.MoELayer(8, 12, 4, 1, capacity_factor=1.0, expert=ft.GLUFeedForward)
    x = torch.randn(8).expand(8, 8)  # all choose one expert, which has room for two
    assert probes.expert_load(layer, x)[0].counts.max() == 8
    assert (
        probes.hidden_values(layer, x)[""].any(-1)[:, 0].tolist() == [1] * 2 + [0] * 6
    )
    (stats,) = probes.activation_stats(layer, x)
    assert (stats.counts.sum(), stats.share) == (2 * 12, 1)


def test_one_experts_unit_is_read_as_a_memory():
    model = families.tiny("Mixtral", transformers.AutoModelForCausalLM)
    site, ids = probes.find_ffns(model)[0], torch.randint(50, (1, 40))
    experts, _ = probes.chosen_experts(model, ids)[site.name]
    values = probes.hidden_values(model, ids)[site.name][..., 5].where(
        experts == 3, -99
    )
    (best,) = probes.top_contexts(model, site, 5, ids, n=1, window=1, expert=3)
    assert best == (values.max(), [ids[0, values.amax(1).argmax()]])
    wanted = (model.lm_head.weight @ site.module.experts.down_proj[3, :, 5]).argmax()
    assert probes.written_tokens(model, site, 5, n=1, expert=3)[0][0] == wanted
    with pytest.raises(ValueError, match="expert must be an integer from 0 to 7"):
        probes.top_contexts(model, site, 5, ids)


@pytest.mark.parametrize("title", ["DeepSeek-V3", "GLM-4.5", "gpt-oss"])
def test_todays_routers_are_rebuilt_whatever_their_weights_hide(title):
    model = families.tiny(title)
    block, x = model.layers[1].mlp.eval(), 30 * torch.randn(2, 50, 16)
    router = getattr(block, "router", None) or block.gate
    weight = router.weight.detach().clone() / 30
    nn.init.zeros_(router.weight)  # with it, no sample could show the rule
    layer = probes.extract(probes.find_ffns(block)[0])
    router.weight.data = layer.gate.weight.data = weight
    wanted = block(x)
    assert_close(layer(x), wanted[0] if title == "gpt-oss" else wanted, 1e-4)
