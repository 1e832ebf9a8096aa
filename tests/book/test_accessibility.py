"""The keyboard, the phone's drawers, and what axe-core sees on no page as it opens."""

import pytest
from playwright.sync_api import expect

from tests.book.accessibility import violations
from tests.book.helpers import GATING, HTML, PHONE, SKIP

pytestmark = pytest.mark.usefixtures("built")
# Each stop of the Tab key, and whether it shows.
WATCH_FOCUS = """() => {
    window.stops = [];
    addEventListener("keyup", () => {
        const { outlineStyle, outlineWidth } = getComputedStyle(document.activeElement);
        const ringed = outlineStyle !== "none" && parseFloat(outlineWidth) >= 2;
        stops.push([document.activeElement.cloneNode().outerHTML, ringed]);
    });
}"""


def test_axe_finds_what_is_wrong(visit):
    page = visit(HTML / "book" / "summary.html").page
    flawed = """<p id=pale style='color: #ddd'>pale</p><select></select>
        <div style='background: #333'><p id=buried>the usual ink</p></div>"""
    page.locator("article").evaluate("(a, html) => (a.innerHTML += html)", flawed)
    found = "\n".join(violations(page))
    for fault in ["color-contrast: #pale", "color-contrast: #buried", "select-name"]:
        assert fault in found


def test_search_results_pass_axe_in_both_themes(visit):
    page = visit(HTML / "search.html", "?q=Swish", reduced_motion="reduce").page
    assert page.locator("#search-results mark").count()
    for theme in ["light", "dark"]:
        page.emulate_media(color_scheme=theme)
        page.locator(f"html[data-theme={theme}]").wait_for()
        assert violations(page) == []


def test_the_focus_shows_at_every_stop(visit):
    page = visit(GATING, reduced_motion="reduce").page
    page.evaluate(SKIP, page.locator("#explore-gate_family").element_handle())
    page.evaluate(WATCH_FOCUS)
    page.locator(".primary-toggle").focus()
    while not page.evaluate(
        "document.activeElement.matches('#explore-gate_family .ffn-save, body')"
    ):
        page.keyboard.press("Tab")
    page.locator(".dropdown-download-buttons > button").press("ArrowDown")
    stops = page.evaluate("stops")
    for kind in [
        "switch",
        "Download",
        "<summary",
        "<select",
        "range",
        "download-source",
    ]:
        assert any(kind in element for element, _ in stops), kind
    assert [element for element, ringed in stops if not ringed] == []

    toggle, sidebar = (
        page.locator(".primary-toggle"),
        page.locator(".bd-sidebar-primary"),
    )
    toggle.press("Enter")
    expect(sidebar).to_be_hidden()
    expect(toggle).to_be_focused()
    page.keyboard.press("Enter")
    expect(sidebar).to_be_visible()


def test_a_phones_drawers(visit):
    opened = visit(GATING, **PHONE, reduced_motion="reduce")
    page = opened.page
    drawer, contents = page.locator("dialog[open]"), page.locator(".secondary-toggle")
    assert violations(page) == []  # the bar of buttons that only a phone shows
    contents.press("Enter")
    expect(drawer).to_be_visible()
    page.keyboard.press("Escape")
    expect(contents).to_be_focused()
    expect(page.locator("#pst-secondary-sidebar nav")).to_be_attached()

    contents.click()
    drawer.get_by_text("Take-aways").click()
    expect(drawer).to_have_count(0)
    expect(page.locator("#take-aways > h2")).to_be_in_viewport()
    expect(page.locator("#take-aways")).to_be_focused()

    page.locator(".primary-toggle").click()
    drawer.get_by_text("Glossary").click()
    page.wait_for_url("**/glossary.html")
    assert opened.problems == []
