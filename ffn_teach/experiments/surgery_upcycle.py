"""Does a pretrained model's last FFN, upcycled, start out equal and then learn?

Only that FFN is trained, on Python's language reference. The dense FFN gets the same
steps, and each has its own learning rate, chosen on windows that are not reported.
"""

import copy
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import nn

from ffn_teach.experiments.support import editable
from ffn_teach.experiments.support.rates import tuned
from ffn_teach.lab import TextTask, seeded
from ffn_teach.layers import collect_routing
from ffn_teach.surgery import upcycle

MAX_WORKERS = 1
SETTINGS = editable.SHARED | {
    "experts": 4,
    "top_k": [1, 2],  # each is checked at the start, and the first is trained
    "steps": 16,  # of one window each
    "window": 96,
    "tuning_windows": 4,
    "test_windows": 12,
    "rates": [3e-4, 1e-3, 3e-3],
    "more_rates": 3,  # tried while the best is at an edge
    "balance_weight": 0.01,
}
LARGE = editable.LARGE | {"steps": 500, "window": 512}


def windows(
    subject: editable.EditableModel,
    text: str,
    count: int,
    length: int,
    stop: int | None = None,
) -> list:
    """Baselines of evenly spaced pieces of the text."""
    starts = torch.linspace(0, len(text) - 10 * length, count).int().tolist()[:stop]
    cut = dict(truncation=True, max_length=length, return_tensors="pt")
    pieces = (subject.tokenizer(text[n : n + 10 * length], **cut) for n in starts)
    return [_for_last_block(subject.measure(piece["input_ids"])) for piece in pieces]


def _for_last_block(baseline: editable.Baseline) -> editable.Baseline:
    """Only the last block runs again, so of all that was noted only its input is kept."""
    streams = [baseline.streams[-2]] * (len(baseline.streams) - 1)
    return editable.Baseline(baseline.ids, baseline.loss, streams, [], [], [], [])


def trained(
    subject: editable.EditableModel,
    start: nn.Module,
    data: list,
    balance: float,
    rate: float,
) -> tuple[nn.Module, list[float]]:
    """A copy of the layer after a step on each window, and its loss at each step."""
    layer, last = copy.deepcopy(start).requires_grad_(), len(subject.ffns) - 1
    optimiser, curve = torch.optim.Adam(layer.parameters(), rate, fused=True), []
    with subject.edited({last: layer}):
        for baseline in data:
            with collect_routing(layer) as routings:
                loss = subject.loss(baseline, first=last)
            optimiser.zero_grad()
            (loss + balance * sum(r.balance_loss() for r in routings)).backward()
            optimiser.step()
            curve.append(loss.item())
    return layer.requires_grad_(False), curve


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject, task = editable.load(model, device), TextTask()
    baselines = subject.baselines(range(settings["passages"]))
    last = len(subject.ffns) - 1
    result = subject.record(baselines)
    result |= {"block": last, "training_sha256": task.sha256}

    def losses(layer: nn.Module, some: list) -> list[float]:
        with subject.edited({last: layer}):
            return subject.losses(some, first=last)

    dense, moes = subject.ffns[last], []
    for top_k in settings["top_k"]:
        with seeded(seed):
            moes.append(upcycle(dense, settings["experts"], top_k))
        new = losses(moes[-1], baselines)
        gaps = (
            abs(a - baseline.loss) for a, baseline in zip(new, baselines, strict=True)
        )
        result[f"gap at top-{top_k}"] = max(gaps)

    texts = {name: task.decode(tokens.tolist()) for name, tokens in task.splits.items()}
    length, tuning = settings["window"], settings["tuning_windows"]
    steps, stop = settings["steps"], settings.get("stop_after")
    data = windows(subject, texts["train"], steps, length, stop)
    held = windows(
        subject, texts["validation"], tuning + settings["test_windows"], length
    )
    tune = held[:: len(held) // tuning][:tuning]
    test = [baseline for baseline in held if not any(baseline is each for each in tune)]
    result["before"] = [baseline.loss for baseline in test]

    def at_its_best_rate(start: nn.Module) -> dict[str, Any]:
        train = partial(trained, subject, start, data, settings["balance_weight"])
        most = len(settings["rates"]) + settings["more_rates"]

        def tuning_loss(rate: float, _seed: int) -> float:
            layer, _ = train(rate)
            return fmean(losses(layer, tune))

        found = tuned(tuning_loss, settings["rates"], factor=3, most=most)
        tried = zip(found["tuning_rates"], found["tuning_losses"], strict=True)
        layer, curve = train(found["learning_rate"])
        return {
            "rate": found["learning_rate"],
            "tuning": [(rate, loss) for rate, (loss,) in tried],
            "curve": curve,
            "after": losses(layer, test),
        }

    result["dense"] = at_its_best_rate(dense)
    result["upcycled"] = at_its_best_rate(moes[0])
    return result
