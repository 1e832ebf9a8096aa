"""The teacher's page, its lab, and what the site gives away of the assignment."""

import html
import re
import zipfile
from urllib.parse import parse_qsl, urlsplit

import nbformat
import pytest

from assignment.versions import Versions
from tests.assignment.secrets import leaks
from tests.book.helpers import HTML
from tests.helpers import ROOT

PAGE = (ROOT / "book" / "teaching.md").read_text(encoding="utf-8")
VIEWS = [
    html.unescape(link) for link in re.findall(r'href="(\S+\?\S+#explore-\w+)"', PAGE)
]


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("link", VIEWS)
def test_a_prepared_view_opens_with_its_settings(visit, link):
    path, query, explorer = urlsplit(link)[2:]
    page = visit(HTML / "book" / path, f"?{query}#{explorer}").page
    shown = urlsplit(page.locator(f"#{explorer} .ffn-link").get_attribute("href")).query
    assert set(parse_qsl(query)) <= set(parse_qsl(shown))


@pytest.mark.usefixtures("built")
def test_the_summary_prints_on_one_sheet(visit):
    page = visit(HTML / "book" / "summary.html").page
    for paper in ["A4", "Letter"]:
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1, paper


@pytest.mark.usefixtures("built")
def test_every_figure_scene_and_question_in_the_plans_is_on_its_page():
    shown = re.findall(r'href="([\w-]+\.html)[^"#]*#([\w-]+)"', PAGE)
    kinds = {anchor.partition("-")[0] for _, anchor in shown}
    assert kinds == {"explore", "workbench", "question"}
    for page, anchor in shown:
        assert f'id="{anchor}"' in (HTML / "book" / page).read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:The best rate")
@pytest.mark.extra
def test_the_labs_experiment_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    exec(code.replace("range(5), 500", "range(2), 2"), {})
    assert re.search(r"SwiGLU +172 .* ± ", capsys.readouterr().out)
    assert "given 172 units" in PAGE


@pytest.mark.usefixtures("built")
def test_the_students_notebook_downloads_from_a_folder(visit):
    page = visit(HTML / "book" / "assignment.html").page
    with page.expect_download() as download:
        page.get_by_role("link", name=re.compile("the assignment.s notebook")).click()
    assert download.value.suggested_filename == "moe.ipynb"
    text = download.value.path().read_text(encoding="utf-8")
    assert leaks(text) == []
    got, wanted = (
        nbformat.reads(t, 4) for t in [text, Versions.make().student.decode()]
    )
    assert [c.source for c in got.cells] == [c.source for c in wanted.cells]
    assert got.metadata == wanted.metadata


@pytest.mark.usefixtures("built")
def test_the_site_holds_no_solution_and_no_hidden_test():
    endings = {".html", ".ipynb", ".md", ".py", ".txt", ".json"}
    texts = {p: p.read_bytes() for p in HTML.rglob("*") if p.suffix in endings}
    assert HTML / "book" / "assignment.html" in texts
    for path in [*HTML.rglob("*.whl"), *HTML.rglob("*.zip")]:
        with zipfile.ZipFile(path) as archive:
            texts |= {path / name: archive.read(name) for name in archive.namelist()}
    found = {p: leaks(content.decode(errors="ignore")) for p, content in texts.items()}
    assert {path: secrets for path, secrets in found.items() if secrets} == {}
