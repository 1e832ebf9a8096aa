"""Where an FFN joins its model, and the fittings that hold another layer there."""

import inspect
import threading
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ffn_teach.probes.find.dry_run import cpu_copy, noise, same, try_run
from ffn_teach.probes.parts import features_last, norms_in, shape_of
from ffn_teach.probes.site import Site, title

Output = Tensor | tuple  # a mixture may return its router's scores after its output


class Adapter(nn.Module):
    """Lets a layer stand where the model passes more than ``x``, or expects a tuple."""

    casts = False  # whether x takes the layer's dtype first

    def __init__(self, layer: nn.Module, spare_outputs: int, flat: bool) -> None:
        super().__init__()
        self.layer, self.spare_outputs, self.flat = layer, spare_outputs, flat

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Output:
        x = [*args, *kwargs.values()][0]
        y = self.layer(x.to(next(self.parameters(), x).dtype) if self.casts else x)
        y = y.flatten(0, -2) if self.flat else y
        return (y, *[None] * self.spare_outputs) if self.spare_outputs else y


class Inlet(nn.Module):
    """Stands for a map into the hidden layer, and sets its input aside.

    It answers with zeros, for the block's own activation to work on. So the block's
    code, with its residual connection, norms and output dropout, stays as it is.
    """

    def __init__(self, linear: nn.Module, aside: dict[int, Tensor]) -> None:
        super().__init__()
        self.width, self.turned = shape_of(linear)[0], isinstance(linear, nn.Conv1d)
        self.aside = aside  # by thread, since several may run one model

    def forward(self, x: Tensor) -> Tensor:
        self.aside[threading.get_ident()] = x = x.mT if self.turned else x
        zeros = x.new_zeros(*x.shape[:-1], self.width)
        return zeros.mT if self.turned else zeros


class Outlet(nn.Module):
    """Stands for the map out of the hidden layer, and runs a layer on what was set aside."""

    weight = None  # some blocks ask for it, to learn a dtype

    def __init__(self, layer: nn.Module, inlet: Inlet) -> None:
        super().__init__()
        self.layer, self.aside, self.turned = layer, inlet.aside, inlet.turned

    def forward(self, hidden: Tensor) -> Tensor:
        y = self.layer(self.aside.pop(threading.get_ident()))
        y = y.mT if self.turned else y
        return y if self.turned else y.reshape(*hidden.shape[:-1], y.shape[-1])


def paths_to(model: nn.Module, site: Site, part: nn.Module) -> list[str]:
    """Wherever the model holds a part of the site: blocks may share it."""
    if site.origin is model and part is site.module:  # which saves a walk of the model
        return site.paths
    everywhere = model.named_modules(remove_duplicate=False)
    return [path for path, each in everywhere if each is part]


def is_ours(site: Site) -> bool:
    """Whether its module is one of the package's layers, with ``forward`` unchanged."""
    ours = type(site.module).forward.__module__.startswith("ffn_teach.layers")
    return ours and (site.kind == "moe" or site.maps.own)


def bare_output(site: Site) -> Output | None:
    """What the site's module returns for a sample, if it is the FFN and no more.

    With a residual connection, a norm or a scale around the FFN, this is ``None``.
    """
    x = noise(1, 3, site.d_model, seed=0)
    if is_ours(site):
        return x
    if not site.parts.alone:
        return None
    copy, returned = cpu_copy(site.module, {}), []
    copy.register_forward_hook(lambda _, __, output: returned.append(output))
    if site.kind == "moe":
        for weight in copy.parameters():
            weight.data = weight.new_zeros(()).expand(weight.shape)
        silent = try_run(copy, x)  # without weights, only a residual would get through
        bare = silent is not None and not silent.any() and not norms_in(copy)
    else:
        seen: list[list[Tensor]] = []

        def note(part: nn.Module, args: tuple, output: Tensor) -> None:
            seen.append([features_last(part, t).clone() for t in [args[0], output]])

        for path in site.maps.paths:
            copy.get_submodule(path).register_forward_hook(note)
        output = try_run(copy, x)
        bare = bool(seen) and same(output, seen[-1][1]) and same(seen[0][0], x)
    return returned[0] if bare else None


