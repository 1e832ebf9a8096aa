"""Doing many slow jobs: on several cores, and without losing those that finished."""

import hashlib
import json
import math
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ffn_teach._files import replacing
from ffn_teach.lab.progress import progress_bar

Result = dict[str, Any]
MOST_WORKERS = 4  # each holds its own torch, about 330 MB


class Job(NamedTuple):
    group: str  # jobs that run the same code, so that one can vouch for the rest
    work: Callable[[], Result]


class Kept(NamedTuple):
    call: str  # which use of ``working`` made the result, or last vouched for it
    result: Result


Finish = Callable[[Mapping[str, Job]], dict[str, Result]]
_interrupted: dict[str, Kept] = {}


def key_of(*facts: object) -> str:
    """A name for a job, from its settings."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def usual_workers(device: torch.device) -> int:
    """One a core on a CPU, where models this small gain little from threads."""
    from joblib import cpu_count

    return min(MOST_WORKERS, cpu_count()) if device.type == "cpu" else 1


@contextmanager
def working(
    title: str, workers: int, keep_in: Path | None, progress: bool
) -> Iterator[Finish]:
    """Give a function that takes jobs by key, and returns their results by key.

    If the block is interrupted, the next one in this process goes on from the jobs
    that had finished. With ``keep_in``, a folder, so does any later process.

    No key can tell whether the code has changed since. So of each group that an
    earlier call left, one job is done again, and the rest are reused only if it
    gives exactly what it gave before.
    """
    call = uuid.uuid4().hex
    done: dict[str, Kept] = {}
    stands: dict[tuple[str, str], bool] = {}  # by group and call
    if keep_in is not None:
        keep_in.mkdir(parents=True, exist_ok=True)

    def keep(key: str, result: Result) -> None:
        done[key] = Kept(call, result)
        _interrupted.pop(key, None)
        if keep_in is not None:
            with replacing(keep_in / f"{key}.json") as draft:
                draft.write_text(json.dumps(done[key]._asdict()), encoding="utf-8")
        bar.update()

    def do(jobs: Mapping[str, Job]) -> None:
        if pool is None:
            for key, job in jobs.items():
                keep(key, job.work())
        else:
            keys = {pool.submit(job.work): key for key, job in jobs.items()}
            for future in as_completed(keys):
                keep(keys[future], future.result())

    def finish(jobs: Mapping[str, Job]) -> dict[str, Result]:
        bar.total += len(jobs)
        old = {key: kept for key in jobs if (kept := _find(key, keep_in))}
        origin = {key: (jobs[key].group, kept.call) for key, kept in old.items()}
        checks = {each: key for key, each in origin.items() if each not in stands}
        do({k: job for k, job in jobs.items() if k not in old or k in checks.values()})
        for each, key in checks.items():
            # As text, so that a NaN equals a NaN, and a tuple the list it was kept as.
            stands[each] = json.dumps(done[key].result) == json.dumps(old[key].result)
        for key in old:
            if key not in done and stands[origin[key]]:
                keep(key, old[key].result)
        do({key: job for key, job in jobs.items() if key not in done})
        return {key: done[key].result for key in jobs}

    with (
        progress_bar(progress, desc=title, total=0, unit="run") as bar,
        _new_workers(workers) if workers > 1 else nullcontext() as pool,
    ):
        try:
            yield finish
        except BaseException as error:
            _interrupted.update(done)
            if done:
                error.add_note(
                    f"{len(done)} finished runs are kept: call again to go on."
                )
            raise


def as_a_worker_would(work: Callable[[], Result], workers: int) -> Result:
    """Do a job in this process, with a worker's threads, and so with its rounding."""
    usual = torch.get_num_threads()
    torch.set_num_threads(_threads(workers))
    try:
        return work()
    finally:
        torch.set_num_threads(usual)


def _threads(workers: int) -> int:
    from joblib import cpu_count

    return max(1, min(torch.get_num_threads(), cpu_count() // workers))


def _find(key: str, folder: Path | None) -> Kept | None:
    """What an earlier call left, unless it is damaged or its run diverged."""
    try:
        kept = _interrupted.get(key)
        if kept is None and folder is not None:
            kept = Kept(**json.loads((folder / f"{key}.json").read_bytes()))
        # A cure for divergence may change no other run, so none can vouch for these.
        return None if kept is None or kept.result.get("loss") == math.inf else kept
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None


@contextmanager
def _new_workers(count: int) -> Iterator[Executor]:
    """Processes for one call alone: older ones would hold modules since edited."""
    # Unlike multiprocessing, loky can send a lambda or a class from a notebook.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(os.getpid(), _threads(count))
    )
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()  # a killed worker leaves its locks behind, and Python warns of them


def _start_worker(parent: int, threads: int) -> None:
    def end_with_parent() -> None:  # which cannot say goodbye if it is killed
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    if os.name == "posix":  # elsewhere an orphan keeps its parent's number
        threading.Thread(target=end_with_parent, daemon=True).start()
