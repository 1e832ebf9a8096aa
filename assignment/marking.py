"""The part of grading that runs in the student's kernel, apart from their names."""

import builtins
import inspect
import json
import re
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import Mock, patch

import torch
from otter.test_files.exception_test import ExceptionTestFile

from ffn_teach import lab
from ffn_teach.exercises import own_work
from ffn_teach.exercises._guard import guarded

TEST_FILE = "<test>"
NOT_A_WRONG_ANSWER = (own_work.MissingError, NameError, ImportError, SystemExit)

notebook: dict[str, Any] = {}
# By an answer's name: all the notebook's names just after it was last defined.
as_defined: dict[str, dict[str, Any]] = {}
SHELLS_OWN = re.compile(r"_+|_i+|_i?\d+|_[iod]h|__\w+__")  # IPython's history


class LongRun(BaseException):
    """Not an ``Exception``, which the student's trial might catch."""


def prepare(shell: Any, answers: list[str]) -> None:
    global notebook
    notebook = shell.user_ns

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise LongRun

    def note_definitions(_: Any) -> None:
        for name in answers:
            value = notebook.get(name)
            if name not in as_defined:
                is_new = callable(value)
            else:
                is_new = value is not as_defined[name][name] and (
                    inspect.isclass(value) or inspect.isroutine(value)
                )
            if is_new:
                as_defined[name] = dict(notebook)

    shell.events.register("post_run_cell", note_definitions)
    patch.object(lab, "train", refuse).start()  # whichever cell the long run is in
    # The notebook's own checks do nothing, and exit() ends only its statement.
    notebook.update(grader=Mock(), exit=sys.exit, quit=sys.exit)
    # This makes torch import what it needs, now, while no clock is running.
    torch.ones(1, requires_grad=True).backward(torch.ones(1))


def mark(source: str, number: int, answers: list[str], path: str) -> None:
    """Run one check of a part, and write what happened to ``path``."""
    case = ExceptionTestFile.from_string(source, TEST_FILE).test_cases[number]
    error, note = _failure(case), ""
    if error is not None and (earlier := _as_it_was(answers)):
        with patch.dict(notebook, earlier):
            error = _failure(case)
        if error is None:
            names = ", ".join(sorted(earlier)[:10])
            note = f"was graded as it was defined, before later code changed {names}"
    message = detail = ""
    if error is not None:
        message = _for_the_student(error)
        detail = _for_the_teacher(error, source)
        if isinstance(error, own_work.BorrowedError):
            note = f"borrows code. {str(error).rstrip('.')}"
        elif isinstance(error, own_work.MissingError):
            note = f"was not found: it needs {' and '.join(answers)}"
        elif isinstance(error, NOT_A_WRONG_ANSWER):
            note = f"could not run: {_named(error)}"
    Path(path).write_text(json.dumps([error is None, message, detail, note]))


def _failure(case: Any) -> BaseException | None:
    try:
        guarded(lambda: case.body.call_func(notebook), None)
    except BaseException as error:
        return error
    return None


def _as_it_was(answers: list[str]) -> dict[str, Any]:
    """The names that have changed since a part was defined, with what they were.

    ``route = route(...)`` or ``max = 3`` in a later cell spoils an answer that passed
    its check in the student's own session.
    """
    then = dict(vars(builtins))
    for name in answers:
        then |= as_defined.get(name, {})
    now = vars(builtins) | notebook
    return {
        name: value
        for name, value in then.items()
        if not SHELLS_OWN.fullmatch(name)
        and (name not in now or now[name] is not value)
    }


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error)[:300]}".rstrip(": .")


def _for_the_student(error: BaseException) -> str:
    """What went wrong, with none of a hidden test's code or expected values."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if theirs := [frame for frame in frames if frame.f_globals is notebook]:
        return f"Your {theirs[-1].f_code.co_qualname} raised {_named(error)}."
    if isinstance(
        error, AssertionError
    ):  # each of the tests' has a sentence of its own
        return str(error)[:600] or "A result is not what the task asks for."
    return f"The check could not use what your code returned. {_named(error)}"


def _for_the_teacher(error: BaseException, source: str) -> str:
    lines = [
        source.splitlines()[line - 1].strip()
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == TEST_FILE
    ]
    return "\n".join([*lines[-1:], _named(error)])
