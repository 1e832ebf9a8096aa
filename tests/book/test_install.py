"""A notebook alone, far from the checkout, whose set-up cell installs the package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import nbformat
import pytest
from notebooks import setup_source
from packaging.requirements import Requirement

from tests.book.elsewhere import NO_NETWORK, needs_symlinks, without_our_package
from tests.book.helpers import HTML, read_notebook, run_notebook
from tests.helpers import ROOT, missing

pytestmark = [pytest.mark.extra, needs_symlinks]


@pytest.fixture
def packages(tmp_path):
    return without_our_package(tmp_path / "environment")


@pytest.fixture
def python(packages, tmp_path):
    return str(tmp_path / "environment" / "bin" / "python")


@pytest.fixture
def set_up(python, tmp_path):
    """Run the cell alone. It returns what was printed, the error included."""

    def run(before="", extras=(), package="", **environment):
        after = "import ffn_teach; print('found', ffn_teach.__file__)"
        cell = setup_source(list(extras)).replace('E = ""', f"E = {package!r}", 1)
        code = "\n".join([before, cell, after])
        done = subprocess.run(
            [python, "-c", code],
            cwd=tmp_path,
            env=os.environ | NO_NETWORK | environment,
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    return run


def small_wheel(path, name="ffn_teach", version="0.1.0", needs=()):
    """A wheel of one empty module."""
    info = f"{name}-{version}.dist-info"
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", "")
        needed = "".join(f"Requires-Dist: {each}\n" for each in needs)
        wheel.writestr(f"{info}/METADATA", about + needed)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files = [*wheel.namelist(), f"{info}/RECORD"]
        wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in files))


def gating():
    """Up to its first explorer, then the package's data. nbval runs the rest."""
    notebook = read_notebook("gating")
    last = next(
        n for n, cell in enumerate(notebook.cells) if "\nexplore(" in cell.source
    )
    del notebook.cells[last + 1 :]
    where = """
import ffn_teach.experiments, ffn_teach.lab
assert ffn_teach.experiments.load("gating").runs and ffn_teach.lab.reference_text()
print(ffn_teach.__file__)
"""
    notebook.cells.append(nbformat.v4.new_code_cell(where))
    return notebook


@pytest.mark.usefixtures("built")
def test_from_the_books_wheel(python, tmp_path):
    (wheel,) = (HTML / "_static").glob("*.whl")
    shutil.copy(wheel, tmp_path / f"{wheel.stem} (1).whl")
    assert str(tmp_path) in run_notebook(gating(), tmp_path, python, **NO_NETWORK)


def test_a_site_out_of_reach_is_named_and_a_wheel_serves_instead(set_up, tmp_path):
    gone = (tmp_path / "gone" / "ffn_teach-0.1.0-py3-none-any.whl").as_uri()
    assert f"Is {gone} out of reach? Download" in set_up(package=gone)
    small_wheel(tmp_path / "book.whl")
    assert f"found {tmp_path}" in set_up(package=gone)


def test_with_neither_it_says_what_to_download(set_up, tmp_path):
    small_wheel(tmp_path / "other-1-py3-none-any.whl", "other", "1")
    (tmp_path / "ffn_teach-0.1.0-py3-none-any.whl").write_bytes(b"PK, cut short")
    assert "from the book's front page, put it in" in set_up()


def test_the_newest_download_is_used_whatever_its_name(set_up, packages, tmp_path):
    small_wheel(old := tmp_path / "ffn_teach-0.1.0-py3-none-any.whl")
    os.utime(old, (0, 0))
    small_wheel(tmp_path / "le livre (2).whl.zip", version="0.2.0")
    assert f"found {packages}" in set_up()
    assert (packages / "ffn_teach-0.2.0.dist-info").exists()


def test_on_colab_a_broken_upload_is_asked_for_again(set_up, packages, tmp_path):
    (tmp_path / "ffn_teach-0.1.0-py3-none-any.whl").write_bytes(b"PK, cut short")
    small_wheel(tmp_path / "on the laptop")
    colab = """
import os, sys, types
upload = lambda: os.rename("on the laptop", "ffn_teach-0.1.0-py3-none-any (1).whl")
sys.modules["google.colab"] = types.ModuleType("colab")
sys.modules["google.colab.files"] = types.SimpleNamespace(upload=upload, __spec__=None)
"""
    printed = set_up(colab)
    assert "upload it here" in printed and f"found {packages}" in printed


def test_without_pip_it_uses_uv_or_says_what_to_run(set_up, packages, tmp_path):
    for entry in [packages / "pip", *packages.glob("pip-*")]:
        entry.unlink()
    small_wheel(tmp_path / "ffn_teach-0.1.0-py3-none-any (1).whl")
    printed = set_up(PATH="")
    assert "no pip, and uv is not on the path" in printed
    *advice, wheel = printed.splitlines()[-1].split()
    assert advice[:4] == ["uv", "pip", "install", "--python"] and Path(wheel).exists()
    if not (uv := shutil.which("uv", path=sysconfig.get_path("scripts"))):
        missing("uv is not installed")
    path = f"{Path(uv).parent}:{os.defpath}"
    assert f"found {packages}" in set_up(PATH=path, UV_NO_CACHE="1")


def test_an_extra_never_upgrades_what_is_there(set_up, packages, tmp_path):
    """As the newest onnx would upgrade Colab's protobuf. Only setuptools may move."""
    (index := tmp_path / "index").mkdir()
    for name, version, needs in [
        ("base", "1", []),
        ("base", "2", []),
        ("setuptools", "1", []),
        ("setuptools", "2", []),
        ("extra", "1", ["base", "setuptools>=2"]),
        ("extra", "2", ["base>=2"]),
        ("greedy", "1", ["base>=2"]),
    ]:
        small_wheel(index / f"{name}-{version}-py3-none-any.whl", name, version, needs)
    for link in list(packages.glob("setuptools*")):  # or pip would remove the real one
        link.unlink()
    for name in ["base", "setuptools"]:
        with zipfile.ZipFile(index / f"{name}-1-py3-none-any.whl") as wheel:
            wheel.extractall(packages)
    small_wheel(tmp_path / "book.whl")
    assert "found" in set_up(extras=["extra"], PIP_FIND_LINKS=str(index))
    refusal = set_up(extras=["greedy"], PIP_FIND_LINKS=str(index))
    assert refusal.splitlines()[-1].endswith("-m pip install greedy")
    there = {path.name for path in packages.glob("*.dist-info")}
    assert {"base-1.dist-info", "extra-1.dist-info"} <= there


@pytest.mark.parametrize("minor", range(9, 17))
def test_make_and_pip_refuse_the_same_pythons_in_words(minor):
    supported = 11 <= minor <= 14
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    guard = Requirement(next(line for line in lines if not line.startswith("#")))
    assert guard.marker.evaluate({"python_version": f"3.{minor}"}) != supported
    assert guard.url == "file:///This-book-needs-Python-3.11-to-3.14/stop.zip"
    assert "Python 3.11 to 3.14" in (ROOT / "README.md").read_text(encoding="utf-8")

    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    assert "\t$(CHECK_PYTHON)\n\t$(PYTHON) -m venv .venv\n" in makefile
    (check,) = re.findall(r"CHECK_PYTHON = .*? -c '(.*)'", makefile)
    code = f"import sys; sys.version_info = (3, {minor}, 0); {check}"
    done = subprocess.run([sys.executable, "-Sc", code], capture_output=True, text=True)
    assert (done.returncode == 0) == supported
    assert supported or re.search(
        f"needs Python 3.11 to 3.14.* is 3.{minor}", done.stderr
    )
