"""Models inside other things: adapters, towers, compilers, offloading and threads."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.lab import TinyTransformer, load_subject
from tests.helpers import assert_close
from tests.probes import families
from tests.probes.models import snapshot

CAUSAL = transformers.AutoModelForCausalLM


@pytest.mark.parametrize(
    ("title", "targets"),
    [
        ("Llama", dict(target_modules="all-linear")),
        ("GPT-2", dict(target_modules=["c_fc", "c_attn"], fan_in_fan_out=True)),
        (
            "Qwen3-MoE",
            dict(target_parameters=["experts.gate_up_proj", "experts.down_proj"]),
        ),
    ],
)
def test_lora_adapters_are_watched_as_their_merged_model(title, targets):
    config = peft.LoraConfig(r=2, init_lora_weights=False, **targets)
    model = peft.get_peft_model(families.tiny(title, CAUSAL), config)
    merged = copy.deepcopy(model).merge_and_unload()
    batch, _ = families.padded_batch(model)
    sites, plain = probes.find_ffns(model), probes.find_ffns(merged)
    for site, other in zip(sites, plain, strict=True):
        adapters = [p for n, p in site.module.named_parameters() if "lora_" in n]
        assert site.n_params == other.n_params + sum(p.numel() for p in adapters)
        assert (site.kind, site.d_ff, site.top_k) == (
            other.kind,
            other.d_ff,
            other.top_k,
        )
    got, wanted = (
        probes.hidden_values(each, batch).values() for each in [model, merged]
    )
    assert_close(torch.cat([*got]), torch.cat([*wanted]), 1e-4)
    with pytest.raises(ValueError, match="merge_and_unload"):
        probes.extract(sites[0])
    assert probes.count_parameters(probes.extract(plain[0])) == plain[0].n_params


def test_the_text_half_of_a_multimodal_model():
    text, vision = families.BASE | families.HEAD, families.BASE | families.IMAGE
    config = transformers.Gemma3Config(
        text_config=text,
        vision_config=vision,
        mm_tokens_per_image=1,
        image_token_index=1,
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    batch, real = families.padded_batch(model)
    with pytest.warns(UserWarning, match="vision_tower"):
        stats = probes.activation_stats(model, batch)
    names = [f"model.language_model.layers.{n}.mlp" for n in (0, 1)]
    assert [(s.name, s.tokens) for s in stats] == [(name, real.sum()) for name in names]
    with pytest.raises(ValueError, match="Leave them out of sites"):
        probes.activation_stats(model, batch, sites=probes.find_ffns(model))

    subject = load_subject(model, "a text\n", tokenizer=lambda _: [5, 6, 7, 8] * 4)
    assert [site.name for site in subject.sites] == names
    assert "leaves out 3 of its FFNs" in subject.note
    assert probes.activation_stats(model, batch, sites=subject.sites)[0].tokens == 15

    batch["input_ids"][0, 0], batch["pixel_values"] = 1, torch.randn(1, 3, 8, 8)
    tokens = [s.tokens for s in probes.activation_stats(model, batch)]
    assert tokens == [4, 4, 1, 15, 15]  # the text's mask is not laid over the patches


@pytest.mark.slow
def test_a_model_that_was_compiled_and_run():
    model = TinyTransformer(9, d_model=8, n_layers=1).eval()
    compiled, ids = torch.compile(model, backend="eager"), torch.randint(9, (2, 5))
    with torch.no_grad():
        whole = compiled(ids)
        with probes.keep_top_k(compiled, 1):
            cut = compiled(ids)
            assert_close(cut, model(ids))
        assert not torch.allclose(cut, whole, atol=1e-3)
        assert_close(compiled(ids), whole)
    batch = {"tokens": ids, "attention_mask": torch.arange(5).expand(2, 5) < 3}
    assert probes.activation_stats(compiled, batch)[0].tokens == 6


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused():
    layer = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
    with pytest.raises(ValueError, match="before scripting"):
        probes.find_ffns(torch.jit.script(layer))


def test_offloaded_weights_are_watched_and_not_extracted(tmp_path):
    model, ids = families.tiny("Llama").eval(), torch.randint(50, (1, 5))
    wanted = probes.hidden_values(model, ids)
    accelerate.disk_offload(model, tmp_path, execution_device="cpu")
    for name, hidden in probes.hidden_values(model, ids).items():
        assert_close(hidden, wanted[name])
    with pytest.raises(ValueError, match="offloaded"):
        probes.extract(probes.find_ffns(model)[0])


def test_a_second_thread_is_refused_the_same_model_but_not_another():
    model, other, x = ft.GLUFeedForward(4, 6), ft.GLUFeedForward(4, 6), torch.ones(3, 4)
    before, results = snapshot(model), []

    def batches():
        yield x
        with ThreadPoolExecutor(1) as pool:
            results.extend(
                pool.submit(probes.activation_stats, m, x) for m in [model, other]
            )
        assert not torch.backends.mha.get_fastpath_enabled()
        yield x

    assert probes.activation_stats(model, batches())[0].tokens == 6
    assert "another thread" in str(results[0].exception())
    assert results[1].result()[0].tokens == 3
    assert snapshot(model) == before


def test_labels_are_not_taken_for_a_mask():
    layer, x = ft.MoELayer(8, 12), torch.randn(30, 8)
    labels = (torch.arange(30) % 3 == 0).long()
    loader = DataLoader(TensorDataset(x, labels), batch_size=10)
    for batches in [loader, (x, labels), [[x.view(3, 10, 8), labels.view(3, 10)]]]:
        with pytest.raises(ValueError, match="labels would be taken"):
            probes.expert_load(layer, batches)
    assert probes.expert_load(layer, (x for x, _ in loader))[0].tokens == 30
    assert probes.expert_load(layer, {"x": x, "mask": labels})[0].tokens == 10


@pytest.mark.slow
def test_the_probes_import_without_torchs_private_names():
    script = """
import sys, torch, torch.utils.flop_counter
class Without:
    def __getattr__(self, name, aten=torch.ops.aten):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(aten, name)
torch.ops.aten = Without()
sys.modules["torch.utils._python_dispatch"] = sys.modules["torch.utils._pytree"] = None
from ffn_teach import GLUFeedForward, probes
assert probes.activation_stats(GLUFeedForward(4, 6), torch.ones(3, 4))[0].tokens == 3
probes.peak_bytes(print)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "RuntimeError: peak_bytes needs" in run.stderr.splitlines()[-1]
