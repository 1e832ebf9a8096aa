"""How many hidden units are active, and which."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_choice
from ffn_teach.probes.batches import Batch, Batches
from ffn_teach.probes.hidden import Seen, watch
from ffn_teach.probes.site import Site, title

Rule = Callable[[Tensor, Tensor | None], Tensor | None]
DEFINITIONS: dict[str, tuple[str, Rule]] = {
    "nonzero": ("the hidden value is not zero", lambda hidden, on: hidden != 0),
    "positive": ("the activation's input is above zero", lambda hidden, on: on),
    "large": (
        "the hidden value's magnitude is over a tenth of the token's largest",
        lambda hidden, on: hidden.abs() > 0.1 * hidden.abs().amax(-1, keepdim=True),
    ),
}


@dataclass(frozen=True, eq=False)
class ActivationStats:
    """How often one FFN's units were active.

    Attributes:
        name: The FFN's name.
        definition: What counted as active, in words.
        tokens: How many real tokens were measured.
        share: The active share of all the hidden values computed. In an MoE, that
            is within the routed experts that ran.
        counts: For each unit, how many tokens it was active on: ``(d_ff,)``, or
            ``(experts, d_ff)``.
    """

    name: str
    definition: str
    tokens: int
    share: float
    counts: Tensor = field(repr=False)

    @property
    def silent(self) -> float:
        """The share of units that were active on none of these tokens."""
        return (self.counts == 0).double().mean().item()


def activation_stats(
    model: nn.Module,
    batches: Batches,
    *,
    definition: str = "nonzero",
    sites: Sequence[Site] | None = None,
) -> list[ActivationStats]:
    """Count active units in each FFN. Memory does not grow with the number of batches.

    Args:
        model: The model to measure.
        batches: One batch, or a list or generator of them.
        definition: ``"nonzero"``; ``"positive"``, for a positive input to the
            activation (the gate, in a gated FFN); or ``"large"``, for a magnitude
            over a tenth of the token's largest.
        sites: Which FFNs; if not given, all that the batches reach.
    """
    check_choice("definition", definition, DEFINITIONS)
    meaning, rule = DEFINITIONS[definition]
    stats: dict[Site, ActivationStats] = {}
    computed = Counter[Site]()

    def add(site: Site, seen: Seen) -> None:
        if not seen.hidden.isfinite().all():  # NaN is not zero, so it would be active
            raise ValueError(f"{title(site)} has NaN or infinite values")
        active = rule(seen.hidden, seen.on)
        if active is None:
            problem = f"{title(site)} calls no activation that is known"
            raise ValueError(f'{problem}, so use definition="nonzero" or "large"')
        experts, tokens = seen.experts[seen.ran].cpu(), len(seen.experts)
        counts = torch.zeros(site.num_experts, site.d_ff, dtype=torch.long)
        counts.index_add_(0, experts, active[seen.ran].cpu().long())
        counts = counts if site.kind == "moe" else counts[0]
        if site in stats:
            tokens, counts = tokens + stats[site].tokens, counts + stats[site].counts
        computed[site] += len(experts) * site.d_ff
        share = counts.sum().item() / max(computed[site], 1)
        stats[site] = ActivationStats(site.name, meaning, tokens, share, counts)

    return [stats[site] for site in watch(model, batches, sites, add)]


def hidden_values(
    model: nn.Module, batch: Batch, *, sites: Sequence[Site] | None = None
) -> dict[str, Tensor]:
    """Each FFN's hidden values for one batch: ``(real tokens, d_ff)``, text by text.

    An MoE gives ``(real tokens, top_k, d_ff)``, in the order of :func:`chosen_experts`.
    A choice that was dropped for lack of capacity has zeros.
    """
    found: dict[Site, list[Tensor]] = {}

    def keep(site: Site, seen: Seen) -> None:
        seen.texts.check_order()
        hidden = seen.hidden if site.kind == "moe" else seen.hidden[:, 0]
        found.setdefault(site, []).append(hidden.to("cpu", copy=True))

    return {s.name: torch.cat(found[s]) for s in watch(model, [batch], sites, keep)}
