"""Measuring any ``nn.Module``: shapes, cost, activations, gradients and routing.

:func:`find_ffns` describes each FFN as a :class:`Site`. The other probes watch a site
as the model runs, whatever it computes; only :func:`extract` needs its formula.

Every probe leaves the model as it found it (hooks, train mode, weights and
gradients), also after an exception. Models are measured in eval mode.

A *batch* is a tensor, a tuple of positional arguments, or a mapping of keyword
arguments such as a tokenizer returns. Padding is never counted. It is read from the
``attention_mask``, ``mask``, ``padding_mask``, ``key_padding_mask`` or
``src_key_padding_mask`` that the model, or a block around the FFN, is called with (in a
decoder: ``decoder_attention_mask``, ``labels`` or ``tgt_key_padding_mask``). A mask that
could mean two things is refused.
"""

from ffn_teach.probes.activations import (
    ActivationStats,
    activation_stats,
    hidden_values,
)
from ffn_teach.probes.cost import count_flops, count_parameters
from ffn_teach.probes.diagnosis import Diagnosis, diagnose
from ffn_teach.probes.find import find_ffns
from ffn_teach.probes.find.rebuilding import extract
from ffn_teach.probes.find.search import UnknownFFNError
from ffn_teach.probes.gradients import gradient_norms
from ffn_teach.probes.interventions import keep_top_k, set_unit
from ffn_teach.probes.memory import peak_bytes, saved_bytes
from ffn_teach.probes.routing import ExpertLoad, chosen_experts, expert_load
from ffn_teach.probes.shapes import Step, trace_shapes
from ffn_teach.probes.site import Site
from ffn_teach.probes.units import Context, top_contexts, written_tokens

__all__ = [
    "ActivationStats",
    "Context",
    "Diagnosis",
    "ExpertLoad",
    "Site",
    "Step",
    "UnknownFFNError",
    "activation_stats",
    "chosen_experts",
    "count_flops",
    "count_parameters",
    "diagnose",
    "expert_load",
    "extract",
    "find_ffns",
    "gradient_norms",
    "hidden_values",
    "keep_top_k",
    "peak_bytes",
    "saved_bytes",
    "set_unit",
    "top_contexts",
    "trace_shapes",
    "written_tokens",
]
