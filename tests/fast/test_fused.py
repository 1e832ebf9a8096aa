"""The hand-written backward, and every case in which it must step aside."""

import copy
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.checkpoint import checkpoint

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.experiments import moe_benchmark
from ffn_teach.fast import GroupedMoE, by_fusing, fused, grouped, half_dtype, queues
from ffn_teach.layers.dispatch import by_search
from tests.fast.test_dispatch import expert_gradients
from tests.helpers import assert_close


def pair(change=lambda layer: None, expert=ft.GLUFeedForward, **options):
    """A layer with the fused dispatch, and its twin with the plain one."""
    layer = ft.MoELayer(
        6, 10, expert=expert, dispatch=fused.by_fusing, **options
    ).double()
    change(layer)
    plain = copy.deepcopy(layer)
    plain.dispatch = by_search
    return layer, plain


def everything(layer, x):
    torch.manual_seed(0)
    y = layer(x)
    learning = [each for each in [x, *layer.parameters()] if each.requires_grad]
    gradients = torch.autograd.grad(y.sin().sum(), learning)
    return torch.cat([each.flatten() for each in [y, *gradients]])


@pytest.fixture
def x():
    return torch.randn(23, 6, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def must_fuse(monkeypatch):
    monkeypatch.setattr(fused, "by_sorting", lambda *_: pytest.fail("it did not fuse"))


@pytest.mark.parametrize("block", [1, 100, 10**6])
@pytest.mark.parametrize(("experts", "k"), [(1, 1), (4, 1), (8, 3), (256, 2), (300, 2)])
def test_every_gradient_equals_autograds(must_fuse, monkeypatch, x, block, experts, k):
    monkeypatch.setattr(queues, "BLOCK", block)
    layer, plain = pair(num_experts=experts, top_k=k)
    assert_close(everything(layer, x), everything(plain, x), 1e-12)
    with torch.inference_mode():
        assert_close(layer(x), plain(x), 1e-12)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("factor", [None, 0.5])
def test_large_experts_through_onednn(must_fuse, monkeypatch, factor):
    for name, value in dict(
        BLOCK=1, WORTH_ONEDNN=1, onednn_is_faster=lambda: True
    ).items():
        monkeypatch.setattr(queues, name, value)
    monkeypatch.setattr(queues, "_linear", linear := Mock(wraps=queues._linear))
    layers = pair(
        lambda m: m.experts[2].w_1.requires_grad_(False), capacity_factor=factor
    )
    x = torch.randn(23, 6, requires_grad=True)
    assert_close(*(everything(layer.float(), x) for layer in layers))
    assert linear.called


def results(layer, x, autocast):
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, half_dtype(x.device), enabled=autocast):
        y = layer(x)
    y.backward(x.detach().to(y.dtype))
    return [y, x.grad, layer.gate.weight.grad, *sorted_gradients(layer)]


def sorted_gradients(layer):
    return [gradient for _, gradient in sorted(expert_gradients(layer).items())]


def tuned(layer, stacked):
    if stacked:
        return GroupedMoE(layer)
    layer = copy.deepcopy(layer)
    layer.dispatch = by_fusing
    return layer


@pytest.fixture(params=["in turn", "at once"])
def way(request, monkeypatch, device):
    """Both ways to multiply, wherever PyTorch can run them, however slowly."""
    able = device.type == "cpu" or queues.groups_well(device, torch.bfloat16, 8)
    if request.param == "at once" and not able:
        pytest.skip("this device has no grouped multiply")
    monkeypatch.setattr(fused, "groups_well", lambda *_: request.param == "at once")
    monkeypatch.setattr(fused, "by_sorting", None)
    monkeypatch.setattr(grouped, "by_grouping", None)
    monkeypatch.setattr(grouped, "by_padding", None)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("precision", ["float32", "autocast", "16 bits"])
@pytest.mark.parametrize(
    "options",
    [{}, dict(capacity_factor=0.5), dict(num_experts=64), dict(top_k=1, shared_d_ff=8)],
    ids=["plain", "capacity", "idle experts", "shared"],
)
def test_on_every_device_and_in_every_precision(
    device, way, stacked, precision, options
):
    dtype = half_dtype(device) if precision == "16 bits" else torch.float32
    plain = ft.MoELayer(16, 24, expert=ft.GLUFeedForward, dispatch=by_search, **options)
    layer = tuned(plain.to(device, dtype), stacked)
    x, autocast = torch.randn(23, 16).to(device, dtype), precision == "autocast"
    torch.full((2**16,), torch.nan, device=device)  # what empty() may find
    found = zip(results(layer, x, autocast), results(plain, x, autocast), strict=True)
    for got, wanted in found:
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, 1e-5 if precision == "float32" else 0.03)


def tie(layer):
    layer.experts[1].w_1.weight = layer.experts[0].w_1_gate.weight


@pytest.mark.parametrize("input_learns", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        tie,
        lambda layer: layer.experts.requires_grad_(False),
        lambda layer: layer.gate.requires_grad_(False),
        lambda layer: layer.experts[2].w_1.requires_grad_(False),
    ],
)
def test_tied_and_frozen_weights(must_fuse, x, change, input_learns):
    layer, plain = pair(change)
    x.requires_grad_(input_learns)
    assert_close(everything(layer, x), everything(plain, x), 1e-12)


