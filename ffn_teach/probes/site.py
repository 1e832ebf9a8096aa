"""What the finder hands to every other probe: an FFN, and where its parts lie."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import nn

from ffn_teach._checks import require
from ffn_teach.layers.activations import Activation
from ffn_teach.probes.parts import norms_in

UNCALLED = (
    "never calls {0} as a module, so no hook sees it. Where it multiplies by that "
    "map's weight, as with F.linear, write self.{0}(...)"
)


class Maps(NamedTuple):
    """A dense FFN's linear maps, each with any wrapper, as paths from its module."""

    ups: tuple[str, ...]  # in our own layers and in named ones, the gate is first
    down: str
    alone: bool = True  # the module is this FFN, and no larger block
    own: bool = False  # it is one of this package's layers
    activation: str | Activation | None = None  # if the reader named it
    leaks: bool = False  # hidden values also reach the output by another way than down

    @property
    def paths(self) -> tuple[str, ...]:
        return *self.ups, self.down


class Mixture(NamedTuple):
    """A mixture's parts, as paths from its module."""

    path: str  # the child that holds the experts; "" if no single one does
    router: str  # the matrix that scores them
    stacks: tuple[str, ...] = ()  # tensors that hold one matrix of every expert
    experts: tuple["Site", ...] = ()  # in place of stacks, if experts are modules
    shared: tuple["Site", ...] = ()
    alone: bool = True

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(map(child_of, [self.path, self.router, *self.stacks]))


@dataclass(frozen=True, eq=False)
class Site:
    """One FFN in a model, as :func:`find_ffns` returns it.

    It describes the FFN as it was found. Once that is pruned, replaced or given an
    adapter, every probe and edit refuses the site: call :func:`find_ffns` again.

    Attributes:
        name: The path of the smallest module that holds the whole FFN; where one
            module holds several, the path of each one's first matrix or its experts.
        kind: ``"plain"``, ``"gated"`` or ``"moe"``.
        d_model: How many numbers describe a token.
        d_ff: The hidden width; for an MoE, that of one expert, the widest.
        module: That smallest module. For BERT it is the whole block.
        parameters: The FFN's weights and biases, with any router or adapter; no norms.
        num_experts: How many experts the router chooses from; 1 if dense.
        top_k: How many of them a token uses; 1 if dense. Shared experts are extra.
    """

    name: str
    kind: str
    d_model: int
    d_ff: int
    module: nn.Module = field(repr=False)
    parameters: tuple[nn.Parameter, ...] = field(repr=False)
    parts: Maps | Mixture = field(repr=False)
    origin: nn.Module = field(repr=False)  # the model that it was found in
    paths: list[str] = field(repr=False)  # wherever that holds its module
    shapes: dict[str, torch.Size] = field(repr=False)  # of its weights, as they were
    num_experts: int = 1
    top_k: int = 1

    @property
    def n_params(self) -> int:
        """How many numbers ``parameters`` hold."""
        return sum(parameter.numel() for parameter in set(self.parameters))

    @property
    def active_params(self) -> int:
        """How many of them one token uses: the router, shared and chosen experts.

        Raises:
            ValueError: If the experts differ in size, so that no one number is right.
        """
        if self.top_k == self.num_experts:
            return self.n_params
        experts, routed = self.mixture.experts, self.routed
        if len({each.n_params for each in experts}) > 1:
            raise ValueError(
                f"the experts of {title(self)} differ in size, so how many parameters "
                f"a token uses depends on the token"
            )
        used = routed * self.top_k // self.num_experts
        if len(experts) == self.num_experts:  # they may share weights
            chosen = {p for each in experts[: self.top_k] for p in each.parameters}
            used = sum(p.numel() for p in chosen)
        return self.n_params - routed + used

    # These are for the package itself. With no docstring, the API page omits them.
    @property
    def maps(self) -> Maps:
        if not isinstance(self.parts, Maps):
            raise ValueError(
                f"{title(self)} is a mixture of experts, which has no single hidden "
                f"layer. Take one expert from extract(site).experts."
            )
        return self.parts

    @property
    def mixture(self) -> Mixture:
        if not isinstance(self.parts, Mixture):
            raise ValueError(f"{title(self)} is a dense FFN, which has no experts")
        return self.parts

    @property
    def routed(self) -> int:  # the parameters in all of a mixture's routed experts
        holders = {self.mixture.path, *map(child_of, self.mixture.stacks)}
        return sum(s.numel() for k, s in self.shapes.items() if child_of(k) in holders)

    @property
    def ups(self) -> list[nn.Module]:
        return [self.module.get_submodule(path) for path in self.maps.ups]

    @property
    def down(self) -> nn.Module:
        return self.module.get_submodule(self.maps.down)


def weights_of(module: nn.Module, parts: Maps | Mixture) -> dict[str, nn.Parameter]:
    """An FFN's parameters by their paths, without norms' or those of a block around it."""
    starts = tuple(f"{path}." for path in parts.paths)
    in_norms = {weight for norm in norms_in(module) for weight in norm.parameters()}
    return {
        path: weight
        for path, weight in module.named_parameters()
        if (parts.alone or f"{path}.".startswith(starts)) and weight not in in_norms
    }


def shapes_of(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {path: weight.shape for path, weight in weights.items()}


def check_current(site: Site, model: nn.Module | None = None) -> None:
    """Refuse a site that no longer describes its FFN, or that is not in ``model``."""
    allowed = "one site, such as find_ffns(model)[0]"
    require(isinstance(site, Site), "site", type(site), allowed)
    if model is not None:
        require(isinstance(model, nn.Module), "model", model, "a torch.nn.Module")
    if not is_current(site):
        raise ValueError(
            f"the site {title(site)!r} is out of date: its FFN has been replaced or "
            f"changed since it was found. Call find_ffns(model) again."
        )
    homes = site.origin, site.module  # the first is met at once, even if wrapped
    if model is not None and not any(part in homes for part in model.modules()):
        raise ValueError(f"the site {title(site)!r} belongs to another model")


def is_current(site: Site) -> bool:
    """Whether its module is where it was, with the same weights in the same shapes."""
    now = weights_of(site.module, site.parts)
    # Offloading makes its weights on the meta device anew for each pass.
    kept = all(p.is_meta for p in set(site.parameters) ^ set(now.values()))
    try:
        there = all(site.origin.get_submodule(p) is site.module for p in site.paths)
    except AttributeError:  # there is no such path any more
        return False
    return there and shapes_of(now) == site.shapes and kept


def child_of(path: str) -> str:
    return path.split(".")[0]


def title(site: Site) -> str:
    return site.name or type(site.module).__name__


def first_few(names: list[str]) -> str:
    shown = ", ".join(names[:4])
    return f"{shown} and {len(names) - 4} more" if len(names) > 4 else shown
