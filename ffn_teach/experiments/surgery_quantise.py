"""What does rounding an FFN to 8 or 4 bits cost, and which numbers make it hard?"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.experiments.support import editable
from ffn_teach.probes import find_ffns, hidden_values
from ffn_teach.surgery.shrinking import quantise, round_to_bits

MAX_WORKERS = 1
SETTINGS = editable.SHARED | {
    "bits": [8, 4],
    "scales": ["matrix", "row", "group"],
    "group": 32,
    "hidden_bits": 8,
}
LARGE = editable.LARGE


def rounded(ffn: nn.Module, bits: int, scale: str, group: int = 32) -> nn.Module:
    """A copy with one scale for each ``"matrix"``, ``"row"`` or ``"group"``."""
    if scale != "matrix":
        return quantise(ffn, bits, {"row": None, "group": group}[scale])
    twin = copy.deepcopy(ffn)
    for weight in (p.data for p in twin.parameters() if p.ndim == 2):
        weight.copy_(_with_one_scale(weight, bits))
    return twin


def _with_one_scale(values: Tensor, bits: int) -> Tensor:
    return round_to_bits(values.flatten(), bits, values.numel()).view_as(values)


@contextmanager
def hidden_rounded(
    subject: editable.EditableModel, bits: int, scale: str
) -> Iterator[None]:
    """Round every FFN's hidden values, with one scale a ``"passage"`` or a ``"token"``."""

    def hook(_: nn.Module, args: tuple) -> Tensor:
        if scale == "passage":
            return _with_one_scale(args[0], bits)
        return round_to_bits(args[0], bits, args[0].shape[-1])

    with ExitStack() as hooks:
        for ffn in subject.ffns:
            hooks.enter_context(ffn.w_2.register_forward_pre_hook(hook))
        yield


def zeroed(ffn: Any, outlier: dict[str, Any]) -> nn.Module:
    """A copy without the one weight that :func:`trace_outlier` found."""
    twin = copy.deepcopy(ffn)
    twin.w_2.weight.data[outlier["channel"], outlier["unit"]] = 0
    return twin


def trace_outlier(
    subject: editable.EditableModel, baseline: editable.Baseline
) -> dict[str, Any]:
    """Follow the largest FFN output on one text back to the weight that gave most."""
    peaks = torch.stack(baseline.peaks)
    block, token = divmod(int(peaks.argmax()), peaks.shape[1])
    ffn = subject.ffns[block]
    (hidden,) = hidden_values(
        subject.model, baseline.ids, sites=find_ffns(ffn)
    ).values()
    hidden, weight = hidden[token].to(subject.device), ffn.w_2.weight
    channel = int(ffn.w_2(hidden).abs().argmax())
    output, terms = ffn.w_2(hidden)[channel], weight[channel] * hidden
    units = (terms * output.sign()).topk(8).indices
    unit = int(units[0])
    return {
        "block": block,
        "unit": unit,
        "channel": channel,
        "output": output.item(),
        "hidden": hidden[unit].item(),
        "weight": weight[channel, unit].item(),
        "weight_rank": int((weight.abs() >= weight[channel, unit].abs()).sum()),
        "median_weight": weight.abs().median().item(),
        "units": units.tolist(),
        "terms": terms[units].tolist(),
    }


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject = editable.load(model, device)
    baselines = subject.baselines(range(settings["passages"]))
    result = subject.record(baselines)
    for bits in settings["bits"]:
        for scale in settings["scales"]:
            edit = partial(rounded, bits=bits, scale=scale, group=settings["group"])
            with subject.everywhere(edit):
                result[f"{bits} bits by {scale}"] = subject.losses(baselines)
    for scale in ["passage", "token"]:
        with hidden_rounded(subject, settings["hidden_bits"], scale):
            result[f"hidden by {scale}"] = subject.losses(baselines)

    found = trace_outlier(subject, baselines[0])
    block = found["block"]
    with subject.edited({block: zeroed(subject.ffns[block], found)}):
        result["without the weight"] = subject.losses(baselines, first=block)
        found["output_after"] = (
            subject.measure(baselines[0].ids).peaks[block].max().item()
        )
    return result | {
        "outlier": found,
        # Each is by passage, then by block.
        "first_token": [
            [p[0].item() for p in baseline.peaks] for baseline in baselines
        ],
        "later_tokens": [
            [p[1:].max().item() for p in baseline.peaks] for baseline in baselines
        ],
        "median": [baseline.medians for baseline in baselines],
    }
