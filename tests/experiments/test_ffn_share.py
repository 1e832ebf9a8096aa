"""The two trials of "Why an FFN". ``test_recordings`` redoes a slice of each."""

import pytest
import torch
from torch import nn

from ffn_teach.experiments import load, two_jobs
from ffn_teach.experiments.two_jobs import BoardTask


@pytest.mark.parametrize(("name", "budget"), [("ffn_share", 24), ("two_jobs", 12)])
def test_the_rivals_have_equal_weights(name, budget):
    recording = load(name)
    rivals = [run for run in recording.runs if run["model"] != "no FFN, no more blocks"]
    d_model = recording.settings["model"]["d_model"]
    assert {run["weights"] for run in rivals} == {budget * d_model**2}


def test_the_picture_has_a_row_for_each_height():
    class AboveOne(nn.Linear):
        def forward(self, points):
            above = 100 * (points[..., 1] - 1)
            return torch.stack([-above, above], dim=-1)

    assert two_jobs.picture(AboveOne(1, 1), BoardTask()) == "0" * 768 + "9" * 256
