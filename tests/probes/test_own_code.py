"""A reader's own FFNs and routers: a right number, or a refusal whose advice works."""

import copy
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ffn_teach import probes
from ffn_teach.probes import UnknownFFNError, find_ffns
from tests.helpers import assert_close
from tests.probes import families
from tests.probes.models import tiny
from tests.probes.test_find import BareMLP, Block, having


def ffn(d_ff=12):
    return nn.Sequential(nn.Linear(8, d_ff), nn.ReLU(), nn.Linear(d_ff, 8))


class Stacks(nn.Module):
    """As in gpt-fast, it is given the choices alone, and copies their weights."""

    def __init__(self):
        super().__init__()
        self.w1 = nn.Parameter(torch.randn(4, 8, 12))
        self.w2 = nn.Parameter(torch.randn(4, 12, 8))

    def forward(self, x, chosen):
        hidden = torch.einsum("td,tkdf->tkf", x, self.w1[chosen]).relu()
        return torch.einsum("tkf,tkfd->tkd", hidden, self.w2[chosen])


class Routed(nn.Module):
    """Uses the best two of what ``pick`` returns."""

    def __init__(self, way="queues", pick=lambda logits: logits.topk(2)):
        super().__init__()
        self.way, self.pick, self.gate = way, pick, nn.Linear(8, 4)
        if way == "own stacks":
            self.w1, self.w2 = Stacks().parameters()
        else:
            listed = nn.ModuleList(ffn() for _ in range(4))
            self.experts = Stacks() if way == "stacks" else listed

    def forward(self, x):
        rows = x.flatten(0, 1)
        best, chosen = (each[:, :2] for each in self.pick(self.gate(rows)))
        if self.way == "queues":
            outputs = rows.new_zeros(len(rows), 2, 8)
            for n, expert in enumerate(self.experts):
                token, slot = torch.where(chosen == n)
                outputs[token, slot] = expert(rows[token])
        elif self.way == "all":
            outputs = torch.stack([expert(rows) for expert in self.experts], dim=1)
            outputs = outputs[torch.arange(len(rows))[:, None], chosen]
        elif self.way == "stacks":
            outputs = self.experts(rows, chosen)
        else:
            outputs = Stacks.forward(self, rows, chosen)
        return (best.softmax(-1)[..., None] * outputs).sum(1).view(x.shape)


def assert_top_two(layer):
    x = torch.randn(2, 9, 8)
    wanted = layer.gate(x).topk(2).indices.flatten().bincount(minlength=4)
    assert find_ffns(layer)[0].top_k == 2
    assert torch.equal(probes.expert_load(layer, x)[0].counts, wanted)


@pytest.mark.parametrize("picked", [3, 4])
@pytest.mark.parametrize("way", ["queues", "all", "own stacks"])
def test_a_pick_that_is_not_used_is_refused(way, picked):
    with pytest.raises(UnknownFFNError, match="Give its topk the number that it uses"):
        find_ffns(Routed(way, lambda logits: logits.topk(picked)))
    assert_top_two(Routed(way))


def test_large_stacks_on_the_meta_device_are_checked_too():
    def large(picked):
        with torch.device("meta"):
            w1, w2 = torch.empty(4, 8, 2**13), torch.empty(4, 2**13, 8)
            layer = Routed("own stacks", lambda logits: logits.topk(picked))
        return having(layer, w1=nn.Parameter(w1), w2=nn.Parameter(w2))

    assert find_ffns(large(2))[0].top_k == 2
    with pytest.raises(UnknownFFNError, match="picks more experts than it uses"):
        find_ffns(large(3))


def test_stacks_that_are_handed_one_choice_of_three_are_checked():
    class First(Routed):
        def forward(self, x):
            chosen = self.gate(x[0]).topk(3).indices[:, :1]
            return self.experts(x[0], chosen).view(x.shape)

    with pytest.raises(UnknownFFNError, match="picks more experts than it uses"):
        find_ffns(First("stacks"))


