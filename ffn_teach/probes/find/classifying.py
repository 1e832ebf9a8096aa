"""Stage 3: what a trace shows each candidate to be: an FFN, something else, or a doubt.

In a dense FFN, one or two maps widen a token, and a last map reads some nonlinear
function of their answers for that token alone. Which function does not matter here.
Names settle only what the wiring cannot: whether two maps with nothing between them
are meant as an FFN, and whether what is not understood is refused.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from ffn_teach.probes.find.candidates import ATTENTION_NAME, Pairs, fits
from ffn_teach.probes.find.parts import Linears, shape_of
from ffn_teach.probes.find.tracing import Pick, Wiring
from ffn_teach.probes.site import UNCALLED, Maps, Mixture, child_of

FFN_NAME = re.compile(r"(mlp|ffn|\bff|feed_?forward|moe(block|layer)?|experts?)$", re.I)
ROUTER_NAME = re.compile(r"gat(e|ing)|rout", re.I)


class Doubt(NamedTuple):
    """Why a module is refused, unless some site turns out to hold all of ``weights``."""

    fault: str
    weights: Collection[object]


@dataclass
class Verdict:
    ffns: list[Maps] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    mixes_tokens: bool = False  # it is attention, or Mamba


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
        gain = name and _is_gain(d_model, d_ff)
        meant = d_ff >= d_model and (not name or named_like_ffn(name, module))
        factors = wiring.is_linear(ups, down) and not meant  # as in LoRA
        if not (residual or gain or factors):
            found.append(Maps(ups, down, wiring.alone))
    return found


def unwired_pairs(
    module: nn.Module, maps: Linears, wide: Pairs, wiring: Wiring, streams: set[int]
) -> Verdict:
    """Account for maps that widen and narrow, where the trace showed no FFN.

    ``streams`` are the model's token widths. Widening to one makes no hidden layer.
    """
    verdict = Verdict()
    block = any(map(ATTENTION_NAME.search, dict(module.named_children())))
    for down in dict.fromkeys(down for _, down in wide):
        ups = tuple(up for up, other in wide if other == down)
        weights = {p for path in [*ups, down] for p in maps[path].parameters()}
        mixes, hidden = (
            wiring.mixes_tokens(down),
            shape_of(maps[down])[1] not in streams,
        )
        uncalled = [path for path in [*ups, down] if path in wiring.uncalled]
        if uncalled and hidden and not mixes:
            verdict.doubts.append(Doubt(UNCALLED.format(uncalled[0]), weights))
        elif block and down not in wiring.sources and len(wide) == 1:  # its only FFN
            verdict.ffns.append(Maps(ups, down, alone=False, traced=False))
        elif mixes and weights < set(module.parameters()):
            verdict.mixes_tokens = True
        elif hidden and not wiring.reads_one_token(down):
            verdict.doubts.append(Doubt(_ask_for_names(ups, down, wiring), weights))
    return verdict


def _ask_for_names(ups: tuple[str, ...], down: str, wiring: Wiring) -> str:
    fault = "mixes tokens" if wiring.mixes_tokens(down) else "cannot be run alone"
    if wiring.error and not wiring.mixes_tokens(down):
        fault += f" ({type(wiring.error).__name__}: {wiring.error!s:.200})"
    names = f"up={ups[-1]!r}, down={down!r}"
    if len(ups) > 1:
        names = f"gate={ups[0]!r}, {names}"
    return f"widens and narrows, but {fault}. If it is an FFN, pass {names}"


def fault_in_names(named: Maps, maps: Linears, wiring: Wiring) -> str | None:
    """How the trace contradicts the maps that the reader named, if it does."""
    if uncalled := sorted(wiring.uncalled & {*named.ups, named.down}):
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
    if not (mixture.experts and ROUTER_NAME.search(router)):
        return None
    pattern = re.sub(r"\.\d+\.", ".*.", f"{name}.{router}".lstrip("."))
    return (
        f"has no router that can be read: one linear map, then a topk, max or argmax "
        f"for each token. To watch each expert as an FFN of its own, pass "
        f"ignore={[*ignore, pattern]}"
    )


def doubts_by_name(name: str, module: nn.Module, maps: Linears) -> Iterator[Doubt]:
    """A module that is called an FFN must be explained by some site."""
    named = named_like_ffn(name, module)
    if named and not _has_other_job(module, maps):
        matrices = [p for p in module.parameters() if p.ndim > 1]
        yield Doubt("is not wired as an FFN is", matrices)
    if named or type(module).forward.__module__.startswith("ffn_teach.fast"):
        buffers = [b for b in module.buffers(recurse=False) if b.ndim == 2]
        if sum(each.is_floating_point() for each in buffers) > 1:
            fault = "keeps its matrices as buffers. Probe the FFN that it was made from"
            yield Doubt(fault, buffers)


def is_quantised(linear: nn.Module) -> bool:
    return not any(p.ndim > 1 and p.is_floating_point() for p in linear.parameters())


def _has_other_job(module: nn.Module, maps: Linears) -> bool:
    """Whether it projects to another width, as a vision tower's end does, or is a gain."""
    if not maps or any(p.ndim > 2 for p in module.parameters()):
        return False
    shapes = [*map(shape_of, maps.values())]
    return shapes[0][1] != shapes[-1][0] or _is_gain(*shapes[-1])


def _is_gain(d_model: int, d_ff: int) -> bool:
    return d_model >= 16 * d_ff  # so narrow a pair computes a scale for other values
