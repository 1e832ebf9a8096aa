"""How much longer each probe takes at ten times the tokens, layers or text."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks.report import table
from ffn_teach import probes, surgery
from ffn_teach.fast import race
from ffn_teach.lab import TextTask, describe_architecture, reference_text

TEXTS, LENGTH, LAYERS, CHARACTERS = 96, 32, 2, 500_000
SIZES = dict(hidden_size=32, intermediate_size=64, vocab_size=64, use_cache=False)
SIZES |= dict(num_attention_heads=2, num_key_value_heads=2)
Jobs = dict[str, Callable[[], object]]


def model_of(family: str, layers: int, device: torch.device) -> Any:
    config = transformers.AutoConfig.for_model(
        family, num_hidden_layers=layers, **SIZES
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def on_tokens(model: Any, texts: int) -> Jobs:
    """The work that runs a batch. More texts, not longer ones: attention is quadratic."""
    ids = torch.randint(64, (texts, LENGTH), device=model.device)
    lengths = torch.randint(LENGTH // 2, LENGTH + 1, (texts, 1), device=model.device)
    mask = torch.arange(LENGTH, device=model.device) < lengths
    batch = {"input_ids": ids, "attention_mask": mask}
    site = probes.find_ffns(model)[-1]
    expert = 0 if site.kind == "moe" else None

    @torch.no_grad()
    def forward() -> object:
        return model(**batch)

    def inside(change: AbstractContextManager) -> object:
        with change:
            return forward()

    jobs: Jobs = {
        "the model alone": forward,
        "activation_stats": partial(probes.activation_stats, model, batch),
        "hidden_values": partial(probes.hidden_values, model, batch),
        "top_contexts": partial(
            probes.top_contexts, model, site, 0, batch, expert=expert
        ),
        "keep_top_k": lambda: inside(probes.keep_top_k(model, 4)),
        "gradient_norms": partial(
            probes.gradient_norms, model, lambda: model(**batch).logits.sum()
        ),
        "trace_shapes": partial(probes.trace_shapes, model, **batch),
        "count_flops": partial(probes.count_flops, model, **batch),
        "saved_bytes": partial(probes.saved_bytes, model, ids),
        "peak_bytes": partial(probes.peak_bytes, forward),
        "prune_model, of a copy": lambda: surgery.prune_model(
            copy.deepcopy(model), batch
        ),
    }
    if site.kind == "moe":
        jobs["expert_load"] = partial(probes.expert_load, model, batch)
        jobs["chosen_experts"] = partial(probes.chosen_experts, model, batch)
    else:
        jobs["set_unit"] = lambda: inside(probes.set_unit(site, 0, 1.0, position=0))
    return jobs


def on_layers(model: Any) -> Jobs:
    """The work that takes no batch."""
    sites = probes.find_ffns(model)
    expert = 0 if sites[0].kind == "moe" else None
    ffns = nn.Sequential(*(site.module for site in sites))
    return {
        "find_ffns": partial(probes.find_ffns, model),
        "extract, of every FFN": lambda: [probes.extract(site) for site in sites],
        "written_tokens": partial(
            probes.written_tokens, model, sites[0], 0, expert=expert
        ),
        "count_parameters": partial(probes.count_parameters, model),
        "diagnose, of the FFNs in a row": partial(probes.diagnose, ffns, 32),
        "to_transformers": partial(surgery.to_transformers, model),
        "describe_architecture": partial(describe_architecture, model.config.to_dict()),
    }


def growth(device: torch.device, rounds: int) -> None:
    rounds = min(rounds, 3)  # there are over a hundred things to time

    def times_as_long(*sizes: Callable[[], object]) -> list[str]:
        runners = {str(place): run for place, run in enumerate(sizes)}
        first, *others = race(runners, rounds=rounds).values()
        return [str(first), *(f"{each.median / first.median:.1f}" for each in others)]

    for family in ["llama", "mixtral"]:
        small, deep = (model_of(family, n, device) for n in [LAYERS, 10 * LAYERS])
        cases = (
            on_tokens(small, TEXTS),
            on_tokens(deep, TEXTS),
            on_tokens(small, 10 * TEXTS),
        )
        rows = [
            [name, *times_as_long(*(jobs[name] for jobs in cases))] for name in cases[0]
        ]
        few, many = on_layers(small), on_layers(deep)
        rows += [[name, *times_as_long(few[name], many[name]), ""] for name in few]
        table(
            f"Growth of the probes, from a {family} of {LAYERS} layers on "
            f"{TEXTS * LENGTH:,} tokens ({rounds} rounds)",
            ["work", "time", "× at 10 times the layers", "× at 10 times the tokens"],
            rows,
        )

    passage = " ".join(reference_text().split())  # numbered, as repeats are dropped
    copies = range(1 + 10 * CHARACTERS // len(passage))
    text = "\n\n".join(f"{number}. {passage}" for number in copies)
    tasks = (partial(TextTask, text[:n]) for n in [CHARACTERS, 10 * CHARACTERS])
    table(
        f"Growth of TextTask, from {CHARACTERS:,} characters ({rounds} rounds)",
        ["work", "time", "× at 10 times the text"],
        [["TextTask", *times_as_long(*tasks)]],
    )
