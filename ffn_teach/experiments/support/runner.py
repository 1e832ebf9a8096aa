"""Running every case of an experiment, and making a recording of the results."""

import importlib
import itertools
import math
import pkgutil
import platform
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ffn_teach._checks import check_choice, check_sizes
from ffn_teach.experiments.support.recording import Recording
from ffn_teach.lab import pick_device
from ffn_teach.lab.report import hardware
from ffn_teach.lab.trial.jobs import Job, key_of, working

# Every module of ffn_teach.experiments is an experiment, but for these.
HELPERS = ["__main__", "expert_use", "support"]
_MODULES = pkgutil.iter_modules([str(Path(__file__).parents[1])])
NAMES = [module.name for module in _MODULES if module.name not in HELPERS]


def experiment(name: str) -> ModuleType:
    check_choice("name", name, NAMES)
    return importlib.import_module(f"ffn_teach.experiments.{name}")


def cases(settings: dict[str, Any]) -> list[dict[str, Any]]:
    axes = {**settings["grid"], "seed": settings["seeds"]}
    combinations = itertools.product(*axes.values())
    return [dict(zip(axes, values, strict=True)) for values in combinations]


def all_runs(
    name: str,
    settings: dict[str, Any],
    device: str,
    workers: int = 1,
    keep_in: Path | None = None,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """A run for each case of the settings, in their order."""
    module, wanted = experiment(name), cases(settings)
    how: dict[str, Any] = {"workers": workers, "keep_in": keep_in, "progress": progress}
    if hasattr(module, "trials"):
        runs = module.trials(settings, device=device, **how)
        runs.sort(key=lambda run: wanted.index({axis: run[axis] for axis in wanted[0]}))
    else:
        rest = {k: v for k, v in settings.items() if k not in ["grid", "seeds"]}
        group = key_of(name, rest, device)
        jobs = [
            Job(group, repr(case), partial(module.run, settings, device, **case))
            for case in wanted
        ]
        with working(name, **how) as finish:
            runs = finish(jobs)
    return [case | _rounded(run) for case, run in zip(wanted, runs, strict=True)]


def record(
    name: str,
    *,
    large: bool = False,
    changes: dict[str, Any] | None = None,
    device: str | None = None,
    workers: int = 1,
    keep_in: Path | None = None,
) -> Recording:
    module = experiment(name)
    check_sizes(workers=workers)
    settings = module.SETTINGS | (module.LARGE if large else {}) | (changes or {})
    chosen = pick_device(device)
    runs = all_runs(name, settings, str(chosen), workers, keep_in)
    text_sha256 = ""
    if len({run["text_sha256"] for run in runs}) == 1:  # or else each keeps its own
        (text_sha256,) = {run.pop("text_sha256") for run in runs}
    return Recording(name, settings, text_sha256, _versions(), hardware(chosen), runs)


def _rounded(value: Any) -> Any:
    """To five digits. JSON has no infinity, so a diverged loss becomes ``None``."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value


def _versions() -> dict[str, str]:
    used = (sys.modules.get(name) for name in ["ffn_teach", "torch", "transformers"])
    libraries = {module.__name__: str(module.__version__) for module in used if module}
    return {"python": platform.python_version(), **libraries}
