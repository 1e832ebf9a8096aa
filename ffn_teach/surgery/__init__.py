"""Changing a model's FFNs: replace, remove, prune, quantise and upcycle.

The usual operation is to ``extract`` an FFN, edit the copy, and ``replace`` the original
with it. Only the last step changes the model.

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
