import torch

from ffn_teach.exercises.speed import active_only, queues

FLAWED = {
    "active_only": [
        lambda h, w: w.nan_to_num() @ h,
        lambda h, w: (w * h).nansum(dim=1),
        lambda h, w: torch.where(h != 0, w, 0) @ h,
        lambda h, w: w.nan_to_num_() @ h,
        lambda h, w: active_only(h * (h.abs() > 1e-6), w),
        lambda h, w: w[:, h.nonzero().squeeze()] @ h[h.nonzero().squeeze()],
    ],
    "queues": [
        lambda c, e: (c.flatten().argsort(stable=True) // 2, queues(c, e)[1]),
        lambda c, e: (c.T.flatten().argsort(stable=True) % len(c), queues(c, e)[1]),
        lambda c, e: (queues(c, e)[0], c.unique(return_counts=True)[1]),
        lambda c, e: (queues(c, e)[0].float(), queues(c, e)[1]),
    ],
}
