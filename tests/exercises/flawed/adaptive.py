import torch

from ffn_teach.exercises.adaptive import recall, unit_shares

FLAWED = {
    "unit_shares": [
        lambda w, n: unit_shares(w.detach(), n),
        lambda w, n: (w[:, None] - torch.arange(n)).sigmoid(),
        lambda w, n: unit_shares(w, n).squeeze(),
    ],
    "recall": [
        lambda s, m: recall(s.detach(), m),
        lambda s, m: recall(s, m.data),
        lambda s, m: recall(s / m.shape[1] ** 0.5, m),
        lambda s, m: recall(s, m.T),
        lambda s, m: torch.nn.functional.normalize((s - s.max()).exp(), p=1) @ m,
    ],
}
