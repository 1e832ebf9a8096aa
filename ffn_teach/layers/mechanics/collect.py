"""Gathering what the extra losses need from a whole model's forward pass."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from ffn_teach.layers.adaptive import DynamicFFN
from ffn_teach.layers.mechanics.padding import Padding
from ffn_teach.layers.moe import MoELayer
from ffn_teach.layers.routing import Routing

BY_TOKEN = ["tokens", "logits", "probs", "experts", "weights", "kept"]


class RoutingLog(list[Routing]):
    """A list of :class:`~ffn_teach.Routing`, one for each call of an MoE layer.

    To accumulate gradients, start from ``whole = RoutingLog()`` and add each
    micro-batch's log with ``whole += log``. Its losses and its update of the biases
    are then those of one large batch.
    """

    def __init__(self) -> None:
        super().__init__()
        self._loads: dict[MoELayer, Tensor] = {}
        self._calls: dict[Routing, _Call] = {}

    def extend(self, other: Iterable[Routing]) -> None:
        super().extend(other)
        if isinstance(other, RoutingLog):
            self._calls |= other._calls
            for layer, load in other._loads.items():
                self._loads[layer] = self._loads.get(layer, 0) + load

    def __iadd__(self, other: Iterable[Routing]) -> Self:  # type: ignore[override, misc]
        self.extend(other)
        return self

    def balance_loss(self) -> Tensor:
        """The mean of the layers' balance losses; zero if no MoE layer ran."""
        # Loss first, then the mean: pooled, one layer's excess would hide another's.
        return self._mean(Routing.balance_loss)

    def z_loss(self) -> Tensor:
        """The mean of the layers' z-losses; zero if no MoE layer ran."""
        return self._mean(Routing.z_loss)

    def update_biases(self, rate: float = 0.001, *, group: Any = None) -> None:
        """Update each ``bias_balancing`` layer once, from its training-mode calls.

        In distributed training, every rank of the process ``group`` must call it.
        """
        if not all(routing in self._calls for routing in self):
            raise ValueError(
                "a Routing alone does not say which layer made it. Add whole logs "
                "from collect_routing, as in: whole += log"
            )
        for layer, load in self._loads.items():
            layer.update_bias(load, rate, group=group)
        self._loads.clear()

    def _mean(self, loss_of: Callable[[Routing], Tensor]) -> Tensor:
        micro_batches: dict[_Call | Routing, list[Routing]] = {}
        for routing in self:
            call = self._calls.get(routing, routing)
            micro_batches.setdefault(call, []).append(routing)
        losses = []
        for call, parts in micro_batches.items():
            loss = loss_of(_joined(parts))
            if isinstance(call, _Call) and call.learns and not loss.requires_grad:
                loss.requires_grad_().register_hook(_refuse_to_train)
            losses.append(loss)
        return torch.stack(losses).mean() if losses else torch.zeros(())

    def _record(
        self,
        layer: MoELayer,
        padding: Padding,
        turns: Iterator[int],
        routing: Routing,
        x: Tensor,
    ) -> None:
        if ModuleTracker().is_bw:  # checkpointing repeats the forward pass in backward
            return
        real = padding.real_tokens(x)
        if real is not None:
            with _outside_checkpoints():
                routing = _only(routing, real[routing.tokens].nonzero()[:, 0])
        self.append(routing)
        learns = layer.training and any(
            p.requires_grad for p in layer.gate.parameters()
        )
        self._calls[routing] = _Call(layer, next(turns), learns)
        if layer.training and layer.balance_bias is not None:
            self._loads[layer] = self._loads.get(layer, 0) + routing.load()


class _Call(NamedTuple):
    """What is the same about one call of a layer in every micro-batch."""

    layer: MoELayer
    turn: int  # a layer that several blocks share is called more than once
    learns: bool


def _refuse_to_train(_: Tensor) -> None:
    raise RuntimeError(
        "this loss cannot train the router, which ran without a graph: under no_grad, "
        "or in a reentrant checkpoint. Checkpoint with use_reentrant=False"
    )


def _outside_checkpoints() -> AbstractContextManager:
    """For work that a checkpoint around the layer will not see repeated in backward."""
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)


def _only(routing: Routing, rows: Tensor) -> Routing:
    cut: Any = {name: getattr(routing, name)[rows] for name in BY_TOKEN}
    return replace(routing, **cut)


def _joined(parts: list[Routing]) -> Routing:
    if len(parts) == 1:
        return parts[0]
    rows: Any = {n: torch.cat([getattr(part, n) for part in parts]) for n in BY_TOKEN}
    return Routing(**rows)


@contextmanager
def collect_routing(model: nn.Module) -> Iterator[RoutingLog]:
    """Collect the routing of every :class:`MoELayer` in ``model``, with its graph.

    Run the model inside the block, add the log's ``balance_loss()`` to your own, and
    call its ``update_biases()`` after the optimiser's step.

    Padding is left out. It is read from the ``mask`` given to a layer, or else from the
    model around it, just as :mod:`~ffn_teach.probes` reads it; a mask that could mean
    two things is refused. Only a layer's own ``mask`` also keeps padding from taking
    up an expert's capacity.

    Under ``torch.compile`` the graph ends at each MoE. With ``fullgraph=True``, take
    each loss from :meth:`MoELayer.route` instead.

    A reentrant checkpoint runs its forward pass without a graph, so ``backward``
    refuses the losses collected from it. Checkpoint with ``use_reentrant=False``.
    """
    log = RoutingLog()
    with ExitStack() as hooks:
        padding = Padding(model, hooks)
        for layer in model.modules():
            if isinstance(layer, MoELayer):
                if layer.training and layer.balance_bias is not None:
                    # A rank that skips this layer must still join in its update.
                    log._loads[layer] = torch.zeros_like(layer.balance_bias).long()
                record = partial(log._record, layer, padding, itertools.count())
                layer.listeners.append(record)
                hooks.callback(layer.listeners.remove, record)
        yield log


@contextmanager
def collect_widths(model: nn.Module) -> Iterator[list[Tensor]]:
    """Collect each token's width, with its graph, from every :class:`DynamicFFN`.

    A compiled model that has such a layer runs uncompiled inside the block.
    """
    widths: list[Tensor] = []

    def record(layer: DynamicFFN, args: tuple, kwargs: dict, _: Tensor) -> None:
        if ModuleTracker().is_bw:
            return
        with _outside_checkpoints():
            widths.append(layer.width(*args, **kwargs))

    with ExitStack() as hooks:
        for part in model.modules():
            if isinstance(part, DynamicFFN):
                hooks.enter_context(torch.compiler.set_stance("force_eager"))
                hooks.enter_context(
                    part.register_forward_hook(record, with_kwargs=True)
                )
        yield widths
