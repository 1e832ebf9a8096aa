"""SwiGLU experts as one operation, which keeps for backward only what it must.

That is the input, and each choice's gate and content. ``layers/dispatch.py`` says what
is computed.
"""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn import functional as F

from ffn_teach.fast.queues import blocks, groups_well, line_up
from ffn_teach.fast.stacked import StackedExperts, StackedLinear
from ffn_teach.layers import GLUFeedForward, Routing
from ffn_teach.layers.dispatch import by_sorting
from ffn_teach.layers.mechanics.precision import working_dtype

SWIGLU = (
    [GLUFeedForward, nn.Linear, nn.Linear, nn.SiLU, nn.Dropout, nn.Linear],
    [StackedExperts, StackedLinear, StackedLinear, StackedLinear, nn.SiLU, nn.Dropout],
)
# A grouped multiply needs separate experts copied into a stack. At 3 TB/s, copying a
# matrix of this many numbers takes as long as starting a multiply of its own: 10 µs.
WORTH_STACKING = 2**23


def by_fusing(x_TD: Tensor, experts: Any, routing: Routing) -> Tensor:
    """The tuned dispatch, for any device and dtype, under autocast and under a capacity.

    For backward it keeps the input and each choice's gate and content, and no gathered
    rows, hidden values or outputs. It waits for a GPU at most once. In bfloat16 at
    compute capability 9 or 10 it uses PyTorch's grouped multiply and never waits,
    unless there are over 1,023 experts, or they are too large to be worth stacking.

    That is for SwiGLU experts without biases or dropout. Other experts, any that a hook
    is watching, and calls under ``torch.compile`` or ``torch.func`` go to ``by_sorting``.
    """
    matrices = matrices_to_fuse(x_TD, experts, routing)
    if matrices:
        return fuse(x_TD, matrices, routing)
    return by_sorting(x_TD, experts, routing)


def matrices_to_fuse(x_TD: Tensor, experts: Any, routing: Routing) -> list[Tensor]:
    """Each expert's gate, content and output matrix, if nothing else takes part."""
    try:
        return _matrices(experts) if _ordinary(x_TD, routing) else []
    except AttributeError as error:  # only torch's private names show hooks and vmap
        message = f"by_fusing does not work with this torch, and sorts instead: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return []


def fuse(x_TD: Tensor, matrices: list[Tensor], routing: Routing) -> Tensor:
    n_experts, dtype = routing.probs.shape[1], working_dtype(x_TD)
    owners_TK, weights_TK = routing.experts, routing.weights
    ends: Tensor | list[int]
    cheap = matrices[0].ndim == 3 or matrices[0].numel() <= WORTH_STACKING
    if cheap and groups_well(x_TD.device, dtype, n_experts, *matrices[0].shape[-2:]):
        order, ends = line_up(owners_TK, n_experts)
        weights_TK = weights_TK * routing.kept  # a dropped choice runs, and counts 0
    else:  # a dropped choice joins a last queue, which no expert serves
        order, ends = line_up(owners_TK.where(routing.kept, n_experts), n_experts + 1)
        ends = ends.tolist()[:-1]  # the one wait for a GPU
        if matrices[0].ndim == 3:
            matrices = [each for three in zip(*matrices, strict=True) for each in three]
    plan = order, ends, dtype, torch.is_grad_enabled()
    return _Fused.apply(plan, x_TD, weights_TK.to(dtype), *matrices)


def _ordinary(x_TD: Tensor, routing: Routing) -> bool:
    """Whether this is a plain eager call that has tokens."""
    return (
        not torch.compiler.is_compiling()
        and type(x_TD) is Tensor
        and len(x_TD) > 0
        and not _transformed(x_TD)
        and unpack_dual(routing.weights).tangent is None
        and not nn.modules.module._has_any_global_hook()
    )


def _transformed(tensor: Tensor) -> bool:
    """Whether ``torch.func`` is at work, or autograd is batching gradients."""
    batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return batched or torch._C._are_functorch_transforms_active()


def _matrices(experts: Any) -> list[Tensor]:
    matrices: list[Any] = []
    for expert in [experts] if isinstance(experts, StackedExperts) else experts:
        named: dict[str, Any] = expert._modules
        parts = [expert, *named.values()]
        if [type(part) for part in parts] not in SWIGLU or any(map(_altered, parts)):
            return []
        if named["dropout"].training and named["dropout"].p:
            return []
        for name in ["w_1_gate", "w_1", "w_2"]:
            own = named[name]._parameters
            weight, bias = own.get("weight"), own.get("bias")
            if bias is not None or type(weight) is not nn.Parameter:
                return []
            matrices.append(weight)
    return matrices if len({each.shape for each in matrices[::3]}) == 1 else []


def _altered(module: nn.Module) -> bool:
    hooks = module._forward_hooks or module._forward_pre_hooks
    hooks_back = module._backward_hooks or module._backward_pre_hooks
    return bool(hooks or hooks_back or "forward" in vars(module))


