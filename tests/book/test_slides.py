"""The lectures' decks, on a projector and on paper."""

import io
from urllib.parse import parse_qsl

import pytest
from bs4 import BeautifulSoup
from pypdf import PdfReader

from tests.book.helpers import DRAWN, HTML
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("built")

PROJECTOR = {"viewport": {"width": 1280, "height": 720}, "reduced_motion": "reduce"}
PLAN = "| Minutes | Show | Ask | Draw out |"
PLANS = range((ROOT / "book" / "teaching.md").read_text("utf-8").count(PLAN))
# What passes the edge of the screen, or of a box that would have to be scrolled.
CUT_OFF = """(slide) => [slide, ...slide.querySelectorAll("h2, p, figure, mjx-container")]
    .filter((each) => each.checkVisibility() && !each.closest(".wb-foot, .wb-unseen"))
    .filter((each) => {
        const { right, bottom } = each.getBoundingClientRect();
        const more = each.scrollHeight - each.clientHeight;
        const scrolls = each.matches("section, figure") && more > 1;
        return scrolls || right > innerWidth + 1 || bottom > innerHeight + 1;
    }).map((each) => each.outerHTML.slice(0, 120))"""


def deck(number):
    """Its file, and each row of its plan as the texts of Ask and Draw out."""
    page = BeautifulSoup(
        (HTML / "book/teaching.html").read_text("utf-8"), "html.parser"
    )
    link = page.select(".ffn-slides")[number]
    rows = [line.select("td") for line in link.find_next("tbody").select("tr")]
    plan = [(row[2].get_text().strip(), row[3].get_text().strip()) for row in rows]
    return HTML / "book" / link["href"], plan


def place(page):
    return page.evaluate("Reveal.getIndices().h")


@pytest.mark.parametrize("number", PLANS)
def test_a_clicker_goes_through_a_deck(visit, number):
    path, plan = deck(number)
    opened = visit(path, **PROJECTOR)
    page, slides = opened.page, opened.page.locator(".slides > section")
    page.locator(".reveal.ready").wait_for()
    asked = 0
    for n in range(slides.count()):
        slide = slides.nth(n)
        assert place(page) == n and slide.is_visible()
        asks = slide.evaluate("slide => slide.matches('.slide-ask, .slide-question')")
        asked += asks
        if n:
            assert asked, "a figure comes before its question"
            assert plan[asked - 1][1] in slide.locator(".notes").text_content()
            assert not slide.locator(".notes").is_visible()
        presses = 1
        for figure in slide.locator(".ffn-explore").all():
            figure.locator(DRAWN).first.wait_for(state="attached")
            view = figure.locator(".ffn-link").get_attribute("href").split("#")[0][1:]
            assert {*parse_qsl(figure.get_attribute("data-view"))} <= {*parse_qsl(view)}
            for step in figure.locator("input[name=step]").all():
                presses += int(step.get_attribute("max")) - int(step.input_value())
        assert slide.evaluate(CUT_OFF) == []
        for _ in range(presses):
            assert place(page) == n
            page.keyboard.press("PageDown")
    assert asked == len(plan)
    assert opened.problems == []


def test_a_slide_takes_an_answer_and_trains_and_shows_its_notes(visit):
    path, plan = deck(0)
    page = visit(path, **PROJECTOR).page
    page.locator(".reveal.ready").wait_for()

    def go_to(selector):
        slide = page.locator(f".slides > section:has({selector})").first
        slide.evaluate("slide => Reveal.slide(Reveal.getIndices(slide).h)")
        return slide

    slide, before = go_to(".ffn-question input"), place(page)
    slide.locator("input").press_sequentially("7 billion")
    for key in ["ArrowLeft", "Enter"]:
        page.keyboard.press(key)
    assert "Not yet" in slide.locator(".ffn-reply").inner_text()
    assert place(page) == before

    slide = go_to("[data-does=train]")
    slide.get_by_role("button", name="Train").click()
    slide.locator("[data-figure=steps]", has_not_text="–").get_by_text(
        "0", exact=True
    ).wait_for(state="detached")

    page.evaluate("Reveal.slide(1)")
    with page.expect_popup() as speaker:
        page.keyboard.press("s")
    speaker.value.locator(".speaker-controls-notes", has_text=plan[0][1]).wait_for()


def test_a_handout_has_the_questions_and_figures_and_no_notes(visit):
    path, plan = deck(0)
    page = visit(path, **PROJECTOR).page
    page.locator(".reveal.ready").wait_for()
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    printed = "".join("".join(sheet.extract_text() for sheet in sheets).split())
    for words in page.locator(".slide-ask > p, .ffn-readout").all_text_contents():
        assert "".join(words.split())[:15] in printed.replace("ﬁ", "fi").replace(
            "ﬀ", "ff"
        )
    assert "".join(plan[0][1].split())[:30] not in printed
    assert len(sheets) <= len(plan)