def double_the_output(layer):
    layer.experts[3].w_2.register_forward_hook(lambda module, args, y: 2 * y)


def double_the_gradient(layer):
    layer.experts[3].w_2.register_full_backward_pre_hook(lambda module, d: (2 * d[0],))


def replace_a_forward(layer):
    layer.experts[3].activation.forward = torch.tanh


@pytest.mark.parametrize(
    "options",
    [
        dict(change=double_the_output),
        dict(change=double_the_gradient),
        dict(change=replace_a_forward),
        dict(change=lambda m: nn.utils.parametrizations.orthogonal(m.experts[3].w_1)),
        dict(
            change=lambda m: m.experts.__setitem__(3, ft.GLUFeedForward(6, 4).double())
        ),
        dict(expert=partial(ft.GLUFeedForward, bias=True)),
        dict(expert=partial(ft.GLUFeedForward, dropout=0.5)),
        dict(expert=partial(ft.GLUFeedForward, activation="gelu")),
        dict(expert=partial(ft.GLUFeedForward, activation=torch.tanh)),
    ],
)
def test_it_steps_aside_for_what_it_would_get_wrong(x, options):
    layer, plain = pair(**options)
    assert_close(everything(layer, x), everything(plain, x), 1e-12)


def test_a_hook_on_every_module_sees_the_experts(x):
    (layer, _), seen = pair(), []
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        layer(x)
    assert set(layer.experts) <= set(seen)


def test_second_derivatives(x):
    def curvature(layer):
        (slope,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        found = torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])
        return torch.cat([each.flatten() for each in found])

    assert_close(*map(curvature, pair(tie)), 1e-12)


def test_forward_mode_and_function_transforms(x):
    def derivatives(layer):
        with forward_ad.dual_level():
            dual = layer(forward_ad.make_dual(x.detach(), x.detach().cos()))
            tangent = forward_ad.unpack_dual(dual).tangent
        return torch.cat([tangent, torch.func.grad(lambda x: layer(x).sum())(x)])

    assert_close(*map(derivatives, pair()), 1e-12)


def test_a_whole_jacobian_in_one_backward(x):
    jacobian = partial(torch.autograd.functional.jacobian, inputs=x, vectorize=True)
    assert_close(*map(jacobian, pair()), 1e-12)


def test_backward_twice_and_under_a_checkpoint(must_fuse, x):
    layer, plain = pair()
    total = checkpoint(layer, x, use_reentrant=False).sum()
    (wanted,) = torch.autograd.grad(plain(x).sum(), x)
    for _ in range(2):
        assert_close(torch.autograd.grad(total, x, retain_graph=True)[0], wanted, 1e-12)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("mode", ["float32", "autocast", "capacity"])
@pytest.mark.parametrize("sizes", [(512, 8, 2), (64, 64, 16)])
def test_it_keeps_little_more_than_the_floor(device, way, stacked, mode, sizes):
    (d_ff, _, top_k), factor = sizes, 1.0 if mode == "capacity" else None
    plain = ft.MoELayer(256, *sizes, expert=ft.GLUFeedForward, capacity_factor=factor)
    layer, x = tuned(plain.to(device), stacked), torch.randn(16, 256, device=device)
    with torch.autocast(device.type, half_dtype(device), enabled=mode == "autocast"):
        kept = probes.saved_bytes(layer, x)
    floor = x.nbytes + 2 * len(x) * top_k * d_ff * (2 if mode == "autocast" else 4)
    assert kept < 1.25 * floor


@pytest.mark.parametrize("stacked", [False, True])
def test_second_derivatives_under_a_capacity(way, stacked):
    def curvature(layer):
        (slope,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    x = torch.randn(23, 16, requires_grad=True)
    options = dict(expert=ft.GLUFeedForward, dispatch=by_search, capacity_factor=0.5)
    plain = ft.MoELayer(16, 24, **options)
    assert_close(curvature(tuned(plain, stacked)), curvature(plain))


def test_the_benchmark_prints_speeds_and_bytes_beside_transformers():
    printed = moe_benchmark(shapes=[(64, 16, 32, 4, 2)], rounds=2)
    header, _, row = printed.split("Bytes kept")[1].splitlines()[2:5]
    kept = dict(
        zip(header.split(" | ")[1:-1], map(float, row.split(" | ")[1:-1]), strict=True)
    )
    assert 1 < kept["fusing"] == kept["stacked"] < 1.25 < 2 < kept["grouped_mm"]
    assert "| geometric mean |" in printed


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (nn.modules.module, "_has_any_global_hook"),
        (torch._C._functorch, "is_legacy_batchedtensor"),
    ],
)
def test_it_says_so_and_sorts_if_torch_loses_a_private_name(
    monkeypatch, x, owner, name
):
    layer, plain = pair()
    monkeypatch.delattr(owner, name)
    with pytest.warns(RuntimeWarning, match=f"sorts instead.*{name}"):
        assert_close(everything(layer, x), everything(plain, x), 1e-12)
