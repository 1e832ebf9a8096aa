"""The line that says how to run a chapter: at its top, and at its coding exercises."""

import re

from addresses import on_colab
from docutils import nodes
from sphinx.application import Sphinx

GUIDE = "book/run"
CHECKED = re.compile(r'(?m)^check\("')


def line(app: Sphinx, page: str, opening: str) -> nodes.raw:
    name = page.rpartition("/")[2]
    source = f"{'../' * page.count('/')}_sources/{page}.ipynb"
    guide = app.builder.get_relative_uri(page, GUIDE)
    ways = f'<a href="{source}" download="{name}.ipynb">download the notebook</a>'
    colab = on_colab(app.config, page)
    if colab:
        ways = f'<a class="ffn-colab" href="{colab}">Open in Colab</a> or {ways}'
    text = f'{opening} {ways}. <a href="{guide}">New to notebooks?</a>'
    return nodes.raw("", f'<p class="ffn-run">{text}</p>', format="html")


def add_lines(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if (
        not str(app.env.doc2path(page)).endswith(".ipynb")
        or page == app.config.root_doc
    ):
        return
    chapter = next(doctree.findall(nodes.section))
    chapter.insert(1, line(app, page, "To run this chapter's code:"))
    told = set()  # one line serves a whole section of exercises
    for cell in list(chapter.findall(nodes.container)):
        code = cell.children[0].astext() if "cell" in cell["classes"] and cell else ""
        section = cell.parent
        while section is not chapter and section.parent is not chapter:
            section = section.parent
        if CHECKED.search(code) and section not in told:
            told.add(section)
            here = line(app, page, "To have your code checked:")
            cell.parent.insert(cell.parent.index(cell), here)


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", add_lines)
    app.add_css_file("how-to-run.css", priority=900)
