"""Do what each suggestion says, and check what it and the page's text promise."""

import re
from urllib.parse import parse_qsl, urlsplit

from ffn_playground import suggestions

from ffn_teach.experiments import load
from tests.book.helpers import CORE, read_notebook
from tests.book.playground.panel import PAGE, chances, text_of
from tests.book.playground.reference import logits_of, model_of
from tests.helpers import ROOT

PROSE = (ROOT / "book" / "playground.md").read_text(encoding="utf-8")


def losses(page):
    return [float(text_of(page, f"loss-{side}")) for side in ["before", "after"]]


def written(page, side="after"):
    return text_of(page, f"written-{side} b")


def silence_a_unit(page):
    assert written(page, "before").startswith("urn") and written(page).startswith(
        "rieve"
    )
    said = "from {}% to {}%".format(*chances(page)["u"])
    page.get_by_role("button", name="Release").click()
    assert written(page).startswith("urn")
    return [said, f"unit of {sum(map(len, load('playground').runs[0]['units']))}"]


def raise_a_unit(page):
    assert set(written(page)) == {"-"} and "--" not in written(page, "before")
    assert page.locator("#pg-unit-pushes .pg-token").first.text_content() == "-"
    endings = page.locator("#pg-unit-reads .pg-token").all_text_contents()
    assert all(ending.count("-") >= 3 for ending in endings)
    assert float(text_of(page, "unit-peak").split()[0]) < 20 / 3
    page.get_by_label("Hold it at").fill("2")
    assert "-" * 3 not in written(page) and " the" in written(page)
    return [text_of(page, "unit-name")]


def keep_a_few_units(page):
    before, after = losses(page)
    assert before == after
    page.get_by_label("Units kept, in").fill("2")
    assert text_of(page, "keep-words") == "top 4"
    assert written(page, "before").startswith("sed") and written(page)[0] != "s"
    assert losses(page)[1] > 1.5 * before
    page.get_by_role("button", name="Undo all").click()
    for layer in "012":
        page.locator("#pg-layers").get_by_label(layer).check()
        assert int(text_of(page, "active").split()[0]) < 64
    return [f"stays at {before:.2f}"]


def turn_off_an_ffn(page):
    before, after = losses(page)
    assert not written(page).startswith("sed")
    for layer in "12":
        page.locator("#pg-off").uncheck()
        page.locator("#pg-layers").get_by_label(layer).check()
        page.locator("#pg-off").check()
        assert before < losses(page)[1] < after - 1
    return [f"from {before:.2f} to {after:.2f}"]


def shut_a_gate(page):
    def numbers():
        found = re.findall(r"-?\d+\.\d+", text_of(page, "unit-value").replace("−", "-"))
        return map(float, found)

    gate, content, value = numbers()
    assert gate > 1 and abs(value) > 3
    page.get_by_role("radio", name=re.compile("^e, activation")).check()
    shut, same, little = numbers()
    assert abs(shut) < 0.05 and abs(same - content) < 0.3 and abs(little) <= 0.1
    return [f"up branch of −{-content}"]


def router(page):
    """Each expert's probability as a percentage, and its weight or None."""
    cells = [(text_of(page, f"p{n}"), text_of(page, f"w{n}")) for n in range(8)]
    return [(int(p.strip("<>%")), float(w[1:]) if w else None) for p, w in cells]


def turn_off_an_expert(page):
    first, second, third, *_ = sorted(router(page), key=lambda e: (-e[0], e[1] is None))
    assert first[1] is None and second[1] and third[1]
    wanted = router(page).index(first)
    return [f"wants expert {wanted}", "from {}% to {}%".format(*chances(page)["u"])]


def use_every_expert(page):
    weights = sorted(weight for _, weight in router(page))
    before, after = losses(page)
    assert before == after and sum(weights[:6]) < 0.1
    page.get_by_label("Experts chosen, in").fill("1")
    assert abs(losses(page)[1] - before) < 0.03
    return [f"stays at {before:.2f}"]


def test_each_suggestion_does_what_its_note_says(built, visit):
    opened = visit(PAGE)
    page = opened.page
    said = page.locator(".pg-note p:visible").all_text_contents
    for suggestion in suggestions():
        title, note, advice = (suggestion[key] for key in ["title", "note", "advice"])
        page.get_by_role("button", name=title).click()
        assert said() == [note, advice]
        for measured in globals()[title.lower().replace(" ", "_")](page):
            assert measured in note
        assert said()[-1] == advice  # it stays while it is being followed
    assert opened.problems == []


def test_the_books_links_open_the_views_that_they_name(built, visit):
    sources = {
        name: "".join(c.source for c in read_notebook(name).cells) for name in CORE
    }
    sources["teaching"] = (ROOT / "book" / "teaching.md").read_text(encoding="utf-8")
    titles = {suggestion["title"] for suggestion in suggestions()}
    page = visit(PAGE).page
    for name, source in sources.items():
        links = re.findall(r'href="playground.md#([^"#]+)[^>]*>([^<]+)', source)
        assert links and (name != "teaching" or "(playground.md)" not in source), name
        for query, words in links:
            query = query.replace("&amp;", "&")
            page.goto(f"{PAGE.as_uri()}?{query}")
            shown = urlsplit(page.locator("#pg-link").get_attribute("href")).query
            assert set(parse_qsl(query)) <= set(parse_qsl(shown)), name
            if words in titles:
                pressed = page.locator("#pg-tries [aria-pressed=true]")
                assert pressed.all_inner_texts() == [words]


def test_the_pages_numbers_are_the_recordings():
    recording = load("playground")
    for run in recording.runs:
        cells = rf"\| {run['ffn_parameters']:,} \| {run['loss']:.2f} \|"
        assert re.search(rf"\| {run['variant']} \| .* {cells}", PROSE)
        assert abs(run["loss"] - run["unrounded_loss"]) < 0.001
        assert f"gives {run['baseline']:.2f}" in PROSE
    assert f"{recording.settings['training']['steps']:,} steps" in PROSE
    assert f"{recording.settings['endings']['at_least']} times" in PROSE


def test_most_single_units_can_be_silenced_with_little_effect():
    u = model_of("ReLU").vocabulary.index("u")

    def chance(*held):
        return logits_of("ReLU", "The function ret", {"held": held})[-1].softmax(-1)[u]

    usual, units = chance(), range(0, 256, 32)
    moves = [abs(chance([layer, n, 0]) - usual) for layer in range(3) for n in units]
    assert sum(move < 0.02 for move in moves) > 0.8 * len(moves)


def test_the_pages_code_prints_what_it_says(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PROSE, re.DOTALL)
    exec(code, {})
    assert code.endswith(f"# {capsys.readouterr().out}")
