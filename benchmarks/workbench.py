"""The workbench's speed: a step against PyTorch's, its longest tasks, and its weight."""

import argparse
import json
import math
import re
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import torch
from playwright.sync_api import Browser, Page, sync_playwright
from torch.nn import functional as F

from benchmarks.pages import ROOT, SETTLE, SLOWDOWN, WATCH, blocking
from benchmarks.report import table
from ffn_teach import PositionwiseFeedForward
from ffn_teach.figures import workbench
from ffn_teach.lab import pick_device
from ffn_teach.lab.report import hardware

SCENES = workbench.scenes()
SETTINGS = SCENES["all"]["settings"] | {"d_ff": 32, "optimiser": "sgd"}
# Microseconds a step, on one batch.
STEPS = """([settings, steps]) => {
    const { Run, finish } = ffnWorkbench.training;
    const run = new Run(settings), batch = run.batchOf(ffnWorkbench.points.shape("ring"));
    const start = performance.now();
    for (let step = 0; step < steps; step++) finish(run.step(batch));
    return (1000 * (performance.now() - start)) / steps;
}"""
WIDEST = dict(layer="gated", activation="gelu", d_ff=32, top_k=8)
MIXED = WIDEST | dict(experts=8, chosen=4, balancing="loss")
LARGEST = {
    "most lines": WIDEST,
    "most experts": MIXED,
    "largest of all": MIXED | dict(depth=12, wiring="pre"),
}
FIGURE = re.compile(r'<figure class="ffn-workbench.*?</figure>', re.DOTALL)
ASSETS = re.compile(r"<(link|script)[^>]*/workbench\.(css|js)[^>]*>(</script>)?")


def torch_steps(steps: int) -> float:
    layer = PositionwiseFeedForward(2, 32, dropout=0.0)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.03)
    x, labels = torch.randn(64, 2), torch.randint(2, (64,))
    start = time.perf_counter()
    for _ in range(steps):
        optimiser.zero_grad()
        F.cross_entropy(layer(x), labels).backward()
        optimiser.step()
    return 1e6 * (time.perf_counter() - start) / steps


def one_step(browser: Browser, rounds: int) -> None:
    torch.set_num_threads(1)  # at this size, more threads only slow it
    with browser.new_page() as page:
        page.add_script_tag(content=workbench.script(workbench.ENGINE))
        pairs = [
            (torch_steps(200), page.evaluate(STEPS, [SETTINGS, 1000]))
            for _ in range(1 + 3 * rounds)
        ][1:]
    theirs, ours = (statistics.median(each) for each in zip(*pairs, strict=True))
    table(
        "One SGD step of 32 ReLU units on 64 points",
        ["eager PyTorch, µs", "the workbench, µs", "times as fast"],
        [[f"{theirs:.0f}", f"{ours:.1f}", f"{theirs / ours:.1f}"]],
    )


@contextmanager
def slowed(browser: Browser, site: Path) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.goto(site.as_uri())  # the page then opens in this slowed process
        session = context.new_cdp_session(page)
        session.send("Emulation.setCPUThrottlingRate", {"rate": SLOWDOWN})
        yield page


@contextmanager
def longest_task(browser: Browser, page: Page, row: list[str]) -> Iterator[None]:
    """Add to the row the longest that the page's thread ran without a break."""
    browser.start_tracing(
        page=page, categories=["disabled-by-default-devtools.timeline"]
    )
    yield
    events = json.loads(browser.stop_tracing())["traceEvents"]
    named = (e for e in events if e.get("args", {}).get("name") == "CrRendererMain")
    threads = {(each["pid"], each["tid"]) for each in named}
    tasks = [
        e for e in events if e["name"] == "RunTask" and (e["pid"], e["tid"]) in threads
    ]
    clock, cpu = (max(t.get(key, 0) for t in tasks) / 1000 for key in ["dur", "tdur"])
    row.append(f"{clock:.0f} ({cpu:.0f})")


