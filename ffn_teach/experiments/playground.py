"""Three small models for the playground, with their weights and what each unit reads.

They are here to be taken apart, and not to be ranked: each has one seed, and their
learning rate is not tuned.
"""

import base64
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ffn_teach.experiments.support.small_model import text_task
from ffn_teach.lab import TextTask, TinyTransformer, TrainSettings, evaluate, train
from ffn_teach.lab.transformer import PLAIN_FFN, ffns_of
from ffn_teach.layers import GLUFeedForward, MoELayer
from ffn_teach.probes.cost import count_parameters

SETTINGS: dict[str, Any] = {
    "model": {"d_model": 64, "n_layers": 3, "n_heads": 4, "context": 128},
    "d_ff": {"ReLU": 256, "SwiGLU": 170, "MoE": 32},  # nearly equal parameters
    "experts": {"num_experts": 8, "top_k": 2},
    "training": {
        "steps": 3000,
        "batch_size": 8,
        "warmup": 100,
        "learning_rate": 0.008,
        "weight_decay": 0.1,
    },
    "final_examples": 512,
    "endings": {"length": 4, "at_least": 30, "keep": 4, "characters": 320_000},
    "grid": {"variant": ["ReLU", "SwiGLU", "MoE"]},
    "seeds": [0],
}
LARGE = {"training": SETTINGS["training"] | {"steps": 6000, "batch_size": 32}}


def run(
    settings: dict[str, Any], device: str, variant: str, seed: int
) -> dict[str, Any]:
    task = text_task(context=settings["model"]["context"])
    model = _untrained(settings, variant, task.vocabulary, seed)
    training = TrainSettings(**settings["training"], seed=seed)
    history = train(model, task, training, device=device, progress=False)
    examples = settings["final_examples"]
    unrounded = evaluate(model, task, examples=examples)
    saved = {
        "variant": variant,
        "vocabulary": task.vocabulary,
        "weights": {name: pack(value) for name, value in model.state_dict().items()},
    }
    model = restore(settings, saved)  # from here on, the model that readers get
    return {
        "text_sha256": task.sha256,
        "baseline": task.baseline_loss(),
        "first_losses": history.loss[:3],
        "unrounded_loss": unrounded,
        "loss": evaluate(model, task, examples=examples),
        "parameters": count_parameters(model),
        "ffn_parameters": count_parameters(ffns_of(model)[0]),
        "units": profiles(model, task, **settings["endings"]),
        **saved,
    }


def restore(settings: dict[str, Any], run: dict[str, Any]) -> TinyTransformer:
    """The model that a run of the recording holds, in eval mode."""
    model = _untrained(settings, run["variant"], run["vocabulary"], 0)
    model.load_state_dict({name: unpack(w) for name, w in run["weights"].items()})
    return model.eval()


def pack(weights: Tensor) -> dict[str, Any]:
    """A byte a weight: whole numbers from -127 to 127, times one scale."""
    scale = float(f"{weights.abs().max().item() / 127:.5g}") or 1.0
    whole = (weights.cpu() / scale).round().to(torch.int8).numpy()
    text = base64.b64encode(whole.tobytes()).decode()
    return {"shape": list(weights.shape), "scale": scale, "int8": text}


def unpack(packed: dict[str, Any]) -> Tensor:
    whole = np.frombuffer(base64.b64decode(packed["int8"]), dtype=np.int8)
    return torch.tensor(whole * packed["scale"]).float().reshape(packed["shape"])


def hidden_values(ffn: Any, x_TD: Tensor) -> Tensor:
    """What each unit passes to ``w_2``. An expert that is not chosen gives zeros."""
    if isinstance(ffn, GLUFeedForward):
        return ffn.activation(ffn.w_1_gate(x_TD)) * ffn.w_1(x_TD)
    if not isinstance(ffn, MoELayer):
        return ffn.activation(ffn.w_1(x_TD))
    chosen_TK = ffn.route(x_TD).experts
    by_expert = [
        hidden_values(expert, x_TD) * (chosen_TK == n).any(dim=-1, keepdim=True)
        for n, expert in enumerate(ffn.experts)
    ]
    return torch.cat(by_expert, dim=-1)


@torch.no_grad()
def profiles(
    model: TinyTransformer,
    task: TextTask,
    length: int,
    at_least: int,
    keep: int,
    characters: int,
) -> list[list[dict[str, Any]]]:
    """For each unit of each layer: its peak, and the endings that excite it most.

    An ending is the last ``length`` characters read. Those seen ``at_least`` times
    in the training text are ranked by the size of the unit's mean value on them.
    """
    text = task.splits["train"][:characters]
    windows = text.unfold(0, model.context, model.context)
    endings = windows.unfold(1, length, 1)
    digits = task.vocab_size ** torch.arange(length)
    codes, which, counts = (endings @ digits).unique(
        return_inverse=True, return_counts=True
    )
    common = counts >= at_least
    names = [task.decode(code // digits % task.vocab_size) for code in codes[common]]
    row = torch.where(common, common.cumsum(0) - 1, len(names))[which]

    layers = []
    sums: dict[nn.Module, Tensor] = {}
    peaks: dict[nn.Module, Tensor] = {}
    inputs: dict[nn.Module, Tensor] = {}
    hooks = [
        ffn.register_forward_pre_hook(lambda ffn, x: inputs.update({ffn: x[0]}))
        for ffn in ffns_of(model)
    ]
    for batch, rows in zip(windows.split(16), row.split(16), strict=True):
        model(batch)
        for ffn, x in inputs.items():
            hidden = hidden_values(ffn, x[:, length - 1 :].flatten(0, 1))
            if ffn not in sums:  # the last row takes the rare endings
                sums[ffn] = torch.zeros(len(names) + 1, hidden.shape[1])
                peaks[ffn] = torch.zeros(hidden.shape[1])
            sums[ffn].index_add_(0, rows.flatten(), hidden)
            peaks[ffn] = peaks[ffn].maximum(hidden.abs().amax(dim=0))
    for hook in hooks:
        hook.remove()

    for ffn in ffns_of(model):
        units = []
        means = (sums[ffn][:-1] / counts[common, None]).T
        for mean, peak in zip(means, peaks[ffn].tolist(), strict=True):
            best = mean.abs().topk(keep).indices.tolist()
            reads = [[names[n], round(mean[n].item(), 1)] for n in best]
            units.append({"peak": round(peak, 1), "reads": [r for r in reads if r[1]]})
        layers.append(units)
    return layers


def _untrained(
    settings: dict[str, Any], variant: str, vocabulary: list[str], seed: int
) -> TinyTransformer:
    ffns: dict[str, Any] = {
        "ReLU": PLAIN_FFN,
        "SwiGLU": GLUFeedForward,
        "MoE": partial(MoELayer, expert=PLAIN_FFN, **settings["experts"]),
    }
    model = TinyTransformer(
        len(vocabulary),
        ffns[variant],
        d_ff=settings["d_ff"][variant],
        seed=seed,
        vocabulary=vocabulary,
        **settings["model"],
    )
    # Positions start as sine waves, in which "one place back" is the same rotation
    # everywhere. From noise, attention must learn it at each place separately.
    context, d_model = model.position_embedding.weight.shape
    speeds = (math.pi / 2) * context ** -torch.linspace(0, 1, d_model // 2)
    angles = torch.arange(context)[:, None] * speeds
    model.position_embedding.weight.data = torch.cat([angles.sin(), angles.cos()], -1)
    return model
