"""What the finder hands to every other probe: an FFN, and where its parts lie."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn

from ffn_teach._checks import require
from ffn_teach.layers.activations import Activation

UNCALLED = (
    "never calls {0} as a module, so no hook sees it. Where it multiplies by that "
    "map's weight, as with F.linear, write self.{0}(...)"
)


class Maps(NamedTuple):
    """A dense FFN's linear maps, as paths from its site's module."""

    ups: tuple[str, ...]  # in our own layers and in named ones, the gate is first
    down: str
    alone: bool = True  # the module is this FFN, and no larger block
    own: bool = False  # it is one of this package's layers
    activation: str | Activation | None = None  # if the reader named it
    traced: bool = True  # a trace showed that the maps are called


class Bank(NamedTuple):
    """A mixture's parts, as paths from its site's module."""

    path: str  # the child that holds the experts; "" if no single one does
    router: str  # the matrix that scores them
    stacks: tuple[str, ...] = ()  # tensors that hold one matrix of every expert
    experts: tuple["Site", ...] = ()  # in place of stacks, if experts are modules
    shared: tuple["Site", ...] = ()
    alone: bool = True


@dataclass(frozen=True, eq=False)
class Site:
    """One FFN in a model, as :func:`find_ffns` returns it.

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
    num_experts: int = 1
    top_k: int = 1
    _parts: Any = field(default=None, repr=False)  # Maps, or an MoE's Bank
    # The parameters in the experts that a token skips.
    _unused: int | None = field(default=0, repr=False)
    # Every path of every module of the model, by id. All of its sites share one.
    _paths: dict[int, list[str]] = field(default_factory=dict, repr=False)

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
        if self._unused is None:
            raise ValueError(
                f"the experts of {title(self)} differ in size, so how many parameters "
                f"a token uses depends on the token"
            )
        return self.n_params - self._unused


def check_site(site: object) -> None:
    allowed = "one site, such as find_ffns(model)[0]"
    require(isinstance(site, Site), "site", type(site), allowed)


def child_of(path: str) -> str:
    return path.split(".")[0]


def title(site: Site) -> str:
    return site.name or type(site.module).__name__


def first_few(names: list[str]) -> str:
    shown = ", ".join(names[:4])
    return f"{shown} and {len(names) - 4} more" if len(names) > 4 else shown
