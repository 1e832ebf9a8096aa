"""Write each page's text, a passage for each section or documented name, for search.js."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, Tag
from sphinx.application import Sphinx

NO_TEXT = ["script", "style", "noscript", "svg", "select", "mjx-math"]
UNREAD = (
    ".headerlink, .toctree-wrapper, .ffn-controls, .ffn-readout, .ffn-tools, "
    ".ffn-code-label, .ffn-unbuilt, .ffn-run, .ffn-review, .ffn-question > details, "
    "[data-given], div.math"
)
LINK = re.compile(r'(?s)<a class="reference internal" href="([^"#]+)">(.*?)</a>')
BLOCKS = ["p", "div", "li", "td", "th", "dt", "dd", "figcaption", "summary", "br"]
SIGNS = {"msup > :last-child": "^", "mfrac > :last-child": "/", "msqrt": "√"}


def passages(body: str) -> list[dict[str, str]]:
    """``folded`` ranks below the prose: code, answers and solutions. ``defines`` ranks
    above it: the words in bold, which is how the book marks a new term."""
    soup = BeautifulSoup(body, "html.parser")
    for tag in soup.find_all(NO_TEXT):  # most of a page, and selectors are slow
        tag.extract()
    for tag in soup.select(UNREAD):
        tag.extract()
    for tag in soup.find_all(BLOCKS):
        tag.append(" ")
    # What is left of a formula is its MathML, whose text reads well with a few signs.
    for selector, sign in SIGNS.items():
        for tag in soup.select(selector):
            tag.insert(0, sign)

    found = []
    for part in reversed(
        soup.select("section[id], dl.py:has(> dt[id])")
    ):  # inner first
        head = part.find(["h1", "h2", "h3", "h4", "h5", "h6", "dt"])
        assert isinstance(head, Tag)
        if part.name == "dl":
            identity = heading = str(head["id"])
        else:
            identity, heading = str(part["id"]), _take(head)
        folded = " ".join(_take(tag) for tag in part.find_all(["details", "pre"])[::-1])
        defines = " ".join(tag.get_text() for tag in part.select("p strong"))
        texts = dict(heading=heading, prose=_take(part), folded=folded, defines=defines)
        found.append({"id": identity} | texts)
    return found[::-1]


def terms(body: str) -> list[dict[str, Any]]:
    """The glossary's rows. Words in italics in a meaning are other names for its term."""
    found = []
    for link in BeautifulSoup(body, "html.parser").select("#terms td:first-child a"):
        term, _, meaning = link.find_parents("tr")[0].select("td")
        others = [tag.get_text() for tag in meaning.select("em")]
        found.append(
            {
                "names": [*term.get_text().split(", "), *others],
                "meaning": meaning.get_text(),
                "address": f"book/{link['href']}",
            }
        )
    return found


def _take(tag: Tag) -> str:
    return " ".join(tag.extract().get_text().split())


def _notes(app: Sphinx, page: str) -> Path:
    """Kept beside the doctrees, because a later build may write only some pages."""
    return Path(app.doctreedir) / "search" / f"{page}.json"


def note_page(
    app: Sphinx, page: str, _: str, context: dict[str, Any], tree: Any
) -> None:
    if tree is None:  # the search page, or an index
        return
    noted = {
        "address": app.builder.get_target_uri(page),
        "title": app.env.titles[page].astext(),
        "passages": passages(context["body"]),
        "terms": terms(context["body"]) if page == "book/glossary" else [],
        "links": [
            [posixpath.normpath(f"{page}/../{target}"), re.sub("<.*?>", "", words)]
            for target, words in LINK.findall(context["body"])
        ],
    }
    _notes(app, page).parent.mkdir(parents=True, exist_ok=True)
    _notes(app, page).write_text(json.dumps(noted), encoding="utf-8")


def write_index(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    notes = (_notes(app, page) for page in sorted(app.env.found_docs))
    pages = [json.loads(path.read_text(encoding="utf-8")) for path in notes]
    # What other pages call a page says what it is about, the glossary's links most of all.
    links = {tuple(link) for page in pages for link in page.pop("links")}
    for page in pages:
        page["called"] = sorted(words for to, words in links if to == page["address"])
    index = Path(app.outdir) / "_static" / "search-pages.js"
    index.write_text(f"var SEARCH_PAGES = {json.dumps(pages)};\n", encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", note_page, priority=850)  # once the maths is set
    app.connect("build-finished", write_index)
    app.add_js_file("search.js", loading_method="defer", priority=600)
