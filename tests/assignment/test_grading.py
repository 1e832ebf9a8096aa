"""One run of the grading command, on a class in which everything goes wrong."""

import csv
import json
import subprocess
import sys

import nbformat
import psutil
import pytest

from assignment import __main__ as command
from assignment import kernel
from assignment.__main__ import main
from assignment.grading import Grade, checks_of
from assignment.submissions import PLACEHOLDER, read, submissions
from assignment.written import LONG_RUN_SUMMARY, gather
from tests.assignment.secrets import leaks
from tests.helpers import ROOT

FULL = dict(swiglu=5, backward=12, expert=6, route=8, dispatch=12, balance=7, layer=6)
FULL |= dict(width=2, trial=7, interval=3)
LONG_RUN = "results = fair_trial("
UNTIDY = {  # and all of it sound
    "import otter\n": "import otter\nimport torch.nn.functional as F\n",
    "gate * gate.sigmoid() * up": "F.silu(gate) * up",
    "def dispatch(": "import only_on_my_laptop\ndef dispatch(",
    "def paired_interval(": "# \ud83d\n_say = print\ndef paired_interval(",
    "gaps = [a - b": "_say('comparing'); gaps = [a - b",
}
SCRATCH = [
    "again = fair_trial(run, ['dense'], [0.01], [9], [0])\nprint(again)",
    "route = route(torch.zeros(2, 3), 2)\nswiglu = SwiGLU(3, 5)\nF, max, _say = 5, 3, 1",
    "torch.set_grad_enabled(False)\nglobals = {'lr': 0.01}",
]
BLANK = "Written part derive_router is blank"
NO_NOTEBOOKS = {
    "-essay.pdf": b"%PDF-1.7\n\xff\xfe\x00",
    "@cut short.ipynb": b'{"cells": [{"cell_type": "co',
    "007.ipynb": b"",
    "+list.ipynb": b"[1, 2]",
    "O'Neill, مريم.ipynb": b'{"cells": [7]}',
}


@pytest.fixture(scope="module")
def graded(versions, submission, tmp_path_factory):
    home = tmp_path_factory.mktemp("class")
    folder, marker = home / "handed in", home / "the long run ran"
    (folder / "王小明").mkdir(parents=True)
    (folder / ".ipynb_checkpoints").mkdir()
    (folder / ".ipynb_checkpoints" / "old.ipynb").touch()
    full = submission({LONG_RUN: f"open({str(marker)!r}, 'w'); {LONG_RUN}"})
    full.metadata.kernelspec.name = "the-students-own"
    on_windows = nbformat.writes(full).replace("\n", "\r\n").encode("utf-8-sig")
    (folder / "王小明" / "moe.ipynb").write_bytes(on_windows)
    (folder / "=1+1.ipynb").write_bytes(versions.student)
    for name, content in NO_NOTEBOOKS.items():
        (folder / name).write_bytes(content)
    untidy = submission(UNTIDY)
    untidy.cells += map(nbformat.v4.new_code_cell, SCRATCH)
    (folder / ". Name_777_submission").mkdir()
    (folder / ". Name_777_submission" / "moe.ipynb").write_text(json.dumps(untidy))
    for name, edits in {
        "partly": {
            "if top_k > 1:": "if True:",
            "bincount(minlength=n_experts)": "bincount()",
            "def expert_width(": "def expert_width((",
            "import math\n": "import math\n%matplotlib inline\n",
            "gaps = [a - b": "lab.pick_device(); gaps = [a - b",
            "return found\n": "return found\nexit()\n",
        },
        "crashing": {
            "def dispatch(": "import os; os._exit(1)\ndef dispatch(",
            "gaps = [a - b": "t == 2 and os._exit(1); gaps = [a - b",
            "def expert_width(": "def expert_width(*_): exit()\ndef unused(",
        },
        "hanging": {
            "opening = gate.sigmoid()": (
                "while not len(rows): print(__import__('time').sleep(0.1))\n"
                "    opening = gate.sigmoid()"
            ),
        },
    }.items():
        notebook = submission(edits)
        notebook.metadata["otter"]["tests"] = {}  # a student's own tests are not used
        nbformat.write(notebook, folder / f"{name}.ipynb")
    table = home / "grades.csv"
    words = ["grade", str(folder), "--out", str(table), "--seconds", "15"]
    subprocess.run([sys.executable, "-m", "assignment", *words], cwd=ROOT, check=True)
    assert not marker.exists()
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    return table, {
        row["file"]: {title.split()[0]: value for title, value in row.items()}
        for row in rows
    }


