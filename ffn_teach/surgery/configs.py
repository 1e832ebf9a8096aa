"""Stating a model's FFNs, as they now are, in its transformers config.

Each family has its own name for a field, so the names are listed, and the first that a
config has is used. Whoever uses the result checks it against the model.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import torch
from torch import nn

from ffn_teach._extras import need
from ffn_teach._guard import holds_ours, is_transplant
from ffn_teach.probes.find.dry_run import noise, same
from ffn_teach.probes.site import Site
from ffn_teach.surgery.blueprint import is_stock
from ffn_teach.surgery.cutting import Changes
from ffn_teach.surgery.joining import holders, is_ours

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

WIDTH = ["intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size"]
WIDTH += ["hidden_dim", "dff", "d_inner", "dim_ff", "feed_forward_size"]
DENSE = ["intermediate_size_mlp", "dense_intermediate_size", "shared_intermediate_size"]
ROUTED = ["moe_intermediate_size", "expert_ffn_hidden_size"]
SHARED = ["shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"]
ACTIVATION = ["hidden_activation", "hidden_act", "activation_function", "activation"]
ACTIVATIONS = ["silu", "gelu", "gelu_pytorch_tanh", "relu", "relu2", "sigmoid"]
MIXTURES = {
    "llama": "mixtral",
    "mistral": "mixtral",
    "olmo2": "flex_olmo",
    "qwen2": "qwen2_moe",
    "qwen3": "qwen3_moe",
    "granite": "granitemoe",
}


def keep_in_step(model: nn.Module, widths: Mapping[Site, int]) -> Changes:
    """New configs for a model whose sites have just been cut to these widths.

    They are copies, as other models may have been built from the same config.
    """
    if not hasattr(vars(model).get("config"), "sub_configs"):  # its parts may have one
        inner = (keep_in_step(child, widths) for child in model.children())
        return {place: new for changes in inner for place, new in changes.items()}
    copies: dict[int, PreTrainedConfig] = {}
    config = describe(model, {} if has_new_layers(model) else widths, copies)
    wanted = shapes_in(model, config)
    if not wanted or any(wanted.get(k, v) != v for k, v in shapes_of(model).items()):
        copies = {}
        config = copy.deepcopy(model.config, copies)
    fit_the_multiply(config, widths)
    return {
        (part, name): copy.deepcopy(value, copies)
        for part in model.modules()
        for name, value in vars(part).items()
        if id(value) in copies and hasattr(value, "sub_configs")
    }


def has_new_layers(model: nn.Module) -> bool:
    """A class of the reader's own may have been built with our layers, so those pass."""
    by_hand = is_stock(model) and holds_ours(model)
    return by_hand or any(map(is_transplant, model.modules()))


def shapes_of(model: nn.Module) -> dict[str, torch.Size]:
    return {name: p.shape for name, p in model.named_parameters(remove_duplicate=False)}


def shapes_in(
    model: PreTrainedModel, config: PreTrainedConfig
) -> dict[str, torch.Size]:
    """Those of the model that this config builds; none if it takes more to build one."""
    try:
        with torch.device("meta"):
            return shapes_of(type(model)(copy.deepcopy(config)))
    except (TypeError, ValueError):
        return {}


def fit_the_multiply(config: PreTrainedConfig, widths: Mapping[Site, int]) -> None:
    """transformers' default for stacked experts needs rows that fill 16 bytes."""
    if any(s.kind == "moe" and (n % 8 or s.d_model % 8) for s, n in widths.items()):
        config._experts_implementation = "eager"
        config.experts_implementation = "eager"  # this one is saved


def describe(
    model: PreTrainedModel,
    widths: Mapping[Site, int],
    copies: dict[int, PreTrainedConfig],
) -> PreTrainedConfig:
    """A copy of its config with these FFNs. ``copies`` gets each config's, by its id."""
    top = copy.deepcopy(model.config, copies)
    paths = {part: path for path, part in model.named_modules()}
    shared = {e for site in widths if site.kind == "moe" for e in site.mixture.shared}
    for site in reversed([s for s in widths if s.module in paths and s not in shared]):
        # A vision tower has a config of its own. T5's stacks have copies of the model's.
        path = paths[site.module]
        above = [m.config for m in holders(model, f"{path}.") if "config" in vars(m)]
        own = next(each for each in above if type(each) is type(above[-1]))
        config = copy.deepcopy(own, copies)
        offered = vars(type(config)())
        for names, value in _fields(site, path, widths, config):
            name = next((name for name in names if name in offered), None)
            if name and not isinstance(getattr(config, name), list):
                setattr(config, name, value)
    return top


def _fields(
    site: Site, path: str, widths: Mapping[Site, int], config: PreTrainedConfig
) -> Iterator[tuple[list[str], object]]:
    """The names that a field may have, and the value that this site asks of it."""
    if site.kind == "moe":
        yield ROUTED + WIDTH, widths[site]
        for shared in site.mixture.shared:
            yield [*SHARED, "shared_intermediate_size"], widths.get(shared, shared.d_ff)
    else:
        stack = "decoder" if "decoder" in path else "encoder"
        yield [f"{stack}_ffn_dim", *DENSE, *WIDTH], widths[site]
        yield ["block_auto_adjust_ff_dim"], False  # LFM2 would round the width
    if not is_ours(site):
        return
    if site.kind == "moe":
        yield ["num_local_experts", "num_experts", "n_routed_experts"], site.num_experts
        yield ["num_experts_per_tok"], site.top_k
    elif getattr(site.down, "bias", None) is not None:
        yield ["mlp_bias"], True
    bends = (getattr(part, "activation", None) for part in site.module.modules())
    bend, x = next(filter(None, bends), None), 3 * noise(64, seed=0)
    known = need("transformers.activations", "models").ACT2FN
    for name in [*map(vars(config).get, ACTIVATION), *ACTIVATIONS]:  # its own first
        if bend and name in known and same(known[name](x), bend(x)):
            yield ACTIVATION, name
            return


def as_mixture(old: PreTrainedConfig, sites: list[Site]) -> PreTrainedConfig:
    """The config of a dense family's MoE. :func:`describe` gives it its experts."""
    kin = MIXTURES[old.model_type]
    kind = need("transformers", "models").CONFIG_MAPPING[kin]
    offered, own = kind().to_dict(), type(old)().to_dict()
    mixture = next(site.module for site in sites if site.kind == "moe")
    # Only what the old family reads: a stray key might mean something to the new one.
    fields = {name: value for name, value in old.to_dict().items() if name in own} | {
        "model_type": kin,
        "mlp_only_layers": [n for n, site in enumerate(sites) if site.kind != "moe"],
        "shared_expert_intermediate_size": 0,
        "norm_topk_prob": getattr(mixture, "renormalize", True),
    }
    # A sample is too short to show a window that slides in other layers than it did.
    slides = {
        each != "full_attention" for each in getattr(old, "layer_types", None) or []
    }
    if "layer_types" not in offered and slides - {bool(fields.get("sliding_window"))}:
        raise ValueError(
            f"only some of its blocks have a sliding window, and {kin} cannot say which"
        )
    fields = {name: value for name, value in fields.items() if name in offered}
    return kind.from_dict(fields | {"attn_implementation": old._attn_implementation})
