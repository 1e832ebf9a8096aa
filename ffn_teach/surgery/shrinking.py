"""Making a layer smaller: which units to keep, and how to round the weights."""

from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_integer, is_number, require
from ffn_teach.layers.compact import FactoredLinear
from ffn_teach.probes.state import copy_without_hooks
from ffn_teach.surgery.edits import as_ours, prune


def by_activation(ffn: nn.Module, squares: Tensor) -> Tensor:
    """How much each unit wrote, given the sum of its squared activations on some text."""
    columns = matrix_of(as_ours(ffn).down).norm(dim=0)
    return squares.to(columns).sqrt() * columns


def by_weight_size(ffn: nn.Module) -> Tensor:
    """For each unit, the product of the lengths of its rows and its column."""
    site = as_ours(ffn)
    score = matrix_of(site.down).norm(dim=0)
    for up in site.ups:
        score = score * matrix_of(up).norm(dim=1)
    return score


def matrix_of(linear: nn.Module) -> Tensor:
    if isinstance(linear, FactoredLinear):
        return matrix_of(linear.second) @ matrix_of(linear.first)
    return linear.get_parameter("weight").detach().float()


def keep_best(
    ffn: nn.Module, score: Tensor, share: float, mean: Tensor | None = None
) -> nn.Module:
    """A new layer with the best ``share`` of the units, in their old order.

    Given each unit's ``mean`` activation, the bias takes over what the lost ones wrote on
    average.
    """
    site = as_ours(ffn)
    shape = tuple(score.shape)
    require(shape == (site.d_ff,), "score's shape", shape, f"({site.d_ff},)")
    keep = score.topk(units_in("share", share, site.d_ff)).indices.sort().values
    new = prune(site.module, keep)
    if mean is not None:
        down = new.get_submodule("w_2")
        last = cast(nn.Linear, getattr(down, "second", down))
        lost = mean.index_fill(0, keep.to(mean.device), 0).to(last.weight)
        last.bias = nn.Parameter(site.down(lost).detach(), last.weight.requires_grad)
    return new


def units_in(name: str, share: float, d_ff: int) -> int:
    allowed = "a share above 0 and at most 1, such as 0.75"
    require(is_number(share) and 0 < share <= 1, name, share, allowed)
    return max(1, round(share * d_ff))


def round_to_bits(values: Tensor, bits: int, group: int) -> Tensor:
    """Round to ``bits`` bits, with one scale for each ``group`` neighbours in a row."""
    width, top = values.shape[-1], 2 ** (bits - 1) - 1  # 127 for 8 bits, and 7 for 4
    groups = F.pad(values.float(), [0, -width % group]).unflatten(-1, (-1, group))
    scale = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / top
    rounded = (groups / scale).round() * scale
    return rounded.flatten(-2)[..., :width].to(values.dtype)


def quantise(layer: nn.Module, bits: int, group: int | None = None) -> nn.Module:
    """A new layer with every matrix rounded, to the nearest of evenly spaced levels.

    The weights stay floats, so this shows what rounding does to the output, and saves
    no memory. Biases are left as they are.

    Args:
        layer: Any module with a matrix in it. It is left as it is.
        bits: From 2 to 16. A weight is a whole number of that many bits times a scale.
        group: How many neighbours in a row share a scale. The default is the whole
            row, which is one output's weights. A row's last group may be shorter.
    """
    require(isinstance(layer, nn.Module), "layer", type(layer), "a module instance")
    check_integer("bits", bits, 2, 16)
    if group is not None:
        check_integer("group", group, 1)
    new, matrices = copy_without_hooks(layer), {}
    for part in new.modules():
        # GPT-2's maps, gpt-oss's experts and convolutions keep the inputs last but one.
        turned = hasattr(part, "nx") or getattr(part, "is_transposed", False)
        for name, weight in part.named_parameters(recurse=False):
            if weight.ndim > 1 and weight.is_floating_point() and "bias" not in name:
                swap = turned or isinstance(part, nn.Conv1d)
                matrices[weight] = weight.data.mT if swap else weight.data
    require(bool(matrices), "layer", type(layer), "a module with a matrix of floats")
    for rows in matrices.values():
        width = rows.shape[-1]
        rows.copy_(round_to_bits(rows, int(bits), int(min(group or width, width))))
    return new
