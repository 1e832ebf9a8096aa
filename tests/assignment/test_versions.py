"""What the student gets, and what is kept from them."""

import re
import subprocess
import sys
import zipfile

import nbformat
import pytest
from notebooks import stored_form

from assignment.__main__ import main
from assignment.versions import SOURCE, parts, rubric
from tests.assignment.secrets import leaks
from tests.book.helpers import run_notebook
from tests.helpers import ROOT


def test_the_source_is_in_its_stored_form():
    text = SOURCE.read_text(encoding="utf-8")
    assert text == stored_form(text), "run make notebooks"


def test_the_students_notebook_holds_no_secret_and_the_teachers_holds_all(versions):
    assert leaks(versions.student.decode()) == []
    assert len(leaks(versions.teacher.decode())) >= 40
    visible = nbformat.reads(versions.student.decode(), 4).metadata["otter"]["tests"]
    assert visible.keys() == versions.tests().keys()
    for name, everything in versions.tests().items():
        assert "hidden=False" in visible[name] and "hidden=True" not in visible[name]
        assert "hidden=True" in everything


@pytest.mark.extra
def test_the_wheel_holds_no_secret(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-twheel", f"-d{tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "ffn_teach/exercises/own_work.py" in wheel.namelist()
        texts = [wheel.read(name).decode(errors="ignore") for name in wheel.namelist()]
    assert leaks("\n".join(texts)) == []


def test_every_table_of_points_agrees_with_the_source():
    by_part, number = {}, None
    for part in parts():
        number = (re.findall(r"(?m)^## (\d)", part.task) or [number])[0]
        by_part.setdefault(number, [0, 0])[part.written] += part.points
    assert [sum(column) for column in zip(*by_part.values(), strict=True)] == [68, 32]
    page = (ROOT / "book" / "assignment.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| (\d)\. [^|]+\| (\d+) \| (\d*)", page)
    assert {n: [int(code), int(words or 0)] for n, code, words in rows} == by_part
    opening = nbformat.read(SOURCE, as_version=4).cells[1].source
    rows = re.findall(r"(?m)^\| (\d) \|[^|]+\| (\d+) \| (\d+)", opening)
    assert {n: int(p) for n, p, _ in rows} == {n: sum(p) for n, p in by_part.items()}


def test_the_rubric_accounts_for_every_written_point():
    sections = re.split(r"(?m)^## ", rubric())[1:]
    answers = [section.partition("A model answer")[2] for section in sections]
    earned = [sum(map(int, re.findall(r"(?m)^\| (\d+) \|", s))) for s in answers]
    assert earned == [part.points for part in parts() if part.written]


def test_the_conclusions_question_gives_the_points_that_its_rubric_does():
    points = re.compile(r"(?m)^\| (\d+) \|").findall
    assert points(parts()[-1].task) == points(parts()[-1].answer)


def test_make_writes_both_folders_and_removes_nothing(versions, tmp_path, monkeypatch):
    monkeypatch.setattr(type(versions), "make", lambda: versions)
    (tmp_path / "student").mkdir()
    (tmp_path / "student" / "mine.txt").touch()
    main(["make", "--out", str(tmp_path)])
    assert {p.relative_to(tmp_path).as_posix() for p in tmp_path.glob("*/*")} == {
        "student/mine.txt",
        "student/moe.ipynb",
        "teacher/autograder.zip",
        "teacher/moe.ipynb",
        "teacher/rubric.md",
    }


@pytest.mark.extra
def test_a_renamed_notebook_runs_whole_and_passes_its_checks(submission, tmp_path):
    notebook = submission(
        {
            "128, 8, 2, 300": "128, 8, 2, 2",
            "lab.evaluate(model, task)": "lab.evaluate(model, task, examples=8)",
            "[0.005, 0.01, 0.02, 0.04]": "[0.01]",
        }
    )
    printed = run_notebook(notebook, tmp_path)
    assert re.search(r"\(MoE\) minus \(dense\): [-+]0\.\d+ ± 0\.\d+", printed)
    assert re.search(r"MoE: rate 0.01, loss 4\.\d+, busiest expert 1\.\d+", printed)
    saved = (tmp_path / "chapter.ipynb").read_text(encoding="utf-8")
    assert "Test case failed" not in saved
    for part in parts():
        assert part.written or f"{part.name} results: All test cases passed" in saved
