"""A fair trial of FFNs: equal size, equal luck, and each at its own best settings."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import count, islice, product
from pathlib import Path
from typing import Any

import torch

from ffn_teach._checks import (
    check_choice,
    check_integer,
    check_positive,
    check_sizes,
    require,
)
from ffn_teach.lab.device import pick_device
from ffn_teach.lab.text import TextTask
from ffn_teach.lab.training import MOST_EXAMPLES, TrainSettings
from ffn_teach.lab.trial.comparison import Comparison
from ffn_teach.lab.trial.jobs import working
from ffn_teach.lab.trial.observer import Measure, Observer
from ffn_teach.lab.trial.scale import scale_first_weights
from ffn_teach.lab.trial.tuning import SCALES, Entry, Search
from ffn_teach.lab.trial.variant import Variant
from ffn_teach.lab.trial.workers import usual_workers
from ffn_teach.layers.mechanics.building import MakeFFN

RATES = (0.006, 0.012, 0.024)
MOST_SEEDS = MOST_RATES = 1000
MOST_WEIGHTS = 10**9
CHOSEN_BY = {"learning_rate": "rates", "seed": "seeds"}
WORTH_WORKERS = 2000  # steps in all; fewer end before new processes have started


def compare(
    variants: Mapping[str, MakeFFN],
    task: Any = None,
    *,
    match: str | None = "parameters",
    rates: Iterable[float] = RATES,
    tune_scale: bool | Iterable[float] = True,
    seeds: int | Iterable[int] = 5,
    steps: int = 800,
    tuning_seeds: int = 2,
    widen: int = 4,
    d_model: int = 64,
    d_ff: int | None = None,
    n_layers: int = 2,
    n_heads: int = 4,
    measure: Measure | None = None,
    watch: Measure | None = None,
    watch_every: int = 100,
    watch_examples: int = 256,
    final_examples: int = 2048,
    device: str | torch.device | None = None,
    workers: int | None = None,
    keep_in: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **training: Any,
) -> Comparison:
    """Is each FFN better than the first? Train a small Transformer with each, fairly.

    Each variant gets the width that matches the baseline's cost. Its best learning
    rate and scale of initial weights are found on the tuning seeds, and it is then
    trained with them on the reported ones. For one seed, all variants see the same
    batches and start with the same weights outside the FFN; torch, NumPy and Python
    are all seeded. A run whose loss overflows, or ends at over twice where it began,
    has diverged: its loss is infinite.

    After an interruption, the same call goes on from the runs that had finished. It
    redoes one of each variant's runs at each scale, and reuses the others only if that
    comes out exactly as before, which an edit to the layer would prevent. Where runs
    do not repeat exactly, as on some GPUs, all are redone.

    Args:
        variants: A name for each class or function that builds an FFN from
            ``(d_model, d_ff)``. The first is the baseline.
        task: A :class:`TextTask` (the default), :class:`NamesTask`,
            :class:`PronunciationTask` or :class:`DigitsTask`, or a text file's path.
        match: Hold ``"parameters"`` or ``"flops"`` equal, over all of the model's
            FFNs; a gap of over 2% gets no verdict. ``None`` gives all the same width.
        rates: The peak learning rates to start from, up to 1,000. A single rate is
            used untuned.
        tune_scale: Whether to tune the scale of each variant's initial weights too, in
            steps of 2.5 from torch's usual size: see :func:`scale_first_weights`. Pass
            ``False`` to train the layers as they are built, as when their
            initialisation is what you are testing. A list names the scales to
            search, and a single one, as in ``[2.5]``, is used untuned.
        seeds: The seeds to report, or how many, up to 1,000.
        steps: The length of one run.
        tuning_seeds: How many other seeds choose the rates and scales.
        widen: While a variant's best rate is at an end, try twice or half of it,
            up to this many times. A best rate that is still at an end is warned of.
        d_model: How many numbers describe a token.
        d_ff: The baseline's width; ``4 * d_model`` if not given.
        n_layers: How many blocks the model has. The limit is a billion weights.
        n_heads: How many attention heads a block has.
        measure: Called with ``(model, task)`` after each reported run. It returns a
            dictionary of numbers, lists or tensors, which joins the run's report. The
            names ``loss``, ``curve``, ``step`` and ``first_losses`` are taken.
        watch: The same, called along the run. Each entry becomes a list.
        watch_every: Steps between the points of a learning curve.
        watch_examples: Validation examples for one point of a curve.
        final_examples: Validation examples for the loss that is compared.
        device: CUDA, then MPS, then the CPU, unless given.
        workers: Runs at once. The default is one on a GPU or for a very short trial,
            and else one a core, up to 4. They are new processes, which are sent your
            own code as you hold it now. The limit is 256.
        keep_in: A folder that keeps every finished run, so that a later call can go
            on from them in the same way, even in another process.
        progress: Whether to draw a progress bar.
        **training: Any other field of :class:`TrainSettings`, such as ``batch_size``.
            The warm-up is 50 steps, or a quarter of a shorter run.

    Raises:
        ValueError: Before any training, for a bad argument, and for a variant that
            cannot be built or run, or that returns the wrong shape.
    """
    allowed = "a dictionary from names to FFN classes, the baseline first"
    named = isinstance(variants, Mapping) and {*map(type, variants)} == {str}
    require(named, "variants", variants, allowed)
    check_choice("match", match, ["parameters", "flops", None])
    grid = _grid("rates", rates, "[0.003, 0.01, 0.03]")
    reported, unreported = _seeds(seeds, tuning_seeds)
    check_integer("widen", widen, 0, 20)
    scales, scaling = _scales(tune_scale), tune_scale is not False
    search = Search(grid, widen, scales)
    sizes = {"d_model": d_model, "n_layers": n_layers, "n_heads": n_heads}
    check_sizes(**sizes, steps=steps, watch_every=watch_every)
    width = 4 * d_model if d_ff is None else d_ff
    check_sizes(d_ff=width)
    weights = n_layers * d_model * (4 * d_model + 2 * width)
    name = "the weights that n_layers, d_model and d_ff ask for"
    require(weights <= MOST_WEIGHTS, name, weights, f"at most {MOST_WEIGHTS:,}")
    check_integer("watch_examples", watch_examples, 1, MOST_EXAMPLES)
    check_integer("final_examples", final_examples, 1, MOST_EXAMPLES)
    settings, task = _settings(steps, training), _task(task)
    chosen = pick_device(device)
    if workers is None:
        tries = len(search.next_settings({})) + min(2, len(scales) - 1)
        runs = len(variants) * (tries * len(unreported) + len(reported))
        workers = usual_workers(chosen) if runs * steps >= WORTH_WORKERS else 1
    check_integer("workers", workers, 1, 256)
    task.model(d_ff=width, seed=0, **sizes)  # a bad size is no variant's fault

    field = {n: Variant(n, ffn, task, sizes, width) for n, ffn in variants.items()}
    costs, resized = _match([*field.values()], match), {}
    brief = Observer(str(chosen), final_examples)
    full = replace(brief, watch_examples=watch_examples, watch_every=watch_every)
    full = replace(full, watch=watch, measure=measure)
    for name, each in field.items():
        with _blaming(name, "cannot take a training step"):
            each.examine()
            resized[name] = (
                scale_first_weights(each.model(0), task, 1) if scaling else []
            )
        with _blaming(name, "fails its watch or measure"):
            full.check(each.model(0), task)
    flaws = [flaw for each in field.values() for flaw in each.flaws]
    for flaw in flaws:  # now, and not after the wait
        warnings.warn(flaw, stacklevel=2)

    def play(observer: Observer, seeds: list[int], entries: list[Entry]) -> list[list]:
        jobs = []
        for (name, (rate, scale)), seed in product(entries, seeds):
            how = replace(settings, learning_rate=rate, seed=seed)
            jobs.append(field[name].job(scale if scaling else None, how, observer))
        reports = iter(finish(jobs))
        return [[next(reports) for _ in seeds] for _ in entries]

    folder = None if keep_in is None else Path(keep_in).expanduser()
    with working("trial", workers, folder, progress) as finish:
        tried = search.run(field, partial(play, brief, unreported))
        best = {name: search.best(its) for name, its in tried.items()}
        reports = play(full, reported, [*best.items()])

    facts = {"match": match, "seeds": reported, "tuning_seeds": unreported, **sizes}
    shared = {k: v for k, v in asdict(settings).items() if k not in CHOSEN_BY}
    result = Comparison(
        rates={name: rate for name, (rate, _) in best.items()},
        scales={name: factor for name, (_, factor) in best.items()},
        parameters={name: each["parameters"] for name, each in costs.items()},
        flops={name: each["flops"] for name, each in costs.items()},
        widths={name: each.d_ff for name, each in field.items()},
        runs=dict(zip(best, reports, strict=True)),
        search=tried,
        trivial_loss=task.baseline_loss(),
        flaws=flaws,
        leaking=[name for name, each in field.items() if each.leaks],
        resized={name: its for name, its in resized.items() if its},
        settings=facts | shared | {"data_sha256": task.sha256},
    )
    for caution in result.cautions:
        warnings.warn(caution, stacklevel=2)
    return result


def _match(field: list[Variant], match: str | None) -> dict[str, dict[str, int]]:
    """Give each variant the width that costs what the first does, and return the costs."""
    costs: dict[str, dict[str, int]] = {}
    for each in field:
        with _blaming(each.name, f"cannot be built and run with d_ff={each.d_ff}"):
            costs[each.name] = each.costs()
        if match is None:
            continue
        if not costs[field[0].name][match]:
            raise ValueError(
                f"the baseline, {each.name!r}, has no {match} to match: put another "
                f"variant first, or pass match=None"
            )
        each.d_ff = each.width_for(match, costs[field[0].name][match])
        costs[each.name] = each.costs()
    return costs


@contextmanager
def _blaming(name: str, fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it is the reader's code, and may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"the variant {name!r} {fault}. {cause}") from error


def _listed(name: str, values: Any, most: int, example: str) -> list[Any]:
    usable = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(islice(values, most + 1)) if usable else []
    allowed = f"a list of 1 to {most}, such as {example}"
    require(0 < len(listed) <= most, name, values, allowed)
    return listed


def _grid(name: str, values: Iterable[float], example: str) -> list[float]:
    listed = _listed(name, values, MOST_RATES, example)
    for value in listed:
        check_positive(f"each of {name}", value)
    return sorted(set(map(float, listed)))


def _scales(tune_scale: bool | Iterable[float]) -> list[float]:
    if isinstance(tune_scale, bool):
        return SCALES if tune_scale else [1.0]
    return _grid("tune_scale", tune_scale, "[0.4, 1, 2.5], or True or False")


def _seeds(seeds: Any, tuning_seeds: int) -> tuple[list[int], list[int]]:
    """The seeds that are reported, and those that choose the rates."""
    check_integer("tuning_seeds", tuning_seeds, 1, MOST_SEEDS)
    if not isinstance(seeds, Iterable):
        check_integer("seeds", seeds, 1, MOST_SEEDS)
        seeds = range(seeds)
    listed = _listed("seeds", seeds, MOST_SEEDS, "[0, 1, 2]")
    reported = [TrainSettings(seed=seed).seed for seed in listed]
    # A seed counted twice would narrow the interval for nothing.
    require(len(set(reported)) == len(reported), "seeds", seeds, "all different")
    others = (seed for seed in count(1000) if seed not in reported)
    return reported, list(islice(others, tuning_seeds))


def _settings(steps: int, training: dict[str, Any]) -> TrainSettings:
    for name in training:
        if name in CHOSEN_BY:
            raise ValueError(f"compare sets each run's {name}: pass {CHOSEN_BY[name]}=")
        if name not in asdict(TrainSettings()):
            raise TypeError(f"neither compare nor TrainSettings takes {name!r}")
    return replace(TrainSettings(steps=steps, warmup=min(50, steps // 4)), **training)


def _task(task: Any) -> Any:
    if task is None:
        return TextTask()
    if isinstance(task, str | os.PathLike):
        return TextTask.from_file(task)
    usable = all(hasattr(task, part) for part in ["model", "sha256", "baseline_loss"])
    require(usable, "task", task, "a task such as DigitsTask(), or a text file's path")
    return task
