"""Reaching the hidden values inside a site, to read them or to change them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.probes.parts import features_last
from ffn_teach.probes.site import UNCALLED, Site, title
from ffn_teach.probes.state import PRODUCTS, Overhear, during, experts_in_turn

# Given hidden values, and where the activation's input was above zero if that is known.
See = Callable[[Tensor, Tensor | None], Any]
ACTIVATION_CALLS = {
    *["relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu"],
    *["mish", "softplus", "hardswish", "hardtanh", "sigmoid", "tanh", "erf"],
}


class _Signs:
    """Overhears where the first activation after an up map is given a value above 0."""

    def __init__(self, d_ff: int) -> None:
        self.d_ff, self.waiting, self.on = d_ff, False, torch.empty(0)

    def arm(self) -> None:
        self.waiting = not len(self.on)

    def hear(self, name: str, call: Callable, args: tuple) -> Any:
        heard = self.waiting and name in ACTIVATION_CALLS and args
        if heard and args[0].shape[-1:] == (self.d_ff,):
            self.waiting, self.on = False, (args[0] > 0).reshape(-1, self.d_ff)
        return call(*args)

    def turn(self, hidden: Tensor, dim: int) -> None:
        if self.on.numel() == hidden.numel():  # put each expert's rows together
            self.on = self.on.view(hidden.shape).movedim(dim, 0).flatten(0, -2)

    def take(self, hidden: Tensor) -> Tensor | None:
        rows = hidden.shape[:-1].numel()
        on, self.on, self.waiting = self.on[:rows], self.on[rows:], False
        return on.view(hidden.shape) if on.numel() == hidden.numel() else None


@contextmanager
def watch_dense(site: Site, see: See) -> Iterator[None]:
    maps, ups, down, signs = site.maps, site.ups, site.down, _Signs(site.d_ff)
    # Our layers that take no activation have a ReLU, and may then drop some units.
    by_sign = maps.own and not hasattr(site.module, "activation")
    firsts: list[Tensor] = []  # if no activation is heard, what the first map gave

    def after_up(up: nn.Module, _: tuple, output: Tensor) -> None:
        signs.arm()
        if up is ups[0] and (maps.own or site.kind == "plain"):
            firsts[:] = [features_last(up, output) > 0]

    def after_down(_: nn.Module, args: tuple, __: Tensor) -> None:
        hidden = features_last(down, args[0])
        on = hidden > 0 if by_sign else signs.take(hidden)
        # Other code may shift what the map gave, and then the two signs differ.
        if on is None and firsts and (maps.own or firsts[0].equal(hidden > 0)):
            on = firsts.pop()
        see(hidden, on)

    with down.register_forward_hook(after_down), ExitStack() as hooks:
        hooks.enter_context(_called(site))
        for up in ups:
            hooks.enter_context(up.register_forward_hook(after_up))
        if not (maps.own or isinstance(down, nn.Conv1d)):
            hooks.enter_context(during(site.module, lambda _: Overhear(signs.hear)))
        yield


@contextmanager
def edit_dense(site: Site, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Give the whole down map, with any adapter, ``edit(hidden)`` for its input."""
    down = site.down
    if site.maps.leaks:
        raise ValueError(
            f"the hidden values of {title(site)} also reach its output without passing "
            f"through {site.maps.down}, so they cannot be changed there. Put that map "
            f"and the adapter beside it in one module, which the FFN calls."
        )

    def before(_: nn.Module, args: tuple) -> tuple:
        return features_last(down, edit(features_last(down, args[0]))), *args[1:]

    with down.register_forward_pre_hook(before), _called(site):
        yield


