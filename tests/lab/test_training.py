import math
from functools import partial

import numpy as np
import pytest
import torch

import ffn_teach as ft
from ffn_teach.lab import (
    NonFiniteError,
    TextTask,
    TinyTransformer,
    TrainSettings,
    evaluate,
    pick_device,
    train,
)
from ffn_teach.lab.device import pick_dtype
from tests.helpers import assert_close
from tests.layers.catalogue import LAYERS

TASK = TextTask("the quick brown fox jumps over the lazy dog. " * 30, context=8)


def small(ffn=ft.PositionwiseFeedForward, **options):
    return TinyTransformer(
        TASK.vocab_size, ffn, d_model=16, context=8, seed=0, **options
    )


def run(model, device="cpu", watch=None, **changes):
    settings = dict(steps=6, batch_size=8, warmup=2, learning_rate=0.02) | changes
    options = dict(device=device, watch=watch, watch_every=4, progress=False)
    return train(model, TASK, TrainSettings(**settings), **options)


@pytest.mark.parametrize("name", [name for name in LAYERS if "norm" not in name])
def test_every_ffn_learns_and_cannot_see_ahead(name, device):
    model = small(LAYERS[name][0], n_layers=1)
    run(model, device, steps=50)
    assert evaluate(model, TASK, examples=64) < 0.6 * TASK.baseline_loss()
    tokens = torch.tensor([[1, 2, 3, 4], [1, 2, 3, 9]], device=device)
    assert_close(*model(tokens)[:, :3])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32(precision, device):
    moe = partial(ft.MoELayer, num_experts=2, expert=ft.GLUFeedForward)
    exact = run(small(moe), device, learning_rate=1e-3)
    mixed = run(small(moe), device, learning_rate=1e-3, precision=precision)
    assert mixed.loss != exact.loss
    assert_close(mixed.loss, exact.loss, 0.02)
    assert_close(mixed.gradient_norm, exact.gradient_norm, 0.05)  # unscaled


def test_the_seed_alone_decides_a_run():
    state = torch.get_rng_state()
    whole = run(small())
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(99)
    watched = run(small(), watch=lambda model: (model.training, torch.rand(1)))
    assert watched.loss == whole.loss != run(small(), seed=1).loss
    assert {step: seen[0] for step, seen in watched.watched.items()} == dict.fromkeys(
        [0, 4, 6], False
    )
    assert run(small(), stop_after=4).loss == whole.loss[:4]


def test_warm_up_then_decay():
    settings = TrainSettings(steps=110, warmup=10, learning_rate=1.0)
    rates = [settings.rate_at(step) for step in (1, 5, 10, 60, 110)]
    assert rates == pytest.approx([0.1, 0.5, 1, 0.55, 0.1])
    model = small()
    before = model.head.bias.clone()
    run(model, warmup=100, stop_after=1)  # Adam's first step has the size of its rate
    assert_close((model.head.bias - before).abs().max(), 0.02 / 100, 1e-3)


def test_clipping_limits_the_gradient_that_is_used():
    model = small()
    history = run(model, clip=0.01)
    used = torch.cat([p.grad.flatten() for p in model.parameters()]).norm()
    assert history.gradient_norm[-1] > 0.1
    assert_close(used, 0.01, 1e-3)


def test_moe_settings_reach_the_layers():
    def router(**changes):
        model = small(partial(ft.MoELayer, top_k=1, bias_balancing=True))
        run(model, **{"balance_weight": 0.0, "bias_rate": 0.0} | changes)
        return model.blocks[0].feed_forward.ffn

    plain = router()
    assert not plain.balance_bias.any()
    assert router(bias_rate=0.01).balance_bias.any()
    for change in ({"balance_weight": 1.0}, {"z_weight": 1.0}):
        assert not torch.allclose(router(**change).gate.weight, plain.gate.weight)


@pytest.mark.parametrize("what", ["loss", "gradient"])
def test_a_non_finite_value_stops_the_run_with_finite_weights(what):
    model, calls = small(), []

    def spoil(_, __, output):
        calls.append(None)
        if len(calls) == 3 and what == "loss":
            return output * math.nan
        if len(calls) == 3:
            output.register_hook(lambda gradient: gradient * math.nan)

    model.head.register_forward_hook(spoil)
    with pytest.raises(NonFiniteError, match=f"{what} became nan at step 3") as raised:
        run(model)
    assert len(raised.value.history.loss) == 2
    assert all(p.isfinite().all() for p in model.parameters()) and not model.training


