"""What a search engine or a chat shows of the site's own address.

sphinxext-opengraph describes each page. The address that people share is none of them:
it is a file that only leads to the front page.
"""

import html
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

ENTRANCE = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>{title}</title>
{tags}<meta http-equiv="refresh" content="0; url={front}">
<a href="{front}">{title}</a>
</html>
"""


def write_entrance(
    app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any
) -> None:
    if page == app.config.root_doc:
        text = ENTRANCE.format(
            title=html.escape(app.config.html_title),
            tags=context["metatags"],
            front=app.builder.get_target_uri(page),
        )
        Path(app.outdir, "index.html").write_text(text, encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", write_entrance, priority=900)  # after opengraph
