"""Skipping zeros, checkpointing and timing."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.fast import checkpointed, half_dtype, race, skip_zeros, timing
from tests.helpers import assert_close
from tests.layers.checks import assert_takes_a_jagged_batch


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(8,), (1, 8), (3, 5, 8), (0, 8), (2, 0, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_skipping_equals_the_dense_layer(device, bias, shape, dtype):
    ffn = ft.PositionwiseFeedForward(8, 40, bias=bias).to(device, dtype)
    x = torch.randn(shape).to(device, dtype)
    tolerance = 1e-5 if dtype == torch.float32 else 0.03
    assert_close(skip_zeros(ffn)(x), ffn.eval()(x), tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_silent_units_column_is_never_read(dtype):
    ffn = ft.PositionwiseFeedForward(8, 40).to(dtype).eval()
    x = torch.randn(6, 8, dtype=dtype)
    x[[0, 3, 5]] = 0  # these tokens wake no unit at all
    with torch.no_grad():
        ffn.w_1.bias.fill_(-0.01)[::2] = -100
        wanted = ffn(x)
        ffn.w_2.weight[:, ::2] = torch.nan
    assert ffn(x).isnan().all()
    assert_close(skip_zeros(ffn)(x), wanted)


def test_skipping_passes_nan_on_and_runs_under_autocast():
    ffn = ft.PositionwiseFeedForward(8, 40).eval()
    x = torch.randn(2, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(skip_zeros(ffn)(x), ffn(x), 0.03)
    x[1, 0] = torch.nan
    assert skip_zeros(ffn)(x).isnan().all(dim=1).tolist() == [False, True]


def test_skipping_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="must be ReLU"):
        skip_zeros(ft.GPTFeedForward(4, 8))
    with pytest.raises(ValueError, match="PositionwiseFeedForward"):
        skip_zeros(ft.GLUFeedForward(4, 8))
    with pytest.raises(RuntimeError, match="inference"):
        skip_zeros(ft.PositionwiseFeedForward(4, 8))(torch.ones(4, requires_grad=True))


def gradients(layer, run, x):
    layer.zero_grad()
    x = x.clone().requires_grad_()
    torch.manual_seed(1)
    (y := run(x)).square().sum().backward()
    return [y, x.grad, *(p.grad for p in layer.parameters())]


@pytest.mark.parametrize("chunk", [None, 4, 100])
def test_checkpointing_repeats_the_dropout_mask(device, chunk):
    ffn = ft.PositionwiseFeedForward(8, 40, dropout=0.5).to(device)
    x = torch.randn(3, 5, 8, device=device)

    def plain(x):
        return torch.cat([ffn(rows) for rows in x.view(15, 8).split(chunk or 15)]).view(
            x.shape
        )

    got = gradients(ffn, checkpointed(ffn, chunk=chunk), x)
    for ours, wanted in zip(got, gradients(ffn, plain, x), strict=True):
        assert_close(ours, wanted)


def test_a_checkpointed_moe_takes_a_mask_and_counts_once():
    moe, x = ft.MoELayer(8, 16).eval(), torch.randn(4, 8, requires_grad=True)
    mask = torch.tensor([1, 1, 1, 0])
    with ft.collect_routing(moe) as routings:
        (y := checkpointed(moe)(x, mask)).sum().backward()
    assert [routing.load().sum() for routing in routings] == [6]
    assert_close(y, moe(x, mask))
    with pytest.raises(ValueError, match="chunk must be None for an MoE"):
        checkpointed(moe, chunk=2)


def test_what_backward_keeps():
    ffn, x = (
        ft.PositionwiseFeedForward(512, 2048, dropout=0.1),
        torch.randn(32, 50, 512),
    )
    only_w_2 = copy.deepcopy(ffn)
    only_w_2.w_2 = checkpointed(only_w_2.w_2)
    assert probes.saved_bytes(ffn, x) == probes.saved_bytes(only_w_2, x) == 42_598_400
    for chunk in [None, 256]:
        assert probes.saved_bytes(checkpointed(ffn, chunk=chunk), x) == 3_276_800


def test_chunks_lower_the_peak():
    ffn, x = ft.PositionwiseFeedForward(16, 256), torch.randn(2000, 16)
    whole, chunked = (
        probes.peak_bytes(lambda layer=layer: layer(x).sum().backward())
        for layer in [checkpointed(ffn), checkpointed(ffn, chunk=100)]
    )
    assert chunked < whole / 5


def test_peak_bytes_counts_what_is_alive_at_once():
    given = torch.zeros(1000)

    def run():
        for _ in range(5):
            pair = given + 1, given.add_(1).view(10, 100) * 2
            del pair

    assert probes.peak_bytes(run) == 8000


@pytest.mark.parametrize("reserved", [[0], [0, 4096, 0]])
def test_a_race_takes_turns_and_waits_for_the_device(monkeypatch, reserved):
    """On make-believe devices, whose work takes time only when it is waited for."""
    clock, queued, order = [0.0], [], []

    def wait(number):
        assert number == len(reserved) // 2  # the one in use
        clock[0] += sum(queued)
        queued.clear()

    def runner(name, seconds):
        return lambda: (queued.append(seconds), order.append(name))

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: len(reserved))
    monkeypatch.setattr(torch.accelerator, "memory_reserved", reserved.__getitem__)
    monkeypatch.setattr(torch.accelerator, "synchronize", wait)
    times = race({"a": runner("a", 1.0), "b": runner("b", 3.0)}, rounds=2)
    assert (times["a"].median, times["b"].median) == (1.0, 3.0)
    assert order[-4:] == ["a", "b", "b", "a"]


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)]
)
def test_half_dtype(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert half_dtype("cuda") == dtype


def test_probes_see_through_checkpointing():
    model = nn.Sequential(checkpointed(ft.GLUFeedForward(4, 8)))
    assert [site.name for site in probes.find_ffns(model)] == ["0.ffn"]


def test_a_checkpointed_layers_widths_keep_their_gradient():
    layer, x = ft.DynamicFFN(8, 16, 2), torch.randn(5, 8)

    def gradient(run):
        layer.zero_grad()
        with ft.layers.collect_widths(layer) as widths:
            y = run(x)
        (y.sum() + widths[0].sum()).backward()
        return layer.controller.weight.grad

    assert_close(gradient(checkpointed(layer)), gradient(layer))


@pytest.mark.parametrize("tune", [skip_zeros, partial(checkpointed, chunk=3)])
def test_a_tuned_layer_takes_a_jagged_batch(tune):
    assert_takes_a_jagged_batch(tune(ft.PositionwiseFeedForward(8, 12).eval()))


@pytest.mark.parametrize(
    "copy_of", [skip_zeros, partial(ft.LowRankFFN.from_dense, rank=8)]
)
def test_a_copy_of_the_weights_refuses_an_adapter_that_it_would_lose(copy_of):
    class Adapted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + 1

    ffn = ft.PositionwiseFeedForward(8, 16)
    ffn.w_2 = Adapted(16, 8)
    with pytest.raises(ValueError, match=r"w_2 must be a plain nn\.Linear"):
        copy_of(ffn)
