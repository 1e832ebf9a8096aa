"""Folded cells, in a real IPython shell."""

import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from notebooks import FOLDED
from traitlets.config import Config

FIGURE = "# @title Figure code\n"


@pytest.fixture
def shell(monkeypatch):

    monkeypatch.setitem(
        sys.modules, "__main__", sys.modules["__main__"]
    )  # IPython takes it
    monkeypatch.delenv("PYTEST_VERSION")  # as for a reader
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    install = "from ffn_teach.display.folded import watch; watch(get_ipython())"
    run(shell, "from math import tau", f"{FIGURE}{install}; half = 0.5")
    yield shell
    InteractiveShell.clear_instance()


def run(shell, *cells):
    return [shell.run_cell(cell, store_history=True).success for cell in cells]


@pytest.mark.parametrize("tag", ["figure", "claims", "question"])
def test_a_failure_is_one_line_and_the_chapter_goes_on(shell, capsys, tag):
    cell = f"# @title {FOLDED[tag].capitalize()}\nprint(RATES[2])"
    assert run(shell, "RATES = [1]", cell) == [True, True]
    (line,) = capsys.readouterr().out.splitlines()
    assert "with your changes" in line and "IndexError: list index" in line


@pytest.mark.parametrize("variable", ["PYTEST_VERSION", "FFN_TEACH_BUILD"])
def test_under_nbval_and_in_the_build_it_still_fails(shell, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert run(shell, FIGURE + "1 / 0") == [False]


def test_a_visible_cell_fails_as_usual_and_so_does_an_interrupt(shell):
    cells = [FIGURE + "pass", "1 / 0", FIGURE + "raise KeyboardInterrupt"]
    assert run(shell, *cells) == [True, False, False]


def test_a_figure_takes_the_settings_but_not_the_readers_other_names(shell, capsys):
    cells = [
        "from json import dumps\nimport math\nround_off = math.floor",
        FIGURE + "scale = 10",
        "dumps = math = scale = 'mine'\nfrom math import ceil as round_off",
        FIGURE + "print(dumps(round_off(scale * math.pi)))",
        "print(dumps, math, scale)",
    ]
    assert all(run(shell, *cells))
    assert capsys.readouterr().out == "32\nmine mine mine\n"


def test_so_it_is_with_what_came_before_the_first_import(shell, capsys):
    run(shell, "tau = half = None", "a slip (", FIGURE + "print(round(half * tau, 2))")
    assert capsys.readouterr().out.endswith("3.14\n")


def test_a_figure_leaves_the_readers_variable_alone_and_shares_its_own(shell, capsys):
    cells = ["x = 'mine'", FIGURE + "x, y = 1, 2", FIGURE + "print(x)", "print(x, y)"]
    assert all(run(shell, *cells))
    assert capsys.readouterr().out == "1\nmine 2\n"
