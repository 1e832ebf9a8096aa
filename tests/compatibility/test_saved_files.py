"""Models and a comparison that commit 3558bee saved, with write_models.py."""

import json
import math
from pathlib import Path

import pytest
import torch

from ffn_teach import lab
from tests.compatibility.checks import assert_whole
from tests.compatibility.write_models import NAMES, logits

FOLDER = Path(__file__).with_name("commit-3558bee")
EXPECTED = torch.load(FOLDER / "expected.pt")
FIELDS = ["rates", "parameters", "flops", "widths", "runs", "trivial_loss", "flaws"]


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_opens_whole_and_can_be_saved_again(name, tmp_path):
    old = lab.load_model(FOLDER / f"{name}.pt")
    lab.save_model(old, tmp_path / "again.pt")
    for model in [old, lab.load_model(tmp_path / "again.pt")]:
        assert_whole(model, name, EXPECTED)


@pytest.mark.parametrize("name", ["small-upcycled", "llama-upcycled", "t5-upcycled"])
def test_the_routers_of_a_saved_model_still_learn(name):
    model = lab.load_model(FOLDER / f"{name}.pt")
    logits(model).square().sum().backward()
    gates = [p for key, p in model.named_parameters() if key.endswith("gate.weight")]
    gates = [p for p in gates if len(p) == 3]  # a row for each expert
    assert len(gates) == 2 and all(p.grad.norm() > 1e-4 for p in gates)


def test_a_comparison_of_format_1_opens_whole_and_can_be_saved_again(tmp_path):
    file, rival = FOLDER / "comparison.json", "SwiGLU ✓"
    content = json.loads(file.read_text())
    assert content["comparison_format"] == 1
    old = lab.Comparison.load(file)
    old.save(tmp_path / "again.json")
    for result in [old, lab.Comparison.load(tmp_path / "again.json")]:
        for field in FIELDS:
            assert getattr(result, field) == content[field]
        assert result.settings.items() >= content["settings"].items()
        assert result.tuning[rival][0.03] == content["tuning"][rival]["0.03"]
        assert result.tuning[rival][1e9] == [math.inf, math.inf]
        gap = result.difference(rival)
        assert (gap.mean, gap.margin) == pytest.approx((-0.067, 0.067), abs=1e-3)
        assert all(shown in repr(result) for shown in [rival, "3.263", "3.196"])
        assert result.plot().axes
