import ast
import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaMLP

import ffn_teach as ft
from ffn_teach.exercises import EXERCISES, check, clinic_functions, clinic_layers
from ffn_teach.fast import GroupedMoE, checkpointed
from ffn_teach.probes import diagnose
from tests.book.helpers import read_notebook
from tests.layers.catalogue import LAYERS

FAULTS = {
    "Straight": {"the hidden layer"},
    "AlmostGPT2": set(),  # a wrong function, which only its original can reveal
    "FortuneTeller": {"position independence", "later tokens"},
    "Stubborn": {"gradients"},
    "Crowded": {"position independence", "later tokens"},
    "Deaf": {"gradients"},
    "Thrifty": {"gradients"},
    "Brittle": {"autocast"},
}
CLINIC = [
    e.solution.__name__ for e in clinic_layers.EXERCISES + clinic_functions.EXERCISES
]


def patient(name):
    """The broken class or function, as the clinic's notebook defines it."""
    cells = read_notebook("bug-clinic").cells
    (source,) = [cell.source for cell in cells if f'check("{name}"' in cell.source]
    names = vars(clinic_layers) | vars(clinic_functions)
    exec(ast.unparse(ast.parse(source).body[0]), names)
    assert names[name] is not EXERCISES[name].solution
    return names[name]


@pytest.mark.parametrize("name", FAULTS)
def test_flags_each_broken_layer_for_its_own_fault(name):
    assert diagnose(patient(name)(16, 32)).problems.keys() == FAULTS[name]
    assert not diagnose(EXERCISES[name].solution(16, 32)).problems


@pytest.mark.parametrize("name", CLINIC)
def test_the_checker_turns_each_patient_away(name):
    verdict = check(name, patient(name))
    assert verdict.status == "wrong"
    assert verdict.hint in EXERCISES[name].mistakes or "still has" in verdict.hint


HEALTHY = {name: make for name, (make, _) in LAYERS.items()} | {
    "capacity": lambda d, f: ft.MoELayer(d, f, capacity_factor=0.5),
    "many experts": lambda d, f: ft.MoELayer(d, f, 128, 1),
    "full rank": lambda d, f: ft.LowRankFFN(d, f, min(d, f)),
    "bilinear": lambda d, f: ft.GLUFeedForward(d, f, activation="identity"),
    "checkpointed": lambda d, f: checkpointed(ft.GLUFeedForward(d, f), chunk=7),
    "grouped": lambda d, f: GroupedMoE(ft.MoELayer(d, f)),
    "llama": lambda d, f: LlamaMLP(
        LlamaConfig(hidden_size=d, intermediate_size=f, num_attention_heads=1)
    ),
}


@pytest.mark.parametrize(
    "sizes", [(16, 64), (32, 8), pytest.param((128, 512), marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", HEALTHY)
def test_flags_no_healthy_layer(name, sizes):
    report = diagnose(HEALTHY[name](*sizes))
    assert report.problems == {}
    assert len(report.passed) == 7


class Custom(clinic_layers.FFNParts):
    def __init__(self, forward):
        super().__init__(8, 16)
        self.function, self.listed = forward, [nn.Linear(8, 8)]

    def forward(self, x):
        return self.function(self, x)


def plain(layer, x):
    return layer.w_2(layer.w_1(x).relu())


@pytest.mark.parametrize(
    ("forward", "check_name", "words"),
    [
        (
            lambda s, x: s.w_2(s.w_1(x.relu())),
            "the hidden layer",
            "between w_1 and w_2",
        ),
        (lambda s, x: s.w_2(3 * s.w_1(x)).tanh(), "the hidden layer", "between"),
        (lambda s, x: x @ s.w_1.weight.T @ s.w_2.weight.T, "the hidden layer", "whole"),
        (lambda s, x: plain(s, x - x.mean(0)), "position independence", "other tokens"),
        (lambda s, x: plain(s, x.cumsum(1)), "position independence", "other tokens"),
        (lambda s, x: s.w_2(s.w_1(x).relu().detach()), "gradients", "w_1.weight"),
        (
            lambda s, x: plain(s, x).sqrt().nan_to_num(),
            "gradients",
            "NaN",
        ),
        (lambda s, x: plain(s, x).float(), "dtypes", "gave an output in torch.float32"),
        (lambda s, x: s.listed[0](plain(s, x)), "dtypes", "plain list"),
        (lambda s, x: F.dropout(plain(s, x)), "the output", "random in eval"),
        (lambda s, x: s.w_1(x), "the output", "gave (4, 32, 16)"),
        (lambda s, x: s.w_2(x), "the output", "raised RuntimeError"),
        (lambda s, x: None, "the output", "no tensor"),
    ],
)
def test_other_faults_of_the_same_kinds(forward, check_name, words):
    report = diagnose(Custom(forward))
    assert words in report.problems[check_name]
    assert f"Problem with {check_name}" in str(report)


def test_looking_back_is_no_leak_from_later_tokens():
    assert "later tokens" in diagnose(Custom(lambda s, x: plain(s, x.cumsum(1)))).passed


def test_the_module_and_the_random_state_are_left_alone(device):
    layer = ft.MoELayer(8, 16, capacity_factor=1.0).to(device, torch.bfloat16)
    layer.gate.bias.requires_grad_(False)
    before, state = copy.deepcopy(layer.state_dict()), torch.get_rng_state()
    report = diagnose(layer)
    assert (
        not report.problems and "capacity" in str(report) and "gate.bias" in str(report)
    )
    assert layer.training and layer.capacity_factor == 1.0
    assert all(p.grad is None for p in layer.parameters())
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="module instance"):
        diagnose(ft.SparseFFN)
    with pytest.raises(ValueError, match="d_model must be given"):
        diagnose(nn.ReLU())
    with pytest.raises(ValueError, match="meta"):
        diagnose(nn.Linear(4, 4, device="meta"))


def test_a_weight_that_has_a_gradient_after_one_step_is_sound():
    dense = ft.PositionwiseFeedForward(8, 16)
    copies = ft.MoELayer(8, 16, 4, expert=lambda *_: copy.deepcopy(dense))
    nn.init.zeros_(dense.w_2.weight)
    assert diagnose(copies).problems == {}
    assert "gradients" in diagnose(dense).passed
    gated = ft.GLUFeedForward(8, 16)
    for matrix in [gated.w_1, gated.w_2]:
        nn.init.zeros_(matrix.weight)
    assert "both start at zero" in diagnose(gated).problems["gradients"]
