"""One variant in a trial: building its model, checking it, and choosing its width."""

import copy
import math
import os
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ffn_teach.lab.training import TrainSettings
from ffn_teach.lab.transformer import ffns_of
from ffn_teach.lab.trial.jobs import Job, key_of
from ffn_teach.lab.trial.observer import Observer, repeatable
from ffn_teach.lab.trial.scale import scale_first_weights
from ffn_teach.layers.mechanics.building import MakeFFN, make_ffn
from ffn_teach.probes.cost import count_flops, count_parameters
from ffn_teach.probes.diagnosis import reads_ahead, stir
from ffn_teach.probes.find.dry_run import noise
from ffn_teach.probes.state import observing

WIDEST = 64  # times the baseline's d_ff


@dataclass
class Variant:
    """A named FFN, in a task's model of the given ``sizes``, at width ``d_ff``.

    :meth:`examine` fills in the other fields.
    """

    name: str
    ffn: MakeFFN
    task: Any
    sizes: dict[str, int]
    d_ff: int
    first_loss: float | None = None  # None if no seed fixes it
    leaks: bool = False
    flaws: list[str] = field(default_factory=list)  # what would spoil its trial

    def model(self, seed: int, scale: float | None = None) -> nn.Module:
        """A new model, whose weights outside the FFNs depend on the seed alone."""
        seeds = torch.Generator().manual_seed(seed)
        make = copy.deepcopy(self.ffn)

        def apart(d_model: int, d_ff: int) -> nn.Module:
            # However many random numbers an FFN draws, the next block gets the same.
            with repeatable(int(torch.randint(2**31, (), generator=seeds))):
                return make_ffn("a variant", make, d_model, d_ff)

        with repeatable(seed):
            model = self.task.model(apart, d_ff=self.d_ff, seed=seed, **self.sizes)
            model = copy.deepcopy(model)  # so that no module of the caller's changes
            if scale is not None:
                scale_first_weights(model, self.task, scale)
        return model

    def costs(self) -> dict[str, int]:
        """All of the FFNs' parameters, shared ones once, and their FLOPs for a token."""
        ffns, x, flops = nn.ModuleList(ffns_of(self.model(0))), self._tokens(), 0.0
        with observing(ffns), repeatable(0):
            for ffn in ffns:
                y = ffn(x.clone())
                got = (
                    tuple(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
                )
                if got != x.shape:
                    raise ValueError(f"for shape {tuple(x.shape)}, it returned {got}")
                flops += count_flops(ffn, x.clone()) / x.shape[:-1].numel()
        return {"parameters": count_parameters(ffns), "flops": round(flops)}

    def width_for(self, cost: str, budget: float) -> int:
        """The width whose cost is nearest to the budget."""

        @cache
        def first_from(start: int) -> tuple[float, int]:
            # A layer may refuse a width: one that is odd, say, or under its rank.
            for width in range(start, start + self.d_ff):
                try:
                    return replace(self, d_ff=width).costs()[cost], width
                except (ValueError, RuntimeError, AssertionError, ArithmeticError):
                    continue
            return math.inf, start

        top = self.d_ff
        if first_from(top)[0] == budget:
            return top
        while first_from(top)[0] < budget and top < WIDEST * self.d_ff:
            top *= 2
        edge = bisect_left(range(top), budget, 1, key=lambda w: first_from(w)[0])
        tried = map(first_from, [self.d_ff, max(edge - 1, 1), edge])
        return min(tried, key=lambda each: abs(each[0] - budget))[1]

    def examine(self) -> None:
        """Note what it shows before it is trained."""
        model, self.first_loss = self._first_step()
        if not self._starts_as_before():
            self.first_loss = None
        weights = ffns_of(model)[0].named_parameters()
        idle = [name for name, p in weights if p.requires_grad and p.grad is None]
        ffns, x = nn.ModuleList(ffns_of(self.model(0))), self._tokens()
        loose = _loose_layers(ffns[0])
        with observing(ffns):
            stir(ffns)
            self.leaks = any(reads_ahead(partial(_run_a_copy, ffn), x) for ffn in ffns)
        found = {
            f"no gradient reached {idle}, yet they count towards its size": idle,
            f"{loose} holds layers that are neither counted nor trained: make it an "
            f"nn.ModuleList": loose,
            "a later token changes an earlier one's output. A layer that leaks like "
            "this can read the answer, so it gets no verdict": self.leaks,
            "some random numbers follow no seed, so its runs cannot be repeated. Draw "
            "them from torch, np.random or random, and not from a generator of its "
            "own": self.first_loss is None,
        }
        self.flaws = [f"In {self.name!r}, {flaw}." for flaw in found if found[flaw]]

    def job(self, scale: float | None, how: TrainSettings, observer: Observer) -> Job:
        """One training run, in a group with those at other rates and seeds."""
        model = self.name, self.sizes, self.d_ff, scale, self.task.sha256
        alike = replace(how, learning_rate=1, seed=0)
        group = key_of(model, alike, replace(observer, watch=None, measure=None))
        work = partial(self._train, os.getpid(), scale, how, observer)
        return Job(group, f"rate {how.learning_rate}, seed {how.seed}", work)

    def _train(
        self, caller: int, scale: float | None, how: TrainSettings, observer: Observer
    ) -> dict[str, Any]:
        if os.getpid() != caller and not self._starts_as_before():
            raise ValueError(
                f"the variant {self.name!r} computes something else in a new process, "
                f"which imports ffn_teach and other installed packages afresh. If you have "
                f"edited one, restart Python; if you patched it in memory, pass workers=1."
            )
        try:
            return observer.run(self.model(how.seed, scale), self.task, how)
        except Exception as error:
            error.add_note(f"This came while training the variant {self.name!r}.")
            raise

    def _starts_as_before(self) -> bool:
        """Whether its first loss is the same but for rounding, which varies by threads."""
        if self.first_loss is None:
            return True
        _, loss = self._first_step()
        return bool(np.isclose(loss, self.first_loss, rtol=1e-5, equal_nan=True))

    def _first_step(self) -> tuple[nn.Module, float]:
        """A model that holds one small batch's gradients, and that batch's loss."""
        model = self.model(0).train()
        with repeatable(0), torch.enable_grad():
            loss = self.task.loss(model, *self.task.batch("train", 4))
            loss.backward()
        return model, loss.item()

    def _tokens(self) -> Tensor:
        """Random tokens, in two sequences of the task's length."""
        inputs, _ = self.task.batch("train", 2, torch.Generator().manual_seed(0))
        return noise(*inputs.shape[:2], self.sizes["d_model"], seed=0)


def _run_a_copy(ffn: nn.Module, x: Tensor) -> Tensor:
    """A layer may keep a state from one call to the next."""
    with repeatable(0):
        return copy.deepcopy(ffn)(x.clone())


def _loose_layers(ffn: nn.Module) -> list[str]:
    """Its plain lists of layers, which torch does not know that it has."""
    return [
        name
        for part in ffn.modules()
        for name, value in vars(part).items()
        if isinstance(value, list | tuple)
        and any(isinstance(v, nn.Module) and v not in ffn.modules() for v in value)
    ]
