"""No folder that save_pretrained writes after an edit opens with other weights."""

import copy
import os
import subprocess
import sys
from functools import partial

import peft
import pytest
import safetensors.torch
import torch
import transformers

import ffn_teach as ft
from ffn_teach.lab import load_architecture, load_model, load_pretrained, save_model
from ffn_teach.probes import extract, find_ffns
from ffn_teach.surgery import prune_model, quantise, replace, upcycle
from tests.helpers import ROOT, assert_close
from tests.probes.families import D, tiny
from tests.surgery.models import (
    CAUSAL,
    IDS,
    causal,
    edited,
    is_stock,
    llama,
    mixture,
    narrower,
    output,
    pruned,
    shaken,
)

pytestmark = pytest.mark.filterwarnings("ignore:no stock config")
GPT2 = partial(causal, "gpt2")


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.slow
def test_plain_transformers_opens_it_in_a_process_without_our_package(tmp_path):
    models = {"pruned": edited(llama(), narrower), "upcycled": edited(llama(), mixture)}
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    script = """
import sys, torch, transformers
sys.modules["ffn_teach"] = None
for name in ["pruned", "upcycled"]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    torch.save(model(torch.arange(3, 43).view(4, 10)).logits, name + ".pt")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, model in models.items():
        assert_close(torch.load(tmp_path / f"{name}.pt"), output(model), 1e-4)


@pytest.mark.parametrize("shard", ["1GB", "5KB"])
@pytest.mark.parametrize("edit", [narrower, lambda f: mixture(narrower(f))])
def test_saving_over_the_source_leaves_the_new_model(tmp_path, edit, shard):
    llama().save_pretrained(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    model = edited(CAUSAL.from_pretrained(tmp_path), edit)
    model.save_pretrained(tmp_path, max_shard_size=shard)
    assert_close(output(CAUSAL.from_pretrained(tmp_path)), output(model), 1e-4)
    assert files(tmp_path)["notes.txt"] == b"mine"


def test_an_edit_by_hand_or_through_a_part_or_in_a_copy_is_seen(tmp_path):
    by_hand, by_part = llama(), llama()
    for block, other in zip(by_hand.model.layers, by_part.model.layers, strict=True):
        block.mlp = mixture(block.mlp)
        edited(other, narrower)
    for n, model in enumerate([shaken(by_hand), by_part, copy.deepcopy(by_part)]):
        model.save_pretrained(tmp_path / str(n))
        assert_close(
            output(CAUSAL.from_pretrained(tmp_path / str(n))), output(model), 1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    ["ffn_teach.surgery, transformers", "transformers.modeling_utils", "ffn_teach"],
)
def test_an_edit_by_hand_is_seen_whatever_was_imported_first(tmp_path, imports):
    llama().save_pretrained(tmp_path / "whole")
    script = f"""
import {imports}
from ffn_teach.probes import extract, find_ffns
from transformers import LlamaForCausalLM
model = LlamaForCausalLM.from_pretrained("whole")
for block, site in zip(model.model.layers, find_ffns(model)):
    block.mlp = extract(site)
