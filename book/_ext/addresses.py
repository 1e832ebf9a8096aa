"""Where a published book lives, and notebooks that lead back to it.

The stored notebooks hold no address, so a clone or a fork has nothing to edit. The build
writes each one again with ``SITE`` where the address belongs. ``download.js`` fills that
in from the page's own address, and ``publish.py`` fills it in for Colab.
"""

import os
import posixpath
import re

from myst_parser.mdit_to_docutils.base import default_slugify
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment

import ffn_teach

SITE = "https://the-book.invalid/"
WHEEL = f"ffn_teach-{ffn_teach.__version__}-py3-none-any.whl"
BRANCH = "book-notebooks"  # Colab opens a notebook from GitHub, and from no other site
LINK = re.compile(r'(\]\(|href=\\")([\w./-]+)\.(?:ipynb|md)(?:#([^)\s"\\]+))?')


def with_addresses(notebook: str, page: str, env: BuildEnvironment) -> str:
    """A notebook's text, with its links and its package on the site."""

    def on_the_site(link: re.Match[str]) -> str:
        start, name, place = link.groups()
        target = posixpath.normpath(f"{page}/../{name}")
        address = f"{start}{SITE}{target}.html"
        if place is None:
            return address
        if "=" in place:  # a view of the playground
            return f"{address}?{place}"
        sections = env.metadata[target].get("myst_slugs", {})
        _, identity, _ = sections.get(default_slugify(place), (0, place, ""))
        return f"{address}#{identity}"

    wheel = f"{SITE}_static/{WHEEL}"
    notebook = notebook.replace('PACKAGE = \\"\\"', f'PACKAGE = \\"{wheel}\\"')
    notebook = notebook.replace('href=\\"#wheel\\"', f'href=\\"{wheel}\\"')
    return LINK.sub(on_the_site, notebook)


def on_colab(config: Config, page: str) -> str | None:
    """Where Colab opens a chapter, if the book has a repository on GitHub."""
    repository = config.html_theme_options["repository_url"]
    found = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?/?", repository)
    if found is None:
        return None
    return f"https://colab.research.google.com/github/{found[1]}/blob/{BRANCH}/{page}.ipynb"


def configure(app: Sphinx, config: Config) -> None:
    """The workflow sets the two variables, and ``_config.yml`` overrides them."""
    options = config.html_theme_options
    repository = options["repository_url"] or os.environ.get("BOOK_REPOSITORY", "")
    options.update(repository_url=repository, use_repository_button=bool(repository))
    site = config.html_baseurl or os.environ.get("BOOK_SITE", "")
    if site:
        config.html_baseurl = config.ogp_site_url = site.rstrip("/") + "/"
        app.setup_extension("sphinx_sitemap")  # which warns if there is no address
        config.sitemap_url_scheme = "{link}"
        config.sitemap_excludes = ["genindex.html", "search.html", "py-modindex.html"]


def setup(app: Sphinx) -> None:
    app.connect("config-inited", configure)
