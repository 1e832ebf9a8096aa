"""From an edited model to a stock one of transformers, and its weights back again."""

from __future__ import annotations

import copy
import zlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ffn_teach._checks import require
from ffn_teach.probes import Site, find_ffns
from ffn_teach.probes.batches import uncompiled
from ffn_teach.probes.find.dry_run import noise
from ffn_teach.probes.find.rebuilding import view_of
from ffn_teach.probes.site import title
from ffn_teach.probes.state import copy_without_hooks
from ffn_teach.surgery import blueprint, configs
from ffn_teach.surgery.blueprint import like, tensors_of
from ffn_teach.surgery.edits import StraightThroughRouter
from ffn_teach.surgery.sampling import agree, agree_on_noise, sample

if TYPE_CHECKING:
    from transformers import PreTrainedModel

NO_CONFIG = "no stock config describes this model: {}."


def to_transformers(model: nn.Module) -> PreTrainedModel:
    """A stock transformers model that computes the same, with none of our classes in it.

    A model whose FFNs were replaced by ones of one width stays in its family. An
    upcycled one becomes its family's MoE: a Llama or a Mistral becomes a Mixtral, and a
    Qwen3 a Qwen3-MoE. One upcycled at top-1 is refused, as transformers has no
    straight-through weight, and the router would stop learning.

    Each new FFN is checked against the old, and then the logits, in float32. ``model``
    is unchanged, and the result has its own copy of the weights.

    Raises:
        ValueError: If no config can describe an edit. It says which.
    """
    model = uncompiled(model)
    allowed = "a model from transformers"
    require(blueprint.is_stock(model), "model", type(model), allowed)
    try:
        return copy.deepcopy(export(model))
    except ValueError as error:
        problem = NO_CONFIG.format(str(error).rstrip("."))
        raise ValueError(f"{problem} lab.save_model can save it as it is.") from error


@torch.no_grad()
def export(model: PreTrainedModel) -> PreTrainedModel:
    """The stock model, which shares every tensor that has the same place in both."""
    held, sites = blueprint.real_tensors_of(model), find_ffns(model)
    stock = _skeleton(model, sites)
    places, kind = tensors_of(stock), type(stock).__name__
    homeless = {
        tensor: name
        for name, tensor in held.items()
        if name not in places or places[name].shape != tensor.shape
    }
    moved = [site for site in sites if _weights(site) & homeless.keys()]
    gone = {weight for site in moved for weight in _weights(site)}
    tensors = {k: t for k, t in held.items() if t not in gone and t not in homeless}
    lacking = {place: name for name, place in places.items() if name not in tensors}
    made = {place: _random(lacking[place], place, model) for place in lacking}
    blueprint.put(stock, tensors | {k: made[t] for k, t in places.items() if t in made})

    unfilled = set(made.values())
    for old, new in _pairs(sites, stock):
        if old in moved and _weights(new) <= unfilled:
            _fill(new, old)
            unfilled -= _weights(new)
    odd = [name for tensor, name in homeless.items() if tensor not in gone]
    odd += [name for place, name in lacking.items() if made[place] in unfilled]
    if odd:
        raise ValueError(f"either it or {kind} has no place for {odd[0]}")
    whole = sample(stock)  # empty, if it takes neither tokens nor an image
    if whole.numel() and not agree(whole, sample(model)):
        raise ValueError(f"{kind} gives other logits with the same weights")
    return stock.train(model.training)


def _skeleton(model: PreTrainedModel, sites: list[Site]) -> PreTrainedModel:
    """A stock model with no weights, whose FFNs should have the sizes of these."""
    old, widths, copies = model.config, {site: site.d_ff for site in sites}, {}
    if old.model_type in configs.MIXTURES and any(s.kind == "moe" for s in sites):
        copies[id(old)] = configs.as_mixture(old, sites)
    config = configs.describe(model, widths, copies)
    configs.fit_the_multiply(config, widths)
    dense, new = (type(each).__name__.removesuffix("Config") for each in [old, config])
    config.architectures = [type(model).__name__.replace(dense, new)]
    # Through JSON, as from_pretrained will read it.
    return blueprint.skeleton_of(blueprint.base_of(model, config))


