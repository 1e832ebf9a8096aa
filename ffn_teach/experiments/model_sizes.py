"""How much of a real model is FFN? Counted on the meta device, with no download."""

from typing import Any

import torch
from torch import nn

from ffn_teach.experiments import atlas
from ffn_teach.lab import load_architecture
from ffn_teach.lab.pretrained.description import describe
from ffn_teach.probes import find_ffns

MAX_WORKERS = 1
MODELS = [
    "T5-small",
    "GPT-2",
    "BERT-base",
    "SmolLM2-135M",
    "ViT-B/16",
    "Llama-2-7B",
    "Llama-3-8B",
    "Mixtral-8x7B",
]
SIZES = ["d_model", "d_ff", "layers", "experts", "top_k"]
COUNTS = ["parameters", "in_ffns", "in_embeddings"]
SETTINGS = {"grid": {"model": MODELS}, "seeds": [0]}
LARGE: dict[str, Any] = {}


def _norm_placement(model: nn.Module) -> str:
    """Whether the first thing that the first block runs is a norm."""
    parts = [(name, part) for name, part in model.named_modules() if ".0." in name]

    def stop(part: nn.Module, _: tuple) -> None:
        raise StopIteration("pre" if "Norm" in type(part).__name__ else "post")

    for _, part in parts:
        if not list(part.children()) and not isinstance(part, nn.Embedding):
            part.register_forward_pre_hook(stop)
    image = model.main_input_name == "pixel_values"
    x = torch.zeros(1, 3, 224, 224) if image else torch.zeros(1, 4, dtype=torch.long)
    try:
        getattr(model, "encoder", model)(x.to("meta"))
    except StopIteration as first:
        return first.value
    raise ValueError(f"no block of {type(model).__name__} ran")


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    built = load_architecture(atlas.MODELS[model]["config"])
    sites = find_ffns(built)
    described = describe(built, sites, unread=[])
    return {
        "text_sha256": "",
        "norm": _norm_placement(built),
        "kind": sites[0].kind,
        **{key: described[key] for key in SIZES + COUNTS},
    }
