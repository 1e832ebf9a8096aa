"""Running a reader's code so that a slip in it cannot cost them their kernel.

This is no sandbox. The code runs in the reader's own process, because a function
typed into a notebook cannot be sent to another one on every system. An endless loop
around a bare ``except`` swallows every interruption, as it does Jupyter's own.
"""

import ctypes
import io
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import FrameType
from typing import Any, TextIO
from unittest.mock import patch

import torch

AGAIN = 0.1  # seconds between interruptions, since a bare except can swallow one
MOST_PRINTED = 20_000  # characters


class OutOfTime(BaseException):
    """Not an ``Exception``, which the reader's code might catch."""


def guarded(work: Callable[[], Any], seconds: float | None) -> Any:
    """Run ``work`` from one fixed state of torch, and stop it after ``seconds``."""
    dtype, device = torch.get_default_dtype(), torch.get_default_device()
    with (
        torch.random.fork_rng([]),
        nullcontext() if device.type == "cpu" else torch.device("cpu"),  # it is slow
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        redirect_stdout(_Brief(sys.stdout)),
        # A notebook's exit() raises nothing: it shuts the kernel down.
        patch.multiple("__main__", create=True, exit=sys.exit, quit=sys.exit),
    ):
        torch.set_default_dtype(torch.float32)
        torch.default_generator.manual_seed(0)
        try:
            if seconds is None:
                return work()
            with (_alarm if _alarm_is_free() else _watchdog)(seconds):
                return _stoppable(work)
        finally:
            torch.set_default_dtype(dtype)


def _stoppable(work: Callable[[], Any]) -> Any:
    return work()


def _may_stop(frame: FrameType | None) -> bool:
    """Whether the work is still running. Tidying up must not be interrupted."""
    stack = traceback.walk_stack(frame) if frame else ()
    return any(each.f_code is _stoppable.__code__ for each, _ in stack)


def _alarm_is_free() -> bool:
    return (
        hasattr(signal, "setitimer")  # Windows has none
        and threading.current_thread() is threading.main_thread()
        and not signal.getitimer(signal.ITIMER_REAL)[0]
    )


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """A signal stops a Python loop, a sleep, and the arithmetic of huge integers."""

    def ring(_: int, frame: FrameType | None) -> None:
        if _may_stop(frame):
            raise OutOfTime

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, AGAIN)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before or signal.SIG_DFL)


@contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    """A second thread works on any system, but acts only between Python's steps."""
    worker, done = threading.get_ident(), threading.Event()

    def watch() -> None:
        done.wait(seconds)
        while not done.wait(AGAIN):
            if _may_stop(sys._current_frames().get(worker)):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(worker), ctypes.py_object(OutOfTime)
                )

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


class _Brief(io.StringIO):
    """Passes on the start of what is printed. An endless loop would fill the page."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self.stream, self.room = stream, MOST_PRINTED

    def write(self, text: str) -> int:
        if self.room >= 0:
            cut = "\n[The rest is not shown.]\n" if len(text) > self.room else ""
            self.stream.write(text[: self.room] + cut)
            self.room -= len(text)
        return len(text)
