import pytest

from ffn_teach.figures import workbench
from tests.book.workbench.bench import Bench

# As in the book, a phone lays the page out at its own width, and there is more below.
AROUND = '<meta name="viewport" content="width=device-width"><p style="height:3000px">'


@pytest.fixture
def bench(visit, tmp_path):
    """Open one scene, in a page of its own. It needs no built book."""
    visits = []

    def opened(scene, query="", **options):
        path = tmp_path / f"{scene}.html"
        path.write_text(workbench.page(scene, linked=True) + AROUND, encoding="utf-8")
        options.setdefault("viewport", {"width": 760, "height": 1100})
        visits.append(visit(path, query and f"?{query}#workbench-{scene}", **options))
        return Bench(visits[-1].page, scene)

    yield opened
    assert [problem for each in visits for problem in each.problems] == []
