"""The one training loop behind every run in the book."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ffn_teach._checks import (
    check_choice,
    check_integer,
    check_positive,
    check_sizes,
    is_number,
    require,
)
from ffn_teach.lab.device import pick_device, seeded
from ffn_teach.lab.progress import progress_bar
from ffn_teach.layers import collect_routing, collect_widths
from ffn_teach.probes.state import observing

MOST_STEPS, MOST_EXAMPLES = 10**8, 10**6
PRECISIONS = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}


class Task(Protocol):
    """What the loop needs from a task: batches, and a loss on one."""

    def batch(
        self, split: str, size: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]: ...

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How to train.

    Attributes:
        steps: The length of the run, in optimiser steps, up to 100 million.
        batch_size: Examples in one step, up to a million.
        learning_rate: The peak rate. It rises in a straight line over ``warmup``
            steps, then falls along a cosine to a tenth.
        warmup: Steps of warm-up.
        weight_decay: AdamW's decay, applied to matrices only.
        clip: The largest gradient norm that is let through, or ``None``.
        precision: ``"float32"``, or mixed precision in ``"bfloat16"`` or
            ``"float16"``; the last uses a gradient scaler.
        balance_weight: The weight of the balance loss, averaged over MoE layers.
        z_weight: The weight of the z-loss, likewise.
        bias_rate: The step of bias balancing, in MoE layers built for it.
        width_weight: What one unit of mean width adds to the loss, averaged over
            ``DynamicFFN`` layers.
        seed: Decides the batches and the dropout.
        stop_after: Stop at this step, keeping the schedule of the whole run.
    """

    steps: int = 600
    batch_size: int = 32
    learning_rate: float = 3e-3
    warmup: int = 50
    weight_decay: float = 0.01
    clip: float | None = 1.0
    precision: str = "float32"
    balance_weight: float = 0.01
    z_weight: float = 0.0
    bias_rate: float = 0.001
    width_weight: float = 0.0
    seed: int = 0
    stop_after: int | None = None

    def __post_init__(self) -> None:
        check_integer("steps", self.steps, 1, MOST_STEPS)
        check_integer("batch_size", self.batch_size, 1, MOST_EXAMPLES)
        check_positive("learning_rate", self.learning_rate)
        check_integer("warmup", self.warmup, 0)
        check_integer("seed", self.seed, 0, 2**64 - 1)
        check_choice("precision", self.precision, PRECISIONS)
        if self.clip is not None:
            check_positive("clip", self.clip)
        if self.stop_after is not None:
            check_integer("stop_after", self.stop_after, 1, self.steps)
        weights = ["balance_weight", "z_weight", "width_weight"]
        for name in ["weight_decay", "bias_rate", *weights]:
            value = getattr(self, name)
            require(is_number(value) and value >= 0, name, value, "0 or more")
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # torch's seeds and JSON refuse these
                object.__setattr__(self, name, value.item())

    def rate_at(self, step: int) -> float:
        """The learning rate at a step, counted from 1."""
        if step <= self.warmup:
            return self.learning_rate * step / self.warmup
        progress = (step - self.warmup) / (self.steps - self.warmup)
        return self.learning_rate * (0.55 + 0.45 * math.cos(math.pi * progress))


@dataclass
class History:
    """What happened in a run.

    Attributes:
        loss: The task's loss on each step's batch, without the extra losses.
        gradient_norm: The norm of each step's whole gradient, before clipping.
        watched: What ``watch`` returned, by step. Step 0 is before training.
    """

    loss: list[float] = field(default_factory=list)
    gradient_norm: list[float] = field(default_factory=list)
    watched: dict[int, Any] = field(default_factory=dict)


class NonFiniteError(FloatingPointError):
    """The loss or gradient stopped being a number. ``history`` holds the run so far."""

    history: History


