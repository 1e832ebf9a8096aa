"""Translating a site into one of our layers.

The shapes allow a few readings of a site: which half of a matrix is the gate, which
activation it has, how the router scores. One is accepted only if it gives the
original's own output on a sample.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import permutations, product
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach import layers
from ffn_teach.layers.activations import ACTIVATIONS
from ffn_teach.probes.choices import Choices
from ffn_teach.probes.find.dry_run import attempt, cpu_copy, noise, same, try_run
from ffn_teach.probes.parts import features_last
from ffn_teach.probes.site import Site, check_current, first_few, title
from ffn_teach.probes.state import copy_without_hooks

Matrices = dict[str, tuple[Tensor, Tensor | None]]  # (outputs, inputs), and the bias
ALL = slice(None)


def extract(site: Site) -> nn.Module:
    """The site's function as one of our layers, in eval mode, with its own weights.

    The residual connection and the norms around the FFN are not part of it. The layer
    has the original's device and dtype, and is checked against it on a sample. One that
    is translated from other code can be trained, even if the original is frozen.

    Raises:
        ValueError: If none of our layers computes the same. It names what differs.
    """
    view = view_of(site)
    copies = {
        id(p): nn.Parameter(
            p.data.clone(memory_format=torch.contiguous_format), p.requires_grad
        )
        for p in view.parameters()
    }
    layer = copy_without_hooks(view, copies).eval()
    # In half precision, T5 keeps w_2 alone in float32.
    dtype = reduce(torch.promote_types, (p.dtype for p in site.parameters))
    return layer if view is site.module else layer.to(site.parameters[0].device, dtype)


def view_of(site: Site) -> nn.Module:
    """What :func:`extract` copies. Its weights are views of the site's own."""
    check_current(site)
    if any(parameter.is_meta for parameter in site.parameters):
        raise _differs(site, "its weights are on the meta device, or offloaded to disk")
    if isinstance(site.module, layers.MoELayer) or (
        site.kind != "moe" and site.maps.own
    ):
        return site.module
    if any("lora_" in name for name, _ in site.module.named_parameters()):
        raise _differs(site, "it has LoRA adapters. Call merge_and_unload() first")
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return _mixture(site) if site.kind == "moe" else _dense(site)


def _differs(site: Site, what: str) -> ValueError:
    return ValueError(f"{title(site)} can be watched but not rebuilt: {what}.")


def _sample(tokens: int, width: int) -> Tensor:
    """Small tokens tell the two GELUs apart, and large ones reveal a clamp."""
    scales = torch.logspace(-0.3, 2.3, tokens, dtype=torch.float32, device="cpu")
    return scales[None, :, None] * noise(1, tokens, width, seed=0)


def _agree(a: Tensor | None, b: Tensor | None) -> bool:
    """Piece by piece, so that the large tokens cannot hide the small ones."""
    if a is None or b is None or a.numel() != b.numel():
        return False
    pieces = zip(a.flatten().chunk(16), b.flatten().chunk(16), strict=True)
    return all(same(*pair, tolerance=2e-5) for pair in pieces)


def _dense(site: Site) -> nn.Module:
    maps = site.maps
    ups, down, alone, activation = maps.ups, maps.down, maps.alone, maps.activation
    copy, x, seen = cpu_copy(site.module, {}, real=True), _sample(32, site.d_model), []
    extra, mine = [], set(site.parameters)
    for seed, (name, each) in enumerate(copy.named_parameters()):
        if alone and name.rpartition(".")[0] not in [*ups, down]:
            extra.append(name)
        if not alone and site.module.get_parameter(name) not in mine:
            each.zero_()  # of the rest of a block, only the residual remains
        elif each.ndim < 2 or not each.any():  # a 1 or a 0 would hide a part
            each.add_(noise(*each.shape, seed=seed) / site.d_ff**0.5)
    hint = f" (it also holds {first_few(extra)})" if extra else ""

    def note(part: nn.Module, args: tuple, output: Tensor) -> None:
        seen.append([features_last(part, each).clone() for each in [args[0], output]])

    def matrices(source: Any) -> Matrices:
        parts = {path: source.get_submodule(path) for path in [*ups, down]}
        for path, part in parts.items():
            if not hasattr(part, "weight"):
                advice = "If it has an adapter, merge that into its matrix first"
                raise _differs(site, f"{path} is not a plain linear map. {advice}")
        turned = {k: m.weight.T for k, m in parts.items() if hasattr(m, "nx")}  # GPT-2
        weights = {k: m.weight.flatten(1) for k, m in parts.items()} | turned
        return {path: (weights[path], part.bias) for path, part in parts.items()}

    for path in [*ups, down]:
        copy.get_submodule(path).register_forward_hook(note)
    # Only a norm in the hidden layer, between the maps, is part of the FFN.
    output, error = attempt(copy, x, norms=lambda: 0 < len(seen) <= len(ups))
    activations = [activation] if activation else _activations(copy)
    readings = _readings(matrices(copy), ups, down, activations)
    if output is None and activation:  # only the reader's word is left
        return next(readings)(matrices(site.module))
    if output is None:
        what = "it cannot be run alone. Give find_ffns its parts and activation"
        raise _differs(site, what) from error
    *given, (_, answer) = seen
    if not all(_agree(each, x) for each, _ in given):
        raise _differs(site, f"it changes its input before {ups[0]}{hint}")
    if not (_agree(output, answer) or _agree(output, x + answer)):
        raise _differs(site, f"it changes the output of {down}{hint}")
    for reading in readings:
        if _agree(reading(matrices(copy))(x), answer):
            return reading(matrices(site.module))
    what = f"{down} reads no plain activation of {' and '.join(ups)}"
    raise _differs(site, what + hint)


