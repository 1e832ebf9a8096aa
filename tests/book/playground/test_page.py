"""The built playground, as a reader uses it: from a folder, with no network."""

import re
from urllib.parse import urlencode

import pytest
import torch
from playwright.sync_api import expect

from tests.book.accessibility import violations
from tests.book.helpers import HTML
from tests.book.playground.panel import PAGE, chances, text_of
from tests.book.playground.reference import logits_of, model_of

pytestmark = pytest.mark.usefixtures("built")
TEXT = "The function ret"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
LEFT = "This view is now your own. Press “Silence a unit” to go back."
BUSY = {"text": TEXT * 6, "hold": "0:3:9", "close": "0:1", "keep": 4, "off": 2}
SIZE = """(e) => [e.getBBox().width, e.getBBox().height].map((n) => n * e.getCTM().a)"""


@pytest.fixture
def play(visit):
    """Open a view. Afterwards, nothing may have thrown or asked the network."""
    visits = []

    def open_view(options=None, **view):
        query = urlencode({"text": TEXT} | view, doseq=True)
        visits.append(visit(PAGE, f"?{query}#pg", **options or {}))
        return visits[-1].page

    yield open_view
    assert [problem for each in visits for problem in each.problems] == []


def assert_shows(page, variant, changes, text=TEXT):
    """Both columns of the table are PyTorch's, to the percent."""
    vocabulary, shown = model_of(variant).vocabulary, chances(page)
    for column, its in enumerate([{}, changes]):
        wanted = logits_of(variant, text, its)[-1].softmax(dim=-1)
        assert vocabulary[wanted.argmax()] in shown
        for character, percents in shown.items():
            share = wanted[vocabulary.index(character)].item()
            assert percents[column] == pytest.approx(100 * share, abs=0.51)


def test_every_control_of_a_dense_model_does_what_pytorch_does(play):
    page = play(unit=71)
    assert_shows(page, "ReLU", {})
    page.get_by_role("button", name="Silence", exact=True).click()
    assert_shows(page, "ReLU", {"held": [[0, 71, 0]]})
    page.get_by_label("Hold it at").fill("20")
    assert_shows(page, "ReLU", {"held": [[0, 71, 20]]})
    assert text_of(page, "written-after") != text_of(page, "written-before")
    page.get_by_role("button", name="Release").click()
    assert text_of(page, "written-after") == text_of(page, "written-before")

    page.get_by_label("Units kept, in").fill("1")
    page.locator("#pg-layers").get_by_label("1").check()
    page.locator("#pg-off").check()
    assert_shows(page, "ReLU", {"keep": 2, "off": [1]})
    assert text_of(page, "active").startswith("2 of 256")
    assert text_of(page, "share") == "0.00"
    page.get_by_role("radio", name="SwiGLU").check()
    assert_shows(page, "SwiGLU", {"keep": 2, "off": [1]})
    page.get_by_role("button", name="Undo: Top 2").click()
    assert_shows(page, "SwiGLU", {"off": [1]})
    page.get_by_role("button", name="Undo all").click()
    page.locator("#pg-characters input").nth(6).check()
    assert_shows(page, "SwiGLU", {}, TEXT[:7])


def test_the_routers_controls_do_what_pytorch_does(play):
    page = play(model="MoE")
    picked = page.locator(".pg-picked input")
    first = int(picked.first.get_attribute("value"))
    page.get_by_label(f"E{first} is on").uncheck()
    assert_shows(page, "MoE", {"closed": [[0, first]]})
    assert picked.count() == 2 and page.locator(".pg-picked :checked").count() == 2
    page.get_by_label("Experts chosen").fill("8")
    assert_shows(page, "MoE", {"closed": [[0, first]], "topK": 8})
    assert picked.count() == 7
    page.get_by_role("radio", name="ReLU").check()  # which has no experts
    assert text_of(page, "changes").startswith("None")


def test_drawing_again_moves_both_continuations_together(play):
    page = play()
    first = text_of(page, "written-before")
    page.get_by_role("button", name="Draw again").click()
    assert first != text_of(page, "written-before") == text_of(page, "written-after")
    page.get_by_label("Take the likeliest").check()
    wanted = model_of("ReLU").generate(TEXT, 48, temperature=0)[len(TEXT) :]
    assert text_of(page, "written-before").endswith(wanted.replace("\n", "↵"))


