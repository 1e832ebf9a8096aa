"""The one switch for a page's set-up, figure and check code."""

import pytest
from playwright.sync_api import expect

from tests.book.accessibility import violations
from tests.book.helpers import GATING, HTML, read_notebook

pytestmark = pytest.mark.usefixtures("built")
SHOWN = """() => [...document.querySelectorAll(".cell_input")]
    .filter((cell) => cell.checkVisibility()).length"""


def test_it_shows_all_the_code_keeps_the_place_and_is_remembered(visit):
    cells = [c for c in read_notebook("gating").cells if c.cell_type == "code"]
    tags = [set(cell.metadata.get("tags", [])) for cell in cells]
    listed = [each for each in tags if not each & {"remove-input", "remove-cell"}]
    plain = [each for each in listed if not each & {"hide-input"}]
    opened = visit(GATING, "#take-aways", reduced_motion="reduce")
    page = opened.page
    switch, heading = page.get_by_role("switch"), page.locator("#take-aways > h2")
    assert page.evaluate(SHOWN) == len(plain) < len(listed)

    expect(heading).to_be_in_viewport()
    place = heading.bounding_box()["y"]
    switch.evaluate("switch_ => switch_.focus({ preventScroll: true })")
    page.keyboard.press("Space")
    assert page.evaluate(SHOWN) == len(listed)
    assert heading.bounding_box()["y"] == pytest.approx(place, abs=2)

    page.reload()
    expect(switch).to_be_checked()
    assert page.evaluate(SHOWN) == len(listed)
    switch.uncheck()
    assert page.evaluate(SHOWN) == len(plain)
    assert opened.problems == []


def test_a_link_into_hidden_code_shows_it_for_that_visit_alone(visit):
    page = visit(GATING, "#codecell0").page
    expect(page.locator(".tag_setup pre")).to_be_in_viewport()
    expect(page.get_by_role("switch")).to_be_checked()
    assert violations(page, ["color-contrast", "scrollable-region-focusable"]) == []
    page.goto((HTML / "book" / "keras.html").as_uri())
    expect(page.get_by_role("switch")).not_to_be_checked()


def test_a_page_with_no_hidden_code_has_no_switch():
    assert 'role="switch"' not in (HTML / "book" / "glossary.html").read_text("utf-8")


def test_opening_a_page_does_not_lay_out_its_folded_code(visit):
    page = visit(GATING).page
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def boxes():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(m["value"] for m in metrics if m["name"] == "LayoutObjects")

    page.wait_for_function("document.querySelector('.ffn-code pre').tabIndex === 0")
    before, tokens = boxes(), page.locator(".ffn-code pre span").count()
    page.get_by_role("switch").check()
    page.evaluate("document.body.offsetHeight")
    assert boxes() - before > tokens
