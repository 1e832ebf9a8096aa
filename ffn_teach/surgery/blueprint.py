"""A model as plain data: its settings, its tensors, and the parts that no setting gives.

Those parts are pickled without their weights. Reading them builds only our modules,
torch's, those of the model's own family and what the reader names, so a file cannot
bring code of its own.
"""

from __future__ import annotations

import io
import json
import pickle
import pkgutil
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._extras import need
from ffn_teach._guard import is_transplant
from ffn_teach.probes.hooks import ACTIVATION_CALLS
from ffn_teach.probes.state import copy_without_hooks, observing
from ffn_teach.surgery import joining
from ffn_teach.surgery.sampling import agree, sample

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

Content = dict[str, Any]  # what a file holds, or a config's fields
FORMAT = "blueprint 1"
OURS = re.compile(
    r"(ffn_teach\.(layers|fast|surgery)|torch\.nn\.modules)(\.[A-Za-z]\w*)+"
)
FUNCTIONS = [getattr(F, name) for name in ACTIVATION_CALLS if hasattr(F, name)]
FORMER_NAMES = {
    f"ffn_teach.probes.seams.{kind.__name__}": kind
    for kind in [joining.Adapter, joining.Inlet, joining.Outlet]
}


class UnknownPartsError(ValueError):
    """A pickle names classes or functions that no one has vouched for."""


def draw_up(model: nn.Module, base: str, skeleton: nn.Module) -> Content:
    """All that :func:`rebuild` needs. It is tried, so that no file is a dead end.

    ``base`` is the settings as JSON, and ``skeleton`` what they build. It is used up.
    """
    tensors, parts = real_tensors_of(model), dict(_strangers(model, skeleton))
    twins = copy_without_hooks(
        nn.ModuleList(parts.values()), stand_ins(tensors.values())
    )
    for state in map(vars, twins.modules()):  # NumPy's numbers would not be unpickled
        state |= {k: v.item() for k, v in state.items() if isinstance(v, np.generic)}
    content = {
        "model_format": FORMAT,
        "base": base,
        "parts": _pickled(dict(zip(parts, twins, strict=True))),
        "tensors": tensors,
        "sample": sample(model),
    }
    try:
        with observing(model):  # a skeleton may share a layer with it
            rebuild(content, skeleton, _pieces(model))
    except ValueError as error:
        raise ValueError(
            f"the model was not saved, as it could not be built again: {error}. A hook, "
            f"an adapter or a changed attribute may alter it."
        ) from error
    return content


def rebuild(content: Content, model: nn.Module, trusted: Iterable[object]) -> nn.Module:
    """Put the parts and the tensors into a skeleton, and check what it then computes."""
    parts = content["parts"]
    if isinstance(parts, Tensor):  # "edited 1" has them in the file's own pickle
        parts = _unpickled(parts, [*trusted, *_pieces(model, only_family=True)])
    for path, part in parts.items():
        model.set_submodule(path, part)
    places, tensors = tensors_of(model), content["tensors"]
    odd = sorted(places.keys() ^ tensors.keys())
    odd = odd or [name for name in places if places[name].shape != tensors[name].shape]
    if odd:
        raise ValueError(f"the weights do not fit, as at {odd[0]}")
    put(model, tensors)
    stored = content.get("sample", ())  # an older file may hold just a balance loss
    if len(stored) > 1 and not agree(sample(model), stored):
        raise ValueError("it computes something else than the saved model did")
    return model.eval()


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Unlike a state dict, this has the buffers that are made at construction too."""
    buffers = dict(model.named_buffers(remove_duplicate=False))
    return dict(model.named_parameters(remove_duplicate=False)) | buffers


def real_tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """The same, where each has its values and its usual name."""
    tensors = tensors_of(model)
    if any(tensor.is_meta for tensor in tensors.values()):
        raise ValueError("the model's weights are on the meta device, or offloaded")
    compiled = [name for name in tensors if "._orig_mod." in name]
    if compiled:
        raise ValueError(
            f"{compiled[0].split('._orig')[0]} is wrapped by torch.compile. Uncompile "
            f"it: put its _orig_mod back. A block's own .compile() needs no undoing."
        )
    return tensors


def same_tensors(module: nn.Module) -> dict[int, Tensor]:
    """The swaps for a copy that shares the module's tensors."""
    return {id(tensor): tensor for tensor in tensors_of(module).values()}


