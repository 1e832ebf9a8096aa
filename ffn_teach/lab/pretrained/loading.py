"""Loading a pretrained model and its tokenizer."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ffn_teach._checks import require
from ffn_teach._extras import need
from ffn_teach.lab.device import pick_device, pick_dtype
from ffn_teach.lab.pretrained.architecture import class_for, skeleton
from ffn_teach.lab.pretrained.config import load_config, source_of, summary
from ffn_teach.lab.pretrained.saving import load_model
from ffn_teach.probes import count_parameters
from ffn_teach.surgery.blueprint import like, put, tensors_of
from ffn_teach.surgery.folders import holds_edited


def load_pretrained(
    name: str | os.PathLike[str],
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> nn.Module:
    """A model from a Hugging Face name or a local folder, in eval mode.

    It has the head that it was saved with. No code from the model's repository runs.
    The folder may be one that ``save_pretrained`` wrote for an edited model.

    Args:
        name: The name or the folder.
        device: Where it goes; by default where :func:`pick_device` says.
        dtype: By default float32, but 16 bits for a model of over a billion
            parameters on a GPU.
    """
    transformers = need("transformers", "models")
    source, place = source_of(name), pick_device(device)
    floats = isinstance(dtype, torch.dtype) and dtype.is_floating_point
    require(dtype is None or floats, "dtype", dtype, "one such as torch.bfloat16")
    if holds_edited(Path(source)):
        edited: Any = load_model(source)
        edited.name_or_path = edited.config.name_or_path = source
        dtype = dtype or pick_dtype(place, count_parameters(edited))
        return _cast(edited, dtype).to(place)
    config = load_config(name)
    size = 0 if place.type == "cpu" else count_parameters(skeleton(config))
    dtype = dtype or pick_dtype(place, size)
    options = dict(config=config, dtype=dtype, output_loading_info=True)
    kinds = [class_for(transformers, config)]
    if kinds[0].__name__ not in (config.architectures or []):
        kinds.append(transformers.AutoModel)  # someone's subclass: it may have no head
    advice = "Save or download it again. For its sizes alone, use load_architecture."
    for kind in kinds:
        try:
            model, report = kind.from_pretrained(source, **options)
        except Exception as error:  # safetensors, pickle and the hub each have theirs
            problem = f"the weights of {str(name)!r} are missing, cut short or damaged"
            raise ValueError(f"{problem} ({summary(error)}). {advice}") from error
        # transformers fills in what a checkpoint lacks with random numbers.
        lacking = sorted(key for key in report["missing_keys"] if "pooler" not in key)
        if not lacking:
            model.name_or_path = model.config.name_or_path = source
            return model.to(place).eval()
    problem = f"{str(name)!r} lacks {len(lacking)} tensors, such as {lacking[0]}"
    raise ValueError(f"{problem}. {advice}")


def _cast(model: Any, dtype: torch.dtype) -> nn.Module:
    """As ``from_pretrained`` would: rotary frequencies and the like stay in float32."""
    if model.dtype == dtype:
        return model
    if dtype == torch.float16 and model._keep_in_fp32_modules:
        raise ValueError(
            f"the FFNs of an edited {model.config.model_type} could overflow in "
            f"float16. Pass dtype=torch.bfloat16 or torch.float32."
        )
    with torch.device("meta"):
        usual = tensors_of(model._from_config(copy.deepcopy(model.config), dtype=dtype))
    exact = {
        name: like(tensor, tensor.data.float())
        for name, tensor in tensors_of(model).items()
        if name in usual and usual[name].dtype == torch.float32 != dtype
    }
    put(model.to(dtype), exact)
    return model


def load_tokenizer(name: str | os.PathLike[str]) -> Any:
    """The tokenizer that goes with :func:`load_pretrained`'s model."""
    transformers = need("transformers", "models")
    problem = (
        f"found no tokenizer for {str(name)!r}. Pass tokenizer=, or pass inputs= if "
        f"the model does not read text."
    )
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source_of(name), trust_remote_code=False
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(problem) from error
    # With no vocabulary file, transformers makes one of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError(problem)
    return tokenizer


def token_labels(tokenizer: Any, text: str) -> list[str]:
    """Each token of a text, as the characters that it stands for.

    Decoding tokens one at a time would garble a character that is split over several
    tokens, as Chinese is in GPT-2. Here each of them shows the whole character.
    """
    encoded = tokenizer(text, return_offsets_mapping=True)
    labels = []
    for token, (start, end) in zip(
        encoded["input_ids"], encoded["offset_mapping"], strict=True
    ):
        decoded = tokenizer.decode(token)
        garbled = "\ufffd" in decoded or token == tokenizer.unk_token_id
        labels.append(text[start:end] if garbled else decoded or " ")
    return labels
