"""Changing a model's FFNs: replace, remove, prune, quantise and upcycle.

The usual operation has three steps, and only the last one changes the model::

    site = find_ffns(model)[3]
    smaller = prune(extract(site), keep=range(site.d_ff // 2))
    replace(model, site, smaller)

Every function checks its arguments first, so after an error nothing has changed.
"""

from ffn_teach.surgery.edits import StraightThroughRouter as StraightThroughRouter
from ffn_teach.surgery.edits import prune, replace, upcycle, without
from ffn_teach.surgery.export import to_transformers
from ffn_teach.surgery.pruning import prune_model
from ffn_teach.surgery.shrinking import (
    by_activation,
    by_weight_size,
    keep_best,
    quantise,
)

__all__ = [
    "by_activation",
    "by_weight_size",
    "keep_best",
    "prune",
    "prune_model",
    "quantise",
    "replace",
    "to_transformers",
    "upcycle",
    "without",
]
