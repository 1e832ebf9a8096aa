"""The figure of a trial: how each variant was tuned, how it learnt, where it ended."""

import math
from statistics import fmean
from typing import Any

import numpy as np

from ffn_teach._extras import need

LOSS = "validation loss (nats)"
Losses = dict[str, dict[float, list[float]]]  # by variant, then by rate or by scale


def plot(by_rate: Losses, by_scale: Losses, runs: dict[str, list[dict]]) -> Any:
    pyplot = need("matplotlib.pyplot", "notebooks")
    cycle = pyplot.style.library["tableau-colorblind10"]["axes.prop_cycle"]()
    styles = {
        name: next(cycle) | {"marker": "osD^v"[row % 5]}
        for row, name in enumerate(runs)
    }
    both = [
        (by_rate, "learning rate", "Each rate, at the best scale tried there"),
        (by_scale, "scale of the initial weights", "Each scale, at the best rate"),
    ]
    searches = [each for each in both if max(map(len, each[0].values())) > 1]
    heights = [*(2.1 for _ in searches), 2.6, 1 + 0.25 * len(styles)]
    figure, (*upper, curves, seeds) = pyplot.subplots(
        len(heights),
        figsize=(5, sum(heights)),
        height_ratios=heights,
        layout="constrained",
    )
    pyplot.close(figure)  # or a notebook would show it twice
    for axes, (tried, label, title) in zip(upper, searches, strict=True):
        _search(axes, tried, styles)
        axes.set(xlabel=label, ylabel=LOSS, title=title)
    _curves(curves, runs, styles)
    _seeds(seeds, runs, styles)
    legend = figure.legend(seeds.lines, [*styles], loc="outside upper center", ncols=3)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _search(axes: Any, tried: Losses, styles: dict[str, dict]) -> None:
    for name, losses in tried.items():
        values = sorted(losses)
        axes.plot(values, [fmean(losses[each]) for each in values], **styles[name])
    ticks = sorted(set().union(*tried.values()))
    ticks = ticks[:: math.ceil(len(ticks) / 7)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{each:.3g}" for each in ticks])
    axes.minorticks_off()


def _curves(axes: Any, runs: dict[str, list[dict]], styles: dict[str, dict]) -> None:
    for name, its in runs.items():
        finished = [run for run in its if "curve" in run]
        if finished:
            # The untrained loss would flatten the rest of the curve.
            start = 1 if len(finished[0]["step"]) > 2 else 0
            steps = finished[0]["step"][start:]
            curves = np.array([run["curve"][start:] for run in finished])
            style = styles[name]
            axes.plot(steps, curves.mean(axis=0), markersize=4, **style)
            lowest, highest = curves.min(axis=0), curves.max(axis=0)
            axes.fill_between(steps, lowest, highest, color=style["color"], alpha=0.2)
    axes.set(xlabel="step", ylabel=LOSS, title="Learning curves: mean and range")


def _seeds(axes: Any, runs: dict[str, list[dict]], styles: dict[str, dict]) -> None:
    labels = []
    for row, name in enumerate(runs):
        its = [run["loss"] for run in runs[name]]
        axes.plot(its, [row] * len(its), linestyle="", alpha=0.8, **styles[name])
        lost = its.count(math.inf)
        labels.append(f"{name} ({lost} diverged)" if lost else name)
    axes.set(xlabel=LOSS, title="Where each seed ended", ylim=(len(labels) - 0.5, -0.5))
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
