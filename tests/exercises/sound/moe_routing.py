import itertools

import torch
from torch.nn import functional as F


def softmax_of_the_best(logits, top_k):
    chosen = logits.argsort(-1, descending=True)[:, :top_k]
    among = logits if top_k == 1 else logits.gather(1, chosen)
    return chosen, (logits.gather(1, chosen) - among.logsumexp(1, keepdim=True)).exp()


def token_by_token(x, experts, chosen, weights):
    return torch.stack(
        [
            sum(w * experts[n](row) for n, w in zip(ns, ws, strict=True))
            for row, ns, ws in zip(x, chosen, weights, strict=True)
        ]
    )


def slot_by_slot(x, experts, chosen, weights):
    y = x.new_zeros(*chosen.shape, x.shape[1])
    for slot, number in itertools.product(range(chosen.shape[1]), chosen.unique()):
        mine = chosen[:, slot] == number
        y[mine, slot] = experts[number](x[mine])
    return torch.einsum("tk,tkd->td", weights, y)


def pair_by_pair(x, gate, top_k):
    steps = []
    for token in x:
        order = (gate @ token).argsort(descending=True).tolist()
        pairs = itertools.product(order[:top_k], order[top_k:])
        normals = [F.normalize(gate[j] - gate[i], dim=0) for i, j in pairs]
        steps.append(min((-(n @ token) * n for n in normals), key=torch.norm))
    return torch.stack(steps)


SOUND = {
    "route": softmax_of_the_best,
    "mix": [token_by_token, slot_by_slot],
    "way_to_border": pair_by_pair,
}
