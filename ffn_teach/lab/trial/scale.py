"""The scale of an FFN's initial weights: which matrices it applies to, and setting it."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from ffn_teach._checks import check_positive, require
from ffn_teach.lab.device import seeded
from ffn_teach.lab.training import Task
from ffn_teach.lab.transformer import ffns_of
from ffn_teach.probes.state import PRODUCTS, Overhear, observing, tensors_in


def scale_first_weights(model: nn.Module, task: Task, scale: float) -> list[str]:
    """In place, give the model's FFNs initial weights of the scale that a trial chose.

    The matrices that read the token (``w_1``, a gate's and a router's, whatever they
    are called) get ``scale`` times the size that ``nn.Linear`` draws, and every other
    ``nn.Linear`` that size itself. So two layers that differ only in how large those
    were drawn become the same layer. Biases, matrices of zeros and frozen weights stay
    as they are, and so does a bare ``nn.Parameter`` that does not read the token.

    Args:
        model: An untrained model from ``task.model``.
        task: One batch of it is run, to see which matrices the token meets first.
        scale: A positive number, such as ``result.scales[name]``.

    Returns:
        The names, within an FFN, of matrices that were not built at the usual size.
    """
    check_positive("scale", scale)
    ffns = ffns_of(model)
    require(bool(ffns), "model", type(model), "one that task.model built")
    readers = _reading_matrices(model, task)
    linear = (m for ffn in ffns for m in ffn.modules() if isinstance(m, nn.Linear))
    inputs = readers | {each.weight: each.in_features for each in linear}
    named = {p: name for ffn in ffns for name, p in ffn.named_parameters()}
    unusual = []
    for matrix, name in named.items():
        if matrix not in inputs or not matrix.requires_grad or not matrix.any():
            continue
        # nn.Linear's weights have a mean square of 1 / (3 · inputs), give or take luck.
        size = math.sqrt(3 * inputs[matrix] * matrix.square().mean().item())
        if abs(size - 1) > 2.5 / math.sqrt(matrix.numel()):
            matrix.detach().div_(size)
            unusual.append(name)
        if matrix in readers:
            matrix.detach().mul_(scale)
    return list(dict.fromkeys(unusual))


def _reading_matrices(model: nn.Module, task: Task) -> dict[Tensor, int]:
    """The FFNs' matrices that read the token, each with the token's length.

    Only those matrices require a gradient here, so a factor that requires none has
    passed none of them: it is the token.
    """
    ffns = nn.ModuleList(ffns_of(model))
    matrices = (p for n, p in ffns.named_parameters() if p.ndim > 1 and "bias" not in n)
    made_of: dict[Tensor, set[Tensor]] = {p: {p} for p in matrices}
    found: set[Tensor] = set()
    lengths: list[int] = []

    def enter(part: nn.Module, args: tuple) -> Any:
        """As a hook on every module, this also keeps a fused dispatch from hiding steps."""
        if part not in ffns:
            return args
        lengths.append(args[0].shape[-1])
        return args[0].detach(), *args[1:]

    def hear(name: str, call: Callable, args: tuple) -> Any:
        result, given = call(*args), list(tensors_in(args))
        learnt = [each for each in given if each.requires_grad]
        if learnt and all(each in made_of for each in learnt):
            matrices = {matrix for each in learnt for matrix in made_of[each]}
            if name in PRODUCTS and any(x.ndim > 1 for x in set(given) - set(learnt)):
                found.update(matrices)
            else:  # a matrix was transposed, split or masked
                made_of.update(dict.fromkeys(tensors_in(result), matrices))
        return result

    batch = task.batch("train", 16, torch.Generator().manual_seed(0))
    device = next(model.parameters()).device
    with observing(model, gradients=True), seeded(0), ExitStack() as undo:
        for weight in model.parameters():
            undo.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(weight in made_of and weight.is_floating_point())
        with register_module_forward_pre_hook(enter), Overhear(hear):
            task.loss(model, *(each.to(device) for each in batch))
    return dict.fromkeys(found, lengths[0])
