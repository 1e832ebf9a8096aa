"""The housekeeping of an MoE layer: its listeners, its bias, copying and loading."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch import distributed as dist

from ffn_teach._checks import require
from ffn_teach.layers.mechanics.precision import Float32Linear
from ffn_teach.layers.router import Router
from ffn_teach.layers.routing import Routing

ROUTER_SETTINGS = ["top_k", "renormalize", "capacity_factor"]


def _of_the_router(name: str) -> Any:
    return property(
        lambda layer: getattr(layer.router, name),
        lambda layer, value: setattr(layer.router, name, value),
    )


class MoEBase(nn.Module):
    """The part of ``MoELayer`` that has no bearing on its output."""

    balance_bias: Tensor | None  # always float32: in bfloat16, 0.5 + 0.001 is 0.5
    top_k = _of_the_router("top_k")
    renormalize = _of_the_router("renormalize")
    capacity_factor = _of_the_router("capacity_factor")

    def __init__(self) -> None:
        super().__init__()
        self.listeners: list[Callable[[Routing, Tensor], None]] = []

    def reset_parameters(self) -> None:
        """Zero the balancing bias. The gate and the experts reset themselves."""
        if self.balance_bias is not None:
            self.balance_bias.zero_()

    def register_buffer(
        self, name: str, tensor: Tensor | None, persistent: bool = True
    ) -> None:
        # Assigning to a buffer comes here, and so does load_state_dict(assign=True).
        if name == "balance_bias" and tensor is not None:
            tensor = tensor.float()
        super().register_buffer(name, tensor, persistent)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        # torch has no public hook for .to() and .half(). If it ever stops calling
        # this private one, the bias is cast, and _bias_and_load says so.
        before = self.balance_bias
        super()._apply(fn, *args, **kwargs)
        after = self.balance_bias
        if before is not None and after is not None and after.dtype != torch.float32:
            self.balance_bias = before.to(after.device)
        return self

    def _announce(self, routing: Routing, x: Tensor) -> None:
        if not self.listeners:  # not hooks: compiled code misses one that comes later
            return
        if torch.compiler.is_compiling():
            torch.compiler.disable(self._tell)(routing, x)
        else:
            self._tell(routing, x)

    def _tell(self, routing: Routing, x: Tensor) -> None:
        for listen in self.listeners:
            listen(routing, x)

    def _bias_and_load(self, load: Tensor, group: Any) -> tuple[Tensor, Tensor]:
        """The bias, and ``load`` summed over the processes that train this layer."""
        bias = self.balance_bias
        if bias is None:
            raise ValueError("update_bias needs a layer built with bias_balancing=True")
        if bias.dtype != torch.float32:
            raise RuntimeError(
                f"balance_bias was cast to {bias.dtype}, which would round its steps "
                f"away. After casting the model, set "
                f"layer.balance_bias = layer.balance_bias.float()"
            )
        shape, wanted = tuple(load.shape), tuple(bias.shape)
        require(shape == wanted, "load's shape", shape, str(wanted))
        load = load.detach().to(bias, copy=True)
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(load, group=group)
        return bias, load

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"listeners": []}  # no one listens to a copy

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        # A layer saved with no router holds the router's settings itself.
        settings = {name: state.pop(name) for name in ROUTER_SETTINGS if name in state}
        super().__setstate__(state)
        if settings:
            experts: Any = self.experts
            self.router = Router(len(experts), **settings).train(self.training)
            if type(self.gate) is nn.Linear:
                self.gate.__class__ = Float32Linear
