from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import pytest
from chromium import launch
from playwright.sync_api import expect, sync_playwright

from tests.book import specimen
from tests.book.helpers import HTML, PATIENCE, Visit
from tests.helpers import missing

expect.set_options(timeout=PATIENCE)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """make test opens each page once. All other work in a browser is make test-all's."""
    for item in items:
        in_a_browser = "browser" in getattr(item, "fixturenames", [])
        if in_a_browser and item.path.name != "test_pages.py":
            item.add_marker(pytest.mark.extra)


@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="package")
def browser(playwright):
    try:
        launched = launch(playwright)
    except FileNotFoundError as error:
        missing(str(error))
    yield launched
    launched.close()


@pytest.fixture(scope="package")
def built():
    if not (HTML / "book" / "index.html").exists():
        missing("the book is not built: run make book")


@pytest.fixture(scope="package")
def charts(built):
    """The path of a page with the charts "contest" and "alone"."""
    with TemporaryDirectory(dir=HTML.parent) as folder:
        yield specimen.write(Path(folder))


class Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/favicon.ico":
            return super().do_GET()
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="package")
def server(built):
    """The built book's address. As on GitHub Pages, that is not the host's root."""
    handler = partial(Files, directory=HTML.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/{HTML.name}"
        running.shutdown()


@pytest.fixture
def windows(browser):
    contexts = []

    def open_url(url, **options):
        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(PATIENCE)
        return Visit(contexts[-1].new_page(), url)

    yield open_url
    for context in contexts:
        context.close()


@pytest.fixture
def visit(windows):
    """Open a file in a new window that has no network."""
    return lambda path, query="", **options: windows(
        path.as_uri() + query, offline=True, **options
    )


@pytest.fixture(params=["folder", "served"])
def either(request, visit, windows, server):
    """Like ``visit``, but the test runs twice: from a folder, and from a server.

    It is for what depends on the address: links, history and downloads.
    """
    if request.param == "folder":
        return visit
    return lambda path, query="", **options: windows(
        f"{server}/{path.relative_to(HTML).as_posix()}{query}", **options
    )