def hidden_backward(
    gate: Tensor, content: Tensor, d_hidden: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    """``d_hidden`` is for a weight of 1, so d_weights is d_hidden · h."""
    bent = F.silu(gate)
    d_content = d_hidden * bent
    d_weights = (d_content * content).sum(dim=1)
    # A row's weight scales its output, so it can scale its content instead.
    content = content * weights[:, None]
    hidden = bent.mul_(content)
    d_gate = torch.ops.aten.silu_backward(content.mul_(d_hidden), gate)
    return hidden, d_gate, d_content.mul_(weights[:, None]), d_weights


def _add_up(rows: Tensor, places_TK: Tensor, weights_TK: Tensor | None) -> Tensor:
    """Each token's weighted sum of its rows, in one pass."""
    return F.embedding_bag(places_TK, rows, mode="sum", per_sample_weights=weights_TK)


def _places(order: Tensor, top_k: int) -> Tensor:
    """Each choice's row, where ``order`` is each row's choice."""
    rows = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return torch.empty_like(order).scatter_(0, order.long(), rows).view(-1, top_k)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: tuple, *inputs: Tensor) -> Tensor:
        order, ctx.ends, dtype, learning = plan
        x_TD, weights_TK = inputs[0].to(dtype), inputs[1].detach()
        w_gate, w_1, w_2 = (inputs[n::3] for n in range(2, 5))
        top_k, gates_and_contents = weights_TK.shape[1], []
        tokens = order // top_k
        queues, answers = blocks(ctx.ends, x_TD, len(order), w_2[0].shape[-1])
        for block in queues:
            x = x_TD.index_select(0, tokens[block.rows])
            gate, content = (block.times(x, w, transposed=True) for w in [w_gate, w_1])
            del x
            gates_and_contents += [gate, content] if learning else []
            hidden = F.silu(gate, inplace=not learning).mul_(content)
            block.answer((hidden, w_2), transposed=True)
        ctx.save_for_backward(order, *inputs, *gates_and_contents)
        return _add_up(answers[0], _places(order, top_k), weights_TK)

    @staticmethod
    def backward(ctx: Any, d_y_TD: Tensor) -> tuple[Tensor | None, ...]:
        (order, *saved), count = ctx.saved_tensors, len(ctx.needs_input_grad) - 1
        inputs, gates_and_contents = saved[:count], iter(saved[count:])
        # Gradients are on in backward only when a second derivative will follow.
        if torch.is_grad_enabled() or _transformed(d_y_TD):
            return None, *_by_autograd(order, ctx.ends, inputs, d_y_TD)

        x_TD, top_k = inputs[0].to(d_y_TD.dtype), inputs[1].shape[1]
        w_gate, w_1, w_2 = (inputs[n::3] for n in range(2, 5))
        tokens, places_TK = order // top_k, _places(order, top_k)
        weights = inputs[1].flatten().index_select(0, order)
        d_y_TD, d_weights = d_y_TD.contiguous(), torch.zeros_like(weights)
        queues, answers = blocks(ctx.ends, x_TD, len(order), w_2[0].shape[-1])
        d_matrices: list[Tensor | None] = []
        for block in queues:
            d_y = d_y_TD.index_select(0, tokens[block.rows])
            hidden, d_gate, d_content, d_weights[block.rows] = hidden_backward(
                next(gates_and_contents),
                next(gates_and_contents),
                block.times(d_y, w_2, transposed=False),
                weights[block.rows],
            )
            d_w_2 = block.gradients(d_y, hidden, w_2)
            del d_y, hidden
            x = x_TD.index_select(0, tokens[block.rows])  # gathered again, and not kept
            d_w_gate = block.gradients(d_gate, x, w_gate)
            d_w_1 = block.gradients(d_content, x, w_1)
            del x
            for three in zip(d_w_gate, d_w_1, d_w_2, strict=True):
                d_matrices += three
            if ctx.needs_input_grad[1]:
                block.answer((d_gate, w_gate), (d_content, w_1), transposed=False)
        d_x_TD = None
        if ctx.needs_input_grad[1]:
            first, *others = (_add_up(each, places_TK, None) for each in answers)
            d_x_TD = sum(others, first)
        return None, d_x_TD, d_weights[places_TK], *d_matrices


@torch.enable_grad()
def _by_autograd(
    order: Tensor, ends: Any, inputs: Sequence[Tensor], d_y_TD: Tensor
) -> list[Tensor | None]:
    """The same gradients, from operations that can be differentiated again."""
    # Views, or x would also be credited with the path through the router's weights.
    views = [each.view_as(each) for each in inputs]
    x_TD, weights_TK, *matrices = (each.to(d_y_TD.dtype) for each in views)
    stacks = (
        matrices[n] if matrices[n].ndim == 3 else matrices[n::3] for n in range(3)
    )
    y_TD = torch.zeros_like(x_TD)
    for (start, end), w_gate, w_1, w_2 in zip(
        pairwise([0, *ends]), *stacks, strict=True
    ):
        choices = order[start:end].long()
        tokens = choices // weights_TK.shape[1]
        hidden = F.silu(x_TD[tokens] @ w_gate.T) * (x_TD[tokens] @ w_1.T)
        y = weights_TK.flatten()[choices, None] * hidden @ w_2.T
        y_TD = y_TD.index_add(0, tokens, y)
    asked = [each for each in views if each.requires_grad]
    found = iter(torch.autograd.grad(y_TD, asked, d_y_TD, create_graph=True))
    return [next(found) if each.requires_grad else None for each in views]
