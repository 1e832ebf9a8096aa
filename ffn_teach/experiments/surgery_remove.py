"""What does a pretrained model lose without each of its FFNs?"""

from typing import Any

from ffn_teach.experiments.support import editable
from ffn_teach.probes import find_ffns
from ffn_teach.surgery import without

MAX_WORKERS = 1
SETTINGS = editable.SHARED | {"every": 1}  # 2 would try every second FFN
LARGE = editable.LARGE


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject = editable.load(model, device)
    baselines = subject.baselines(range(settings["passages"]))
    losses = []
    for n, site in [*enumerate(find_ffns(subject.model))][:: settings["every"]]:
        with without(subject.model, site):
            losses.append(subject.losses(baselines, first=n))
    return subject.record(baselines) | {"without": losses}
