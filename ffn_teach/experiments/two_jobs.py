"""On a task that needs moving and one that needs computing, which part is missed?"""

import hashlib
from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.experiments.ffn_share import LINEAR_FFN, NoFFN, block_weights
from ffn_teach.experiments.support import small_model
from ffn_teach.lab import seeded
from ffn_teach.lab.toy_tasks import LENGTH, SumTask
from ffn_teach.lab.transformer import PLAIN_FFN
from ffn_teach.layers.mechanics.building import MakeFFN


class BoardTask(SumTask):
    """Each token is a point on a 4 × 4 chessboard. Give the colour of its square."""

    def __init__(self, *, attention: bool = True) -> None:
        super().__init__(2, attention=attention)
        self.sha256 = hashlib.sha256(b"a chessboard from -2 to 2").hexdigest()

    def model(self, ffn: MakeFFN = PLAIN_FFN, **options: Any) -> nn.Module:
        """The same blocks, with a linear map from a point in place of the embeddings."""
        seed = options.pop("seed", None)
        with nullcontext() if seed is None else seeded(seed):
            parts = dict(super().model(ffn, **options).named_children())
            embedding = nn.Linear(2, parts["head"].get_parameter("weight").shape[1])
        rest = {name: parts[name] for name in ["blocks", "final_norm", "head"]}
        return nn.Sequential(OrderedDict(embedding=embedding, **rest))

    def _draw(
        self, size: int, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        points = 4 * torch.rand(size, LENGTH, 2, generator=generator) - 2
        return points, points[:, 1:].floor().sum(dim=-1).long() % 2


TASKS = {"sums": SumTask, "chessboard": BoardTask}
# Each model's FFN, its d_ff / d_model, and its blocks: 12 · d_model² weights in all.
MODELS: dict[str, tuple[MakeFFN, int, int]] = {
    "whole block": (PLAIN_FFN, 4, 1),
    "no attention": (PLAIN_FFN, 6, 1),
    "no FFN": (NoFFN, 0, 3),
    "no activation": (LINEAR_FFN, 4, 1),
}
PIXELS = 32

SETTINGS = small_model.SETTINGS | {
    "model": {"d_model": 32, "n_layers": 1, "n_heads": 2, "context": LENGTH},
    "train": small_model.TRAIN | {"steps": 500, "batch_size": 64},
    "grid": {"task": list(TASKS), "model": list(MODELS)},
}
LARGE = {"train": small_model.TRAIN | {"steps": 10_000, "batch_size": 256}}


def picture(model: nn.Module, task: SumTask) -> str:
    """The probability of colour 1 over the board, row by row, in digits from 0 to 9."""
    centres = (torch.arange(PIXELS) + 0.5) * 4 / PIXELS - 2
    points, _ = small_model.sample(model, task, PIXELS**2)
    points[:, -1] = torch.cartesian_prod(centres, centres).flip(-1)
    levels = (9 * model(points)[:, -1].softmax(dim=-1)[:, 1]).round().int()
    return "".join(map(str, levels.tolist()))


def measure(model: nn.Module, task: SumTask) -> dict[str, Any]:
    drawn = {"picture": picture(model, task)} if isinstance(task, BoardTask) else {}
    return block_weights(model, task) | {"accuracy": task.accuracy(model)} | drawn


def trials(settings: dict[str, Any], **how: Any) -> small_model.Runs:
    runs, sizes = [], settings["model"]
    for kind, make_task in TASKS.items():
        for name, (ffn, ratio, blocks) in MODELS.items():
            depth, d_ff = blocks * sizes["n_layers"], ratio * sizes["d_model"]
            options = {"n_layers": depth, "d_ff": max(d_ff, 1), "measure": measure}
            options["task"] = make_task(attention=name != "no attention")
            found = small_model.trial(
                settings,
                "model",
                {name: ffn},
                case={"task": kind},
                match=None,
                **options | how,
            )
            runs += [run | {"blocks": depth, "d_ff": d_ff} for run in found]
    return runs
