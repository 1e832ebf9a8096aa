"""Finding what was handed in, and reading it as people really save it."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager

MOST_MB = 100
MOST_STATEMENTS = 10_000
LITTER = {".ipynb_checkpoints", "__MACOSX", "__pycache__", ".git"}
LITTER |= {".DS_Store", "Thumbs.db", "desktop.ini", ".OTTER_LOG", ".gitignore"}
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
PLACEHOLDER = "Type your answer here, replacing this text."


def submissions(folder: Path) -> list[Path]:
    """Every file at any depth, and every folder that yields none, links included."""
    return list(_within(folder, top=True)) if folder.is_dir() else []


def _within(folder: Path, top: bool = False) -> Iterator[Path]:
    names = {path.name for path in folder.iterdir()}
    for path in (folder / name for name in sorted(names - LITTER)):
        if path.name.startswith("._") and path.name[2:] in names:
            continue  # macOS's note on the file beside it
        try:
            if not path.is_dir() or _leads_back(path):
                yield path
            elif not _is_environment(path):
                yield from list(_within(path)) or [path]
            elif top:  # a student may have made theirs around their work
                yield from sorted(path.glob("*/*.ipynb")) or [path]
        except OSError:
            yield path


def _leads_back(folder: Path) -> bool:
    above = folder.absolute().parents
    return any(each.resolve().is_relative_to(folder.resolve()) for each in above)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() and not any(folder.glob("*.ipynb"))


@dataclass(frozen=True)
class Cell:
    place: int  # in the notebook, counted from 1
    source: str
    is_code: bool
    is_ignored: bool  # by Otter: it sets up, or makes the long run
    pictures: dict[str, dict]  # pasted into a Markdown cell, as Jupyter stores them
    printed: str  # when the student ran it


def read(file: Path) -> list[Cell]:
    if file.is_dir():
        raise ValueError("it is a folder with no file that can be read")
    if not file.is_file():
        raise ValueError("it is a broken link, or not a plain file")
    if file.stat().st_size > MOST_MB * 1e6:
        raise ValueError(f"it is over {MOST_MB} MB")
    try:  # not nbformat's reader, which refuses a byte-order mark
        return [
            Cell(
                place,
                "".join(cell.get("source") or ""),
                cell["cell_type"] == "code",
                "otter_ignore" in ((cell.get("metadata") or {}).get("tags") or []),
                dict(cell.get("attachments") or {}),
                "".join("".join(o.get("text", "")) for o in cell.get("outputs") or []),
            )
            for place, cell in enumerate(json.loads(file.read_bytes())["cells"], 1)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("it is not a whole Jupyter notebook") from None


@dataclass(frozen=True, eq=False)
class Statement:
    cell: int
    code: str
    sets: frozenset[str]  # the names that it assigns to


def statements(cells: list[Cell], notes: list[str]) -> list[Statement]:
    """The code to run, in pieces, so that one that fails takes no answer with it."""
    found = []
    for cell in (cell for cell in cells if cell.is_code):
        source, halves = HALF_A_CHARACTER.subn("\ufffd", cell.source)
        if halves:
            notes.append(f"Cell {cell.place} holds a broken character, read as U+FFFD.")
        try:
            for node in ast.parse(TransformerManager().transform_cell(source)).body:
                if not cell.is_ignored or _may_serve_an_answer(node):
                    found.append(Statement(cell.place, ast.unparse(node), _sets(node)))
        except (SyntaxError, ValueError, RuntimeError, MemoryError) as error:
            cause = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            notes.append(f"Cell {cell.place} was not run: {cause}.")
    if len(found) > MOST_STATEMENTS:
        raise ValueError(f"it has over {MOST_STATEMENTS:,} statements")
    return found


def _sets(node: ast.AST) -> frozenset[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def _may_serve_an_answer(node: ast.stmt) -> bool:
    """Whether it makes a name. A student may add one to a cell that Otter ignores."""
    makers = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef
    makers |= ast.Assign | ast.AnnAssign
    if isinstance(node, ast.For | ast.While) or "grader" in _sets(node):
        return False
    return any(isinstance(each, makers) for each in ast.walk(node))


def writing(cells: list[Cell], heading: str) -> list[Cell] | None:
    """The cells that answer a written part, or ``None`` if its question is gone."""
    for question in cells:
        if "BEGIN QUESTION" in question.source and heading in question.source:
            answer = []
            for cell in cells[question.place :]:
                text, end, _ = cell.source.partition("<!-- END QUESTION -->")
                text = text.replace(f"_{PLACEHOLDER}_", "").replace(PLACEHOLDER, "")
                if text.strip("_*. \t\r\n"):
                    answer.append(replace(cell, source=text.strip()))
                if end:
                    break
            return answer
    return None
