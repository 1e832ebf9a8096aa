"""The ``playground`` directive: a recorded model that runs in the reader's browser."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import yaml
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from ffn_teach.experiments import load
from ffn_teach.figures import workbench

FOLDER = Path(__file__).parent / "playground"
SCRIPTS = [
    "numbers.js",
    "model.js",
    "state.js",
    "draw.js",
    "view.js",
    "recording.js",
    "page.js",
]
STYLE = "playground.css"


def suggestions() -> list[dict[str, Any]]:
    listed = yaml.safe_load((FOLDER / "suggestions.yml").read_text(encoding="utf-8"))
    return [each | {"query": urlencode(each["view"], doseq=True)} for each in listed]


def panel_html() -> str:
    loader = jinja2.FileSystemLoader(FOLDER)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template(
        "panel.html"
    )
    return template.render(
        settings=load("playground").settings, suggestions=suggestions()
    )


def assets() -> dict[str, str]:
    """Each file's text. The weights are a script: a page in a folder may fetch nothing."""
    recording = load("playground")
    data = {"settings": recording.settings, "runs": recording.runs}
    text = json.dumps(
        json.dumps(data, separators=(",", ":"))
    )  # parses faster as a string
    made = {
        "numbers.js": workbench.read("numbers.js"),
        "recording.js": f"ffnPlayground.recording = JSON.parse({text});\n",
    }
    return {
        name: made.get(name) or (FOLDER / name).read_text(encoding="utf-8")
        for name in [*SCRIPTS, STYLE]
    }


class Playground(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        for name in ["panel.html", "suggestions.yml"]:
            self.env.note_dependency(str(FOLDER / name))
        return [nodes.raw("", panel_html(), format="html")]


def write_assets(app: Sphinx) -> None:
    if app.builder.format != "html":
        return
    folder = Path(app.outdir) / "_static" / "playground"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in assets().items():
        (folder / name).write_text(text, encoding="utf-8")


def link_assets(
    app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    if 'id="pg"' in context.get("body", ""):
        app.add_css_file(f"playground/{STYLE}", priority=950)
        for name in SCRIPTS:
            app.add_js_file(f"playground/{name}", loading_method="defer")


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("playground", Playground)
    app.connect("builder-inited", write_assets)
    app.connect("html-page-context", link_assets)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
