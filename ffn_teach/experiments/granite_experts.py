"""What do a real model's experts specialise in, and how many does a batch touch?"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from ffn_teach.experiments import granite_routing
from ffn_teach.experiments.expert_use import Reading, read, study
from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import load_pretrained, load_tokenizer, passages
from ffn_teach.probes import find_ffns

MAX_WORKERS = 1
SETTINGS = {
    "model": granite_routing.SETTINGS["model"],
    "passages": granite_routing.SETTINGS["passages"],
    "shuffles": 50,
    "grid": {},
    "seeds": [0],
}
LARGE = granite_routing.LARGE
# Whether a partner is the same token, and whether it is in the same kind of text.
PARTNERS = list(product([True, False], repeat=2))


def in_common(readings: Sequence[Reading], seed: int) -> dict[str, Any]:
    """How many experts a token has in common with four partners in other passages.

    Only tokens that have all of the ``PARTNERS`` count, so the four are comparable.
    """
    used = torch.cat([each.used for each in readings]).numpy()
    rows = [(n, r.kind, token) for n, r in enumerate(readings) for token in r.tokens]
    passage, kind, token = (
        np.unique(column, return_inverse=True)[1] for column in zip(*rows, strict=True)
    )
    generator, found = np.random.default_rng(seed), {}
    for n in range(len(used)):
        same, alike, apart = token == token[n], kind == kind[n], passage != passage[n]
        pools = [
            np.flatnonzero(apart & (same == a) & (alike == b)) for a, b in PARTNERS
        ]
        if all(map(len, pools)):
            partners = [generator.choice(pool) for pool in pools]
            found[n] = (used[partners] * used[n]).sum(axis=-1)  # (partners, layers)
    common, where = np.stack([*found.values()]), passage[[*found]]
    return {
        "common": common.mean(axis=0).tolist(),
        "passage_common": [
            common[where == n].mean(axis=(0, 2)).tolist() for n in np.unique(where)
        ],
    }


def run(settings: dict[str, Any], device: str, seed: int) -> dict:
    model = load_pretrained(settings["model"], device)
    tokenizer, sites = load_tokenizer(settings["model"]), find_ffns(model)
    texts, batches = passages(), tokenised(tokenizer)
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    readings = [
        read(model, sites, [batches[n]], decode, texts[n].kind)
        for n in settings["passages"]
    ]
    return (
        provenance(settings["model"])
        | {"passage_names": [texts[n].name for n in settings["passages"]]}
        | study(readings, shuffles=settings["shuffles"], seed=seed)
        | in_common(readings, seed)
    )
