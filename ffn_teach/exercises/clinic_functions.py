"""The bug clinic's broken functions, mended. The broken ones are in its notebook."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.exercises.checker import Exercise, MistakeError, normal, on, whole
from ffn_teach.layers import PositionwiseFeedForward

__all__ = ["EXERCISES", "one_layers_loss"]


def flan_block(x: Tensor, wi_0: Tensor, wi_1: Tensor, wo: Tensor) -> Tensor:
    # The test for this kind: compare with the original, on inputs of realistic size.
    gate = F.gelu(x @ wi_0.T, approximate="tanh")  # wi_0 is the gate
    return (gate * (x @ wi_1.T)) @ wo.T


def units_kept(d_ff: int, sparsity: float) -> int:
    # The test for this kind: try sizes whose product is a whole number on paper.
    return max(1, round(d_ff * (1 - sparsity)))  # 10 · (1 − 0.8) is 1.999...


def small_weights(rows: int, columns: int) -> Tensor:
    # The test for this kind: measure what you drew. Xavier's gain is not a std.
    return nn.init.normal_(torch.empty(rows, columns), std=0.02)


def measure_activity(ffn: PositionwiseFeedForward, x: Tensor) -> float:
    # The test for this kind: a measurement taken twice gives the same number.
    hidden = ffn.activation(ffn.w_1(x))  # before dropout, or else in eval mode
    return (hidden != 0).float().mean().item()


def model_balance_loss(layers: list[Tensor]) -> Tensor:
    # The test for this kind: two layers that fail in opposite ways must not cancel.
    return torch.stack([one_layers_loss(probs) for probs in layers]).mean()


def balancing_bias(load: Tensor, steps: int) -> Tensor:
    # The test for this kind: run it in bfloat16, and compare with float32.
    bias = torch.zeros_like(load, dtype=torch.float32)  # 0.5 + 0.001 needs the digits
    for _ in range(steps):
        bias += 0.001 * (load.mean() - load).sign().float()
    return bias


def one_layers_loss(probs: Tensor) -> Tensor:
    """The top-1 balance loss of ``(tokens, experts)`` probabilities."""
    experts = probs.shape[1]
    shares = probs.argmax(dim=1).bincount(minlength=experts) / len(probs)
    return experts * (shares * probs.mean(dim=0)).sum()


def _is_normal(weights: Tensor, rows: int, columns: int) -> bool:
    if weights.shape != (rows, columns):
        raise MistakeError("The shape should be (rows, columns).")
    drawn = weights.detach().double().flatten().sort().values
    std = drawn.std()
    if not 0.0197 < std < 0.0203:
        raise MistakeError(f"It still has a standard deviation of {std:.3g}, not 0.02.")
    # Kolmogorov's test. A true sample of this size fails once in 10¹¹ times.
    below = torch.special.ndtr(drawn / 0.02) - torch.linspace(0, 1, len(drawn))
    if below.abs().max() > 0.01:
        raise MistakeError("The spread is right, but they are not normal with mean 0.")
    return True


def _drawing_trial(answer: Any) -> list:
    results = on(lambda: [(256, 512), (4096, 32)], _is_normal)(answer)
    if answer(3, 2).equal(answer(3, 2)):
        raise MistakeError("Every call draws the same weights. Do not seed it inside.")
    return results


def _layers_and_tokens() -> list[tuple]:
    layers = [PositionwiseFeedForward(6, 50, dropout=p) for p in (0.2, 0.5, 0.1)]
    layers[1].w_1.bias.detach().sub_(0.5)  # not every layer is half active
    return list(zip(layers, normal((40, 6), (2, 9, 6), 6), strict=True))


def _routers() -> list[tuple]:
    opposite = [torch.tensor([[p, 1 - p]] * 4) for p in (0.75, 0.25)]
    drawn = [
        [torch.randn(n, experts).softmax(dim=1).requires_grad_() for n in tokens]
        for tokens, experts in [([9, 9, 9], 4), ([5], 3), ([3, 20], 5)]
    ]
    return [(layers,) for layers in [opposite, *drawn]]


def _loads() -> list[tuple]:
    cases = [
        ([8, 0], torch.bfloat16, 2000),
        ([1, 7, 4], torch.bfloat16, 300),
        ([0, 6, 3, 3], torch.float32, 5),
    ]
    return [(torch.tensor(load, dtype=dtype), steps) for load, dtype, steps in cases]


def _stalling(load: Tensor, steps: int) -> Tensor:
    step = 0.001 * (load.mean() - load).sign()
    return sum([step] * steps, torch.zeros_like(load))


EXERCISES = [
    Exercise(
        flan_block,
        on(
            lambda: [
                normal(x, (10, 6), (10, 6), (6, 10), learnt=True)
                for x in [(4, 6), (2, 3, 6)]
            ]
        ),
        {"The two branches are not alike.": lambda x, a, b, c: flan_block(x, b, a, c)},
        advice="Flan-T5 uses the tanh form of GELU, on one branch.",
    ),
    Exercise(
        units_kept,
        on(
            lambda: [
                (10, 0.8),
                (2048, 0.8),
                (100, 0.9),
                (10, 0.7),
                (10, 0.99),
                (10, 0.77),
                (7, 0.0),
            ],
            whole,
        ),
        {"It is sometimes one short.": lambda f, s: max(1, int(f * (1 - s)))},
    ),
    Exercise(small_weights, _drawing_trial, {}),
    Exercise(
        measure_activity,
        on(_layers_and_tokens),
        {
            "Some of those zeros are not the ReLU's.": (
                lambda f, x: (f.dropout(f.w_1(x).relu()) != 0).float().mean()
            )
        },
    ),
    Exercise(
        model_balance_loss,
        on(_routers),
        {
            "Two collapsed layers still score as perfectly even.": (
                lambda layers: one_layers_loss(torch.cat(layers))
            ),
            "That is the sum over the layers. Take their mean.": (
                lambda layers: model_balance_loss(layers) * len(layers)
            ),
        },
    ),
    Exercise(
        balancing_bias,
        on(_loads),
        {"The bias still stalls at 0.5.": _stalling},
        tolerance=0.004,  # a step that passes through bfloat16 is 0.00099945
    ),
]
