import os
import subprocess
import sys
from urllib.parse import urlsplit

import nbformat
import yaml

from tests.helpers import ROOT

HTML = ROOT / "_build" / "html"
TOC = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
PAGES = [TOC["root"], *(c["file"] for part in TOC["parts"] for c in part["chapters"])]
NOTEBOOKS = sorted(path.stem for path in (ROOT / "book").glob("*.ipynb"))
CORE = ["dimension-flow", "why-ffn", "sparsity", "gating", "moe-routing"]
CORE += ["backward", "gradients", "moe-training"]
GATING = HTML / "book" / "gating.html"
A4 = {"width": 688, "height": 1017}  # inside the margins, in CSS pixels
PHONE = {"viewport": {"width": 390, "height": 800}, "color_scheme": "dark"}
DATA = "plot => plot.data ? JSON.stringify(plot.data) : plot.innerHTML"
DRAWN = ".main-svg .cartesianlayer g, .ffn-drawing"
SKIP = "root => root.closest('.ffn-held')?.querySelector('.ffn-cover button').click()"
PATIENCE = 60_000  # milliseconds: only a failure waits this long


class Visit:
    """A page, with every error it threw and everything it asked another site for."""

    def __init__(self, page, url):
        self.page, self.problems = page, []
        self.home = "{}://{}/".format(*urlsplit(url))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("requestfailed", self.note_failure)
        page.on("request", self.note_request)
        page.on("console", self.note_message)
        page.goto(url)

    def note_request(self, request):
        if not request.url.startswith((self.home, "data:", "blob:")):
            self.problems.append(request.url)

    def note_failure(self, request):
        if (
            "ERR_ABORTED" not in request.failure
        ):  # by a download, or by leaving the page
            self.problems.append(request.url)

    def note_message(self, message):
        if message.type == "error":
            self.problems.append(message.text)

    def explorer(self, name):
        return reach(self.page.locator(f"#explore-{name}"))


def reach(explorer):
    """Scroll to an explorer, skip any question that holds it, and wait until it is drawn."""
    explorer.evaluate(SKIP)
    explorer.evaluate("root => root.scrollIntoView({ behavior: 'instant' })")
    explorer.locator(DRAWN).first.wait_for(state="attached")
    return explorer


def check_control(explorer, control):
    """By keyboard alone, some other setting of the control changes the data."""
    plot, opening = explorer.locator(".ffn-plot"), control.input_value()
    assert control.evaluate("control => control.labels[0].textContent")
    before = plot.evaluate(DATA)
    for key in ["Home", "End", "ArrowUp"]:
        control.press(key)
        if plot.evaluate(DATA) != before:
            break
    else:
        raise AssertionError(f"{control.get_attribute('name')} changes no data")
    control.evaluate(
        "(c, v) => { c.value = v; c.dispatchEvent(new Event('input', {bubbles: true})) }",
        opening,
    )
    assert plot.evaluate(DATA) == before


def read_notebook(name):
    return nbformat.read(ROOT / "book" / f"{name}.ipynb", as_version=4)


def run_notebook(notebook, folder, python=sys.executable, **environment):
    """Run it alone in a folder, and return all that it printed."""
    path = folder / "chapter.ipynb"
    nbformat.write(notebook, path)
    script = (
        "import nbclient, nbformat; notebook = nbformat.read('chapter.ipynb', 4); "
        "nbformat.write(nbclient.execute(notebook, timeout=600), 'chapter.ipynb')"
    )
    done = subprocess.run(
        [python, "-c", script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    cells = nbformat.read(path, as_version=4).cells
    return "".join(out.get("text", "") for c in cells for out in c.get("outputs", []))


def edited(notebook, old, new):
    (cell,) = [c for c in notebook.cells if c.cell_type == "code" and old in c.source]
    cell.source = cell.source.replace(old, new)
    return notebook
