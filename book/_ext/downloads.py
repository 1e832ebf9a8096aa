"""What a reader can take away: a page's source, the wheel, and one archive of it all."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

from addresses import WHEEL, with_addresses
from sphinx.application import Sphinx

import ffn_teach

ARCHIVE = "ffn-book.zip"
SERVED = ".served.json"
OFFER = re.compile(rf'(?s)<li><a href="[./]*{ARCHIVE}".*?</li>'.encode())
README = f"""\
The Feed-Forward Network, version {ffn_teach.__version__}

To read: open site/index.html in a browser. It needs no network and no server.

To run a chapter: site/book/run.html has the steps for each system. With Python 3.11 or
later, in this folder, they come to

    pip install jupyterlab ipywidgets plotly
    jupyter lab notebooks

A notebook's first cell installs the wheel that lies beside it, with PyTorch and
whatever else is missing. That step needs the network.
"""


def link_downloads(
    app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any
) -> None:
    """Offer the archive, and point ``#wheel`` at the wheel, whose name holds the version."""
    if "body" in context:
        target = context["pathto"](f"_static/{WHEEL}", resource=True)
        context["body"] = context["body"].replace('href="#wheel"', f'href="{target}"')
    for group in context.get("header_buttons", []):
        if group.get("label") == "download-buttons":
            group["tooltip"] = "Download"
            group["buttons"].append(
                {
                    "type": "link",
                    "url": context["pathto"](ARCHIVE, resource=True),
                    "text": "Whole book",
                    "tooltip": "The site, the notebooks and the wheel, as a zip file",
                    "icon": "fas fa-file-zipper",
                    "label": "download-archive-button",
                }
            )


def sources(site: Path) -> list[Path]:
    files = (site / "_sources").rglob("*")
    return sorted(path for path in files if path.suffix in [".ipynb", ".md"])


def write_twins(app: Sphinx, site: Path) -> None:
    """What download.js saves: a script from a folder, and from a server, addresses."""
    for path in sources(site):
        text = path.read_bytes().decode()
        script = f"saveSource({json.dumps(text)});\n"
        Path(f"{path}.js").write_text(script, encoding="utf-8")
        if path.suffix == ".ipynb":
            page = path.relative_to(site / "_sources").with_suffix("").as_posix()
            served = with_addresses(text, page, app.env)
            Path(f"{path}{SERVED}").write_bytes(served.encode())


def write_archive(site: Path) -> None:
    top = ARCHIVE.removesuffix(".zip")
    with zipfile.ZipFile(site / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{top}/README.txt", README)
        for path in sorted(site.rglob("*")):
            if path.is_dir() or path.name == ARCHIVE or path.suffix == ".map":
                continue
            name = f"{top}/site/{path.relative_to(site).as_posix()}"
            if path.suffix == ".html":  # the archive cannot hold itself
                archive.writestr(name, OFFER.sub(b"", path.read_bytes()))
            else:
                archive.write(path, name)
        # The Markdown pages go too, since the notebooks link to them.
        for path in sources(site):
            name = path.relative_to(site / "_sources" / "book").as_posix()
            archive.write(path, f"{top}/notebooks/{name}")
        archive.write(site / "_static" / WHEEL, f"{top}/notebooks/{WHEEL}")


def write_downloads(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    site = Path(app.outdir)
    build = [sys.executable, "-m", "hatchling", "build", "-twheel", f"-d{site}/_static"]
    subprocess.run(build, cwd=app.srcdir, check=True, stdout=subprocess.DEVNULL)
    write_twins(app, site)
    write_archive(site)


def setup(app: Sphinx) -> None:
    app.add_js_file("download.js", loading_method="defer")
    app.connect("html-page-context", link_downloads, priority=600)  # after the theme's
    app.connect(
        "build-finished", write_downloads, priority=900
    )  # once all else is there
