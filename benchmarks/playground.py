"""What the playground costs a reader: bytes to load, and the wait after a control moves."""

import argparse
import shutil
import statistics
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.report import table
from ffn_teach.lab import pick_device
from ffn_teach.lab.report import hardware

HTML = Path(__file__).parents[1] / "_build" / "html"
SENTENCE = (
    "An exception that no handler catches ends the program and prints a traceback"
)
# Each event's control, and the values that it takes in turn. A new first character
# leaves nothing to reuse, so "paste" reads the sentence and writes on from it twice.
EVENTS = {
    "paste a sentence": ("#pg-text", [f"1 {SENTENCE}", f"2 {SENTENCE}"]),
    "type a character": ("#pg-text", [f"{SENTENCE}.", f"{SENTENCE},"]),
    "move a slider": ("#pg-hold", ["5", "10"]),
}
# From the event to a laid-out page with the next character's chances and all the drawing,
# and then until both continuations are written too.
WAITS = """async ([selector, values, rounds]) => {
    const [control, waits] = [document.querySelector(selector), []];
    for (let round = 0; round < rounds; round++) {
        await new Promise(requestAnimationFrame);
        control.value = values[round % values.length];
        const start = performance.now();
        control.dispatchEvent(new Event("input", {bubbles: true}));
        control.getBoundingClientRect();
        const drawn = performance.now() - start;
        while (document.querySelector("#pg[data-writing]")) await new Promise((f) => setTimeout(f));
        waits.push([drawn, performance.now() - start]);
    }
    return waits;
}"""


def size(html: Path) -> None:
    files = [html / "book" / "playground.html", *html.glob("_static/playground/*")]
    rows = [[file.name, file.stat().st_size] for file in sorted(files)]
    rows.append(["all", sum(file.stat().st_size for file in files)])
    shown = ([name, f"{count:,}"] for name, count in rows)
    table("The playground's own files, uncompressed", ["file", "bytes"], shown)


def response(page: Page, html: Path, rounds: int) -> None:
    address, rows = (html / "book" / "playground.html").resolve().as_uri(), []
    for model in ["ReLU", "SwiGLU", "MoE"]:
        page.goto(f"{address}?model={model}&text=a&hold=0:0:5")
        row = [model]
        for selector, values in EVENTS.values():
            waits = page.evaluate(WAITS, [selector, values, rounds])
            drawn, written = map(statistics.median, zip(*waits, strict=True))
            row.append(f"{drawn:.0f} ({written:.0f})")
        rows.append(row)
    title = f"Median ms to respond on {len(SENTENCE)} characters (and to write on)"
    table(title, ["model", *EVENTS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.playground", None, __doc__)
    parser.add_argument("--html", type=Path, default=HTML, help="the built book")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if not (options.html / "book" / "playground.html").exists():
        parser.error(f"{options.html} holds no playground: run make book")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(
            f"{hardware(pick_device('cpu'))}, Chromium {browser.version}, "
            f"{options.rounds} rounds, with one unit held."
        )
        size(options.html)
        response(browser.new_page(), options.html, options.rounds)