def play(browser: Browser, site: Path, scene: str, settings: dict) -> list[str]:
    """Train for three seconds, then drag a line if there is one, and else the token."""
    row: list[str] = []
    name = "workbench" if scene == "all" else scene
    with slowed(browser, site) as page:
        page.add_init_script(WATCH)
        page.goto(
            f"{site.as_uri()}/{name}.html?{urlencode(settings)}#workbench-{scene}"
        )
        root = page.locator(".ffn-workbench")
        root.locator(".wb-plane").first.scroll_into_view_if_needed()
        root.locator(".wb-token").wait_for()
        page.evaluate(SETTLE)
        if SCENES[scene]["round"]:
            with longest_task(browser, page, row):
                root.locator("[data-does=train]").dispatch_event("click")
                page.wait_for_timeout(3000)
        else:
            row.append("")
        root.locator(".wb-token, .wb-number").first.hover(force=True)
        box = root.locator(".wb-plane").first.bounding_box()
        assert box
        with longest_task(browser, page, row):
            page.mouse.down()
            for turn in range(30):
                across, down = (0.5 + 0.3 * f(turn / 5) for f in [math.cos, math.sin])
                page.mouse.move(
                    box["x"] + across * box["width"], box["y"] + down * box["height"]
                )
            page.mouse.up()
            page.wait_for_timeout(1000)
    return row


def opening(browser: Browser, site: Path, html: str) -> tuple[float, float]:
    """The milliseconds until the front page has loaded, and its blocking time."""
    address = (site / "index.html").as_uri()
    with slowed(browser, site) as page:
        page.add_init_script(WATCH)
        kind = "text/html; charset=utf-8"
        page.route(address, lambda route: route.fulfill(body=html, content_type=kind))
        page.goto(address)
        blocked = blocking(page.evaluate(SETTLE))
        loaded = "performance.getEntriesByType('navigation')[0].loadEventStart"
        return page.evaluate(loaded), blocked


def weight(browser: Browser, site: Path, rounds: int) -> None:
    whole = (site / "index.html").read_text(encoding="utf-8")
    pages = {"with it": whole, "without it": ASSETS.sub("", FIGURE.sub("", whole))}
    times = [
        {name: opening(browser, site, html) for name, html in pages.items()}
        for _ in range(rounds)
    ]
    rows = (
        [name, *(f"{statistics.median(t[name][n] for t in times):.0f}" for n in [0, 1])]
        for name in pages
    )
    table("Opening the front page", ["", "loaded, ms", "blocking, ms"], rows)
    parts = [workbench.script(), workbench.style(), workbench.markup("all")]
    sizes = [len(part.encode()) for part in parts]
    table(
        "Bytes added to a page, uncompressed",
        ["script", "style", "the largest scene", "all"],
        [[f"{size:,}" for size in [*sizes, sum(sizes)]]],
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.workbench", None, __doc__)
    parser.add_argument(
        "scenes", nargs="*", help="such as gating; default: every scene"
    )
    parser.add_argument("--site", type=Path, default=ROOT / "_build" / "html")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    site, scenes = options.site.resolve() / "book", options.scenes or list(SCENES)
    if not (site / "workbench.html").exists():
        parser.error(f"{options.site} holds no workbench: run make book")
    if unknown := set(scenes) - set(SCENES):
        parser.error(f"there is no scene {unknown.pop()}: choose from {list(SCENES)}")
    if options.rounds < 1:
        parser.error(f"--rounds must be 1 or more, got {options.rounds}")
    cases: list[tuple[str, str, dict]] = [(scene, scene, {}) for scene in scenes]
    if "all" in scenes:
        cases += [(name, "all", settings) for name, settings in LARGEST.items()]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"{hardware(pick_device('cpu'))}, Chromium {browser.version}.")
        one_step(browser, options.rounds)
        table(
            f"The longest task in ms (and its CPU time), slowed {SLOWDOWN} times",
            ["scene", "training", "dragging"],
            ([name, *play(browser, site, scene, own)] for name, scene, own in cases),
        )
        weight(browser, site, options.rounds)


if __name__ == "__main__":
    main()