def train(
    model: nn.Module,
    task: Task,
    settings: TrainSettings | None = None,
    *,
    device: str | torch.device | None = None,
    watch: Callable[[nn.Module], Any] | None = None,
    watch_every: int = 50,
    progress: bool = True,
) -> History:
    """Train ``model`` in place with AdamW, and leave it in eval mode on ``device``.

    Args:
        model: The model to train.
        task: Gives batches and the loss, as :class:`TextTask` does.
        settings: The defaults of :class:`TrainSettings` if not given.
        device: Where :func:`pick_device` says, unless given.
        watch: Called with the model, in eval mode and without gradients, before
            training, every ``watch_every`` steps and at the end.
        watch_every: Steps between calls of ``watch``.
        progress: Whether to draw a progress bar.

    Raises:
        NonFiniteError: If a loss or a gradient is NaN or infinite. The weights
            are those from before that step.
        KeyboardInterrupt: On Ctrl-C. Like that error, it holds the run so far as its
            ``history``, and the model is left in eval mode.
    """
    settings = TrainSettings() if settings is None else settings
    allowed = "a TrainSettings, such as TrainSettings(steps=100)"
    require(isinstance(settings, TrainSettings), "settings", settings, allowed)
    check_sizes(watch_every=watch_every)
    device = pick_device(device)
    model.to(device).train()
    parameters = list(model.parameters())
    optimizer = _adamw(parameters, settings)
    dtype = PRECISIONS[settings.precision]
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    batches = torch.Generator().manual_seed(settings.seed)
    last = settings.stop_after or settings.steps
    history = History()

    def look(step: int) -> None:
        if watch is not None and (step % watch_every == 0 or step == last):
            with observing(model), seeded(settings.seed):
                history.watched[step] = watch(model)

    look(0)
    steps = range(1, last + 1)
    bar = progress_bar(progress, iterable=steps, desc="training", leave=False)
    with seeded(settings.seed), bar, _ending(model, history):
        for step in bar:
            inputs, targets = task.batch("train", settings.batch_size, batches)
            with (
                torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
                collect_routing(model) as routings,
                collect_widths(model) as widths,
            ):
                loss = task.loss(model, inputs.to(device), targets.to(device))
            total = loss + settings.balance_weight * routings.balance_loss()
            total = total + settings.z_weight * routings.z_loss()
            for width in widths:
                total = total + settings.width_weight * width.mean() / len(widths)
            _stop_unless_finite("loss", total, step, settings, history)

            optimizer.zero_grad()
            scaler.scale(total).backward()
            scaler.unscale_(optimizer)  # clip the true gradient, not the scaled one
            norm = nn.utils.clip_grad_norm_(parameters, settings.clip or math.inf)
            if not scaler.is_enabled():  # a scaler expects overflows, and skips them
                _stop_unless_finite("gradient", norm, step, settings, history)
            for group in optimizer.param_groups:
                group["lr"] = settings.rate_at(step)
            scaler.step(optimizer)
            scaler.update()
            routings.update_biases(settings.bias_rate)

            history.loss.append(loss.item())
            history.gradient_norm.append(norm.item())
            bar.set_postfix_str(f"loss {history.loss[-1]:.3f}", refresh=False)
            look(step)
    return history


@contextmanager
def _ending(model: nn.Module, history: History) -> Iterator[None]:
    """However a run ends, its history is not lost, and the model is ready to use."""
    try:
        yield
    except (NonFiniteError, KeyboardInterrupt) as error:
        vars(error)["history"] = history
        error.add_note("At a prompt, sys.last_value.history is the run so far.")
        raise
    finally:
        model.eval()


def evaluate(
    model: nn.Module, task: Task, split: str = "validation", *, examples: int = 1024
) -> float:
    """The mean loss on up to a million examples of a split, the same on every call."""
    check_integer("examples", examples, 1, MOST_EXAMPLES)
    device = next(model.parameters()).device
    inputs, targets = task.batch(split, examples, torch.Generator().manual_seed(0))
    with observing(model):
        total = sum(
            task.loss(model, x.to(device), y.to(device)).item() * len(x)
            for x, y in zip(inputs.split(64), targets.split(64), strict=True)
        )
    return total / examples


def logits_of(model: nn.Module, *inputs: Tensor) -> Tensor:
    """Call the model, as one of the package's own tasks does."""
    logits = model(*inputs)
    if not isinstance(logits, Tensor):
        raise ValueError(
            f"the model must return a tensor of logits, and {type(model).__name__} "
            f"returned a {type(logits).__name__}. This task numbers its own tokens, which "
            f"would mean nothing to a pretrained model. For a Hugging Face model, use its "
            f"Trainer, or give train a task with batch and loss methods of your own."
        )
    return logits


def _adamw(
    parameters: list[nn.Parameter], settings: TrainSettings
) -> torch.optim.AdamW:
    matrices = [p for p in parameters if p.ndim >= 2]
    others = [p for p in parameters if p.ndim < 2]
    groups = [
        {"params": matrices, "weight_decay": settings.weight_decay},
        {"params": others, "weight_decay": 0.0},
    ]
    # On MPS, in torch 2.11 and 2.12, the fused step applies an overflow that it should skip.
    fused = None if settings.precision == "float16" else True
    return torch.optim.AdamW(groups, fused=fused)


def _stop_unless_finite(
    what: str, value: Tensor, step: int, settings: TrainSettings, history: History
) -> None:
    if value.isfinite():
        return
    before = f", after a loss of {history.loss[-1]:.3g}" if history.loss else ""
    raise NonFiniteError(
        f"The {what} became {value.item()} at step {step}{before}. Look for NaN in "
        f"the data and the weights, then try a learning rate below "
        f"{settings.learning_rate:g} or a longer warm-up."
    )
