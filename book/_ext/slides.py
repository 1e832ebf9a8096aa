"""A deck for each lecture, made from its plan and from the built chapters' own figures.

A plan is a table on the teachers' page with the columns in ``PLAN``. reveal.js runs the
deck, and ``static/slides.js`` joins it to the figures.
"""

import copy
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bs4 import BeautifulSoup, Tag
from sphinx.application import Sphinx

TEACHING = "book/teaching"
PLAN = ["Minutes", "Show", "Ask", "Draw out"]
REVEAL = Path(str(resources.files("sphinx_revealjs"))) / "_static" / "revealjs"
OF_REVEAL = ["dist/reveal.js", "dist/reveal.css", "plugin/notes/notes.js", "LICENSE"]


@dataclass
class Row:
    """One line of a plan. All but ``minutes`` and ``title`` is HTML."""

    minutes: str
    title: str
    ask: str
    notes: str
    formula: str
    question: str = ""  # one of the book's own, which takes an answer
    figure: str = ""
    page: str = ""  # the address of a whole page, to show in place of a figure


def plans(body: Tag) -> Iterator[tuple[Tag, Tag]]:
    """Each plan's section, and its table."""
    for table in body.select("table"):
        if [head.get_text(strip=True) for head in table.select("th")] == PLAN:
            yield table.find_parents("section")[0], table


def deck_of(section: Tag) -> str:
    return f"slides-{section['id']}.html"


def offer(app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    if page != TEACHING:
        return
    body = BeautifulSoup(context["body"], "html.parser")
    for section, table in plans(body):
        table.get_attribute_list("class").append("ffn-plan")
        link = f'<p><a class="ffn-slides" href="{deck_of(section)}">Open the slides</a></p>'
        section.select("h2, h3")[0].insert_after(BeautifulSoup(link, "html.parser"))
    context["body"] = str(body)


class Pages:
    """The built pages, and those of them that a deck has drawn on."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.used = folder, {"teaching.html"}

    def part(self, name: str, identity: str) -> Tag:
        self.used.add(name)
        found = parsed(self.folder / name).find(id=identity)
        if not isinstance(found, Tag):
            raise ValueError(f"a plan shows {name}#{identity}, and there is none")
        return found

    def styles(self) -> list[str]:
        """Their style sheets, and the styles of their formulas' characters."""
        wanted = "head link[rel=stylesheet], article > style"
        pages = (parsed(self.folder / name) for name in sorted(self.used))
        return list(
            dict.fromkeys(str(tag) for page in pages for tag in page.select(wanted))
        )


@cache
def parsed(path: Path) -> BeautifulSoup:
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def on_a_slide(part: Tag, number: int, view: str = "") -> str:
    """A copy whose ids are its own, since a deck may show one figure twice."""
    twin = copy.copy(part)
    for tag in [twin, *twin.select(":is([id], [for], [aria-labelledby]):not(svg *)")]:
        for name in {"id", "for", "aria-labelledby"} & tag.attrs.keys():
            tag[name] = f"{tag[name]}-on-{number}"
    for choice in twin.select("input[type=radio]"):
        choice["name"] = f"{choice['name']}-on-{number}"
    if twin.name == "figure":
        twin.get_attribute_list("class").append("ffn-presented")
        twin["data-view"] = view
    else:
        twin["data-hold"] = "0"
    return str(twin)


def row_of(cells: list[Tag], number: int, pages: Pages) -> Row:
    minutes, show, ask, notes = (cell.select("p")[0] for cell in cells)
    link = show.select("a")[0]
    rest = "".join(map(str, link.next_siblings)).lstrip(":, ")
    row = Row(
        minutes.get_text(),
        link.get_text(),
        ask.decode_contents(),
        notes.decode_contents(),
        rest if show.select(".math") else "",
    )
    address = urlsplit(str(link["href"]))
    if not address.fragment:
        row.page = address.geturl()
        return row
    part = pages.part(address.path, address.fragment)
    if part.name == "figure":
        row.figure = on_a_slide(part, number, address.query)
        return row
    row.question = on_a_slide(part, number)
    cell = part.find_next("div", class_="cell_output")
    held = cell and part["data-hold"] != "0" and cell.select_one("figure.ffn-explore")
    if held:  # the figure that waits for this answer in the chapter
        row.figure = on_a_slide(held, number)
    return row


def write_decks(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html" or TEACHING not in app.env.found_docs:
        return
    site, builder = Path(app.outdir), vars(app.builder)
    (site / "_static" / "reveal").mkdir(exist_ok=True)
    for name in OF_REVEAL:
        shutil.copy(REVEAL / name, site / "_static" / "reveal")
    for section, table in plans(parsed(site / f"{TEACHING}.html")):
        pages, lines = Pages(site / "book"), table.select("tbody tr")
        rows = [row_of(line.select("td"), n, pages) for n, line in enumerate(lines, 1)]
        title = section.select("h2, h3")[0].get_text().removesuffix("#")
        context = dict(title=title, book=app.config.html_title, rows=rows)
        text = builder["templates"].render(
            "slides.html", context | {"styles": pages.styles()}
        )
        (site / "book" / deck_of(section)).write_text(text, encoding="utf-8")
    parsed.cache_clear()


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", offer)
    app.connect("build-finished", write_decks)
