"""Running, overhearing and copying a model without disturbing it."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.overrides import TorchFunctionMode

Kind = TypeVar("Kind", bound=nn.Module)
PRODUCTS = {"linear", "conv1d", "matmul", "rmatmul", "einsum"}  # as Overhear names them
PRODUCTS |= {"mm", "bmm", "addmm", "baddbmm", "grouped_mm"}
WRAPPERS = ["_hf_hook", "_old_forward", "_original_forward"]  # accelerate's, of forward
_LOCK = threading.Lock()
_OPEN: list[tuple[int, set[nn.Module]]] = []  # each open probe's thread and modules
_SETTINGS = ExitStack()  # torch's are global, so the last probe to end restores them


@contextmanager
def hookable(model: nn.Module) -> Iterator[None]:
    """Take a model for this thread, and turn off the fast paths that skip hooks."""
    mine = thread, modules = threading.get_ident(), set(model.modules())
    with _LOCK:
        if any(other != thread and modules & held for other, held in _OPEN):
            raise ValueError(
                "another thread is probing this model, and each would count the "
                "other's tokens. Wait for it, or probe a copy.deepcopy of the model."
            )
        if not _OPEN:
            mha = torch.backends.mha
            _SETTINGS.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
        if not _OPEN and "torch._dynamo" in sys.modules:  # else nothing is compiled
            _SETTINGS.enter_context(torch.compiler.set_stance("force_eager"))
        _OPEN.append(mine)
    try:
        yield
    finally:
        with _LOCK:
            _OPEN.remove(mine)
            if not _OPEN:
                _SETTINGS.close()


@contextmanager
def observing(model: nn.Module, *, gradients: bool = False) -> Iterator[None]:
    """Run in eval mode, then give every submodule its own mode back."""
    with hookable(model), torch.set_grad_enabled(gradients), ExitStack() as restore:
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
            module.training = False
        yield


@contextmanager
def experts_in_turn(module: nn.Module, way: str = "eager") -> Iterator[None]:
    """Have transformers run stacked experts in its plain loop, which takes any width.

    The loop needs values. On the meta device, ask for the ``way`` ``"batched_mm"``.
    """
    name = "_experts_implementation"
    with ExitStack() as restore:
        for config in (getattr(part, "config", None) for part in module.modules()):
            if getattr(config, name, way) != way:
                restore.callback(setattr, config, name, getattr(config, name))
                setattr(config, name, way)
        yield


class Overhear(TorchFunctionMode):
    """Hands each call of a torch function to ``handle(name, call, args)``."""

    def __init__(self, handle: Callable[[str, Callable, tuple], Any]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        return self.handle(name, lambda *given: func(*given, **kwargs or {}), args)


@contextmanager
def during(
    module: nn.Module,
    context: Callable[[Tensor], AbstractContextManager],
    *,
    outermost: bool = True,
) -> Iterator[None]:
    """Make each call ``module(x, ...)`` inside ``with context(x):``."""
    call = ExitStack()

    def enter(_: nn.Module, args: tuple, kwargs: dict) -> None:
        call.enter_context(context(next(tensors_in((args, kwargs)))))

    with (
        call,  # a call that raises is closed here, with its exception
        module.register_forward_pre_hook(enter, with_kwargs=True, prepend=outermost),
        module.register_forward_hook(lambda *_: call.close(), prepend=not outermost),
    ):
        yield


def copy_without_hooks(module: Kind, swaps: dict[int, Any] | None = None) -> Kind:
    """A deep copy, with ``swaps[id(part)]`` in place of each such part."""
    made: dict[int, Any] = {}
    for part in module.modules():
        for name, value in vars(part).items():
            if name.startswith(("_forward_", "_backward_")) and isinstance(value, dict):
                # Pruning's hook is part of what the module computes.
                hooks = [*value.items()]
                kept = [(k, h) for k, h in hooks if isinstance(h, BasePruningMethod)]
                made[id(value)] = type(value)(kept)
            elif name in WRAPPERS:
                made[id(value)] = None
            elif name != "_parameters":  # deepcopy refuses a tensor with a graph
                graphs = (each for each in tensors_in(value) if not each.is_leaf)
                made |= {id(each): each.detach().clone() for each in graphs}
    twin = copy.deepcopy(module, made | (swaps or {}))
    for state in map(vars, twin.modules()):
        for name in [*WRAPPERS, "forward"] if state.keys() & WRAPPERS else ():
            state.pop(name, None)
        # Or transformers would not put its own hooks back.
        state.pop("_output_capturing_hooks_installed", None)
    return twin


def call_with(
    module: nn.Module, swaps: dict[Tensor, Tensor], args: tuple, kwargs: dict
) -> None:
    """Call a module with ``swaps[tensor]`` in place of each such parameter or buffer."""
    named = {
        name: swaps[tensor]
        for path, part in module.named_modules()
        for own in [part.named_parameters, part.named_buffers]
        for name, tensor in own(path, recurse=False)
        if tensor in swaps
    }
    # Left to tie them, torch swaps a shared module's twice, and never swaps them back.
    torch.func.functional_call(module, named, args, kwargs, tie_weights=False)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in a module's arguments or output, however they are packed."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)


def first_tensor(value: Any) -> Tensor | None:
    return next(tensors_in(value), None)
