"""One FFN split over several processes, with PyTorch's tensor-parallel API."""

import os
import socket
import tempfile
from concurrent.futures import as_completed
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

from ffn_teach._checks import check_integer, check_positive, check_sizes, require
from ffn_teach.layers import GatedFeedForward, GLUFeedForward, PositionwiseFeedForward

SPLITTABLE = (PositionwiseFeedForward, GatedFeedForward, GLUFeedForward)
Errors = dict[str, dict[str, float]]


def tensor_parallel(ffn: nn.Module, mesh: Any) -> nn.Module:
    """Split a plain or gated FFN by hidden units over a one-dimensional device mesh.

    Every rank calls it, and it changes ``ffn`` in place. Give the ranks one seed, so
    that dropout outside the split agrees. Inside, each shard draws its own mask.
    """
    from torch.distributed.tensor import parallel as tp  # slow to import

    require(isinstance(ffn, SPLITTABLE), "ffn", type(ffn), "a plain or gated FFN")
    _check_divides(len(ffn.get_parameter("w_1.weight")), mesh.size())
    plan = {"w_1": tp.ColwiseParallel(), "w_2": tp.RowwiseParallel()}
    if hasattr(ffn, "w_1_gate"):  # a gate must sit with its own unit's content
        plan["w_1_gate"] = tp.ColwiseParallel()
        # The two gradients of x are added first, so that one all-reduce serves both.
        ffn.register_forward_pre_hook(partial(_replicate, mesh), with_kwargs=True)
    if type(ffn.dropout) is nn.Dropout:
        ffn.dropout = ShardDropout(ffn.dropout, mesh.get_local_rank())
    return tp.parallelize_module(ffn, mesh, plan)


def _replicate(
    mesh: Any, ffn: nn.Module, args: tuple, kwargs: dict
) -> tuple[tuple, dict]:
    """Tell PyTorch that every rank holds the same ``x``."""
    from torch.distributed.tensor import DTensor

    if type(ffn).forward.__module__ != GLUFeedForward.__module__:
        return args, kwargs  # a subclass may use x in ways that need a plain tensor
    rest = dict(kwargs)
    x, *others = args or [rest.pop("x")]
    if not isinstance(x, DTensor):
        x = DTensor.from_local(x, mesh, run_check=False)
    return (x, *others), rest


class ShardDropout(nn.Dropout):
    """Dropout whose mask differs between ranks, and leaves their seeds in step."""

    def __init__(self, dropout: nn.Dropout, rank: int) -> None:
        super().__init__(dropout.p)
        self.rank, self.training = rank, dropout.training

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1):
            return super().forward(x)
        # Drawn from torch's own generator, so that checkpointing can repeat the mask.
        seed = int(torch.randint(2**62, (), device="cpu")) + self.rank
        mine = torch.Generator(x.device).manual_seed(seed)
        mask = torch.empty_like(x).bernoulli_(1 - self.p, generator=mine)
        return x * mask.div_(1 - self.p)


def why_no_ranks() -> str | None:
    """Why CPU processes cannot form a group on this machine, or ``None`` if they can."""
    if not (dist.is_available() and dist.is_gloo_available()):
        return "this build of torch has no gloo, through which CPU processes talk"
    if _loopback() is None:
        return (
            "the ranks talk on a loopback interface called lo or lo0, and this system "
            "has none. On Windows, use WSL"
        )
    return None


def join_ranks(rank: int, ranks: int, folder: str, timeout: float) -> None:
    """The ranks meet through a file, and then talk on the loopback interface alone."""
    os.environ["GLOO_SOCKET_IFNAME"] = str(_loopback())
    store = dist.FileStore(str(Path(folder, "meeting")), ranks)
    wait = timedelta(seconds=timeout)
    dist.init_process_group("gloo", None, wait, ranks, rank, store)


def _loopback() -> str | None:
    names = (name for _, name in socket.if_nameindex())
    return next((name for name in names if name in ("lo", "lo0")), None)


def check_tensor_parallel(
    ranks: int = 2, d_model: int = 64, d_ff: int = 240, *, timeout: float = 120
) -> Errors:
    """Split a plain and a gated FFN over real CPU processes, which talk on loopback.

    Returns the relative errors, against the whole layer, of the output and of each
    gradient. On GPUs, run
    ``torchrun --standalone --nproc-per-node=2 -m ffn_teach.fast``.

    Raises:
        NotImplementedError: With the reason, where the processes cannot talk, as on
            Windows.
        RuntimeError: If a rank dies, or the run takes over ``timeout`` seconds.
    """
    check_integer("ranks", ranks, 1, 16)
    check_sizes(d_model=d_model, d_ff=d_ff)
    check_positive("timeout", timeout)
    _check_divides(d_ff, ranks)
    reason = why_no_ranks()
    if reason:
        raise NotImplementedError(reason)
    # Not multiprocessing, which would run the caller's script again in every rank.
    from joblib.externals.loky import ProcessPoolExecutor

    with tempfile.TemporaryDirectory() as folder:
        pool, job = ProcessPoolExecutor(ranks), (ranks, folder, d_model, d_ff, timeout)
        try:
            ends = [pool.submit(_rank_main, rank, *job) for rank in range(ranks)]
            return next(as_completed(ends, timeout)).result()  # all ranks end alike
        except TimeoutError:
            raise RuntimeError(f"the ranks did not finish in {timeout:g} s") from None
        finally:
            pool.shutdown(kill_workers=True)


def compare_with_whole(device: str, d_model: int, d_ff: int) -> Errors:
    """What every rank runs, once its process group exists."""
    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    errors = {}
    for name, kind in [("plain", PositionwiseFeedForward), ("gated", GLUFeedForward)]:
        torch.manual_seed(0)  # the same layer and the same input on every rank
        ffn = kind(d_model, d_ff, dropout=0.0).to(device)
        x, upstream = torch.randn(2, 4, 10, d_model).to(device).unbind()
        whole = _results(ffn, x, upstream)
        split = _results(tensor_parallel(ffn, mesh), x, upstream)
        held = len(ffn.get_parameter("w_1.weight").to_local())  # type: ignore[attr-defined]
        assert held * mesh.size() == d_ff, "the layer was not split"
        errors[name] = {
            key: ((split[key] - wanted).norm() / wanted.norm()).item()
            for key, wanted in whole.items()
        }
    return errors


def _results(ffn: nn.Module, x: Tensor, upstream: Tensor) -> dict[str, Tensor]:
    ffn.zero_grad()
    x = x.clone().requires_grad_()
    output = ffn(x)
    output.backward(upstream)
    found: dict[str, Any] = {"output": output.detach(), "gradient of x": x.grad}
    found |= {f"gradient of {name}": p.grad for name, p in ffn.named_parameters()}
    return {
        k: v.full_tensor() if hasattr(v, "full_tensor") else v for k, v in found.items()
    }


def _rank_main(
    rank: int, ranks: int, folder: str, d_model: int, d_ff: int, timeout: float
) -> Errors:
    torch.set_num_threads(1)
    join_ranks(rank, ranks, folder, timeout)
    errors = compare_with_whole("cpu", d_model, d_ff)
    dist.barrier()
    dist.destroy_process_group()
    return errors


def _check_divides(d_ff: int, ranks: int) -> None:
    require(d_ff % ranks == 0, "d_ff", d_ff, f"a multiple of the {ranks} ranks")