def test_typed_markup_stays_text(play):
    typed = '<img src=x onerror="window.hit=1"></script><b>&amp; \\(x\\) {{7*7}}'
    for page in [play(text=typed), play()]:
        if page.get_by_label("Your text", exact=True).input_value() != typed:
            page.get_by_label("Your text", exact=True).fill(typed)
        assert text_of(page, "characters") == typed.replace(" ", "␣")
        page.locator("#pg-characters input").nth(typed.index("&")).check()
        assert text_of(page, "so-far") == "…/script><b>&"
        assert page.locator("#pg :is(img, script, mjx-container)").count() == 0
        assert page.evaluate("window.hit") is None


def test_text_that_the_model_cannot_read_gets_a_plain_message(play):
    page = play()
    long = "It is long. " * 10_000 + "The end"
    cases = [
        ("a cafe\u0301", "a caf", "The model never saw “é”, so it skips it."),
        ("a\tb🙂\u200b", "ab", "never saw a tab, “🙂”, U+200B, so it skips them."),
        ("前馈网络是什么", "", "“是” and 2 more, so it skips them. Type some English"),
        ("", "", "Type some English"),
        (
            long,
            long[-100:],
            "120,007 characters, and the model reads only the last 100",
        ),
        ("\ufeffone\r\ntwo", "one\ntwo", ""),
        ("x", "x", ""),
    ]
    for typed, read, message in cases:
        page.get_by_label("Your text", exact=True).fill(typed)
        said = text_of(page, "message")
        assert message in said and bool(message) == bool(said)
        assert page.locator("#pg-chances").is_visible() == bool(read)
        assert "NaN" not in page.locator("#pg").inner_html()
        if read:
            assert_shows(page, "ReLU", {}, read)


def test_it_works_by_keyboard_alone(play):
    page = play(model="MoE", unit=0)
    ring = """() => [document.activeElement, document.activeElement.nextElementSibling]
        .some((e) => e && e.checkVisibility({opacityProperty: true})
            && getComputedStyle(e).outlineStyle !== "none")"""

    def tab_to(selector, *keys):
        for _ in range(20):
            page.keyboard.press("Tab")
            assert page.evaluate(ring)
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return [page.keyboard.press(key) for key in keys]
        pytest.fail(f"Tab never reached {selector}")

    page.locator("#pg-tries button").last.focus()
    tab_to("[name=pg-layer]", "ArrowRight")
    tab_to("#pg-text", "Control+End", "u", "r")
    tab_to("[name=pg-at]", "ArrowLeft")
    tab_to("#pg-experts input", "Space")
    tab_to("#pg-top-k", "ArrowRight")
    tab_to("#pg-hidden", "Home", "ArrowLeft", "ArrowDown", "ArrowRight")
    tab_to("#pg-silence", "Enter")
    tab_to("#pg-keep", "Home")
    changes = {"closed": [[1, 0]], "topK": 3, "held": [[1, 17, 0]], "keep": 1}
    assert_shows(page, "MoE", changes, TEXT + "u")
    tab_to("#pg-off", "Space")
    tab_to("#pg-changes button", "Enter")
    assert page.locator("#pg-changes button").count() == 4
    page.keyboard.press("Enter")  # the focus went to Undo all, and was not dropped
    assert_shows(page, "MoE", {}, TEXT + "u")


@pytest.mark.parametrize("variant", ["ReLU", "SwiGLU", "MoE"])
def test_on_a_phone_it_fits_and_keeps_the_prediction_in_sight(play, variant):
    page = play(PHONE, model=variant, **BUSY)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    spilling = """(root) => [...root.querySelectorAll("button, input, svg, td, dd")]
        .filter((e) => e.getBoundingClientRect().right > root.getBoundingClientRect().right)
        .length"""
    assert page.locator("#pg").evaluate(spilling) == 0
    # A number is printed in the middle of its tile. A finger may land 11 px from that.
    page.get_by_role("button", name="Undo all").click()
    number = page.locator("#pg-hidden .pg-number").nth(3)
    value, units = number.text_content(), set()
    for aside in [-11, 11]:
        number.evaluate(
            "(e) => e.scrollIntoView({block: 'center', behavior: 'instant'})"
        )
        box = number.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.touchscreen.tap(x + aside, y + aside)
        assert text_of(page, "unit-value").endswith(value)
        units.add(text_of(page, "unit-name"))
    assert len(units) == 1
    assert min(page.locator("#pg-hidden .pg-chosen").evaluate(SIZE)) >= 24
    page.get_by_role("button", name="Silence", exact=True).click()
    summary = page.locator("#pg-summary").bounding_box()
    assert summary["height"] > 30 and summary["y"] + summary["height"] <= 741
    assert re.match(r"Next: . \S+% → \S+%", text_of(page, "summary"))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_nothing_in_any_model(play, theme):
    page = play({"color_scheme": theme})
    assert page.evaluate("document.documentElement.dataset.theme") == theme
    for title in ["Raise a unit", "Shut a gate", "Turn off an expert"]:
        page.get_by_role("button", name=title).click()
        if "expert" in title:
            page.get_by_label("Your text", exact=True).fill("a café")
        assert violations(page) == []


