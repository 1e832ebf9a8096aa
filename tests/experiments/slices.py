"""Every experiment cut down to a moment's work, with tiny models for pretrained ones."""

import copy
from functools import cache

import torch
import transformers

from ffn_teach import lab
from ffn_teach.experiments.support import editable, real_model
from ffn_teach.experiments.support.runner import NAMES, experiment
from tests.helpers import GPT2, T5

_tokenizer = cache(lab.load_tokenizer)
BRIEF = {"stop_after": 1, "batch_size": 2}
LEAST = {
    "passages": 2,
    "final_examples": 2,
    "watch_examples": 2,
    "windows": 64,
    "steps": 2,
    "controls": 1,
    "edits": 1,
    "most_steps": 1,
    "held_out": 4,
    "shuffles": 2,
    "random_draws": 2,
    "rounds": 2,
    "new_tokens": 2,
    "folds": 1,
    "tuning_windows": 1,
    "test_windows": 1,
    "window": 8,
    "more_rates": 0,
    "layers": 2,
    "drawn": 1,
    "strongest": 4,
    "places": 2,
}
OWN = {
    "fact_capacity": {"grid": {"d_ff": [8], "offered": [1], "exposures": [2]}},
    "gpt2_edit": {"grid": {"layer": [1]}},
    "gpt2_memory": {"units": {"months": [1, 5]}, "grid": {"group": ["months"]}},
    "gpt2_units": {"unit": [1, 5], "words": ["ice", "snow"]},
    "granite_routing": {"passages": [0, 1], "top_k": [2, 1], "pictured_tokens": 4},
    "granite_experts": {"passages": list(range(24))},
    "playground": {
        "endings": {"length": 2, "at_least": 1, "keep": 1, "characters": 512}
    },
    "speed_races": {"d_model": 32},
    "surgery_prune": {"folds": 2, "shares": [0.9]},
    "surgery_recover": {
        "grid": {"model": ["chat"]},
        "quiz": {"Where?": "here", "And when?": "now"},
        "look_at": [2],
        "rates": [1e-4],
        "chat_tokens": 16,
    }
    | dict.fromkeys(["calibration_steps", "tuning_steps", "tuning_batches"], 1),
    "transcoder": {"grid": {"width": [64], "kept": [4]}},
}


PRETRAINED = [
    name
    for name in NAMES
    if {"editable", "load_pretrained"} & vars(experiment(name)).keys()
]


def slice_of(name, **changes):
    """Its settings for one seed and one step, with every case that the grid has."""
    settings = experiment(name).SETTINGS | changes | {"seeds": [0]}
    for key, least in LEAST.items():
        if isinstance(settings.get(key), int):
            settings[key] = least
    for key in {"train", "training", "model_training"} & settings.keys():
        settings[key] = settings[key] | BRIEF
    for key in {"cut_to", "svd_ranks", "values"} & settings.keys():
        settings[key] = settings[key][:1]
    if "tuning" in settings:
        settings["tuning"] = {"rates": [0.001]}
    if name in PRETRAINED and "model" in settings["grid"]:
        settings["grid"] = {"model": [GPT2, T5] if name == "real_top_k" else [GPT2]}
    return settings | OWN.get(name, {})


def tiny_model(name, d_ff):
    torch.manual_seed(0)
    if "t5" in name:
        sizes = dict(d_model=32, d_kv=8, d_ff=d_ff, num_layers=2, num_heads=2)
        config = transformers.T5Config(**sizes, decoder_start_token_id=0)
        return transformers.T5ForConditionalGeneration(config)
    if "granite" in name:
        sizes = dict(hidden_size=32, intermediate_size=d_ff // 4, num_hidden_layers=2)
        heads = dict(num_attention_heads=2, num_local_experts=4, vocab_size=50257)
        return transformers.GraniteMoeForCausalLM(
            transformers.GraniteMoeConfig(**sizes, **heads)
        )
    config = transformers.GPT2Config(n_embd=32, n_inner=d_ff, n_layer=3, n_head=2)
    return transformers.GPT2LMHeadModel(config)


def use_tiny_models(monkeypatch, hub, d_ff=64, tokens=16):
    """Random models stand in for the pretrained, with GPT-2's or T5's real tokenizer."""
    tokenizers = {name: _tokenizer(hub(name)) for name in [GPT2, T5]}
    chat = tokenizers["chat"] = copy.deepcopy(tokenizers[GPT2])
    chat.chat_template, chat.pad_token = "{{ messages[0].content }}", chat.eos_token
    stand_ins = {
        "load_pretrained": lambda name, device=None: (
            tiny_model(name, d_ff).to(lab.pick_device(device)).eval()
        ),
        "load_tokenizer": lambda name: (
            tokenizers.get(name) or tokenizers[T5 if "t5" in name else GPT2]
        ),
        "provenance": lambda name: {"text_sha256": ""},
    }
    monkeypatch.setattr(real_model, "PASSAGE_TOKENS", tokens)
    for module in [editable, *map(experiment, PRETRAINED)]:
        for name in stand_ins.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, stand_ins[name])
    editable.load.cache_clear()
