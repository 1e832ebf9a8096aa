"""Every page of the built book, opened from file:// with no network.

One pass checks that a page works, and an extra one that it can be read everywhere.
"""

from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pytest

from tests.book.accessibility import OF_LOOKS, violations
from tests.book.drawings import check_drawings
from tests.book.helpers import A4, HTML, NOTEBOOKS, PAGES, PHONE, check_control, reach
from tests.book.legibility import BROKEN_NAMES, CHART_FAULTS
from tests.book.questions import check_questions

PROSE = """() => {
    const copy = document.querySelector("article").cloneNode(true);
    copy.querySelectorAll("pre, code, script, style, mjx-container, .cell_output")
        .forEach((each) => each.remove());
    return copy.textContent;
}"""
HEIGHTS = """() => [...document.querySelectorAll(".ffn-explore")]
    .map((root) => Math.round(root.getBoundingClientRect().height))"""
FITS_A_DARK_PHONE = """(plot) => plot.layout.width === plot.clientWidth
    && plot.layout.font.color.match(/\\d+/g).every((level) => level > 150)"""
# The theme lets the keyboard reach what scrolls, a moment after the window is resized.
TAB_STOPS = """() => [...document.querySelectorAll("pre, .pst-scrollable-table-container")]
    .every((each) => each.scrollWidth <= each.clientWidth || each.tabIndex === 0)"""
OFF_THE_PROJECTOR = """() => [...document.querySelectorAll(".ffn-explore")].filter((root) => {
    root.classList.add("ffn-presented");
    const fits = root.scrollHeight <= innerHeight && root.scrollWidth <= innerWidth;
    root.classList.remove("ffn-presented");
    return !fits;
}).map((root) => root.id)"""
# What passes the edge of the paper, or of a box that on a screen would scroll.
CUT_OFF = """() => [...document.querySelectorAll("article *:not(svg *, mjx-container *, pre *)")]
    .filter((each) => each.checkVisibility())
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
        || (each.clientWidth > 1 && getComputedStyle(each).overflowX !== "visible"
            && each.scrollWidth > each.clientWidth + 1 && !each.matches("select, input")))
    .map((each) => each.outerHTML.slice(0, 200))"""


@cache
def text_of(path):
    return path.read_text("utf-8")


def check_links(page):
    for link in set(
        page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
    ):
        parts = urlsplit(link)
        if parts.scheme != "file":
            assert parts.scheme in ["https", "data"], link  # data: a file in the page
            continue
        target = Path(url2pathname(parts.path))
        assert target.is_file(), link
        if parts.fragment:
            assert f'id="{unquote(parts.fragment)}"' in text_of(target), link


def check_text(page):
    assert page.locator(".math:not(:has(mjx-container)), mjx-merror").count() == 0
    assert page.locator(".ffn-verdict").count() == 0
    assert "$" not in page.evaluate(PROSE)
    assert page.locator("article img:not([alt])").count() == 0
    assert page.locator(".tag_hide-input .cell_input:not(.ffn-code *)").count() == 0


def check_explorers(page, explorers):
    assert len({each.get_attribute("id") for each in explorers}) == len(explorers)
    places = page.evaluate(HEIGHTS)
    for explorer in explorers:
        assert reach(explorer).locator("figcaption").inner_text()
        for control in explorer.locator("input, select").all():
            check_control(explorer, control)
    assert page.evaluate(HEIGHTS) == places, "drawing an explorer moved the page"


def check_dark_phone(page):
    check_drawings(page)
    for explorer in page.locator(".ffn-explore:not(:has(.ffn-drawing))").all():
        plot = reach(explorer).locator(".ffn-plot")
        page.wait_for_function(FITS_A_DARK_PHONE, arg=plot.element_handle())
        box = plot.locator(".main-svg").first.bounding_box()
        assert box["width"] > 280 and box["x"] + box["width"] <= 390
    assert page.evaluate(CHART_FAULTS) == []
    assert page.evaluate(BROKEN_NAMES) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.wait_for_function(TAB_STOPS)


def check_paper(page):
    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    page.evaluate("""() => {
        document.querySelectorAll("article details").forEach((each) => (each.open = true));
        dispatchEvent(new Event("beforeprint"));
    }""")
    assert page.locator("html").get_attribute("data-theme") == "light"
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate(BROKEN_NAMES) == []


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("name", PAGES)
def test_a_page(visit, name):
    path = HTML / f"{name}.html"
    opened = visit(path, reduced_motion="reduce")
    page = opened.page
    explorers = page.locator(".ffn-explore").all()
    assert path.stat().st_size <= 1_500_000
    check_links(page)
    check_text(page)
    check_questions(page)
    check_explorers(page, explorers)
    assert opened.problems == []


@pytest.mark.extra
@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("name", PAGES)
def test_a_page_on_a_projector_a_phone_and_paper(visit, name):
    opened = visit(HTML / f"{name}.html", reduced_motion="reduce")
    page = opened.page
    check_questions(page)  # which puts the replies, and what they held back, on show
    for explorer in page.locator(".ffn-explore").all():
        reach(explorer)
    assert page.evaluate(OFF_THE_PROJECTOR) == []
    assert violations(page) == []

    page.set_viewport_size(PHONE["viewport"])
    phone_places = """() => [...document.querySelectorAll(".ffn-plot[role]")].map((plot) =>
        parseInt(plot.style.getPropertyValue("--narrow")) - plot.clientHeight)"""
    page.emulate_media(color_scheme="dark")
    page.locator("html[data-theme=dark]").wait_for()
    check_dark_phone(page)
    assert not any(page.evaluate(phone_places)), "a plot is not the size of its place"
    assert violations(page, OF_LOOKS) == []

    check_paper(page)
    assert opened.problems == []


def test_a_cell_keeps_what_it_printed_before_its_verdict(built):
    page = text_of(HTML / "book" / "bug-clinic.html")
    assert "kept: 1" in page and "ffn-verdict" not in page


def test_every_notebook_is_in_the_book():
    assert {f"book/{name}" for name in NOTEBOOKS} <= set(PAGES)