def put(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Make these the model's tensors. Tied weights are one object, and stay one."""
    for name, tensor in tensors.items():
        path, _, key = name.rpartition(".")
        setattr(model.get_submodule(path), key, tensor)


def like(tensor: Tensor, values: Tensor) -> Tensor:
    """``values`` as a parameter, frozen or not, if ``tensor`` is one."""
    learnt = isinstance(tensor, nn.Parameter)
    return nn.Parameter(values, tensor.requires_grad) if learnt else values


def stand_ins(tensors: Iterable[Tensor]) -> dict[int, Tensor]:
    """For each tensor's id, its shape without its numbers."""
    return {id(each): like(each, each.detach().to("meta")) for each in tensors}


def as_json(settings: Content) -> str:
    return json.dumps(
        settings, default=lambda n: n.item() if hasattr(n, "item") else str(n)
    )


def base_of(model: PreTrainedModel, config: PreTrainedConfig | None = None) -> str:
    """The settings of a model from transformers, or of one like it with this config."""
    kind = config.architectures[0] if config else type(model).__name__
    config = config or model.config
    base = {"class": kind, "config": config.to_dict()}
    if getattr(model, "generation_config", None):
        base["generation"] = model.generation_config.to_dict()
    if config._attn_implementation == "eager":  # Gemma 2's computes more
        base["config"]["attn_implementation"] = "eager"
    stacks = any(weight.ndim == 3 for weight in model.parameters())
    if stacks and config._experts_implementation == "eager":  # for odd widths
        base["config"]["experts_implementation"] = "eager"
    return as_json(base)


def config_of(kind: type[PreTrainedConfig], fields: Content) -> PreTrainedConfig:
    """``from_dict`` obeys a field for eager experts, but would not save it again."""
    config = kind.from_dict(dict(fields))
    if fields.get("experts_implementation") == "eager":
        config.experts_implementation = "eager"
    return config


def skeleton_of(text: str) -> PreTrainedModel:
    """The model from transformers that these settings describe, with no weights."""
    base = json.loads(text, object_hook=_without_kernels)
    transformers = need("transformers", "models")
    kind: PreTrainedModel = getattr(transformers, base["class"], None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        version = transformers.__version__
        raise ValueError(f"transformers {version} has no model class {base['class']!r}")
    with torch.device("meta"):
        model = kind(config_of(kind.config_class, base["config"]))  # type: ignore[attr-defined]
    if "generation" in base:
        model.generation_config = transformers.GenerationConfig(**base["generation"])
    return model


def _without_kernels(fields: Content) -> Content:
    """An implementation can name code for transformers to download."""
    return {
        k: v for k, v in fields.items() if "_implementation" not in k or v == "eager"
    }


def is_stock(model: object) -> bool:
    """Whether its class is one of transformers' own models."""
    own = type(model).__module__.startswith("transformers.")
    return own and hasattr(model, "save_pretrained")


def needs_the_reader(layer: nn.Module) -> bool:
    """Whether it holds a class or a function that is neither ours nor torch's."""
    with suppress(ValueError):
        _unpickled(_pickled(layer), [])
        return False
    return True


def write(content: Content, path: Path) -> None:
    try:
        with path.open("wb") as file:
            torch.save(content, file)
    except RuntimeError as error:  # torch's writer fails an assertion as it closes
        if isinstance(error.__context__, OSError | KeyboardInterrupt):
            raise error.__context__ from None
        raise


def unpickle(file: IO[bytes], trusted: Iterable[object]) -> Any:
    """What ``torch.save`` wrote, if all that it names is ours, torch's or trusted."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    # By its last name, since a class may have moved from a notebook to a file.
    given = {getattr(each, "__name__", ""): each for each in trusted}
    found = {name: _known(name) or given.get(name.rpartition(".")[2]) for name in names}
    strange = sorted(name for name in names if found[name] is None)
    if strange:
        raise UnknownPartsError(f"it needs {', '.join(strange)}")
    file.seek(0)
    allowed: list = [(found[name], name) for name in names]
    with torch.serialization.safe_globals(allowed):
        try:
            return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UnknownPartsError(
                "it needs more than modules, tensors and plain values"
            ) from error


def _known(name: str) -> object:
    if OURS.fullmatch(name):
        with suppress(ImportError, AttributeError):
            found = pkgutil.resolve_name(name)
            layer = isinstance(found, type) and issubclass(found, nn.Module)
            ours = OURS.fullmatch(f"{found.__module__}.{found.__name__}")
            if ours and (layer or found.__name__.startswith("by_")):  # or a dispatch
                return found
    functions = {f"{each.__module__}.{each.__name__}": each for each in FUNCTIONS}
    return (FORMER_NAMES | functions).get(name)


def _pickled(value: object) -> Tensor:
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"a layer cannot be saved: {error}. Define its class or function at the top "
            f"level of a file or notebook."
        ) from error
    return torch.from_numpy(np.frombuffer(buffer.getbuffer(), np.uint8).copy())


def _unpickled(data: Tensor, trusted: Iterable[object]) -> Any:
    return unpickle(io.BytesIO(data.numpy().tobytes()), trusted)


def _pieces(model: nn.Module, only_family: bool = False) -> Iterator[object]:
    """The classes and functions that a model is made of.

    ``only_family`` keeps to its layers and configs: to build a whole model is to let
    its config decide what runs.
    """
    for module in model.modules():
        if not hasattr(module, "save_pretrained"):
            yield type(module)
        for value in vars(module).values():
            if hasattr(value, "model_type"):
                yield type(value)
            elif not only_family:
                yield value if hasattr(value, "__name__") else type(value)


def _strangers(
    module: nn.Module, plain: object, prefix: str = ""
) -> Iterator[tuple[str, nn.Module]]:
    """The outermost parts that are not what the skeleton has in their place."""
    for name, child in module._modules.items():  # named_children skips a repeat
        usual = getattr(plain, name, None)
        if child is None:
            continue
        if is_transplant(child) or _outline(child) != _outline(usual):
            yield prefix + name, child
        else:
            yield from _strangers(child, usual, f"{prefix}{name}.")


def _outline(module: object) -> tuple:
    """A module's own class, options and shapes, without those of its children."""
    if not isinstance(module, nn.Module) or hasattr(module, "save_pretrained"):
        return (type(module),)
    shapes = {name: p.shape for name, p in module.named_parameters(recurse=False)}
    return type(module), module.extra_repr(), shapes
