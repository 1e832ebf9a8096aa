"""The memory that a layer takes, in bytes, counted and not sampled."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.probes.state import call_with, tensors_in


def saved_bytes(module: nn.Module, x: Tensor) -> int:
    """How much a forward pass keeps for the backward pass, weights aside.

    The module runs in the mode that it is in: dropout saves a mask only in training.
    """
    saved = {}

    def note(tensor: Tensor) -> Tensor:
        saved[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    buffers = {each: each.clone() for each in module.buffers()}
    given = x.detach().clone().requires_grad_(x.is_floating_point())
    with torch.enable_grad(), hooks:  # on copies, since training may change a buffer
        call_with(module, buffers, (given,), {})
    weights = {id(parameter.untyped_storage()) for parameter in module.parameters()}
    return sum(each.nbytes() for key, each in saved.items() if key not in weights)


def peak_bytes(run: Callable[[], object]) -> int:
    """The most memory held at once by tensors that ``run()`` makes, on any device.

    Scratch space inside one operation, and the allocator's cache, are not seen.
    """
    try:
        from torch.utils._python_dispatch import TorchDispatchMode
    except ImportError as error:
        problem = f"peak_bytes needs TorchDispatchMode, which torch {torch.__version__}"
        raise RuntimeError(f"{problem} has moved. Use torch 2.11 to 2.13.") from error
    alive: dict[int, int] = {}
    peak = [0]

    class Tracker(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            given = _storages((args, kwargs))  # a view or a change in place takes none
            for key, storage in _storages(result).items():
                if key not in given and key not in alive:
                    alive[key] = storage.nbytes()
                    weakref.finalize(storage, alive.pop, key)
            peak[0] = max(peak[0], sum(alive.values()))
            return result

    with Tracker():
        run()
    return peak[0]


def _storages(tree: Any) -> dict[int, torch.UntypedStorage]:
    return {id(t.untyped_storage()): t.untyped_storage() for t in tensors_in(tree)}
