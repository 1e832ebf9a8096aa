"""Training runs as drawings, for the pages that load no plotly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ffn_teach.display import Drawing
from ffn_teach.figures.plane import Plane

LEFT, RIGHT = 52, 346
SMALL: dict[str, Any] = dict(size=11, muted=True)


def curves(
    drawing: Drawing,
    top: float,
    height: float,
    title: str,
    lines: Sequence[tuple[str, str, ArrayLike, ArrayLike]],
    *,
    x: Sequence[float],
    y: Sequence[float],
    log: bool = False,
) -> None:
    """A panel of curves against the training step, from ``top`` to ``top + height``.

    Each line is ``(name, colour, steps, runs)``. With a row of ``runs`` for each seed,
    their mean is drawn in a band from lowest to highest. ``x`` and ``y`` are the ticks,
    whose first and last are the panel's edges. A curve is cut off where it leaves.
    """
    scale: Any = np.log10 if log else np.asarray
    named = [line for line in lines if line[0]]
    head = 22 + 16 * bool(named)
    box = (LEFT, top + head, RIGHT - LEFT, height - head - 36)
    plane = Plane(drawing, box, (x[0], x[-1]), (scale(y[0]), scale(y[-1])))
    drawing.label(4, top + 8, title, anchor="start", bold=True)
    drawing.label((LEFT + RIGHT) / 2, top + height - 10, "training step", **SMALL)
    for tick in x:
        drawing.label(plane.at(tick, 0)[0], top + height - 25, f"{tick:g}", **SMALL)
    for tick in y:
        plane.curve(plane.x, [scale(tick)] * 2, width=0.3)
        level = plane.at(0, scale(tick))[1]
        drawing.label(LEFT - 5, level, f"{tick:,.10g}", anchor="end", **SMALL)
    left = 4.0
    for name, colour, *_ in named:
        drawing.line((left, top + 25), (left + 12, top + 25), colour=colour, width=3)
        drawing.label(left + 16, top + 25, name, size=11, anchor="start")
        left += 28 + 5.6 * len(name)
    for _, colour, steps, runs in lines:
        xs, ys = np.asarray(steps), scale(np.atleast_2d(runs))
        if len(ys) > 1:
            edge = np.clip([*ys.min(axis=0), *ys.max(axis=0)[::-1]], *plane.y)
            plane.curve([*xs, *xs[::-1]], edge, colour=colour, width=0, fill=0.2)
        plane.curve(xs, ys.mean(axis=0), colour=colour, width=2)


def seed_rows(
    drawing: Drawing,
    top: float,
    title: str,
    rows: Mapping[str, tuple[ArrayLike, str]],
    ticks: Sequence[float],
) -> None:
    """A row of dots for each ``name: (values, colour)``, with a stroke at their mean.

    It is 24 high for each row, and 36 more for the axis, which ends at the outer ticks.
    """
    foot = top + 24 * len(rows)
    plane = Plane(drawing, (124, top, RIGHT - 124, 0), (ticks[0], ticks[-1]), (0, 1))
    for tick in ticks:
        across = plane.at(tick, 0)[0]
        drawing.line((across, top), (across, foot), width=0.3)
        drawing.label(across, foot + 10, f"{tick:.2f}", **SMALL)
    drawing.label((124 + RIGHT) / 2, foot + 26, title, **SMALL)
    for n, (name, (values, colour)) in enumerate(rows.items()):
        level = top + 24 * n + 12
        places = [plane.at(value, 0)[0] for value in np.asarray(values)]
        mean = float(np.mean(places))
        with drawing.group(name):
            drawing.label(4, level, name, anchor="start")
            for place in places:
                drawing.dot(place, level, 3.5, colour=colour, fill=0.4)
            drawing.line((mean, level - 9), (mean, level + 9), colour=colour, width=3)
        drawing.alt += f"{name}: {np.asarray(values).mean():.3f} on average. "
