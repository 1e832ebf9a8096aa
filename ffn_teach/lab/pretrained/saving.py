"""A model in one file: the small language model, or one of transformers', edited or not."""

import copy
import json
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ffn_teach import layers
from ffn_teach._checks import require
from ffn_teach._extras import need
from ffn_teach._files import replacing
from ffn_teach.lab.device import seeded
from ffn_teach.lab.transformer import TinyTransformer, ffns_of
from ffn_teach.probes.batches import uncompiled
from ffn_teach.probes.find.dry_run import same
from ffn_teach.probes.state import observing
from ffn_teach.surgery import blueprint, folders, switching
from ffn_teach.surgery.blueprint import Content

FORMATS = [blueprint.FORMAT, "edited 1", 1]  # the first is written
NOT_WHOLE = "{} is not a whole file from save_model"
BROKEN_ZIP = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError
TRUST = " If you trust those, pass them as ffn=."


def save_model(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model to one file, with its settings and vocabulary.

    It is a :class:`TinyTransformer` or a model from transformers, and may have been
    edited. A Hugging Face tokenizer is not included. The model is first built again
    from what will be written; if that fails, or the writing does, the old file stays.
    """
    model = uncompiled(model)
    if isinstance(model, TinyTransformer):
        content = _draw_up_small(model)
    else:
        allowed = "a TinyTransformer or a transformers model"
        require(blueprint.is_stock(model), "model", type(model), allowed)
        base = blueprint.base_of(model)
        content = blueprint.draw_up(model, base, blueprint.skeleton_of(base))
    if Path(path).expanduser().is_dir():
        raise IsADirectoryError(
            f"{path} is a folder: give a file's name, such as model.pt"
        )
    with replacing(path) as draft:
        blueprint.write(content, draft)
        odd = torch.serialization.get_unsafe_globals_in_checkpoint(draft)
        require(not odd, "the weights", odd, "plain tensors")
        _check_whole(draft, path)


def _draw_up_small(model: TinyTransformer) -> Content:
    """FFNs of the reader's own are left for their ``ffn`` to build, if it still does."""
    base: Content = {"settings": model.settings, "vocabulary": model.vocabulary}
    base["vocab_size"] = model.vocab_size
    if model.built_with.value is not None:
        with suppress(Exception):  # it is the reader's code, or the FFNs have changed
            skeleton = _small(base, copy.deepcopy(model.built_with.value))
            ffns = ffns_of(skeleton)
            if any(map(blueprint.needs_the_reader, ffns)):
                text = blueprint.as_json(base | {"ffn": repr(ffns[0])})
                return blueprint.draw_up(model, text, skeleton)
    return blueprint.draw_up(model, blueprint.as_json(base), _small(base, nn.Identity))


def _small(base: Content, ffn: Callable) -> TinyTransformer:
    options = base["settings"] | {"vocabulary": base["vocabulary"], "seed": 0}
    return TinyTransformer(base["vocab_size"], ffn, **options)


def load_model(
    path: str | os.PathLike[str], ffn: Callable | list[Callable] | None = None
) -> Any:
    """Open what :func:`save_model` wrote, on the CPU and in eval mode.

    No code from the file runs. A damaged file is refused, and so is a model that does
    not give the outputs that it gave when it was saved.

    Args:
        path: The file, or a folder in which ``save_pretrained`` wrote a model that no
            stock config describes.
        ffn: Only for code of your own: the ``ffn`` that the small model was built with,
            or the class of a layer that you put in. Give a list, with that ``ffn``
            first, if there are several classes or functions.
    """
    source = Path(path).expanduser()
    given = [] if ffn is None else [*ffn] if isinstance(ffn, list | tuple) else [ffn]
    trusted = [each.func if isinstance(each, partial) else each for each in given]
    content = _read_folder(source) if source.is_dir() else _read(source, trusted)
    make: Callable = nn.Identity
    advice = ""
    base = json.loads(content["base"]) if "base" in content else content
    if "ffn" in base:
        advice = (
            f" Pass ffn=, a class or function that takes (d_model, d_ff) and builds these "
            f"parts, with the forward and the options that they had:\n{base['ffn']}"
        )
        if not (given or content.get("ffn_recipe")):
            raise ValueError(f"{path} cannot rebuild its FFN alone.{advice}")
        make = given[0] if given else _from_recipe(content["ffn_recipe"])
    try:
        if content["model_format"] == 1:
            return _from_format_1(content, make)
        stock = "class" in base
        skeleton = (
            blueprint.skeleton_of(content["base"]) if stock else _small(base, make)
        )
        return blueprint.rebuild(content, skeleton, trusted)
    except ValueError as error:
        unknown = isinstance(error, blueprint.UnknownPartsError)
        raise ValueError(
            f"{path} cannot be opened: {error}.{TRUST if unknown else advice}"
        ) from error


def _check_whole(file: Path, name: object) -> None:
    """The file is a zip, with a checksum for each record that ``torch.load`` ignores."""
    with file.open("rb") as stream:
        try:
            damaged = zipfile.ZipFile(stream).testzip()
        except BROKEN_ZIP as error:
            raise ValueError(NOT_WHOLE.format(name)) from error
    if damaged:
        raise ValueError(f"{NOT_WHOLE.format(name)}: it is damaged, at {damaged}")


def _read(file: Path, trusted: list[Callable]) -> Content:
    _check_whole(file, file)
    try:
        with file.open("rb") as stream:
            content = blueprint.unpickle(stream, trusted)
        found = dict(content)["model_format"]
    except blueprint.UnknownPartsError as error:
        raise ValueError(f"{NOT_WHOLE.format(file)}, or {error}.{TRUST}") from error
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(NOT_WHOLE.format(file)) from error
    if found not in FORMATS:
        raise ValueError(
            f"{file} has format {found!r}, and this version of ffn_teach reads "
            f"{FORMATS}: upgrade the package"
        )
    return content


def _read_folder(folder: Path) -> Content:
    """Its blueprint holds the shapes of the tensors that lie in its weights' files."""
    if not folders.holds_edited(folder):
        raise ValueError(f"{folder} is a folder: open it with load_pretrained")
    folder = switching.home_of(folder)
    file = folder / switching.BLUEPRINT
    content = _read(file, []) if file.exists() else {}
    if "tensors" not in content:
        raise ValueError(
            f"{folder} holds weights without their layers. Make the same edits again, "
            f"and resume the Trainer from it or use load_state_dict."
        )
    weights: dict[str, torch.Tensor] = {}
    filled = {}
    for file in folder.glob("model*.safetensors"):
        try:
            weights |= need("safetensors.torch", "models").load_file(file)
        except need("safetensors", "models").SafetensorError as error:
            raise ValueError(f"{file} is cut short or damaged") from error
    for name, tensor in content["tensors"].items():
        if tensor.is_meta and name in weights:
            filled[tensor] = blueprint.like(tensor, weights[name])
    tensors = {name: filled.get(t, t) for name, t in content["tensors"].items()}
    lacking = [name for name, tensor in tensors.items() if tensor.is_meta]
    if lacking:
        raise ValueError(f"{folder} lacks {len(lacking)} tensors, such as {lacking[0]}")
    return content | {"tensors": tensors}


def _from_format_1(saved: Content, make: Callable) -> TinyTransformer:
    wanted = saved["logits"]
    base = saved | {"vocab_size": len(saved["vocabulary"])}
    model = _small(base, make).to(wanted.dtype)
    try:
        model.load_state_dict(saved["weights"])
    except RuntimeError as error:
        raise ValueError("the weights do not fit") from error
    with observing(model), seeded(0):
        logits = model(torch.arange(model.context)[None] % model.vocab_size)
    if not same(logits, wanted, max(1e-4, 4 * torch.finfo(wanted.dtype).eps)):
        raise ValueError("it computes something else than the saved model did")
    return model.eval()


def _from_recipe(recipe: Content) -> Callable:
    """Format 1 holds one of our layers as its name and its options."""
    options = {
        key: _from_recipe(value) if isinstance(value, dict) else value
        for key, value in recipe["options"].items()
    }
    return partial(getattr(layers, recipe["layer"]), **options)
