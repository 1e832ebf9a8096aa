"""What a module costs: parameters to store, and arithmetic to run."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ffn_teach.probes.state import call_with, experts_in_turn, observing, tensors_in


def count_parameters(module: nn.Module) -> int:
    """How many learnt numbers a module holds. A tied matrix counts once."""
    return sum(parameter.numel() for parameter in module.parameters())


def count_flops(module: nn.Module, *args: Any, **kwargs: Any) -> int:
    """Run ``module(*args, **kwargs)`` and count its floating-point operations.

    Only matrix products count, grouped and sparse ones too, at two operations for each
    multiply-and-add. Biases, activations and norms are left out, as is usual. A model
    from :func:`~ffn_teach.lab.load_architecture` is counted without its weights.
    """
    # The counter fails on a slice of a parameter that is taken with gradients off.
    weights: dict = {each: each.detach() for each in module.parameters()}
    meta = bool(weights) and all(each.is_meta for each in weights.values())
    inputs = {
        id(each): each.detach().to("meta" if meta else each.device)
        for each in tensors_in((args, kwargs))
    }
    args = tuple(inputs.get(id(each), each) for each in args)
    kwargs = {name: inputs.get(id(each), each) for name, each in kwargs.items()}
    # torch's counter has no formula for the CPU's fused attention, and would skip it.
    with (
        observing(module),
        experts_in_turn(module, "batched_mm") if meta else nullcontext(),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=FORMULAS) as counter,
    ):
        call_with(module, weights, args, kwargs)
    return counter.get_total_flops()


def _grouped(a: torch.Size, b: torch.Size, *_: Any, **__: Any) -> int:
    batches = a[0] if len(a) == len(b) == 3 else 1
    return 2 * batches * a[-2] * a[-1] * b[-1]


def _weighted_rows(table: torch.Size, rows: torch.Size, *rest: Any, **_: Any) -> int:
    weighted = len(rest) > 4 and rest[4] is not None  # per_sample_weights
    return 2 * rows.numel() * table[1] if weighted else 0


# Products for which torch's counter has no formula. Each is given shapes.
FORMULAS = {
    getattr(torch.ops.aten, name): formula
    for name, formula in [
        ("_grouped_mm", _grouped),
        ("_embedding_bag", _weighted_rows),
        ("_embedding_bag_forward_only", _weighted_rows),
        ("mv", lambda matrix, *_, **__: 2 * matrix.numel()),
    ]
    if hasattr(torch.ops.aten, name)  # a torch without the name cannot run it either
}
