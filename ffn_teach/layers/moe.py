"""The mixture of experts: many FFNs, of which a token uses a few.

``forward`` calls on three files, in this order: ``router.py`` chooses, ``routing.py``
holds the choice and its losses, and ``dispatch.py`` runs the chosen experts.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_flags, check_shared_expert, check_sizes, require
from ffn_teach.layers.dense import PositionwiseFeedForward
from ffn_teach.layers.dispatch import Dispatch, by_sorting
from ffn_teach.layers.mechanics.base import MoEBase
from ffn_teach.layers.mechanics.building import MakeFFN, make_ffns
from ffn_teach.layers.mechanics.precision import Float32Linear, working_dtype
from ffn_teach.layers.mechanics.tokens import put_back, real_tokens
from ffn_teach.layers.router import Router
from ffn_teach.layers.routing import Routing


class MoELayer(MoEBase):
    """The weighted sum of each token's ``top_k`` experts.

    Args:
        d_model: How many numbers describe a token.
        d_ff: The hidden width of one expert.
        num_experts: How many experts the router chooses from, up to 65,536.
        top_k: How many of them each token uses.
        expert: Builds one new expert from ``(d_model, d_ff)``.
        renormalize: Scale a token's weights to sum to 1. The default does so only
            when ``top_k > 1``: a single weight would always be 1, and the task
            would teach the router nothing.
        capacity_factor: An expert serves at most this many times its even share
            of a call's real tokens, rounded up. A dropped choice adds zero.
        scores: ``"softmax"`` or ``"sigmoid"``: what turns logits into scores.
        groups: Cut the experts into this many equal groups, one a machine, say.
        top_groups: A token chooses within this many of them, its best.
        scale: Multiplies the weights, after any renormalising.
        router_bias: Whether the router's linear map, ``gate``, has a bias.
        shared_d_ff: Add an expert of this width that every token uses. Several
            shared experts equal one with the sum of their widths.
        gate_shared: Scale the shared expert by a learnt sigmoid, as Qwen2-MoE does.
        bias_balancing: Keep a float32 buffer, ``balance_bias``, that shifts which
            experts are chosen but not their weights. See :meth:`update_bias`.
        dispatch: How tokens reach their experts. ``by_search`` is plainer, and
            :func:`~ffn_teach.fast.by_fusing` is tuned. The result is the same.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        num_experts: int = 8,
        top_k: int = 2,
        *,
        expert: MakeFFN = PositionwiseFeedForward,
        renormalize: bool | None = None,
        capacity_factor: float | None = None,
        scores: str = "softmax",
        groups: int = 1,
        top_groups: int = 1,
        scale: float = 1.0,
        router_bias: bool = True,
        shared_d_ff: int | None = None,
        gate_shared: bool = False,
        bias_balancing: bool = False,
        dispatch: Dispatch = by_sorting,
    ) -> None:
        super().__init__()
        check_sizes(d_model=d_model, d_ff=d_ff)
        check_flags(router_bias=router_bias, bias_balancing=bias_balancing)
        check_shared_expert(shared_d_ff, gate_shared)
        require(callable(dispatch), "dispatch", dispatch, "a function")
        router = Router(
            num_experts,
            top_k,
            renormalize=renormalize,
            capacity_factor=capacity_factor,
            scores=scores,
            groups=groups,
            top_groups=top_groups,
            scale=scale,
        )
        # The gate multiplies in float32: rounding would change who is chosen.
        self.gate = Float32Linear(d_model, num_experts, bias=router_bias)
        self.router, self.dispatch, self.d_ff = router, dispatch, d_ff
        widths = [d_ff] * num_experts + ([shared_d_ff] if shared_d_ff else [])
        ffns = make_ffns("expert", expert, d_model, widths)
        self.experts = nn.ModuleList(ffns[:num_experts])
        self.shared_expert = ffns[-1] if shared_d_ff else None
        self.shared_gate = nn.Linear(d_model, 1, bias=False) if gate_shared else None
        bias_E = torch.zeros(num_experts) if bias_balancing else None
        self.register_buffer("balance_bias", bias_E)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """``mask`` is true or 1 for real tokens; the others output zero."""
        x_TD, places_T = real_tokens(x, mask)
        logits_TE = self.gate(x_TD)  # score
        routing = self.router(logits_TE, self.balance_bias, places_T)  # pick, normalise
        y_TD = self.dispatch(x_TD, self.experts, routing)  # run, combine

        if self.shared_expert is not None:
            shared_TD = self.shared_expert(x_TD)
            if self.shared_gate is not None:
                shared_TD = self.shared_gate(x_TD).sigmoid() * shared_TD
            y_TD = y_TD + shared_TD

        self._announce(routing, x)  # to collect_routing, if it is listening
        return put_back(y_TD.to(working_dtype(x)), x, mask, places_T)

    def route(self, x: Tensor, mask: Tensor | None = None) -> Routing:
        """Choose experts and weights for the real tokens, and run no expert."""
        x_TD, places_T = real_tokens(x, mask)
        return self.router(self.gate(x_TD), self.balance_bias, places_T)

    def update_bias(
        self, load: Tensor, rate: float = 0.001, *, group: Any = None
    ) -> None:
        """Favour the idle experts a little. Call it after the optimiser's step.

        ``load`` counts the tokens that chose each expert: :meth:`Routing.load`. In
        distributed training every rank must call this, and the loads are summed
        over the process ``group``, which by default holds all ranks.
        """
        bias_E, load_E = self._bias_and_load(load, group)
        bias_E += rate * (load_E.mean() - load_E).sign()
