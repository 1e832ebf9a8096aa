"""Sound answers for "Why an FFN", each by another road than the solution's."""

import math

import torch
from torch.nn import functional as F


def by_probing(w_1, b_1, w_2, b_2):
    def layer(x):
        return x + F.linear(F.linear(x, w_1, b_1), w_2, b_2)

    bias = layer(torch.zeros(len(b_2)))
    return (layer(torch.eye(len(b_2))) - bias).T, bias


def by_solving(xs, ys):
    hinges = (xs[1:, None] - xs[:-1]).relu()
    return torch.linalg.solve(hinges.double(), (ys[1:] - ys[0]).double())


def with_a_bias_for_the_first_sum(base):
    sums = torch.arange(2 * base - 1)
    slopes = F.one_hot(sums % base).diff(dim=0)
    w_2 = slopes.diff(dim=0, prepend=torch.zeros(1, base)).T
    w_1 = (torch.arange(2 * base) % base).expand(len(sums) - 1, -1)
    return w_1, -sums[:-1], w_2, torch.eye(base)[0]


def from_the_middle(error):
    """Hinges that point both ways from 0, with twice the error allowed for."""
    pieces = math.ceil(1 / math.sqrt(2 * error))
    h, rows = 2 / pieces, []
    for y, sign in [(1, 1), (-1, -1)]:
        for way in (1, -1):
            for n in range(pieces):
                rows.append([way, way * y, -n * h, sign * h / (2 if n else 4)])
    table = torch.tensor(rows, dtype=torch.float64)
    return table[:, :2], table[:, 2], table[:, 3:].T, torch.zeros(1)


SOUND = {
    "product_from_hinges": from_the_middle,
    "one_matrix": by_probing,
    "hinge_weights": by_solving,
    "digit_adder": with_a_bias_for_the_first_sum,
}
