"""The explorers and the playground in Firefox."""

import re
import shutil

import pytest

from tests.book.firefox import running
from tests.book.helpers import DATA, GATING, HTML, NOTEBOOKS
from tests.helpers import missing

HOME, END = "\ue011", "\ue010"  # WebDriver's codes for these keys
FIGURE = re.compile(r'<figure class="ffn-explore" id="([^"]*)" data-traces="([^"]*)"')
REACH = """async (id) => {
    const root = document.getElementById(id);
    root.closest(".ffn-held")?.querySelector(".ffn-cover button").click();
    root.scrollIntoView({ behavior: "instant" });
    while (!root.querySelector(".cartesianlayer g, .ffn-drawing"))
      await new Promise(requestAnimationFrame);
    root.querySelector("input, select").focus({ preventScroll: true });
}"""
STATE = f"(id) => ({DATA})(document.getElementById(id).querySelector('.ffn-plot'))"
PLAY = """() => {
    const said = () => document.getElementById("pg-summary").textContent;
    const opening = said();
    document.getElementById("pg-release").click();
    return [opening, said()];
}"""

pytestmark = pytest.mark.extra


def one_of_each_kind():
    """A page and an explorer for drawings and each trace. Chromium tries all the rest."""
    kinds = {}
    for path in [GATING, *(HTML / "book" / f"{name}.html" for name in NOTEBOOKS)]:
        for explorer, traces in FIGURE.findall(path.read_text("utf-8")):
            for kind in traces.split() or ["drawing"]:
                kinds.setdefault(kind, (path, explorer))
    assert set(kinds) == {"drawing", "bar", "heatmap", "scatter"}
    return sorted(set(kinds.values()))


@pytest.fixture
def firefox(built, tmp_path):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        missing("no Firefox: install your system's firefox-esr or firefox")
    with running(path, tmp_path) as started:
        yield started


# One test, because Firefox is slow to start.
def test_each_kind_of_explorer_draws_and_answers_the_keyboard(firefox, charts):
    firefox.goto(charts.as_uri() + "?variant=root&against=cube#explore-contest")
    firefox.call(REACH, "explore-contest")
    assert "root" in firefox.call(STATE, "explore-contest")

    for path, explorer in one_of_each_kind():
        firefox.goto(path.as_uri())
        firefox.call(REACH, explorer)
        opening = firefox.call(STATE, explorer)
        states = (
            firefox.press(key) or firefox.call(STATE, explorer) for key in [HOME, END]
        )
        assert any(state != opening for state in states), explorer

    firefox.goto((HTML / "book" / "playground.html").as_uri())
    silenced, released = firefox.call(PLAY)
    assert "90% → 19%" in silenced and "→" not in released
    assert firefox.problems == []