@pytest.mark.extra
@pytest.mark.parametrize(
    ("name", "lost", "notes"),
    [
        ("王小明/moe.ipynb", {}, []),
        (
            ". Name_777_submission/moe.ipynb",
            {},
            [
                "broken character",
                "only_on_my_laptop",
                "later code changed F, _say, globals, max, route",
            ],
        ),
        ("'=1+1.ipynb", dict.fromkeys(FULL, 0), [BLANK]),
        (
            "partly.ipynb",
            dict(route=6, balance=5, width=0, interval=0),
            ["Syntax", "SystemExit", "width was not found", "interval borrows code"],
        ),
        (
            "crashing.ipynb",
            dict(width=0, interval=2),
            [
                "crashed Python, and was left out",
                "interval crashed",
                "width could not run",
            ],
        ),
        ("hanging.ipynb", dict(backward=10), ["Part backward took over 15 s"]),
    ],
    ids=["full", "untidy", "empty", "partly right", "crashing", "hanging"],
)
def test_each_loses_only_its_own_points(graded, name, lost, notes):
    row = graded[1][name]
    assert {part: row[part] for part in FULL} == FULL | lost
    assert row["code"] == sum((FULL | lost).values())
    assert row["conclusion"] == ""
    assert all(note in row["notes"] for note in notes)
    assert bool(row["notes"]) == bool(notes)


@pytest.mark.extra
def test_names_stay_text_and_other_files_stop_nothing(graded):
    table, rows = graded
    assert table.read_bytes().startswith(b"\xef\xbb\xbf")
    assert len(rows) == 11
    written = nbformat.read(table.with_name("grades-written") / "conclusion.ipynb", 4)
    assert sum(cell.source.startswith("## ") for cell in written.cells[1:]) == 11
    for name in NO_NOTEBOOKS:
        row = rows["'" * (name[0] in "+-@") + name]
        assert row["code"] == 0 and "not a whole Jupyter notebook" in row["notes"]
    assert "assert not (weights == 1)" in table.with_suffix(".txt").read_text(
        encoding="utf-8"
    )


@pytest.mark.extra
def test_each_student_gets_a_report_that_gives_nothing_away(graded, versions):
    table, rows = graded
    folder = table.with_name("grades-reports")
    texts = {p: p.read_text(encoding="utf-8") for p in folder.rglob("*.txt")}
    assert len(texts) == len(rows)
    assert "Code: 68 of 68" in texts[folder / "王小明" / "moe.txt"]
    partly = texts[folder / "partly.txt"]
    checks = checks_of(versions.tests())
    assert all(f"{check.points}  {check.title}" in partly for check in checks)
    assert (
        "Lost   2  At top-1" in partly and "Your balance_loss raised Runtime" in partly
    )
    assert "The one weight was scaled to 1." in partly
    assert "hanging" not in partly
    everything = "\n".join(texts.values())
    assert leaks(everything) == [] and "assert" not in everything


