"""What a chapter of the core promises its reader."""

import pytest

from tests.book.helpers import CORE, HTML
from tests.book.main_line import LIMIT, article, words_by_section

pytestmark = [pytest.mark.usefixtures("built"), pytest.mark.parametrize("name", CORE)]


def test_the_main_line_is_short(name):
    counts = words_by_section(name)
    assert article(name).select("#take-aways") and sum(counts.values()) <= LIMIT, counts


def test_questions_are_spread_through_it_and_one_looks_back(name):
    questions = article(name).select(".ffn-question")
    assert len(questions) >= 5
    assert len({each.find_parent("section")["id"] for each in questions}) >= 4
    recalls = [each for each in questions if each.strong.text.startswith("Recall")]
    assert recalls or name == CORE[0]


def test_it_loads_no_plotly(name):
    """Starting plotly blocks a slow device for seconds."""
    assert "plotly-subset" not in (HTML / "book" / f"{name}.html").read_text("utf-8")