def fittings(
    model: nn.Module, site: Site, layer: nn.Module
) -> dict[nn.Module, nn.Module]:
    """What must take the place of which module, for ``layer`` to be the site's FFN."""
    old, output = site.module, bare_output(site)
    if output is not None and old is model:
        raise ValueError(
            "the model is nothing but this FFN, so there is no place to put another. "
            "Use the new layer itself."
        )
    if output is not None:
        first, *spare = output if isinstance(output, tuple) else [output]
        plain = first.ndim > 2 and not spare and _passed_to(old) in ([], _extras(layer))
        return {old: layer if plain else Adapter(layer, len(spare), first.ndim == 2)}
    if site.kind == "moe":
        raise ValueError(
            f"{title(site)} cannot be replaced: this mixture is woven into its block, by "
            f"a norm, a residual connection or a router that needs more than x"
        )
    _check_all_goes_through_down(site)
    # A block that runs with its own maps must run with the fittings too.
    x, trial = noise(1, 3, site.d_model, seed=0), _bypass(site, nn.Identity())
    works = try_run(cpu_copy(old, trial), x) is not None
    if not works and try_run(cpu_copy(old, {}), x) is not None:
        raise ValueError(
            f"{title(site)} does more with its linear maps than call them, as by reading "
            f"their weights, so it would not run with another layer in their place"
        )
    return _bypass(site, layer)


def _bypass(site: Site, layer: nn.Module) -> dict[nn.Module, nn.Module]:
    aside: dict[int, Tensor] = {}
    inlets = {up: Inlet(up, aside) for up in site.ups}
    return {**inlets, site.down: Outlet(layer, inlets[site.ups[0]])}


def _check_all_goes_through_down(site: Site) -> None:
    """On a copy whose map out is silent, no other weight of the FFN may still write."""
    maps = nn.ModuleList([*site.ups, site.down])
    others = set(site.parameters) - set(maps.parameters())
    x = noise(1, 3, site.d_model, seed=0)
    for name, weight in site.module.named_parameters():
        if weight in others and (weight.ndim > 1 or "bias" in name):
            copy = cpu_copy(site.module, {})
            copy.get_submodule(site.maps.down).register_forward_hook(zeroed)
            before = try_run(copy, x)
            copy.get_parameter(name).data = torch.zeros(weight.shape, device="cpu")
            if before is not None and not same(try_run(copy, x), before):
                raise ValueError(
                    f"{title(site)} also writes through {name}, beside {site.maps.down}, "
                    f"so that part would stay. Merge it in, or wrap the map with it."
                )


def _extras(module: nn.Module) -> list[str]:
    """What its ``forward`` takes after ``x``."""
    return [*inspect.signature(module.forward).parameters][1:]


def _passed_to(module: nn.Module) -> list[str]:
    """What the model may pass it after ``x``: no more than the first module there took."""
    return vars(module).get("transplanted", _extras(module))


def holders(model: nn.Module, path: str) -> list[nn.Module]:
    """The modules on the way to a path, from the model down."""
    steps = path.split(".")
    return [model.get_submodule(".".join(steps[:n])) for n in range(len(steps))]


def swap(model: nn.Module, path: str, new: nn.Module) -> None:
    old = model.get_submodule(path)
    model.set_submodule(path, new)
    vars(new)["transplanted"] = _passed_to(old)
    while isinstance(new, Adapter | Outlet):
        new = new.layer
        vars(new)["transplanted"] = []
    # torch's own encoder has two fast paths that read linear1.weight by themselves.
    for part in holders(model, path):
        if isinstance(part, nn.TransformerEncoder | nn.TransformerEncoderLayer):
            vars(part).update(activation_relu_or_gelu=0, use_nested_tensor=False)


def forget_source(parts: Iterable[nn.Module]) -> None:
    """PEFT would name the unedited checkpoint as the one that its adapters belong on."""
    for state in map(vars, parts):
        if "name_or_path" in state:
            state["name_or_path"] = ""
        for config in state.get("peft_config", {}).values():
            config.base_model_name_or_path = None


def ends_of(site: Site) -> list[nn.Module]:
    """The modules whose outputs make up the FFN's."""
    if site.kind != "moe":
        _check_all_goes_through_down(site)
        return [site.down]
    if bare_output(site) is not None:
        return [site.module]
    mixture = site.mixture
    if mixture.stacks and not mixture.path:
        raise ValueError(
            f"no module in {title(site)} returns its experts' output alone, so there "
            f"is nothing to set to zero"
        )
    stacked = [site.module.get_submodule(mixture.path)] if mixture.stacks else []
    return stacked + [each.down for each in mixture.experts + mixture.shared]


def zeroed(_: nn.Module, __: tuple, output: Output) -> Output:
    """A forward hook."""
    if isinstance(output, tuple):
        return torch.zeros_like(output[0]), *output[1:]
    return torch.zeros_like(output)
