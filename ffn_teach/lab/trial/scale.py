"""The scale of an FFN's first weights: which matrices it applies to, and setting it."""

import math
from contextlib import ExitStack
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_positive, require
from ffn_teach.lab.device import seeded
from ffn_teach.lab.training import Task
from ffn_teach.lab.transformer import ffns_of
from ffn_teach.layers import MoELayer
from ffn_teach.layers.dispatch import by_sorting
from ffn_teach.probes.state import observing


def scale_first_weights(model: nn.Module, task: Task, scale: float) -> list[str]:
    """In place, give the model's FFNs first weights of the scale that a trial chose.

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
    """The FFNs' matrices that read the token, each with the token's length."""
    tokens: list[Tensor] = []
    found: dict[Tensor, int] = {}

    def enter(_: nn.Module, args: tuple) -> tuple:
        tokens.append(args[0].detach().requires_grad_())
        return tokens[-1].clone(), *args[1:]

    def leave(_: nn.Module, args: tuple, output: Tensor) -> None:
        token = tokens.pop()
        found.update(dict.fromkeys(_readers(token, output), token.shape[-1]))

    batch = task.batch("train", 16, torch.Generator().manual_seed(0))
    device = next(model.parameters()).device
    with observing(model, gradients=True), seeded(0), ExitStack() as undo:
        for ffn in set(ffns_of(model)):
            undo.enter_context(ffn.register_forward_pre_hook(enter))
            undo.enter_context(ffn.register_forward_hook(leave))
        for part in model.modules():
            if isinstance(part, MoELayer):  # a fused dispatch hides its steps
                undo.callback(setattr, part, "dispatch", part.dispatch)
                part.dispatch = by_sorting
        task.loss(model, *(each.to(device) for each in batch))
    return found


class _Source(NamedTuple):
    """What a value was computed from."""

    token: bool = False
    unread: bool = False  # the token, by a path that passes no matrix
    matrices: frozenset[Tensor] = frozenset()  # those that have yet to meet the token


def _readers(token: Tensor, output: Tensor) -> set[Tensor]:
    """The matrices that meet the token directly, in the graph that gave the output."""
    inputs: dict[Any, list[Any]] = {}
    waiting = [output.grad_fn] if output.grad_fn else []
    while waiting:
        if (node := waiting.pop()) not in inputs:
            inputs[node] = [each for each, _ in node.next_functions if each]
            waiting += inputs[node]

    found: set[Tensor] = set()
    sources: dict[Any, _Source] = {}
    for node in TopologicalSorter(inputs).static_order():
        leaf = getattr(node, "variable", None)
        given = [sources[each] for each in inputs[node]]
        source = _Source(
            token=leaf is token or any(part.token for part in given),
            unread=leaf is token or any(part.unread for part in given),
            matrices=frozenset().union(*(part.matrices for part in given)),
        )
        if isinstance(leaf, nn.Parameter) and leaf.ndim >= 2:
            source = _Source(matrices=frozenset([leaf]))
        if source.token and source.matrices:
            if source.unread:
                found |= source.matrices
            source = _Source(token=True)
        sources[node] = source
    return found
