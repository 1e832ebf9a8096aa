"""Do the other recordings' closest verdicts hold at another scale, or another rate?"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ffn_teach.experiments.support import small_model
from ffn_teach.experiments.support.recording import load
from ffn_teach.experiments.support.runner import all_runs
from ffn_teach.lab.trial.statistics import Difference, difference


@dataclass(frozen=True)
class Pair:
    """Two values on a recording's last axis; ``ahead`` had the lower mean loss.

    ``TWIN`` stands for the plain rival that the other's own runs hold.
    """

    recording: str
    ahead: Any
    behind: Any
    case: dict[str, Any] = field(default_factory=dict)  # the other axes


TWIN = "twin"
PAIRS = {
    "ffn_share": Pair("ffn_share", "ratio 4", "no FFN"),
    "top_k": Pair("top_k", 256, 16),
    "overfitting": Pair("overfitting", "dense", "sparsity 0.98"),
    "moe_dense": Pair("moe_dense", "MoE top-1", "dense 2×"),
    "moe_balance": Pair("moe_balance", "auxiliary loss", "bias"),
    "fine_experts": Pair("fine_experts", "8 of 32", "dense"),
    "ladder, small": Pair("ladder", "SwiGLU", "ReLU", {"size": "small"}),
    "ladder, large": Pair("ladder", "SwiGLU", "ReLU", {"size": "large"}),
    "compact": Pair("compact", "dense, 1/4", "low rank, 1/4"),
    "dynamic_width": Pair("dynamic_width", TWIN, 1e-4),
    "memory_slots": Pair("memory_slots", 32, TWIN),
    "recipes": Pair("recipes", "generation: plain 4×", "generation: preset"),
    "sweep_ratio": Pair("sweep_ratio", 2, 4, {"condition": "small model"}),
}
# The scale that both get. With none, the one behind gets its second-best rate.
CHANGES = {"scale 0.4": 0.4, "scale 2.5": 2.5, "runner-up rate": None}

SETTINGS = {
    "training": {},  # changes to each recording's own
    "seeds": small_model.SEEDS,
    "grid": {"pair": list(PAIRS), "change": list(CHANGES)},
}
LARGE: dict[str, Any] = {}  # it looks again at the recordings as they are


def as_recorded(pair: Pair) -> list[np.ndarray]:
    """The losses of the one ahead and of the one behind, in their own recording."""
    recording = load(pair.recording)
    *_, axis = recording.settings["grid"]
    layer = pair.behind if pair.ahead == TWIN else pair.ahead
    return [
        recording.values("twin_loss", **pair.case, **{axis: layer})
        if value == TWIN
        else recording.values("loss", **pair.case, **{axis: value})
        for value in [pair.ahead, pair.behind]
    ]


def gaps(name: str) -> dict[str, Difference]:
    """A pair's gap as it was first recorded, and after each change."""
    again, found = load("second_look"), {"as recorded": as_recorded(PAIRS[name])}
    for change in CHANGES:
        keys = ["ahead_loss", "behind_loss"]
        found[change] = [again.values(key, pair=name, change=change) for key in keys]
    return {change: difference(*losses) for change, losses in found.items()}


def trials(settings: dict[str, Any], **how: Any) -> small_model.Runs:
    return [
        {"pair": name, "change": change} | run
        for name in settings["grid"]["pair"]
        for change in settings["grid"]["change"]
        for run in _again(PAIRS[name], CHANGES[change], settings, **how)
    ]


def _again(
    pair: Pair, scale: float | None, settings: dict[str, Any], **how: Any
) -> small_model.Runs:
    recording, seeds = load(pair.recording), settings["seeds"]
    *_, axis = recording.settings["grid"]
    sides = {"ahead": pair.ahead, "behind": pair.behind}
    layer = pair.behind if pair.ahead == TWIN else pair.ahead
    cases = {
        side: pair.case | {axis: layer if value == TWIN else value}
        for side, value in sides.items()
    }
    whose = {side: "twin_" * (value == TWIN) for side, value in sides.items()}
    runs = {
        side: [run for seed in seeds for run in recording.select(**case, seed=seed)]
        for side, case in cases.items()
    }
    rates = {side: runs[side][0][f"{whose[side]}learning_rate"] for side in sides}
    if scale is None:
        rates["behind"] = _runner_up(runs["behind"][0], whose["behind"])

    redone = ["behind"] if scale is None else list(sides)
    for rate in {rates[side] for side in redone}:
        together = [side for side in redone if rates[side] == rate]
        grid = {key: [value] for key, value in pair.case.items()}
        grid[axis] = list(dict.fromkeys(cases[side][axis] for side in together))
        tuning = {"rates": [rate], "tune_scale": False if scale is None else [scale]}
        changed = {"grid": grid, "seeds": seeds, "tuning": tuning}
        changed["train"] = recording.settings["train"] | settings["training"]
        found = all_runs(pair.recording, recording.settings | changed, **how)
        for side in together:
            runs[side] = [run for run in found if run[axis] == cases[side][axis]]
    return [
        {"seed": seed, "text_sha256": runs["behind"][n]["text_sha256"]}
        | {f"{side}_loss": runs[side][n][f"{whose[side]}loss"] for side in sides}
        | {f"{side}_rate": rates[side] for side in sides}
        | {"first_losses": runs["behind"][n]["first_losses"]}
        for n, seed in enumerate(seeds)
    ]


def _runner_up(run: dict[str, Any], whose: str) -> float:
    tried = zip(run[f"{whose}tuning_rates"], run[f"{whose}tuning_losses"], strict=True)
    finite = {rate: sum(losses) for rate, losses in tried if None not in losses}
    return sorted(finite, key=finite.__getitem__)[1]
