"""Sending an edited model's ``save_pretrained`` to :mod:`ffn_teach.surgery.folders`.

By itself it would write the old config beside the new weights, and ``from_pretrained``
would fill the FFNs with random numbers. A layer can be put in by hand, where the model
never hears of it, so two methods are wrapped on transformers' base class: that one, and
``load_state_dict``, by which the Trainer reads it back. Other models go straight through.
"""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from torch import nn

BASE = "transformers.modeling_utils"


def is_transplant(module: nn.Module) -> bool:
    """Whether ``replace`` put it there. The attribute lists what it is passed after x."""
    return "transplanted" in vars(module)


def is_edited(model: nn.Module) -> bool:
    """Whether ``replace`` or ``prune_model`` has left its mark on the model."""
    return any(
        is_transplant(part) or "pruned" in vars(part) for part in model.modules()
    )


def holds_ours(model: nn.Module) -> bool:
    return any(type(m).__module__.startswith("ffn_teach.") for m in model.modules())


def _diverted(method: Callable) -> Callable:
    @wraps(method)
    def wrapper(model: nn.Module, *args: object, **kwargs: object) -> object:
        if not (is_edited(model) or holds_ours(model)):
            return method(model, *args, **kwargs)
        ours = getattr(import_module("ffn_teach.surgery.folders"), method.__name__)
        return ours(method, model, *args, **kwargs)

    return wrapper


def _guard(module: ModuleType) -> None:
    base = module.PreTrainedModel
    base.save_pretrained = _diverted(base.save_pretrained)
    base.load_state_dict = _diverted(base.load_state_dict)


class _Later(SourceFileLoader):
    """An import hook: transformers takes seconds to import, and may never be wanted."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == BASE else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _guard(module)


if BASE in sys.modules:
    _guard(sys.modules[BASE])
else:
    sys.meta_path.insert(0, _Later)
