"""Put every folded cell's code behind one switch for the page, in place of its own bar."""

from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.transforms.post_transforms import SphinxPostTransform

LABELS = {
    "setup": "Set-up",
    "figure": "Figure code",
    "claims": "Checks of the text",
    "question": "Question",
}


class HideCode(SphinxPostTransform):
    default_priority = 198  # just before MyST-NB would fold each cell
    formats = ("html",)

    def run(self, **_: Any) -> None:
        for cell in list(self.document.findall(nodes.container)):
            if cell.get("hide_mode") != "input" or not cell.children:
                continue
            del cell["hide_mode"]
            if cell.next_node(nodes.container).get("nb_element") != "cell_code_source":
                continue
            labels = [LABELS[tag] for tag in LABELS if f"tag_{tag}" in cell["classes"]]
            opening = (
                '<div class="ffn-code" hidden="until-found">'
                f'<p class="ffn-code-label">{[*labels, "Code"][0]}</p>'
            )
            cell.insert(1, nodes.raw("", "</div>", format="html"))
            cell.insert(0, nodes.raw("", opening, format="html"))


def add_switch(app: Sphinx, config: Config) -> None:
    buttons = ["code-switch.html", "article-header-buttons.html"]
    config.html_theme_options["article_header_end"] = buttons


def setup(app: Sphinx) -> None:
    app.add_post_transform(HideCode)
    app.connect("config-inited", add_switch)
