"""Bars that show how a whole is shared out."""

from collections.abc import Mapping, Sequence

from ffn_teach.display import Drawing

LEFT, RIGHT, PITCH = 104, 354, 26


def share_bars(
    rows: Mapping[str, Sequence[float]],
    parts: Mapping[str, str],
    *,
    title: str = "",
    readout: str = "",
) -> Drawing:
    """A bar for each row, split in proportion to its amounts.

    ``parts`` gives each part's name and colour. The first part's share is written on
    its bar, and ``title`` stands above the rows' names.
    """
    top = 18 * len(parts) + 22
    drawing = Drawing(top + PITCH * (len(rows) - 0.5) + 2, readout)
    drawing.label(LEFT - 8, top - 22, title, anchor="end", bold=True)
    for n, (part, colour) in enumerate(parts.items()):
        drawing.box(LEFT + 6, 10 + 18 * n, 11, 11, colour=colour, fill=0.4, radius=2)
        drawing.label(LEFT + 17, 10 + 18 * n, part, anchor="start")
    for n, (name, amounts) in enumerate(rows.items()):
        y, left = top + PITCH * n, float(LEFT)
        shares = [amount / sum(amounts) for amount in amounts]
        drawing.label(LEFT - 8, y, name, anchor="end")
        with drawing.group(name):
            for share, colour in zip(shares, parts.values(), strict=True):
                width = share * (RIGHT - LEFT)
                if width:
                    box = (left + width / 2, y, width, PITCH - 6)
                    drawing.box(*box, colour=colour, fill=0.4, radius=0)
                left += width
            drawing.label(LEFT + 5, y, f"{shares[0]:.0%}", anchor="start", bold=True)
        each = (
            f"{part} {share:.0%}" for part, share in zip(parts, shares, strict=True)
        )
        drawing.alt += f"{name}: {', '.join(each)}. "
    return drawing
