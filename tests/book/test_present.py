"""An explorer on a projector. test_pages.py checks that every one fits."""

import pytest
from playwright.sync_api import expect

from tests.book.helpers import HTML

pytestmark = pytest.mark.usefixtures("built")
FIRST = HTML / "book" / "dimension-flow.html"


def test_a_clicker_walks_the_steps_and_escape_leaves(visit):
    opened = visit(FIRST, reduced_motion="reduce")
    page, explorer = opened.page, opened.explorer("one_token")
    button = explorer.get_by_role("button", name="Present")
    button.focus()
    place = explorer.bounding_box()
    button.press("Enter")
    expect(page.locator(":fullscreen")).to_have_id("explore-one_token")
    for key, step in [("PageDown", "2"), ("ArrowRight", "3"), ("PageUp", "2")]:
        page.keyboard.press(key)
        expect(explorer.locator(".ffn-value")).to_have_text(step)
    explorer.get_by_role("slider").press("ArrowRight")
    expect(explorer.locator(".ffn-value")).to_have_text("3")
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
    expect(page.locator(":fullscreen, [inert]")).to_have_count(0)
    assert explorer.bounding_box() == place and opened.problems == []


def test_a_chart_grows_with_its_text_where_there_is_no_full_screen(visit, charts):
    opened = visit(charts)
    page, explorer = opened.page, opened.explorer("contest")
    page.evaluate("delete Element.prototype.requestFullscreen")
    title = "root => root.querySelector('.xtitle').getBoundingClientRect().height"
    small = explorer.evaluate(title)
    explorer.get_by_role("button", name="Present").click()
    grown = f"root => ({title})(root) > {1.3 * small}"
    page.wait_for_function(grown, arg=explorer.element_handle())
    expect(explorer.locator(".main-svg").first).to_be_in_viewport(ratio=0.99)
    explorer.get_by_role("button", name="Leave").click()
    back = f"root => ({title})(root) === {small}"
    page.wait_for_function(back, arg=explorer.element_handle())
