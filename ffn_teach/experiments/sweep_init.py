"""How large should the FFN's initial weights be? Smaller in a deeper model?"""

from functools import partial
from typing import Any

from torch import nn

from ffn_teach.experiments.support import small_model, sweeps
from ffn_teach.lab.transformer import PLAIN_FFN
from ffn_teach.layers import initialize

DEPTHS = {"2 blocks": 2, "8 blocks": 8}
SETTINGS = sweeps.SETTINGS | {
    "grid": {"condition": list(DEPTHS), "value": [0.02, 0.05, 0.1]}
}
LARGE = small_model.LARGE


def trials(settings: dict[str, Any], **how: Any) -> small_model.Runs:
    def drawn(std: float, d_model: int, d_ff: int) -> nn.Module:
        return initialize(PLAIN_FFN(d_model, d_ff), "normal", std=std)

    variants = {std: partial(drawn, std) for std in settings["grid"]["value"]}
    runs = []
    for condition, depth in DEPTHS.items():
        runs += sweeps.trial(settings, condition, variants, n_layers=depth, **how)
    return runs
