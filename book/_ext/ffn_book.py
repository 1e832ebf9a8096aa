"""The book's Sphinx extension: static explorers, and pages that work offline."""

import os
import re
from importlib import resources
from pathlib import Path
from typing import Any

from docutils import nodes
from myst_parser.mdit_to_docutils.base import default_slugify
from plotly_subset import plotly_subset
from sphinx.application import Sphinx
from sphinx.config import Config

from ffn_teach import display
from ffn_teach.display.environment import BUILD_VARIABLE

HERE = Path(__file__).parent
PARTS = [
    "addresses",
    "central_drawing",
    "code_switch",
    "descriptions",
    "downloads",
    "how_to_run",
    "ffn_workbench",
    "maths",
    "questions",
    "search_index",
    "slides",
]
PLOTLY = "plotly-subset.js"
TRACES = re.compile(r'<figure class="ffn-explore"[^>]* data-traces="([^"]*)"')
SECTION = re.compile(r"(\]\((?:[\w./-]+\.(?:ipynb|md))?#)([^)\s]+)")
VIEW = re.compile(r'(<a href=\\?"[\w./-]+)\.md#(?=\w+=)')
# Jupyter Book always adds thebe, which the book does not use and which throws.
# maths.py and search.js do the work of the others.
UNUSED = ["thebe", "mathjax", "sphinx_highlight"]


def configure(app: Sphinx, config: Config) -> None:
    os.environ[BUILD_VARIABLE] = "1"  # the notebooks' kernels inherit it
    os.environ["FFN_TEACH_DEVICE"] = "cpu"  # the checked numbers are the CPU's
    os.environ["TQDM_DISABLE"] = "1"
    os.environ["KERAS_BACKEND"] = "torch"
    config.html_static_path.append(str(HERE / "static"))
    config.html_static_path.append(str(resources.files(display) / "present.js"))
    config.templates_path.insert(0, str(HERE / "templates"))
    # A reader's driver or font cache may write to stderr. In CI, only our code would.
    config.nb_output_stderr = "error" if os.environ.get("CI") else "remove"


def translate_links(app: Sphinx, page: str, source: list[str]) -> None:
    """The sources hold links that JupyterLab can follow.

    It names a section with its capitals and commas. It cannot open a built page, so a
    view of the playground is written ``playground.md#unit=71``.
    """
    source[0] = VIEW.sub(r"\1.html?", source[0])
    source[0] = SECTION.sub(lambda link: link[1] + default_slugify(link[2]), source[0])


def drop_verdicts(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Nobody has tried the exercises of a built page, so it passes no judgement."""
    for output in list(doctree.findall(nodes.container)):
        if "cell_output" in output["classes"]:
            output[:] = [p for p in output.children if "ffn-verdict" not in p.astext()]
            if not output.children:
                output.parent.remove(output)


def choose_scripts(
    app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    for kind in ["script_files", "css_files"]:
        context[kind][:] = [
            asset
            for asset in context[kind]
            if not any(
                name in f"{asset.filename} {asset.attributes}".lower()
                for name in UNUSED
            )
        ]
    traces = TRACES.findall(context.get("body", ""))  # a drawing has none
    if any(traces):
        app.add_js_file(
            PLOTLY, loading_method="async", id="ffn-plotly", fetchpriority="low"
        )
    if traces:
        app.add_js_file("explore.js", loading_method="defer")


def write_plotly(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    site = Path(app.outdir)
    pages = (site / f"{page}.html" for page in app.env.found_docs)
    used = (TRACES.findall(page.read_text(encoding="utf-8")) for page in pages)
    traces = {trace for lists in used for each in lists for trace in each.split()}
    (site / "_static" / PLOTLY).write_text(plotly_subset(traces), encoding="utf-8")


def setup(app: Sphinx) -> dict[str, Any]:
    for part in PARTS:
        app.setup_extension(part)
    app.connect("config-inited", configure)
    app.connect("source-read", translate_links)
    app.connect("doctree-resolved", drop_verdicts)
    app.connect("html-page-context", choose_scripts, priority=900)
    app.connect("build-finished", write_plotly)
    app.add_css_file("book.css", priority=900)
    for script in ["page.js", "present.js"]:
        app.add_js_file(script, loading_method="defer")
    return {"parallel_read_safe": True}
