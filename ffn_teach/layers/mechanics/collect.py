"""Gathering what the extra losses need from a whole model's forward pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from ffn_teach.layers.adaptive import DynamicFFN
from ffn_teach.layers.mechanics.padding import Padding
from ffn_teach.layers.moe import MoELayer
from ffn_teach.layers.routing import Routing


class RoutingLog(list[Routing]):
    """A list of :class:`~ffn_teach.Routing`, one for each call of an MoE layer."""

    def __init__(self) -> None:
        super().__init__()
        self._loads: dict[MoELayer, Tensor] = {}

    def balance_loss(self) -> Tensor:
        """The mean of the layers' balance losses; zero if no MoE layer ran."""
        # Loss first, then the mean: pooled, one layer's excess would hide another's.
        return _mean([routing.balance_loss() for routing in self])

    def z_loss(self) -> Tensor:
        """The mean of the layers' z-losses; zero if no MoE layer ran."""
        return _mean([routing.z_loss() for routing in self])

    def update_biases(self, rate: float = 0.001, *, group: Any = None) -> None:
        """Update each ``bias_balancing`` layer once, from its training-mode calls.

        In distributed training, every rank of the process ``group`` must call it.
        """
        for layer, load in self._loads.items():
            layer.update_bias(load, rate, group=group)
        self._loads.clear()

    def _record(
        self, layer: MoELayer, padding: Padding, routing: Routing, x: Tensor
    ) -> None:
        if ModuleTracker().is_bw:  # checkpointing repeats the forward pass in backward
            return
        if (real := padding.real_tokens(x)) is not None:
            with _outside_checkpoints():
                routing = _only(routing, real[routing.tokens].nonzero()[:, 0])
        self.append(routing)
        if layer.training and layer.balance_bias is not None:
            self._loads[layer] = self._loads.get(layer, 0) + routing.load()


def _outside_checkpoints() -> AbstractContextManager:
    """For work that a checkpoint around the layer will not see repeated in backward."""
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)


def _only(routing: Routing, rows: Tensor) -> Routing:
    fields = vars(routing).items()
    cut: Any = {name: each[rows] for name, each in fields if isinstance(each, Tensor)}
    return replace(routing, **cut)


def _mean(losses: list[Tensor]) -> Tensor:
    return torch.stack(losses).mean() if losses else torch.zeros(())


@contextmanager
def collect_routing(model: nn.Module) -> Iterator[RoutingLog]:
    """Collect the routing of every :class:`MoELayer` in ``model``, with its graph.

    ::

        with collect_routing(model) as routings:
            loss = criterion(model(x), y)
        (loss + 0.01 * routings.balance_loss()).backward()
        optimizer.step()
        routings.update_biases()

    Padding is left out. It is read from the ``mask`` given to a layer, or from the
    ``(batch, length)`` mask given to the model around it: ``attention_mask`` or
    ``src_key_padding_mask``, and in a decoder ``decoder_attention_mask``, ``labels`` or
    ``tgt_key_padding_mask``. Only a layer's own ``mask`` also keeps padding from
    taking up an expert's capacity.

    Under ``torch.compile`` the graph ends at each MoE. With ``fullgraph=True``, take
    each loss from :meth:`MoELayer.route` instead.

    Checkpoint with ``use_reentrant=False``. The reentrant kind runs its forward pass
    without a graph, so the losses collected from it cannot train the router.
    """
    log = RoutingLog()
    with ExitStack() as hooks:
        for path, layer in model.named_modules():
            if isinstance(layer, MoELayer):
                if layer.training and layer.balance_bias is not None:
                    # A rank that skips this layer must still join in its update.
                    log._loads[layer] = torch.zeros_like(layer.balance_bias).long()
                record = partial(log._record, layer, Padding(model, path, hooks))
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
