"""Routing logs over micro-batches, and losses that have no graph."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ffn_teach import GLUFeedForward, MoELayer, collect_routing
from ffn_teach.layers import RoutingLog
from tests.helpers import assert_close


def moe():
    return MoELayer(8, 6, expert=GLUFeedForward, bias_balancing=True)


def log_of(model, x):
    with collect_routing(model) as log:
        model(x)
    return log


@pytest.mark.parametrize("add", [RoutingLog.__iadd__, RoutingLog.extend])
def test_micro_batches_add_up_to_one_batch(device, add):
    shared = moe()
    model = nn.Sequential(shared, moe(), shared).to(device)
    twin, x = copy.deepcopy(model), torch.randn(60, 8, device=device)
    wanted, whole = log_of(twin, x), RoutingLog()
    logs = [log_of(model, rows) for rows in x.split([5, 15, 40])]
    for log in logs:
        add(whole, log)

    assert_close(whole.balance_loss(), wanted.balance_loss())
    assert_close(whole.z_loss(), wanted.z_loss())
    assert sum(log.balance_loss() for log in logs) / 3 > 1.01 * wanted.balance_loss()
    for log in [whole, wanted]:
        log.balance_loss().backward()
        log.update_biases()
    for ours, theirs in zip(model, twin, strict=True):
        assert_close(ours.gate.weight.grad, theirs.gate.weight.grad, 1e-4)
        assert ours.balance_bias.any()
        assert torch.equal(ours.balance_bias, theirs.balance_bias)


def test_routings_without_their_log_cannot_move_the_biases():
    whole = RoutingLog()
    whole.append(log_of(moe(), torch.randn(9, 8))[0])
    with pytest.raises(ValueError, match=r"whole \+= log"):
        whole.update_biases()


@pytest.mark.parametrize("loss", [RoutingLog.balance_loss, RoutingLog.z_loss])
def test_a_loss_from_a_reentrant_checkpoint_refuses_to_train(loss):
    first, second, x = moe(), moe(), torch.randn(9, 8)
    model = nn.Sequential(first, second)
    with collect_routing(model) as log:
        y = checkpoint(second, first(x), use_reentrant=True)
    assert_close(loss(log), loss(log_of(model, x)))
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        (y.sum() + loss(log)).backward()


def test_a_frozen_router_needs_no_graph():
    layer, x = moe(), torch.randn(9, 8, requires_grad=True)
    layer.gate.requires_grad_(False)
    with collect_routing(layer) as log:
        y = checkpoint(layer, x, use_reentrant=True)
    (y.sum() + log.balance_loss()).backward()
    assert x.grad.any()


def test_measuring_under_no_grad_gives_a_plain_number():
    with torch.no_grad():
        assert not log_of(moe(), torch.randn(9, 8)).balance_loss().requires_grad
