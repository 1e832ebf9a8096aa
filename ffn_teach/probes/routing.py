"""Where a model's routers send its tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ffn_teach.probes.batches import Batch, Batches
from ffn_teach.probes.hidden import Seen, watch
from ffn_teach.probes.site import Site


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    """How one MoE layer shared out its tokens.

    Attributes:
        name: The layer's name.
        tokens: How many real tokens were routed.
        counts: How many of them chose each expert. They sum to tokens × top-k.
    """

    name: str
    tokens: int
    counts: Tensor

    @property
    def busiest(self) -> float:
        """The busiest expert's load over the mean load: 1 when even."""
        return (self.counts.max() / self.counts.double().mean()).item()


def expert_load(
    model: nn.Module, batches: Batches, *, sites: Sequence[Site] | None = None
) -> list[ExpertLoad]:
    """Count the tokens that choose each expert. A model with no MoE gives ``[]``."""
    loads: dict[Site, ExpertLoad] = {}

    def add(site: Site, seen: Seen) -> None:
        tokens = len(seen.experts)
        counts = seen.experts.flatten().bincount(minlength=site.num_experts).cpu()
        if site in loads:
            tokens, counts = tokens + loads[site].tokens, counts + loads[site].counts
        loads[site] = ExpertLoad(site.name, tokens, counts)

    return [loads[s] for s in watch(model, batches, sites, add, only_routing=True)]


def chosen_experts(
    model: nn.Module, batch: Batch, *, sites: Sequence[Site] | None = None
) -> dict[str, tuple[Tensor, Tensor]]:
    """Each MoE layer's own choices and their weights, both ``(real tokens, top_k)``.

    The weights are NaN for a layer that never holds them apart from other numbers.
    """
    experts: dict[Site, list[Tensor]] = defaultdict(list)
    weights: dict[Site, list[Tensor]] = defaultdict(list)

    def keep(site: Site, seen: Seen) -> None:
        seen.texts.check_order()
        experts[site].append(seen.experts.cpu())
        heard = seen.experts * torch.nan if seen.weights is None else seen.weights
        weights[site].append(heard.cpu())

    reached = watch(model, [batch], sites, keep, only_routing=True)
    return {s.name: (torch.cat(experts[s]), torch.cat(weights[s])) for s in reached}
