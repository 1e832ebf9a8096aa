import torch

from ffn_teach.exercises.gradients import clip


def in_place(x, ffn, norm, dropout):
    x += dropout(ffn(norm(x)))
    return x


def norm_of(gradients):
    return torch.cat([each.flatten() for each in gradients]).norm().item()


def scaled(scale):
    return lambda g, limit: [each * scale(g, limit) for each in g]


def by_power(steps):
    def answer(loss, w):
        v = torch.randn_like(w)
        for _ in range(steps):
            v = torch.autograd.functional.vhp(loss, w, v / v.norm())[1]
        return 2 / v.norm()

    return answer


def whole_hessian(loss, w):
    return 2 / torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, w))[-1]


FLAWED = {
    "pre_ln": [
        in_place,
        lambda x, f, n, d: x.detach() + d(f(n(x))),
        lambda x, f, n, d: x + d(n(f(x))),
        lambda x, f, n, d: x + d(f(torch.rms_norm(x, x.shape[-1:]))),
    ],
    "clip": [
        scaled(lambda g, limit: min(1, limit / norm_of(g))),
        scaled(lambda g, limit: limit / max(limit, sum(each.norm() for each in g))),
        scaled(lambda g, limit: limit / norm_of(g) if norm_of(g) ** 2 > limit else 1),
        scaled(lambda g, limit: 0.99 * limit / norm_of(g) if norm_of(g) > limit else 1),
        lambda g, limit: clip(g, limit) if any(t.norm() > limit for t in g) else g,
        lambda g, limit: [a.copy_(b) for a, b in zip(g, clip(g, limit), strict=True)],
    ],
    "highest_rate": [by_power(3), by_power(40), whole_hessian],
}
