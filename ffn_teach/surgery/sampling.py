"""What a model computes on a fixed input, by which a copy of it can be checked."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ffn_teach._guard import is_transplant
from ffn_teach.probes.batches import has_encoder
from ffn_teach.probes.find.dry_run import cpu_copy, noise, same, try_run
from ffn_teach.probes.state import experts_in_turn, observing, tensors_in

KEPT = 4096  # numbers of the output
NARROW = torch.float16, torch.bfloat16


def sample(model: nn.Module) -> Tensor:
    """Some of its output, worked out in float32 whatever its weights are held in.

    In 16 bits, two right copies differ by more than many a wrong one does. A model
    that takes neither tokens nor an image is stood for by the layers put into it.
    """
    device, *others = {parameter.device for parameter in model.parameters()}
    if others:  # it needs accelerate's hooks to run, and a copy has none
        return torch.zeros(0)
    output = None
    with (
        observing(model),
        experts_in_turn(model),
        torch.random.fork_rng([]),
        torch.autocast(device.type, enabled=False),
    ):
        torch.default_generator.manual_seed(0)
        # accelerate wraps the forward of a model that it trains in mixed precision.
        run = vars(model).get("_original_forward", model)
        with suppress(Exception), _InFloat32():  # each family refuses in its own way
            inputs = {name: each.to(device) for name, each in _inputs(model).items()}
            outputs = tensors_in(run(**inputs))
            output = next((each for each in outputs if each.ndim), None)  # not a loss
        if output is None:
            output = _from_transplants(model)
    kept = output.flatten()[:: 1 + output.numel() // KEPT]
    return kept.nan_to_num(0, 0, 0).cpu().clone()


def agree(a: Tensor, b: Tensor) -> bool:
    return same(a.float(), b.float(), 1e-4)


def _inputs(model: Any) -> dict[str, Tensor]:
    if not hasattr(model, "config"):
        return {"tokens": torch.arange(model.context)[None] % model.vocab_size}
    config = model.config
    if model.main_input_name == "pixel_values":
        side = config.image_size
        return {"pixel_values": noise(1, config.num_channels, side, side, seed=0)}
    text = config.get_text_config()
    limit = getattr(text, "max_position_embeddings", None) or 0
    length = limit // 2 if 1 < limit < 32 else 16
    ids = (7 * torch.arange(length)[None] + 3) % text.vocab_size
    names = ["input_ids"]
    if has_encoder(model):
        names.append("decoder_input_ids")
    return dict.fromkeys(names, ids)


def _from_transplants(model: nn.Module) -> Tensor:
    width = getattr(getattr(model, "config", None), "hidden_size", 1)
    layers = filter(is_transplant, model.modules())
    x = noise(1, 4, width, seed=0)
    outputs = (try_run(cpu_copy(layer, {}, real=True), x) for layer in layers)
    return torch.cat([torch.zeros(0), *(y.flatten() for y in outputs if y is not None)])


class _InFloat32(TorchFunctionMode):
    """Widens each 16-bit tensor as it is used, so the model is never held twice."""

    def __torch_function__(
        self,
        func: Callable,
        types: object,
        args: tuple = (),
        kwargs: dict | None = None,
    ) -> object:
        def wide(value: object) -> object:
            if isinstance(value, Tensor) and value.dtype in NARROW:
                return value.float()
            narrow = isinstance(value, torch.dtype) and value in NARROW
            return torch.float32 if narrow else value

        return func(*map(wide, args), **{k: wide(v) for k, v in (kwargs or {}).items()})


def agree_on_noise(a: nn.Module, b: nn.Module, width: int) -> bool:
    """Whether two layers are one function, on tokens small and large."""
    x = torch.logspace(-1, 2, 32)[None, :, None] * noise(1, 32, width, seed=0)
    with _InFloat32():
        ys = [try_run(each, x.to(next(each.parameters()).device)) for each in (a, b)]
    if ys[0] is None or ys[1] is None:
        return False
    return all(map(agree, ys[0].cpu().chunk(4, 1), ys[1].cpu().chunk(4, 1)))
