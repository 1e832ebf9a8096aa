"""Calling the function that builds an FFN, and checking what it returns."""

import os
from collections.abc import Callable, Sequence

from torch import nn

from ffn_teach._checks import check_choice

MakeFFN = Callable[[int, int], nn.Module]


def make_ffn(name: str, make: MakeFFN, d_model: int, d_ff: int) -> nn.Module:
    """Call ``make``, which arrived as the argument ``name``, and check its result."""
    usable = callable(make) and not isinstance(make, nn.Module)
    ffn = make(d_model, d_ff) if usable else None
    if not isinstance(ffn, nn.Module):
        raise ValueError(
            f"{name} must be a class or function that builds a module from "
            f"(d_model, d_ff), got {make!r}"
        )
    return ffn


class SharedMaker:
    """What ``shared`` returns."""

    def __init__(self, make: MakeFFN, parts: Sequence[str] | None) -> None:
        self.make, self.parts = make, parts
        self.first: dict[tuple[int, int], nn.Module] = {}

    def __call__(self, d_model: int, d_ff: int) -> nn.Module:
        ffn = make_ffn("make", self.make, d_model, d_ff)
        original = self.first.setdefault((d_model, d_ff), ffn)
        if self.parts is None:
            return original
        for name in self.parts:
            check_choice("each of parts", name, dict(ffn.named_children()))
            setattr(ffn, name, getattr(original, name))
        return ffn

    def __reduce__(self) -> tuple:
        """A copy starts with nothing to share."""
        return SharedMaker, (self.make, self.parts)


def make_ffns(
    name: str, make: MakeFFN, d_model: int, widths: Sequence[int]
) -> list[nn.Module]:
    """One FFN for each width. Each has weights of its own, unless ``shared`` made it."""
    ffns = [make_ffn(name, make, d_model, widths[0])]
    separate = not isinstance(make, SharedMaker)
    if separate:
        _check_room(ffns[0], len(widths))
    ffns += [make_ffn(name, make, d_model, width) for width in widths[1:]]
    weights = [frozenset(ffn.parameters()) for ffn in ffns if [*ffn.parameters()]]
    if separate and len(set(weights)) < len(weights):
        raise ValueError(
            f"{name} must be a function that builds a new module at each call, got "
            f"{make!r}, which returns the same weights again. To share them on "
            f"purpose, wrap it in ffn_teach.layers.shared"
        )
    return ffns


def _check_room(first: nn.Module, count: int) -> None:
    """A GPU refuses what it cannot hold. A CPU would fill its memory and stall."""
    if not hasattr(os, "sysconf"):  # Windows
        return
    needed = count * sum(p.nbytes for p in first.parameters() if p.is_cpu)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise ValueError(
            f"{count:,} FFNs of this size need {needed / 1e9:,.0f} GB, and this machine "
            f"has {memory / 1e9:,.0f} GB. To count their parameters without storing "
            f"them, build them under torch.device('meta')"
        )