def test_a_dark_page_prints_its_view_dark_on_white_with_nothing_to_press(play):
    page = play({"color_scheme": "dark"}, model="MoE", hold="0:3:9")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, within its margins
    style = "(e) => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
    panel = page.locator("#pg")
    assert panel.evaluate(style) == ["rgb(34, 34, 34)", "rgb(255, 255, 255)"]
    assert panel.evaluate("(e) => e.getBoundingClientRect().right") <= 688
    assert panel.locator("button:visible").all_inner_texts() == [
        "Block 0, unit 3 held at 9 ×"
    ]
    for name in ["characters", "experts", "hidden", "chances", "written-after"]:
        assert page.locator(f"#pg-{name}").is_visible()


def test_a_link_gives_the_same_view(play, visit):
    page = play(model="MoE", layer=1, at=4, draw=3, top_k=3, **BUSY)
    page.get_by_role("button", name="Silence", exact=True).click()
    page.locator("#pg-link").click()
    again = visit(PAGE, "?" + page.url.split("?")[1]).page
    views = [each.locator(".pg-columns").inner_text() for each in [page, again]]
    assert "silenced" in views[0]
    assert views[0].splitlines()[:-1] == views[1].splitlines()[:-1]  # but for "copied"


def listed(page):
    return [
        words[:-2] for words in page.locator("#pg-changes button").all_inner_texts()
    ]


def test_work_survives_a_reload_back_and_a_link_within_the_page(visit):
    opened = visit(PAGE, "?model=MoE&text=a", reduced_motion="reduce")
    page = opened.page
    text = page.get_by_label("Your text", exact=True)
    anchor = page.locator("#how-to-read-it .headerlink")

    def share_and_go_on():
        page.locator("#pg-link").click()
        anchor.evaluate("(link) => link.click()")

    def leave_and_return():
        page.goto(page.url.split("playground.html")[0] + "playground.html?text=other")
        text.fill("other work")
        page.go_back()

    page.get_by_role("button", name="Silence", exact=True).click()
    made = listed(page)
    moves = [page.reload, share_and_go_on, page.go_back, page.reload, leave_and_return]
    for n, move in enumerate(moves):
        text.fill(f"my café {n}")
        assert page.evaluate("location.search") == ""  # no old view, and nothing typed
        move()
        expect(text).to_have_value(f"my café {n}")
        assert listed(page) == made != []
    assert opened.problems == []


def test_work_is_kept_over_leaving_by_a_link_and_can_be_put_back(either):
    opened = either(PAGE)
    page, home = opened.page, opened.page.url
    text = page.get_by_label("Your text", exact=True)
    text.fill("It is mine")
    page.locator("#pg-off").check()

    def press_two_suggestions():
        page.get_by_role("button", name="Keep a few units").click()
        page.get_by_label("Units kept, in").fill("1")
        page.get_by_role("button", name="Shut a gate").click()

    page.goto(home.replace("playground", "summary"))
    page.goto(home)
    expect(text).to_have_value("It is mine")
    for replace in [press_two_suggestions, lambda: page.goto(f"{home}?text=the+cla")]:
        replace()
        expect(text).to_have_value("the cla")
        page.reload()
        page.get_by_role("button", name="Put it back").click()
        assert_shows(page, "ReLU", {"off": [0]}, "It is mine")
        assert page.locator("#pg-dropped").inner_text() == ""
    assert opened.problems == []


def test_it_works_with_storage_blocked(play):
    page = play()
    page.add_init_script("""Storage.prototype.getItem = Storage.prototype.setItem = (name) => {
        if (name.startsWith("ffn-playground")) throw Error("blocked");
        return null;
    }""")
    page.reload()
    page.get_by_label("Your text", exact=True).fill("It is mine")
    assert_shows(page, "ReLU", {}, "It is mine")


