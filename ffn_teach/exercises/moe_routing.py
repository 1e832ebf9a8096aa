"""Exercises for "MoE routing"."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ffn_teach.exercises.checker import Exercise, MistakeError, normal, on


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    weights, chosen = logits.softmax(dim=-1).topk(top_k, dim=-1)
    if top_k > 1:  # a lone weight would become 1, and lose its gradient
        weights = weights / weights.sum(dim=-1, keepdim=True)
    return chosen, weights


def mix(x: Tensor, experts: list[Callable], chosen: Tensor, weights: Tensor) -> Tensor:
    total = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        token, slot = torch.where(chosen == number)  # who chose it, and as which choice
        total[token] += weights[token, slot, None] * expert(x[token])
    return total


def way_to_border(x: Tensor, gate: Tensor, top_k: int) -> Tensor:
    logits = x @ gate.T
    order = logits.argsort(dim=1, descending=True)
    inside, outside = order[:, :top_k, None], order[:, None, top_k:]
    # A chosen expert and an unchosen one tie on a plane, which has this normal.
    normals = (gate[inside] - gate[outside]).flatten(1, 2)  # (tokens, pairs, d_model)
    leads, lengths = (normals * x[:, None]).sum(dim=2), normals.norm(dim=2)
    steps = -(leads / lengths**2)[..., None] * normals
    # The nearest plane need not be that of the smallest lead.
    return steps[torch.arange(len(x)), (leads / lengths).argmin(dim=1)]


def _logits() -> list[tuple]:
    sizes = [(6, 4, 2), (6, 4, 1), (20, 16, 5), (1, 3, 3)]
    cases = [(*normal((tokens, e), learnt=True), k) for tokens, e, k in sizes]
    levels = torch.tensor([[200.0], [0], [-200]])  # each token has a level of its own
    return [*cases, (torch.randn(3, 4) + 200, 2), (torch.randn(3, 4) + levels, 2)]


def _expert(matrix: Tensor, own: Tensor, given: Tensor) -> Tensor:
    rows = given.reshape(-1, 1, len(matrix))
    if not rows.isclose(own).all(dim=2).any(dim=1).all():
        raise MistakeError("Give an expert only the rows that chose it, as they are.")
    return (given @ matrix).tanh()


def _routed() -> list[tuple]:
    cases = []
    for tokens, d, e, k in [(8, 5, 4, 2), (9, 3, 3, 1), (1, 4, 5, 3), (6, 6, 7, 3)]:
        x = torch.randn(tokens, d, requires_grad=True)
        weights = (torch.rand(tokens, k) / k).requires_grad_()  # they sum to under 1
        chosen = torch.rand(tokens, e).topk(k).indices
        own = [x.detach()[(chosen == number).any(dim=1)] for number in range(e)]
        experts = [partial(_expert, torch.randn(d, d), rows) for rows in own]
        cases.append((x, experts, chosen, weights))
    return cases


def _tokens_and_gate() -> list[tuple]:
    sizes = [(30, 5, 8, 3), (9, 4, 4, 1), (1, 3, 2, 1), (12, 2, 6, 5)]
    cases = [(*normal((tokens, d), (e, d)), k) for tokens, d, e, k in sizes]
    return [*cases, (1000 * torch.randn(5, 3), torch.randn(4, 3), 2)]


def _to_tie(x: Tensor, gate: Tensor, a: int, b: int) -> Tensor:
    order = (x @ gate.T).argsort(dim=1, descending=True)
    normals = gate[order[:, a]] - gate[order[:, b]]
    return -(normals * x).sum(1, True) / normals.square().sum(1, True) * normals


def _over_tokens(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    weights, chosen = logits.softmax(dim=0).topk(top_k)
    return chosen, weights / (weights.sum(dim=-1, keepdim=True) if top_k > 1 else 1)


def _one_maximum(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    powers = (logits - logits.max()).exp()
    return route((powers / powers.sum(dim=-1, keepdim=True)).log(), top_k)


def _pooled(
    x: Tensor, experts: list[Callable], chosen: Tensor, weights: Tensor
) -> Tensor:
    sums = torch.zeros(len(experts)).index_add(0, chosen.flatten(), weights.flatten())
    return mix(x, experts, chosen, sums[chosen])


ADD_THEM = (
    "total[rows] = ... replaces what was there. += adds, but only once to a row that "
    "is listed twice: for that, use index_add."
)

EXERCISES = [
    Exercise(
        route,
        on(_logits),
        {
            "At top-1 your weight is always 1, so the router would get no gradient.": (
                lambda z, k: (z.topk(k).indices, z.topk(k).values.softmax(-1))
            ),
            "With more than one expert, scale a token's weights to sum to 1.": (
                lambda z, k: z.softmax(-1).topk(k)[::-1]
            ),
            "The softmax is taken twice. To renormalise, divide by the sum.": (
                lambda z, k: route(z.softmax(-1), k) if k > 1 else route(z, k)
            ),
            "The softmax runs over tokens. It should run over a token's experts.": (
                _over_tokens
            ),
            "exp overflows on large logits. softmax subtracts the largest first.": (
                lambda z, k: route((z.exp() / z.exp().sum(-1, True)).log(), k)
            ),
            "Subtract each token's own largest logit. With one maximum for the whole "
            "batch, a token far below it gets 0 / 0.": _one_maximum,
            "Return the experts first, then the weights.": (
                lambda z, k: route(z, k)[::-1]
            ),
            "Return the experts first: topk gives them second.": (
                lambda z, k: z.softmax(-1).topk(k)
            ),
        },
    ),
    Exercise(
        mix,
        on(_routed),
        {
            "An expert's weights are summed over tokens. Each token has its own.": (
                _pooled
            ),
            f"A later expert overwrites an earlier one. {ADD_THEM}": (
                lambda x, e, c, w: mix(x, e, c, w * (c == c.amax(-1, keepdim=True)))
            ),
            f"Only a token's last choice reaches its output. {ADD_THEM}": (
                lambda x, e, c, w: mix(x, e, c, w * (c == c[:, -1:]))
            ),
            "The weights are renormalised again. Use them as they are given.": (
                lambda x, e, c, w: mix(x, e, c, w / w.sum(-1, keepdim=True))
            ),
            "The outputs are added without their weights.": (
                lambda x, e, c, w: mix(x, e, c, torch.ones_like(w))
            ),
        },
    ),
    Exercise(
        way_to_border,
        on(_tokens_and_gate),
        {
            "That is the tie between the last expert in and the first one out. A pair "
            "with a larger lead can be nearer.": (
                lambda x, g, k: _to_tie(x, g, k - 1, k)
            ),
            "A swap between two chosen experts changes only their order.": (
                lambda x, g, k: _to_tie(x, g, 0, 1)
            ),
            "The step points away from the border.": (
                lambda x, g, k: -way_to_border(x, g, k)
            ),
            "That is the point on the border. Return the step to it.": (
                lambda x, g, k: x + way_to_border(x, g, k)
            ),
        },
        tolerance=1e-3,
    ),
]
