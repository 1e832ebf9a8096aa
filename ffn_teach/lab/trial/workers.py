"""Running functions in other processes, with the code that the caller holds now."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from pickle import PicklingError
from typing import Any

import cloudpickle
import torch

Result = dict[str, Any]
Work = Callable[[], Result]
Run = Callable[[Sequence[Work]], Iterator[tuple[int, Result]]]
MOST_WORKERS = 4  # each holds its own torch, about 330 MB


def usual_workers(device: torch.device) -> int:
    """One a core on a CPU, where models this small gain little from threads."""
    from joblib import cpu_count

    return min(MOST_WORKERS, cpu_count()) if device.type == "cpu" else 1


@contextmanager
def start_workers(count: int) -> Iterator[Run]:
    """Give a function that yields each work's place and result, as it finishes."""
    if count == 1:
        yield lambda works: enumerate(work() for work in works)
        return
    # Unlike multiprocessing, loky can send a lambda or a class from a notebook.
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    def run(works: Sequence[Work]) -> Iterator[tuple[int, Result]]:
        places = {pool.submit(work): place for place, work in enumerate(works)}
        for future in as_completed(places):
            place = places[future]
            # What cannot be sent, as it holds a lock or an open file, is done here.
            unsent = isinstance(future.exception(), PicklingError)
            yield place, works[place]() if unsent else future.result()

    threads = max(1, min(torch.get_num_threads(), cpu_count() // count))
    pool = ProcessPoolExecutor(
        count, initializer=_begin, initargs=(os.getpid(), threads)
    )
    with _readers_code_by_value():
        try:
            yield run
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()  # a killed worker leaves its locks behind, and Python warns


def _readers_code_by_value() -> ExitStack:
    """A worker would import the reader's own files afresh, and they may have changed."""
    undo = ExitStack()
    imported_afresh = {"ffn_teach", "torch", *sys.stdlib_module_names}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        installed = not file or "-packages" in file  # site-packages or dist-packages
        own = not installed and name.split(".")[0] not in imported_afresh
        if own and module.__name__ == name:
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
    return undo


def _begin(parent: int, threads: int) -> None:
    def end_with_parent() -> None:  # which cannot say goodbye if it is killed
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    if os.name == "posix":  # elsewhere an orphan keeps its parent's number
        threading.Thread(target=end_with_parent, daemon=True).start()
