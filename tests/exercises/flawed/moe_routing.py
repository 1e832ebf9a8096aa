import torch
from torch.nn import functional as F

from ffn_teach.exercises.moe_routing import mix, route, way_to_border


def detached_sum(logits, top_k):
    weights, chosen = logits.softmax(-1).topk(top_k)
    return chosen, weights / (weights.sum(-1, True).detach() if top_k > 1 else 1)


def every_expert(x, experts, chosen, weights):
    shares = [(weights * (chosen == n)).sum(-1, True) for n in range(len(experts))]
    return sum(share * each(x) for share, each in zip(shares, experts, strict=True))


def weighted_inputs(x, experts, chosen, weights):
    total = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        token, slot = torch.where(chosen == number)
        total[token] += expert(weights[token, slot, None] * x[token])
    return total


FLAWED = {
    "route": [
        detached_sum,
        lambda z, k: route((z - z.max()).exp().log(), k),
        lambda z, k: route(z.detach(), k),
        lambda z, k: (route(z, k)[0].float(), route(z, k)[1]),
        lambda z, k: [each.flip(1) for each in route(z, k)],
        lambda z, k: [each.squeeze() for each in route(z, k)],
        lambda z, k: route(z, min(k, 2)),
    ],
    "mix": [
        every_expert,
        weighted_inputs,
        lambda x, e, c, w: mix(x, e, c, w / w.sum(-1, True)),
        lambda x, e, c, w: mix(x, e, c, w.detach()),
        lambda x, e, c, w: mix(x.detach(), e, c, w),
        lambda x, e, c, w: mix(x, e, c[:, :2], w[:, :2]),
        lambda x, e, c, w: x + mix(x, e, c, w),
    ],
    "way_to_border": [
        lambda x, g, k: way_to_border(x, g, k).norm(dim=1),
        lambda x, g, k: way_to_border(x, g, 1),
        lambda x, g, k: way_to_border(x, F.normalize(g), k),
    ],
}
