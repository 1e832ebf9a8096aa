"""How long each built page keeps a slow device from responding, against the glossary."""

import argparse
import shutil
import statistics
from pathlib import Path

import yaml
from playwright.sync_api import Browser, sync_playwright

from benchmarks.report import table

ROOT = Path(__file__).parents[1]
SLOWDOWN = 4
BASELINE = "book/glossary"
SCREENS = {"laptop": (1280, 720), "phone": (390, 800)}
# Chromium reports each task over 50 ms. What it takes beyond that is its blocking time.
WATCH = """
    window.tasks = [];
    new PerformanceObserver((list) => tasks.push(...list.getEntries().map((t) => t.duration)))
        .observe({ type: "longtask" });
"""
# The tasks since the last call, once the page has had three idle moments with none.
SETTLE = """async () => {
    for (let calm = 0; calm < 3; ) {
        const seen = tasks.length;
        await new Promise((resolve) => setTimeout(() => requestIdleCallback(resolve), 40));
        calm = tasks.length === seen ? calm + 1 : 0;
    }
    return tasks.splice(0);
}"""


def blocking(tasks: list[float]) -> float:
    return sum(task - 50 for task in tasks)


def measure(browser: Browser, path: Path, screen: str, scroll: bool) -> list[float]:
    """With an empty cache: the blocking as a page opens, then for each explorer reached."""
    width, height = SCREENS[screen]
    with browser.new_context(viewport={"width": width, "height": height}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.goto(path.parent.as_uri())  # the page then opens in this slowed process
        page.add_init_script(WATCH)
        session = context.new_cdp_session(page)
        session.send("Emulation.setCPUThrottlingRate", {"rate": SLOWDOWN})
        page.goto(path.as_uri())
        times = [blocking(page.evaluate(SETTLE))]
        for plot in page.locator(".ffn-plot").all() if scroll else []:
            plot.evaluate("plot => plot.scrollIntoView({ behavior: 'instant' })")
            plot.locator(".main-svg, .ffn-drawing").first.wait_for(state="attached")
            times.append(blocking(page.evaluate(SETTLE)))
        return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pages", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="such as gating; default: every notebook"
    )
    parser.add_argument("--site", type=Path, default=ROOT / "_build" / "html")
    parser.add_argument("--screen", choices=SCREENS, default="laptop")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
    every = [toc["root"], *(c["file"] for p in toc["parts"] for c in p["chapters"])]
    notebooks = [name for name in every if (ROOT / f"{name}.ipynb").exists()]
    names = [BASELINE, *([f"book/{name}" for name in options.names] or notebooks)]
    paths = {name: options.site.resolve() / f"{name}.html" for name in names}
    if absent := [path for path in paths.values() if not path.exists()]:
        parser.error(f"there is no {absent[0]}: check the name, and run make book")
    if options.rounds < 1:
        parser.error(f"--rounds must be 1 or more, got {options.rounds}")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(
            f"Chromium {browser.version}, slowed {SLOWDOWN} times, on a {options.screen}'s "
            f"screen. Opening is the median of {options.rounds} rounds."
        )
        measure(
            browser, paths[BASELINE], options.screen, False
        )  # the browser's own start
        rounds = [
            {
                n: measure(browser, p, options.screen, turn == 0)
                for n, p in paths.items()
            }
            for turn in range(options.rounds)
        ]
    opening = {name: statistics.median(r[name][0] for r in rounds) for name in paths}
    rows = (
        [
            name.removeprefix("book/"),
            f"{opening[name]:.0f}",
            f"{opening[name] / max(opening[BASELINE], 1):.1f}",
            f"{sum(rounds[0][name][1:2]):.0f}",
            f"{max(rounds[0][name][1:], default=0):.0f}",
        ]
        for name in paths
    )
    header = [
        "page",
        "opening, ms",
        "× the glossary",
        "first explorer, ms",
        "slowest, ms",
    ]
    table("Blocking time", header, rows)


if __name__ == "__main__":
    main()