def test_ctrl_c_keeps_the_history_and_leaves_the_model_ready():
    model, calls = small(), []

    def interrupt(*_):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt

    model.head.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt) as raised:
        run(model)
    assert raised.value.history.loss == run(small()).loss[:3]
    assert not any(part.training for part in model.modules())


def test_an_overflow_in_float16_is_skipped_even_where_the_fused_step_is_deaf(
    monkeypatch,
):
    fused = torch._fused_adamw_  # as on MPS, in torch 2.11 and 2.12

    def deaf(*arguments, **options):
        return fused(*arguments, **options | {"found_inf": None})

    monkeypatch.setattr(torch, "_fused_adamw_", deaf)
    model = small()
    model.head.weight.register_hook(lambda gradient: gradient * math.inf)
    run(model, precision="float16", steps=1)
    assert all(map(torch.equal, model.parameters(), small().parameters()))


def test_draws_a_progress_bar(capsys):
    train(small(), TASK, TrainSettings(steps=2), device="cpu")
    assert "training" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cuda", "mps", "wanted"),
    [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")],
)
def test_device_order(monkeypatch, cuda, mps, wanted):
    monkeypatch.delenv("FFN_TEACH_DEVICE", raising=False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert (pick_device().type, pick_device("cpu").type) == (wanted, "cpu")
    if not cuda:
        with pytest.raises(ValueError, match=r"this machine has .* got 'cuda'"):
            pick_device("cuda")


def test_a_hugging_face_model_is_refused_with_the_reason():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=256))
    with pytest.raises(ValueError, match=r"GPT2LMHeadModel returned a .* its Trainer"):
        train(model, TASK, progress=False)


def test_a_variable_forces_the_cpu_unless_a_call_names_its_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("FFN_TEACH_DEVICE", "CPU ")
    assert (pick_device().type, pick_device("cuda:0").type) == ("cpu", "cuda")
    with pytest.raises(ValueError, match="from cuda:0 to cuda:0, got 'cuda:1'"):
        pick_device("cuda:1")
    monkeypatch.setenv("FFN_TEACH_DEVICE", "gpu")
    with pytest.raises(ValueError, match=r"FFN_TEACH_DEVICE must be .*\(cuda, cpu\)"):
        pick_device()


def test_only_a_large_model_on_a_gpu_gets_16_bits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    cpu, t4 = torch.device("cpu"), torch.device("cuda")
    assert pick_dtype(t4, 135_000_000) == pick_dtype(cpu, 10**10) == torch.float32
    assert pick_dtype(t4, 1_700_000_000) == torch.float16


@pytest.mark.parametrize(
    "bad",
    [
        {"steps": 0},
        {"learning_rate": -1},
        {"precision": "fp8"},
        {"clip": 0},
        {"z_weight": -1},
    ],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        TrainSettings(**bad)


def test_the_transformer_names_what_is_wrong():
    with pytest.raises(ValueError, match="n_heads must be a divisor of 16"):
        small(n_heads=3)
    with pytest.raises(ValueError, match="ffn must be a class or function"):
        small(ft.GLUFeedForward(16, 32))
    with pytest.raises(ValueError, match="at most the context, 8, got 9"):
        small()(torch.zeros(1, 9, dtype=torch.long))


def test_common_slips_are_named(tmp_path):
    task = TextTask("ab" * 1000)
    with pytest.raises(ValueError, match="for a file, use from_file"):
        TextTask(tmp_path / "text.txt")
    with pytest.raises(ValueError, match="settings must be a TrainSettings"):
        train(TinyTransformer(2), task, 100)
    with pytest.raises(ValueError, match="vocab_size must be at least the task's, 2"):
        train(TinyTransformer(1), task)


def test_numpys_numbers_train_as_pythons_do():
    def losses(whole, real):
        settings = TrainSettings(steps=whole(2), seed=whole(1), learning_rate=real(0.5))
        task = TextTask("ab" * 1000)
        return train(task.model(d_model=8, seed=whole(1)), task, settings).loss

    assert losses(np.int64, np.float32) == losses(int, float)
