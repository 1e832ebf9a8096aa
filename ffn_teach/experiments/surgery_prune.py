"""Which units can a pretrained model spare: small ones, quiet ones, or any?

The passages are dealt into folds. A fold is scored with units that were chosen on the
other folds, or with a random draw of its own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ffn_teach.experiments.support import editable
from ffn_teach.probes import count_parameters
from ffn_teach.surgery import by_activation, by_weight_size, keep_best

MAX_WORKERS = 1
RULES, MEAN_KEPT = ["activation", "weight size", "random"], ", mean kept"
SETTINGS = editable.SHARED | {
    "shares": [0.9, 0.75, 0.5],
    "rules": RULES + [rule + MEAN_KEPT for rule in RULES],
    "folds": 4,
}
LARGE = editable.LARGE


def pruned(
    subject: editable.EditableModel,
    rule: str,
    share: float,
    seen: Sequence[int],
    seed: int,
) -> dict[int, nn.Module]:
    """Every FFN, by block. ``seen`` numbers the passages that the rule may look at."""
    baselines, generator = subject.baselines(seen), torch.Generator().manual_seed(seed)
    tokens, layers = sum(baseline.ids.numel() for baseline in baselines), {}
    for n, ffn in enumerate(subject.ffns):
        squares = torch.stack([baseline.squares[n] for baseline in baselines]).sum(
            dim=0
        )
        mean = None
        if rule.endswith(MEAN_KEPT):  # then only a unit's spread about its mean is lost
            mean = (
                torch.stack([baseline.sums[n] for baseline in baselines]).sum(dim=0)
                / tokens
            )
            squares = (squares - tokens * mean.square()).clamp(min=0)
        match rule.removesuffix(MEAN_KEPT):
            case "activation":
                score = by_activation(ffn, squares)
            case "weight size":
                score = by_weight_size(ffn)
            case "random":
                score = torch.rand(len(squares), generator=generator)
            case _:
                raise KeyError(rule)
        layers[n] = keep_best(ffn, score, share, mean)
    return layers


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject, folds = editable.load(model, device), settings["folds"]
    baselines = subject.baselines(range(settings["passages"]))
    shares = settings["shares"]
    result: dict[str, Any] = subject.record(baselines) | {
        "parameters": count_parameters(subject.model),
        "ffn_parameters": sum(map(count_parameters, subject.ffns)),
    }
    for rule in settings["rules"]:
        result[rule] = [[0.0] * len(baselines) for _ in shares]
        for fold in range(min(folds, len(baselines))):
            others = [n for n in range(len(subject.texts)) if n % folds != fold]
            for losses, share in zip(result[rule], shares, strict=True):
                layers = pruned(subject, rule, share, others, seed * folds + fold)
                with subject.edited(layers):
                    losses[fold::folds] = subject.losses(baselines[fold::folds])
    return result
