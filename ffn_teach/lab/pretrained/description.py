"""What a model's FFNs are, in the words and numbers of a table of models."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ffn_teach._checks import check_options
from ffn_teach.lab.pretrained.architecture import load_architecture
from ffn_teach.lab.pretrained.config import unknown_fields
from ffn_teach.probes import Site, UnknownFFNError, count_parameters, find_ffns
from ffn_teach.probes.state import Overhear

# The first pattern that fits gives the name.
ACTIVATIONS = {
    "relu_?(2|squared)": "ReLU²",
    "gelu": "GELU",
    "silu|swish": "SiLU",
    "relu": "ReLU",
}
OF_FFNS = ["layers", "moe_layers", "d_model", "d_ff", "dense_d_ff", "gated", "experts"]
OF_FFNS += ["activation", "top_k", "shared", "router"]
OF_FFNS += ["active", "in_ffns", "in_experts"]


def describe_architecture(
    source: str | os.PathLike[str] | Mapping[str, Any] | Any, **naming: Any
) -> dict[str, Any]:
    """Count a language model from its config alone, and describe its largest FFN.

    Args:
        source: Whatever :func:`load_architecture` takes.
        naming: Passed to :func:`~ffn_teach.probes.find_ffns`, for an unusual model.

    Returns:
        A dictionary. ``layers`` counts the FFNs and ``moe_layers`` the mixtures among
        them. ``d_model``, ``d_ff``, ``gated``, ``activation``, ``experts``, ``top_k``
        and ``router`` are the largest one's, and ``shared`` is the size of its shared
        experts, in routed experts. ``dense_d_ff`` is the width of the dense FFNs, or 0
        if there are none. These count parameters: ``parameters`` (all that are
        stored), ``in_towers`` (those outside the language model, such as a vision
        tower's, which every other entry leaves out), ``active`` (all but the experts
        that a token skips), ``in_ffns``, ``in_experts`` (the routed ones),
        ``in_embeddings`` (with the output matrix) and ``in_lookup`` (the tables of
        which a token reads only a row).

        ``unread`` lists any FFNs that cannot be read. If there are some, or the model
        has no FFN, the entries that depend on its FFNs are ``None``.
        ``unknown_fields`` lists the config's fields that its family does not declare,
        as one may be a misspelt size.
    """
    check_options(naming, find_ffns)
    model = load_architecture(source)
    return describe(model, *read_ffns(model, **naming))


def towers_of(model: Any) -> dict[str, nn.Module]:
    """The largest modules that lie outside the language model, by their paths."""
    configs = [model.config, getattr(model.config, "encoder", None) or model.config]
    kinds = tuple(type(each.get_text_config()) for each in configs)
    parts = [m for m in model.modules() if isinstance(getattr(m, "config", 0), kinds)]
    inside = nn.ModuleList([*(parts or [model]), model.get_output_embeddings()])
    own = set(inside.parameters())

    def outside(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for key, child in module.named_children():
            weights = set(child.parameters())
            if weights - own and weights & own:
                yield from outside(child, f"{prefix}{key}.")
            elif weights - own:
                yield prefix + key, child

    return dict(outside(model, ""))


def read_ffns(model: Any, **naming: Any) -> tuple[list[Site], list[str]]:
    """The language model's FFNs; or none, and the paths of those that cannot be read."""
    steering, ignore = bool(naming), naming.pop("ignore", [])
    ignore = [*towers_of(model), *([ignore] if isinstance(ignore, str) else ignore)]
    try:
        return find_ffns(model, ignore=ignore, **naming), []
    except UnknownFFNError as error:
        if steering:  # a reader who names modules needs to know what is wrong
            raise
        return [], list(error.paths)


def describe(model: Any, sites: list[Site], unread: list[str]) -> dict[str, Any]:
    towers = nn.ModuleList(towers_of(model).values())
    total, in_towers = count_parameters(model), count_parameters(towers)
    parts = set(model.modules()) - set(towers.modules())
    tables = {part.weight for part in parts if isinstance(part, nn.Embedding)}
    head = model.get_output_embeddings()
    output = set() if head is None else set(head.parameters())
    of_ffns = dict.fromkeys(OF_FFNS)
    if sites:
        of_ffns = _of_ffns(sites, model.config.get_text_config(), total - in_towers)
    return of_ffns | {
        "parameters": total,
        "in_towers": in_towers,
        "in_embeddings": sum(weight.numel() for weight in tables | output),
        "in_lookup": sum(weight.numel() for weight in tables - output),
        "unread": unread,
        "unknown_fields": sorted(set(unknown_fields(model.config))),
    }


def _of_ffns(sites: list[Site], config: Any, parameters: int) -> dict[str, Any]:
    mixtures = [site for site in sites if site.kind == "moe"]
    main = max(reversed(sites), key=lambda site: site.n_params)
    moe = main.kind == "moe"
    expert = main.routed // main.num_experts if moe else main.n_params
    shared = sum(each.n_params for each in main.mixture.shared) if moe else 0
    return {
        "layers": len(sites),
        "moe_layers": len(mixtures),
        "d_model": main.d_model,
        "d_ff": main.d_ff,
        "dense_d_ff": max((s.d_ff for s in sites if s.kind != "moe"), default=0),
        "gated": expert > 2.5 * main.d_model * main.d_ff,  # three matrices, not two
        "activation": _activation(main, config),
        "experts": main.num_experts,
        "top_k": main.top_k,
        "shared": round(shared / expert),
        "router": _router(main, config) if moe else "",
        "active": parameters - sum(s.n_params - s.active_params for s in sites),
        "in_ffns": sum(site.n_params for site in sites),
        "in_experts": sum(site.routed for site in mixtures),
    }


def _activation(site: Site, config: Any) -> str:
    fields = config.to_dict()
    names = [type(part).__name__ for part in site.module.modules()]
    stated = [str(value) for key, value in fields.items() if "act" in key]
    for words in [names, stated]:  # the config may hold a field that is never read
        for pattern, name in ACTIVATIONS.items():
            if re.search(pattern, " ".join(words), re.I):
                return f"clamped {name}" if fields.get("swiglu_limit") else name
    return "other"


def _router(site: Site, config: Any) -> str:
    """The function that turns its logits into scores, and what else sways the pick."""
    heard = []

    def hear(name: str, call: Callable, args: tuple) -> Any:
        scores = name in ("softmax", "sigmoid", "softplus")
        if scores and args[0].shape[-1] in (site.num_experts, site.top_k):
            heard.append(name)
        return call(*args)

    x = torch.empty(1, 1, site.d_model, device="meta", dtype=site.parameters[0].dtype)
    # Without weights the router runs, but sending tokens to the experts may not.
    with suppress(RuntimeError, TypeError, ValueError, AttributeError), Overhear(hear):
        site.module(x)
    biased = any(b.shape == (site.num_experts,) for b in site.module.buffers())
    groups, kept = (getattr(config, key, 1) or 1 for key in ["n_group", "topk_group"])
    extras = [
        word for word, has in [("bias", biased), ("groups", kept < groups)] if has
    ]
    return ", ".join([heard[0] if heard else "other", *extras])
