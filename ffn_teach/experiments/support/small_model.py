"""What the experiments on the small Transformer share."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.lab import Comparison, TextTask, compare, evaluate
from ffn_teach.lab.transformer import ffns_of
from ffn_teach.lab.trial.observer import Measure
from ffn_teach.layers.mechanics.building import MakeFFN
from ffn_teach.probes.cost import count_parameters

Runs = list[dict[str, Any]]

SEEDS = [0, 1, 2, 3, 4]
MODEL = {"d_model": 64, "n_layers": 2, "n_heads": 4, "context": 32}
TRAIN = {"batch_size": 16, "warmup": 50, "clip": 1.0}
SETTINGS = {
    "model": MODEL,
    "tuning": {"rates": [0.006, 0.012, 0.024], "tuning_seeds": 1, "widen": 4},
    "watch_every": 100,
    "watch_examples": 64,
    "final_examples": 1024,
    "seeds": SEEDS,
}
LARGE = {
    "model": {"d_model": 256, "n_layers": 4, "n_heads": 8, "context": 128},
    # About 25 passes over the text: much longer, and a model this size memorises it.
    "train": TRAIN | {"steps": 2000, "batch_size": 32, "warmup": 100},
    "tuning": {"rates": [0.001, 0.002, 0.004], "tuning_seeds": 2, "widen": 4},
}

text_task = cache(TextTask)


def trial(
    settings: dict[str, Any],
    axis: str,
    variants: Mapping[Any, MakeFFN],
    *,
    case: Mapping[str, Any] | None = None,
    task: Any = None,
    **options: Any,
) -> Runs:
    """Put variants through :func:`compare`, and return a recording's runs.

    Each key of ``variants`` is a value on the grid's ``axis``, and ``case`` gives the
    other axes. What is not on the grid is not run, but for a baseline that is needed.
    """
    grid, case = settings["grid"], dict(case or {})
    wanted = [value for value in variants if value in grid[axis]]
    if not wanted or any(value not in grid[key] for key, value in case.items()):
        return []
    sizes = dict(settings["model"])
    context = sizes.pop("context")
    task = text_task(context=context) if task is None else task
    names = ["seeds", "watch_every", "watch_examples", "final_examples"]
    tuning = {"tune_scale": False} | settings["tuning"]
    usual = {name: settings[name] for name in names} | tuning
    own: Measure = options.pop("measure", lambda *_: {})

    def measure(model: nn.Module, task: Any) -> dict[str, Any]:
        return {
            "ffn_parameters": count_parameters(ffns_of(model)[0]),
            **own(model, task),
        }

    result = compare(
        {str(value): variants[value] for value in [next(iter(variants)), *wanted]},
        task,
        measure=measure,
        **usual | sizes | settings["train"] | options,
    )
    blocks = len(ffns_of(task.model(n_layers=result.settings["n_layers"], seed=0)))
    return [
        case
        | {
            axis: value,
            "seed": seed,
            "text_sha256": task.sha256,
            "baseline": result.trivial_loss,
            "d_ff": result.widths[name],
            "all_ffn_parameters": result.parameters[name],
            "ffn_flops": result.flops[name] // blocks,
            "learning_rate": result.rates[name],
            "tuning_rates": list(result.tuning[name]),
            "tuning_losses": list(result.tuning[name].values()),
            **_scale_of(result, name),
            **report,
        }
        for value, name in zip(wanted, map(str, wanted), strict=True)
        for seed, report in zip(settings["seeds"], result.runs[name], strict=True)
    ]


def _scale_of(result: Comparison, name: str) -> dict[str, Any]:
    """The scale and the whole search, unless only rates were tried."""
    tried = result.search[name]
    if all(scale == 1 for _, scale in tried):
        return {}
    search = [[*setting, losses] for setting, losses in tried.items()]
    return {"scale": result.scales[name], "search": search}


def sample(model: nn.Module, task: Any, examples: int) -> tuple[Tensor, Tensor]:
    """The same validation windows in every run, on the model's device."""
    inputs, targets = task.batch(
        "validation", examples, torch.Generator().manual_seed(0)
    )
    device = next(model.parameters()).device
    return inputs.to(device), targets.to(device)


def final_loss(settings: dict[str, Any], model: nn.Module, task: Any) -> float:
    """The loss on the sample that every run's own ``loss`` uses."""
    return evaluate(model, task, examples=settings["final_examples"])


def with_twin(run: dict[str, Any], twin: dict[str, Any]) -> dict[str, Any]:
    """A run, with the figures of its plain rival on the same seed."""
    keys = ["loss", "d_ff", "learning_rate", "tuning_rates", "tuning_losses"]
    costs = {"twin_parameters": twin["ffn_parameters"], "twin_flops": twin["ffn_flops"]}
    return run | costs | {f"twin_{key}": twin[key] for key in keys}