def _activations(module: nn.Module) -> list[Any]:
    """The activations with names, then any other that the module itself holds."""
    x, found = _sample(8, 8), list[Any](ACTIVATIONS)
    for part in module.modules():
        whole = None if [*part.children(), *part.state_dict()] else try_run(part, x)
        if whole is None or whole.shape != x.shape:
            continue
        if same(whole[:, 4:6, :2], try_run(part, x[:, 4:6, :2])):  # number by number
            found.append(part)
    return found


def _readings(
    like: Matrices, ups: Any, down: str, activations: list
) -> Iterator[Callable]:
    """Each way to make a dense layer of such matrices. A dict in ``activations`` clamps."""
    d_model, d_ff = like[down][0].shape
    roles: Any = permutations([(up, ALL) for up in ups])
    if len(like[ups[0]][0]) > d_ff:  # fused: in halves, or interleaved as in gpt-oss
        cuts = [slice(d_ff), slice(d_ff, None), slice(0, None, 2), slice(1, None, 2)]
        roles = [((ups[0], cuts[n]), (ups[0], cuts[n ^ 1])) for n in range(4)]

    def assemble(role: tuple, activation: Any, matrices: Matrices) -> nn.Module:
        kind = layers.GLUFeedForward if role[1:] else layers.PositionwiseFeedForward
        with torch.device("meta"):  # draws no random numbers, and takes no memory
            if isinstance(activation, dict):
                layer: Any = layers.ClampedGLUFeedForward(d_model, d_ff, **activation)
            else:
                layer = kind(d_model, d_ff, 0.0, activation=activation)
        names, parts = ["w_2", "w_1", "w_1_gate"], [(down, ALL), *role[::-1]]
        for name, (path, cut) in zip(names, parts, strict=False):
            _adopt(layer, name, *(t if t is None else t[cut] for t in matrices[path]))
        return layer.eval()

    return (
        partial(assemble, role, activation)
        for role, activation in product(roles, activations)
    )


def _adopt(layer: Any, name: str, weight: Any, bias: Tensor | None = None) -> None:
    linear = layer.get_submodule(name)
    linear.weight = nn.Parameter(weight.detach())
    linear.bias = None if bias is None else nn.Parameter(bias.detach())


def _mixture(site: Site) -> nn.Module:
    mixture, count, d_model = site.mixture, site.num_experts, site.d_model
    # The attributes of a router or of experts suggest numbers. The sample decides.
    stated = {k: v for part in site.module.modules() for k, v in vars(part).items()}
    biases, shared_gate = _small_parts(site, stated)
    ffns = [view_of(each) for each in mixture.experts + mixture.shared]

    def build(held: dict, rule: dict, cut: Callable, others: list) -> Any:
        supply = iter(cut(held) + others)
        d_shared = mixture.shared[0].d_ff if mixture.shared else None
        options: Any = dict(rule, shared_d_ff=d_shared, gate_shared=bool(shared_gate))
        router_bias, balance = options.pop("biases")
        with torch.device("meta"):
            sizes = d_model, site.d_ff, count, site.top_k
            layer = layers.MoELayer(*sizes, expert=lambda *_: next(supply), **options)
        _adopt(layer, "gate", held[mixture.router], held.get(router_bias))
        if balance:
            layer.balance_bias = held[balance].flatten().float()
        if shared_gate:
            _adopt(layer, "shared_gate", held[shared_gate])
        return layer

    # A random router and biases make every rule matter, whatever the real ones hold.
    copy, x = cpu_copy(site.module, {}, real=True), _sample(192, d_model)
    held, others = copy.state_dict(), [cpu_copy(ffn, {}, real=True) for ffn in ffns]
    held[mixture.router].copy_(noise(count, d_model, seed=1) / (80 * d_model**0.5))
    for seed, name in enumerate(biases, 2):
        held[name].copy_(0.05 * noise(count, seed=seed))
    x[:, 96:] = x[:, -1:]  # a crowd for one expert, to reveal a capacity limit
    heard: Any = Choices(x, count)
    with heard.listen(copy, mixture):
        wanted = try_run(copy, x)

    def by_expert(choice: Any) -> Tensor:
        return x.new_zeros(192, count).scatter(1, choice.experts, choice.weights)

    clamp = {name: stated.get(name) for name in ["limit", "alpha"]}
    clamps = [clamp] if all(clamp.values()) else []
    cuts = [*_cuts(site, held, clamps + _activations(copy))]
    if not cuts:
        raise _differs(site, "its experts' matrices are laid out in no known way")
    what = "its router's choices or weights follow no rule that Router has"
    for rule in _rules(stated, count, biases):
        ours = build(held, rule, cuts[0], others).route(x)
        if heard.weights is None or same(by_expert(ours), by_expert(heard), 1e-4):
            what = "its output is not a weighted sum of experts of a kind that we have"
            for cut in cuts:
                if _agree(try_run(build(held, rule, cut, others), x), wanted):
                    return build(site.module.state_dict(), rule, cut, ffns)
    raise _differs(site, what)