def test_the_choices_that_stacks_are_given_count():
    assert_top_two(Routed("stacks", lambda logits: logits.topk(3)))


def test_hidden_experts_are_probed_in_the_extracted_copy():
    layer, x = Routed("stacks"), torch.randn(1, 9, 8)
    with pytest.raises(ValueError, match=r"Probe the copy that extract\(site\) makes"):
        probes.hidden_values(layer, x)
    first = layer.experts.w1[layer.gate(x[0]).topk(2).indices]
    (hidden,) = probes.hidden_values(probes.extract(find_ffns(layer)[0]), x).values()
    assert_close(hidden, torch.einsum("td,tkdf->tkf", x[0], first).relu())


class ByText(Routed):
    def forward(self, x):
        chosen = self.gate(x.mean(1)).argmax(-1).tolist()
        return torch.stack([self.experts[e](x[n]) for n, e in enumerate(chosen)])


@pytest.mark.parametrize(
    "layer",
    [
        Routed(pick=lambda logits: logits.sort(descending=True)),
        having(Routed(), gate=nn.Sequential(*ffn(20)[:2], nn.Linear(20, 4))),
        ByText(),
    ],
)
def test_the_experts_of_an_unread_router_are_watched_one_by_one(layer):
    model, x = (
        nn.Sequential(nn.Sequential(layer, copy.deepcopy(layer))),
        torch.randn(6, 9, 8),
    )
    with pytest.raises(UnknownFFNError, match="no router that can be read") as refusal:
        find_ffns(model)
    router = re.search(r"own, pass ignore=\['(.*?)'", str(refusal.value))[1]
    sites = find_ffns(model, ignore=[router])
    assert [site.name for site in sites] == [
        f"0.{n // 4}.experts.{n % 4}" for n in range(8)
    ]
    whole = model(x)
    with probes.keep_top_k(model, 1, sites=sites):
        assert not torch.equal(model(x), whole)


def test_experts_of_different_sizes_have_no_one_active_count():
    layer = Routed()
    layer.experts[3] = ffn(24)
    (site,) = find_ffns(layer)
    assert (site.d_ff, site.n_params) == (24, 36 + 3 * 212 + 416)
    with pytest.raises(ValueError, match=r"differ in size.*depends on the token"):
        _ = site.active_params


@pytest.mark.parametrize("names", [{}, {"up": "a", "down": "z"}])
def test_a_map_that_is_never_called_is_refused(names):
    layer = Block(lambda m, x: F.linear(m.a(x).relu(), m.z.weight, m.z.bias))
    layer._modules = dict(reversed(layer._modules.items()))
    with pytest.raises(UnknownFFNError, match=r"never calls z as a.*write self\.z\("):
        find_ffns(layer, **names)
    layer.formula = lambda m, x: m.z(m.a(x).relu())
    assert find_ffns(layer, **names)[0].d_ff == 12


def test_what_no_rehearsal_shows_is_refused_as_the_model_runs():
    class Keyed(Block):
        def forward(self, x, *, key):
            return F.linear(self.a(x).relu(), self.z.weight)

    layer, batch = Keyed(None), {"x": torch.randn(3, 8), "key": 1}
    sites = find_ffns(layer, up="a", down="z")
    with pytest.raises(ValueError, match="never calls z"):
        probes.activation_stats(layer, batch, sites=sites)
    cut = probes.keep_top_k(layer, 1, sites=sites)
    with pytest.raises(ValueError, match="never calls z"), cut:
        layer(**batch)


