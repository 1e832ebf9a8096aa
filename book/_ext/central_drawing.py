"""The directive ``central-drawing``: the running example, for pages that run no code.

Its content is the caption.
"""

from html import escape

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from ffn_teach.figures import example, unit_rows


class CentralDrawing(SphinxDirective):
    has_content = True

    def run(self) -> list[nodes.Node]:
        caption = f"<figcaption>{escape(' '.join(self.content))}</figcaption>"
        drawing = unit_rows(example.layer(), example.token())
        figure = f'<figure class="ffn-figure">{drawing.svg()}{caption}</figure>'
        return [nodes.raw("", figure, format="html")]


def setup(app: Sphinx) -> None:
    app.add_directive("central-drawing", CentralDrawing)
