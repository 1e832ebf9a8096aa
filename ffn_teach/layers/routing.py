"""What a router decided, and the losses that keep it healthy."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Routing:
    """One router's decisions for T real tokens. Padding has no row.

    Attributes:
        tokens: ``(T,)`` each token's place in the flattened input.
        logits: ``(T, E)`` the gate's output for each expert.
        probs: ``(T, E)`` the experts' scores, scaled to sum to 1.
        experts: ``(T, K)`` the chosen experts, first choice first.
        weights: ``(T, K)`` what each chosen expert's output is multiplied by.
        kept: ``(T, K)`` false where the chosen expert was already full.
        capacity: How many tokens fill an expert, if there is a limit.
    """

    tokens: Tensor
    logits: Tensor
    probs: Tensor
    experts: Tensor
    weights: Tensor
    kept: Tensor
    capacity: int | None = None

    def load(self) -> Tensor:
        """How many tokens chose each expert, before any were dropped."""
        return count(self.experts.flatten(), self.probs.shape[-1])

    def balance_loss(self) -> Tensor:
        """E · Σ s · P, which is 1 when the load is even, for any top-k."""
        n_tokens, n_experts = self.probs.shape
        load_E = self.load().to(self.probs.dtype)
        share_E = load_E / max(self.experts.numel(), 1)  # a count: it has no gradient
        p_E = self.probs.sum(dim=0) / max(n_tokens, 1)  # the gradient flows here
        return n_experts * (share_E * p_E).sum()

    def z_loss(self) -> Tensor:
        """The mean squared log-sum-exp of the logits, which keeps them small."""
        return self.logits.logsumexp(dim=-1).square().sum() / max(len(self.logits), 1)


def count(numbers: Tensor, n: int) -> Tensor:
    """How often each of 0 to n - 1 occurs. ``bincount`` would wait for a GPU."""
    return numbers.new_zeros(n).scatter_add_(0, numbers, torch.ones_like(numbers))


def capacity_of(experts_TK: Tensor, n_experts: int, factor: float | None) -> int | None:
    """``factor`` times an expert's even share of the choices, rounded up."""
    if factor is None:
        return None
    # In whole numbers, because 1.1 * 50 is 55.00000000000001 in floating point.
    top, bottom = math.floor(factor * 10**9), n_experts * 10**9
    return (top * experts_TK.numel() + bottom - 1) // bottom


def within_capacity(experts_TK: Tensor, n_experts: int, capacity: int | None) -> Tensor:
    """Which choices fit, when each expert serves its queue in token order."""
    if capacity is None:
        return torch.ones_like(experts_TK, dtype=torch.bool)
    chose_TE = experts_TK.new_zeros(experts_TK.shape[0], n_experts)
    place_in_queue_TE = chose_TE.scatter(1, experts_TK, 1).cumsum(dim=0)
    return place_in_queue_TE.gather(1, experts_TK) <= capacity