def test_a_suggestion_can_be_pressed_on_a_searchs_highlight(visit):
    page = visit(PAGE).page
    button = page.get_by_role("button", name="Shut a gate")
    button.evaluate("(button) => (button.innerHTML = 'Shut a <mark>gate</mark>')")
    button.locator("mark").click()
    expect(page.get_by_label("Your text", exact=True)).to_have_value("the cla")


def test_the_lectures_link_keeps_its_limit_and_its_answer(play):
    page = play(text="If the exception is rai", keep=32)
    assert page.locator(".pg-note:visible").count() == 0
    page.get_by_label("Your text", exact=True).fill("From the class")
    assert listed(page) == ["Top 32 of the units kept"]


def test_fast_typing_ends_in_the_last_texts_continuation(play):
    page = play(text="The func", hold="0:71:0")
    page.get_by_label("Your text", exact=True).press("End")
    page.keyboard.type("tion ret")
    pasted = play(hold="0:71:0")
    for name in ["written-before", "written-after", "summary"]:
        assert text_of(page, name) == text_of(pasted, name)


def test_a_readers_text_starts_with_only_their_own_changes(visit):
    page = visit(PAGE).page
    text = page.get_by_label("Your text", exact=True)
    page.locator("#pg-off").check()
    text.fill("It is mine")
    assert_shows(page, "ReLU", {"off": [0]}, "It is mine")
    assert "unit 71 silenced" in page.locator("#pg-dropped").inner_text()
    assert page.locator(".pg-note p:visible").all_inner_texts() == [LEFT]
    page.get_by_role("button", name="Put it back").click()
    text.fill("It is still mine")
    assert listed(page) == ["Block 0, unit 71 silenced", "Block 0, FFN off"]

    page.get_by_role("radio", name="SwiGLU").check()
    assert listed(page) == ["Block 0, FFN off"]
    assert "dropped: Block 0, unit 71 silenced." in text_of(page, "dropped")
    page.get_by_role("button", name="Put it back").click()
    assert_shows(page, "ReLU", {"off": [0], "held": [[0, 71, 0]]}, "It is still mine")
    assert page.locator("#pg-dropped").inner_text() == ""


def test_the_note_follows_undo_and_moves_nothing(visit):
    page = visit(PAGE).page
    first = page.locator(".pg-note p:visible").first
    place = "() => document.getElementById('pg-text').offsetTop"
    note, before = first.inner_text(), page.evaluate(place)
    page.get_by_role("button", name="Undo: Block 0").click()
    assert first.inner_text() == LEFT and page.evaluate(place) == before
    page.get_by_role("button", name="Silence", exact=True).click()
    assert first.inner_text() == note != LEFT


@pytest.mark.parametrize("variant", ["ReLU", "SwiGLU"])
def test_a_units_row_shows_pytorchs_numbers(play, variant):
    model, seen = model_of(variant), []
    ffn = model.blocks[0].feed_forward.ffn
    with ffn.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        model(torch.tensor([model.vocabulary.index(c) for c in TEXT]))
    x = seen[0].flatten(end_dim=-2)[-1]
    score = ffn.w_1(x)[71].item()
    wanted = [score, max(score, 0)]
    if variant == "SwiGLU":
        gate = torch.nn.functional.silu(ffn.w_1_gate(x))[71].item()
        wanted = [gate, score, gate * score]
    texts = (
        play(model=variant, unit=71).locator("#pg-unit-row text").all_text_contents()
    )
    shown = [float(t.replace("−", "-")) for t in texts if t[-1] in "0123456789"]
    assert shown == pytest.approx(wanted, abs=0.006)


def test_what_does_not_fit_in_a_link_is_left_out(play):
    holds = ["0:256:1", "3:0:1", "0:1:NaN", "0:1:1e99", "0:1", "", "1:2:3", "1:2:4"]
    wrong = {"layer": 3, "unit": -1, "at": "x", "keep": 3, "top_k": 4, "off": 9}
    page = play(model="constructor", hold=holds, close="0:0", draw=0.5, **wrong)
    assert text_of(page, "changes") == "Block 1, unit 2 held at 4 ×"
    assert_shows(page, "ReLU", {"held": [[1, 2, 4]]})


def test_no_other_page_loads_the_weights():
    loading = [
        page.name
        for page in HTML.rglob("*.html")
        if "playground/recording.js" in page.read_text(encoding="utf-8")
    ]
    assert loading == [PAGE.name]
