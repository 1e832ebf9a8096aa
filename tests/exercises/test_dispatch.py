"""Dispatch written with every copy at once, which loses answers in a way of its own."""

import pytest
import torch

from ffn_teach.exercises import check


@pytest.mark.parametrize("by_expert", [False, True])
def test_adding_to_a_repeated_row_points_to_index_add(by_expert):
    def mix(x, experts, chosen, weights):
        copies = torch.arange(chosen.numel())
        order = chosen.flatten().argsort() if by_expert else copies
        token, expert = order // chosen.shape[1], chosen.flatten()[order]
        answers = [experts[e](x[t]) for t, e in zip(token, expert, strict=True)]
        total = torch.zeros_like(x)
        total[token] += weights.flatten()[order, None] * torch.stack(answers)
        return total

    assert "index_add" in check("mix", mix).hint
