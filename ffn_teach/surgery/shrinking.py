"""Making FFNs smaller: which units to keep, and how to round the weights."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_integer, is_number, require
from ffn_teach.layers.compact import FactoredLinear
from ffn_teach.probes import Site, extract
from ffn_teach.probes.batches import Batches
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.hidden import Seen, watch
from ffn_teach.probes.site import title
from ffn_teach.probes.state import copy_without_hooks
from ffn_teach.surgery.edits import as_ours, prune, replace, ups_of


def by_activation(ffn: Any, squares: Tensor) -> Tensor:
    """How much each unit wrote, given the sum of its squared values on some text."""
    columns = _matrix(as_ours(ffn).w_2).norm(dim=0)
    return squares.to(columns).sqrt() * columns


def by_weight_size(ffn: Any) -> Tensor:
    """For each unit, the product of the lengths of its rows and its column."""
    ffn = as_ours(ffn)
    score = _matrix(ffn.w_2).norm(dim=0)
    for up in ups_of(ffn):
        score = score * _matrix(up).norm(dim=1)
    return score


def _matrix(linear: Any) -> Tensor:
    if isinstance(linear, FactoredLinear):
        return _matrix(linear.second) @ _matrix(linear.first)
    return linear.weight.detach().float()


def keep_best(
    ffn: Any, score: Tensor, share: float, mean: Tensor | None = None
) -> nn.Module:
    """A new layer with the best ``share`` of the units, in their old order.

    Given each unit's ``mean`` value, the bias takes over what the lost ones wrote on
    average.
    """
    _check_share("share", share)
    ffn = as_ours(ffn)
    shape = (d_ff := ffn.w_2.in_features,)
    require(score.shape == shape, "score's shape", tuple(score.shape), f"({d_ff},)")
    keep = score.topk(max(1, round(share * len(score)))).indices.sort().values
    new: Any = prune(ffn, keep)
    if mean is not None:
        last = getattr(new.w_2, "second", new.w_2)
        lost = mean.index_fill(0, keep.to(mean.device), 0).to(last.weight)
        last.bias = nn.Parameter(ffn.w_2(lost).detach(), last.weight.requires_grad)
    return new


def _check_share(name: str, share: Any) -> None:
    allowed = "a share above 0 and at most 1, such as 0.75"
    require(is_number(share) and 0 < share <= 1, name, share, allowed)


def prune_model(
    model: nn.Module,
    batches: Batches,
    keep: float = 0.75,
    *,
    sites: Sequence[Site] | None = None,
) -> None:
    """Narrow every FFN, in the model itself, to the units that write most.

    Units are scored :func:`by_activation`, in one pass and without the padding. Where
    W₂ has a bias, it takes over the lost units' means, and a unit is scored by its
    spread about its mean. In a mixture, each expert keeps its own best units.

    Args:
        model: The model to change. After an error it is as it was.
        batches: What the probes take: one batch, or an iterable of them.
        keep: The share of each FFN's units that stays, rounded to a whole unit.
        sites: The FFNs to prune. The default is all, and the batches must reach them.
    """
    _check_share("keep", keep)
    sites = sites_of(model, sites)
    shared = [s for site in sites if site.kind == "moe" for s in site._parts.shared]
    tokens: Counter[tuple[Site, int]] = Counter()
    sums: Any = Counter()
    squares: Any = Counter()

    def add(site: Site, seen: Seen) -> None:
        for expert in seen.experts.unique().tolist():
            hidden = seen.hidden[(seen.experts == expert) & seen.ran].float()
            tokens[site, expert] += len(hidden)
            sums[site, expert] += hidden.sum(dim=0)
            squares[site, expert] += hidden.square().sum(dim=0)

    def narrowed(ffn: Any, site: Site, expert: int) -> nn.Module:
        ffn = as_ours(ffn)
        if not (count := tokens[site, expert]):  # no token chose this expert
            return keep_best(ffn, by_weight_size(ffn), keep)
        mean, spread = None, squares[site, expert]
        if not spread.isfinite().all():
            raise ValueError(f"{title(site)} has hidden values that are not finite")
        if getattr(ffn.w_2, "second", ffn.w_2).bias is not None:
            mean = sums[site, expert] / count
            spread = (spread - count * mean.square()).clamp(min=0)
        return keep_best(ffn, by_activation(ffn, spread), keep, mean)

    new: dict[Site, Any] = {}
    watch(model, batches, sites + shared, add)
    for site in sites:
        layer: Any = extract(site)
        new[site] = layer
        if site.kind == "moe":
            for n, expert in enumerate(layer.experts):
                layer.experts[n] = narrowed(expert, site, n)
            for each in site._parts.shared:
                layer.shared_expert = narrowed(layer.shared_expert, each, 0)
            layer.d_ff = max(1, round(keep * site.d_ff))
        else:
            new[site] = narrowed(layer, site, 0)
    for site, layer in new.items():
        if not any(weight.requires_grad for weight in site.parameters):
            layer.requires_grad_(False)
        replace(model, site, layer)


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
    new, matrices = copy_without_hooks(layer, {}), {}
    for old, part in zip(layer.modules(), new.modules(), strict=True):
        part.training = old.training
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
