"""Exercises for "Your own model"."""

import torch
from torch import Tensor, nn

from ffn_teach.exercises.checker import Exercise, on


def parameter_share(part: nn.Module, model: nn.Module) -> float:
    # parameters() yields a tied matrix once; state_dict() lists it under each name.
    in_part = sum(parameter.numel() for parameter in part.parameters())
    return in_part / sum(parameter.numel() for parameter in model.parameters())


def overall_loss(losses: list[float], tokens: list[int]) -> float:
    # Undo each window's mean, so that every token has the same vote.
    total = sum(loss * count for loss, count in zip(losses, tokens, strict=True))
    return total / sum(tokens)


def busiest(chosen: Tensor, num_experts: int) -> float:
    load = chosen.flatten().bincount(minlength=num_experts)  # idle experts count too
    return (load.max() / load.float().mean()).item()


def _tied() -> list[tuple]:
    embedding, head = nn.Embedding(20, 4), nn.Linear(4, 20, bias=False)
    head.weight = embedding.weight
    part = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 4))
    frozen = nn.Linear(4, 4).requires_grad_(False)
    with_buffers = nn.Sequential(frozen, nn.Linear(4, 4), nn.BatchNorm1d(4))
    model = nn.Sequential(embedding, part, head)
    halved = nn.Linear(
        300, 70
    ).bfloat16()  # a parameter counts once, whatever its bytes
    mixed = nn.Sequential(halved, nn.LayerNorm(70), nn.Linear(70, 900))
    return [(part, model), (frozen, with_buffers), (model, model), (halved, mixed)]


def _stored(module: nn.Module) -> int:
    return sum(tensor.numel() for tensor in module.state_dict().values())


def _trainable(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters() if each.requires_grad)


def _choices() -> list[tuple]:
    tables = [[[0, 1], [2, 0], [0, 1], [0, 3], [1, 2]], [[2], [2], [0]], [[3, 1, 2]]]
    small = [(torch.tensor(t), e) for t, e in zip(tables, [6, 3, 5], strict=True)]
    # A real router's size: 8 of 256, with a favourite that is every token's last choice.
    many = (torch.arange(700)[:, None] * 3 + torch.arange(8)) % 200
    many[:, -1] = 230
    return [*small, (many, 256)]


EXERCISES = [
    Exercise(
        parameter_share,
        on(_tied),
        {
            "The tied matrix is counted twice. state_dict() lists it under both "
            "names.": lambda p, m: _stored(p) / _stored(m),
            "You counted tensors, not the numbers in them. Use numel().": (
                lambda p, m: len([*p.parameters()]) / len([*m.parameters()])
            ),
            "A frozen parameter is still a parameter.": lambda p, m: (
                _trainable(p) / _trainable(m)
            ),
            "Return a fraction from 0 to 1, not a percentage.": (
                lambda p, m: 100 * parameter_share(p, m)
            ),
        },
    ),
    Exercise(
        overall_loss,
        on(
            lambda: [
                ([3.0, 2.0, 9.0], [512, 512, 4]),
                ([1.5, 4.0], [1, 7]),
                ([2.5], [1]),
                ([11.0, 0.02, 0.5, 3.25, 0.5], [9, 70_000, 512, 31, 2048]),
            ]
        ),
        {
            "That is the mean of the means, in which a short window counts as much "
            "as a long one.": lambda losses, n: sum(losses) / len(losses),
            "That is the total. Divide by the number of tokens.": (
                lambda losses, n: overall_loss(losses, n) * sum(n)
            ),
            "Each loss is already a mean. Multiply it by its tokens first.": (
                lambda losses, n: sum(losses) / sum(n)
            ),
        },
    ),
    Exercise(
        busiest,
        on(_choices),
        {
            "Idle experts are missing from the mean. Give bincount a minlength.": (
                lambda c, e: busiest(c, 1)
            ),
            "Only first choices are counted. Count them all.": (
                lambda c, e: busiest(c[:, :1], e)
            ),
            "The mean load is tokens × top-k / experts: the top-k is missing.": (
                lambda c, e: busiest(c, e) * c.shape[1]
            ),
        },
    ),
]
