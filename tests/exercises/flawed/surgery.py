import torch

from ffn_teach.exercises.surgery import prune_fused, round_by_row, rounded_bytes


def best(score, count):
    return sorted(score.topk(count).indices.tolist())


def rounded(weight, peak, bits):
    scale = peak / (2 ** (bits - 1) - 1)
    return ((weight / scale).round() * scale).nan_to_num()


FLAWED = {
    "rounded_bytes": [
        lambda r, c, bits, g: r * c * bits / 8 + 2 * r * (c // g + 1),
        lambda r, c, bits, g: r * c * bits / 8 + 2 * -(-r * c // g),
        lambda r, c, bits, g: r * c * bits // 8 + 2 * r * -(-c // g),
        lambda r, c, bits, g: rounded_bytes(c, r, bits, g),
        lambda r, c, bits, g: rounded_bytes(r, c, bits, 32),
    ],
    "loudest_units": [
        lambda h, w, n: best(h.abs().amax(dim=0) * w.norm(dim=0), n),
        lambda h, w, n: best(h.norm(dim=0) * w.abs().sum(dim=0), n),
        lambda h, w, n: best(h.square().sum(dim=0) * w.norm(dim=0), n),
        lambda h, w, n: best((h - h.mean(dim=0)).norm(dim=0) * w.norm(dim=0), n),
        lambda h, w, n: best(h.relu().norm(dim=0) * w.norm(dim=0), n),
        lambda h, w, n: best(h.sum(dim=0).square() * w.square().sum(dim=0), n),
    ],
    "prune_fused": [
        lambda both, down, keep: (
            both[keep + [len(down) + j for j in keep]],
            down[:, keep],
        ),
        lambda both, down, keep: (
            prune_fused(both, down, keep)[0],
            down[:, sorted(keep)],
        ),
        lambda both, down, keep: prune_fused(both.roll(down.shape[1], 0), down, keep),
    ],
    "round_by_row": [
        lambda w, b: rounded(w, w.amax(dim=1, keepdim=True), b),
        lambda w, b: rounded(w, w.abs().amax(dim=1, keepdim=True).clamp(min=0.1), b),
        lambda w, b: round_by_row(w, 4),
        lambda w, b: round_by_row(torch.clamp(w, -10, 10), b),
    ],
}