@pytest.mark.parametrize("shift", [-0.5, 0.0, 0.5])
def test_positive_is_not_read_before_a_shift(shift):
    layer = Block(lambda m, x: m.z((m.a(x) + shift).clamp(min=0)))
    x, definition = torch.randn(20, 8), "positive"
    if shift:
        with pytest.raises(ValueError, match='use definition="nonzero"'):
            probes.activation_stats(layer, x, definition=definition)
        definition = "nonzero"
    (stats,) = probes.activation_stats(layer, x, definition=definition)
    assert torch.equal(stats.counts, (layer.a(x) + shift > 0).sum(0))


def test_a_name_decides_whether_unknown_wiring_is_refused():
    class Bare(BareMLP):
        pass

    deep = nn.Sequential(*ffn()[:2], nn.Linear(12, 12), *ffn()[1:])
    for module in [Bare(), deep]:
        assert find_ffns(nn.ModuleDict({"stuff": module})) == []
        for key in ["mlp", "ffn", "ff"]:
            with pytest.raises(UnknownFFNError, match="not wired as an FFN"):
                find_ffns(nn.ModuleDict({key: module}))


def ernie():
    sizes = dict(moe_intermediate_size=12, moe_num_experts=8, moe_k=2, pad_token_id=0)
    return tiny("ernie4_5_moe", moe_num_shared_experts=1, **sizes).layers[1].mlp


def test_a_selection_bias_that_is_a_parameter_is_rebuilt():
    block, x = ernie().eval(), torch.randn(2, 50, 16)
    assert_close(probes.extract(find_ffns(block)[0])(x), block(x), 1e-4)


@pytest.mark.parametrize(
    "make", [ernie, lambda: families.tiny("Mixtral").layers[0].mlp]
)
def test_diagnose_passes_transformers_mixtures(make):
    assert probes.diagnose(make()).problems == {}


def test_diagnose_names_a_scale_of_zero():
    scale = nn.Parameter(torch.zeros(1))
    layer = having(Block(lambda m, x: x + m.g * m.z(m.a(x).relu())), g=scale)
    problem = probes.diagnose(layer, 8).problems["the hidden layer"]
    assert "while g is zero" in problem and "after a training step" in problem
    layer(torch.randn(9, 8)).square().sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    assert probes.diagnose(layer, 8).problems == {}


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = ffn()

    def forward(self, x):
        return self.net(x)


def test_experts_that_only_wrap_an_ffn_make_a_mixture():
    layer, x = Routed(), torch.randn(2, 9, 8)
    layer.experts = nn.ModuleList(Wrapped() for _ in range(4))
    assert_top_two(layer)
    assert_close(probes.extract(find_ffns(layer)[0])(x), layer(x))


def test_the_ends_of_a_residual_network_are_no_ffn():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = nn.Linear(2, 8), nn.Linear(8, 2)
            self.blocks = nn.ModuleList([ffn(), ffn()])

        def forward(self, x):
            stream = self.embed(x)
            for block in self.blocks:
                stream = stream + block(stream)
            return self.out(stream)

    assert [site.name for site in find_ffns(Residual())] == ["blocks.0", "blocks.1"]


def test_a_router_that_is_noisy_in_training_alone_can_learn():
    class Noisy(nn.Linear):
        def __init__(self):
            super().__init__(8, 4)
            self.spread = nn.Parameter(torch.ones(4))

        def forward(self, x):
            logits = super().forward(x)
            noise = self.spread * torch.randn_like(logits) if self.training else 0
            return logits + noise

    layer = having(Routed("all"), gate=Noisy())
    assert "gradients" in probes.diagnose(layer).passed


def test_a_head_is_found_by_either_usual_name():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.mlp = nn.Embedding(20, 8), ffn()
            self.lm_head = nn.Linear(8, 20)

        def forward(self, ids):
            return self.lm_head(self.embed(ids) + self.mlp(self.embed(ids)))

    model = Model()
    wanted = (model.lm_head.weight @ model.mlp[2].weight[:, 3]).topk(3).indices
    found = probes.written_tokens(model, find_ffns(model)[0], 3, n=3)
    assert [token for token, _ in found] == wanted.tolist()
