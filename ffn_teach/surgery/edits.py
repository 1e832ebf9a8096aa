"""The edits: replace, remove, prune and upcycle."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice

import torch
from torch import Tensor, nn

from ffn_teach import layers
from ffn_teach._checks import check_integer, require
from ffn_teach.layers.router import Router
from ffn_teach.probes import Site, extract, find_ffns
from ffn_teach.probes.find.dry_run import cpu_copy, noise
from ffn_teach.probes.hooks import edit_dense
from ffn_teach.probes.interventions import Change
from ffn_teach.probes.site import check_current, title
from ffn_teach.probes.state import copy_without_hooks, hookable
from ffn_teach.surgery import joining
from ffn_teach.surgery.cutting import Changes, apply, layouts_of


def replace(model: nn.Module, site: Site, layer: nn.Module) -> None:
    """Put ``layer`` in the place of one FFN, in the model itself.

    The residual connection and the norms stay. Dropout inside the FFN's own module
    leaves with it. An FFN that several blocks share is replaced in all of them.
    Afterwards ``site`` is out of date, and the model's other sites are not.

    Args:
        model: The model to change.
        site: One of ``find_ffns(model)``.
        layer: Any module from ``(..., d_model)`` to ``(..., d_model)``. It is not
            copied. It takes the old FFN's device, its train or eval mode, and its
            dtype: the wider one, if its matrices differ.
    """
    check_current(site, model)
    like, given = _precision(site)
    _check_fits(layer, site, like)
    if given != like.dtype:
        layer = joining.Adapter(layer, 0, flat=False)
        layer.casts = True
    swaps = {
        path: new
        for old, new in joining.fittings(model, site, layer).items()
        for path in joining.paths_to(model, site, old)
    }
    above = {part for path in swaps for part in joining.holders(model, path)}
    if above & set(layer.modules()):
        raise ValueError(f"layer holds the block that {title(site)} is in")
    configs = [vars(part).get("config") for part in above]
    asks = any(getattr(config, "output_router_logits", False) for config in configs)
    if asks and site.kind == "moe":
        raise ValueError(
            "the config has output_router_logits, and transformers' balance loss would "
            "miss a router of ours. Set it to False, and use collect_routing."
        )

    for path, new in swaps.items():
        new.to(like.device, like.dtype).train(site.module.training)
        joining.swap(model, path, new)
    joining.forget_source(above)


def _precision(site: Site) -> tuple[Tensor, torch.dtype]:
    """A weight whose device and dtype a new layer must have, and the dtype of its input.

    In float16, T5 keeps W₂ in float32, since the FFN's output would overflow.
    """
    parts = [site.parameters]  # the largest of a mixture's: its router may be float32
    if site.kind != "moe":
        parts = [tuple(each.parameters()) for each in [site.ups[0], site.down]]
    matrices = [max(part, key=Tensor.numel) for part in parts]
    return max(matrices, key=Tensor.element_size), matrices[0].dtype


def without(model: nn.Module, site: Site) -> Change:
    """Make one FFN output zero, so that its block passes the residual stream on.

    It acts inside a block: ``with without(model, site): y = model(x)``. Blocks nest,
    and the model is whole again afterwards, also after an error.
    """
    check_current(site, model)
    ends = joining.ends_of(site)

    def hooks() -> Iterator[AbstractContextManager]:
        check_current(site, model)
        yield hookable(model)
        if site.kind != "moe":
            yield edit_dense(site, lambda hidden: hidden)  # for its refusal
        for end in ends:
            yield end.register_forward_hook(joining.zeroed)

    return Change("without", hooks)


def prune(layer: nn.Module, keep: Iterable[int] | Tensor) -> nn.Module:
    """A new, narrower layer that has only the hidden units in ``keep``, in that order.

    It computes what ``layer`` would with its other units held at zero. A
    ``SparseFFN`` keeps its ``k``, and an MoE loses the same units of each routed expert.

    Args:
        layer: One of our layers, or an FFN that :func:`~ffn_teach.probes.extract`
            can turn into one, such as a Llama's ``mlp``. It is left as it is.
        keep: Distinct unit numbers from 0: a list, a range, an array or a tensor.
    """
    site = _site_of(layer)
    units = torch.tensor(_unit_numbers(keep, site.d_ff), device="cpu")
    ours = joining.is_ours(site)
    new = copy_without_hooks(layer) if ours else extract(site).train(layer.training)
    changes: Changes = {(new, "d_ff"): len(units)} if site.kind == "moe" else {}
    for layout in layouts_of(_site_of(new)):
        changes |= layout.cut(units)
    apply(changes)
    return new


def upcycle(layer: nn.Module, num_experts: int, top_k: int) -> layers.MoELayer:
    """A new MoE whose experts are copies of a dense layer, and which starts equal to it.

    A token's weights sum to 1, so it does not matter which copies it is sent to. The
    router is drawn at random, from torch's generator. At top-1 it learns through
    :class:`StraightThroughRouter`; above that, as soon as the experts differ.

    Args:
        layer: A dense FFN, which is left as it is.
        num_experts: How many copies to make.
        top_k: How many of them each token uses.
    """
    site = _site_of(layer)
    require(site.kind != "moe", "layer", type(layer), "a dense FFN")
    check_integer("num_experts", num_experts, 1, 65_536)
    check_integer("top_k", top_k, 1, num_experts)
    moe = layers.MoELayer(
        site.d_model,
        site.d_ff,
        num_experts,
        top_k,
        expert=lambda *_: copy_without_hooks(layer),
        renormalize=True,
        router_bias=False,
    )
    if top_k == 1:
        moe.router = StraightThroughRouter(num_experts, top_k, renormalize=True)
    nn.init.normal_(moe.gate.weight, std=0.02)
    moe.gate.to(site.parameters[0].device, site.parameters[0].dtype)
    return moe.train(layer.training)


class StraightThroughRouter(Router):
    """A top-1 router whose weight is exactly 1, and still has a gradient.

    The weight is ``p / p.detach()``, where ``p`` is the chosen expert's probability.
    As in a Switch layer, ``p`` rises where more of that expert's output would help.
    """

    def forward(
        self, logits_TE: Tensor, bias_E: Tensor | None, places_T: Tensor
    ) -> layers.Routing:
        routing = super().forward(logits_TE, bias_E, places_T)
        p_TK = routing.probs.gather(-1, routing.experts)
        weights_TK = routing.weights * (p_TK / p_TK.detach())
        return dataclasses.replace(routing, weights=weights_TK)


def _site_of(layer: nn.Module) -> Site:
    """The layer's own site, if it is one FFN and nothing more."""
    allowed = "one FFN with no norm or residual connection, such as extract(site)"
    sites = find_ffns(layer) if isinstance(layer, nn.Module) else []
    bare = len(sites) == 1 and sites[0].module is layer
    bare = bare and joining.bare_output(sites[0]) is not None
    require(bare, "layer", type(layer), allowed)
    return sites[0]


