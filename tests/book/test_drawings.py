"""A drawing, as a reader meets it on the built page."""

from xml.etree import ElementTree

import pytest

from tests.book.helpers import HTML, PHONE

pytestmark = pytest.mark.usefixtures("built")
FRONT = HTML / "book" / "index.html"


def answer(explorer):
    return explorer.locator("[data-name=y] text").all_text_contents()[1:]


def test_it_shows_without_a_script(visit):
    explorer = visit(FRONT, java_script_enabled=False).page.locator(
        "#explore-first_look"
    )
    assert explorer.locator(".ffn-drawing").is_visible()
    assert answer(explorer) == ["5", "−2"]


def test_a_link_opens_on_its_numbers_and_saves_them_in_dark_ink(visit):
    opened = visit(FRONT, "?top_k=1#explore-first_look", **PHONE)
    explorer = opened.explorer("first_look")
    assert answer(explorer) == ["3", "0"]
    assert "sum is (3, 0)" in explorer.get_by_role("img").get_attribute("aria-label")
    assert opened.page.locator("#ffn-plotly").count() == 0
    with opened.page.expect_download() as download:
        explorer.get_by_text("Save as SVG").click()
    picture = ElementTree.parse(download.value.path()).find("{*}svg")
    assert picture.get("color") == "#222222"
    assert list(picture.find(".//*[@data-name='y']").itertext())[1:] == ["3", "0"]
    assert opened.problems == []


@pytest.mark.parametrize("motion", ["reduce", "no-preference"])
def test_steps_glide_unless_the_reader_asked_for_stillness(visit, motion):
    opened = visit(HTML / "book" / "dimension-flow.html", reduced_motion=motion)
    explorer = opened.explorer("one_token")
    assert answer(explorer) == []
    moving = explorer.get_by_role("button", name="Next").evaluate(
        "next => (next.click(), next.closest('figure').querySelector('svg')"
        ".getAnimations({ subtree: true }).length)"
    )
    assert bool(moving) == (motion != "reduce")
    assert "1 × 2 + 1 × 1 = 3" in explorer.locator(".ffn-readout").inner_text()
    for _ in range(2):
        explorer.get_by_role("button", name="Back").click()
    assert answer(explorer) == ["5", "−2"]
