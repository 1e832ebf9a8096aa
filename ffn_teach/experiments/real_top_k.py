"""How many of its hidden units can a pretrained model do without, token by token?"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ffn_teach.experiments.support.real_model import provenance, readable
from ffn_teach.lab import Subject, load_pretrained, load_subject, load_tokenizer
from ffn_teach.lab.pretrained.windows import hide_spans
from ffn_teach.probes import activation_stats
from ffn_teach.probes.activations import DEFINITIONS
from ffn_teach.probes.batches import has_encoder

MAX_WORKERS = 1
SETTINGS = {
    "shares": [1.0, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01],
    "passages": 24,
    "grid": {
        "model": [
            "google-t5/t5-small",
            "openai-community/gpt2",
            "HuggingFaceTB/SmolLM2-135M",
        ]
    },
    "seeds": [0],
}
LARGE = {
    "grid": {
        "model": [
            "google-t5/t5-base",
            "openai-community/gpt2-large",
            "HuggingFaceTB/SmolLM2-1.7B",
        ]
    }
}


@contextmanager
def without_negatives(subject: Subject) -> Iterator[None]:
    with ExitStack() as hooks:
        for site in subject.sites:
            hooks.enter_context(
                site.down.register_forward_pre_hook(lambda _, h: h[0].relu())
            )
        yield


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    module, tokenizer = load_pretrained(model, device), load_tokenizer(model)
    subject = load_subject(module, tokenizer=tokenizer, seed=seed)
    texts = dict(list(readable(tokenizer).items())[: settings["passages"]])
    batches: list[Any] = list(texts.values())
    if has_encoder(module):
        batches = [hide_spans(ids, tokenizer, seed) for ids in batches]
    each = [replace(subject, batches=[batch]) for batch in batches]
    negatives = [one.cost(lambda: without_negatives(subject)) for one in each]
    result = provenance(model) | {
        "passages": list(texts),
        # By passage, then by share.
        "loss": [
            [one.top_k_cost(share) for share in settings["shares"]] for one in each
        ],
        "losses_without_negatives": negatives,
        "loss_without_negatives": sum(negatives) / len(negatives),
    }
    for definition in DEFINITIONS:
        stats = [
            activation_stats(module, batch, definition=definition, sites=subject.sites)
            for batch in batches
        ]
        shares = np.array([[layer.share for layer in layers] for layers in stats])
        result[f"{definition}_by_passage"] = shares.tolist()
        result[definition] = shares.mean(axis=0).tolist()
    return result | {"tokens": sum(ids.numel() for ids in texts.values())}
