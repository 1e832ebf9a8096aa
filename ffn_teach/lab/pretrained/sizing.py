"""A model's sizes as a short text, for ``python -m ffn_teach MODEL``."""

import os
from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.lab.pretrained.architecture import load_architecture
from ffn_teach.lab.pretrained.description import describe, read_ffns, towers_of
from ffn_teach.probes import Site, count_parameters
from ffn_teach.probes.site import first_few
from ffn_teach.probes.state import experts_in_turn, observing

NOTE = """\
FLOPs are two for each active weight that a token multiplies by,
each time that it does. Not counted: attention's scores, and its
cache of keys and values. Both grow with the length of the text."""


def size_report(source: str | os.PathLike[str]) -> str:
    model = load_architecture(source)
    sites, unread = read_ffns(model)
    counts, shapes = describe(model, sites, unread), Counter(map(_shape, sites))
    total, lookup = counts["parameters"], counts["in_lookup"]
    towers = towers_of(model).items()
    sizes = [f"{_bytes(total * bits / 8)} at {bits} bits" for bits in [32, 16, 8, 4]]
    rows = {
        "model": [type(model).__name__],
        "FFNs": [f"{times} x {shape}" for shape, times in shapes.items()] or ["none"],
        "parameters": [f"{total:,}"],
        "lookup tables": [f"{lookup:,}, read a row at a time"] if lookup else [],
        "also stored": [f"{count_parameters(its):,} in {name}" for name, its in towers],
        "weight bytes": [", ".join(sizes)],
        "unknown fields": counts["unknown_fields"],
    }
    if sites:
        ffns = counts["in_ffns"]
        rows["parameters"][0] += f", of which {ffns:,} ({ffns / total:.1%}) in FFNs"
        rows |= _for_a_token(model, sites, counts)
    elif unread:
        rows["FFNs"] = [f"cannot be read: {first_few(unread)}"]
        rows["not counted"] = ["the FFNs' share, the active parameters and the FLOPs"]
    lines = [
        f"{'' if n else name:<16}{value}"
        for name, values in rows.items()
        for n, value in enumerate(values)
    ]
    return "\n".join([*lines, "", NOTE])


def _for_a_token(model: Any, sites: list[Site], counts: dict) -> dict[str, list[str]]:
    uses = _uses(model)
    by_times: Counter[int] = Counter()
    for weight, times in uses.items():
        by_times[times] += weight.numel()
    weights = counts["active"] - counts["in_lookup"]
    weights += sum((times - 1) * size for times, size in by_times.items())
    used = in_ffns = 0
    for site in sites:
        times = max(1, *(uses[weight] for weight in site.parameters))
        used, in_ffns = used + site.active_params, in_ffns + times * site.active_params
        weights -= (times - 1) * (site.n_params - site.active_params)  # skipped again
    again = [f"{size:,} parameters, {n} times" for n, size in by_times.items() if n > 1]
    unknown = ["taken to be none: the model did not run without weights"]
    return {
        "active": [f"{counts['active']:,} for a token, of which {used:,} in FFNs"],
        "run again": again if uses else unknown,
        "FLOPs a token": [f"{2 * weights:,}, of which {2 * in_ffns:,} in FFNs"],
    }


def _uses(model: Any) -> Counter[Tensor]:
    """How often one token meets each weight, as ALBERT's meets its one block 12 times."""
    uses: Counter[Tensor] = Counter()
    token = torch.zeros(1, 1, dtype=torch.long, device="meta")
    more = {"decoder_input_ids": token} if model.config.is_encoder_decoder else {}

    def count(part: nn.Module, _: tuple) -> None:
        if not isinstance(part, nn.Embedding):
            uses.update(part.parameters(recurse=False))

    with observing(model), experts_in_turn(model, "batched_mm"), ExitStack() as hooks:
        for part in model.modules():
            hooks.enter_context(part.register_forward_pre_hook(count))
        try:
            model(input_ids=token, **more)
        except (RuntimeError, ValueError, TypeError, AttributeError, LookupError):
            uses.clear()  # it needs real values, or it reads no text
    return uses


def _shape(site: Site) -> str:
    widths = f"{site.d_model} -> {site.d_ff} -> {site.d_model}"
    if site.kind != "moe":
        return f"{site.kind}, {widths}"
    shared = sum(each.d_ff for each in site.mixture.shared)
    extra = f", and a shared expert {shared} wide" if shared else ""
    return f"MoE, top-{site.top_k} of {site.num_experts} experts, each {widths}{extra}"


def _bytes(count: float) -> str:
    units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
    size, unit = next((each for each in units if count >= each[0]), (1, "bytes"))
    return f"{count / size:.1f} {unit}"
