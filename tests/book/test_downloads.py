"""The Download menu, and the archive of the whole book."""

import re
import zipfile
from urllib.parse import urlsplit

import pytest
from addresses import SITE, WHEEL
from bs4 import BeautifulSoup
from downloads import ARCHIVE, SERVED

from tests.book.helpers import GATING, HTML, NOTEBOOKS, PAGES
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("built")


def check_download(page, link, original):
    here = page.url
    with page.expect_download() as download:
        link.click()
    assert download.value.suggested_filename == original.name
    wanted = original.read_bytes()
    if here.startswith("http") and original.suffix == ".ipynb":
        site = here[: here.rindex("book/")]
        served = HTML / "_sources" / "book" / f"{original.name}{SERVED}"
        wanted = served.read_bytes().replace(SITE.encode(), site.encode())
    assert download.value.path().read_bytes() == wanted
    assert [each.url for each in page.context.pages] == [here]


def from_menu(page, text):
    page.get_by_role("button", name="Download").click()
    return page.locator(".dropdown-download-buttons a", has_text=text)


def test_each_download_is_a_file(either):
    opened = either(HTML / "book" / "index.html")
    page = opened.page
    check_download(page, from_menu(page, ".ipynb"), ROOT / "book" / "index.ipynb")
    check_download(page, from_menu(page, "Whole book"), HTML / ARCHIVE)
    wheel = page.locator("article a[href$='.whl']").first
    check_download(page, wheel, HTML / "_static" / WHEEL)
    page.goto(page.url.replace("index.html", "glossary.html"))
    check_download(page, from_menu(page, ".md"), ROOT / "book" / "glossary.md")
    assert opened.problems == []


def test_the_archive_works_wherever_it_is_unpacked(visit, tmp_path):
    with zipfile.ZipFile(HTML / ARCHIVE) as archive:
        archive.extractall(tmp_path / "my 书")
    (top,) = (tmp_path / "my 书").iterdir()
    site, notebooks = top / "site", top / "notebooks"
    assert all((site / f"{name}.html").is_file() for name in ["index", *PAGES])
    for name in (f"{name}.ipynb" for name in NOTEBOOKS):
        assert (notebooks / name).read_bytes() == (ROOT / "book" / name).read_bytes()
    assert (notebooks / WHEEL).read_bytes() == (HTML / "_static" / WHEEL).read_bytes()

    opened = visit(site / GATING.relative_to(HTML))
    page = opened.explorer("contest").page
    assert page.locator(f"a[href$='{ARCHIVE}']").count() == 0
    check_download(page, from_menu(page, ".ipynb"), notebooks / "gating.ipynb")
    assert opened.problems == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_link_of_a_served_notebook_leads_to_the_site(name):
    text = (HTML / "_sources" / "book" / f"{name}.ipynb{SERVED}").read_text("utf-8")
    assert not re.search(r'(\]\(|href=\\")[\w./-]+\.(ipynb|md|html)', text)
    assert f'PACKAGE = \\"{SITE}' in text
    for link in map(urlsplit, set(re.findall(rf'{SITE}[^)\s"\\]+', text))):
        target = HTML / link.path[1:]
        assert target.is_file(), link
        assert not link.fragment or f'id="{link.fragment}"' in target.read_text("utf-8")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_a_description_and_a_chapter_says_how_to_run_it(name):
    page = BeautifulSoup((HTML / f"{name}.html").read_text("utf-8"), "html.parser")
    assert len(page.select_one("meta[name=description]")["content"]) > 50
    if (ROOT / f"{name}.ipynb").exists() and name != PAGES[0]:
        assert page.select_one("h1 + .ffn-run a[href$='run.html']")
        coded = page.select("#exercises .cell:not(.tag_hide-input, .tag_remove-input)")
        assert page.select("#exercises .ffn-run") or not coded
