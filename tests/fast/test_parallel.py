"""Real processes, on loopback."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from ffn_teach.fast import check_tensor_parallel, parallel
from ffn_teach.fast.parallel import why_no_ranks

needs_ranks = pytest.mark.skipif(bool(why_no_ranks()), reason=str(why_no_ranks()))


def assert_equal_to_the_whole(errors):
    assert {"output", "gradient of x", "gradient of w_2.bias"} <= errors["plain"].keys()
    assert "gradient of w_1_gate.weight" in errors["gated"]
    assert all(error < 1e-5 for layer in errors.values() for error in layer.values())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, skipping is allowed")
def test_on_linux_nothing_is_skipped():
    assert why_no_ranks() is None


@pytest.mark.parametrize(
    ("owner", "name", "answer", "reason"),
    [
        (socket, "if_nameindex", [(1, "loopback_0")], "On Windows, use WSL"),
        (torch.distributed, "is_gloo_available", False, "no gloo"),
        (torch.distributed, "is_available", False, "no gloo"),
    ],
)
@needs_ranks
def test_where_ranks_cannot_talk_it_says_why(monkeypatch, owner, name, answer, reason):
    monkeypatch.setattr(owner, name, lambda: answer)
    with pytest.raises(NotImplementedError, match=reason):
        check_tensor_parallel(2)


@needs_ranks
@pytest.mark.slow
def test_two_ranks_equal_one(monkeypatch, tmp_path):
    (home := tmp_path / "Zoë Brontë").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(home))
    assert_equal_to_the_whole(check_tensor_parallel(2))


def test_a_width_that_does_not_divide_is_refused():
    with pytest.raises(
        ValueError, match="d_ff must be a multiple of the 2 ranks, got 255"
    ):
        check_tensor_parallel(2, d_ff=255)


@needs_ranks
@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "timeout", "message"),
    [
        ("SIGKILL", 120, "unexpectedly terminated"),
        ("SIGSTOP", 3, "did not finish in 3 s"),
    ],
)
def test_a_lost_rank_ends_the_run(monkeypatch, fate, timeout, message):
    def lose_the_second(rank, *job):
        if rank == 1:
            os.kill(os.getpid(), getattr(signal, fate))
        time.sleep(60)

    monkeypatch.setattr(parallel, "_rank_main", lose_the_second)
    with pytest.raises(RuntimeError, match=message):
        check_tensor_parallel(2, timeout=timeout)
    assert not multiprocessing.active_children()


@needs_ranks
@pytest.mark.skipif(
    sys.platform != "linux",
    reason="gloo looks up the host's name, which macOS may not know",
)
@pytest.mark.slow
def test_under_torchrun():
    ranks = min(2, torch.cuda.device_count() or 2)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += [
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        "-m",
        "ffn_teach.fast",
    ]
    printed = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert_equal_to_the_whole(
        json.loads(printed[printed.index("{") : printed.rindex("}") + 1])
    )
