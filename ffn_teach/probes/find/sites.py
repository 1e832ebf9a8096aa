"""Stage 4: a site for each FFN, with its widths and the weights that are its own."""

from torch import nn

from ffn_teach.layers import MoELayer
from ffn_teach.probes.find.parts import norms_in, shape_of
from ffn_teach.probes.site import Maps, Mixture, Origin, Site, child_of, weights_of


def dense_site(origin: Origin, name: str, module: nn.Module, maps: Maps) -> Site:
    *ups, (d_model, d_ff) = (shape_of(module.get_submodule(p)) for p in maps.paths)
    kind = "gated" if sum(rows for rows, _ in ups) > d_ff else "plain"
    weights = tuple(_without_norms(module, maps).values())
    return Site(name, kind, d_model, d_ff, module, weights, maps, origin)


def moe_site(
    origin: Origin, name: str, module: nn.Module, mixture: Mixture, top_k: int
) -> Site:
    count, d_model = module.get_parameter(mixture.router).shape
    holders = {mixture.path, *map(child_of, mixture.stacks)}
    held = _without_norms(module, mixture)
    routed = [weight for path, weight in held.items() if child_of(path) in holders]
    if not mixture.alone:  # the module is a whole block
        name = f"{name}.{mixture.path}".strip(".")
    d_ff = _expert_width(module, mixture, count, d_model)
    routing = mixture, origin, count, top_k, _unused(routed, mixture, count, top_k)
    return Site(name, "moe", d_model, d_ff, module, tuple(held.values()), *routing)


def _without_norms(module: nn.Module, parts: Maps | Mixture) -> dict[str, nn.Parameter]:
    in_norms = {weight for norm in norms_in(module) for weight in norm.parameters()}
    return {k: p for k, p in weights_of(module, parts).items() if p not in in_norms}


def _expert_width(module: nn.Module, mixture: Mixture, count: int, d_model: int) -> int:
    if isinstance(module, MoELayer) and not mixture.experts:
        return module.d_ff
    if mixture.experts:
        return max(site.d_ff for site in mixture.experts)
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
