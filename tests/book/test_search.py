"""Search: its ranking, its excerpts, and where a result opens."""

import re

import pytest
from playwright.sync_api import expect
from search_index import passages

from tests.book.helpers import HTML

SEARCH = HTML / "search.html"
# A term, the page that is about it, and how far down the results that page may be.
TERMS = [
    ("SwiGLU", "gating", 1),
    ("router", "moe-routing", 1),
    ("sparsity", "sparsity", 1),
    ("residual", "gradients", 1),
    ("FLOPs", "dimension-flow", 1),
    ("capacity", "moe-training", 1),
    ("checkpointing", "backward", 1),
    ("ONNX", "beyond-one-device", 1),
    ("SVD", "fewer-parameters", 1),
    ("the balance loss", "moe-training", 1),
    ("MoELayer", "api", 1),
    ("前馈网络", "glossary", 1),
]


def ask(page, query):
    field = page.locator(".bd-search-container input")
    field.fill(query)
    with page.expect_navigation():
        field.press("Enter")
    return page.locator(".ffn-results > li")


def test_the_page_about_a_term_comes_first(built, visit):
    page = visit(SEARCH).page
    for term, chapter, rank in TERMS:
        links = ask(page, term).locator("h2 a")
        found = links.evaluate_all("all => all.map((link) => link.pathname)")
        assert any(f"/{chapter}.html" in path for path in found[:rank]), (term, found)


def test_a_definition_comes_first_under_any_of_its_names(built, visit):
    page = visit(SEARCH).page
    for query, term in [
        ("swiglu", "SwiGLU"),
        ("MLPs", "MLP"),
        ("multilayer perceptron", "MLP"),
        ("backprop", "backpropagation"),
        ("neurons", "hidden unit"),
        ("What is SwiGLU?", "SwiGLU"),
    ]:
        results = ask(page, query)
        expect(page.locator(".ffn-definition a")).to_have_text(term, ignore_case=True)
        expect(results.first.locator("h2")).to_be_visible()


def test_a_result_has_an_excerpt_and_opens_at_the_word(either):
    opened = either(SEARCH, "?q=SwiGLU")
    page = opened.page
    hit = page.locator(".ffn-results li li").first
    assert len(hit.locator("p").inner_text()) > 80 and "… …" not in hit.inner_text()
    expect(hit.locator("mark").first).to_have_text("SwiGLU")

    hit.locator("a").click()
    page.wait_for_url("**/gating.html?*")
    mark = page.locator("section:target mark:not(.ffn-code *, details *)").first
    expect(mark).to_have_text("SwiGLU")
    expect(mark).to_be_in_viewport()
    expect(page.get_by_role("switch")).not_to_be_checked()
    page.keyboard.press("Escape")
    expect(page.locator("mark")).to_have_count(0)
    assert opened.problems == []


@pytest.mark.parametrize(
    ("query", "section", "phrase"),
    [
        ("load balancing", "moe-training.html", "load.balanc"),
        ("dying ReLU", "#the-dying-relu", "dead|dying"),
    ],
)
def test_a_phrase_leads_to_its_own_section_and_is_in_view(
    built, visit, query, section, phrase
):
    page = visit(SEARCH, f"?q={query}", reduced_motion="reduce").page
    link = page.locator(".ffn-results li li a").first
    assert section in link.get_attribute("href")
    link.click()
    marks = page.locator("section:target mark:visible")
    expect(marks.filter(has_text=re.compile(phrase, re.I)).first).to_be_in_viewport()


def test_no_excerpt_can_hold_raw_latex(built):
    index = (HTML / "_static" / "search-pages.js").read_text("utf-8")
    assert "8d^2" in index and not re.search(r"\\\\(mathrm|varphi|frac)", index)


def test_a_hit_in_hidden_code_is_shown(built, visit):
    page = visit(SEARCH, "?q=find_spec").page
    page.locator(".ffn-results li li a[href*='/gating.html']").click()
    expect(page.locator(".tag_setup mark").first).to_be_in_viewport()
    expect(page.get_by_role("switch")).to_be_checked()


def test_any_query_stays_text(built, visit):
    opened = visit(SEARCH)
    for query in ["<img src=x> qqzz", "([*+\\", "gate " * 500 + "qqzz"]:
        ask(opened.page, query)
        assert f"“{query}”" in opened.page.get_by_role("status").text_content()
    assert opened.problems == []


def test_a_passage_holds_its_own_text_and_no_data():
    body = (
        '<section id="a"><h1>A<a class="headerlink">#</a></h1><p>one</p><p><strong>two</strong></p>'
        '<section id="b"><h2>B</h2><pre>code</pre><details><p>answer</p></details>'
        '<script>{"data": 1}</script><figcaption>caption</figcaption></section>'
        '<dl class="py class"><dt id="pkg.Layer">Layer(n)</dt><dd>Does it.</dd></dl></section>'
    )
    assert [list(passage.values()) for passage in passages(body)] == [
        ["a", "A", "one two", "", "two"],
        ["b", "B", "caption", "answer code", ""],
        ["pkg.Layer", "pkg.Layer", "Layer(n) Does it.", "", ""],
    ]
