"""From a token's logits to its experts and their weights."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_choice, check_flags, check_groups, check_positive
from ffn_teach.layers.mechanics.precision import at_least_float32
from ffn_teach.layers.routing import Routing, capacity_of, within_capacity


class Router(nn.Module):
    """The rule by which an :class:`~ffn_teach.MoELayer` chooses. It learns nothing.

    The defaults are Mixtral's and gpt-oss's. DeepSeek-V3 has ``scores="sigmoid",
    groups=8, top_groups=4, scale=2.5``. ``MoELayer`` explains each argument.
    """

    def __init__(
        self,
        num_experts: int,
        top_k: int,
        renormalize: bool | None = None,
        capacity_factor: float | None = None,
        scores: str = "softmax",
        groups: int = 1,
        top_groups: int = 1,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        check_choice("scores", scores, ["softmax", "sigmoid"])
        check_groups(num_experts, top_k, groups, top_groups)
        check_positive("scale", scale)
        if capacity_factor is not None:
            check_positive("capacity_factor", capacity_factor)
        self.top_k, self.capacity_factor = top_k, capacity_factor
        self.renormalize = top_k > 1 if renormalize is None else renormalize
        check_flags(renormalize=self.renormalize)
        self.scores, self.scale = scores, scale
        self.groups, self.top_groups = groups, top_groups

    def forward(
        self, logits_TE: Tensor, bias_E: Tensor | None, places_T: Tensor
    ) -> Routing:
        logits_TE = at_least_float32(logits_TE)
        # Softmax makes the experts compete for a token. Sigmoid scores each alone.
        alone = self.scores == "sigmoid"
        log_scores_TE = F.logsigmoid(logits_TE) if alone else logits_TE
        probs_TE = log_scores_TE.softmax(dim=-1)  # scores / scores.sum(), never 0 / 0
        scores_TE = logits_TE.sigmoid() if alone else probs_TE

        # Pick. The bias and the groups change who is chosen, but not the weights.
        appeal_TE = scores_TE if bias_E is None else scores_TE + bias_E
        if self.top_groups < self.groups:
            appeal_TE = best_groups(appeal_TE, self.groups, self.top_groups)
        experts_TK = appeal_TE.topk(self.top_k, dim=-1).indices

        # Normalise, among the chosen experts.
        if self.renormalize:
            weights_TK = log_scores_TE.gather(-1, experts_TK).softmax(dim=-1)
        else:
            weights_TK = scores_TE.gather(-1, experts_TK)
        weights_TK = self.scale * weights_TK

        n_experts = logits_TE.shape[-1]
        room = capacity_of(experts_TK, n_experts, self.capacity_factor)
        kept_TK = within_capacity(experts_TK, n_experts, room)
        return Routing(
            places_T, logits_TE, probs_TE, experts_TK, weights_TK, kept_TK, room
        )


def best_groups(scores_TE: Tensor, groups: int, keep: int) -> Tensor:
    """Rule out all but a token's ``keep`` best groups of neighbouring experts."""
    by_group = scores_TE.unflatten(-1, (groups, -1))
    merit = by_group.topk(2, dim=-1).values.sum(dim=-1)  # a group's two best scores
    best = merit.topk(keep, dim=-1).indices
    out = merit.new_full(merit.shape, -math.inf).scatter(-1, best, 0.0)
    return (by_group + out[..., None]).flatten(-2)
