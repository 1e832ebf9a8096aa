"""A student's edit never stops a chapter."""

import ast
import builtins
import dis
import re
from types import CodeType

import pytest
from nbformat.v4 import new_code_cell

from tests.book.helpers import NOTEBOOKS, read_notebook, run_notebook

SETTING = re.compile(r"[A-Z_]{2,}|steps|lr|learning_rate")


def code_cells(notebook):
    """Each after the set-up, and whether it is folded."""
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", []))
        if cell.cell_type == "code" and "setup" not in tags:
            yield cell, bool(tags & {"figure", "claims", "question"})


def names(source):
    """The variables that a cell assigns, but not by import, and those that it takes."""
    assigned, taken = set(), set()
    waiting = [compile(source, "cell", "exec")]
    for place, code in enumerate(waiting):
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME" and place == 0:
                assigned.add(step.argval)
            elif step.opname in ["LOAD_NAME", "LOAD_GLOBAL"]:
                taken |= {step.argval} - assigned
        waiting += [each for each in code.co_consts if isinstance(each, CodeType)]
    aliases = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.alias))
    return assigned - {each.asname or each.name for each in aliases}, taken


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_no_cell_relies_on_a_name_that_the_other_kind_assigned_over(name):
    """Folded cells keep their own variables, so the two would see different values."""
    assigners = {}
    for cell, folded in code_cells(read_notebook(name)):
        assigned, taken = names(cell.source)
        for each in taken & assigners.keys():
            kinds = assigners[each]
            assert kinds[-1] == folded or folded not in kinds, f"rename one {each}"
        for each in assigned:
            assigners.setdefault(each, []).append(folded)


def change_settings(source):
    """Every number of a setting or of a loop's list becomes smaller, so the run is quick."""
    tree, values = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and SETTING.fullmatch(node.arg or ""):
            values.append(node.value)
        elif isinstance(node, ast.Assign):
            targets = ast.unparse(node.targets[0]).strip("()").split(", ")
            values += [node.value] * all(map(SETTING.fullmatch, targets))
        elif isinstance(node, ast.For | ast.comprehension):
            listed = getattr(node.iter, "elts", [])
            values += [each for each in listed if isinstance(each, ast.Constant)]
    changed = False
    for value in values:
        values += getattr(value, "elts", [])
        number = getattr(value, "value", None)
        if type(number) is float or (type(number) is int and number >= 50):
            value.value = number // 5 if type(number) is int else 0.9 * number
            changed = True
    return ast.unparse(tree) if changed else source


def with_a_students_edits(notebook):
    """New settings, and before each folded cell, other uses for the names that it needs."""
    cells = list(code_cells(notebook))
    visible = set(dir(builtins)).union(
        *(each for cell, folded in cells if not folded for each in names(cell.source))
    )
    notebook.cells, watched = [], False
    for cell, folded in cells:
        if not folded:
            cell.source = change_settings(cell.source)
        elif watched:
            mine = sorted(names(cell.source)[1] - visible)
            notebook.cells.append(new_code_cell(" = ".join([*mine, "'mine'"])))
        notebook.cells.append(cell)
        watched = watched or "ffn_teach.display" in cell.source
    return notebook


def has_settings(name):
    visible = (c.source for c, folded in code_cells(read_notebook(name)) if not folded)
    return any(change_settings(source) != source for source in visible)


@pytest.mark.parametrize("name", list(filter(has_settings, NOTEBOOKS)))
@pytest.mark.extra
def test_the_figures_follow_new_settings(name, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_VERSION")  # so that the kernel treats us as a reader
    printed = run_notebook(with_a_students_edits(read_notebook(name)), tmp_path)
    notes = re.findall(r".*cannot be (?:drawn|set).*", printed)
    assert not notes, "\n".join(notes)


@pytest.mark.extra
def test_mending_the_broken_layer_as_the_text_says(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_VERSION")
    notebook = read_notebook("dimension-flow")
    (cell,) = [c for c, _ in code_cells(notebook) if "broken = " in c.source]
    before, found, after = cell.source.rpartition("nn.Linear(512, 2048)")
    cell.source = f"{before}nn.Linear(2048, 512){after}"
    printed = run_notebook(with_a_students_edits(notebook), tmp_path)
    assert found and "cannot be drawn" not in printed
