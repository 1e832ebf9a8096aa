import torch


def column_by_column(hidden, w_2):
    total = w_2.new_zeros(len(w_2))
    for value, column in zip(hidden, w_2.T, strict=True):
        if value:
            total += value * column
    return total


def expert_by_expert(chosen, num_experts):
    members = [(chosen == n).any(1).nonzero()[:, 0] for n in range(num_experts)]
    return torch.cat(members), torch.tensor([len(each) for each in members])


SOUND = {
    "active_only": [column_by_column, lambda h, w: h[h != 0] @ w.T[h != 0]],
    "queues": expert_by_expert,
}
