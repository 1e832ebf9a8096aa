"""Making transformers' ``save_pretrained`` right for an edited model.

By itself it writes the old config beside the new weights, and ``from_pretrained`` then
fills the FFNs with random numbers. So an edited model is written as its stock twin if
it has one, and otherwise as a folder that only our loaders open.

The two methods are wrapped on transformers' base class, since a layer can be put into
a part of a model, or by hand, where the whole model never hears of it. A model without
our layers goes straight through.
"""

import inspect
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ffn_teach.surgery import blueprint
from ffn_teach.surgery.configs import ADVICE
from ffn_teach.surgery.export import export, take_back
from ffn_teach.surgery.joining import is_transplant

BLUEPRINT = "ffn_teach_blueprint.pt"
# from_pretrained reads the file that this field names, and quotes the name if it cannot.
NOTICE = {
    "transformers_weights": "this model has edited FFNs that its config does not "
    "describe. Open the folder with ffn_teach.lab.load_pretrained"
}
SHARD = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")


def guard_save_pretrained() -> None:
    """Do it once, and only in a program that has a model of transformers."""
    base = getattr(
        sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None
    )
    if base is None or "_guarded_by_ffn_teach" in vars(base):
        return
    save, load = base.save_pretrained, base.load_state_dict

    @wraps(save)
    def save_pretrained(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_edited(model):
            return save(model, *args, **kwargs)
        options = inspect.signature(save).bind(model, *args, **kwargs).arguments
        _, folder = options.pop("self"), options.pop("save_directory")
        return _save(save, model, Path(folder), options.pop("kwargs", {}) | options)

    @wraps(load)
    def load_state_dict(model: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        state = _by_own_names(model, state_dict) if _is_edited(model) else state_dict
        return load(model, state, *args, **kwargs)

    base.save_pretrained, base.load_state_dict = save_pretrained, load_state_dict
    base._guarded_by_ffn_teach = True


def holds_edited(folder: Path) -> bool:
    """Whether its last save was of a model that no stock config describes."""
    config = folder / "config.json"
    there = (folder / BLUEPRINT).is_file() and config.is_file()
    return there and all(
        text.encode() in config.read_bytes() for text in NOTICE.values()
    )


def _holds_stock(folder: Path) -> bool:
    weights = any(file.suffix in (".safetensors", ".bin") for file in folder.glob("*"))
    return weights and (folder / "config.json").exists() and not holds_edited(folder)


def _fault_in(folder: Path) -> str | None:
    """Why an edited model's folder cannot be opened, if its blueprint says so."""
    try:
        with (folder / BLUEPRINT).open("rb") as file:
            return blueprint.unpickle(file, []).get("fault")
    except (ValueError, RuntimeError):
        return "its blueprint is damaged."


def _is_edited(model: Any) -> bool:
    """A class of the reader's own may have been built with our layers."""
    ours = (type(part).__module__.startswith("ffn_teach.") for part in model.modules())
    return any(map(is_transplant, model.modules())) or (
        blueprint.is_stock(model) and any(ours)
    )


def _save(save: Callable, model: Any, folder: Path, options: dict[str, Any]) -> None:
    """Write a draft, and move it in when it is whole."""
    if not options.get("is_main_process", True):
        return
    if folder.is_file():
        raise NotADirectoryError(
            f"{folder} is a file, and save_pretrained writes a folder"
        )
    if "state_dict" in options:  # the Trainer, which would resume a shard at a time
        options.setdefault("max_shard_size", 2**62)
    held, given = blueprint.tensors_of(model), options.pop("state_dict", None) or {}
    swaps = {id(t): t for t in held.values()}
    swaps |= {id(t): blueprint.like(t, given[k]) for k, t in held.items() if k in given}
    twin = blueprint.bare_copy(model, swaps)
    try:
        stock, why_not = export(twin, own_copy=False), ""
    except ValueError as error:
        stock, why_not = None, str(error).removesuffix(ADVICE)
    advice = f"Nothing was written to {folder}: choose a new folder."
    if why_not and (_holds_stock(folder) or options.get("push_to_hub")):
        raise ValueError(
            f"{why_not}. Plain transformers could not open it, so it may not be pushed "
            f"to the hub or replace a model that opens. {advice}"
        )

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as place:
        draft = Path(place, folder.resolve().name)  # the name is the hub's default
        if why_not:
            _save_as_it_is(save, twin, draft, options)
        else:
            save(stock, draft, **options)
        fault = _fault_in(draft) if why_not else None
        if fault and holds_edited(folder) and not _fault_in(folder):
            raise ValueError(f"{fault} So it may not replace one that opens. {advice}")
        written = {file.name for file in draft.iterdir()}
        for name in sorted(written):
            (draft / name).replace(folder / name)
    for file in folder.iterdir():  # what an earlier save left would be read first
        stale = SHARD.fullmatch(file.name) and any(map(SHARD.fullmatch, written))
        if (stale or file.name == BLUEPRINT) and file.name not in written:
            file.unlink()
    if fault:
        message = f"{why_not}. The folder holds weights without their layers: {fault}"
        warnings.warn(message, stacklevel=3)
    elif why_not:
        message = f"{why_not}. Only ffn_teach.lab.load_pretrained opens this folder."
        warnings.warn(message, stacklevel=3)


def _save_as_it_is(
    save: Callable, model: Any, draft: Path, options: dict[str, Any]
) -> None:
    """The weights by their own names, a blueprint, and a config that stops transformers."""
    state, seen = model.state_dict(), set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        tied = name in model.all_tied_weights_keys  # transformers leaves these out
        if tensor in seen and not tied:  # and safetensors refuses any other repeat
            state[name] = tensor.detach().clone()
        seen.add(tensor)
    content: dict[str, Any] = {"model_format": blueprint.FORMAT}
    try:
        base = blueprint.base_of(model)
        skeleton = blueprint.skeleton_of(base)
        lost = [name for name in skeleton.state_dict() if name not in state]
        # A reader who brings a config of their own is stopped by this one's size.
        state |= dict.fromkeys(lost[:1], torch.zeros(1, 1, 1))
        content = blueprint.draw_up(model, base, skeleton)
        skipped = model._keys_to_ignore_on_save or ()
        stored = (
            t for k, t in content["tensors"].items() if k in state and k not in skipped
        )
        empty = blueprint.stand_ins(stored)
        content["tensors"] = {
            k: empty.get(id(t), t) for k, t in content["tensors"].items()
        }
    except ValueError as error:  # a checkpoint still serves to resume from
        content["fault"] = str(error)
    save(model, draft, **options | {"state_dict": state, "save_original_format": False})
    torch.save(content, draft / BLUEPRINT)
    # With PEFT's adapters only they are written, and would be put on the unedited model.
    no_base = {"base_model_name_or_path": "the edited model, which was not saved here"}
    for file in [*draft.glob("config.json"), *draft.glob("adapter_config.json")]:
        fields = json.loads(file.read_text(encoding="utf-8"))
        fields |= NOTICE if file.name == "config.json" else no_base
        file.write_text(json.dumps(fields, indent=2), encoding="utf-8")


def _by_own_names(model: Any, state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """What :func:`_save` wrote, as the edited model names it. The Trainer resumes so.

    The weights of a stock twin are put into the model on the way.
    """
    own = model.state_dict()
    if not (strange := state.keys() - own.keys()):
        return state
    if len(strange) == 1 and state[min(strange)].shape == (1, 1, 1):
        return {name: tensor for name, tensor in state.items() if name in own}
    with suppress(ValueError, RuntimeError):  # they are some other model's weights
        return take_back(model, dict(state)) if own.keys() - state.keys() else state
    return state


guard_save_pretrained()  # for an edited model that is being unpickled
