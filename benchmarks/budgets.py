"""What each chapter costs a reader: time, memory, page size and redraw time."""

import os
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import nbclient
import nbformat
import transformers
from playwright.sync_api import sync_playwright

from benchmarks.report import table
from ffn_teach import probes
from ffn_teach.display.environment import BUILD_VARIABLE
from ffn_teach.fast import race
from ffn_teach.lab import load_subject, pick_device, reference_text
from ffn_teach.lab.report import hardware

ROOT = Path(__file__).parents[1]
PEAK = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
# For each explorer, the median time from a control's event to a laid-out figure.
REDRAW = """() => [...document.querySelectorAll(".ffn-explore")].map((root) => {
    const times = [];
    for (const control of root.querySelectorAll("input, select"))
        for (const value of [0, 1, 0, 1, 0]) {
            control.value = value;
            const start = performance.now();
            control.dispatchEvent(new Event("input", {bubbles: true}));
            root.getBoundingClientRect();
            times.push(performance.now() - start);
        }
    return times.sort((a, b) => a - b)[times.length >> 1];
})"""


def run_alone(path: Path) -> tuple[float, float]:
    """Seconds, from the kernel's start, and its peak memory in GB, as Linux counts it."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(PEAK))
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = nbclient.execute(notebook, folder, timeout=600)
    return time.perf_counter() - start, int(done.cells[-1].outputs[0].text) * 1024 / 1e9


def chapters() -> None:
    os.environ[BUILD_VARIABLE] = "1"  # compute every state of every explorer
    costs = {path.stem: run_alone(path) for path in sorted(ROOT.glob("book/*.ipynb"))}
    rows: list[list[Any]] = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium")
        ).new_page()
        for name, cost in costs.items():
            html = ROOT / "_build" / "html" / "book" / f"{name}.html"
            page.goto(html.as_uri())
            for plot in page.locator(
                ".ffn-plot"
            ).all():  # each is drawn when it is near
                plot.evaluate("plot => plot.scrollIntoView({ behavior: 'instant' })")
                plot.locator(".main-svg, .ffn-drawing").first.wait_for(state="attached")
            redraws = page.evaluate(REDRAW)
            size = html.stat().st_size / 1e6
            rows.append([name, len(redraws), *cost, size, max(redraws, default=0)])
    header = [
        "notebook",
        "explorers",
        "seconds",
        "peak GB",
        "page MB",
        "slowest redraw, ms",
    ]
    shown = (
        [n, e, f"{s:.0f}", f"{g:.2f}", f"{m:.2f}", f"{r:.0f}"]
        for n, e, s, g, m, r in rows
    )
    table("Chapters", header, shown)
    print(f"\n- Mean seconds: {statistics.mean(row[2] for row in rows):.0f}")


def streaming() -> None:
    subject = load_subject("openai-community/gpt2", reference_text())
    stats = partial(probes.activation_stats, subject.model, sites=subject.sites)
    runners = {
        f"{n} × the text": partial(stats, [*subject.batches] * n) for n in [1, 10]
    }
    times = race(runners, rounds=3)
    rows = [[n, times[n], f"{probes.peak_bytes(runners[n]):,}"] for n in runners]
    table("Activation statistics on GPT-2", ["input", "time", "peak bytes"], rows)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(f"{hardware(pick_device())}, {os.cpu_count()} cores")
    chapters()
    streaming()
