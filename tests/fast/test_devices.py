"""What a GPU needs, as far as any machine can check it. With a GPU, that too."""

import copy
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ffn_teach as ft
from ffn_teach.fast import GroupedMoE, skip_zeros
from ffn_teach.lab import TextTask, TinyTransformer, TrainSettings, train
from tests.fast.test_dispatch import grouped_dtype
from tests.helpers import assert_close
from tests.layers.catalogue import LAYERS


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", [*LAYERS, "grouped", "skip_zeros"])
def test_no_tensor_is_made_on_the_default_device(device, name):
    """With meta as the default, a tensor made without device= cannot meet the rest."""
    if name == "grouped":
        layer = GroupedMoE(ft.MoELayer(16, 32, capacity_factor=1.0))
        layer = layer.to(device, grouped_dtype(device))
    elif name == "skip_zeros":
        layer = skip_zeros(ft.PositionwiseFeedForward(16, 32)).to(
            device, torch.bfloat16
        )
    else:
        layer = LAYERS[name][0](16, 32).to(device)
    x = torch.randn(2, 5, 16).to(next(iter(layer.state_dict().values())))
    x = x.bfloat16() if name == "skip_zeros" else x
    with torch.device("meta"), NoMetaTensors():
        y = layer(x)
    assert y.device == x.device


class NoMetaTensors(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        assert not any(getattr(t, "is_meta", False) for t in tree_leaves(result)), func
        return result


def test_that_check_catches_a_stray_tensor():
    with (
        pytest.raises(AssertionError, match="arange"),
        torch.device("meta"),
        NoMetaTensors(),
    ):
        torch.arange(3)


def backend(device):
    # On a CPU, Inductor needs a C++ compiler and half a minute. make bench runs it.
    return "inductor" if device.type == "cuda" else "aot_eager"


@pytest.mark.parametrize("name", ["plain", "swiglu", "sparse", "dynamic", "moe"])
@pytest.mark.slow
def test_compiles_to_the_same_function(device, name):
    layer = LAYERS[name][0](16, 32).to(device).eval()
    twin = copy.deepcopy(layer)
    compiled = torch.compile(twin, backend=backend(device), fullgraph=name != "moe")
    x = torch.randn(2, 9, 16, device=device)
    for each in [layer, compiled]:
        each(x).square().sum().backward()
    assert_close(compiled(x), layer(x), 1e-4)
    for ours, theirs in zip(twin.parameters(), layer.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, 1e-4)


@pytest.mark.slow
def test_grouped_compiles_to_one_graph(device):
    grouped_dtype(device)
    layer = GroupedMoE(ft.MoELayer(16, 32)).to(device, torch.bfloat16).eval()
    compiled = torch.compile(layer, backend=backend(device), fullgraph=True)
    x = torch.randn(9, 16).to(device, torch.bfloat16)
    assert_close(compiled(x), layer(x), 0.03)


@pytest.mark.slow
def test_a_compiled_moe_in_bfloat16_still_routes_in_float32(device):
    layer = ft.MoELayer(16, 32, 4).to(device, torch.bfloat16).eval()
    compiled = torch.compile(layer, backend=backend(device))
    x = torch.randn(9, 16, device=device, dtype=torch.bfloat16)
    with ft.collect_routing(compiled) as routings:
        compiled(x).sum().backward()
    assert_close(routings[0].probs, layer.route(x).probs)
    assert layer.gate.weight.grad.dtype == torch.bfloat16
    assert layer.gate.weight.grad.any()


@pytest.mark.slow
def test_a_compiled_moe_reports_its_routing_on_every_step(device):
    layer = ft.MoELayer(16, 32).to(device)
    compiled = torch.compile(layer, backend=backend(device))
    compiled(torch.randn(9, 16, device=device))  # first with no one listening
    for _ in range(12):  # more steps than the compiler would recompile for
        x = torch.randn(9, 16, device=device)
        with ft.collect_routing(compiled) as routings:
            compiled(x)
        assert_close(routings.balance_loss(), layer.route(x).balance_loss())
        assert routings.balance_loss().requires_grad


@pytest.mark.slow
def test_a_compiled_dynamic_layer_reports_its_widths():
    model = torch.nn.Sequential(ft.DynamicFFN(4, 8, 2))
    compiled, x = torch.compile(model, backend="aot_eager"), torch.randn(3, 4)
    compiled(x)
    with ft.layers.collect_widths(compiled) as widths:
        compiled(x)
    assert_close(widths[0], model[0].width(x))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_an_moe_trains_in_mixed_precision(device, precision):
    task = TextTask("the cat sat on the mat. " * 40, context=8)
    moe = partial(ft.MoELayer, num_experts=4, bias_balancing=True)
    model = TinyTransformer(task.vocab_size, moe, d_model=16, n_layers=1, context=8)
    settings = TrainSettings(
        steps=40, batch_size=4, warmup=2, learning_rate=0.02, precision=precision
    )
    history = train(model, task, settings, device=device, progress=False)
    assert history.loss[-1] < history.loss[0] / 2
