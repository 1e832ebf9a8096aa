"""FFNs that hold fewer parameters than their width suggests."""

import copy

import torch
from torch import Tensor, nn

from ffn_teach._checks import (
    check_acts_as,
    check_flags,
    check_fraction,
    check_integer,
    check_plain_maps,
    check_sizes,
)
from ffn_teach.layers.activations import Activation, get_activation
from ffn_teach.layers.dense import PositionwiseFeedForward


class BottleneckFFN(nn.Module):
    """Reach ``d_ff`` through a narrow layer: ``w_2(relu(w_1b(relu(w_1a(x)))))``."""

    def __init__(
        self, d_model: int, d_ff: int, bottleneck: int = 128, dropout: float = 0.1
    ) -> None:
        super().__init__()
        check_sizes(d_model=d_model, d_ff=d_ff, bottleneck=bottleneck)
        check_fraction("dropout", dropout)
        self.w_1a = nn.Linear(d_model, bottleneck)
        self.w_1b = nn.Linear(bottleneck, d_ff)
        self.dropout = nn.Dropout(dropout)
        self.w_2 = nn.Linear(d_ff, d_model)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.w_1b(self.w_1a(x).relu()).relu()
        return self.w_2(self.dropout(hidden))


class FactoredLinear(nn.Module):
    """A linear map whose matrix is the product of two thin ones."""

    def __init__(self, d_in: int, d_out: int, rank: int, bias: bool) -> None:
        super().__init__()
        self.in_features, self.out_features = d_in, d_out
        self.first = nn.Linear(d_in, rank, bias=False)
        self.second = nn.Linear(rank, d_out, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x))

    @torch.no_grad()
    def approximate(self, linear: nn.Linear) -> None:
        """Become the closest map of this rank to ``linear``."""
        rank = self.first.out_features
        # Not every device and dtype has an SVD; float64 on the CPU always does.
        u, s, vh = torch.linalg.svd(linear.weight.cpu().double(), full_matrices=False)
        root = s[:rank].sqrt()  # shared evenly, so both factors train at one pace
        self.first.weight.copy_(root[:, None] * vh[:rank])
        self.second.weight.copy_(u[:, :rank] * root)
        if linear.bias is not None:
            self.second.bias.copy_(linear.bias)


class LowRankFFN(nn.Module):
    """The plain FFN with ``w_1`` and ``w_2`` each a product of two thin matrices.

    It saves parameters only while ``rank < d_model * d_ff / (d_model + d_ff)``.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        rank: int,
        dropout: float = 0.1,
        *,
        activation: str | Activation = "relu",
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_sizes(d_model=d_model, d_ff=d_ff)
        check_fraction("dropout", dropout)
        check_flags(bias=bias)
        check_integer("rank", rank, 1, min(d_model, d_ff))
        self.w_1 = FactoredLinear(d_model, d_ff, rank, bias)
        self.activation = get_activation(activation)
        self.dropout = nn.Dropout(dropout)
        self.w_2 = FactoredLinear(d_ff, d_model, rank, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(self.dropout(self.activation(self.w_1(x))))

    @classmethod
    def from_dense(cls, dense: PositionwiseFeedForward, rank: int) -> "LowRankFFN":
        """Compress a trained layer by truncated SVD. ``dense`` is left as it is."""
        check_acts_as("dense", dense, PositionwiseFeedForward)
        check_plain_maps("dense", dense)
        layer = cls(
            dense.w_1.in_features,
            dense.w_1.out_features,
            rank,
            dense.dropout.p,
            activation=copy.deepcopy(dense.activation),
            bias=dense.w_1.bias is not None,
        ).to(dense.w_1.weight)
        layer.w_1.approximate(dense.w_1)
        layer.w_2.approximate(dense.w_2)
        return layer.train(dense.training)
