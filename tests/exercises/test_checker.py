"""What the checker says, and what it survives."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach.exercises import EXERCISES, check
from ffn_teach.exercises.checker import Exercise, call, on
from ffn_teach.exercises.gating import exact_quadratic
from ffn_teach.exercises.moe_routing import mix, route
from tests.exercises.flawed.gradients import in_place
from tests.exercises.flawed.moe_routing import detached_sum
from tests.exercises.flawed.moe_training import no_minlength
from tests.helpers import ROOT
from tests.probes.models import snapshot

HASTY = replace(EXERCISES["llama_width"], seconds=0.05)


class ReadersLayer(nn.Module):
    def __init__(self, d_model, d_ff, second=None):
        super().__init__()
        self.w_2 = nn.Linear(*second or (d_ff, d_model), bias=False)
        self.w_1_gate = nn.Linear(d_model, d_ff, bias=False)
        self.w_1 = nn.Linear(d_model, d_ff, bias=False)

    def forward(self, x):
        up = self.w_1(x)
        return self.w_2(up * up.sigmoid() * self.w_1_gate(x))


class Unwritten(ReadersLayer):
    def forward(self, x):
        """To do."""


class Unreturned(ReadersLayer):
    def forward(self, x):
        super().forward(x)


class Misspelt(nn.Module):
    def __init__(self, d_model, d_ff):
        super().__init__()
        for name, layer in ReadersLayer(d_model, d_ff).named_children():
            self.add_module(name, layer)

    foward = ReadersLayer.forward


class WithoutSelf(Unwritten):
    def __init__(self, d_model, d_ff):
        nn.Module.__init__(self)
        nn.Linear(d_model, d_ff, bias=False)


class MadeInForward(nn.Module):
    def __init__(self, d_model, d_ff):
        super().__init__()

    def forward(self, x):
        return nn.Linear(x.shape[-1], x.shape[-1])(x)


def sign_slip(a):
    gate, content, w_2 = exact_quadratic(a)
    return gate, content.abs(), w_2


def printed(d_model, multiplier, multiple):
    print(8 * d_model // 3)


def from_the_widest_down(cost, budget):
    return next((f for f in range(1024, 0, -1) if cost(f) <= budget), 0)


def blaming(x):
    raise ValueError("x" * 10**6)


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("gelu", nn.GELU("tanh"), "tanh approximation"),
        ("SwiGLU", ft.GLUFeedForward(4, 8, activation="sigmoid"), "original GLU"),
        ("SwiGLU", ft.GLUFeedForward(4, 8, bias=True), "no bias"),
        ("SwiGLU", ReadersLayer, "swapped"),
        ("SwiGLU", ReadersLayer(4, 8, second=(4, 8)), "do not chain"),
        ("SwiGLU", Misspelt, 'missing the required "forward"'),
        ("SwiGLU", WithoutSelf, "assign it to self.w_1"),
        ("SwiGLU", MadeInForward, "assign it to self.w_1"),
        ("exact_quadratic", sign_slip, "Check the signs"),
        (
            "exact_quadratic",
            lambda a: exact_quadratic(a.tril() + a.tril(-1).T),
            "need not be symmetric",
        ),
        ("MendedFFN", ft.BottleneckFFN, "called w_1"),
        (
            "by_hand",
            lambda x, w, b, v, c: (x @ w + b).relu() @ v + c,
            "wrong way round",
        ),
        (
            "llama_width",
            lambda d, m, n: 11_009,
            "should be 11,008, and yours is 11,009. It was given d = 4096, m = 1.0",
        ),
        ("llama_width", 11_008, "not its result"),
        # No return
        ("llama_width", printed, "Wrong. Your code must return"),
        ("SwiGLU", Unreturned, "Wrong. Your code must return"),
        ("SwiGLU", Unwritten, "Not attempted"),
        # Types
        ("llama_width", lambda d, m, n: str(d), "a number, got a str"),
        ("llama_width", lambda d, m, n: 8 * d // 3.0, "Return an int"),
        ("silent_units", lambda h: 1 - h.any(0).long(), "must be booleans"),
        ("top_k_units", lambda h, k: "h", "Expected a tensor, got a str"),
        ("factors", lambda w, r: 3, "Expected 2 results"),
        # Gradients and changed inputs
        (
            "route",
            lambda logits, k: route(logits.detach(), k),
            "gradient for logits is lost",
        ),
        ("route", detached_sum, "gradient for logits is wrong"),
        ("pre_ln", in_place, 'changes an input, in the line "x += '),
        ("nudge_bias", lambda b, n, r: b.add_(r * (n.mean() - n).sign()), "changed b."),
        # An edge case, the reader's line, and a known mistake with edges of its own
        ("mix", lambda x, e, c, w: mix(x, e, c, w / w.sum(1, True)), "renormalised"),
        ("balance_loss", no_minlength, 'in the line "return probs.shape[1] *'),
        ("balance_loss", no_minlength, "A likely cause: An idle last expert"),
        ("nearest_width", from_the_widest_down, "A likely cause: That is the widest"),
        # Huge results
        ("llama_width", lambda d, m, n: 2**d, "too large for a float"),
        ("llama_width", lambda d, m, n: [0] * 10**6, "got shape (1000000,)"),
        ("gelu", lambda x: torch.zeros(1).expand(10**6, 10**6), "got shape (1000000, "),
        ("gelu", blaming, "xxx…"),
        # Code that does not come back
        ("gelu", lambda x: sys.exit(), "Wrong. Your code exits"),
        ("gelu", (again := lambda x: again(x)), "RecursionError"),
    ],
)
def test_the_verdict_names_the_cause(name, answer, expected):
    verdict = repr(check(name, answer))
    assert expected in verdict and len(verdict) < 600


def spins(*_):
    while True:
        pass


def catches_errors(*_):
    while True:
        try:
            spins()
        except Exception:
            print("again")


def swallows_one(*_):
    try:
        spins()
    except BaseException:
        spins()


@pytest.fixture(params=["signal", "no signal, as on Windows", "another thread"])
def judge(request, monkeypatch):
    if "Windows" in request.param:
        monkeypatch.delattr(signal, "setitimer", raising=False)
    if "thread" not in request.param:
        yield HASTY.judge
        return
    with ThreadPoolExecutor(1) as pool:
        yield lambda answer: pool.submit(HASTY.judge, answer).result()


# The usual time limit would take the alarm that these tests are about.
ALARM_LEFT_FREE = pytest.mark.timeout(60, method="thread")


@ALARM_LEFT_FREE
@pytest.mark.slow
@pytest.mark.parametrize("answer", [spins, catches_errors, swallows_one])
def test_an_endless_loop_is_stopped_and_nothing_goes_off_later(judge, answer):
    assert "stopped after 0.05 seconds" in judge(answer).hint
    assert not any("watch" in each.name for each in threading.enumerate())
    time.sleep(0.15)
    assert check("llama_width", HASTY.solution)


@ALARM_LEFT_FREE
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no alarm")
class TestWithAnAlarm:
    @pytest.mark.parametrize(
        "answer", [lambda d, *_: 3**d**3, lambda *_: time.sleep(60)]
    )
    def test_one_long_step_is_stopped(self, answer):
        before = signal.getsignal(signal.SIGALRM)
        assert "was stopped" in HASTY.judge(answer).hint
        assert signal.getsignal(signal.SIGALRM) == before
        assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)

    def test_a_graders_own_alarm_is_left_running(self):
        signal.alarm(1000)
        try:
            assert "was stopped" in HASTY.judge(spins).hint
        finally:
            assert signal.alarm(0) > 900


def test_an_endless_print_is_cut_short(capsys):
    def chatter(*_):
        while True:
            print("here " * 10_000)

    HASTY.judge(chatter)
    out = capsys.readouterr().out
    assert (
        out.startswith("here") and out.endswith("not shown.]\n") and len(out) < 30_000
    )


def test_the_reader_can_still_interrupt():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check("gelu", interrupted)


@pytest.mark.slow
def test_a_kernel_outlives_exit_and_an_endless_loop():
    start = """