def as_ours(ffn: nn.Module) -> Site:
    """The site of a dense FFN as one of our layers: of itself, or else of a copy."""
    site = _site_of(ffn)
    require(site.kind != "moe", "ffn", type(ffn), "a dense FFN")
    if joining.is_ours(site):
        return site
    return _site_of(extract(site).train(ffn.training))


def _unit_numbers(keep: Iterable[int] | Tensor, d_ff: int) -> list[int]:
    allowed = f"a list of unit numbers from 0 to {d_ff - 1}"
    listed = keep.tolist() if hasattr(keep, "tolist") else keep
    usable = isinstance(listed, Iterable) and not isinstance(listed, str | bytes | dict)
    require(usable, "keep", keep, allowed)
    units = [u.item() if isinstance(u, Tensor) else u for u in islice(listed, d_ff + 1)]
    for unit in units:
        mask = "numbers. For a mask's, write torch.as_tensor(mask).nonzero()[:, 0]"
        require(not isinstance(unit, bool), "keep", keep, mask)
        check_integer("each of keep", unit, 0, d_ff - 1)
    require(bool(units), "keep", keep, f"{allowed}, with at least one in it")
    (unit, times), *_ = Counter(units).most_common(1)
    if times > 1:
        raise ValueError(f"keep must name each unit once, got {unit} more than once")
    return [int(unit) for unit in units]


def _check_fits(layer: nn.Module, site: Site, like: Tensor) -> None:
    """Try a copy of the layer on a few tokens, where and as it will have to run."""
    require(isinstance(layer, nn.Module), "layer", layer, "a module instance")
    if any(p.is_meta != like.is_meta for p in layer.parameters()):
        empty = title(site) if like.is_meta else "layer"
        raise ValueError(f"{empty} is on the meta device or offloaded, with no weights")
    x, wanted = noise(2, 3, site.d_model, seed=0), (2, 3, site.d_model)
    if like.is_meta:
        twin = cpu_copy(layer, {})
    else:
        twin, x = copy_without_hooks(layer).to(like.device, like.dtype), x.to(like)
    problem = f"layer must map (..., {site.d_model}) to the same shape. On {wanted} it"
    try:
        with torch.no_grad():
            y = twin.eval()(x)
    except Exception as error:  # it is someone else's code
        raise ValueError(f"{problem} raised: {error}") from error
    got = tuple(y.shape) if isinstance(y, Tensor) else type(y)
    if got != wanted:
        raise ValueError(f"{problem} returned {got}")
