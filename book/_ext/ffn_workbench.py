"""The workbench in the built book: its script and style, and a directive for Markdown."""

from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from ffn_teach.figures import workbench


class Workbench(SphinxDirective):
    required_arguments = 1  # the scene

    def run(self) -> list[nodes.Node]:
        for name in ["scene.html", "scenes.toml"]:
            self.env.note_dependency(str(Path(workbench.__file__).with_name(name)))
        return [nodes.raw("", workbench.markup(self.arguments[0]), format="html")]


def write_assets(app: Sphinx) -> None:
    if app.builder.format != "html":
        return
    folder = Path(app.outdir) / "_static"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workbench.js").write_text(workbench.script(), encoding="utf-8")
    (folder / "workbench.css").write_text(workbench.style(), encoding="utf-8")


def link_assets(
    app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    if '<figure class="ffn-workbench' in context.get("body", ""):
        app.add_css_file("workbench.css", priority=950)
        app.add_js_file("workbench.js", loading_method="async", fetchpriority="low")


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("workbench", Workbench)
    app.connect("builder-inited", write_assets)
    app.connect("html-page-context", link_assets)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
