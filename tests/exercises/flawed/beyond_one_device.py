from ffn_teach.exercises.beyond_one_device import shard


def onto_the_first(partials, b_2):
    total = partials[0]
    for part in partials[1:]:
        total += part
    return total + b_2


FLAWED = {
    "shard": [
        lambda a, b, r, n: (a[r::n], b[:, r::n]),
        lambda a, b, r, n: shard(a, b, r - 1, n),
        lambda a, b, r, n: (a.split(n)[r], b.split(n, 1)[r]),
    ],
    "all_reduce": [
        onto_the_first,
        lambda parts, b: parts.pop() + sum(parts) + b,
        lambda parts, b: parts[0] + parts[1] + parts[2] + b,
    ],
}
