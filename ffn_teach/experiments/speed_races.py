"""The timings of "Speed and memory". Run this on a quiet machine."""

import copy
import os
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.experiments.support.speed import forward
from ffn_teach.fast import by_fusing, half_dtype, race, skip_zeros
from ffn_teach.layers import (
    GLUFeedForward,
    MoELayer,
    PositionwiseFeedForward,
    SparseFFN,
)

MAX_WORKERS = 1
SETTINGS: dict[str, Any] = {"d_model": 512, "rounds": 15, "grid": {}, "seeds": [0]}
LARGE = {"d_model": 2048}


def step(layer: nn.Module, x: Tensor) -> None:
    layer.zero_grad()
    layer(x.detach().requires_grad_()).sum().backward()


def profiled(layer: nn.Module, x: Tensor, steps: int) -> dict[str, float]:
    """The microseconds that each operation takes, over some training steps."""
    step(layer, x)  # a first call pays for setting up, so leave it out
    with torch.profiler.profile() as profile:
        for _ in range(steps):
            step(layer, x)
    return {
        each.key: each.self_device_time_total if x.is_cuda else each.self_cpu_time_total
        for each in profile.key_averages()
        if each.key.startswith("aten::")
    }


def sparse_layers(d_model: int, active: float) -> dict[str, nn.Module]:
    """Three ways to run an FFN in which that share of the units is active."""
    dense = PositionwiseFeedForward(d_model, 4 * d_model)
    with torch.no_grad():
        dense.w_1.bias.sub_(dense.w_1(torch.randn(16, d_model)).quantile(1 - active))
    masked = SparseFFN(d_model, 4 * d_model, sparsity=1 - active)
    # skip_zeros also stores its matrices transposed, so give the others that too.
    for weight in [*dense.parameters(), *masked.parameters()]:
        weight.data = weight.data.t().contiguous().t()
    return {"dense": dense, "top-k mask": masked, "skip zeros": skip_zeros(dense)}


def expert_layers(width: int, experts: int, top_k: int) -> dict[str, nn.Module]:
    plain = MoELayer(width, width, experts, top_k, expert=GLUFeedForward)
    fused = copy.deepcopy(plain)
    fused.dispatch = by_fusing
    dense = GLUFeedForward(width, top_k * width)
    return {"dense": dense, "plain MoE": plain, "fused": fused}


def run(settings: dict[str, Any], device: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    d_model, rounds, here = (
        settings["d_model"],
        settings["rounds"],
        torch.device(device),
    )
    ffn = PositionwiseFeedForward(d_model, 4 * d_model).to(here).eval()
    batch = {n: torch.randn(n, d_model).to(here) for n in [1, 4, 16, 64, 256, 1024]}

    def timed(runners: dict[str, partial]) -> dict[str, list[float]]:
        times = race(runners, rounds=rounds)
        return {name: [t.median, t.low, t.high] for name, t in times.items()}

    def contest(work: Any, layers: dict[str, nn.Module], x: Tensor) -> dict:
        """Each on x's device and in its dtype."""
        return timed({n: partial(work, f.to(x).eval(), x) for n, f in layers.items()})

    found: dict[str, Any] = {"text_sha256": "", "skipping": {}, "experts": {}}
    found["tokens"] = timed(
        {str(n): partial(forward, ffn, x) for n, x in batch.items()}
    )
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler logs its own start and stop
    with warnings.catch_warnings(action="ignore"):
        found["profile"] = profiled(ffn.train(), batch[256], rounds)

    for percent in [1, 4, 16, 50]:
        layers = sparse_layers(d_model, percent / 100)
        found["skipping"][str(percent)] = {
            str(n): contest(forward, layers, batch[n]) for n in [1, 16, 256]
        }

    x = torch.randn(2 * d_model, d_model // 4).to(here)
    x = x.to(half_dtype(here)) if x.is_cuda else x
    for experts, top_k in [(8, 2), (64, 8)]:
        layers = expert_layers(d_model // 4, experts, top_k)
        found["experts"][f"{top_k} of {experts}"] = {
            "forward": contest(forward, layers, x),
            "forward and backward": contest(step, layers, x),
        }

    layers = {
        name: PositionwiseFeedForward(128, 512) for name in ["free", "orthogonal"]
    }
    nn.utils.parametrizations.orthogonal(layers["orthogonal"].get_submodule("w_1"))
    # On the CPU, since not every GPU has the operations that rebuild the matrix.
    found["constraint"] = contest(step, layers, torch.randn(256, 128))
    return found
