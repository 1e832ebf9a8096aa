"""Tables that a reader sorts, or picks two rows from, with or without a kernel.

What they do on a press is written in attributes, which the book, Jupyter and Colab all
run. Where scripts are off, each table stays as it opened.
"""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from IPython.display import HTML, display

from ffn_teach._checks import check_choice, require
from ffn_teach.display.blocks import inert

SORT = """
const head = this.parentNode, body = head.closest('table').tBodies[0];
const sign = head.getAttribute('aria-sort') === 'descending' ? 1 : -1;
const rank = (row) => row.cells[head.cellIndex].dataset.rank;
for (const each of head.parentNode.cells) {
  each.removeAttribute('aria-sort');
  each.querySelector('small').textContent = '↕';
}
head.setAttribute('aria-sort', sign > 0 ? 'ascending' : 'descending');
this.querySelector('small').textContent = sign > 0 ? '↑' : '↓';
body.append(...[...body.rows].sort((a, b) => sign * (rank(a) - rank(b))));
"""
PICK = """
const column = this.parentNode.cellIndex, texts = JSON.parse(this.value);
[...this.closest('table').tBodies[0].rows].forEach((row, n) => {
  const [, a, b] = row.cells;
  row.cells[column].textContent = texts[n];
  row.style.fontWeight = a.textContent === b.textContent ? 'normal' : 'bold';
});
"""
# On Back, the browser puts the menus as they were, and the rows must follow them.
FOLLOW = """<script>addEventListener('pageshow', () => setTimeout(() => {
  for (const menu of document.querySelectorAll('.ffn-table select')) menu.onchange();
}))</script>"""
# A number that is partly under the pinned column would read as a smaller one, so dots
# stand in for it.
HIDE_CUT = """
const edge = this.querySelector('th').getBoundingClientRect().right, text = new Range();
const cells = [...this.querySelectorAll('td.ffn-number')];
const cut = cells.map((cell) => {
  text.selectNodeContents(cell);
  return cell.textContent !== '' && text.getBoundingClientRect().left < edge;
});
cells.forEach((cell, n) => cell.classList.toggle('ffn-cut', cut[n]));
"""
CUT = """<style>@media screen {
  td.ffn-cut { color: transparent !important }
  td.ffn-cut::after { content: '…' / ''; color: gray; display: inline-block; width: 1em;
    margin-left: -1em }
}</style>"""
PAGE = "background:var(--pst-color-background,var(--jp-layout-color0,Canvas))"
PLAIN = f"font:inherit;color:inherit;{PAGE}"
HEAD = f"position:sticky;top:0;{PAGE}"
LEFT = "text-align:left"
PINNED = f"position:sticky;left:0;{PAGE}"


class Cell(NamedTuple):
    """A cell's plain text, the value that it sorts by, and an address to link to."""

    text: str
    key: Any
    link: str = ""


def _cells(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[list[Cell]]:
    table = [
        [c if isinstance(c, Cell) else Cell(f"{c:,}" if type(c) is int else str(c), c)
         for c in row]
        for row in rows
    ]  # fmt: skip
    lengths = {*map(len, table)}
    require(lengths == {len(header)}, "the rows' lengths", lengths, f"{len(header)}")
    return table


def _table(head: Iterable[str], body: Iterable[str]) -> str:
    return (
        '<div class="ffn-table" tabindex="0" style="overflow:auto;max-height:80vh" '
        f'onscroll="{escape(HIDE_CUT)}"><table>'
        f"<thead><tr>{''.join(head)}</tr></thead><tbody>{''.join(body)}</tbody>"
        "</table></div>"
    )


def sortable_html(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    table = _cells(header, rows)
    orders = [sorted({c.key for c in column}) for column in zip(*table, strict=True)]
    sides = [LEFT if isinstance(o[0], str) else "text-align:right" for o in orders]
    styles = [f"white-space:nowrap;{side}" for side in sides]
    styles[0] += f";{PINNED}"

    def shown(cell: Cell, order: list, style: str) -> str:
        text = inert(cell.text)
        if cell.link.startswith("https://"):
            text = f'<a href="{escape(cell.link)}">{text}</a>'
        slides = PINNED not in style and LEFT not in style
        marks = f'data-rank="{order.index(cell.key)}"' + ' class="ffn-number"' * slides
        return f'<td {marks} style="{style}">{text}</td>'

    button = (
        f'onclick="{escape(SORT)}" style="{PLAIN};border:0;padding:0;cursor:pointer"'
    )
    head = (
        f'<th style="{style};{HEAD};z-index:{1 if n else 2}">'
        f'<button type="button" {button}>{inert(name)} '
        '<small aria-hidden="true">↕</small></button></th>'
        for n, (name, style) in enumerate(zip(header, styles, strict=True))
    )
    body = (f"<tr>{''.join(map(shown, row, orders, styles))}</tr>" for row in table)
    return CUT + _table(head, body)


def pair_html(
    header: Sequence[str], rows: Iterable[Sequence[Any]], first: str, second: str
) -> str:
    texts = {row[0].text: [c.text for c in row[1:]] for row in _cells(header, rows)}
    head = [f'<th style="{LEFT}">{inert(header[0])}</th>']
    for place, opening in [("first", first), ("second", second)]:
        check_choice(place, opening, texts)
        options = "".join(
            f'<option value="{escape(json.dumps(its))}"'
            f"{' selected' if name == opening else ''}>{escape(name)}</option>"
            for name, its in texts.items()
        )
        head.append(
            f'<th style="{LEFT}"><select aria-label="{place} {escape(header[0])}" '
            f'onchange="{escape(PICK)}" '
            f'style="{PLAIN};width:100%;padding:0.3rem 0">{options}</select></th>'
        )
    body = (
        f'<tr style="font-weight:{"normal" if a == b else "bold"}">'
        + "".join(f'<td style="{LEFT}">{inert(text)}</td>' for text in [name, a, b])
        + "</tr>"
        for name, a, b in zip(header[1:], texts[first], texts[second], strict=True)
    )
    return _table(head, body) + FOLLOW


def show_sortable(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Show a table that sorts by any heading. A cell is a value or a :class:`Cell`."""
    display(HTML(sortable_html(header, rows)))


def show_pair(
    header: Sequence[str], rows: Iterable[Sequence[Any]], first: str, second: str
) -> None:
    """Show any two rows side by side, chosen by their first cells. Differences are bold."""
    display(HTML(pair_html(header, rows, first, second)))
