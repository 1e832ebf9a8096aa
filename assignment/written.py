"""The class's written answers, gathered into one notebook for each question.

A notebook shows maths and pasted pictures as the student saw them. These have no code
cell, so nothing in them can be run.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from assignment.reports import printable
from assignment.submissions import Cell, read, writing
from assignment.versions import Part, parts

NEEDS_THE_LONG_RUN = "conclusion"
LONG_RUN_SUMMARY = "Guessing from letter frequencies"  # how its last lines begin


def gather(files: dict[str, Path], folder: Path) -> None:
    """Each notebook has the rubric, and then the answers in the order of ``files``."""
    written = [part for part in parts() if part.written]
    gathered = {part.name: [_markdown(part.rubric)] for part in written}
    for name, file in files.items():
        try:
            cells = read(file)
        except (ValueError, OSError):  # its row of the table gives the cause
            cells = []
        as_text = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", printable(name))
        for part in written:
            gathered[part.name] += [_markdown(f"## {as_text}"), *_answer(cells, part)]
    folder.mkdir()
    for name, answers in gathered.items():
        notebook = dict(cells=answers, metadata={}, nbformat=4, nbformat_minor=4)
        (folder / f"{name}.ipynb").write_text(json.dumps(notebook), encoding="ascii")


def _answer(cells: list[Cell], part: Part) -> Iterator[dict]:
    answer = writing(cells, part.heading)
    if not answer:
        yield _markdown("*Not found.*" if answer is None else "*Left blank.*")
        return
    for cell in answer:
        if cell.is_code:
            yield _plain(f"{cell.source}\n\n{cell.printed}".strip())
        else:
            yield _markdown(cell.source) | {"attachments": cell.pictures}
    if part.name == NEEDS_THE_LONG_RUN:
        printed = "".join(
            cell.printed for cell in cells if LONG_RUN_SUMMARY in cell.printed
        )
        _, start, rest = printed.rpartition(LONG_RUN_SUMMARY)
        yield _plain(start + rest if start else "The long run has no saved output.")


def _markdown(text: str) -> dict:
    return {"cell_type": "markdown", "metadata": {}, "source": text}


def _plain(text: str) -> dict:
    return {"cell_type": "raw", "metadata": {}, "source": text}
