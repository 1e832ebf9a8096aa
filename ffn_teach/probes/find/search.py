"""Taking each module of a model through the stages, from the leaves up.

So the smallest module that holds an FFN claims it, and its parents see only the rest.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from torch import nn

from ffn_teach.layers import MoELayer
from ffn_teach.probes.find import candidates, classifying
from ffn_teach.probes.find.classifying import Doubt
from ffn_teach.probes.find.tracing import Tracer
from ffn_teach.probes.parts import Linears, stated_shape
from ffn_teach.probes.site import Maps, Mixture, Site, child_of, shapes_of, weights_of

IN_ATTENTION = re.compile(r"att(entio)?n(\.[a-z_]+)*$", re.I)


class UnknownFFNError(ValueError):
    """A module looks like an FFN, but its parts cannot be told from its structure."""

    paths: Sequence[str] = ()  # of every module at fault


class Search:
    """One search of one model. ``named`` holds the maps that the reader named."""

    def __init__(
        self, model: nn.Module, named: Maps | None, ignore: Sequence[str]
    ) -> None:
        self.model, self.tracer = model, Tracer()
        self.paths: dict[nn.Module, list[str]] = defaultdict(list)
        for path, part in model.named_modules(remove_duplicate=False):
            self.paths[part].append(path)
        self.named, self.ignore, self.found_named = named, ignore, False
        self.seen: set[nn.Module] = set()
        self.taken: set[object] = set()  # the weights that need no more explaining
        self.streams: set[int] = set()  # the d_model of each site
        self.doubts: list[tuple[str, nn.Module, Doubt]] = []

    def run(self) -> list[Site]:
        # Some configs turn a shared expert off by giving it a width of 0.
        self.taken.update(p for p in self.model.parameters() if not p.numel())
        sites = self.visit("", self.model)
        if self.named and not self.found_named:
            raise ValueError(f"no module holds linear maps at {[*self.named.paths]}")
        self.refuse_doubts()
        return sites

    def visit(self, name: str, module: nn.Module) -> list[Site]:
        """The sites in and below one module."""
        if module in self.seen:
            return []
        self.seen.add(module)
        if any(fnmatchcase(name, pattern) for pattern in self.ignore):
            self.taken.update(module.parameters())
            return []
        if not stated_shape(module) and self.tracer.is_map(module):
            return []  # what is inside a map's wrapper is part of that map
        prefix, maps = f"{name}." if name else "", self.tracer.maps_in(module)
        own = candidates.own_layer(module, maps)
        if own:
            return [self.claim(name, module, own)]

        self.doubt(name, module, classifying.doubts_by_lists(module))
        sites = self.named_ffn(name, module, maps)
        for key, child in module.named_children():
            sites += self.visit(prefix + key, child)
        inner = {s.name.removeprefix(prefix): s for s in sites if s.kind != "moe"}
        for moe in self.mixture(name, module, inner):  # it absorbs experts
            within = set(moe.parameters)
            sites = [s for s in sites if not within.issuperset(s.parameters)] + [moe]
        if not isinstance(module, nn.ModuleList | nn.ModuleDict):  # these cannot be run
            free = {
                k: m for k, m in maps.items() if self.taken.isdisjoint(m.parameters())
            }
            sites += self.dense_ffns(name, module, free, bool(sites))
        self.doubt(name, module, classifying.doubts_by_name(name, module, maps))
        return sites

    def dense_ffns(
        self, name: str, module: nn.Module, maps: Linears, beside: bool
    ) -> list[Site]:
        """``beside`` says that other FFNs were already found in this module."""
        pairs = candidates.fitting_pairs(maps)
        wide, narrow = candidates.resizing(pairs, maps)
        pairs = wide if beside else pairs
        # A pair within one child was traced with that child.
        if all(child_of(u) == child_of(d) for u, d in pairs):
            return []

        wiring = self.tracer.wiring(module, maps, pairs)

        ffns = classifying.wired_ffns(name, module, maps, pairs, wiring)
        if not (ffns or beside):
            ffns = classifying.only_pair(module, wide or narrow, wiring)
        if not (ffns or beside):
            doubts = classifying.unwired_pairs(module, maps, wide, wiring, self.streams)
            self.doubt(name, module, doubts)

        sites, sole = [], len(ffns) == 1
        for each in ffns:
            path = name if sole else f"{name}.{each.ups[0]}".lstrip(".")
            each = each._replace(alone=each.alone and sole and not beside)
            sites.append(self.claim(path, module, each))
        return sites

    def mixture(
        self, name: str, module: nn.Module, inner: dict[str, Site]
    ) -> list[Site]:
        if isinstance(module, MoELayer):
            mixture = candidates.own_mixture(module, inner)
            return [self.claim(name, module, mixture, module.top_k)]
        held = module.named_parameters()
        free: dict = {k: p for k, p in held if p.ndim > 1 and p not in self.taken}
        for mixture in candidates.mixtures(inner, free):
            pick = self.tracer.pick(module, mixture)
            if pick and pick.all_used:
                path = name if mixture.alone else f"{name}.{mixture.path}".strip(".")
                return [self.claim(path, module, mixture, pick.top_k)]
            fault = classifying.fault_in_router(name, mixture, pick, self.ignore)
            if fault:
                self.doubt(name, module, [Doubt(fault, [free[mixture.router]])])
        return []

    def named_ffn(self, name: str, module: nn.Module, maps: Linears) -> list[Site]:
        named = self.named
        if not named or not {*named.paths} <= maps.keys():
            return []
        self.found_named, pairs = True, [(up, named.down) for up in named.ups]
        if not all(candidates.fits(maps[up], maps[down]) for up, down in pairs):
            raise _refusal(name, module, "has maps whose shapes make no FFN as named")
        wiring = self.tracer.wiring(module, maps, pairs)
        fault = classifying.fault_in_names(named, maps, wiring)
        if fault:
            raise _refusal(name, module, fault)
        named = classifying.as_traced(name, module, named, wiring)
        return [self.claim(name, module, named)]

    def claim(
        self, name: str, module: nn.Module, parts: Maps | Mixture, top_k: int = 1
    ) -> Site:
        """The site of an FFN that has been understood."""
        kind, d_model, d_ff, count = candidates.sizes_of(module, parts)
        weights = weights_of(module, parts)
        found = parts, self.model, self.paths[module], shapes_of(weights)
        held = tuple(weights.values())
        self.taken.update(held)
        self.streams.add(d_model)
        down = parts.down if isinstance(parts, Maps) else ""
        if classifying.is_quantised(module.get_submodule(down)):
            fault = "is quantised, so it cannot be counted. Load it unquantised"
            self.doubt(name, module, [Doubt(fault)])
        return Site(name, kind, d_model, d_ff, module, held, *found, count, top_k)

    def doubt(self, name: str, module: nn.Module, doubts: Iterable[Doubt]) -> None:
        self.doubts += [(name, module, each) for each in doubts]

    def refuse_doubts(self) -> None:
        """Raise for the first doubt that no site settled, and list all for ``ignore``."""
        faults: dict[str, tuple[nn.Module, str]] = {}
        for name, module, (fault, weights) in self.doubts:
            attention = any(map(IN_ATTENTION.search, [name, type(module).__name__]))
            if not (attention or self.taken.issuperset(weights)):
                inside = set(module.modules())
                faults = {k: f for k, f in faults.items() if f[0] not in inside}
                faults[name] = module, fault
                self.taken.update(module.parameters())  # its parents are not at fault
        for name, (module, fault) in faults.items():
            if name:
                fault += f". To leave it out, pass ignore={[*self.ignore, *faults]}"
            error = _refusal(name, module, fault)
            error.paths = list(faults)
            raise error


def _refusal(name: str, module: nn.Module, fault: str) -> UnknownFFNError:
    return UnknownFFNError(f"{name or 'The model'} ({type(module).__name__}) {fault}.")
