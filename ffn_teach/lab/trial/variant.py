"""One variant in a trial: building its model, checking it, and choosing its width."""

import copy
import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ffn_teach.lab.transformer import ffns_of
from ffn_teach.lab.trial.observer import repeatable
from ffn_teach.lab.trial.scale import scale_first_weights
from ffn_teach.layers.mechanics.building import MakeFFN, make_ffn
from ffn_teach.probes.cost import count_flops, count_parameters
from ffn_teach.probes.find.dry_run import same
from ffn_teach.probes.state import observing

WIDEST = 64  # times the baseline's d_ff


@dataclass(frozen=True)
class Variant:
    """A named FFN, in a task's model of the given ``sizes``, at width ``d_ff``.

    :meth:`examined` fills in the other fields.
    """

    name: str
    ffn: MakeFFN
    task: Any
    sizes: dict[str, int]
    d_ff: int
    first_loss: float | None = None  # None if no seed fixes it
    leaks: bool = False
    flaws: tuple[str, ...] = ()  # what would spoil its trial in silence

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
        ffns, x = ffns_of(self.model(0)), self._tokens()
        with observing(nn.ModuleList(ffns)), repeatable(0):
            outputs = [ffn(x.clone()) for ffn in ffns]
        for y in outputs:
            got = tuple(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
            if got != x.shape:
                raise ValueError(f"for shape {tuple(x.shape)}, it returned {got}")
        with repeatable(0):
            flops = sum(count_flops(ffn, x.clone()) for ffn in ffns)
        return {
            "parameters": count_parameters(nn.ModuleList(ffns)),
            "flops": round(flops / x.shape[:-1].numel()),
        }

    def matched(self, cost: str, budget: float) -> "Variant":
        """The same variant, at the width whose cost is nearest to the budget."""

        @cache
        def first_from(start: int) -> tuple[float, int]:
            # A layer may refuse a width: one that is odd, say, or under its rank.
            for width in range(start, start + self.d_ff):
                try:
                    return replace(self, d_ff=width).costs()[cost], width
                except (ValueError, RuntimeError, AssertionError, ArithmeticError):
                    continue
            return math.inf, start

        if first_from(self.d_ff)[0] == budget:
            return self
        top = self.d_ff
        while first_from(top)[0] < budget and top < WIDEST * self.d_ff:
            top *= 2
        edge = bisect_left(range(top), budget, 1, key=lambda w: first_from(w)[0])
        tried = map(first_from, [self.d_ff, max(edge - 1, 1), edge])
        _, width = min(tried, key=lambda each: abs(each[0] - budget))
        return replace(self, d_ff=width)

    def examined(self) -> "Variant":
        """The same variant, with what it shows before it is trained."""
        model, loss = self._first_step()
        steady, leaks = replace(self, first_loss=loss).starts_as_before(), self._leaks()
        ffn = ffns_of(model)[0]
        idle, loose = _idle_weights(ffn), _loose_layers(ffn)
        found = {
            f"no gradient reached {idle}, yet they count towards its size": idle,
            f"{loose} holds layers that are neither counted nor trained: make it an "
            f"nn.ModuleList": loose,
            "a later token changes an earlier one's output. A layer that leaks like "
            "this can read the answer, so it gets no verdict": leaks,
            "some random numbers follow no seed, so its runs cannot be repeated. Draw "
            "them from torch, np.random or random, and not from a generator of its "
            "own": not steady,
        }
        flaws = tuple(f"In {self.name!r}, {flaw}." for flaw in found if found[flaw])
        return replace(
            self, first_loss=loss if steady else None, leaks=leaks, flaws=flaws
        )

    def starts_as_before(self) -> bool:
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

    def _leaks(self) -> bool:
        """Whether, in any block, a later token changes an earlier one's output."""
        x, ffns = self._tokens(), nn.ModuleList(ffns_of(self.model(0)))
        length = x.shape[1]
        # Odd and even cuts, as a layer may mix tokens only within pairs or chunks.
        cuts = {1, length // 2, length // 2 + 1, length - 1}

        def output(ffn: nn.Module, tokens: Tensor) -> Tensor:
            with repeatable(0):
                # A copy, as a layer may keep a state from one call to the next.
                return copy.deepcopy(ffn)(tokens.clone()).flatten(0, 1)

        with observing(ffns), repeatable(0):
            for weight in ffns.parameters():
                if weight.is_floating_point():  # a matrix of zeros would hide the leak
                    weight.add_(0.1 * torch.randn_like(weight))
            for ffn in dict.fromkeys(ffns):
                usual = output(ffn, x)
                if not same(output(ffn, x), usual, 1e-4):
                    continue  # unseeded noise, which is reported as that
                for cut in cuts:
                    changed = x.clone()
                    changed[-1, cut:] = 3 * torch.randn_like(x[-1, cut:])
                    earlier = slice(length + cut)
                    if not same(output(ffn, changed)[earlier], usual[earlier], 1e-4):
                        return True
        return False

    def _tokens(self) -> Tensor:
        """Random tokens, in two sequences of the task's length."""
        inputs, _ = self.task.batch("train", 2, torch.Generator().manual_seed(0))
        shape = (*inputs.shape[:2], self.sizes["d_model"])
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _idle_weights(ffn: nn.Module) -> list[str]:
    """After a backward pass, the weights that it should have reached and did not."""
    learning = ((n, p) for n, p in ffn.named_parameters() if p.requires_grad)
    return [name for name, weight in learning if weight.grad is None]


def _loose_layers(ffn: nn.Module) -> list[str]:
    """Its plain lists of layers, which torch does not know that it has."""
    return [
        name
        for part in ffn.modules()
        for name, value in vars(part).items()
        if isinstance(value, list | tuple)
        and any(isinstance(v, nn.Module) and v not in ffn.modules() for v in value)
    ]
