"""How many bits of random facts can one FFN learn, for each of its parameters?"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.experiments.support.rates import tuned
from ffn_teach.lab import seeded
from ffn_teach.layers import PositionwiseFeedForward
from ffn_teach.probes import count_parameters
from ffn_teach.surgery.shrinking import round_to_bits

SETTINGS = {
    "d_model": 16,  # also the number of possible answers, so a fact is 4 bits
    "rates": [0.05, 0.1, 0.2],
    "grid": {
        "d_ff": [8, 32, 128],
        "offered": [1, 2, 2.5, 3, 5],  # bits of facts for each parameter
        "exposures": [100, 1000],
    },
    "seeds": [0, 1, 2, 3, 4],
}
LARGE = {"d_model": 256, "rates": [0.01, 0.02, 0.04]}


def learn_facts(
    ffn: nn.Module, names: Tensor, answers: Tensor, steps: int, rate: float
) -> None:
    """Every step shows every fact once. The FFN's outputs are the answers' logits."""
    optimizer = torch.optim.Adam(ffn.parameters(), rate, (0.9, 0.99), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimizer.zero_grad()
        F.cross_entropy(ffn(names), answers).backward()
        optimizer.step()


def bits_held(logits: Tensor, answers: Tensor) -> float:
    """What the answers cost to write down, less what they cost given the logits."""
    facts, choices = logits.shape
    nats = math.log(choices) - F.cross_entropy(logits, answers).item()
    return facts * nats / math.log(2)


@cache  # the tuning runs serve every seed
def _fill(
    d_model: int, d_ff: int, offered: float, steps: int, device: str, *how: Any
) -> dict[str, Any]:
    rate, seed = how
    with seeded(seed):
        ffn = PositionwiseFeedForward(d_model, d_ff, dropout=0.0).to(device)
        facts = round(offered * count_parameters(ffn) / math.log2(d_model))
        names = torch.randn(facts, d_model).to(device)
        answers = torch.randint(d_model, (facts,)).to(device)
    learn_facts(ffn, names, answers, steps, rate)
    coarse = {
        name: round_to_bits(p, 8, p.shape[-1]) for name, p in ffn.named_parameters()
    }
    return {
        "parameters": count_parameters(ffn),
        "facts": facts,
        "recalled": (ffn(names).argmax(dim=-1) == answers).sum().item(),
        "bits": bits_held(ffn(names), answers),
        "bits_in_int8": bits_held(
            torch.func.functional_call(ffn, coarse, names), answers
        ),
    }


def run(settings: dict[str, Any], device: str, seed: int, **case: Any) -> dict:
    table = settings["d_model"], case["d_ff"], case["offered"], case["exposures"]

    def unlearnt(rate: float, seed: int) -> float:
        result = _fill(*table, device, rate, seed)
        # In hundredths of a bit a fact, so that rates that learn every fact tie.
        return round(math.log2(table[0]) - result["bits"] / result["facts"], 2)

    tuning = tuned(unlearnt, settings["rates"])
    result = _fill(*table, device, tuning["learning_rate"], seed)
    return {"text_sha256": "", **tuning, **result}