@contextmanager
def _called(site: Site) -> Iterator[None]:
    """Refuse each run of the FFN in which a hook on its down map would be missed."""
    called: set[nn.Module] = set()

    def end(*_: Any) -> None:
        missed = site.down not in called and bool(called or site.maps.alone)
        called.clear()
        if missed:  # a larger block may skip its FFN, and then calls no map of it
            raise ValueError(f"{title(site)} {UNCALLED.format(site.maps.down)}.")

    with site.module.register_forward_hook(end), ExitStack() as hooks:
        for part in [*site.ups, site.down]:
            hooks.push(part.register_forward_pre_hook(lambda m, _: called.add(m)))
        yield


def listed_experts(site: Site) -> tuple[Site, ...]:
    """The experts that are modules; none if they are stacked."""
    mixture = site.mixture
    alike = [each for each in mixture.experts if each.d_ff == site.d_ff]
    if not mixture.stacks and len(alike) != site.num_experts:
        iter(attrgetter(mixture.path)(site.module))  # a GroupedMoE has its own advice
        raise ValueError(f"the experts of {title(site)} are not FFNs of one width")
    return mixture.experts


@contextmanager
def hook_experts(site: Site, visit: Callable[..., Tensor | None]) -> Iterator[None]:
    """Call ``visit(expert, inputs, hidden, on)``, which may return new hidden values.

    Stacked experts have no module to hook. An expert's first product with a stack has
    its inputs, and its last has its hidden values.
    """
    inputs: dict[int, Tensor] = {}
    uses: Counter[int] = Counter()
    signs, stacks = _Signs(site.d_ff), site.mixture.stacks

    def step(expert: int, rows: Tensor) -> Tensor:
        uses[expert] += 1
        if uses[expert] % len(stacks):
            inputs[expert] = rows
            signs.arm()
            return rows
        new = visit(expert, inputs.pop(expert), rows, signs.take(rows))
        return rows if new is None else new

    def hear(name: str, call: Callable, args: tuple) -> Any:
        at = [n for n, each in enumerate(args) if isinstance(each, Tensor)]
        if name not in PRODUCTS or len(at) < 2:
            return signs.hear(name, call, args)
        left, right = at[-2:] if "add" in name else at[:2]
        for stack in (attrgetter(path)(site.module) for path in stacks):
            offset, rows = args[right].data_ptr() - stack.data_ptr(), args[left]
            if not 0 <= offset < stack.nbytes:
                continue
            dim = _experts_dim(args, rows, site.num_experts)
            if args[right].ndim == 2:
                rows = step(offset * site.num_experts // stack.nbytes, rows)
            elif dim is None:
                for expert in range(site.num_experts):  # each is given every token
                    step(expert, rows)
            else:
                signs.turn(rows, dim)
                rows = torch.stack([step(*e) for e in enumerate(rows.unbind(dim))], dim)
            return call(*args[:left], rows, *args[left + 1 :])
        return call(*args)

    def before(expert: int, _: nn.Module, args: tuple) -> None:
        inputs[expert] = args[0]

    def after(expert: int, hidden: Tensor, on: Tensor | None) -> None:
        visit(expert, inputs.pop(expert), hidden, on)

    with ExitStack() as hooks:
        for n, each in enumerate(listed_experts(site)):
            hooks.push(each.module.register_forward_pre_hook(partial(before, n)))
            hooks.enter_context(watch_dense(each, partial(after, n)))
        if stacks:
            hooks.enter_context(experts_in_turn(site.module))
            hooks.enter_context(Overhear(hear))
        yield
    if stacks and (inputs or not uses):
        problem = f"{title(site)} runs its experts in a way that hides them"
        raise ValueError(f"{problem}. Probe the copy that extract(site) makes.")


def _experts_dim(args: tuple, rows: Tensor, count: int) -> int | None:
    """Where the rows of a product with a whole stack count the experts, if they do."""
    if not isinstance(args[0], str):
        return 0 if rows.ndim == 3 and len(rows) == count else None
    mine, stacks = args[0].replace(" ", "").replace("...", "").split(",")[:2]
    return mine.index(stacks[0]) - len(mine) if stacks[0] in mine else None
