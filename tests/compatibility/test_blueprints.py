"""Files, folders and a comparison that commit 6f0b77f saved, with write_blueprints.py."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers

from ffn_teach import lab
from tests.compatibility.checks import assert_whole
from tests.compatibility.write_blueprints import FILES, FOLDERS
from tests.compatibility.write_models import logits

FOLDER = Path(__file__).with_name("commit-6f0b77f")
EXPECTED = torch.load(FOLDER / "expected.pt")


@pytest.mark.parametrize("name", FILES)
def test_a_file_opens_whole_and_can_be_saved_again(name, tmp_path):
    old = lab.load_model(FOLDER / f"{name}.pt")
    assert_whole(old, name, EXPECTED)
    lab.save_model(old, tmp_path / "again.pt")
    assert_whole(lab.load_model(tmp_path / "again.pt"), name, EXPECTED)


@pytest.mark.filterwarnings("ignore:no stock config")
@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_whole_with_our_loaders_alone(name, tmp_path):
    assert_whole(lab.load_model(FOLDER / name), name, EXPECTED)
    old = lab.load_pretrained(FOLDER / name, "cpu")
    assert_whole(old, name, EXPECTED)
    old.save_pretrained(tmp_path)
    assert_whole(lab.load_pretrained(tmp_path, "cpu"), name, EXPECTED)
    with pytest.raises(ValueError, match="edited FFNs"):
        transformers.AutoModel.from_pretrained(FOLDER / name)


@pytest.mark.parametrize("path", ["small-upcycled.pt", "t5-upcycled.pt", "t5-upcycled"])
def test_the_routers_still_learn(path):
    model = lab.load_model(FOLDER / path)
    logits(model).square().sum().backward()
    gates = [p for key, p in model.named_parameters() if key.endswith("gate.weight")]
    assert len(gates) == 2 and all(p.grad.norm() > 1e-4 for p in gates)


def test_a_comparison_of_format_2_opens_whole_and_can_be_saved_again(tmp_path):
    file, rival = FOLDER / "comparison.json", "SwiGLU ✓"
    content = json.loads(file.read_text())
    assert content.pop("comparison_format") == 2
    search = content.pop("search")
    old = lab.Comparison.load(file)
    old.save(tmp_path / "again.json")
    for result in [old, lab.Comparison.load(tmp_path / "again.json")]:
        for field, value in content.items():
            assert getattr(result, field) == value
        tried = {(rate, scale): losses for rate, scale, losses in search[rival]}
        assert result.search[rival] == tried
        assert result.tuning[rival][1e9] == [math.inf, math.inf]
        gap = result.difference(rival)
        assert (gap.mean, gap.margin) == pytest.approx((-0.078, 0.076), abs=1e-3)
        assert all(shown in repr(result) for shown in [rival, "3.263", "3.184"])
        assert result.plot().axes