def _small_parts(site: Site, stated: dict) -> tuple[list[str], str]:
    """The paths of the router's biases, and that of the shared expert's gate."""
    mixture, stored = site.mixture, site.module.state_dict(keep_vars=True).items()
    inner = {
        p for each in mixture.experts + mixture.shared for p in each.module.parameters()
    }
    known = [
        mixture.router,
        *mixture.stacks,
        *(f"{path}_bias" for path in mixture.stacks),
    ]
    sizes = {k: v.numel() for k, v in stored if v not in inner and k not in known}
    # A shared expert of width 0 adds nothing, whatever its gate says.
    has_shared = mixture.shared or 0 in sizes.values()
    sizes = {path: size for path, size in sizes.items() if size}
    gate = next((k for k in sizes if has_shared and sizes[k] == site.d_model), "")
    biases = [k for k in sizes if sizes[k] == site.num_experts and k != gate][:2]
    odd = [path for path in sizes if path not in [*biases, gate]]
    if len(mixture.shared) > 1:
        odd.append("a second shared expert")
    odd += [name for name, value in stated.items() if "capacity" in name and value]
    if odd or not mixture.alone:
        what = first_few(odd) if mixture.alone else "the block that it is woven into"
        raise _differs(site, f"MoELayer has no place for {what}")
    return biases, gate if mixture.shared else ""


def _rules(stated: dict[str, Any], count: int, biases: list) -> Iterator[dict]:
    groups = stated.get("num_group") or stated.get("n_group") or 1
    grouped = {"groups": groups, "top_groups": stated.get("topk_group") or 1}
    scale = stated.get("routed_scaling_factor") or stated.get("route_scale") or 1.0
    groupings = [grouped, {}] if grouped["top_groups"] < groups < count else [{}]
    # One bias is the linear map's and one only selects. Names do not tell which.
    roles = dict.fromkeys(permutations([*biases, "", ""][:2]))
    for group, *rule in product(
        groupings, ["softmax", "sigmoid"], [True, False], roles
    ):
        names = ["scores", "renormalize", "biases"]
        yield dict(zip(names, rule, strict=True), scale=scale) | group


def _cuts(
    site: Site, like: dict, activations: list
) -> Iterator[Callable[[dict], list]]:
    """Each way to cut the stacks of such a state dict into a list of experts."""
    stacks, count = site.mixture.stacks, site.num_experts

    def matrices(held: dict, turned: bool, n: int) -> Matrices:
        mine = {k: held[k].view(count, -1, held[k].shape[-1])[n] for k in stacks}
        biases = {k: held[f"{k}_bias"][n] for k in stacks if f"{k}_bias" in held}
        return {k: (w.T if turned else w, biases.get(k)) for k, w in mine.items()}

    def cut(reading: Callable, turned: bool, held: dict) -> list[nn.Module]:
        return [reading(matrices(held, turned, n)) for n in range(count)]

    if not stacks:
        yield lambda _: []
        return
    for turned, (*ups, down) in product([False, True], permutations(stacks)):
        first = matrices(like, turned, 0)
        reads = all(first[up][0].shape[1] == site.d_model for up in ups)
        if reads and first[down][0].shape == (site.d_model, site.d_ff):
            for reading in _readings(first, ups, down, activations):
                yield partial(cut, reading, turned)
