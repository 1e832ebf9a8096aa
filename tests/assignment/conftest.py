import copy

import nbformat
import pytest

from assignment.submissions import PLACEHOLDER
from assignment.versions import Versions


@pytest.fixture(scope="package")
def versions():
    return Versions.make()


@pytest.fixture(scope="package")
def submission(versions):
    """The student's notebook with the teacher's answers typed in, and then edited."""
    blank = nbformat.reads(versions.student.decode(), 4)
    solved = {c.id: c for c in nbformat.reads(versions.teacher.decode(), 4).cells}

    def make(edits=()):
        notebook = copy.deepcopy(blank)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for cell in code:
            if "otter_answer_cell" in cell.metadata.get("tags", []):
                cell.source = solved[cell.id].source
        for cell in notebook.cells:
            cell.source = cell.source.replace(PLACEHOLDER, "My own words.")
        for old, new in dict(edits).items():
            (cell,) = [cell for cell in code if old in cell.source]
            cell.source = cell.source.replace(old, new)
        return notebook

    return make
