"""Source code, tables and still figures that read alike in Jupyter and in the book."""

import base64
import html
import inspect
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from IPython.display import HTML, Markdown, display

from ffn_teach._extras import need
from ffn_teach.display import environment
from ffn_teach.display.drawing import Drawing
from ffn_teach.display.questions import HELD, take_hold

NUMBER = re.compile(r"[-+−]?[\d,.]+(e[-+]?\d+)?[%×MB]?")
ON_DARK = """<style>
[data-jp-theme-light="false"] .ffn-still { filter: invert(0.93) hue-rotate(180deg); }
</style>"""


def fenced_source(*objects: Any) -> str:
    sources = (textwrap.dedent(inspect.getsource(each)).rstrip() for each in objects)
    return "````python\n" + "\n\n\n".join(sources) + "\n````"


def show_source(*objects: Any) -> None:
    """Show the source of functions, methods or classes, read from where they live."""
    display(Markdown(fenced_source(*objects)))


def table_html(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[f"{c:,}" if type(c) is int else str(c) for c in row] for row in rows]
    numeric = [
        all(NUMBER.fullmatch(row[n]) for row in cells) for n in range(len(header))
    ]

    def line(tag: str, texts: Sequence[str]) -> str:
        sides = ("right" if right else "left" for right in numeric)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align:{side}">{inert(text)}</{tag}>'
                for text, side in zip(texts, sides, strict=True)
            )
        )

    return (
        '<div class="ffn-table" tabindex="0" style="overflow-x:auto"><table>'
        f"<thead>{line('th', header)}</thead>"
        f"<tbody>{''.join(line('td', row) for row in cells)}</tbody></table></div>"
    )


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Show a table. Every cell is plain text; integers get thousands separators."""
    _show(table_html(header, rows))


def show_drawing(drawing: Drawing) -> None:
    """Show a drawing that has no controls, with its readout as a caption."""
    caption = f"<figcaption>{inert(drawing.readout)}</figcaption>"
    picture = drawing.svg() if environment.building() else as_image(drawing)
    _show(f'<figure class="ffn-figure">{picture}{caption}</figure>')


def as_image(drawing: Drawing) -> str:
    """For a saved notebook. One that is not trusted keeps only the labels of inline SVG."""
    on_paper = drawing.svg().replace(' style="', ' style="background:white;', 1)
    alt = drawing.alt or drawing.readout
    return ON_DARK + _image(on_paper.encode(), alt, ' width="540"')


def show_image(figure: Any, alt: str) -> None:
    """Show a matplotlib figure, with a description for those who cannot see it."""
    svg = io.BytesIO()
    same_bytes = {"svg.hashsalt": "ffn"}  # in every build
    with need("matplotlib", "notebooks").rc_context(same_bytes):
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    _show(_image(svg.getvalue(), alt))


def _image(svg: bytes, alt: str, size: str = "") -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<img class="ffn-still" alt="{html.escape(alt)}"{size} src="{source}">'


def _show(figure: str) -> None:
    if take_hold():
        figure = f"<details><summary>{HELD}</summary>{figure}</details>"
    display(HTML(figure))


def inert(text: str) -> str:
    # Jupyter typesets $...$ and \(...\) in outputs, but never across an element.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))
