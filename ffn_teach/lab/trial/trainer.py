"""Turning a trial's settings into training runs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ffn_teach.lab.training import TrainSettings
from ffn_teach.lab.trial.jobs import Finish, Job, as_a_worker_would, key_of
from ffn_teach.lab.trial.observer import Observer
from ffn_teach.lab.trial.tuning import Search, Setting, Tried
from ffn_teach.lab.trial.variant import Variant, same_loss

Played = dict[tuple[str, Setting], list[dict[str, Any]]]


@dataclass(frozen=True)
class Trainer:
    """Turns settings to try into jobs, and has them done."""

    field: dict[str, tuple[Variant, float | None]]  # each with its first loss
    settings: TrainSettings
    finish: Finish
    scaling: bool
    workers: int

    def tune(
        self, search: Search, observer: Observer, seeds: list[int]
    ) -> dict[str, Tried]:
        """Search for all variants at once, which keeps the workers busy."""
        tried: dict[str, Tried] = {name: {} for name in self.field}
        while entries := [
            (name, setting)
            for name, its in tried.items()
            for setting in search.next_settings(its)
        ]:
            for (name, setting), runs in self.play(entries, observer, seeds).items():
                tried[name][setting] = [run["loss"] for run in runs]
        return {name: dict(sorted(its.items())) for name, its in tried.items()}

    def play(
        self,
        entries: Iterable[tuple[str, Setting]],
        observer: Observer,
        seeds: list[int],
    ) -> Played:
        """For each variant's name and setting, a report for each seed."""
        jobs: dict[str, Job] = {}
        keys: dict[tuple[str, Setting], list[str]] = {}
        plain = replace(observer, watch=None, measure=None)
        for name, (rate, scale) in entries:
            variant, first = self.field[name]
            # The first loss keeps apart the runs of two layers that share a name.
            facts = variant.sizes, variant.d_ff, variant.task.sha256, f"{first!s:.7}"
            factor = scale if self.scaling else None
            group = key_of(name, facts, plain, factor)  # an edit may act at one scale
            expected = first if self.workers > 1 else None
            for seed in seeds:
                settings = replace(self.settings, learning_rate=rate, seed=seed)
                key = key_of(group, settings)
                work = partial(_run, variant, expected, factor, settings, observer)
                jobs[key] = Job(group, work)
                keys.setdefault((name, (rate, scale)), []).append(key)
        reports = self.finish(jobs)
        return {entry: [reports[key] for key in its] for entry, its in keys.items()}

    def strays(self, runs: Played, observer: Observer, seed: int) -> list[str]:
        """The variants whose first run, made by a worker, comes out otherwise here."""
        if self.workers == 1 or observer.device != "cpu":  # a GPU need not repeat
            return []
        found = []
        for (name, (rate, scale)), (theirs, *_) in runs.items():
            variant, first = self.field[name]
            settings = replace(self.settings, learning_rate=rate, seed=seed)
            factor = scale if self.scaling else None
            work = partial(_run, variant, None, factor, settings, observer)
            if first is not None:  # or else no seed fixes its runs
                ours = as_a_worker_would(work, self.workers)
                found += [] if ours["loss"] == theirs["loss"] else [name]
        return found


def _run(
    variant: Variant,
    first_loss: float | None,
    scale: float | None,
    settings: TrainSettings,
    observer: Observer,
) -> dict[str, Any]:
    # A worker imports the layer from its file, which may not be what the caller holds.
    if first_loss is not None and not same_loss(variant.first_step()[1], first_loss):
        raise ValueError(
            f"the variant {variant.name!r} computes something else in a new process. "
            f"If its file has changed since you imported it, reload the module. If "
            f"you changed the module in memory, pass workers=1."
        )
    try:
        return observer.run(variant.model(settings.seed, scale), variant.task, settings)
    except Exception as error:
        error.add_note(f"This came while training the variant {variant.name!r}.")
        raise
