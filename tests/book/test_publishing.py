"""A fork publishes a small book, unedited, to a local server and a local git remote."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from http.server import ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from notebooks import stored_form

from tests.book.conftest import Files
from tests.book.elsewhere import NO_NETWORK, needs_symlinks, without_our_package
from tests.book.helpers import run_notebook
from tests.helpers import ROOT

pytestmark = [pytest.mark.extra, needs_symlinks]

FORK = "https://github.com/example/a-fork"
CHAPTER = [
    new_markdown_cell(
        "# A chapter\n\nIt has one idea. See [a section](notes/more.md#Today's-FFNs), "
        '[a page](run.md) and <a href="#wheel">the wheel</a>.'
    ),
    new_code_cell("", metadata={"tags": ["setup"]}),
    new_code_cell(
        "import sys, ffn_teach\nprint(ffn_teach.__file__)\n"
        "print('Your driver is too old', file=sys.stderr)"
    ),
]
PAGES = {
    "index": "# The front\n\nWhat the book is about.",
    "run": "# Run a chapter",
    "notes/more": "# More\n\n## Today's FFNs\n\nSome words.",
}


def build(project, **environment):
    script = (
        "from jupyter_book.cli.main import main; main(['build', '.', '-W', '--all'])"
    )
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=project,
        env=os.environ | {"CI": ""} | environment,
        capture_output=True,
        text=True,
    )


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True)


def soup(project, page):
    text = (project / "_build/html" / page).read_text(encoding="utf-8")
    return BeautifulSoup(text, "html.parser")


def small_book(project):
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ["book/_ext", "ffn_teach"]:
        shutil.copytree(ROOT / name, project / name, ignore=ignore)
    for name in ["pyproject.toml", "README.md", "_config.yml", ".gitignore"]:
        shutil.copy(ROOT / name, project)
    (project / "book" / "notes").mkdir()
    for name, text in PAGES.items():
        (project / "book" / f"{name}.md").write_text(text)
    chapter = stored_form(nbformat.writes(new_notebook(cells=CHAPTER)))
    (project / "book" / "chapter.ipynb").write_text(chapter, encoding="utf-8")
    listed = "".join(f"- file: book/{n}\n" for n in ["chapter", "run", "notes/more"])
    toc = f"format: jb-book\nroot: book/index\nchapters:\n{listed}"
    (project / "_toc.yml").write_text(toc)
    return project


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """What the workflow does, with the two addresses that GitHub gives it."""
    top = tmp_path_factory.mktemp("publishing")
    project, remote = small_book(top / "checkout"), top / "remote.git"
    git(top, "init", "-q", "--bare", "-b", "main", remote)
    git(project, "init", "-q", "-b", "main")
    git(project, "remote", "add", "origin", remote)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add the book")
    git(project, "push", "-q", "origin", "main")

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=top)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        addresses = {"BOOK_REPOSITORY": FORK, "BOOK_SITE": f"{host}/a-fork"}
        done = build(project, **addresses)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        for name in ["a-fork", "a copy (2)"]:
            (top / name).symlink_to(project / "_build" / "html")
        for _ in range(2):  # the second replaces the first
            publish = [sys.executable, project / "book/_ext/publish.py"]
            subprocess.run(publish, env=os.environ | addresses, check=True)
        yield SimpleNamespace(project=project, remote=remote, host=host)
        server.shutdown()


def check_notebook(text, site, windows, folder, **environment):
    """It installs the package where there is none, and its links lead to the site."""
    notebook = nbformat.reads(text, 4)
    section, page, wheel = re.findall(r'http://[^)"]+', notebook.cells[0].source)
    assert all(link.startswith(site) for link in [section, page, wheel])
    opened = windows(section).page
    assert "Today’s FFNs" in opened.locator(":target h2").inner_text()
    assert opened.request.get(page).ok and opened.request.get(wheel).ok

    packages = without_our_package(folder / "environment")
    python = str(folder / "environment" / "bin" / "python")
    environment |= NO_NETWORK | {"no_proxy": "127.0.0.1"}
    assert str(packages) in run_notebook(notebook, folder, python, **environment)


def test_the_colab_button_opens_a_notebook_that_installs_this_commit(
    published, windows, tmp_path
):
    page = windows(f"{published.host}/a-fork/book/chapter.html").page
    link = page.get_by_role("link", name="Open in Colab").get_attribute("href")
    start = "https://colab.research.google.com/github/example/a-fork/blob/"
    assert link.startswith(start)
    text = git(published.remote, "show", link.removeprefix(start).replace("/", ":", 1))
    assert f"git+{FORK}@{git(published.remote, 'rev-parse', 'main').strip()}" in text
    assert git(published.project, "status", "--porcelain") == ""

    as_github = {
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{published.remote.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": FORK,
    }
    check_notebook(text, f"{published.host}/a-fork/", windows, tmp_path, **as_github)


def test_a_download_leads_back_to_the_copy_that_served_it(published, windows, tmp_path):
    site = f"{published.host}/a%20copy%20(2)"
    page = windows(f"{site}/book/chapter.html?highlight=idea#a-chapter").page
    with page.expect_download() as download:
        page.get_by_role("link", name="download the notebook").click()
    assert download.value.suggested_filename == "chapter.ipynb"
    text = download.value.path().read_text(encoding="utf-8")
    check_notebook(text, f"{published.host}/a%20copy%20%282%29/", windows, tmp_path)


def test_the_site_describes_itself(published):
    site = f"{published.host}/a-fork"
    chapter, entrance = (
        soup(published.project, n) for n in ["book/chapter.html", "index.html"]
    )
    for page, start in [(chapter, "It has one idea."), (entrance, "What the book is")]:
        for tag in ["[name=description]", "[property='og:description']"]:
            assert page.select_one(tag)["content"].startswith(start)
        assert page.select_one("[property='og:title']")["content"]
    url = chapter.select_one("[property='og:url']")["content"]
    assert url == f"{site}/book/chapter.html"
    sitemap = (published.project / "_build/html/sitemap.xml").read_text()
    listed = set(re.findall("<loc>(.*?)</loc>", sitemap))
    assert listed == {f"{site}/book/{name}.html" for name in [*PAGES, "chapter"]}


def test_a_drivers_complaint_is_not_shown_and_fails_only_ci(published, tmp_path):
    assert not soup(published.project, "book/chapter.html").select(".stderr")
    done = build(small_book(tmp_path), CI="true")
    assert done.returncode != 0 and "stderr was found" in done.stdout + done.stderr


def test_the_config_overrides_the_workflow(tmp_path):
    config = small_book(tmp_path) / "_config.yml"
    text = config.read_text(encoding="utf-8").replace(": force", ': "off"')
    config.write_text(
        text.replace('  url: ""', "  url: https://github.com/own/book.git")
    )
    assert build(tmp_path, BOOK_REPOSITORY=FORK).returncode == 0
    link = soup(tmp_path, "book/chapter.html").select_one(".ffn-colab")["href"]
    assert link.startswith("https://colab.research.google.com/github/own/book/blob/")
