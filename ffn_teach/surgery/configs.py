"""Finding the stock config that describes a model's FFNs as they now are.

No family's field names are listed for a change of width. A field is tried, on a model
with no weights, and kept if it brings the FFNs nearer and changes nothing else.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch

from ffn_teach._extras import need
from ffn_teach.layers import ClampedGLUFeedForward
from ffn_teach.probes import Site, find_ffns
from ffn_teach.probes.find.dry_run import noise, same
from ffn_teach.probes.site import title
from ffn_teach.surgery.blueprint import as_json, base_of, skeleton_of, tensors_of
from ffn_teach.surgery.joining import is_ours

# Most families name their MoE after themselves, as qwen3 does qwen3_moe. These do not.
KIN = {"llama": "mixtral", "mistral": "mixtral", "olmo2": "flex_olmo"}
ADVICE = ". ffn_teach.lab.save_model can save it as it is."


def refusal(why: str) -> ValueError:
    return ValueError(f"no stock config describes this model: {why}{ADVICE}")


def skeleton_for(model: Any, sites: list[Site]) -> Any:
    """A stock model with no weights, whose FFNs have the sizes of these."""
    base = json.loads(base_of(model))
    plain = _build(base)
    usual = find_ffns(plain)
    if len(usual) != len(sites):
        raise refusal(f"it has {len(sites)} FFNs, where its config has {len(usual)}")
    if [s.num_experts for s in usual] != [s.num_experts for s in sites]:
        base = _as_mixture(base, plain, sites)
        usual = find_ffns(plain := _build(base))
    _choose_activation(base["config"], sites)

    shared = [  # a shared expert has a width of its own
        (old._parts.shared[0], new._parts.shared[0])
        for old, new in zip(usual, sites, strict=True)
        if old.kind == new.kind == "moe" and old._parts.shared and new._parts.shared
    ]
    usual = usual + [old for old, _ in shared]
    sites = sites + [new for _, new in shared]
    misfits = _judge(plain, usual, sites)
    left = misfits(plain)
    for fields, key, value in _trials(base["config"], usual, sites):
        if not left:
            break
        before, fields[key], now = fields[key], value, left
        with suppress(Exception):  # each family refuses a value in its own way
            now = misfits(_build(base))
        if len(now) < len(left):
            left = now
        else:
            fields[key] = before
    if left:
        widths = sorted({site.d_ff for site in sites})
        raise refusal(
            f"no field of a {plain.config.model_type} config gives {left[0]}"
            + (f" (the FFNs have the widths {widths})" if len(widths) > 1 else "")
        )
    if any(s.kind == "moe" and (s.d_ff % 8 or s.d_model % 8) for s in sites):
        # The default multiply needs rows that fill 16 bytes.
        base["config"]["experts_implementation"] = "eager"
    return _build(base)


def _judge(
    plain: Any, usual: list[Site], sites: list[Site]
) -> Callable[[Any], list[str]]:
    """A function that lists the widths and biases that a skeleton still lacks."""
    inside = {weight for site in usual for weight in site.parameters}
    rest = {k: t.shape for k, t in tensors_of(plain).items() if t not in inside}
    names = {weight: name for name, weight in plain.named_parameters()}

    def misfits(built: Any) -> list[str]:
        held, lacking = tensors_of(built), []
        if any(held[name].shape != shape for name, shape in rest.items()):
            raise ValueError("the field changes more than the FFNs")
        for old, new in zip(usual, sites, strict=True):
            stacks = getattr(old._parts, "stacks", None)
            weights = (
                [*map(old.module.get_parameter, stacks)] if stacks else old.parameters
            )
            matrix = max(weights, key=torch.numel)  # it grows with the width
            if held[names[matrix]].numel() * old.d_ff != matrix.numel() * new.d_ff:
                lacking.append(f"{title(new)} its width of {new.d_ff}")
            bias = names[matrix].replace("weight", "bias")
            if _has_bias(new) and not _has_bias(old) and bias not in held:
                lacking.append(f"{title(new)} a bias")
        return lacking

    return misfits


def _build(base: dict[str, Any]) -> Any:
    return skeleton_of(as_json(base))  # through JSON, as from_pretrained will read it


def _has_bias(site: Site) -> bool:
    return site.kind != "moe" and any(p.ndim == 1 for p in site.parameters)


def _fields(
    config: dict[str, Any], wanted: Callable[[str, Any], bool]
) -> Iterator[tuple[dict, str]]:
    """The fields that are wanted, in a config and in those nested in it."""
    for key, value in [*config.items()]:
        if isinstance(value, dict) and key.endswith("config"):
            yield from _fields(value, wanted)
        elif wanted(key, value):
            yield config, key


def _trials(
    config: dict, usual: list[Site], sites: list[Site]
) -> Iterator[tuple[dict, str, Any]]:
    """Fields and values that might help, the likeliest first."""
    olds, news = [s.d_ff for s in usual], [s.d_ff for s in sites]
    changes = dict.fromkeys(
        (old, new) for old, new in zip(olds, news, strict=True) if old != new
    )
    for old, new in changes:
        for place in _fields(config, lambda _, value, old=old: value == old):  # type: ignore[misc]
            yield *place, new
    for place in _fields(config, lambda _, value: value == olds):  # one for each layer
        yield *place, news
    for place in _fields(config, lambda key, value: value is False and "bias" in key):
        yield *place, True
    for _, new in [*changes][:2]:  # GPT-2's n_inner is None, for 4 × d_model
        for place in _fields(config, lambda _, value: value is None):
            yield *place, new


def _choose_activation(config: dict[str, Any], sites: list[Site]) -> None:
    """If the new layers have an activation that the config does not name, name it."""
    known, x = need("transformers.activations", "models").ACT2FN, 3 * noise(64, seed=0)
    parts = (part for site in sites if is_ours(site) for part in site.module.modules())
    ffn: Any = next((part for part in parts if hasattr(part, "activation")), None)
    if ffn is None or isinstance(ffn, ClampedGLUFeedForward):
        return

    def fits(name: str) -> bool:
        with suppress(Exception):  # some need sizes, or a package of their own
            return same(known[name](x), ffn.activation(x))
        return False

    places = [
        *_fields(config, lambda k, v: "act" in k and isinstance(v, str) and v in known)
    ]
    if not any(fits(fields[key]) for fields, key in places):
        for fields, key in places:
            fields[key] = next(filter(fits, known), fields[key])


def _as_mixture(base: dict[str, Any], plain: Any, sites: list[Site]) -> dict[str, Any]:
    """The settings of the family's MoE, with these sites' experts."""
    transformers, old = need("transformers", "models"), plain.config
    family, mixtures = old.model_type, [site for site in sites if site.kind == "moe"]
    if len({(site.num_experts, site.top_k) for site in mixtures}) != 1:
        raise refusal("its mixtures are gone, or differ in their experts or top-k")
    names = [KIN.get(family), f"{family}_moe", f"{family}moe"]
    names += [family] if any(site.kind == "moe" for site in find_ffns(plain)) else []
    kin = next((n for n in names if n and n in transformers.CONFIG_MAPPING), None)
    if kin is None:
        raise refusal(
            f"{title(mixtures[0])} is a mixture, and transformers has no MoE of the {family} family"
        )
    kind = transformers.CONFIG_MAPPING[kin]
    offered, own = kind().to_dict(), type(old)().to_dict()
    # Only what the old family reads: a stray key might mean something to the new one.
    config = {k: v for k, v in base["config"].items() if k in own and k in offered}
    config |= {
        k: v for k, v in base["config"].items() if k in ("dtype", "attn_implementation")
    }
    dense = [n for n, site in enumerate(sites) if site.kind != "moe"]
    routing = {
        "model_type": kin,
        **dict.fromkeys(
            ["num_local_experts", "num_experts", "n_routed_experts"],
            mixtures[0].num_experts,
        ),
        "num_experts_per_tok": mixtures[0].top_k,
        "moe_intermediate_size": mixtures[0].d_ff,
    }
    if kin != family:
        routing |= {"shared_expert_intermediate_size": 0, "mlp_only_layers": dense}
        routing |= {"norm_topk_prob": getattr(mixtures[0].module, "renormalize", True)}
        # A sample is too short to show a window that slides in other layers than it did.
        slides = {
            each != "full_attention" for each in getattr(old, "layer_types", None) or []
        }
        if "layer_types" not in offered and slides - {
            bool(config.get("sliding_window"))
        }:
            raise refusal(
                f"only some of its blocks have a sliding window, and {kin} cannot say which"
            )
        if dense and "mlp_only_layers" not in offered:
            raise refusal(
                f"{title(sites[dense[0]])} is dense, and every FFN of a {kin} is a mixture"
            )
    config |= {key: value for key, value in routing.items() if key in offered}
    head = base["class"].removeprefix(type(old).__name__.removesuffix("Config"))
    name = kind.__name__.removesuffix("Config") + head
    if not hasattr(transformers, name):
        raise refusal(f"transformers has no {name}")
    return base | {"class": name, "config": config | {"architectures": [name]}}
