"""Overhearing which experts a mixture really chooses. Nothing is routed again."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.layers import MoELayer, collect_routing
from ffn_teach.probes.site import Mixture, child_of
from ffn_teach.probes.state import Overhear, tensors_in


class Choices:
    """One call of a mixture, with a row for each of the ``tokens`` in its input.

    Attributes:
        experts: ``(T, K)``, or ``None`` if no choice was heard. A token that the
            mixture was told is padding has -1.
        weights: ``(T, K)``, or ``None`` if they were not heard.
        kept: ``(T, K)``, false where our own layer dropped a choice.
        inputs: The ``(T, ...)`` tensors that the experts may have drawn rows from.
    """

    def __init__(self, x: Tensor, count: int) -> None:
        self.tokens, self.count, self.inputs = x.shape[:-1].numel(), count, [x]
        self.experts: Tensor | None = None
        self.weights: Tensor | None = None
        self.kept = torch.tensor(True, device=x.device)
        self._scores: dict[int, Tensor] = {}  # all that derives from the chosen scores
        self._settled = False

    @contextmanager
    def listen(self, module: nn.Module, mixture: Mixture) -> Iterator[None]:
        """Fill these choices in from one call of ``module``."""
        with ExitStack() as hooks:
            for key, part in module.named_children():
                if key in (mixture.path, child_of(mixture.router)):
                    hook = part.register_forward_pre_hook(self._given, with_kwargs=True)
                    hooks.enter_context(hook)
            if not isinstance(module, MoELayer):
                with Overhear(self._hear):
                    yield
                return
            with collect_routing(module) as routings:
                yield
        ours = routings[-1]

        def with_padding(rows: Tensor, blank: int) -> Tensor:
            whole = rows.new_full((self.tokens, rows.shape[1]), blank)
            return whole.index_copy(0, ours.tokens, rows)

        self.experts = with_padding(ours.experts, -1)
        self.weights = with_padding(ours.weights, 0)
        self.kept = with_padding(ours.kept, 0)

    def _given(self, _: nn.Module, args: tuple, kwargs: dict) -> None:
        """Most models hand their experts the tokens, the choices and the weights."""
        x, *rest = [*tensors_in((args, kwargs))] or [torch.empty(0)]
        if x.shape[:-1].numel() == self.tokens:
            self.inputs.append(x)
        rows = [each for each in rest if each.shape[:-1].numel() == self.tokens]
        if len(rows) in (1, 2) and rows[0].shape == rows[-1].shape:
            experts, *weights = sorted(rows, key=torch.is_floating_point)
            width = experts.shape[-1]
            one_hot = 2 < self.count == width and experts.max() < 2
            # Given alone, they count if they are only some of those that were picked.
            fewer = self.experts is not None and 1 < width < self.experts.shape[1]
            if experts.dtype == torch.long and not one_hot and (weights or fewer):
                self.experts, self._settled = self._rows(experts), True
                self.weights = self._rows(*weights) if weights else None

    def _hear(self, name: str, call: Callable, args: tuple) -> Any:
        """In the others, the choice is the top-k or argmax of a token's scores."""
        result = call(*args)
        made, given = list(tensors_in(result)), list(tensors_in(args))
        if self._settled or not (made and given):
            return result
        *rows, width = given[0].shape or [0]
        scores = (math.prod(rows), width) == (self.tokens, self.count)
        picks = name in ("topk", "max", "argmax") and made[-1].dtype == torch.long
        picks = picks and scores and [*made[-1].shape[: len(rows)]] == rows
        picks = picks and self._pick(self._rows(made[-1]))
        # Indexing by a tensor may reorder the tokens, so what follows is not followed.
        in_order = "scatter" in name or all(t.dtype != torch.long for t in given)
        derived = in_order and self._scores.keys() & map(id, given)
        if picks or derived or (scores and name == "gather"):
            self._follow(made[0])
        return result

    def _pick(self, new: Tensor) -> bool:
        """Take a pick in. One made again, as for a balance loss, changes nothing."""
        old = self.experts
        if old is not None:
            if new.shape[1] == 1 and (new != old).all():  # a second choice, made apart
                new = torch.cat([old, new], dim=1)
            elif self.weights is not None or new.shape[1] < old.shape[1]:
                return False
        self.experts, self.weights = new, None
        return True

    def _follow(self, values: Tensor) -> None:
        """The weights are the last such tensor with a number for each choice alone."""
        experts = self.experts
        if experts is None or not values.is_floating_point():
            return
        if values.numel() in (experts.numel(), self.tokens * self.count):
            self._scores[id(values)] = values
            rows = self._rows(values)
            chosen = rows if rows.shape == experts.shape else rows.gather(1, experts)
            if chosen.count_nonzero() == rows.count_nonzero() == experts.numel():
                self.weights = chosen

    def _rows(self, values: Tensor) -> Tensor:
        return values.reshape(self.tokens, -1).clone()
