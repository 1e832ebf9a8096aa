"""Where a run happens, in which dtype, and with which random numbers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ffn_teach._checks import require
from ffn_teach.layers.mechanics.precision import half_dtype

DEVICE_VARIABLE = "FFN_TEACH_DEVICE"
MOST_IN_FLOAT32 = 10**9  # 4 GB of weights, a third of the smallest GPU that we plan for


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The device asked for; or else the GPU, if there is one, and then the CPU.

    The environment variable ``FFN_TEACH_DEVICE`` asks on behalf of every call that
    names no device, so ``FFN_TEACH_DEVICE=cpu`` keeps a whole program on the CPU.
    """
    asker = "device"
    if device is None:
        asker, device = DEVICE_VARIABLE, os.environ.get(DEVICE_VARIABLE, "").strip()
    name = str(device).lower()
    if name == "cpu":  # looking for a GPU starts its driver, which may complain
        return torch.device(name)
    usable = [*_gpus(), "cpu"]
    name = name or usable[0]
    kind, _, number = name.partition(":")
    allowed = f"one that this machine has ({', '.join(usable)})"
    require(kind in usable, asker, device, allowed)
    if number:
        count = torch.get_device_module(kind).device_count()
        allowed = f"from {kind}:0 to {kind}:{count - 1}"
        require(number.isdecimal() and int(number) < count, asker, device, allowed)
    return torch.device(name)


def _gpus() -> list[str]:
    if torch.cuda.is_available():
        return ["cuda"]
    if torch.backends.mps.is_available():
        return ["mps"]
    other = torch.accelerator.current_accelerator(check_available=True)
    return [] if other is None else [other.type]


def pick_dtype(device: torch.device, parameters: int) -> torch.dtype:
    """float32, but 16 bits for a model of over a billion parameters on a GPU."""
    roomy = device.type == "cpu" or parameters <= MOST_IN_FLOAT32
    return torch.float32 if roomy else half_dtype(device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and put its random state back afterwards."""
    kind = pick_device().type
    count = 0 if kind == "cpu" else torch.get_device_module(kind).device_count()
    with torch.random.fork_rng(range(count), device_type=kind):
        if count or torch.accelerator.is_available():
            torch.manual_seed(seed)
        else:  # for each GPU that has yet to start, manual_seed formats the whole stack
            torch.default_generator.manual_seed(int(seed))
        yield
