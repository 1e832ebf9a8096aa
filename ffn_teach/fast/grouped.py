"""An MoE whose experts are stacked, so that one multiply runs them all."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach._checks import require
from ffn_teach.fast.fused import by_fusing, fuse, matrices_to_fuse
from ffn_teach.fast.padded import by_padding
from ffn_teach.fast.queues import MOST_GROUPS, groups_well
from ffn_teach.fast.stacked import StackedExperts, check_stacked
from ffn_teach.fast.stacked import StackedLinear as StackedLinear  # for old pickles
from ffn_teach.layers import GLUFeedForward, MoELayer, PositionwiseFeedForward, Routing
from ffn_teach.layers.dispatch import Dispatch, by_sorting
from ffn_teach.layers.mechanics.precision import working_dtype


def by_grouping(x_TD: Tensor, experts: Any, routing: Routing) -> Tensor:
    """Run stacked experts of any kind with PyTorch's grouped multiply.

    That needs widths that fill a multiple of 16 bytes, and on CUDA bfloat16 and at most
    1,023 experts. It waits for a GPU unless the compute capability is 9 or 10, and runs
    dropped choices too.
    """
    check_stacked(experts)
    dtype, (n_tokens, top_k) = working_dtype(x_TD), routing.experts.shape
    check_support(x_TD.device, dtype, *experts.w_2.weight.shape)
    owners, order = routing.experts.flatten().sort(stable=True)
    numbers = torch.arange(len(experts), device=x_TD.device)
    ends = torch.searchsorted(owners, numbers, right=True, out_int32=True)

    outputs = experts(x_TD.to(dtype).index_select(0, order // top_k), owners, ends)
    # Back in token order, a token's k outputs are neighbours. Dropped ones count 0.
    outputs = torch.empty_like(outputs).index_copy(0, order, outputs)
    outputs_TKD = outputs.view(n_tokens, top_k, x_TD.shape[1])
    return (outputs_TKD * (routing.weights * routing.kept)[..., None]).sum(dim=1)


def by_device(x_TD: Tensor, experts: Any, routing: Routing) -> Tensor:
    """Fuse SwiGLU experts. Group others where PyTorch does that well, or else pad."""
    matrices = matrices_to_fuse(x_TD, experts, routing)
    if matrices:
        return fuse(x_TD, matrices, routing)
    how: Any = x_TD.device, working_dtype(x_TD), *experts.w_2.weight.shape
    able = groups_well(*how) or (x_TD.is_cpu and not _unsupported(*how))
    return (by_grouping if able else by_padding)(x_TD, experts, routing)


def check_support(
    device: torch.device, dtype: torch.dtype, n_experts: int, d_model: int, d_ff: int
) -> None:
    """Name whatever PyTorch's grouped multiply cannot take."""
    lack = _unsupported(device, dtype, n_experts, d_model, d_ff)
    if lack:
        name, value, allowed = lack
        require(False, name, value, f"{allowed} for by_grouping (by_padding takes any)")


def _unsupported(
    device: torch.device, dtype: torch.dtype, n_experts: int, d_model: int, d_ff: int
) -> tuple[str, object, str] | None:
    if device.type not in ("cpu", "cuda"):
        return "the device", device.type, "a CPU or a CUDA GPU"
    dtypes = [torch.bfloat16]
    if device.type == "cpu":
        dtypes += [torch.float16, torch.float32]
    else:
        capability = torch.cuda.get_device_capability(device)
        if capability < (8, 0):
            return "the GPU's compute capability", capability, "at least (8, 0)"
        if n_experts > MOST_GROUPS:
            return "num_experts on cuda", n_experts, f"at most {MOST_GROUPS}"
    if dtype not in dtypes:
        return f"the dtype on {device.type}", dtype, " or ".join(map(str, dtypes))
    step = 16 // dtype.itemsize  # every row must start on a 16-byte boundary
    for name, width in {"d_model": d_model, "d_ff": d_ff}.items():
        if width % step:
            return name, width, f"a multiple of {step} in {dtype}"
    return None


class GroupedMoE(MoELayer):
    """A copy of an :class:`~ffn_teach.MoELayer` that runs many experts in one multiply.

    Its experts' weights are stacked, so their state dict keys differ from the
    original's. It routes, balances and takes a mask as the original does, on any
    device, dtype and width. A mask that is on a GPU costs one wait for that GPU. Hooks
    on experts are not copied; to hook one, use :meth:`ungrouped`.

    Args:
        moe: The layer to copy. Its experts must be plain or GLU, and alike.
        dispatch: By default SwiGLU experts run as in :func:`by_fusing`, and a grouped
            multiply then needs no copy of their weights. Other experts are grouped
            where that is quick, and otherwise padded. To force either, give
            :func:`by_grouping` or :func:`by_padding`.
    """

    def __init__(self, moe: MoELayer, *, dispatch: Dispatch = by_device) -> None:
        require(type(moe) is MoELayer, "moe", type(moe), "an MoELayer")
        dispatch = by_device if dispatch is by_fusing else dispatch
        known = dispatch in (by_device, by_grouping, by_padding)
        require(known, "dispatch", dispatch, "by_fusing, by_grouping or by_padding")
        stacked = StackedExperts(list(moe.experts)).train(moe.training)
        self.__setstate__(vars(copy.deepcopy(moe, {id(moe.experts): stacked})))
        self.dispatch = dispatch

    @torch.no_grad()
    def ungrouped(self) -> MoELayer:
        """An ``MoELayer`` with copies of the present weights."""
        stacked: Any = self.experts
        kind = PositionwiseFeedForward if stacked.w_1_gate is None else GLUFeedForward
        count, d_model, d_ff = stacked.w_2.weight.shape
        experts = nn.ModuleList()
        for number in range(count):
            activation = copy.deepcopy(stacked.activation)
            options = dict(activation=activation, bias=stacked.w_1.bias is not None)
            with torch.device("meta"):
                expert = kind(d_model, d_ff, stacked.dropout.p, **options)
            mine = {name: p[number].clone() for name, p in stacked.state_dict().items()}
            expert.load_state_dict(mine, assign=True)
            for name, parameter in stacked.named_parameters():
                expert.get_parameter(name).requires_grad_(parameter.requires_grad)
            experts.append(expert)
        layer = MoELayer.__new__(MoELayer)
        layer.__setstate__(vars(copy.deepcopy(self, {id(stacked): experts})))
        layer.dispatch = by_sorting
        return layer.train(self.training)
