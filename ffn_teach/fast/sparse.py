"""Not multiplying by the zeros that ReLU makes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_acts_as, check_plain_maps, require
from ffn_teach.layers import PositionwiseFeedForward
from ffn_teach.layers.mechanics.tokens import as_rows, shaped_like


class SkipZeros(nn.Module):
    """What :func:`skip_zeros` returns."""

    keys: Tensor
    b_1: Tensor | None
    values: Tensor
    b_2: Tensor | None

    def __init__(self, ffn: PositionwiseFeedForward) -> None:
        super().__init__()
        # Both matrices are stored transposed: w_2 so that a unit's column lies together
        # in memory, and w_1 because some CPUs multiply a few tokens faster that way.
        tensors = [ffn.w_1.weight.T, ffn.w_1.bias, ffn.w_2.weight.T, ffn.w_2.bias]
        for name, tensor in zip(["keys", "b_1", "values", "b_2"], tensors, strict=True):
            copy = None if tensor is None else tensor.detach().contiguous().clone()
            self.register_buffer(name, copy)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("skip_zeros is for inference: call it under no_grad()")
        if x.is_nested:
            return shaped_like(x, self.forward(as_rows(x)))
        values, b_1, b_2 = self.values, self.b_1, self.b_2
        scores = x @ self.keys
        units, starts, strengths = _active(scores if b_1 is None else scores.add_(b_1))
        # For each token, a weighted sum of the rows of its active units alone.
        y, *_ = torch.embedding_bag(
            values, units, starts, per_sample_weights=strengths.to(values.dtype)
        )
        return (y if b_2 is None else y.add_(b_2)).view(x.shape)


def _active(scores: Tensor) -> tuple[Tensor, ...]:
    """The units that ReLU passes, where each token's begin, and their values."""
    d_ff = scores.shape[-1]
    if scores.is_cpu and scores.dtype == torch.float32:  # NumPy finds them far sooner
        array = scores.numpy().ravel()
        where = (~(array <= 0)).nonzero()[0]  # unlike > 0, this keeps a NaN
        firsts = where.searchsorted(np.arange(0, len(array), d_ff))
        return tuple(map(torch.from_numpy, [where % d_ff, firsts, array[where]]))
    flat = scores.relu_().view(-1)
    places = flat.nonzero()[:, 0]
    edges = torch.arange(0, len(flat), d_ff, device=flat.device)
    return places % d_ff, torch.searchsorted(places, edges), flat[places]


def skip_zeros(ffn: PositionwiseFeedForward) -> nn.Module:
    """An inference-only copy of a ReLU FFN that never reads an inactive unit's column.

    It equals ``ffn`` in eval mode, less any hooks. ``w_1`` is still computed in full,
    so at best it halves the work, and it pays only when few units are active.
    """
    check_acts_as("ffn", ffn, PositionwiseFeedForward)
    check_plain_maps("ffn", ffn)
    relu = isinstance(ffn.activation, nn.ReLU) or ffn.activation in (F.relu, torch.relu)
    require(relu, "ffn's activation", ffn.activation, "ReLU, whose zeros are exact")
    return SkipZeros(ffn).eval()
