"""Otter's tests on one submission, so that a crash or a hang costs only its own check.

``otter run`` has no time limit, and gives nothing if the kernel dies. Here, whatever
loses the kernel is left out, and the rest runs again in a new one.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from otter.test_files.exception_test import ExceptionTestFile

from assignment.kernel import Kernel, KernelLost, new_kernel
from assignment.submissions import Statement, read, statements, writing
from assignment.versions import parts

# Each call goes by this expression, which uses no name that a student might assign to.
MARKING = "__import__('assignment.marking').marking"
PRELUDE = f"""
__import__('sys').path.insert(0, {str(Path(__file__).parents[1])!r})
{MARKING}.prepare(get_ipython(), """


@dataclass
class Check:
    """One test case. ``message`` is for the student, and ``detail`` for the teacher."""

    part: str
    number: int  # among the part's cases
    title: str
    points: float
    passed: bool | None = None  # until it is run
    message: str = ""
    detail: str = ""


@dataclass
class Grade:
    """``notes`` name all that went wrong, other than a wrong answer."""

    checks: list[Check]
    notes: list[str] = field(default_factory=list)

    @property
    def scores(self) -> dict[str, float]:
        found = dict.fromkeys((check.part for check in self.checks), 0.0)
        for check in self.checks:
            found[check.part] += check.points if check.passed else 0
        return {part: int(n) if n.is_integer() else n for part, n in found.items()}


def checks_of(tests: dict[str, str]) -> list[Check]:
    """The cases that carry points, each under its docstring, if it has one."""
    return [
        Check(part, number, case.body.test_func.__doc__ or case.name, case.points)
        for part, source in tests.items()
        for number, case in enumerate(ExceptionTestFile.from_string(source).test_cases)
        if case.points
    ]


def grade(file: Path, tests: dict[str, str], seconds: float) -> Grade:
    """``seconds`` is the limit for each statement, and for each check."""
    result = Grade(checks_of(tests))
    try:
        cells = read(file)
        code = statements(cells, result.notes)
    except (ValueError, OSError) as error:
        cause = getattr(error, "strerror", error)  # without the teacher's own path
        return Grade(result.checks, [f"Not graded: {cause}."])
    answers = {part.name: part.defines for part in parts()}
    names = [name for each in answers.values() for name in each]
    while any(check.passed is None for check in result.checks):
        with new_kernel(f"{PRELUDE}{names!r})") as kernel:
            if _run_code(kernel, code, seconds, result.notes):
                _run_checks(kernel, tests, answers, seconds, result)
    for part in (part for part in parts() if part.written):
        answer = writing(cells, part.heading)
        if not answer:
            state = "was not found" if answer is None else "is blank"
            result.notes.append(f"Written part {part.name} {state}.")
    # A replay repeats its errors, and a part's checks may all fail for one reason.
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _run_code(
    kernel: Kernel, code: list[Statement], seconds: float, notes: list[str]
) -> bool:
    """Whether the kernel lived. If not, the statement that lost it is taken out."""
    unmade: set[str] = set()  # what the long run would have made
    noted = None
    for statement in code:
        try:
            error = kernel.run(statement.code, seconds)
        except KernelLost as lost:
            line = statement.code.partition("\n")[0][:60]
            notes.append(
                f"In cell {statement.cell}, `{line}` {lost}, and was left out."
            )
            code.remove(statement)
            return False
        if error is None:
            continue
        if error == "LongRun" or any(f"name '{n}' is not" in error for n in unmade):
            unmade |= statement.sets
        elif (
            statement.cell != noted
        ):  # a cell's later errors often follow from its first
            notes.append(f"Cell {statement.cell} raised {error}.")
            noted = statement.cell
    return True


def _run_checks(
    kernel: Kernel,
    tests: dict[str, str],
    answers: dict[str, list[str]],
    seconds: float,
    result: Grade,
) -> None:
    for check in [check for check in result.checks if check.passed is None]:
        check.passed = False
        with tempfile.TemporaryDirectory() as folder:
            outcome = Path(folder, "outcome.json")
            given = tests[check.part], check.number, answers[check.part], str(outcome)
            try:
                error = kernel.run(f"{MARKING}.mark{given!r}", seconds)
            except KernelLost as lost:
                check.message = f"Your code {lost}."
                result.notes.append(f"Part {check.part} {lost} in a check.")
                return
            if error or not outcome.exists():
                check.message = "This check could not be run."
                result.notes.append(f"Part {check.part} broke off a check: {error}.")
                continue
            check.passed, check.message, check.detail, note = json.loads(
                outcome.read_bytes()
            )
            if note:
                result.notes.append(f"Part {check.part} {note}.")
