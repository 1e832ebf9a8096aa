"""Stage 4: a site for each FFN, with its widths and the weights that are its own."""

from typing import Any

from torch import nn

from ffn_teach.probes.find.classifying import named_like_ffn
from ffn_teach.probes.find.parts import shape_of, weights_in
from ffn_teach.probes.site import Maps, Mixture, Origin, Site, child_of


def dense_site(
    origin: Origin, name: str, module: nn.Module, maps: Maps, beside: bool = False
) -> Site:
    """``beside`` says that the module holds other FFNs too."""
    alone = not beside and (maps.alone or named_like_ffn(name, module))
    linears = nn.ModuleList(map(module.get_submodule, [*maps.ups, maps.down]))
    *ups, (d_model, d_ff) = map(shape_of, linears)
    kind = "gated" if sum(rows for rows, _ in ups) > d_ff else "plain"
    weights, maps = weights_in(module if alone else linears), maps._replace(alone=alone)
    return Site(name, kind, d_model, d_ff, module, tuple(weights), maps, origin)


def moe_site(
    origin: Origin, name: str, module: nn.Module, mixture: Mixture, top_k: int
) -> Site:
    child = {weight: child_of(path) for path, weight in module.named_parameters()}
    count, d_model = module.get_parameter(mixture.router).shape
    holders, weights = (
        {mixture.path, *map(child_of, mixture.stacks)},
        weights_in(module),
    )
    routed = [p for p in weights if child[p] in holders]
    if not mixture.alone:  # the module is a whole block
        name = f"{name}.{mixture.path}".strip(".")
        weights = routed + [p for p in weights if child[p] == child_of(mixture.router)]
    d_ff = _expert_width(module, mixture, count, d_model)
    routing = mixture, origin, count, top_k, _unused(routed, mixture, count, top_k)
    return Site(name, "moe", d_model, d_ff, module, tuple(weights), *routing)


def _expert_width(module: Any, mixture: Mixture, count: int, d_model: int) -> int:
    if not mixture.stacks:
        return max((site.d_ff for site in mixture.experts), default=None) or module.d_ff
    stack = min(map(module.get_parameter, mixture.stacks), key=nn.Parameter.numel)
    # Experts may work at a narrower width than the tokens', as in Nemotron-H.
    width = d_model if d_model in stack.shape[1:] else stack.shape[-1]
    return stack.numel() // (count * width)


def _unused(routed: list, mixture: Mixture, count: int, top_k: int) -> int | None:
    """The parameters that a token skips; ``None`` if that depends on the token."""
    if top_k < count and len({site.n_params for site in mixture.experts}) > 1:
        return None
    if len(mixture.experts) == count:  # they may share weights
        used = {p for site in mixture.experts[:top_k] for p in site.parameters}
        return sum(p.numel() for p in routed if p not in used)
    return sum(p.numel() for p in routed) * (count - top_k) // count
