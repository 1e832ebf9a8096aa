"""Cutting units out of an FFN's own matrices, however it lays them out.

A unit is a row of each map into the hidden layer, and a column of the map out.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach import layers
from ffn_teach.probes.find.dry_run import cpu_copy, noise, same, try_run
from ffn_teach.probes.hooks import listed_experts
from ffn_teach.probes.site import Site, title

Changes = dict[tuple[nn.Module, str], object]  # new values for modules' attributes

# What modules call their sizes. GPT-2's maps say nx and nf, and are stored transposed.
INPUTS = ["in_features", "in_channels", "nx"]
OUTPUTS = ["out_features", "out_channels", "nf"]
WIDTHS = ["d_ff", "intermediate_size", "intermediate_dim", "ffn_dim", "expert_dim"]


class Layout(NamedTuple):
    """Where the units of one dense FFN lie, or those of a stack of experts."""

    module: nn.Module
    d_ff: int
    ups: dict[str, int]  # by its path, the dimension along which a tensor has units
    down: str
    down_dim: int  # in a stack, dimensions count within one expert
    bias: str  # where the map out would have one
    interleaved: bool = False  # a fused matrix alternates gate and up, as in gpt-oss

    def cut(self, keep: Tensor) -> Changes:
        """What leaves only these units. For a stack, ``keep`` has a row an expert."""
        count, changes = keep.shape[-1], Changes()
        for path, dim in (self.ups | {self.down: self.down_dim}).items():
            old, (owner, name) = self.module.get_parameter(path), self.place(path)
            if keep.ndim == 1:
                new = self._select(old, dim, keep)
            else:
                experts = zip(old, keep, strict=True)
                new = torch.stack([self._select(w, dim, k) for w, k in experts])
            sizes = INPUTS if path == self.down else OUTPUTS
            changes[owner, name] = nn.Parameter(new, old.requires_grad)
            changes |= resized(owner, sizes + WIDTHS, self.d_ff, count)

        ffn = self.module
        if isinstance(ffn, layers.SparseFFN):  # it keeps its k
            changes[ffn, "sparsity"] = max(0.0, 1 - ffn.k / count)
        if isinstance(ffn, layers.LowRankFFN):
            changes[ffn.w_1, "out_features"] = changes[ffn.w_2, "in_features"] = count
        return changes | resized(ffn, WIDTHS, self.d_ff, count)

    def place(self, path: str) -> tuple[nn.Module, str]:
        owner, _, name = path.rpartition(".")
        return self.module.get_submodule(owner), name

    def _select(self, weight: Tensor, dim: int, keep: Tensor) -> Tensor:
        if weight.shape[dim] > self.d_ff and self.interleaved:
            keep = torch.stack([2 * keep, 2 * keep + 1], dim=1).flatten()
        elif weight.shape[dim] > self.d_ff:  # all of one matrix, then all of the other
            keep = torch.cat([keep, self.d_ff + keep])
        return weight.detach().index_select(dim, keep.to(weight.device))


def resized(module: nn.Module, names: list[str], old: int, new: int) -> Changes:
    """Those of these sizes that count the units, or twice as many."""
    sizes = {name: vars(module).get(name) for name in names}
    return {
        (module, name): new if size == old else 2 * new
        for name, size in sizes.items()
        if size in (old, 2 * old)
    }


def apply(changes: Changes) -> None:
    for (module, name), value in changes.items():
        setattr(module, name, value)


def layouts_of(site: Site) -> list[Layout]:
    """One layout; or where experts are modules, one for each. Each is tried first."""
    if site.kind == "moe" and not site.mixture.stacks:
        experts = site.mixture.experts or listed_experts(site)  # which would refuse
        return [layouts_of(expert)[0] for expert in experts]
    if isinstance(site.module, layers.DynamicFFN):
        raise ValueError(
            "a DynamicFFN counts its units by position, so it would compute something "
            "else without some of them"
        )
    for layout in _stacked(site) if site.kind == "moe" else _dense(site):
        if isinstance(site.module, layers.SparseFFN) or _is_right(layout, site):
            return [layout]
    raise ValueError(
        f"{title(site)} cannot be pruned: without some units, it does not compute what "
        f"the others did. It may mix its units, as a norm does, have weights of its own "
        f"for each, or lay them out in no known way."
    )


def _dense(site: Site) -> Iterator[Layout]:
    ffn, ups, down = site.module, site.maps.ups, site.maps.down
    bias, dims = f"{down}.bias", {}
    if isinstance(ffn, layers.LowRankFFN):
        ups, down, bias = ("w_1.second",), "w_2.first", "w_2.second.bias"
    if isinstance(ffn, layers.MemoryEnhancedFFN):
        dims["memory"] = 1
    for path in [*ups, down]:
        weights = dict(ffn.get_submodule(path).named_parameters())
        if weights.keys() - {"bias"} != {"weight"} or weights["weight"].itemsize == 1:
            raise ValueError(
                f"{title(site)} cannot be pruned: {path} is not a plain linear map. If "
                f"it has adapters, merge them first, as PEFT's merge_and_unload() does."
            )
        if path != down:
            dims[f"{path}.weight"] = int(hasattr(ffn.get_submodule(path), "nx"))
            dims |= {f"{path}.bias": 0} if "bias" in weights else {}
    down_dim = int(not hasattr(ffn.get_submodule(down), "nx"))
    for mixed in [False, True]:
        yield Layout(ffn, site.d_ff, dims, f"{down}.weight", down_dim, bias, mixed)


def _stacked(site: Site) -> Iterator[Layout]:
    """Each layout that the shapes allow. The last stack is likeliest to write."""
    stacks, held = site.mixture.stacks, dict(site.module.named_parameters())
    shapes = {path: held[path].shape[1:] for path in stacks if held[path].ndim == 3}
    for down, dim, mixed in product(reversed(shapes), [0, 1], [False, True]):
        ups = {path: dim for path in stacks if path != down}
        fits = all(shapes[path][dim] in (site.d_ff, 2 * site.d_ff) for path in ups)
        if fits and shapes[down][1 - dim] == site.d_ff:
            ups |= {f"{path}_bias": 0 for path in ups if f"{path}_bias" in held}
            bias = f"{down}_bias"
            yield Layout(site.module, site.d_ff, ups, down, 1 - dim, bias, mixed)


def _is_right(layout: Layout, site: Site) -> bool:
    """On a copy: does cutting every other unit do what silencing them does?"""
    trial = layout._replace(module=cpu_copy(site.module, {}, real=True))
    x, units = noise(1, 8, site.d_model, seed=0), torch.arange(site.d_ff, device="cpu")
    stacked = site.kind == "moe"
    down = trial.module.get_parameter(layout.down)
    down.data = down.index_fill(layout.down_dim + stacked, units[1::2], 0)
    silenced = try_run(trial.module, x)
    if silenced is None and (stacked or site.maps.activation is None):
        raise ValueError(
            f"{title(site)} cannot be pruned, as it cannot be run alone to check the cut. "
            f"If it is dense, give find_ffns its parts and activation."
        )
    apply(trial.cut(units[::2].expand(site.num_experts, -1) if stacked else units[::2]))
    return silenced is None or same(try_run(trial.module, x), silenced, 1e-4)
