def by_slices(w_1, w_2, rank, ranks):
    mine = slice(rank * len(w_1) // ranks, (rank + 1) * len(w_1) // ranks)
    return [w_1[mine].clone(), w_2[:, mine].clone()]


SOUND = {
    "shard": by_slices,
    "all_reduce": lambda parts, b: sum(part + b / len(parts) for part in parts),
}
