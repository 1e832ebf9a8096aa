"""A site describes its FFN as it is now, or every probe refuses it."""

import copy

import accelerate
import pytest
import torch
import transformers
from torch import nn

import ffn_teach as ft
from ffn_teach import probes, surgery
from tests.helpers import assert_close
from tests.probes.families import D, tiny
from tests.probes.test_adapters import LoRA

IDS = torch.arange(3, 11)[None]


def run(change, model):
    with change:
        return model(IDS).logits


USES = [
    lambda m, s: probes.activation_stats(m, IDS, sites=[s]),
    lambda m, s: probes.hidden_values(m, IDS, sites=[s]),
    lambda m, s: probes.expert_load(m, IDS, sites=[s]),
    lambda m, s: probes.chosen_experts(m, IDS, sites=[s]),
    lambda m, s: probes.gradient_norms(m, lambda: m(IDS).logits.sum(), sites=[s]),
    lambda m, s: probes.top_contexts(m, s, 0, IDS),
    lambda m, s: probes.written_tokens(m, s, 0),
    lambda m, s: probes.extract(s),
    lambda m, s: run(probes.keep_top_k(m, 1, sites=[s]), m),
    lambda m, s: run(probes.set_unit(s, 0, 1.0), m),
]


def cut_by_hand(model, site):
    (up,), down = site.ups, site.down
    up.weight.data, up.bias.data = up.weight[:8], up.bias[:8]
    down.weight.data = down.weight[:, :8]
    up.out_features = down.in_features = 8


EDITS = {
    "pruned": lambda m, s: surgery.prune_model(m, IDS, 0.5, sites=[s]),
    "replaced": lambda m, s: surgery.replace(m, s, ft.GLUFeedForward(D, 24)),
    "cut by hand": cut_by_hand,
    "adapted": lambda m, s: setattr(s.module, "fc2", LoRA(s.module.fc2)),
    "given a new map": lambda m, s: setattr(s.module, "fc2", nn.Linear(24, D)),
    "moved": lambda m, s: m.model.decoder.layers.insert(0, copy.deepcopy(s.module)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_every_probe_refuses_a_site_that_was_edited(edit):
    model = tiny("OPT", transformers.AutoModelForCausalLM)
    site, other = probes.find_ffns(model)
    waiting = probes.set_unit(site, 0, 1.0)
    EDITS[edit](model, site)
    for use in [*USES, lambda m, _: run(waiting, m)]:
        with pytest.raises(ValueError, match=r"out of date.*find_ffns\(model\) again"):
            use(model, site)
    if edit != "moved":
        assert probes.activation_stats(model, IDS, sites=[other])[0].tokens == 8


def test_a_mixture_that_was_pruned_is_refused():
    model = tiny("Mixtral")
    sites = probes.find_ffns(model)
    surgery.prune_model(model, IDS, 2 / 3)
    with pytest.raises(ValueError, match="out of date"):
        probes.expert_load(model, IDS, sites=sites)


def test_training_casting_copying_and_wrapping_keep_a_site_current():
    model = tiny("OPT", transformers.AutoModelForCausalLM)
    site = probes.find_ffns(model)[0]
    model(IDS).logits.sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    model.double()
    for use in USES:
        use(model, site)
    twin, its_site = copy.deepcopy((model, site))
    got = probes.hidden_values(nn.Sequential(twin), IDS, sites=[its_site])
    assert_close(got[site.name], probes.hidden_values(model, IDS)[site.name])
    with pytest.raises(ValueError, match="belongs to another model"):
        probes.hidden_values(twin, IDS, sites=[site])


def test_an_offloaded_site_stays_current_as_the_model_runs(tmp_path):
    model = accelerate.disk_offload(tiny("Llama"), tmp_path, execution_device="cpu")
    sites = probes.find_ffns(model)
    first, second = (probes.activation_stats(model, IDS, sites=sites) for _ in "ab")
    assert torch.equal(first[0].counts, second[0].counts)


def test_a_site_found_before_its_weights_were_loaded_is_out_of_date():
    with torch.device("meta"):
        layer = ft.PositionwiseFeedForward(4, 8)
    (site,) = probes.find_ffns(layer)
    layer.load_state_dict(ft.PositionwiseFeedForward(4, 8).state_dict(), assign=True)
    with pytest.raises(ValueError, match="out of date"):
        probes.activation_stats(layer, torch.randn(3, 4), sites=[site])
