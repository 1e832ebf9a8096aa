"""Judging an answer by how it behaves.

An exercise has a trial, which puts any answer through the same inputs. What the
reader's answer returns, the inputs that it changes and its gradients are compared with
the solution's, and then with each known wrong answer's.
"""

import html
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ffn_teach.exercises._compare import gap
from ffn_teach.exercises._guard import OutOfTime, guarded
from ffn_teach.exercises._source import standalone
from ffn_teach.exercises._trials import (
    STEPS,
    MistakeError,
    Step,
    Trial,
    as_layer,
    call,
    normal,
    on,
    on_tokens,
    whole,
)

__all__ = [
    "Exercise",
    "MistakeError",
    "Trial",
    "Verdict",
    "as_layer",
    "call",
    "normal",
    "on",
    "on_tokens",
    "whole",
]

RIGHT, NOT_ATTEMPTED, WRONG = "right", "not attempted", "wrong"

CHANGED = (
    "The caller still needs it. Look for +=, a[i] = b, or a method that ends in _."
)
CUT = "Look for .detach(), .item(), .numpy(), torch.tensor(...) or no_grad."
NO_PRODUCT = (
    "To multiply entry by entry, use * and not @. If you do mean a matrix product, one "
    "may be the wrong way round: tokens are rows, and torch stores (outputs, inputs), "
    "so a linear map is x @ weight.T."
)
ADVICE = {  # by a phrase of torch's error
    "cannot be multiplied": NO_PRODUCT,
    "batch2 tensor": NO_PRODUCT,
    "call numpy() on Tensor": "Stay in torch here: the result needs its gradient.",
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The checker's answer. It is true only when right.

    Attributes:
        status: ``"right"``, ``"not attempted"`` or ``"wrong"``.
        hint: What to do next.
    """

    status: str
    hint: str = ""

    def __bool__(self) -> bool:
        return self.status == RIGHT

    def __repr__(self) -> str:
        return f"{self.status.capitalize()}. {self.hint}".strip()

    def _repr_html_(self) -> str:
        status, hint = self.status.capitalize(), html.escape(self.hint)
        return f'<p class="ffn-verdict"><b>{status}.</b> {hint}</p>'


@dataclass
class Run:
    """All that one answer did in a trial."""

    steps: list[Step] = field(default_factory=list)
    result: Any = None
    error: BaseException | None = None

    @property
    def cases(self) -> list[Step]:
        return [step for step in self.steps if step.is_case]

    @property
    def errors(self) -> list[str]:
        """What the answer raised in each case, if it raised in every one."""
        if any(case.error is None or case.returned is not None for case in self.cases):
            return []
        return [repr(case.error) for case in self.cases]


@dataclass(frozen=True)
class Exercise:
    solution: Any
    trial: Trial
    mistakes: Mapping[str, Any]  # each hint, and an answer that makes that mistake
    _: KW_ONLY
    tolerance: float = 1e-5  # of the relative error
    seconds: float = 10  # for the whole trial
    advice: str = ""  # for wrong values that match no known mistake

    def judge(self, answer: Any) -> Verdict:
        if answer is None or answer is ...:
            return Verdict(NOT_ATTEMPTED, "Pass your function or module to check.")
        if not callable(answer):
            return Verdict(WRONG, "Pass the function or module itself, not its result.")
        wanted = self._wanted  # first, so that torch's lazy imports are not timed
        got = self._run(answer, self.seconds)

        match got.error:
            case NotImplementedError() if '"forward"' in str(got.error):  # torch's own
                return Verdict(WRONG, f"{got.error}. Check how you have spelt it.")
            case NotImplementedError():
                hint = "Write your answer, then run the cell again."
                return Verdict(NOT_ATTEMPTED, hint)
            case MistakeError():
                return Verdict(WRONG, _short(str(got.error)))
            case SystemExit():
                return Verdict(WRONG, "Your code exits. Use return to end a function.")
            case OutOfTime():
                hint = f"Your code was stopped after {self.seconds:g} seconds."
                return Verdict(WRONG, f"{hint} Look for a loop that never ends.")
        fault = next(self._faults(got, wanted), None)
        if fault is None:
            return Verdict(RIGHT)
        return Verdict(WRONG, self._name_the_mistake(got, wanted, _short(fault)))

    def source(self) -> str:
        """The solution as it is shown, which runs wherever it is pasted."""
        return standalone(self.solution)

    @cached_property
    def _wanted(self) -> Run:
        run = self._run(self.solution)
        if run.error is not None:
            raise run.error
        return run

    @cached_property
    def _known(self) -> dict[str, Run]:
        return {hint: self._run(wrong) for hint, wrong in self.mistakes.items()}

    def _run(self, answer: Any, seconds: float | None = None) -> Run:
        run = Run()
        token = STEPS.set(run.steps)
        try:
            run.result = guarded(lambda: self.trial(answer), seconds)
        except (Exception, SystemExit, OutOfTime) as error:
            run.error = error
        finally:
            STEPS.reset(token)
        return run

    def _faults(self, got: Run, wanted: Run, types: bool = True) -> Iterator[str]:
        """How a run falls short of another that ended well, the gravest first."""
        overall = (
            _explain(got.error)
            if got.error is not None
            else gap(got.result, wanted.result, self.tolerance, types=types)
        )
        steps = list(zip(got.steps, wanted.steps, strict=False))
        for mine, theirs in steps if overall else []:
            if mine.is_case and mine.error is None:
                found = gap(mine.seen, theirs.seen, self.tolerance, types=types)
                found = found and f"{found} {self.advice}".strip()
            elif mine.is_case or (mine is got.steps[-1] and got.error is not None):
                # If the answer returned, it may be the trial that broke on its result.
                found = _misshapen(mine.returned, theirs.returned) or overall
            else:
                continue
            if found:
                yield f"{found} It was given {mine.given}." if mine.given else found
        if overall:
            yield overall

        for mine, theirs in steps:
            for place in sorted(mine.changed - theirs.changed):
                name = mine.names[place]
                yield f"The result is right, but your code changed {name}. {CHANGED}"
            for key, right in theirs.gradients.items():
                name = mine.names[key] if isinstance(key, int) else key
                yours = mine.gradients.get(key, 0 * right)
                room = max(self.tolerance, 1e-4) * right.norm() + 1e-6
                if yours.shape != right.shape or not (yours - right).norm() <= room:
                    fault = "is wrong" if yours.any() else "is lost"
                    yield f"The values are right, but the gradient for {name} {fault}. {CUT}"

    def _name_the_mistake(self, got: Run, wanted: Run, fault: str) -> str:
        """The hint of a known wrong answer that behaves alike, or else the fault."""
        passed = self._agreement(got, wanted)
        likely, best = "", 0
        for hint, theirs in self._known.items():
            if got.error is None and theirs.error is None:
                both_ways = [(got, theirs), (theirs, got)]
                if not any(any(self._faults(a, b, False)) for a, b in both_ways):
                    return hint
            if got.errors and got.errors == theirs.errors:
                return hint
            # A mistake may differ at the edges, yet explain the first case that fails.
            agreed = self._agreement(got, theirs)
            if all(passed) or len(agreed) != len(passed):
                continue
            first = passed.index(False)
            if got.cases[first].error is None:
                fits = all(agreed[: first + 1])
            else:  # any two errors look alike, so ask for more
                fits = all(agreed) and any(c.returned is not None for c in got.cases)
            if fits and sum(agreed) > best:
                likely, best = f"A likely cause: {hint} ", sum(agreed)
        return likely + fault

    def _agreement(self, a: Run, b: Run) -> list[bool]:
        """For each case, whether two runs gave one result, or both broke."""

        def alike(mine: Step, theirs: Step) -> bool:
            if mine.error is None and theirs.error is None:
                return not gap(mine.seen, theirs.seen, self.tolerance, types=False)
            if mine.returned is None or theirs.returned is None:
                return mine.returned is theirs.returned
            return not gap(mine.returned, theirs.returned, self.tolerance, types=False)

        return list(map(alike, a.cases, b.cases))


def _misshapen(got: Any, wanted: Any) -> str | None:
    if got is None or isinstance(wanted, torch.nn.Module):
        return None
    found = gap(got, wanted, 1)
    return found if found and found.startswith("Expected") else None


def _explain(error: BaseException) -> str:
    text = f"Your code raised {type(error).__name__}: {_short(str(error), 300)}"
    ours = [Path(torch.__file__).parent, Path(__file__).parents[1]]
    lines = [
        frame.line
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    where = f', in the line "{_short(lines[-1], 120)}"' if lines and lines[-1] else ""
    if "leaf Variable that requires grad" in str(error):
        return f"Your code changes an input{where}. {CHANGED}"
    advice = next((ADVICE[phrase] for phrase in ADVICE if phrase in str(error)), "")
    return f"{text.rstrip('.: ')}{where}. {advice}".strip()


def _short(text: str, most: int = 1000) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