def _random(name: str, place: Tensor, model: PreTrainedModel) -> Tensor:
    """A tensor that is to be filled. On zeros, every layout would look right."""
    wide = set(model._keep_in_fp32_modules or ()) & set(name.split("."))
    dtype = torch.float32 if wide and model.dtype == torch.float16 else model.dtype
    dtype = dtype if isinstance(place, nn.Parameter) else place.dtype
    values = noise(*place.shape, seed=zlib.crc32(name.encode()))
    return like(
        place, values.div(max([1, *place.shape]) ** 0.5).to(model.device, dtype)
    )


def _pairs(sites: list[Site], stock: PreTrainedModel) -> list[tuple[Site, Site]]:
    """Each site, with the stock model's in its place."""
    usual, kind = find_ffns(stock), type(stock).__name__
    if len(usual) != len(sites):
        raise ValueError(f"it has {len(sites)} FFNs, where {kind} has {len(usual)}")
    pairs = list(zip(sites, usual, strict=True))
    for old, new in pairs:
        if _design(old) != _design(new):
            raise ValueError(
                f"{title(old)} is {_design(old)}, where that of the nearest {kind} is "
                f"{_design(new)}"
            )
    return pairs


def _design(site: Site) -> str:
    mixture = f"top-{site.top_k} of {site.num_experts}"
    return f"{mixture if site.kind == 'moe' else site.kind} and {site.d_ff} wide"


def _weights(site: Site) -> set[Tensor]:
    """Its parameters, and a mixture's balancing bias."""
    return {*site.parameters, *(site.module.buffers() if site.kind == "moe" else ())}


def _view(site: Site) -> nn.Module:
    """It as one of our layers, down to each expert, with views of its weights."""
    layer = view_of(site)
    if layer is not site.module or site.kind != "moe":
        return layer
    parts = site.mixture.experts + site.mixture.shared
    experts = {id(each.module): view_of(each) for each in parts}
    return copy_without_hooks(layer, blueprint.same_tensors(layer) | experts)


def _fill(new: Site, old: Site) -> None:
    """Write an edited FFN's weights into a stock one, however that lays them out."""
    source, target = _view(old), _view(new)
    source = getattr(source, "ungrouped", lambda: source)()
    what = f"{title(old)} is a {type(source).__name__}"
    stock = type(new.module).__name__
    if getattr(source, "capacity_factor", None):
        raise ValueError(f"{what} with a capacity, and {stock} drops no tokens")
    if isinstance(getattr(source, "router", None), StraightThroughRouter):
        raise ValueError(f"{what} at top-1, whose router would not learn in {stock}")
    learns = any(weight.requires_grad for weight in old.parameters)
    for weight in new.parameters:  # so a bias that ours lacks adds nothing
        weight.zero_().requires_grad_(learns)
    places = target.state_dict()
    for name, values in source.state_dict().items():
        if name not in places or places[name].shape != values.shape:
            raise ValueError(f"{what}, and {stock} has no place for its {name}")
        places[name].copy_(values)
    if not agree_on_noise(source, target, old.d_model):
        raise ValueError(f"{what}, and {stock} computes something else from it")


@torch.no_grad()
def take_back(model: PreTrainedModel, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fill an edited model's new layers from the saved weights of its stock twin.

    Returns the whole state dict, by the edited model's names.
    """
    sites = find_ffns(model)
    empty = _skeleton(model, sites)
    options = dict(config=empty.config, dtype=model.dtype, output_loading_info=True)
    stock, report = type(empty).from_pretrained(None, state_dict=state, **options)
    if report["missing_keys"]:
        raise ValueError(f"the weights lack {min(report['missing_keys'])}")
    own, stored = model.state_dict(keep_vars=True), stock.state_dict()
    homeless = {tensor for name, tensor in own.items() if name not in stored}
    for old, new in _pairs(sites, stock):
        if _weights(old) & homeless:
            target, source = _view(old), _view(new)
            source = type(target)(source) if hasattr(target, "ungrouped") else source
            target.load_state_dict(source.state_dict(), strict=False)
    return {name: stored.get(name, tensor) for name, tensor in own.items()}
