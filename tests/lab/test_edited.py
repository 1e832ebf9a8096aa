import subprocess
import sys
from functools import partial

import accelerate
import numpy as np
import pytest
import torch
import transformers
from torch import nn

import ffn_teach as ft
from ffn_teach import fast
from ffn_teach.lab import TinyTransformer, load_model, save_model
from ffn_teach.probes import extract, find_ffns
from ffn_teach.probes.state import first_tensor
from ffn_teach.surgery import prune, quantise, replace, upcycle, without
from tests.helpers import ROOT
from tests.probes.families import D, padded_batch, tiny

CAUSAL = transformers.AutoModelForCausalLM
PROMPT = torch.tensor([[5, 6, 7]])


class Mine(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return self.linear(x).sin()


def operate(model):
    first, *_, last = find_ffns(model)
    replace(model, first, prune(extract(first), [5, 1, 2]))
    if last.kind != "moe":
        replace(model, last, upcycle(extract(last), 3, 1))
    for weight in model.parameters():  # the experts must differ
        weight.data.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def small():
    return TinyTransformer(3, ft.GPTFeedForward, d_model=8, vocabulary="abc").eval()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("title", ["GPT-2", "Llama", "BERT", "T5", "gpt-oss", "ViT"])
def test_an_edited_model_comes_back_the_same(tmp_path, title, dtype):
    model = operate(tiny(title, intermediate_size=32)).to(dtype)
    batch, _ = padded_batch(model)
    save_model(model, tmp_path / "model.pt")
    state = torch.get_rng_state()
    again = load_model(tmp_path / "model.pt")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first_tensor(again(**batch)), first_tensor(model(**batch)))
    assert repr(again) == repr(model)
    assert len([*again.parameters()]) == len([*model.parameters()])  # still tied
    assert not any(module.training for module in again.modules())


def test_the_small_model_comes_back_and_can_be_edited_and_saved_again(tmp_path):
    model = operate(small())
    for _ in range(2):
        save_model(model, tmp_path / "model.pt")
        again = load_model(tmp_path / "model.pt")
        assert again.generate("ab", 20, seed=0) == model.generate("ab", 20, seed=0)
        assert repr(again) == repr(model)
        model = again
        replace(model, find_ffns(model)[0], ft.LowRankFFN(8, 6, 2))


