"""The book's exercises: a checker and a solution for each."""

import importlib
import pkgutil

from ffn_teach._checks import check_choice
from ffn_teach._extras import need
from ffn_teach.exercises.checker import Exercise, Verdict

__all__ = ["Verdict", "check", "show_solution"]

# Each chapter has a module in this folder, which lists its own EXERCISES.
_MODULES = [
    importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
]
EXERCISES: dict[str, Exercise] = {
    exercise.solution.__name__: exercise
    for module in _MODULES
    for exercise in getattr(module, "EXERCISES", [])
}


def check(name: str, answer: object) -> Verdict:
    """Try your function, module class or module on the exercise called ``name``.

    The verdict says right, not attempted, or wrong. It names the mistake if your
    answer behaves as a known wrong answer does. Your module is not changed, and code
    that runs for 10 seconds is stopped.
    """
    check_choice("name", name, EXERCISES)
    return EXERCISES[name].judge(answer)


def show_solution(name: str) -> None:
    """Show an exercise's solution, folded, with the imports that it needs."""
    check_choice("name", name, EXERCISES)
    source = EXERCISES[name].source()
    text = (
        f"<details><summary>Solution</summary>\n\n```python\n{source}```\n\n</details>"
    )
    need("IPython", "notebooks").display.display_markdown(text, raw=True)