def test_written_answers_are_gathered_by_question(submission, tmp_path):
    notebook, picture = submission(), {"a.png": {"image/png": "AAAA"}}
    places = [n for n, c in enumerate(notebook.cells) if "My own words" in c.source]
    first, second, *_ = (notebook.cells[n] for n in places)
    first.source, first.attachments = "$z^2$ ![](attachment:a.png)", picture
    second.source = f"_{PLACEHOLDER}_"
    (long_run,) = [cell for cell in notebook.cells if LONG_RUN in cell.source]
    assert LONG_RUN_SUMMARY in long_run.source
    printed = f"dense seed 0\n{LONG_RUN_SUMMARY}: 3.3\nMoE: rate 0.01\n"
    long_run.outputs = [nbformat.v4.new_output("stream", text=printed)]
    notebook.cells.insert(places[0] + 1, nbformat.v4.new_code_cell("exit()"))
    nbformat.write(notebook, tmp_path / "a")
    nbformat.write(submission(), tmp_path / "b")
    files = {"<b>王_1": tmp_path / "a", "b": tmp_path / "b", "gone": tmp_path / "c"}
    gather(files, tmp_path / "written")

    found = {p.stem: nbformat.read(p, 4) for p in (tmp_path / "written").iterdir()}
    texts = {name: [c.source for c in each.cells] for name, each in found.items()}
    for each in found.values():
        nbformat.validate(each)
        assert "A model answer" in each.cells[0].source
        assert all(cell.cell_type != "code" for cell in each.cells)
    assert len(found) == 4 and found["derive_backward"].cells[2].attachments == picture
    assert texts["derive_backward"][1:] == [
        *[r"## \<b\>王\_1", first.source, "exit()"],
        *["## b", "_My own words._", "## gone", "*Not found.*"],
    ]
    assert texts["derive_router"][2] == "*Left blank.*"
    assert texts["conclusion"][3] == printed.removeprefix("dense seed 0\n")
    assert texts["conclusion"][6] == "The long run has no saved output."


def test_every_submission_is_found_once_and_litter_is_not(tmp_path):
    folder = tmp_path / "class"
    found = [". dot/.moe.ipynb", "._own/moe.ipynb", "whole/moe.ipynb"]
    found += ["around/work/moe.ipynb"]
    litter = ["whole/._moe.ipynb", "whole/.venv/pyvenv.cfg", "whole/.DS_Store"]
    litter += ["around/pyvenv.cfg", "around/lib/package/example.ipynb"]
    for name in [*found, *litter, "nothing/.ipynb_checkpoints/a", "../away/moe.ipynb"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    for name, target in dict(linked="../away", loop=".", broken="gone").items():
        (folder / name).symlink_to(target)
    assert sorted(submissions(folder)) == sorted(
        folder / name
        for name in [*found, "linked/moe.ipynb", "nothing", "loop", "broken"]
    )
    for name, cause in dict(nothing="no file", broken="broken link").items():
        with pytest.raises(ValueError, match=cause):
            read(folder / name)


def test_a_fault_of_ours_gives_no_mark_and_stops_no_other(
    versions, tmp_path, monkeypatch
):
    def grade(file, tests, seconds):
        if file.name == "a":
            raise KeyError("ours")
        return Grade(checks_of(tests))

    monkeypatch.setattr(command, "grade", grade)
    monkeypatch.setattr(command.Versions, "make", lambda: versions)
    (folder := tmp_path / "class").mkdir()
    for name in ["a", "b", "b.ipynb", "é" * 127]:
        (folder / name).touch()
    with pytest.raises(RuntimeError, match="1 of 4 rows have no mark"):
        command.grade_all(folder, table := tmp_path / "grades.csv", 1)
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["code (68)"] for row in rows] == ["", "0", "0", "0"]
    assert "The grader failed" in rows[0]["notes"]
    assert len(list((tmp_path / "grades-reports").iterdir())) == 3


@pytest.mark.extra
def test_a_kernel_that_fills_memory_is_ended(monkeypatch):
    monkeypatch.setattr(kernel, "MOST_GB", 0.2)
    with kernel.new_kernel("import time") as running:
        assert "StdinNotImplemented" in running.run("input()", 60)
        with pytest.raises(kernel.KernelLost, match=r"over 0\.2 GB"):
            running.run("held = b'x' * 250_000_000; time.sleep(60)", 60)
    assert not psutil.pid_exists(running.process.pid)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "no such folder"),
        ([".", "--out", "old.csv"], "may hold your marks"),
        ([".", "--out", "grades.xlsx"], "must end in .csv"),
        ([".", "--seconds", "nan"], "must be above 0"),
    ],
)
def test_bad_arguments_change_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (old := tmp_path / "old.csv").write_text("marks")
    with pytest.raises(SystemExit):
        main(["grade", *words])
    assert message in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "marks")
