"""A change to a notebook, as git shows it."""

import shutil
import subprocess
import sys

import nbformat
import pytest
from notebooks import stored_form

from tests.helpers import ROOT, missing

PROSE = 'One is 0.5. Is "two" $\\alpha$? Three, e.g. this.\n\n1. Four.'


def stored(prose):
    cell = nbformat.v4.new_markdown_cell(prose, id="prose")
    return stored_form(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])))


def test_storing_a_sentence_to_a_line_leaves_the_text_alone():
    assert nbformat.reads(stored(PROSE), 4).cells[0].source == PROSE
    assert stored_form(stored(PROSE)) == stored(PROSE)


@pytest.mark.parametrize(
    ("command", "added"),
    [
        (["git", "diff"], r'+    "Is \"2\" $\\alpha$? ",'),
        (["make", "diff", f"PYTHON={sys.executable}"], r'+Is "2" $\alpha$?'),
    ],
)
def test_a_changed_word_shows_as_one_sentence(tmp_path, command, added):
    if not shutil.which("git") or not shutil.which("make"):
        missing("this needs git and make")

    def run(*words):
        return subprocess.check_output(words, cwd=tmp_path, text=True)

    (tmp_path / "book/_ext").mkdir(parents=True)
    for name in ["Makefile", ".gitattributes", "book/_ext/as_text.py"]:
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "a.ipynb").write_text(stored(PROSE))
    run("git", "init", "--quiet")
    run("git", "add", ".")
    (tmp_path / "a.ipynb").write_text(stored(PROSE.replace("two", "2")))
    lines = run(*command).splitlines()
    assert [line for line in lines if line[:1] == "+" and line[:3] != "+++"] == [added]
