"""Offer the student's version of the assignment, at links to ``#student-notebook``."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

LINK = 'href="#student-notebook"'
PLACE = "_sources/book/moe.ipynb"  # among the chapters, so it is saved as they are


def attach(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    if LINK not in context.get("body", ""):
        return
    target = Path(app.outdir, PLACE)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The teacher's files are made too, so not in the site's folder.
    with tempfile.TemporaryDirectory() as folder:
        make = [sys.executable, "-m", "assignment", "make", "--out", folder]
        subprocess.run(make, cwd=app.srcdir, check=True, stdout=subprocess.DEVNULL)
        shutil.copy(Path(folder, "student", target.name), target)
    link = f'href="{context["pathto"](PLACE, resource=True)}" download'
    context["body"] = context["body"].replace(LINK, link)


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("html-page-context", attach)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
