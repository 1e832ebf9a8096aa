import torch
from torch import nn
from torch.nn import functional as F


def adding_to_the_update(x, ffn, norm, dropout):
    update = dropout(ffn(norm(x)))
    update += x
    return update


def by_torch(gradients, limit):
    holders = [nn.Parameter(torch.empty_like(each)) for each in gradients]
    for holder, gradient in zip(holders, gradients, strict=True):
        holder.grad = gradient.clone()
    nn.utils.clip_grad_norm_(holders, limit)
    return tuple(holder.grad for holder in holders)


def the_same_list_if_small(gradients, limit):
    norm = torch.cat([each.flatten() for each in gradients]).norm()
    return gradients if norm <= limit else [each / norm * limit for each in gradients]


def by_lanczos(loss, w):
    basis, images = [F.normalize(torch.randn_like(w), dim=0)], []
    while True:
        images.append(torch.autograd.functional.vhp(loss, w, basis[-1])[1])
        q, v = torch.stack(basis), images[-1]
        if len(basis) == min(len(w), 25):
            return 2 / torch.linalg.eigvalsh(q @ torch.stack(images).T)[-1]
        for _ in range(2):
            v = F.normalize(v - q.T @ (q @ v), dim=0)
        basis.append(v)


SOUND = {
    "pre_ln": adding_to_the_update,
    "clip": [by_torch, the_same_list_if_small],
    "highest_rate": by_lanczos,
}