model.save_pretrained("edited")
"""
    where = dict(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    subprocess.run([sys.executable, "-c", script], check=True, **where)
    whole, again = (CAUSAL.from_pretrained(tmp_path / n) for n in ["whole", "edited"])
    assert torch.equal(output(again), output(whole))


def test_a_router_upcycled_at_top_1_still_learns_when_it_is_reopened(tmp_path):
    model = edited(llama(), lambda ffn: upcycle(ffn, 4, 1))
    model.save_pretrained(tmp_path)
    gradients = []
    for each in [model, load_pretrained(tmp_path, "cpu")]:
        each(IDS, labels=IDS).loss.backward()
        gradients.append(each.model.layers[0].mlp.gate.weight.grad)
    assert gradients[0].norm() > 1e-4
    assert_close(*gradients)


def test_adapters_do_not_name_the_unedited_model_as_their_base(tmp_path):
    llama().save_pretrained(tmp_path / "whole")
    model = CAUSAL.from_pretrained(tmp_path / "whole")
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["q_proj"]))
    for block in model.model.layers:
        block.mlp = narrower(block.mlp)
    model.save_pretrained(tmp_path / "adapters")
    saved = peft.PeftConfig.from_pretrained(tmp_path / "adapters")
    assert not saved.base_model_name_or_path


def test_a_state_dict_that_is_given_is_what_is_written(tmp_path):
    model, other = (edited(llama(), narrower) for _ in range(2))
    model.save_pretrained(tmp_path, state_dict=other.state_dict())
    assert_close(output(CAUSAL.from_pretrained(tmp_path)), output(other), 1e-4)


def shared_by_both_blocks():
    model, layer = llama(), ft.LowRankFFN(D, 8, 2)
    for site in find_ffns(model):
        replace(model, site, layer)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: edited(GPT2(), mixture),
        lambda: edited(llama(), narrower, slice(1)),
        lambda: pruned(llama(), slice(1)),
        lambda: edited(llama(), lambda ffn: upcycle(ffn, 4, 1)),
        shared_by_both_blocks,
    ],
)
def test_what_no_config_describes_opens_only_with_our_loaders(tmp_path, make):
    model = make()
    with pytest.warns(UserWarning, match="Only ffn_teach.lab.load_pretrained opens"):
        model.save_pretrained(tmp_path)
    for load in [
        CAUSAL.from_pretrained,
        type(model).from_pretrained,
        load_architecture,
    ]:
        with pytest.raises(ValueError, match=r"edited FFNs.*load_pretrained"):
            load(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        CAUSAL.from_pretrained(tmp_path, config=model.config)
    for again in [load_pretrained(tmp_path, "cpu"), load_model(tmp_path)]:
        assert_close(output(again), output(model))
        assert len([*again.parameters()]) == len([*model.parameters()])


def test_a_good_folder_is_left_whole(tmp_path, monkeypatch):
    llama().save_pretrained(tmp_path)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"24 wide.*6 wide.*Nothing was written"):
        edited(llama(), narrower, slice(1)).save_pretrained(tmp_path)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(transformers.modeling_utils, "safe_save_file", interrupt)
    with pytest.raises(KeyboardInterrupt):
        edited(llama(), narrower).save_pretrained(tmp_path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("later", [llama, lambda: edited(llama(), narrower)])
def test_a_later_save_in_the_same_folder_is_what_opens(tmp_path, later):
    edited(llama(), narrower, slice(1)).save_pretrained(tmp_path)
    (model := later()).save_pretrained(tmp_path)
    assert_close(output(load_pretrained(tmp_path, "cpu")), output(model), 1e-4)


def test_a_layer_that_cannot_be_pickled_still_gives_a_checkpoint(tmp_path):
    def make():
        return edited(
            llama(), lambda _: ft.GLUFeedForward(D, 4, activation=lambda x: x**3)
        )

    model, again = make(), make()
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="same edits again"):
        load_pretrained(tmp_path)
    again.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert torch.equal(output(again), output(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: edited(llama(), narrower),
        lambda: edited(llama(), mixture),
        lambda: edited(GPT2(), mixture),
        lambda: pruned(tiny("Mixtral", CAUSAL)),
        lambda: pruned(llama(), slice(1)),
    ],
)
def test_the_trainer_resumes_as_if_it_had_never_stopped(tmp_path, make):
    def train(folder, resume=None):
        model = make()  # with new random weights each time
        settings = dict(max_steps=4, save_steps=2, learning_rate=0.01, use_cpu=True)
        settings |= dict(per_device_train_batch_size=2, disable_tqdm=True, report_to=[])
        arguments = transformers.TrainingArguments(tmp_path / folder, **settings)
        data = [{"input_ids": ids, "labels": ids} for ids in IDS]
        transformers.Trainer(model, arguments, train_dataset=data).train(resume)
        return output(model)

    whole = train("whole")
    assert_close(train("resumed", str(tmp_path / "whole/checkpoint-2")), whole, 1e-4)
    assert_close(
        output(load_pretrained(tmp_path / "whole/checkpoint-4", "cpu")), whole, 1e-4
    )


@pytest.mark.parametrize("make", [llama, GPT2])
def test_every_step_runs_on_the_device(tmp_path, device, make):
    model = make().to(device)
    prune_model(model, IDS, keep=0.5)
    for site in find_ffns(model):
        replace(model, site, mixture(quantise(extract(site), 4, 8)))
    wanted = output(model, {"input_ids": IDS.to(device)}).cpu()
    model.save_pretrained(tmp_path / "folder")
    save_model(model, tmp_path / "model.pt")
    for again in [
        load_pretrained(tmp_path / "folder", "cpu"),
        load_model(tmp_path / "model.pt"),
    ]:
        assert_close(output(again), wanted, 1e-4)
    assert is_stock(load_pretrained(tmp_path / "folder", device)) == (make is llama)


def test_a_checkpoint_that_cannot_open_says_so_and_replaces_none_that_can(tmp_path):
    model = edited(llama(), narrower, slice(1))
    model.save_pretrained(tmp_path / "opens")
    before = files(tmp_path / "opens")
    cubic = ft.GLUFeedForward(D, 4, activation=lambda x: x**3)
    replace(model, find_ffns(model)[1], cubic)
    with pytest.raises(ValueError, match="may not replace one that opens"):
        model.save_pretrained(tmp_path / "opens")
    assert files(tmp_path / "opens") == before
    for _ in range(2):
        with pytest.warns(UserWarning, match="weights without their layers"):
            model.save_pretrained(tmp_path / "checkpoint")


def test_a_mixture_of_odd_width_still_runs_after_any_number_of_saves(tmp_path):
    model = edited(llama(), lambda ffn: mixture(narrower(ffn)))
    wanted = output(model)
    for folder in [tmp_path / "first", tmp_path / "second"]:
        model.save_pretrained(folder)
        assert_close(output(plain := CAUSAL.from_pretrained(folder)), wanted, 1e-4)
        for opened in [plain, load_pretrained(folder, "cpu")]:
            save_model(opened, tmp_path / "model.pt")
            assert_close(output(load_model(tmp_path / "model.pt")), wanted, 1e-4)
        model = opened


@pytest.mark.parametrize("saved", [torch.float32, torch.bfloat16])
def test_an_edited_model_opens_in_16_bits_as_a_stock_one_does(tmp_path, saved):
    llama().save_pretrained(tmp_path / "stock")
    stock = load_pretrained(tmp_path / "stock", "cpu", torch.bfloat16)
    model = edited(
        load_pretrained(tmp_path / "stock", "cpu", saved), narrower, slice(1)
    )
    model.save_pretrained(tmp_path / "edited")
    again = load_pretrained(tmp_path / "edited", "cpu", torch.bfloat16)
    frequencies = [each.model.rotary_emb.inv_freq for each in [again, stock]]
    assert frequencies[0].dtype == torch.float32 and torch.equal(*frequencies)
    assert {weight.dtype for weight in again.parameters()} == {torch.bfloat16}
    assert output(again).isfinite().all()


def test_an_edited_t5_is_not_narrowed_to_where_it_overflows(tmp_path):
    edited(tiny("T5"), narrower, slice(1)).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="could overflow in float16"):
        load_pretrained(tmp_path, "cpu", torch.float16)
    assert load_pretrained(tmp_path, "cpu", torch.bfloat16).dtype == torch.bfloat16


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "LlamaModel"])
def test_a_readers_subclass_opens_with_the_head_that_it_had(tmp_path, kind):
    mine = type("Mine", (getattr(transformers, kind),), {"__module__": __name__})
    model = mine(llama(tie_word_embeddings=False).config)
    model.save_pretrained(tmp_path)
    assert_close(output(load_pretrained(tmp_path, "cpu")), output(model))


def test_a_layer_put_into_a_subclass_by_hand_never_opens_as_random_weights(tmp_path):
    class Mine(transformers.LlamaForCausalLM):
        pass

    model = Mine(llama().config)
    model.model.layers[0].mlp = extract(find_ffns(model)[0])
    with pytest.warns(UserWarning, match="no stock config"):
        model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="has edited FFNs"):
        Mine.from_pretrained(tmp_path)


def test_a_subclass_that_builds_our_layers_saves_and_opens_as_usual(tmp_path):
    class Mine(transformers.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.model.layers[0].mlp = ft.MoELayer(config.hidden_size, 8)

    model = Mine(llama().config).eval()
    model.save_pretrained(tmp_path)
    assert_close(output(Mine.from_pretrained(tmp_path)), output(model))
    dense = llama().state_dict()  # a dense checkpoint fills all but the new layer
    assert model.load_state_dict(dense, strict=False).missing_keys
    assert model.lm_head.weight.equal(dense["lm_head.weight"])
