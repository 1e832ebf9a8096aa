"""Run tests on a simulated GPU, each kind in a process of its own.

By hand: ``SECOND_DEVICE=mps pytest tests/second_device/on_it.py``. With that variable
set, every test that takes the ``device`` fixture gets the simulated one.
"""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.extra

ON_IT = "tests/second_device/on_it.py"
# MPS refuses all that CUDA does, and more, so most tests run only on its likeness.
FOLDERS = {
    "cuda": ["tests/fast"],
    "mps": ["tests/fast", "tests/layers", "tests/probes", "tests/lab/test_training.py"],
}
FOLDERS["mps"] += ["tests/surgery/test_folders.py", "tests/lab/test_subject.py"]
# It cannot compile, and whole trainings would take minutes and show nothing more.
LEFT_OUT = "compile or every_ffn_learns or trains_in_mixed or follows_float32"


def run(like, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *arguments]
    command += ["-m", "not large_models"]
    environment = os.environ | {"SECOND_DEVICE": like}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]


@pytest.mark.slow
@pytest.mark.parametrize("like", FOLDERS)
def test_the_library(like):
    run(like, ON_IT, *FOLDERS[like], "-k", f"sim and not (book or {LEFT_OUT})")


@pytest.mark.hub
@pytest.mark.slow
def test_the_experiments_and_the_cells():
    run("mps", ON_IT, "-k", "book")
