"""Exercises for "Training an MoE"."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.exercises.backward import by_hand
from ffn_teach.exercises.checker import Exercise, call, on


def nudge_bias(bias: Tensor, load: Tensor, rate: float) -> Tensor:
    # Only the sign counts, so the step does not depend on the batch size.
    return bias + rate * (load.mean() - load).sign()


def fits(chosen: Tensor, num_experts: int, factor: float) -> Tensor:
    capacity = math.ceil(factor * len(chosen) / num_experts)
    served = [0] * num_experts
    kept = []
    for expert in chosen.tolist():
        kept.append(served[expert] < capacity)
        served[expert] += 1
    return torch.tensor(kept)


def balance_loss(probs: Tensor, chosen: Tensor, mask: Tensor) -> Tensor:
    probs, chosen = probs[mask], chosen[mask]  # padding would otherwise vote too
    num_experts = probs.shape[-1]
    f = chosen.flatten().bincount(minlength=num_experts) / chosen.numel()
    p = probs.mean(dim=0)  # no detach: this is the only path for the gradient
    return num_experts * (f * p).sum()


def sigmoid_router_backward(logits: Tensor, delta_g: Tensor) -> Tensor:
    a = logits.sigmoid()
    total = a.sum(dim=-1, keepdim=True)
    # Each a is in its own weight's numerator, and in every weight's denominator.
    delta_a = (delta_g - (a / total * delta_g).sum(dim=-1, keepdim=True)) / total
    return delta_a * a * (1 - a)


def expected_drops(shares: list[float], tokens: int, capacity: int) -> float:
    # The loads depend on each other, but means add regardless. Each load is binomial.
    load = torch.arange(tokens + 1, dtype=torch.float64)
    p = torch.tensor(shares, dtype=torch.float64)[:, None]
    # In logarithms, since the number of ways overflows a float from 1,030 tokens on.
    ways = math.lgamma(tokens + 1) - (load + 1).lgamma() - (tokens - load + 1).lgamma()
    chance = (ways + load.xlogy(p) + (tokens - load).xlogy(1 - p)).exp()
    return (chance * (load - capacity).relu()).sum().item() / tokens


def _loads() -> list[tuple]:
    loads = [[9.0, 1, 4, 2], [3.0, 2, 2], [5.0, 5], [0.0, 0, 0, 1, 90, 7]]
    rates = [0.01, 0.001, 0.01, 0.5]
    return [
        (torch.randn(len(n)) / 10, torch.tensor(n), r)
        for n, r in zip(loads, rates, strict=True)
    ]


def _arrivals() -> list[tuple]:
    queue = torch.tensor([0, 0, 1, 0, 0, 2, 0, 1, 0, 1])
    settings = [(4, 1.0), (5, 2.0), (4, 2.0), (4, 1.25), (8, 0.5)]
    cases = [(queue.clone(), experts, factor) for experts, factor in settings]
    return [*cases, (torch.randint(3, (200,)), 4, 1.0), (torch.tensor([1]), 2, 1.0)]


def _routings() -> list[tuple]:
    cases = []
    sizes = [("1111111000", 4, 4, 2), ("0110101", 5, 4, 1), ("11", 8, 7, 3)]
    for mask, experts, in_use, k in sizes:
        logits = (2 * torch.randn(len(mask), experts)).requires_grad_()
        # A balancing bias has a say in the choice, and the last expert may be idle.
        chosen = (logits + 2 * torch.randn(experts))[:, :in_use].topk(k).indices
        cases.append((logits, chosen, torch.tensor([each == "1" for each in mask])))
    return cases


def _balance_trial(answer: Any) -> list:
    # Sound answers can differ in their gradient for probs, but not for the logits.
    def from_logits(logits: Tensor, chosen: Tensor, mask: Tensor) -> Any:
        return call(answer, logits.softmax(dim=-1), chosen, mask)

    return on(_routings)(from_logits)


def _batches() -> list[tuple]:
    even, uneven = [0.125] * 8, [0.5, 0.3, 0.2]
    return [
        ([0.5, 0.5], 4, 2),
        (uneven, 30, 10),
        (even, 2000, 250),
        (even, 256, 56),
        ([1.0, 0.0], 10, 4),
        (uneven, 5, 5),
    ]


def _no_minlength(probs: Tensor, chosen: Tensor, mask: Tensor) -> Tensor:
    shares = chosen[mask].flatten().bincount() / chosen[mask].numel()
    return probs.shape[1] * shares @ probs[mask].mean(dim=0)


def _with_capacity(chosen: Tensor, capacity: float) -> Tensor:
    return F.one_hot(chosen).cumsum(0).gather(1, chosen[:, None])[:, 0] <= capacity


def _choices() -> list[tuple]:
    draws = [torch.randn(2, *n, dtype=torch.float64) for n in [(5, 2), (1, 8), (3, 3)]]
    return [(2 * logits, delta_g) for logits, delta_g in draws]


def _softmax_rule(p: Tensor, delta_g: Tensor) -> Tensor:
    return p * (delta_g - (p * delta_g).sum(dim=-1, keepdim=True))


def _shares(logits: Tensor) -> Tensor:
    return logits.sigmoid() / logits.sigmoid().sum(dim=-1, keepdim=True)


EXERCISES = [
    Exercise(
        nudge_bias,
        on(_loads),
        {
            "The sign is flipped, so the busy experts get busier.": (
                lambda b, n, r: nudge_bias(b, n, -r)
            ),
            "The step grows with the gap. Use only its sign.": (
                lambda b, n, r: b + r * (n.mean() - n)
            ),
            "An expert at exactly the mean load should keep its bias.": (
                lambda b, n, r: torch.where(n > n.mean(), b - r, b + r)
            ),
            "That is the step alone. Add it to the old bias.": (
                lambda b, n, r: nudge_bias(0 * b, n, r)
            ),
        },
    ),
    Exercise(
        fits,
        on(_arrivals),
        {
            "The capacity is rounded down. Round it up.": (
                lambda c, e, x: _with_capacity(c, int(x * len(c) / e))
            ),
            "Each expert serves one token too many.": (
                lambda c, e, x: _with_capacity(c, math.ceil(x * len(c) / e) + 1)
            ),
            "Each expert serves one token too few.": (
                lambda c, e, x: _with_capacity(c, math.ceil(x * len(c) / e) - 1)
            ),
            "Round up last, after you multiply by the factor.": (
                lambda c, e, x: _with_capacity(c, math.ceil(x * math.ceil(len(c) / e)))
            ),
            "Nothing is dropped. Count each expert's tokens as they arrive.": (
                lambda c, e, x: _with_capacity(c, len(c))
            ),
            "A full expert still serves its first tokens; only the rest are dropped.": (
                lambda c, e, x: c.bincount()[c] <= math.ceil(x * len(c) / e)
            ),
        },
    ),
    Exercise(
        balance_loss,
        _balance_trial,
        {
            "The padding is counted. Select the real tokens first.": (
                lambda p, c, m: balance_loss(p, c, m | True)
            ),
            "probs are probabilities already: a second softmax flattens them.": (
                lambda p, c, m: balance_loss(p.softmax(-1), c, m)
            ),
            "An idle last expert is missing. Give bincount a minlength.": _no_minlength,
            "The shares should sum to 1: divide by tokens × top-k, not by tokens.": (
                lambda p, c, m: balance_loss(p, c, m) * c.shape[-1]
            ),
            "Multiply by the number of experts, so that an even load gives 1.": (
                lambda p, c, m: balance_loss(p, c, m) / p.shape[-1]
            ),
        },
    ),
    Exercise(
        sigmoid_router_backward,
        by_hand(_choices),
        {
            "That is the softmax router. This one takes sigmoids.": (
                lambda logits, delta: _softmax_rule(logits.softmax(dim=-1), delta)
            ),
            "That leaves out the division by the sum of the sigmoids.": (
                lambda logits, delta: delta * logits.sigmoid() * (-logits).sigmoid()
            ),
            "The sum is no constant: every chosen logit moves it.": (
                lambda logits, delta: delta * _shares(logits) * (-logits).sigmoid()
            ),
            "The sigmoid's slope is a · (1 − a), and the 1 − a is missing.": (
                lambda logits, delta: _softmax_rule(_shares(logits), delta)
            ),
        },
    ),
    Exercise(
        expected_drops,
        on(_batches),
        {
            "That is what the mean load would lose. A load also swings about its mean.": (
                lambda p, t, c: sum(max(0.0, each * t - c) for each in p) / t
            ),
            "That is a number of tokens. Return their share of the batch.": (
                lambda p, t, c: t * expected_drops(p, t, c)
            ),
            "That is one expert's part. Add the experts' drops; do not average them.": (
                lambda p, t, c: expected_drops(p, t, c) / len(p)
            ),
            "An expert whose load equals its capacity drops nothing.": (
                lambda p, t, c: expected_drops(p, t, c - 1)
            ),
        },
        tolerance=1e-4,
    ),
]
