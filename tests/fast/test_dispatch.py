"""The tuned ways to dispatch, against the plain one."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.fast import GroupedMoE, by_grouping, by_padding, grouped
from ffn_teach.fast.grouped import check_support
from ffn_teach.fast.queues import groups_well
from ffn_teach.layers.dispatch import by_search
from tests.helpers import assert_close
from tests.layers.checks import assert_starts_afresh, assert_takes_a_jagged_batch

OPTIONS = {
    "glu": dict(expert=ft.GLUFeedForward),
    "biases": {},
    "top-1": dict(top_k=1, expert=ft.GPTFeedForward),
    "capacity": dict(capacity_factor=0.5),
    "shared": dict(shared_d_ff=8, gate_shared=True, bias_balancing=True),
    "roomy capacity": dict(capacity_factor=100, expert=ft.GLUFeedForward),
    "deepseek": dict(scores="sigmoid", groups=4, top_groups=2, scale=2.5),
    "idle experts": dict(num_experts=64, expert=ft.GLUFeedForward),
}
every_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
both_ways = pytest.mark.parametrize("dispatch", [by_grouping, by_padding])


def results(layer, x, mask=None):
    x = x.clone().requires_grad_()
    with ft.collect_routing(layer) as routings:
        y = layer(x, mask)
    ((y * x.detach()).sum() + routings.balance_loss()).backward()
    return y, x.grad, layer.gate.weight.grad


def expert_gradients(layer):
    if isinstance(layer, GroupedMoE):
        return {name: p.grad for name, p in layer.experts.named_parameters()}
    return {
        name: torch.stack([each.get_parameter(name).grad for each in layer.experts])
        for name, _ in layer.experts[0].named_parameters()
    }


def grouped_dtype(device):
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    try:
        check_support(device, dtype, 8, 16, 32)
    except ValueError as error:
        pytest.skip(str(error))
    return dtype


@every_option
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("stacked", [None, by_grouping, by_padding])
def test_equals_the_plain_dispatch(device, options, masked, stacked):
    dtype = grouped_dtype(device) if stacked is by_grouping else torch.float32
    layer = ft.MoELayer(16, 32, **options).to(device, dtype).eval()
    if dtype == torch.bfloat16:
        # Grouping rounds before it adds a bias. That can carry a pre-activation across
        # 0, where ReLU's gradient jumps, so only a smooth function's can be compared.
        for expert in layer.experts:
            expert.activation = nn.GELU()
    plain = copy.deepcopy(layer)
    plain.dispatch = by_search
    layer = GroupedMoE(layer, dispatch=stacked) if stacked else layer
    x = torch.randn(3, 7, 16).to(device, dtype)
    mask = torch.rand(3, 7, device=device) < 0.7 if masked else None
    tolerance = 1e-5 if dtype == torch.float32 else 0.03
    for got, wanted in zip(
        results(layer, x, mask), results(plain, x, mask), strict=True
    ):
        assert_close(got, wanted, tolerance)
    for name, gradient in expert_gradients(plain).items():
        assert_close(expert_gradients(layer)[name], gradient, tolerance)
    with torch.no_grad():
        assert_close(layer(x, mask), plain(x, mask), tolerance)


@both_ways
def test_a_bias_in_16_bits_gets_the_gradient_of_every_token(device, dispatch):
    if dispatch is by_grouping:
        grouped_dtype(device)
    layer = ft.MoELayer(16, 32, 2, 2).to(device, torch.bfloat16).eval()
    stacked = GroupedMoE(layer, dispatch=dispatch)
    x = torch.randn(4096, 16).to(device, torch.bfloat16)
    for each in [layer, stacked]:
        each(x).sum().backward()
    wanted = expert_gradients(layer)["w_2.bias"]
    assert_close(stacked.experts.w_2.bias.grad, wanted, 0.01)


@pytest.mark.parametrize("experts", [1023, 1024])
@pytest.mark.parametrize("expert", [ft.GLUFeedForward, ft.GPTFeedForward])
@pytest.mark.slow
def test_more_experts_than_the_grouped_multiply_takes(device, experts, expert):
    layer = ft.MoELayer(8, 8, experts, expert=expert).to(device, torch.bfloat16).eval()
    x = torch.randn(50, 8).to(device, torch.bfloat16)
    with torch.no_grad():
        assert_close(GroupedMoE(layer)(x), layer(x), 0.03)


@every_option
def test_grouping_copies_and_ungrouping_gives_the_layer_back(options):
    layer = ft.MoELayer(16, 32, **options).eval()
    before = copy.deepcopy(layer.state_dict())
    stacked = GroupedMoE(layer)
    back = stacked.ungrouped()
    for parameter in stacked.parameters():
        nn.init.zeros_(parameter)
    for each in [layer, back]:
        torch.testing.assert_close(each.state_dict(), before, rtol=0, atol=0)
    x = torch.randn(5, 16)
    assert torch.equal(back(x), layer(x))


@pytest.mark.parametrize("shape", [(0, 16), (16,), (2, 0, 16), (2, 3, 4, 16)])
@both_ways
@pytest.mark.parametrize("factor", [None, 1.0])
def test_grouped_takes_any_leading_shape(shape, dispatch, factor):
    layer = GroupedMoE(ft.MoELayer(16, 32, capacity_factor=factor), dispatch=dispatch)
    y = layer(torch.randn(shape))
    y.sum().backward()
    assert y.shape == shape
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@both_ways
def test_grouped_under_autocast(device, dispatch):
    if dispatch is by_grouping:
        grouped_dtype(device)
    layer = ft.MoELayer(16, 32).to(device).eval()
    x = torch.randn(9, 16, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        y, gradient, _ = results(GroupedMoE(layer, dispatch=dispatch), x)
    assert (y.dtype, gradient.dtype) == (torch.bfloat16, torch.float32)
    assert_close(y, layer(x), 0.03)


@every_option
def test_grouped_reads_no_value_on_the_host(options):
    """A fake tensor has no values, so any wait for one would raise."""
    looping = ft.MoELayer(16, 32, **options).bfloat16()
    layer = GroupedMoE(looping)
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(3, 7, 16, dtype=torch.bfloat16)
        assert layer(x).shape == x.shape
        with pytest.raises(Exception, match="aten"):
            looping(x)


def test_probes_count_a_grouped_layer_and_say_what_they_cannot_do():
    layer = ft.MoELayer(16, 32)
    stacked, x = GroupedMoE(layer), torch.randn(9, 16)
    assert probes.find_ffns(stacked)[0].n_params == probes.count_parameters(layer)
    loads = [probes.expert_load(each, x)[0].counts for each in [layer, stacked]]
    assert torch.equal(*loads)
    with pytest.raises(ValueError, match="ungrouped"):
        probes.activation_stats(stacked, x)


@pytest.mark.parametrize(
    ("sizes", "dtype", "message"),
    [
        ((16, 30), torch.float32, "d_ff must be a multiple of 4"),
        ((12, 32), torch.bfloat16, "d_model must be a multiple of 8"),
        ((16, 32), torch.float64, "dtype on cpu must be"),
    ],
)
def test_what_grouping_cannot_take_is_named_or_padded(sizes, dtype, message):
    layer = ft.MoELayer(*sizes).to(dtype).eval()
    x = torch.randn(9, sizes[0], dtype=dtype)
    with pytest.raises(ValueError, match=f"{message}.*by_padding"):
        GroupedMoE(layer, dispatch=by_grouping)(x)
    assert_close(GroupedMoE(layer)(x), layer(x), 4 * torch.finfo(dtype).eps)


def test_cuda_does_not_group_1024_experts(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    hopper = torch.device("cuda"), torch.bfloat16
    assert groups_well(*hopper, 1023, 16, 32) and not groups_well(*hopper, 1024, 16, 32)
    with pytest.raises(ValueError, match="num_experts on cuda must be at most 1023"):
        check_support(*hopper, 1024, 16, 32)


def test_grouped_names_a_t4_and_an_apple_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with pytest.raises(ValueError, match=r"compute capability.*\(7, 5\)"):
        check_support(torch.device("cuda"), torch.bfloat16, 8, 16, 32)
    with pytest.raises(ValueError, match="mps"):
        check_support(torch.device("mps"), torch.float32, 8, 16, 32)


@pytest.mark.parametrize(
    "expert",
    [ft.SparseFFN, lambda d, f: ft.GLUFeedForward(d, f, activation=nn.PReLU())],
)
def test_grouped_refuses_experts_that_it_would_change(expert):
    with pytest.raises(ValueError, match="the experts"):
        GroupedMoE(ft.MoELayer(16, 32, expert=expert))


@pytest.mark.parametrize(
    "make", [ft.MoELayer, partial(ft.MoELayer, dispatch=by_search)]
)
def test_the_ordinary_layer_needs_no_grouped_multiply(monkeypatch, make):
    monkeypatch.delattr(torch.nn.functional, "grouped_mm")
    with torch.autocast("cpu", torch.float16):
        y, gradient, _ = results(make(6, 10), torch.randn(9, 6))
    assert y.dtype == torch.float16 and gradient.isfinite().all()


def test_initialize_refuses_weights_that_it_would_miss():
    with pytest.raises(ValueError, match=r"would miss those of experts\.w_1"):
        ft.layers.initialize(GroupedMoE(ft.MoELayer(8, 16)))


@pytest.mark.parametrize(
    ("kind", "capability", "dtype", "wanted"),
    [
        ("cpu", None, torch.float32, "by_grouping"),
        ("mps", None, torch.float32, "by_padding"),
        ("cuda", (7, 5), torch.float16, "by_padding"),
        ("cuda", (8, 0), torch.bfloat16, "by_padding"),
        ("cuda", (9, 0), torch.bfloat16, "by_grouping"),
        ("cuda", (9, 0), torch.float32, "by_padding"),
        ("cuda", (10, 0), torch.bfloat16, "by_grouping"),
        ("cuda", (12, 0), torch.bfloat16, "by_padding"),
    ],
)
def test_the_way_is_chosen_for_the_device(monkeypatch, kind, capability, dtype, wanted):
    layer = GroupedMoE(ft.MoELayer(16, 32))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    for name in ["by_grouping", "by_padding"]:
        monkeypatch.setattr(grouped, name, lambda *_, name=name: name)
    x = SimpleNamespace(device=torch.device(kind), dtype=dtype, is_cpu=kind == "cpu")
    assert layer.dispatch(x, layer.experts, None) == wanted


def test_a_dispatch_for_the_other_kind_of_experts_is_refused():
    with pytest.raises(ValueError, match="dispatch must be by_fusing, by_grouping or"):
        GroupedMoE(ft.MoELayer(16, 32), dispatch=by_search)
    for dispatch in [by_grouping, by_padding]:
        with pytest.raises(ValueError, match=r"GroupedMoE\(layer, dispatch="):
            ft.MoELayer(16, 32, dispatch=dispatch)(torch.randn(3, 16))


@both_ways
def test_stacked_experts_drop_out_in_training_only(dispatch):
    layer, x = GroupedMoE(ft.MoELayer(16, 32), dispatch=dispatch), torch.randn(9, 16)
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer.eval()(x), layer(x))


def test_a_stacked_layer_takes_a_jagged_batch_and_starts_afresh():
    assert_takes_a_jagged_batch(GroupedMoE(ft.MoELayer(8, 12).eval()))
    assert_starts_afresh(lambda: GroupedMoE(ft.MoELayer(32, 48, bias_balancing=True)))


def test_stacking_keeps_a_matrix_frozen_and_refuses_unlike_experts():
    layer = ft.MoELayer(16, 32)
    for expert in layer.experts:
        expert.w_1.requires_grad_(False)
    for stacked in [GroupedMoE(layer), GroupedMoE(GroupedMoE(layer).ungrouped())]:
        learning = [n for n, p in stacked.experts.named_parameters() if p.requires_grad]
        assert learning == ["w_2.weight", "w_2.bias"]
    layer.experts[5].activation = nn.GELU()
    with pytest.raises(ValueError, match="must be alike"):
        GroupedMoE(layer)


@pytest.mark.parametrize("frozen", [0, 3, None])
def test_stacking_refuses_what_one_tensor_cannot_hold(frozen):
    moe = ft.MoELayer(8, 16, 4)
    if frozen is None:
        moe.experts[1].w_1 = moe.experts[0].w_1
    else:
        moe.experts[frozen].requires_grad_(False)
    with pytest.raises(ValueError, match="cannot share a weight, or be frozen one at"):
        GroupedMoE(moe)


def test_ungrouped_experts_have_their_real_width_and_share_nothing():
    moe = ft.MoELayer(8, 12, 4, expert=lambda d, f: ft.GLUFeedForward(d, 2 * f // 3))
    stacked, x = GroupedMoE(moe), torch.randn(30, 8)
    back = stacked.ungrouped()
    assert set(back.modules()).isdisjoint(stacked.modules())
    for layer in [moe, back]:
        layer.experts[0].activation.register_forward_hook(lambda _, __, y: 0 * y)
    assert_close(back(x), moe(x))
