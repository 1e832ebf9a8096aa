"""The words that a chapter shows before its take-aways, counted on the built page.

They are the prose, the headings, and the questions with their choices. A formula in a
line is one word. ``python -m tests.book.main_line gating`` prints each section's count.
"""

import sys

from bs4 import BeautifulSoup

from tests.book.helpers import HTML

LIMIT = 2000
NOT_PROSE = "details, pre, figure, script, style, div.math, .output, .headerlink"
NOT_PROSE += ", .ffn-code, .ffn-run"


def article(name):
    text = (HTML / "book" / f"{name}.html").read_text("utf-8")
    return BeautifulSoup(text, "html.parser").article


def words_by_section(name):
    page = article(name)
    for tag in page.select(f"{NOT_PROSE}, #take-aways, #take-aways ~ *"):
        tag.extract()
    for formula in page.select("span.math"):
        formula.string = "x"
    counts = {}
    for section in reversed(page.select("section")):  # inner first
        words = section.extract().get_text().split()
        counts[section["id"]] = sum(any(map(str.isalnum, word)) for word in words)
    return dict(reversed(counts.items()))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        counts = words_by_section(name)
        print(f"{name}: {sum(counts.values())} words of {LIMIT}")
        for section, count in counts.items():
            print(f"{count:6} {section}")
