"""Questions as a reader meets them. test_pages.py answers every one in the book."""

import pytest
from playwright.sync_api import expect

from tests.book.accessibility import violations
from tests.book.helpers import CORE, GATING, HTML, PHONE
from tests.book.main_line import article

pytestmark = pytest.mark.usefixtures("built")
FIRST, REVIEW = HTML / "book" / "dimension-flow.html", HTML / "book" / "review.html"
BLOCKED = """Object.defineProperty(window, "localStorage", {
    get() { throw new DOMException("blocked", "SecurityError") } })"""
PRACTICE = ".ffn-question:has(.ffn-question-foot button):has(input)"


def answer(question, *, rightly):
    """By keyboard alone."""
    right = question.locator("[data-kind]").get_attribute("data-answer")
    if question.locator("input").count():
        wrong = ", ".join(["987"] * (right.count(",") + 1))
        question.locator("input").fill(right if rightly else wrong)
        question.locator("input").press("Enter")
    else:
        place = int(right) if rightly else int(right == "0")
        question.locator(".ffn-choices button").nth(place).press("Enter")
    expect(question.get_by_role("status")).to_contain_text(
        "Right." if rightly else "Not yet."
    )


def test_a_figure_waits_for_an_answer_or_a_skip_and_moves_nothing(visit):
    page = visit(FIRST, **PHONE).page
    held = page.locator(".ffn-held")
    count, output = held.count(), held.last.element_handle()
    assert count >= 2 and held.first.inner_text().startswith("This shows the answer")
    room = output.bounding_box()["height"]
    held.last.get_by_role("button", name="Skip").press("Enter")
    assert held.count() < count and output.bounding_box()["height"] == room

    question = page.locator(".ffn-question:not([data-hold='0'])").first
    output = held.first.element_handle()
    answer(question, rightly=False)
    expect(question.locator("details[open]")).to_have_count(0)
    assert "This shows the answer" not in output.inner_text() != ""
    assert violations(page) == []


def test_the_finding_under_a_held_figure_waits_too(visit):
    page = visit(FIRST).page
    finding = page.locator(".ffn-blurred").first.element_handle()
    look = "finding => getComputedStyle(finding).filter"
    assert finding.evaluate(look).startswith("blur")
    finding.click()
    assert finding.evaluate(look) == "none"


def test_a_link_to_a_held_figure_shows_it(visit):
    page = visit(FIRST).page
    name = page.locator(".ffn-held .ffn-explore").first.get_attribute("id")
    expect(visit(FIRST, f"#{name}").page.locator(f"#{name}")).to_be_visible()
    page.evaluate(f"location.hash = '{name}'")
    expect(page.locator(f"#{name}")).to_be_visible()


def test_another_token_is_a_fresh_question(visit):
    question = visit(FIRST).page.locator(PRACTICE).first
    before = question.inner_text()
    answer(question, rightly=True)
    expect(question.locator("details[open]")).to_have_count(1)
    question.get_by_role("button", name="Another").click()
    expect(question.locator("input")).to_be_focused()
    expect(question.locator("input")).to_have_value("")
    assert question.inner_text() != before and "Right." not in question.inner_text()
    answer(question, rightly=True)


def test_the_contents_and_the_review_follow_the_answers_until_they_are_forgotten(
    either,
):
    opened = either(GATING, reduced_motion="reduce")
    page = opened.page
    mark = page.locator(".bd-docs-nav a", has_text="Gating").get_by_role("img")
    *others, last = page.locator(".ffn-question").all()
    missed = last.get_attribute("id").replace("question-", "question-gating-")
    answer(last, rightly=False)
    answer(last, rightly=True)  # the first try counts
    expect(mark).to_have_text(f"1/{len(others) + 1}")
    for question in others:
        answer(question, rightly=True)
    expect(mark).to_have_accessible_name("finished")
    page.reload()
    expect(page.locator(".ffn-held")).to_have_count(0)
    others[0].locator("summary").click()  # reading it again is no miss

    page.get_by_role("link", name="Review the core").click()
    dealt = page.locator(".ffn-question")
    expect(dealt).to_have_count(5)
    expect(dealt.first).to_have_id(missed)
    expect(page.get_by_text("Last time you missed")).to_have_count(1)
    answer(dealt.first, rightly=True)
    page.reload()
    expect(dealt.first).not_to_have_id(missed)
    expect(mark).to_have_accessible_name("finished")

    page.get_by_role("button", name="Forget my answers").click()
    expect(mark).to_have_count(0)
    assert page.evaluate("localStorage.getItem('ffn-answers')") is None
    page.get_by_role("button", name="Undo").click()
    expect(mark).to_have_accessible_name("finished")
    assert opened.problems == []


def test_the_review_deals_every_question_of_the_core_once(visit):
    page, dealt = visit(REVIEW).page, []
    more = page.get_by_role("button", name="More questions")
    while True:
        dealt += page.locator(".ffn-from a").evaluate_all(
            "links => links.map((link) => link.getAttribute('href'))"
        )
        if not more.count():
            break
        more.evaluate("button => button.click()")
    assert sorted(dealt) == sorted(
        f"{name}.html#{question['id']}"
        for name in CORE
        for question in article(name).select(".ffn-question")
    )


@pytest.mark.parametrize("trouble", [BLOCKED, "localStorage['ffn-answers'] = '{oops'"])
def test_blocked_or_spoilt_storage_breaks_nothing(visit, trouble):
    opened = visit(FIRST)
    page = opened.page
    page.add_init_script(trouble)
    page.reload()
    answer(page.locator(".ffn-question").first, rightly=True)
    expect(page.get_by_text("You have tried 1 of")).to_contain_text(
        "will not store" if trouble == BLOCKED else "stay in this browser"
    )
    page.get_by_role("switch").check()
    assert opened.problems == []


def test_with_no_script_it_is_a_question_with_a_folded_answer(visit):
    page = visit(FIRST, java_script_enabled=False).page
    question = page.locator(".ffn-question:has([data-kind=choice])").first
    assert question.locator("li:visible").count() >= 2
    assert "If you chose" not in question.inner_text()
    question.locator("summary").first.click()
    assert "If you chose" in question.inner_text()
