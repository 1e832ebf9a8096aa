"""``save_pretrained`` for an edited model: no folder may open with other weights.

A model that its config describes is written as it is, and another as its stock twin. If
it has none, the folder is one that only our loaders open.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch import distributed as ranks

from ffn_teach._guard import is_edited
from ffn_teach.probes.state import copy_without_hooks
from ffn_teach.surgery import blueprint, configs, switching
from ffn_teach.surgery.blueprint import Content
from ffn_teach.surgery.export import NO_CONFIG, export, take_back
from ffn_teach.surgery.joining import forget_source
from ffn_teach.surgery.switching import BLUEPRINT, CONFIG, WEIGHTS

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# from_pretrained quotes the name of a file of weights that it cannot read.
NOTICE = {
    WEIGHTS: "this model has edited FFNs that its config does not describe. Open the "
    "folder with ffn_teach.lab.load_pretrained"
}


def save_pretrained(
    write: Callable, model: PreTrainedModel, *args: object, **kwargs: object
) -> None:
    """What an edited model does in place of ``write``, which is transformers' method."""
    if _is_as_built(model):
        return write(model, *args, **kwargs)
    options = inspect.signature(write).bind(model, *args, **kwargs).arguments
    _, folder = options.pop("self"), Path(options.pop("save_directory"))
    options |= options.pop("kwargs", {})
    helper = ranks.is_available() and ranks.is_initialized() and ranks.get_rank() > 0
    if helper or not options.get("is_main_process", True):
        return
    if model._hf_peft_config_loaded:  # only the adapters are written
        forget_source([model])
        return write(model, folder, **options)
    if "state_dict" in options:  # the Trainer, which would resume a shard at a time
        options.setdefault("max_shard_size", 2**62)
    if options.get("push_to_hub"):
        options.setdefault("repo_id", folder.resolve().name)
    stock, why_not = model, ""
    shapes = configs.shapes_in(model, model.config)
    if configs.has_new_layers(model) or shapes != configs.shapes_of(model):
        held, given = blueprint.tensors_of(model), options.pop("state_dict", None) or {}
        swaps = {
            id(t): blueprint.like(t, given[k]) for k, t in held.items() if k in given
        }
        model = copy_without_hooks(model, blueprint.same_tensors(model) | swaps)
        try:
            stock = export(model)
        except ValueError as error:
            why_not = NO_CONFIG.format(str(error).rstrip("."))

    advice = f"Nothing was written to {folder}: choose a new folder."
    weights = any(file.suffix in (".safetensors", ".bin") for file in folder.glob("*"))
    opens = weights and (folder / CONFIG).exists() and not holds_edited(folder)
    if why_not and (opens or options.get("push_to_hub")):
        raise ValueError(
            f"{why_not} Plain transformers could not open it, so it may not be pushed "
            f"to the hub or replace a model that opens. {advice}"
        )
    with switching.new_model_in(folder) as draft:
        if not why_not:
            write(stock, draft, **options)
        fault = why_not and _write_as_it_is(write, model, draft, options)
        if fault and holds_edited(folder) and (folder / BLUEPRINT).exists():
            raise ValueError(f"{fault} So it may not replace one that opens. {advice}")
    if why_not:
        fault = fault and f"The folder holds weights without their layers: {fault}"
        rest = fault or "Only ffn_teach.lab.load_pretrained opens this folder."
        warnings.warn(f"{why_not} {rest}", stacklevel=3)


def _is_as_built(model: PreTrainedModel) -> bool:
    """Whether our layers are in it only because the reader's own class builds them."""
    if is_edited(model) or blueprint.is_stock(model):
        return False
    if model._hf_peft_config_loaded:
        return True
    return configs.shapes_in(model, model.config) in ({}, configs.shapes_of(model))


def _write_as_it_is(
    write: Callable, model: PreTrainedModel, draft: Path, options: Content
) -> str:
    """The weights by their own names, a blueprint, and a config that stops transformers.

    Returns why there is no blueprint, if so: the weights still serve to resume from.
    """
    state, seen = model.state_dict(), set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        tied = name in model.all_tied_weights_keys  # transformers leaves these out
        if tensor in seen and not tied:  # and safetensors refuses any other repeat
            state[name] = tensor.detach().clone()
        seen.add(tensor)
    # A reader who brings a config of their own is stopped by the size of one tensor.
    usual = configs.shapes_in(model, model.config)
    decoy = dict.fromkeys(
        [k for k in usual if k not in state][:1], torch.zeros(1, 1, 1)
    )
    options = options | {"state_dict": state | decoy, "save_original_format": False}
    write(model, draft, **options)
    switching.write(draft / CONFIG, switching.read(draft / CONFIG) | NOTICE)
    try:
        base = blueprint.base_of(model)
        content = blueprint.draw_up(model, base, blueprint.skeleton_of(base))
    except ValueError as error:
        return str(error)
    tensors, skipped = content["tensors"], model._keys_to_ignore_on_save or ()
    stored = tensors.keys() & state.keys() - {*skipped}
    empty = blueprint.stand_ins(tensors[name] for name in stored)
    content["tensors"] = {k: empty.get(id(t), t) for k, t in tensors.items()}
    blueprint.write(content, draft / BLUEPRINT)
    return ""


def holds_edited(folder: Path) -> bool:
    """Whether its last save was of a model that no stock config describes."""
    return switching.weights_named_in(folder).endswith(NOTICE[WEIGHTS])


def load_state_dict(
    load: Callable,
    model: PreTrainedModel,
    state_dict: dict[str, Tensor],
    *args: object,
    **kwargs: object,
) -> object:
    """Load what :func:`save_pretrained` wrote, under whichever names. The Trainer resumes so."""
    own = model.state_dict().keys()
    state = {k: t for k, t in state_dict.items() if k in own or t.shape != (1, 1, 1)}
    if state.keys() - own and own - state.keys():
        with suppress(ValueError, RuntimeError):  # they are some other model's weights
            state = take_back(model, dict(state))
    return load(model, state, *args, **kwargs)
