"""The student's and the teacher's versions, made from one source by Otter-Grader."""

import re
import tempfile
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import nbformat
import otter.assign
import yaml

SOURCE = Path(__file__).with_name("moe.ipynb")


@dataclass(frozen=True)
class Versions:
    """The contents of each file to hand out or keep."""

    student: bytes
    teacher: bytes
    autograder: bytes  # for Otter's own ``otter run``

    @classmethod
    def make(cls) -> "Versions":
        # Otter empties the folders that it writes to, so it gets none of the teacher's.
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, SOURCE.name).resolve()
            source.write_bytes(SOURCE.read_bytes())
            otter.assign.main(str(source), str(source.parent), no_run_tests=True)
            (autograder,) = Path(folder, "autograder").glob("*.zip")
            return cls(
                Path(folder, "student", SOURCE.name).read_bytes(),
                Path(folder, "autograder", SOURCE.name).read_bytes(),
                autograder.read_bytes(),
            )

    def tests(self) -> dict[str, str]:
        """Each coded part's Otter test file, with its hidden tests."""
        files = nbformat.reads(self.teacher.decode(), 4).metadata["otter"]["tests"]
        return {part.name: files[part.name] for part in parts() if not part.written}


@dataclass
class Part:
    name: str
    points: int
    written: bool
    task: str = ""
    answer: str = ""

    @property
    def heading(self) -> str:
        return (re.findall(r"(?m)^#+ (.+)", self.task) or [self.name])[-1]

    @property
    def rubric(self) -> str:
        """A written part's task, with a model answer and what earns each point."""
        return (
            f"## {self.name}: {self.points} points\n\n"
            f"{self.task.split('### ')[-1]}\n\n**A model answer**\n\n{self.answer}\n"
        )

    @property
    def defines(self) -> list[str]:
        """The functions and classes that a student writes."""
        return re.findall(r"(?m)^(?:def|class) (\w+)", self.answer)


@cache
def parts() -> list[Part]:
    """The source's questions, in order."""
    found: list[Part] = []
    cells = nbformat.read(SOURCE, as_version=4).cells
    for marker, cell in pairwise(cells):
        if marker.source.startswith("# BEGIN QUESTION"):
            config = yaml.safe_load(marker.source)
            points = config["points"]
            total = sum(points) if isinstance(points, list) else points
            found.append(Part(config["name"], total, "manual" in config, cell.source))
        elif marker.source == "# BEGIN SOLUTION":
            found[-1].answer = cell.source
    return found


def rubric() -> str:
    sections = [part.rubric for part in parts() if part.written]
    opening = "# Rubric\n\nAccept any sound route, and charge a slip only once.\n"
    return "\n".join([opening, *sections])
