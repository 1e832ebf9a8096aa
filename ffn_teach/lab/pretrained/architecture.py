"""A model's modules and shapes without its weights, for counting."""

import os
from collections.abc import Mapping
from itertools import count
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from ffn_teach._checks import check_integer, require
from ffn_teach._extras import need
from ffn_teach.lab.pretrained.config import (
    check_limits,
    config_from,
    load_config,
    summary,
)

MAX_MODULES = 40_000


def load_architecture(
    source: str | os.PathLike[str] | Mapping[str, Any] | Any,
) -> nn.Module:
    """A model on the meta device: every shape, no weights, and next to no memory.

    It can be counted and searched, but not run. Only the config is read, and no code
    from the model's repository runs. The model has the head that its config names, or
    else a language-model head if its family generates text.

    Args:
        source: A Hugging Face name, a folder, a ``config.json``, a config object, or
            a dictionary of a config's fields. Fields that it lacks keep the defaults
            of its ``model_type``.

    Raises:
        ValueError: For a top-k above the number of experts, or more than 1,000 layers,
            65,536 experts, 40,000 modules or a width of 2²⁰.
    """
    transformers = need("transformers", "models")
    config = load_config(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(config, Mapping):
        config = config_from(config)
    allowed = "a name, a folder, a config.json, a config or a dictionary"
    require(
        isinstance(config, transformers.PretrainedConfig), "source", source, allowed
    )
    return skeleton(config)


def skeleton(config: Any) -> nn.Module:
    """The model that a config describes, on the meta device."""
    check_limits(config.to_dict())
    layers = getattr(config.get_text_config(), "num_hidden_layers", 1)
    check_integer("the config's num_hidden_layers", layers, 1)
    transformers, built = need("transformers", "models"), count()

    def limit(*_: Any) -> None:
        if next(built) > MAX_MODULES:
            raise ValueError(f"it has more than {MAX_MODULES:,} modules")

    try:
        with torch.device("meta"), register_module_module_registration_hook(limit):
            model = class_for(transformers, config)(config).eval()
    except Exception as error:  # each family finds a bad config in its own way
        problem = f"transformers cannot build a {config.model_type} from this config"
        raise ValueError(f"{problem}: {summary(error)}") from error
    # The text half of a model that also sees may have no class with the whole one's head.
    whole = config.model_type.removesuffix("_text")
    seeing = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    if whole in seeing and not (config.architectures or model.can_generate()):
        table = model.get_input_embeddings().weight
        model.lm_head = nn.Linear(table.shape[1], len(table), bias=False, device="meta")
        if getattr(config, "tie_word_embeddings", False):
            model.lm_head.weight = table
    for router in model.modules():
        scores = getattr(router, "weight", None)
        experts = len(scores) if isinstance(scores, nn.Parameter) else None
        experts = getattr(router, "num_experts", experts)
        if isinstance(experts, int) and hasattr(router, "top_k"):
            name = f"the config's top-k (num_experts_per_tok), with {experts} experts,"
            check_integer(name, router.top_k, 1, experts)
    return model


def class_for(transformers: Any, config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    heads = [
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    ]
    # An encoder such as BERT has a causal class too, but was not published as one.
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        heads.append(transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    known = (each for each in heads if type(config) in each)
    found = next(known, transformers.MODEL_MAPPING)[type(config)]
    return found[0] if isinstance(found, tuple) else found  # Funnel has two
