"""Doing many slow jobs, without losing those that finished."""

import hashlib
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ffn_teach._files import replacing
from ffn_teach.lab.progress import progress_bar
from ffn_teach.lab.trial.workers import Result, Work, start_workers


class Job(NamedTuple):
    group: str  # jobs that run the same code, and are kept in one file
    key: str  # which of them this is
    work: Work


Finish = Callable[[Sequence[Job]], list[Result]]


def key_of(*facts: object) -> str:
    """A name for a group of jobs, from its settings."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@contextmanager
def working(
    title: str, workers: int, keep_in: Path | None, progress: bool
) -> Iterator[Finish]:
    """Give a function that does jobs, and returns their results in order.

    If the block is interrupted, the next one in this process goes on from the jobs
    that had finished. With ``keep_in``, a folder, so does any later process. The code
    may have changed since, so one job of each group is done again, and the rest are
    reused only if it gives exactly what it gave before.
    """
    folder = keep_in or Path(_scratch().name)
    folder.mkdir(parents=True, exist_ok=True)
    done: dict[str, dict[str, Result]] = {}  # by group, and then by key

    def do(jobs: list[Job], earlier: dict[str, dict[str, Result]]) -> None:
        for place, result in run([job.work for job in jobs]):
            group, key, _ = jobs[place]
            # As text, so that a NaN equals a NaN, and a tuple the list it was kept as.
            if earlier and json.dumps(result) == json.dumps(earlier[group][key]):
                done[group] = earlier[group]
            done[group][key] = result
            with replacing(folder / f"{group}.json") as draft:
                draft.write_text(json.dumps(done[group]), encoding="utf-8")
            bar.update()

    def finish(jobs: Sequence[Job]) -> list[Result]:
        bar.total += len(jobs)
        new = {job.group for job in jobs} - done.keys()
        earlier = {group: _kept(folder / f"{group}.json") for group in new}
        done.update({group: {} for group in new})
        again = {
            job.group: job for job in jobs if job.key in earlier.get(job.group, ())
        }
        do(list(again.values()), earlier)
        left = [job for job in jobs if job.key not in done[job.group]]
        bar.update(len(jobs) - len(again) - len(left))
        do(left, {})
        return [done[job.group][job.key] for job in jobs]

    bar = progress_bar(progress, desc=title, total=0, unit="run")
    with bar, start_workers(workers) as run:
        try:
            yield finish
        except BaseException as error:
            if any(done.values()):
                error.add_note("The finished runs are kept: call again to go on.")
            raise
    if keep_in is None:
        for group in done:
            (folder / f"{group}.json").unlink(missing_ok=True)


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    """A folder that lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="ffn_teach-")


def _kept(file: Path) -> dict[str, Result]:
    """What an earlier call left, unless it is damaged."""
    try:
        results = json.loads(file.read_bytes())
        # A cure for divergence may change no other run, so these are always redone.
        return {key: its for key, its in results.items() if its.get("loss") != math.inf}
    except (FileNotFoundError, ValueError, AttributeError):
        return {}
