"""Pruning a whole model in its own terms: a Llama stays a Llama, with shorter matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ffn_teach.layers import LowRankFFN
from ffn_teach.probes.batches import Batches
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.hidden import Seen, watch
from ffn_teach.probes.site import Site, title
from ffn_teach.surgery.configs import keep_in_step
from ffn_teach.surgery.cutting import Changes, Layout, apply, layouts_of
from ffn_teach.surgery.joining import forget_source
from ffn_teach.surgery.shrinking import matrix_of, units_in


@torch.inference_mode(False)  # or the new weights could never be trained
def prune_model(
    model: nn.Module,
    batches: Batches,
    keep: float = 0.75,
    *,
    sites: Sequence[Site] | None = None,
) -> None:
    """Narrow every FFN, in the model itself, to the units that write most.

    The model's own matrices are cut, so it keeps its classes, names, dtypes, dropout and
    routers. One from transformers gets its own copy of its config, with the new widths
    if the family can state them. Afterwards, find its sites and make its optimiser anew.

    Units are scored :func:`by_activation`, in one pass and without the padding. Where
    W₂ has a bias, it takes over the lost units' means, and a unit is scored by its
    spread about its mean. In a mixture, each expert keeps its own best units; one that
    no token chose keeps those with the longest columns.

    Args:
        model: The model to change. After an error it is as it was.
        batches: What the probes take: one batch, or an iterable of them.
        keep: The share of each FFN's units that stays, rounded to a whole unit. A shared
            expert that is as wide as several routed ones stays so.
        sites: The FFNs to prune. The default is all, and the batches must reach them.
    """
    widths = {}
    for site in sites_of(model, sites):
        if any(weight.is_meta for weight in site.parameters):
            raise ValueError(f"{title(site)} is on the meta device, or offloaded")
        widths[site] = units_in("keep", keep, site.d_ff)
        for shared in site.mixture.shared if site.kind == "moe" else ():
            times, rest = divmod(shared.d_ff, site.d_ff)
            alone = units_in("keep", keep, shared.d_ff)
            widths[shared] = alone if rest else times * widths[site]
    layouts = {site: layouts_of(site) for site in widths}
    _check_untied([layout for each in layouts.values() for layout in each])

    changes = Changes()
    for site, moments in _moments(model, batches, [*widths]).items():
        if site.kind == "moe" and site.mixture.stacks:
            moments = moments[None]  # one layout holds all of the experts
        for layout, its_own in zip(layouts[site], moments, strict=True):
            changes |= _narrowed(layout, its_own, widths[site])
        if "d_ff" in vars(site.module):
            changes[site.module, "d_ff"] = widths[site]

    before = {place: getattr(*place) for place in changes}
    try:
        apply(changes)
        configs = keep_in_step(model, widths)
    except BaseException:  # Ctrl-C too
        apply(before)
        raise
    apply(configs | {(module, "pruned"): True for module, _ in changes})
    forget_source(model.modules())


def _check_untied(layouts: list[Layout]) -> None:
    owners: dict[nn.Parameter, nn.Module] = {}
    for layout in layouts:
        for path in [*layout.ups, layout.down]:
            weight = layout.module.get_parameter(path)
            if owners.setdefault(weight, layout.module) is not layout.module:
                raise ValueError(
                    f"two FFNs share their {path}, so each cannot keep its own units"
                )


def _moments(
    model: nn.Module, batches: Batches, sites: list[Site]
) -> dict[Site, Tensor]:
    """For each expert and unit, the sums of 1, h and h²: ``(experts, 3, d_ff)``."""
    totals = {s: torch.zeros(s.num_experts, 3, s.d_ff, device="cpu") for s in sites}

    def add(site: Site, seen: Seen) -> None:
        for expert in seen.experts.unique().tolist():
            hidden = seen.hidden[(seen.experts == expert) & seen.ran].float()
            totals[site][expert, 0] += len(hidden)
            totals[site][expert, 1] += hidden.sum(dim=0).cpu()
            totals[site][expert, 2] += hidden.square().sum(dim=0).cpu()
        if not totals[site].isfinite().all():
            raise ValueError(f"{title(site)} has hidden values that are not finite")

    watch(model, batches, sites, add)
    return totals


@torch.no_grad()
def _narrowed(layout: Layout, moments: Tensor, width: int) -> Changes:
    """Each line works alike on one FFN and on a stack, whose experts come first."""
    ffn, stacked = layout.module, moments.ndim == 3
    if isinstance(ffn, LowRankFFN):
        down = matrix_of(ffn.w_2)
    else:
        down = ffn.get_parameter(layout.down).float()
        down = down if stacked else down.flatten(1)  # a convolution has a kernel of 1
        down = down if layout.down_dim == 1 else down.mT  # (d_model, d_ff)
    tokens, sums, squares = moments.to(down).unbind(dim=-2)
    bias, mean = getattr(*layout.place(layout.bias), None), sums / tokens.clamp(min=1)
    if bias is not None:  # then only the spread about the mean is lost
        squares = (squares - tokens * mean.square()).clamp(min=0)
    score = squares.where(tokens > 0, 1).sqrt() * down.norm(dim=-2)
    keep = score.topk(width).indices.sort().values
    changes = layout.cut(keep)
    if bias is not None:
        lost = (down @ mean.scatter(-1, keep, 0)[..., None])[..., 0]
        new = nn.Parameter((bias + lost).to(bias), bias.requires_grad)
        changes[layout.place(layout.bias)] = new
    return changes
