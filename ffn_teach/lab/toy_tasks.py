"""A made-up task that needs both moving information and computing on it."""

import hashlib
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_choice, check_integer
from ffn_teach.lab.training import logits_of
from ffn_teach.lab.transformer import PLAIN_FFN, TinyTransformer
from ffn_teach.layers.mechanics.building import MakeFFN
from ffn_teach.probes.state import observing

LENGTH = 6


class SumTask:
    """Add each of six digits to the one before it, and give the last digit of the sum.

    Examples are drawn afresh for every batch, so there is no held-out split: it asks
    what a model can learn to compute, and not how well it generalises. With
    ``attention=False``, the task's models have blocks of an FFN alone.
    """

    def __init__(self, base: int = 10, *, attention: bool = True) -> None:
        check_integer("base", base, 2)
        self.classes, self.attention = base, attention
        self.sha256 = hashlib.sha256(f"sums in base {base}".encode()).hexdigest()

    def model(self, ffn: MakeFFN = PLAIN_FFN, **options: Any) -> nn.Module:
        """A :class:`TinyTransformer` for this task, with any FFN."""
        model = TinyTransformer(self.classes, ffn, context=LENGTH, **options)
        if not self.attention:
            for block in model.blocks:
                block.attention = nn.Identity()
        return model

    def batch(
        self, split: str, size: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """New random sequences, and the answer at each position but the first."""
        check_choice("split", split, ["train", "validation"])
        return self._draw(size, generator)

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, in nats an answer."""
        return F.cross_entropy(
            logits_of(model, inputs)[:, 1:].flatten(0, 1), targets.flatten()
        )

    def accuracy(self, model: nn.Module) -> float:
        """The share of 5,000 answers that are right. The sample is always the same."""
        device = next(model.parameters()).device
        inputs, targets = self._draw(1000, torch.Generator().manual_seed(0))
        with observing(model):
            guesses = model(inputs.to(device))[:, 1:].argmax(dim=-1)
        return (guesses.cpu() == targets).float().mean().item()

    def baseline_loss(self) -> float:
        """The loss of a blind guess: all classes are equally common."""
        return math.log(self.classes)

    def _draw(
        self, size: int, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        digits = torch.randint(self.classes, (size, LENGTH), generator=generator)
        return digits, (digits[:, :-1] + digits[:, 1:]) % self.classes
