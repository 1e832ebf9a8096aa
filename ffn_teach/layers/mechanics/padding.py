"""Which of a layer's tokens are padding, by the masks that its model was given.

A Llama or a BERT never passes its mask on to an FFN, so that runs on the padding too.
The losses and the probes must leave those tokens out, and both ask here.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach.layers.mechanics.base import MoEBase

# Some code marks the real tokens with these, and some the rest.
EITHER_WAY = ["padding_mask", "mask"]
MASKS = ["src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask"]
MASKS += ["attention_mask", *EITHER_WAY]
DECODER_MASKS = ["tgt_key_padding_mask", "decoder_attention_mask", "labels"]
UNTURNED = (
    "the model's attention has the length first, and with as many texts as tokens its "
    "FFN's could be (batch, length) or (length, batch). Give one text more, or one fewer."
)
TORCH_LAYERS = nn.TransformerEncoderLayer, nn.TransformerDecoderLayer
ADVICE = (
    "Give a probe's batch an attention_mask with 1 for each real token, or give each "
    "MoELayer a mask of its own"
)


class Mask(NamedTuple):
    name: str
    values: Tensor
    sure: bool  # torch or transformers says what it means, or it was given to a probe


class Padding:
    """Follows a model's calls while ``hooks`` is open, to know which masks are in force.

    ``given`` is an ``attention_mask`` for the model's input that the model never sees.
    """

    def __init__(
        self, model: nn.Module, hooks: ExitStack, given: Tensor | None = None
    ) -> None:
        self.model, self.given = model, given
        self.calls: dict[nn.Module, dict[str, Any]] = {}  # now running, outermost first
        self.attended: torch.Size | None = None  # (batch, length), as attention had it
        self.decoders: set[nn.Module] = set()
        enter, leave = _uncompiled(self._enter), _uncompiled(self._leave)
        for part in model.modules():
            children = dict(part.named_children())
            if "encoder" in children and "decoder" in children:
                self.decoders.add(children["decoder"])
            if isinstance(part, nn.TransformerDecoderLayer):
                self.decoders.add(part)
            if part is model or part in self.decoders or _tells_of_tokens(part):
                hooks.push(part.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.push(part.register_forward_hook(leave, always_call=True))

    def _enter(self, part: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        given = dict(zip(_arguments(type(part).forward), args, strict=False)) | kwargs
        self.calls[part] = {k: value for k, value in given.items() if value is not None}
        if isinstance(part, nn.MultiheadAttention) and given["query"].ndim == 3:
            self.attended = given["query"].transpose(0, 1).shape[:2]

    def _leave(self, part: nn.Module, *_: Any) -> None:
        self.calls.pop(part, None)

    def real_tokens(self, x: Tensor) -> Tensor | None:
        """True for each real token of ``x``, flattened. ``None`` if no mask is for it."""
        real = None if x.is_nested else self.read(x.shape[:-1])
        if real is None:
            return None
        turned = self.turned(x.shape[:-1], real)
        return (real.T if turned else real).flatten().to(x.device)

    def read(self, tokens: torch.Size) -> Tensor | None:
        """``(batch, length)``, true for the real ones of the tokens that a layer has now."""
        misfit, count = "", tokens.numel()
        for mask in sorted(self._masks(), key=lambda mask: not mask.sure):
            real = _real_in(_filled(mask, count) if self._has_cache() else mask, tokens)
            if real is None:
                continue
            if self._has_cache():  # then the mask covers the past tokens too
                real = real[:, -(count // len(real)) :]
            if real.numel() == count:
                return real
            if count != len(real) and not real.all():  # a row for each text is pooled
                misfit = f"{mask.name} has shape {tuple(mask.values.shape)}"
        if misfit:
            raise ValueError(
                f"the padding mask {misfit}, which does not fit a layer's "
                f"{tuple(tokens)} tokens. Give texts of one length. {ADVICE}."
            )
        return None

    def _masks(self) -> Iterator[Mask]:
        """The masks of the calls around the layer, from the inside out."""
        names = MASKS
        for part, given in reversed(self.calls.items()):
            if isinstance(part, MoEBase) and "mask" in given:
                return  # it has left the padding out by itself
            stock = hasattr(part, "main_input_name")  # a model of transformers
            takes = _arguments(type(part).forward)
            # Given no input of its own, a decoder such as BART's reads the encoder's.
            fed = any(name.startswith("decoder_") for name in given)
            echoes = names is DECODER_MASKS and "decoder_input_ids" in takes and not fed
            for name in [*names, "attention_mask"] if echoes else names:
                if name == "mask" and isinstance(part, nn.TransformerEncoder):
                    continue  # torch's causal mask
                sure = name not in EITHER_WAY and (stock or "attention" not in name)
                value = given.get(name)  # generate may give one for each kind of layer
                for each in value.values() if isinstance(value, dict) else [value]:
                    if isinstance(each, Tensor):
                        yield Mask(name, each, sure)
            if part is self.model and self.given is not None and names is MASKS:
                yield Mask("attention_mask", self.given, sure=True)
            if part in self.decoders:
                names = DECODER_MASKS
            elif stock and names is MASKS and "input_ids" not in takes:
                return  # the text's mask says nothing of an image's patches

    def _has_cache(self) -> bool:
        names = [name for given in self.calls.values() for name in given]
        return any(name.startswith(("past_", "cache", "kv_cache")) for name in names)

    def turned(self, tokens: torch.Size, real: Tensor | None) -> bool | None:
        """Whether the layer has the length first; ``None`` if that is in doubt."""
        shown = self.attended if real is None else real.shape
        if len(tokens) == 2 and shown is not None and shown[0] != shown[1]:
            return tokens == shown[::-1]
        for part in reversed(self.calls):
            if isinstance(part, TORCH_LAYERS):
                return not part.self_attn.batch_first
            if type(part).__name__.startswith("XLNet"):
                return True
        square = tokens == self.attended and tokens[0] > 1
        if square and real is not None and not real.equal(real.T):
            raise ValueError(f"{UNTURNED} Or give each MoELayer its own mask.")
        return None if square else False


def _uncompiled(hook: Callable) -> Callable:
    def call(*args: Any) -> None:
        (torch.compiler.disable(hook) if torch.compiler.is_compiling() else hook)(*args)

    return call


@cache
def _arguments(forward: Callable) -> list[str]:
    return [*inspect.signature(forward).parameters][1:]


def _tells_of_tokens(part: nn.Module) -> bool:
    if isinstance(part, nn.MultiheadAttention):
        stock = type(part).forward is nn.MultiheadAttention.forward
        return stock and not part.batch_first
    if type(part).__module__.startswith("transformers."):
        return hasattr(part, "main_input_name")  # its layers' masks are derived
    return not {*MASKS, *DECODER_MASKS}.isdisjoint(_arguments(type(part).forward))


def _filled(mask: Mask, count: int) -> Mask:
    """Without the keys that a cache of a fixed size keeps for tokens yet to come."""
    if mask.values.ndim < 4:
        return mask
    allowed = mask.values == 0 if (mask.values < 0).any() else mask.values != 0
    seen = allowed.flatten(0, -2).any(dim=0).nonzero().flatten().tolist()
    keys = max(count // len(allowed), max(seen, default=0) + 1)
    return mask._replace(values=mask.values[..., :keys])


def _real_in(mask: Mask, tokens: torch.Size) -> Tensor | None:
    """``(batch, length)``, true for real tokens; ``None`` if it says nothing of them."""
    name, values = mask.name, torch.atleast_2d(mask.values)
    if name == "labels":
        return values != -100 if values.ndim == 2 else None
    # In torch's masks, and in any that is added to scores, 0 is a real token.
    added = values.is_floating_point() and bool((values < 0).any())
    real = values == 0 if added or name.endswith("key_padding_mask") else values != 0
    if mask.sure and real.ndim == 2:
        return real
    if not added and (real & (values != 1)).any():
        raise ValueError(f"{name} must hold only 1 for real tokens and 0 for padding")

    if real.ndim == 2 and _is_of_attention(name, real, tokens):
        return None
    if real.ndim > 2 and real.shape != tokens:  # (batch, ..., queries, keys)
        seen = real.reshape(len(real), -1, *real.shape[-2:])[:, 0]
        queries, keys = seen.shape[1:]  # a real token may attend to itself
        real = seen[:, 0] if queries == 1 else seen.diagonal(keys - queries, 1, 2)
    real = real.flatten(1)
    if not real.any() or (real.all() and values.ndim > 2):
        return None
    if name in EITHER_WAY and not (added or real[:, 0].all() or real.all(dim=1).any()):
        raise ValueError(f"{name} could mark the real tokens or the padding. {ADVICE}.")
    return real


def _is_of_attention(name: str, real: Tensor, tokens: torch.Size) -> bool:
    """Whether a mask is ``(queries, keys)``, and not ``(batch, length)``."""
    if len(real) != real.shape[1] or len(real) < 2:
        return False
    if real.numel() != tokens.numel():
        return len(real) in tokens or (len(tokens) == 1 and tokens[0] % len(real) == 0)
    allowed = real if real[0, 0] else ~real  # torch's marks what is not allowed
    causal = bool(allowed.diagonal().all() and not allowed.triu(1).any())
    if causal and len(real) < 8:  # so few texts may well be 1, 2, 3... tokens long
        raise ValueError(
            f"{name} could be causal, or pad texts of 1 to {len(real)} tokens. Give one "
            f"text more or fewer, or a causal mask the shape (1, length, length)."
        )
    return causal
