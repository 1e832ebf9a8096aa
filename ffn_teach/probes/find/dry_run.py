"""Running a copy of a module on made-up numbers, to learn how it is wired.

The copy is float32 and on the CPU, and needs none of the real weights: a model can be
in half precision, on a GPU, or on the meta device with no weights at all.
"""

import inspect
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.probes import state
from ffn_teach.probes.parts import norms_in


def noise(*shape: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def cpu_copy(module: nn.Module, swaps: dict[nn.Module, Any], real: bool = False) -> Any:
    """A copy with random weights, or the real ones, and ``swaps[part]`` for a part."""
    made = {id(part): other for part, other in swaps.items()}
    gone = {parameter for part in swaps for parameter in part.parameters()}
    for seed, each in enumerate([*module.parameters(), *module.buffers()]):
        learnt, shape = isinstance(each, nn.Parameter), each.shape
        if each in gone:
            continue
        if each.is_floating_point() and (each.is_meta or (learnt and not real)):
            row = (len(each), 1, shape[-1]) if each.ndim == 3 else shape[-1:]
            drawn = shape if shape.numel() < 2**18 else row  # repeated, in each matrix
            values = (noise(*drawn, seed=seed) / (1, *shape)[-1] ** 0.5).expand(shape)
        else:
            values = torch.zeros_like(each, device="cpu") if each.is_meta else each
            dtype = torch.float32 if each.is_floating_point() else None
            values = values.detach().to("cpu", dtype, copy=True)
        made[id(each)] = nn.Parameter(values, requires_grad=False) if learnt else values
    return state.copy_without_hooks(module, made)


def try_run(module: nn.Module, x: Tensor) -> Tensor | None:
    """The output of :func:`attempt`, where the reason for having none is not needed."""
    return attempt(module, x)[0]


def attempt(
    module: nn.Module, x: Tensor, norms: Callable = lambda: True
) -> tuple[Tensor | None, Exception | None]:
    """``module(x)``, or what it raised. Norms act only while ``norms()``."""
    more = [*inspect.signature(module.forward).parameters.values()][1:]
    more = [p for p in more if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    # A decoder's memory or a residual can be x too; a mask can be left out.
    rest = [None if "mask" in each.name else x.clone() for each in more]

    def skip_norms(name: str, call: Callable, args: tuple) -> Any:
        skip = name in ("layer_norm", "rms_norm") and not norms()
        return args[0] if skip else call(*args)

    with (
        state.observing(module),
        state.experts_in_turn(module),
        torch.random.fork_rng([]),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(action="ignore"),
        state.Overhear(skip_norms),
        ExitStack() as hooks,
    ):
        for norm in norms_in(module):
            hook = norm.register_forward_hook(lambda _, a, y: y if norms() else a[0])
            hooks.enter_context(hook)
        try:
            output = module(x.clone(), *rest)
        except MemoryError:
            raise
        except Exception as error:  # someone else's code may refuse x in any way
            return None, error.with_traceback(None)  # its frames hold large tensors
    return state.first_tensor(output), None


def same(a: Tensor | None, b: Tensor | None, tolerance: float = 1e-5) -> bool:
    """Whether two results agree, by relative error and whatever their shapes."""
    if a is None or b is None or a.numel() != b.numel():
        return False
    return bool((a.flatten() - b.flatten()).norm() <= tolerance * b.norm())
