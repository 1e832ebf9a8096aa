"""Stage 3: what a trace shows each candidate to be: an FFN, something else, or a doubt.

In a dense FFN, one or two maps widen a token, and a last map reads some nonlinear
function of their answers for that token alone. Which function does not matter here.
Names settle only what the wiring cannot: whether two maps with nothing between them
are meant as an FFN, and whether what is not understood is refused.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from torch import nn

from ffn_teach.probes.find.candidates import ATTENTION_NAME, ROUTER_NAME, Pairs, fits
from ffn_teach.probes.find.tracing import Pick, Wiring
from ffn_teach.probes.parts import Linears, shape_of, stated_shape
from ffn_teach.probes.site import UNCALLED, Maps, Mixture, child_of

FFN_NAME = re.compile(
    r"(mlp|ffn|\bff|feed_?forward|moe(block|layer)?|experts?|actdense)$", re.I
)
IN_NORM = re.compile(r"norm(\.|$)")
LISTS = nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict


class Doubt(NamedTuple):
    """Why a module is refused, unless some site turns out to hold all of ``weights``."""

    fault: str
    weights: Collection[object] = (None,)  # which no site holds


def named_like_ffn(name: str, module: nn.Module) -> bool:
    return any(map(FFN_NAME.search, [name, type(module).__name__]))


def wired_ffns(
    name: str, module: nn.Module, maps: Linears, pairs: Pairs, wiring: Wiring
) -> list[Maps]:
    """The pairs, with their gates, that are wired as FFNs."""
    found: list[Maps] = []
    # The widest first: between two FFNs lies what could pass for a narrow one.
    for down in sorted(maps, key=lambda path: -shape_of(maps[path])[1]):
        if not wiring.reads_one_token(down):
            continue
        sources = wiring.sources[down]
        ups = tuple(up for up in maps if up in sources and (up, down) in pairs)
        taken = any({*ups, down} & {*each.ups, each.down} for each in found)
        stream = sources - {"", *maps}  # other FFNs add to what it reads
        if taken or stream or len(ups) not in (1, 2):
            continue
        d_model, d_ff = shape_of(maps[down])
        residual = "" in sources and d_ff == d_model
        gain = d_model >= 16 * d_ff and not _in_an_ffns_place(
            name, module, len(ups) > 1
        )
        meant = d_ff >= d_model and (not name or named_like_ffn(name, module))
        factors = wiring.is_linear(ups, down) and not meant  # as in LoRA
        if not (residual or gain or factors):
            found.append(as_traced(name, module, Maps(ups, down), wiring))
    return found


def as_traced(name: str, module: nn.Module, maps: Maps, wiring: Wiring) -> Maps:
    alone = wiring.alone or named_like_ffn(name, module)
    return maps._replace(alone=alone, leaks=wiring.goes_round(maps.ups, maps.down))


def _in_an_ffns_place(name: str, module: nn.Module, gated: bool) -> bool:
    """Anywhere else, a very narrow pair of maps computes a scale for other values."""
    named = any(map(FFN_NAME.search, [*name.split("."), type(module).__name__]))
    return not IN_NORM.search(name) and (
        not name or named or gated or _is_block(module)
    )


def _is_block(module: nn.Module) -> bool:
    return any(map(ATTENTION_NAME.search, dict(module.named_children())))


def only_pair(module: nn.Module, pairs: Pairs, wiring: Wiring) -> list[Maps]:
    """A block that cannot be run alone, and has one pair beside its attention."""
    if len(pairs) != 1 or not _is_block(module):
        return []
    ((up, down),) = pairs
    untraced = down not in wiring.sources and not wiring.uncalled & {up, down}
    return [Maps((up,), down, alone=False)] if untraced else []


def unwired_pairs(
    module: nn.Module, maps: Linears, wide: Pairs, wiring: Wiring, streams: set[int]
) -> Iterator[Doubt]:
    """Account for maps that widen and narrow, where the trace showed no FFN.

    ``streams`` are the model's token widths. Widening to one makes no hidden layer.
    """
    for down in dict.fromkeys(down for _, down in wide):
        ups = [up for up, other in wide if other == down]
        weights = {p for path in [*ups, down] for p in maps[path].parameters()}
        uncalled = [path for path in [*ups, down] if path in wiring.uncalled]
        names = f"up={ups[-1]!r}, down={down!r}"
        if len(ups) == 2:
            names = f"gate={ups[0]!r}, {names}"
        if len(ups) > 2 or len(wide) > len(ups):  # any advice would be a guess
            names = "its maps' paths as up=, down= and any gate="
        advice = f"If it is an FFN, pass {names}"

        if shape_of(maps[down])[1] in streams:
            continue
        if wiring.mixes_tokens(down):
            if weights == set(module.parameters()):  # else it is attention, or Mamba
                yield Doubt(f"widens and narrows, but mixes tokens. {advice}", weights)
        elif uncalled:
            yield Doubt(UNCALLED.format(uncalled[0]), weights)
        elif down not in wiring.sources:
            fault = f"widens and narrows, but cannot be run alone{wiring.error}"
            yield Doubt(f"{fault}. {advice}", weights)


def fault_in_names(named: Maps, maps: Linears, wiring: Wiring) -> str | None:
    """How the trace contradicts the maps that the reader named, if it does."""
    uncalled = sorted(wiring.uncalled & {*named.paths})
    if uncalled:
        return UNCALLED.format(uncalled[0])
    if not wiring.reads_one_token(named.down):
        return None
    sources = wiring.sources[named.down]
    ups = sorted(up for up in sources if up and fits(maps[up], maps[named.down]))
    if ups != sorted(named.ups):
        return f"does not compute the FFN that was named: {named.down} reads {ups}"
    return None


def fault_in_router(
    name: str, mixture: Mixture, pick: Pick | None, ignore: Sequence[str]
) -> str | None:
    """Why a candidate mixture that failed its trace is refused, if it is."""
    if pick:
        return "picks more experts than it uses. Give its topk the number that it uses"
    router = child_of(mixture.router)
    if len(mixture.experts) < 2 or not ROUTER_NAME.search(router):
        return None
    pattern = re.sub(r"\.\d+\.", ".*.", f"{name}.{router}".lstrip("."))
    return (
        f"has no router that can be read: one linear map, then a topk, max or argmax "
        f"for each token. To watch each expert as an FFN of its own, pass "
        f"ignore={[*ignore, pattern]}"
    )


def doubts_by_lists(module: nn.Module) -> Iterator[Doubt]:
    """A router beside one list for each matrix: no module there is an expert."""
    lists, choices = {}, set[int]()
    for key, child in module.named_children():
        if isinstance(child, LISTS):
            matrices = sum(weight.ndim == 2 for weight in child.parameters())
            lists[key] = len(child) if matrices == len(child) else 0
        elif ROUTER_NAME.search(key):
            choices.update(stated_shape(child)[:1])
    keys = [key for key, count in lists.items() if count in choices]
    if len(keys) > 1:
        yield Doubt(
            f"keeps its {lists[keys[0]]} experts as a list for each matrix "
            f"({', '.join(keys)}), so no module is one expert. Put each expert's "
            f"maps in a module of its own, and those modules in one nn.ModuleList"
        )


def doubts_by_name(name: str, module: nn.Module, maps: Linears) -> Iterator[Doubt]:
    """A module that is called an FFN must be explained by some site."""
    named = named_like_ffn(name, module)
    if named and not IN_NORM.search(name) and not _projects(module, maps):
        held = module.named_parameters()
        matrices = [p for k, p in held if p.ndim > 1 and not IN_NORM.search(k)]
        yield Doubt("is not wired as an FFN is", matrices)
    if named or type(module).forward.__module__.startswith("ffn_teach.fast"):
        buffers = [b for b in module.buffers(recurse=False) if b.ndim == 2]
        if sum(each.is_floating_point() for each in buffers) > 1:
            fault = "keeps its matrices as buffers. Probe the FFN that it was made from"
            yield Doubt(fault, buffers)


def is_quantised(linear: nn.Module) -> bool:
    return not any(p.ndim > 1 and p.is_floating_point() for p in linear.parameters())


def _projects(module: nn.Module, maps: Linears) -> bool:
    """Whether it ends at another width, as a vision tower's end does."""
    shapes = [shape_of(each) for k, each in maps.items() if not IN_NORM.search(k)]
    stacked = any(p.ndim > 2 for p in module.parameters())
    return bool(shapes) and not stacked and shapes[0][1] != shapes[-1][0]
