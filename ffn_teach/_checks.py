"""Argument checks. Each error names the argument, its value and what is allowed."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeGuard, TypeVar

from torch import nn

Layer = TypeVar("Layer", bound=nn.Module)


def require(holds: bool, name: str, value: object, allowed: str) -> None:
    if not holds:
        shown = repr(value)
        shown = shown if len(shown) <= 200 else f"{shown[:200]}…"
        raise ValueError(f"{name} must be {allowed}, got {shown}")


def is_number(value: object) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    )


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    require(whole and low <= value <= high, name, value, f"an integer {allowed}")


def check_sizes(**sizes: object) -> None:
    for name, value in sizes.items():
        check_integer(name, value, 1)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        require(value in (True, False), name, value, "True or False")


def check_positive(name: str, value: Any) -> None:
    require(is_number(value) and value > 0, name, value, "a positive number")


def check_fraction(name: str, value: Any) -> None:
    holds = is_number(value) and 0 <= value < 1
    require(holds, name, value, "a number from 0 up to, but not including, 1")


def acts_as(module: object, kind: type[Layer]) -> TypeGuard[Layer]:
    """Whether it is a ``kind``, and no subclass has replaced ``forward``."""
    return isinstance(module, kind) and type(module).forward is kind.forward


def check_acts_as(name: str, module: object, kind: type[nn.Module]) -> None:
    allowed = f"a {kind.__name__}, with forward unchanged"
    require(acts_as(module, kind), name, type(module), allowed)


def check_plain_maps(name: str, ffn: nn.Module) -> None:
    """That its weights say all. An adapter such as LoRA shows only its base's."""
    for path in ["w_1", "w_2"]:
        linear = ffn.get_submodule(path)
        allowed = "a plain nn.Linear (merge any adapter into it first)"
        require(acts_as(linear, nn.Linear), f"{name}.{path}", type(linear), allowed)


def check_options(given: Collection[str], *takers: Callable) -> None:
    """For ``**options`` that are passed on: before any work, and in the caller's terms."""
    known = [name for taker in takers for name in taker.__kwdefaults__ or {}]
    for name in given:
        check_choice("an option", name, known)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    allowed = "one of " + ", ".join(map(repr, choices))
    require(value in list(choices), name, value, allowed)


def check_shared_expert(shared_d_ff: int | None, gate_shared: bool) -> None:
    check_flags(gate_shared=gate_shared)
    if shared_d_ff is None:
        require(
            not gate_shared, "gate_shared", True, "False unless shared_d_ff is given"
        )
    else:
        check_sizes(shared_d_ff=shared_d_ff)


def check_groups(num_experts: int, top_k: int, groups: int, top_groups: int) -> None:
    """That a router's groups are equal, and that the best of them hold ``top_k``."""
    check_integer("num_experts", num_experts, 1, 65_536)
    check_sizes(groups=groups)
    even = groups == 1 or (num_experts % groups == 0 and num_experts > groups)
    allowed = f"a number that cuts {num_experts} experts into equal groups of 2 or more"
    require(even, "groups", groups, allowed)
    check_integer("top_groups", top_groups, 1, groups)
    check_integer("top_k", top_k, 1, top_groups * num_experts // groups)
