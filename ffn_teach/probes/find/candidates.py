"""Stage 1: what the shapes of a module's matrices allow it to be. Nothing is run.

A dense FFN needs a map into a hidden layer, perhaps a gate of the same shape, and a map
back out. A mixture needs E experts, as a list of FFNs or as stacked matrices, and a
router with a row for each.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import permutations

from torch import Tensor, nn

from ffn_teach.probes.parts import Linears, shape_of
from ffn_teach.probes.site import Maps, Mixture, Site, child_of

ATTENTION_NAME = re.compile(r"att(entio)?n", re.I)
ROUTER_NAME = re.compile(r"gat(e|ing)|rout", re.I)
Pairs = list[tuple[str, str]]  # the paths of an up map and of a down map


def own_layer(module: nn.Module, maps: Linears) -> Maps | None:
    """The maps of one of the package's dense layers, which need no trace."""
    ours = type(module).forward.__module__.startswith("ffn_teach.layers")
    ups = tuple(path for path in ["w_1_gate", "w_1", "w_1b"] if hasattr(module, path))
    return Maps(ups, "w_2", own=True) if ours and {*ups, "w_2"} <= maps.keys() else None


def own_mixture(layer: nn.Module, inner: dict[str, Site]) -> Mixture:
    """The parts of an ``MoELayer``, given the FFNs inside it."""
    gate = layer.get_submodule("gate")  # it may have an adapter
    router = next(
        k for k, p in gate.named_parameters("gate") if p.shape == shape_of(gate)
    )
    experts = tuple(site for k, site in inner.items() if child_of(k) == "experts")
    shared = tuple(site for site in inner.values() if site not in experts)
    return Mixture("experts", router, (), experts, shared)


def fits(up: nn.Module, down: nn.Module) -> bool:
    """An up map may hold the gate too, and then has twice the rows."""
    d_model, d_ff = shape_of(down)
    return up is not down and shape_of(up) in [(d_ff, d_model), (2 * d_ff, d_model)]


def fitting_pairs(maps: Linears) -> Pairs:
    # The two halves of BERT's FFN are each two steps down, or three in a wrapper.
    near = [path for path in maps if path.count(".") < 3]
    near = [path for path in near if not ATTENTION_NAME.search(path.rpartition(".")[0])]
    return [(u, d) for u, d in permutations(near, 2) if fits(maps[u], maps[d])]


def resizing(pairs: Pairs, maps: Linears) -> tuple[Pairs, Pairs]:
    """Of the pairs whose up map is declared first, the wide and the narrow."""
    places = {path: place for place, path in enumerate(maps)}
    ordered = [(up, down) for up, down in pairs if places[up] < places[down]]
    growth = {k: shape_of(each)[1] - shape_of(each)[0] for k, each in maps.items()}
    wide = [(up, down) for up, down in ordered if growth[down] > 0]
    return wide, [(up, down) for up, down in ordered if growth[down] < 0]


def mixtures(inner: dict[str, Site], matrices: dict[str, Tensor]) -> Iterator[Mixture]:
    """Each way to read a module's FFNs and other matrices as experts and a router."""
    held_by = Counter(map(child_of, matrices))
    held = Counter(each for path in [*inner, *matrices] for each in _holders(path))
    lists: dict[str, tuple[Site, ...]] = defaultdict(tuple)
    for path, site in inner.items():  # pass over a module that only wraps the FFN
        shared_with_others = (each for each in _holders(path) if held[each] > 1)
        lists[next(shared_with_others, path.rpartition(".")[0])] += (site,)
    near = [k for k, each in matrices.items() if each.ndim == 2 and k.count(".") < 4]
    # Many matrices have one row. Only a name makes that a router of one expert.
    near = [k for k in near if len(matrices[k]) > 1 or ROUTER_NAME.search(child_of(k))]
    shapes = {matrices[path].shape for path in near}
    sets = {shape: [*_expert_sets(lists, matrices, *shape)] for shape in shapes}
    # Attention can hold a matrix of the router's shape, but never holds it alone.
    for router in sorted(near, key=lambda path: held_by[child_of(path)]):
        for holders, stacks, experts in sets[matrices[router].shape]:
            if child_of(router) in holders:
                continue
            others = held_by.keys() - {*holders, child_of(router)}
            alone = all(held_by[child] < 2 for child in others)
            shared = tuple(s for s in inner.values() if alone and s not in experts)
            path = min(holders) if len(holders) == 1 else ""
            yield Mixture(path, router, stacks, experts, shared, alone)


def sizes_of(module: nn.Module, parts: Maps | Mixture) -> tuple[str, int, int, int]:
    """An FFN's kind, ``d_model``, ``d_ff`` and number of experts."""
    if isinstance(parts, Maps):
        *ups, (d_model, d_ff) = (shape_of(module.get_submodule(p)) for p in parts.paths)
        gated = sum(rows for rows, _ in ups) > d_ff
        return "gated" if gated else "plain", d_model, d_ff, 1
    count, d_model = module.get_parameter(parts.router).shape
    if parts.stacks:
        stack = min(map(module.get_parameter, parts.stacks), key=Tensor.numel)
        # Experts may work at a narrower width than the tokens', as in Nemotron-H.
        width = d_model if d_model in stack.shape[1:] else stack.shape[-1]
        return "moe", d_model, stack.numel() // (count * width), count
    widths = [site.d_ff for site in parts.experts] or [vars(module)["d_ff"]]
    return "moe", d_model, max(widths), count


def _holders(path: str) -> list[str]:
    """The paths above this one, the nearest first."""
    return [path.rsplit(".", n + 1)[0] for n in range(path.count("."))]


def _expert_sets(
    lists: dict[str, tuple[Site, ...]],
    matrices: dict[str, Tensor],
    count: int,
    d_model: int,
) -> Iterator[tuple[set[str], tuple[str, ...], tuple[Site, ...]]]:
    """The children that hold ``count`` experts, with their stacks or their sites."""
    stacks = tuple(k for k, p in matrices.items() if _is_stack(k, p, count, d_model))
    if len(stacks) in (2, 3):
        yield {child_of(path) if "." in path else "" for path in stacks}, stacks, ()
        return
    for path, sites in lists.items():
        if path and len(sites) == count:
            yield {child_of(path)}, (), sites


def _is_stack(path: str, weight: Tensor, count: int, d_model: int) -> bool:
    if weight.ndim == 2 and not path.endswith("weight"):  # DBRX: (E · d_ff, d_model)
        d_ff, rest = divmod(len(weight), count)
        return weight.shape[1] == d_model and min(count, d_ff) > 1 and not rest
    return weight.ndim == 3 and len(weight) == count and weight.is_floating_point()
