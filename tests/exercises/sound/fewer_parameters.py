import torch


def by_projection(weight, rank):
    u = torch.linalg.svd(weight.double()).U[:, :rank]
    return u, u.T @ weight.double()


def by_parameters(layers):
    for layer in layers[1:]:
        layer.w_1.weight, layer.w_1.bias = layers[0].w_1.parameters()
    return list(layers)


SOUND = {
    "factors": by_projection,
    "share_w_1": by_parameters,
}
