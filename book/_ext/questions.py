"""The pages' side of ``ffn_teach.display.ask``, and the directive ``review``.

That directive stands for a copy of every question in the book's first part.
"""

import re
from collections.abc import Iterator
from html import escape
from pathlib import PurePosixPath
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

REVIEW = "book/review"
ROOT = re.compile(r'<div class="ffn-question" id="question-([\w-]+)" data-hold="\d+">')


def roots(tree: nodes.Element) -> Iterator[tuple[str, nodes.raw]]:
    """Each question's name, and the node that opens it."""
    for node in tree.findall(nodes.raw):
        found = ROOT.match(node.astext())
        if found:
            yield found[1], node


def check_names(app: Sphinx, doctree: nodes.document) -> None:
    names = [name for name, _ in roots(doctree)]
    for name in {name for name in names if names.count(name) > 1}:
        message = f"two questions are called {name!r}, and would share one answer"
        logging.getLogger(__name__).warning(message, location=app.env.docname)


class Review(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        return [nodes.container(classes=["ffn-review"])]


class FillReview(SphinxPostTransform):
    default_priority = (
        3  # before MyST-NB picks each output's form, and links are resolved
    )

    def run(self, **_: Any) -> None:
        for place in list(self.document.findall(nodes.container)):
            if "ffn-review" in place["classes"]:
                site: Any = vars(self.env)["external_site_map"]
                for chapter in site[self.config.root_doc].subtrees[0].files():
                    place.extend(self.copies(chapter))

    def copies(self, chapter: str) -> Iterator[nodes.container]:
        stem = PurePosixPath(chapter).name
        page = self.app.builder.get_relative_uri(REVIEW, chapter)
        title = escape(self.env.titles[chapter].astext())
        for name, root in list(roots(self.env.get_doctree(chapter))):
            output = root.parent.parent  # in all its forms
            opening = (
                f'<p class="ffn-from">From <a href="{page}#question-{name}">{title}</a></p>'
                f'<div class="ffn-question" id="question-{stem}-{name}" '
                f'data-chapter="{stem}" data-name="{name}" data-hold="0">'
            )
            root[:] = [nodes.Text(ROOT.sub(opening, root.astext()))]
            for link in output.findall(nodes.reference):
                if "refid" in link:  # to a section of its own chapter
                    link["refuri"] = f"{page}#{link.attributes.pop('refid')}"
            yield nodes.container("", output.deepcopy())


def write_review_again(app: Sphinx, env: BuildEnvironment) -> set[str]:
    """Any chapter may have changed."""
    return {REVIEW} & env.found_docs


def configure(app: Sphinx, config: Config) -> None:
    config.nb_render_markdown_format = "myst"  # so a question may hold maths and links


def setup(app: Sphinx) -> None:
    app.connect("config-inited", configure)
    app.connect("doctree-read", check_names)
    app.connect("env-updated", write_review_again)
    app.add_directive("review", Review)
    app.add_post_transform(FillReview)
    app.add_css_file("questions.css", priority=900)
    for script in ["answers.js", "progress.js", "questions.js"]:
        app.add_js_file(script, loading_method="defer")