@pytest.mark.slow
def test_a_fresh_process_loads_it_and_generates_the_same(tmp_path):
    model = operate(tiny("Llama", CAUSAL))
    model.generation_config.max_new_tokens = 12
    save_model(model, tmp_path / "model.pt")
    script = f"""
import sys, torch
from ffn_teach.lab import load_model
print(load_model(sys.argv[1]).generate(torch.tensor({PROMPT.tolist()})).tolist())
"""
    command = [sys.executable, "-c", script, tmp_path / "model.pt"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert printed.strip() == str(model.generate(PROMPT).tolist())


def test_a_readers_class_is_built_only_when_it_is_named(tmp_path):
    model, file = small(), tmp_path / "model.pt"
    replace(model, find_ffns(model)[0], Mine())
    save_model(model, file)
    with pytest.raises(ValueError, match=r"needs .*Mine.*ffn="):
        load_model(file)
    with torch.serialization.safe_globals([Mine]):
        by_block = load_model(file)
    for again in [by_block, load_model(file, Mine), load_model(file, [Mine])]:
        assert torch.equal(again(PROMPT % 3), model(PROMPT % 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("title", ["Llama", "ViT"])
def test_a_class_that_now_computes_something_else_is_refused(
    tmp_path, monkeypatch, title, dtype
):
    model = tiny(title).to(dtype)
    replace(model, find_ffns(model)[0], Mine(D))
    save_model(model, tmp_path / "model.pt")
    monkeypatch.setattr(Mine, "forward", lambda self, x: 1.05 * self.linear(x).sin())
    with pytest.raises(ValueError, match="computes something else"):
        load_model(tmp_path / "model.pt", Mine)


def test_a_damaged_file_is_refused(tmp_path):
    model, file = tiny("Llama", CAUSAL), tmp_path / "model.pt"
    save_model(model, file)
    whole = file.read_bytes()
    row = (
        model.model.embed_tokens.weight[1].detach().numpy().tobytes()
    )  # of a rare token
    file.write_bytes(whole.replace(row, bytes(len(row))))
    with pytest.raises(ValueError, match="damaged"):
        load_model(file)


MOE = partial(ft.MoELayer, D, 8, 3)
OURS = {
    "fused": lambda _: MOE(dispatch=fast.by_fusing, bias_balancing=True),
    "grouped": lambda _: fast.GroupedMoE(MOE()),
    "checkpointed": lambda _: fast.checkpointed(ft.LowRankFFN(D, 8, 2), chunk=2),
    "skip zeros": lambda _: fast.skip_zeros(ft.PositionwiseFeedForward(D, 8)),
    "shared": lambda _: MOE(expert=ft.layers.shared(ft.GLUFeedForward)),
    "numpy sizes": lambda _: ft.SparseFFN(np.int64(D), np.int64(8), np.float64(0.5)),
    "function": lambda _: ft.GLUFeedForward(D, 8, activation=nn.functional.gelu),
    "the family's own": lambda site: upcycle(site.module, 4, 2),
    "rounded": lambda site: quantise(site.module, 4),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OURS)
@torch.no_grad()
def test_whatever_is_ours_saves_and_loads(tmp_path, name):
    model = tiny("Llama", CAUSAL).eval()
    replace(model, site := find_ffns(model)[0], OURS[name](site))
    save_model(model, tmp_path / "model.pt")
    again = load_model(tmp_path / "model.pt")
    assert torch.equal(again(PROMPT).logits, model(PROMPT).logits)
    assert len([*again.parameters()]) == len([*model.parameters()])


class Warming(ft.GLUFeedForward):
    heat = 1.0

    def forward(self, x):
        return self.heat * super().forward(x)


@pytest.mark.parametrize(
    "ffn", [partial(ft.MoELayer, dispatch=fast.by_fusing), Warming]
)
def test_a_small_model_changed_by_hand_comes_back(tmp_path, ffn):
    model = TinyTransformer(3, ffn, d_model=8, n_layers=3).eval()
    first, second, third = (block.feed_forward for block in model.blocks)
    first.ffn = prune(first.ffn, [0, 2])
    getattr(second.ffn, "experts", [second.ffn])[0].activation = nn.Tanh()
    third.ffn.heat = 3.0
    model.head.weight = model.token_embedding.weight
    save_model(model, tmp_path / "model.pt")
    again = load_model(tmp_path / "model.pt", Warming if ffn is Warming else None)
    assert torch.equal(again(PROMPT % 3), model(PROMPT % 3))
    assert again.head.weight is again.token_embedding.weight


def test_a_model_with_accelerates_hooks_saves(tmp_path):
    model = operate(tiny("Llama", CAUSAL))
    accelerate.dispatch_model(model, {"": "cpu"}, force_hooks=True)
    save_model(model, tmp_path / "model.pt")
    again = load_model(tmp_path / "model.pt")
    assert torch.equal(again(PROMPT).logits, model(PROMPT).logits)


@pytest.mark.slow
def test_a_model_compiled_block_by_block_saves_or_says_what_to_undo(tmp_path):
    model = operate(tiny("Llama", CAUSAL))
    blocks, wanted = model.model.layers, model(PROMPT).logits
    blocks[0].compile(backend="eager")
    save_model(model, tmp_path / "model.pt")
    assert torch.equal(load_model(tmp_path / "model.pt")(PROMPT).logits, wanted)
    blocks[1] = torch.compile(blocks[1], backend="eager")
    with pytest.raises(ValueError, match=r"^model.layers.1 is wrapped .* Uncompile"):
        save_model(model, tmp_path / "model.pt")


def test_what_could_not_be_loaded_is_not_saved_and_the_old_file_stays(tmp_path):
    model, file = operate(small()), tmp_path / "model.pt"
    save_model(model, file)
    old, site = file.read_bytes(), find_ffns(model)[0]
    with without(model, site), pytest.raises(ValueError, match="A hook"):
        save_model(model, file)
    replace(model, site, ft.GLUFeedForward(8, 4, activation=lambda x: x))
    with pytest.raises(ValueError, match="top level"):
        save_model(model, file)
    assert file.read_bytes() == old and [*tmp_path.iterdir()] == [file]
