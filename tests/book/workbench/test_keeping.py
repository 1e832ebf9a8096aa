"""Links, reloads, and the places where a scene is shown."""

import re
import shutil
import sys
from urllib.parse import urlencode, urlsplit

import pytest
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

from ffn_teach.figures import workbench
from tests.book.firefox import running
from tests.book.helpers import HTML
from tests.book.test_jupyterlab import AS_ON_COLAB, serving
from tests.book.workbench.bench import PHONE, SCENES, Bench
from tests.helpers import missing

CELL = "\nfrom ffn_teach.figures.workbench import workbench\nworkbench('index')"
HEIGHT = "(root) => root.offsetHeight"


def paint(bench, finger=False):
    bench.set("points", "none")
    expect(bench.button("Train")).to_be_disabled()
    bench.drag((-2, -2), *((-2, y / 2) for y in range(-3, 5)), finger=finger)
    bench.set("brush", "orange")
    bench.drag((2, -2), *((2, y / 2) for y in range(-3, 5)), finger=finger)


def picture(bench):
    dots = bench.root.locator(".wb-dot").evaluate_all(
        "all => all.map((d) => d.outerHTML)"
    )
    return dots, bench.root.locator(".wb-figures").inner_text(), bench.cells(1)


@pytest.mark.parametrize("finger", [False, True])
def test_a_link_carries_the_settings_and_the_painted_points(bench, finger):
    first = bench("all", **(PHONE if finger else {}))
    paint(first, finger)
    first.set("layer", "gated")
    first.press("Another seed")
    first.press("Link to this view")
    second = bench("all", urlsplit(first.page.url).query)
    assert picture(second) == picture(first)
    assert picture(second)[0][1].count("M") == 18


def test_a_reload_keeps_the_work_even_after_a_link(bench):
    work = bench("all", "d_ff=3")
    paint(work)
    work.set("d_ff", 5)
    for _ in range(3):
        work.press("One step")
    before = picture(work)
    work.page.reload()
    work.rest()
    assert picture(work) == before and work.figure("steps") == "3"

    work.page.goto(work.page.url.replace("d_ff=3", "d_ff=2"))
    work.rest()
    expect(work.rows).to_have_count(2)


@pytest.mark.parametrize(
    "kept", ["throw new Error('blocked')", "return '{\"query\": 3'"]
)
def test_blocked_or_spoilt_storage_breaks_nothing(bench, kept):
    work = bench("all")
    work.page.add_init_script(
        f"Storage.prototype.getItem = Storage.prototype.setItem = () => {{ {kept} }}"
    )
    for _ in range(2):
        work.page.reload()
        work.press("One step")
        assert work.figure("steps") == "1"


@pytest.mark.parametrize(
    "bad",
    [
        dict(d_ff=10**6, activation="<b>", depth=-1, seed="1e99", painted="abcd"),
        dict(experts="", seed=0, token="NaN_1", painted="AAA" * 601),
        dict(token="9_9"),
    ],
    ids=" ".join,
)
def test_a_bad_value_in_a_link_is_ignored_with_a_notice(bench, bad):
    opened = bench("all", urlencode({"layer": "gated"} | bad))
    named = opened.root.locator(".wb-notice").inner_text().split("ignored: ")[1]
    assert set(re.findall(r"\w+", named)) == bad.keys()
    assert opened.figure("parameters") == "66"  # eight gated units


def test_copy_as_pytorch_copies_what_it_shows(bench):
    work = bench("all", "experts=4", permissions=["clipboard-read", "clipboard-write"])
    work.press("Copy as PyTorch")
    expect(work.button("Script copied")).to_be_visible()
    shown = work.root.get_by_label("The PyTorch script").input_value()
    assert work.page.evaluate("navigator.clipboard.readText()") == shown
    assert "ft.MoELayer(2, 8, 4" in shown


@pytest.mark.parametrize("scene", SCENES)
def test_a_scene_is_light_and_has_its_size_before_any_script(bench, scene):
    parts = [workbench.script(), workbench.style(), workbench.markup(scene)]
    assert sum(len(part.encode()) for part in parts) < 100_000
    live = bench(scene, **PHONE)
    still = live.page.context.browser.new_page(java_script_enabled=False, **PHONE)
    with still:
        still.goto(live.page.url)
        notice = still.locator("noscript p").bounding_box()["height"]
        height = still.locator("figure").bounding_box()["height"] - notice
    assert live.root.evaluate(HEIGHT) == pytest.approx(height, abs=2)


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("scene", SCENES)
def test_each_scene_is_on_its_page_and_prints_unvisited(visit, scene):
    path = HTML / "book" / f"{'workbench' if scene == 'all' else scene}.html"
    assert len(re.findall(r"/workbench\.(?:js|css)", path.read_text("utf-8"))) == 2
    opened = visit(path)
    opened.page.evaluate("dispatchEvent(new Event('beforeprint'))")
    root = opened.page.locator(f"#workbench-{scene}")
    assert root.locator(".wb-line, .wb-territory, .wb-region").count() > 0
    assert root.locator("td").last.text_content() != " "
    assert opened.problems == []


@pytest.mark.parametrize(
    "before", ["", AS_ON_COLAB], ids=["JupyterLab", "Colab's path"]
)
def test_in_a_notebook(browser, tmp_path, before):
    cells = [new_code_cell(before + CELL)]
    with (
        serving(tmp_path, cells, sys.executable, "jupyterlab") as url,
        browser.new_page(viewport={"width": 1100, "height": 1300}) as page,
    ):
        page.set_default_timeout(90_000)
        page.goto(url)
        page.get_by_text("| Idle").wait_for()
        page.locator(".cm-content").first.click()
        page.keyboard.press("Shift+Enter")
        frame = page.locator("iframe[title=Workbench]")
        front = Bench(page, "index", frame.content_frame)
        front.press("Train")
        assert front.met() == [1]
        assert frame.evaluate(HEIGHT) >= front.root.evaluate(HEIGHT)
        expect(page.get_by_text("To see it, run this cell")).to_be_hidden()
        assert page.locator(".jupyter-widgets iframe").count() == bool(before)

        page.get_by_role("menuitem", name="Settings").click()
        page.locator(".lm-Menu-itemLabel").get_by_text("Theme", exact=True).click()
        page.get_by_text("JupyterLab Dark", exact=True).click()
        html = frame.content_frame.locator("html")
        expect(html).to_have_attribute("data-theme", "dark")


@pytest.mark.extra
def test_in_firefox(tmp_path):
    train = """async () => {
        const root = document.querySelector("figure");
        const rest = async () => {
            do await new Promise(requestAnimationFrame);
            while (root.bench?.busy !== false);
        };
        await rest();
        root.querySelector("[data-does=train]").click();
        await rest();
        const { width, height } = root.querySelector(".wb-picture").getBoundingClientRect();
        return [root.querySelector(".wb-pips").innerText[0], width, height];
    }"""
    (tmp_path / "index.html").write_text(workbench.page("index"), encoding="utf-8")
    path = shutil.which("firefox") or shutil.which("firefox-esr")
    with running(path or missing("Firefox is not installed"), tmp_path) as firefox:
        firefox.goto((tmp_path / "index.html").as_uri())
        mark, width, height = firefox.call(train)
        assert mark == "✓" and width == pytest.approx(height, abs=1) and width > 300
        assert firefox.problems == []