import signal
from dataclasses import replace
from ffn_teach.exercises import EXERCISES, check

hasty = replace(EXERCISES["gelu"], seconds=0.2)
def spins(x):
    while True: pass
def slips(x):
    return x.rellu()
"""
    cells = {
        start + "check('gelu', lambda x: exit())": "Your code exits",
        "check('gelu', lambda x: quit())": "Your code exits",
        "check('gelu', slips)": 'in the line "return x.rellu()"',
        "hasty.judge(spins)": "was stopped",
        "vars(signal).pop('setitimer', None); hasty.judge(spins)": "was stopped",
        "type(exit)": "ExitAutocall",
    }
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(book, timeout=300, resources={"metadata": {"path": ROOT}}).execute()
    for cell, expected in zip(book.cells, cells.values(), strict=True):
        assert expected in cell.outputs[-1].data["text/plain"]


def test_the_readers_module_and_random_state_are_untouched():
    layer = ft.GLUFeedForward(4, 8)
    before = snapshot(layer)
    check("SwiGLU", layer)
    assert snapshot(layer) == before


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
)
def test_the_readers_settings_change_no_verdict(setting):
    with setting():
        assert check("mix", mix)
        assert not check("route", lambda z, k: route(z.detach(), k))


def test_an_answer_cannot_change_torchs_settings():
    def meddles(x):
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        return x

    check("gelu", meddles)
    assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()


def test_an_answer_that_draws_numbers_gets_the_same_inputs():
    assert check("gelu", lambda x: F.gelu(x) + 0 * torch.randn(()))


@pytest.mark.parametrize(
    "trial", [on(lambda: [(torch.ones(2),)]), lambda f: call(f, torch.ones(2))]
)
def test_an_input_may_be_changed_only_if_the_solution_changes_it(trial):
    assert Exercise(torch.neg_, trial, {}).judge(lambda x: x.mul_(-1))
    assert (
        "changed x" in Exercise(torch.neg, trial, {}).judge(lambda x: x.mul_(-1)).hint
    )


def test_an_error_message_stays_text():
    def broken(x):
        raise ValueError("<img src=x>")

    assert "<img" not in check("gelu", broken)._repr_html_()


def test_an_unknown_exercise_lists_the_known_ones():
    with pytest.raises(ValueError, match="'gelu'"):
        check("glue", F.gelu)
