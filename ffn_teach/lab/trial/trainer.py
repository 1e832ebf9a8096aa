"""Turning a trial's settings into training runs."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from ffn_teach.lab.training import TrainSettings
from ffn_teach.lab.trial.jobs import Finish, Job, key_of
from ffn_teach.lab.trial.observer import Observer
from ffn_teach.lab.trial.tuning import Search, Setting, Tried
from ffn_teach.lab.trial.variant import Variant
from ffn_teach.lab.trial.workers import Result

Entry = tuple[str, Setting]  # a variant's name, with a rate and a scale


@dataclass(frozen=True)
class Trainer:
    """Turns settings to try into jobs, and has them done."""

    field: dict[str, Variant]
    settings: TrainSettings
    finish: Finish
    scaling: bool

    def tune(
        self, search: Search, observer: Observer, seeds: list[int]
    ) -> dict[str, Tried]:
        """Search for all variants at once, which keeps the workers busy."""
        tried: dict[str, Tried] = {name: {} for name in self.field}
        while True:
            entries = [(n, s) for n in tried for s in search.next_settings(tried[n])]
            if not entries:
                return {name: dict(sorted(its.items())) for name, its in tried.items()}
            for (name, setting), runs in self.play(entries, observer, seeds).items():
                tried[name][setting] = [run["loss"] for run in runs]

    def play(
        self, entries: Collection[Entry], observer: Observer, seeds: list[int]
    ) -> dict[Entry, list[Result]]:
        """For each entry, a report for each seed."""
        jobs = [
            self._job(*entry, seed, observer) for entry in entries for seed in seeds
        ]
        reports = iter(self.finish(jobs))
        return {entry: [next(reports) for _ in seeds] for entry in entries}

    def _job(self, name: str, setting: Setting, seed: int, observer: Observer) -> Job:
        variant, (rate, scale) = self.field[name], setting
        factor = scale if self.scaling else None
        settings = replace(self.settings, learning_rate=rate, seed=seed)
        # The first loss keeps apart the runs of two layers that share a name.
        model = name, variant.sizes, variant.d_ff, f"{variant.first_loss!s:.7}", factor
        plain = replace(observer, watch=None, measure=None)
        group = key_of(model, variant.task.sha256, self.settings, plain)
        work = partial(_run, os.getpid(), variant, factor, settings, observer)
        return Job(group, f"rate {rate}, seed {seed}", work)


def _run(
    caller: int,
    variant: Variant,
    scale: float | None,
    settings: TrainSettings,
    observer: Observer,
) -> Result:
    if os.getpid() != caller and not variant.starts_as_before():
        raise ValueError(
            f"the variant {variant.name!r} computes something else in a new process, "
            f"which imports ffn_teach and other installed packages afresh. If you have "
            f"edited one, restart Python; if you patched it in memory, pass workers=1."
        )
    try:
        return observer.run(variant.model(settings.seed, scale), variant.task, settings)
    except Exception as error:
        error.add_note(f"This came while training the variant {variant.name!r}.")
        raise
