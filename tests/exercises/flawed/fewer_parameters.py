import torch

from ffn_teach.exercises.fewer_parameters import factors, share_w_1


def transposed_again(weight, rank):
    u, s, v = torch.linalg.svd(weight)
    return u[:, :rank] * s[:rank], v[:, :rank].T


def loaded(layers):
    for layer in layers:
        layer.w_1.load_state_dict(layers[0].w_1.state_dict())
    return layers


def frozen(layers):
    layers[0].w_1.requires_grad_(False)
    return share_w_1(layers)


FLAWED = {
    "factors": [
        transposed_again,
        lambda w, r: factors(w, r)[::-1],
        lambda w, r: factors(w - w.mean(0), r),
        lambda w, r: torch.matmul(*factors(w, r)),
    ],
    "share_w_1": [
        loaded,
        frozen,
        lambda layers: share_w_1(layers[::-1])[::-1],
        lambda layers: share_w_1(layers)[1:],
    ],
}
