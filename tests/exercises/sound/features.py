import torch
from torch.nn import functional as F


def pair_by_pair(w):
    columns = w.unbind(dim=1)
    return torch.stack(
        [
            sum(((a @ b) ** 2 for b in columns if b is not a), w.new_zeros(()))
            for a in columns
        ]
    )


def by_means(y, guess):
    return F.mse_loss(guess, y) / y.var(dim=0, correction=0).mean()


def by_whitening(w_2, keys, values, moments):
    """Where C is the identity, the least change is the pseudo-inverse's."""
    whiten = torch.linalg.cholesky(moments).inverse()
    return w_2 + (values.T - w_2 @ keys.T) @ (whiten @ keys.T).pinverse() @ whiten


SOUND = {
    "interference": pair_by_pair,
    "variance_missed": by_means,
    "edit_facts": by_whitening,
}
