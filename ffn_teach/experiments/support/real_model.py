"""What the experiments on pretrained models share."""

import hashlib
from pathlib import Path
from typing import Any

from torch import Tensor

from ffn_teach._extras import need
from ffn_teach.lab import passages
from ffn_teach.lab.pretrained.windows import MAX_UNKNOWN

PASSAGE_TOKENS = 256


def tokenised(tokenizer: Any) -> list[Tensor]:
    """Each passage as ``(1, length)`` token ids, cut so that none outweighs the rest."""
    options = dict(truncation=True, max_length=PASSAGE_TOKENS, return_tensors="pt")
    return [tokenizer(each.text, **options)["input_ids"] for each in passages()]


def readable(tokenizer: Any) -> dict[str, Tensor]:
    """The same by name, without any that is in a script which the model lacks."""
    named = zip(passages(), tokenised(tokenizer), strict=True)
    return {
        passage.name: ids
        for passage, ids in named
        if (ids == tokenizer.unk_token_id).float().mean() <= MAX_UNKNOWN
    }


def provenance(name: str) -> dict[str, Any]:
    """Which text and which weights a run used."""
    cached = need("huggingface_hub", "models").try_to_load_from_cache
    text = "\n\n".join(each.text for each in passages())
    return {
        "text_sha256": hashlib.sha256(text.encode()).hexdigest(),
        "revision": Path(cached(name, "config.json")).parent.name,
    }
