"""When an explorer is drawn, links to its views, and saving it."""

from urllib.parse import urljoin
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.book.helpers import DATA, HTML, PHONE

pytestmark = pytest.mark.usefixtures("built")


def expect_view(explorer, *labels):
    """In the menus, and in the plot itself."""
    expect(explorer.locator("option:checked")).to_have_text(labels)
    expect(explorer.locator(".legendtext")).to_contain_text(labels[::-1])


def test_nothing_is_drawn_until_it_is_near_and_then_nothing_moves(visit, charts):
    opened = visit(charts, **PHONE)
    page = opened.page
    page.evaluate("new Promise((done) => requestIdleCallback(() => setTimeout(done)))")
    assert page.evaluate("[typeof Plotly, typeof MathJax]") == ["undefined"] * 2
    room = page.locator("#explore-contest").bounding_box()["height"]
    assert opened.explorer("contest").bounding_box()["height"] == room


def test_only_the_traces_in_use_are_sent(visit):
    assert (HTML / "_static" / "plotly-subset.js").stat().st_size < 1_500_000
    page = visit(HTML / "book" / "summary.html").page
    assert page.locator("script[src*=plotly]").count() == 0
    page.add_script_tag(path=HTML / "_static" / "plotly-subset.js")
    traces = page.evaluate("Object.keys(startPlotly().PlotSchema.get().traces).sort()")
    assert traces == ["bar", "heatmap", "scatter"]


def test_a_link_opens_its_view_and_back_returns_to_it(either, charts):
    opened = either(charts, reduced_motion="reduce")
    page, explorer = opened.page, opened.explorer("contest")
    against = explorer.locator("[name=against]")
    variant = explorer.locator("[name=variant]")
    variant.select_option(label="root")
    explorer.get_by_text("Link to this view").click()
    link, data = page.url, explorer.locator(".ffn-plot").evaluate(DATA)

    against.select_option(label="cube")
    assert "?" not in page.url  # the address never names a view that is not shown
    page.go_back()
    expect_view(explorer, "root", "line")

    # Pasted into this tab from elsewhere on the page, which loads nothing.
    page.locator("#pst-page-toc-nav a").first.click()
    variant.select_option(label="cube")
    page.evaluate("(link) => { window.same = true; location.href = link }", link)
    expect_view(explorer, "root", "line")
    assert page.evaluate("window.same")

    # Back from another page, to a view that never had a link.
    against.select_option(label="cube")
    page.goto(urljoin(link, "../html/book/summary.html"))
    page.go_back()
    expect_view(opened.explorer("contest"), "root", "cube")

    page.goto(link)
    expect(explorer.locator(".main-svg").first).to_be_in_viewport()
    assert explorer.locator(".ffn-plot").evaluate(DATA) == data
    assert 0 <= explorer.bounding_box()["y"] < 300
    # Another explorer has a control of the same name, and must not hear this one's.
    expect(page.locator("#explore-alone option:checked")).to_have_text("cube")
    assert opened.problems == []


def test_a_stale_link_opens_on_the_default(visit, charts):
    opened = visit(charts, "?variant=gone&against=cube#explore-contest")
    expect_view(opened.page.locator("#explore-contest"), "square", "cube")
    assert opened.problems == []


def test_a_figure_saves_as_it_stands(visit, charts):
    explorer = visit(charts, **PHONE).explorer("contest")
    explorer.locator("[name=against]").select_option(label="cube")

    def saved():
        with explorer.page.expect_download() as download:
            explorer.get_by_text("Save as SVG").click()
        assert download.value.suggested_filename == "contest.svg"
        return ElementTree.parse(download.value.path())

    def series(svg):
        return svg.findall(".//{*}g[@class='scatterlayer mlayer']/{*}g")

    whole = saved()
    settings, *readout = (line.text for line in whole.findall("{*}text"))
    assert settings == "variant: square; against: cube"
    assert "".join(readout) == explorer.locator(".ffn-readout").text_content() != ""
    legend = whole.find(".//{*}text[@class='legendtext']")
    assert legend.text == "cube" and "rgb(34, 34, 34)" in legend.get("style")

    # Shown by a program that has only a wider font, no line passes the edge.
    wide = explorer.page.context.new_page()
    wide.set_content(
        ElementTree.tostring(whole.getroot(), "unicode").replace("ns0:", "")
    )
    wide.add_style_tag(
        content="text { font-family: 'DejaVu Sans', Verdana !important }"
    )
    ends = wide.locator("body > svg > text").evaluate_all(
        "lines => lines.map((line) => line.getBBox().x + line.getBBox().width)"
    )
    assert len(ends) > 3 and max(ends) <= float(whole.getroot().get("width"))
    wide.close()

    explorer.locator(".legendtoggle").first.click()
    hidden = (
        "plot => plot.data.filter((trace) => trace.visible === 'legendonly').length"
    )
    plot = explorer.locator(".ffn-plot")
    explorer.page.wait_for_function(hidden, arg=plot.element_handle())
    assert len(series(saved())) == len(series(whole)) - plot.evaluate(hidden)
