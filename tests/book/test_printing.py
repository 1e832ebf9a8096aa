"""Printing a page, and the PDF of the book. test_pages.py checks each page's fit on A4."""

import io
import re
import unicodedata

import pytest
from pdf import PREPARE, listed, write_pdf
from pypdf import PdfReader

from tests.book.helpers import A4, HTML, PAGES
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("built")
KERAS = HTML / "book" / "keras.html"


def squeezed(text):
    """A PDF keeps neither spaces nor a ligature's letters for certain.

    The pieces of a stretched brace are private characters, some of them off the sheet.
    """
    return re.sub(r"[\s\ue000-\uf8ff]", "", unicodedata.normalize("NFKC", text))


def body_and_foot(sheet):
    """A sheet's text above its bottom margin, and in it. Chromium writes either first."""
    parts = ["", ""]

    def sort(text, page, line, *_):
        height = line[4] * page[1] + line[5] * page[3] + page[5]
        parts[height < 30] += text

    sheet.extract_text(visitor_text=sort)
    return tuple(map(squeezed, parts))


def test_a_dark_page_prints_figures_never_reached_and_comes_back(visit):
    opened = visit(KERAS, color_scheme="dark")
    page = opened.page
    assert page.locator(".ffn-plot:empty").count() == page.locator(".ffn-plot").count()
    state = """() => [document.documentElement.dataset.theme,
        document.querySelector(".ffn-plot").layout.font.color]"""
    page.evaluate(f"addEventListener('beforeprint', () => (onPaper = ({state})()))")
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    assert page.evaluate("onPaper") == ["light", "#222222"]
    theme, ink = page.evaluate(state)
    assert theme == "dark" and ink != "#222222"
    text = squeezed("".join(sheet.extract_text() for sheet in sheets))
    labels = page.locator(".ffn-plot :is(.xtitle, .legendtext)").all_text_contents()
    assert labels and all(squeezed(label) in text for label in labels)
    assert opened.problems == []


def test_a_fold_just_opened_prints_in_full_ink(visit):
    page = visit(HTML / "book" / "moe-routing.html").page
    page.emulate_media(media="print")
    faintest = f"""() => {{
        ({PREPARE})();
        const folded = [...document.querySelectorAll("article details.hide > div")];
        return Math.min(...folded.map((each) => getComputedStyle(each).opacity));
    }}"""
    assert page.evaluate(faintest) == 1


def test_paper_has_no_way_back_to_the_top(visit):
    page = visit(HTML / "book" / "summary.html", reduced_motion="reduce").page
    button = page.locator("#pst-back-to-top")
    button.evaluate(
        "button => (button.style.display = 'block')"
    )  # as scrolling up does
    page.emulate_media(media="print")
    assert not button.is_visible()


def test_a_name_in_a_printed_table_is_not_broken(visit):
    page = visit(HTML / "book" / "reference" / "recordings.html").page
    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    lines = page.locator("td:first-child code .pre").evaluate_all(
        "(names) => names.map((name) => name.getClientRects().length)"
    )
    assert set(lines) == {1}


def test_the_pdf_takes_every_page_in_order():
    assert [name for _, name in listed(ROOT / "_toc.yml")] == PAGES


@pytest.mark.extra
def test_the_pdf_has_contents_figures_answers_and_links(visit, tmp_path):
    page = visit(KERAS).page
    pages = [("Back", "book/summary"), ("Back", "book/gating")]
    write_pdf(page, HTML, pages, tmp_path / "book.pdf")
    book = PdfReader(tmp_path / "book.pdf")
    bodies, feet = zip(*map(body_and_foot, book.pages), strict=True)
    by_number = dict(zip(book.page_labels, bodies, strict=True))
    assert {round(sheet.mediabox.width / 72 * 25.4) for sheet in book.pages} == {210}
    assert list(feet) == [n if n.isdigit() else "" for n in book.page_labels]

    page.goto((HTML / "book" / "gating.html").as_uri())
    for heading in page.locator("article :is(h1, h2)").all_text_contents():
        heading = squeezed(heading.removesuffix("#"))
        number = re.search(rf"{re.escape(heading)}(\d+)", by_number["ii"])[1]
        assert heading in by_number[number]
    shown = "article :is(figcaption, .ffn-readout, details pre, .ffn-choices span, [data-kind] p)"
    whole = "".join(bodies)
    plain = page.locator(shown).filter(has_not=page.locator("mjx-container"))
    assert "Ifyouchose(" in whole and "Skipandshow" not in whole
    for text in plain.all_text_contents():
        assert squeezed(text) in whole
    assert "find_spec" not in whole and "hadnotarrived" not in whole

    _, part, (summary, _, gating, _) = book.outline
    assert (part.title, summary.title[:8], gating.title) == (
        "Back",
        "The book",
        "4. Gating",
    )
    links = [a.get_object() for sheet in book.pages for a in sheet.annotations or []]
    assert all(
        link["/A"]["/URI"].startswith("https:") for link in links if "/A" in link
    )
    from_summary = [a.get_object()["/Dest"][0] for a in book.pages[2].annotations]
    assert gating.page.indirect_reference in from_summary
