"""Feeding batches to a model, and putting a layer's tokens in the order of the texts."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach.layers.mechanics.padding import UNTURNED, Padding
from ffn_teach.probes.site import Site
from ffn_teach.probes.state import tensors_in

Batch = Tensor | tuple | Mapping[str, Any]
Batches = Batch | Iterable[Batch]


class Texts(NamedTuple):
    """One call of a layer, as ``(batch, length)``."""

    rows: Tensor  # where each token is in the layer's flattened input
    real: Tensor
    turned: bool | None  # whether the layer has the length first; None if in doubt

    def check_order(self) -> None:
        if self.turned is None:
            raise ValueError(UNTURNED)


def texts_at(padding: Padding, tokens: torch.Size) -> Texts:
    """The texts in the tokens that a layer is working on now."""
    real = padding.read(tokens)
    turned = padding.turned(tokens, real)
    if real is None:
        real = torch.ones(tokens or 1, dtype=torch.bool, device="cpu")
        real = real.movedim(0, -1) if turned else real
        real = real.flatten(0, -2) if real.ndim > 1 else real[None]
    rows = torch.arange(real.numel(), device="cpu")
    rows = rows.view(real.T.shape).T if turned else rows.view(real.shape)
    return Texts(rows, real.cpu(), turned)


class Feed:
    """One batch, on the model's device and ready to run."""

    def __init__(self, model: nn.Module, batch: Batch) -> None:
        if not isinstance(batch, Tensor | tuple | list | Mapping):
            raise ValueError(
                f"a batch must be a tensor, a tuple of arguments or a mapping of "
                f"keyword arguments, got {type(batch).__name__}. Tokenise text first."
            )
        # Offloaded weights are on the meta device, and their model moves its input.
        device = next((p.device for p in model.parameters() if not p.is_meta), "cpu")

        def moved(value: Any) -> Any:
            return value.to(device) if isinstance(value, Tensor) else value

        args = () if isinstance(batch, Mapping) else batch
        self.model, self.batch, self.mask = model, batch, None
        self.args = tuple(map(moved, (args,) if isinstance(args, Tensor) else args))
        given = batch if isinstance(batch, Mapping) else {}
        self.kwargs = {key: moved(value) for key, value in given.items()}
        accepted = inspect.signature(uncompiled(model).forward).parameters
        by_place = dict(zip(accepted, self.args, strict=False))
        self.named = by_place | self.kwargs
        takes_any = any(p.kind is p.VAR_KEYWORD for p in accepted.values())
        if "attention_mask" not in accepted and not takes_any:
            mask = self.kwargs.pop("attention_mask", None)  # it is for the probe alone
            self.mask = None if mask is None else torch.as_tensor(mask)
        for name, value in [*by_place.items()][1:]:
            whole = isinstance(value, Tensor) and value.dtype != torch.bool
            if "mask" in name and whole and (isinstance(batch, list) or value.ndim < 2):
                raise ValueError(
                    f"the batch's labels would be taken for the model's {name}. Leave "
                    f"them out, as in (x for x, _ in loader), or name a mask in a dict"
                )

    def run(self) -> Any:
        """While it runs, a hook may ask ``padding`` about its layer's tokens."""
        with ExitStack() as hooks:
            self.padding = Padding(self.model, hooks, self.mask)
            return self.model(*self.args, **self.kwargs)

    def run_for_mask(self, site: Site) -> tuple[Any, Tensor | None]:
        """The model's output, and the real tokens at a site if a mask tells them."""
        masks: list[Tensor | None] = [None]

        def note(_: nn.Module, __: tuple, output: Any) -> None:
            masks.append(self.padding.read(next(tensors_in(output)).shape[:-1]))

        with site.module.register_forward_hook(note):
            return self.run(), masks[-1]


def uncompiled(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)


def has_encoder(model: nn.Module) -> bool:
    return getattr(getattr(model, "config", None), "is_encoder_decoder", False)


def feeds(model: nn.Module, batches: Batches) -> Iterator[Feed]:
    """One batch, or an iterable of them, taken one at a time."""
    single = isinstance(batches, Tensor | tuple | Mapping | str)
    each: Any = [batches] if single else batches
    return (Feed(model, batch) for batch in each)
