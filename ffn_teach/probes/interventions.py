"""Changing a model's hidden values for the length of a ``with`` block."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ContextDecorator, ExitStack, nullcontext
from functools import partial
from typing import Any

from torch import Tensor, nn

from ffn_teach._checks import check_integer, check_sizes, is_number, require
from ffn_teach.layers.adaptive import keep_largest
from ffn_teach.layers.mechanics.padding import Padding
from ffn_teach.probes.batches import texts_at
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.hooks import edit_dense, hook_experts, listed_experts
from ffn_teach.probes.site import Site, check_current
from ffn_teach.probes.state import during, hookable


class Change(ContextDecorator):
    """Hooks that wait for their ``with``, and warn if it never comes."""

    def __init__(self, name: str, hooks: Callable[[], Iterable[Any]]) -> None:
        self.name, self.hooks, self.used = name, hooks, False
        self.open: list[ExitStack] = []  # one for each block that it is in

    def __enter__(self) -> None:
        self.used = True
        with ExitStack() as stack:
            for hook in self.hooks():
                stack.enter_context(hook)
            self.open.append(stack.pop_all())

    def __exit__(self, *error: Any) -> None:
        self.open.pop().__exit__(*error)

    def __repr__(self) -> str:  # a notebook keeps a cell's last value, and shows this
        return f"{self.name} changes nothing by itself. Write: with {self.name}(...):"

    def __del__(self) -> None:
        if not self.used:
            warnings.warn(repr(self), stacklevel=2)


def keep_top_k(
    model: nn.Module,
    k: int | None = None,
    *,
    share: float | None = None,
    sites: Sequence[Site] | None = None,
) -> Change:
    """Keep only each token's hidden values of largest magnitude, and zero the rest.

    It acts inside a block: ``with keep_top_k(model, share=0.1): y = model(x)``.

    Args:
        model: The model to change. In an MoE, each expert is cut separately.
        k: How many units a token keeps in each FFN.
        share: Instead of ``k``: what share it keeps, rounded, and at least one.
        sites: Which FFNs; all of them if not given.
    """
    if (k is None) == (share is None):
        raise ValueError(f"give either k or share, got k={k!r} and share={share!r}")
    if share is None:
        check_sizes(k=k)
    else:
        require(is_number(share) and 0 < share <= 1, "share", share, "in (0, 1]")

    def cut(hidden: Tensor) -> Tensor:
        d_ff = hidden.shape[-1]
        units = k or max(1, round(d_ff * (share or 1)))
        return hidden if units >= d_ff else keep_largest(hidden, units)

    def cut_stacks(site: Site, _: Tensor) -> Any:
        return hook_experts(site, lambda _, __, hidden, ___: cut(hidden))

    def hooks() -> Iterator[Any]:
        yield hookable(model)
        for site in sites_of(model, sites):
            moe = site.kind == "moe"
            for part in listed_experts(site) + site.mixture.shared if moe else [site]:
                yield edit_dense(part, cut)
            if moe and site.mixture.stacks:  # innermost, so that a probe sees the cut
                yield during(site.module, partial(cut_stacks, site), outermost=False)

    return Change("keep_top_k", hooks)


def set_unit(
    site: Site, unit: int, value: float, *, position: int | None = None
) -> Change:
    """Hold one hidden unit at ``value``: at every position, or at one such as -1.

    It acts inside a block: ``with set_unit(site, 1272, 20.0): y = model(x)``.
    A negative position counts from the end of the batch, so pad on the left.
    """
    check_current(site)
    check_integer("unit", unit, 0, site.d_ff - 1)
    require(is_number(value), "value", value, "a finite number")
    inputs: list[Tensor] = []

    def note_input(x: Tensor) -> nullcontext:  # OPT flattens its batch after this
        inputs[:] = [x]
        return nullcontext()

    def hold(padding: Padding, hidden: Tensor) -> Tensor:
        changed = hidden.reshape(-1, site.d_ff).clone()
        rows: Tensor | slice = slice(None)
        if position is not None:
            tokens = inputs.pop() if hidden.ndim == 2 and inputs else hidden
            texts = texts_at(padding, tokens.shape[:-1])
            texts.check_order()
            length = texts.real.shape[1]
            check_integer("position", position, -length, length - 1)
            if position < 0 and not texts.real[:, position].all():
                raise ValueError(f"position {position} is padding. Pad on the left.")
            rows = texts.rows[:, position]
        changed[rows, unit] = value
        return changed.view(hidden.shape)

    def hooks() -> Iterator[Any]:
        check_current(site)
        yield hookable(site.module)
        following = ExitStack()
        yield following
        yield during(site.module, note_input)
        yield edit_dense(site, partial(hold, Padding(site.origin, following)))

    return Change("set_unit", hooks)
