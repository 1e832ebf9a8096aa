import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ffn_teach.experiments.two_jobs import BoardTask
from ffn_teach.lab.toy_tasks import SumTask


def draw(task, size=2000):
    return task.batch("train", size, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("base", [2, 10])
def test_a_sum_is_that_of_a_digit_and_the_one_before(base):
    digits, sums = draw(SumTask(base), 20)
    assert sums.tolist() == [
        [(row[n - 1] + row[n]) % base for n in range(1, 6)] for row in digits.tolist()
    ]


def test_a_step_to_the_next_square_changes_the_colour():
    points, colours = draw(BoardTask())
    assert points.abs().max() <= 2
    waves = (torch.pi * points[:, 1:].double()).sin().prod(dim=-1)
    assert torch.equal(colours == 1, waves < 0)


@pytest.mark.parametrize("task", [SumTask(), BoardTask()])
def test_the_baseline_is_the_entropy_of_the_answers(task):
    shares = draw(task)[1].flatten().bincount() / 10_000
    entropy = -(shares * shares.log()).sum().item()
    assert task.baseline_loss() == pytest.approx(entropy, abs=0.002)


@pytest.mark.parametrize("make", [SumTask, BoardTask])
@pytest.mark.parametrize("attention", [True, False])
def test_only_attention_lets_a_token_see_another(make, attention):
    task = make(attention=attention)
    model, (inputs, _) = task.model(d_model=8, seed=0), draw(task, 4)
    changed = torch.cat([inputs[:, :-1].roll(1, 0), inputs[:, -1:]], dim=1)
    assert torch.allclose(model(inputs)[:, -1], model(changed)[:, -1]) != attention


def test_loss_and_accuracy_line_answers_up_with_their_tokens():
    class Oracle(nn.Linear):
        def forward(self, digits):
            return 50.0 * F.one_hot((digits + digits.roll(1, 1)) % 10)

    task = SumTask()
    assert task.accuracy(Oracle(1, 1)) == 1
    assert task.loss(Oracle(1, 1), *draw(task)) < 1e-6
    assert task.accuracy(task.model(d_model=8, seed=0)) < 0.15


def test_a_bad_base_or_split_is_named():
    with pytest.raises(ValueError, match="base"):
        SumTask(1)
    with pytest.raises(ValueError, match="split"):
        BoardTask().batch("test", 1)
