"""Where does a really trained mixture of experts send its tokens?"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import load_pretrained, load_tokenizer, passages, token_labels
from ffn_teach.probes import chosen_experts, find_ffns

MAX_WORKERS = 1
SETTINGS = {
    "model": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "passages": list(range(24)),
    "pictured_tokens": 20,
    "top_k": [8, 4, 2, 1],  # the first is the one whose routing is kept
    "random_draws": 100,
    "grid": {},
    "seeds": [0],
}
LARGE = {"model": "ibm-granite/granite-3.1-3b-a800m-instruct"}


def run(settings: dict[str, Any], device: str, seed: int) -> dict:
    model: Any = load_pretrained(settings["model"], device)
    tokenizer, sites = load_tokenizer(settings["model"]), find_ffns(model)
    pictured = passages()[settings["passages"][0]].text
    batches = [tokenised(tokenizer)[n].to(device) for n in settings["passages"]]
    count, shown = sites[0].num_experts, settings["pictured_tokens"]

    # One pass gives both the choices and the loss.
    losses: list[float] = []

    def score(_: Any, args: tuple, output: Any) -> None:
        losses.append(F.cross_entropy(output.logits[0, :-1], args[0][0, 1:]).item())

    def routed(ids: Tensor, top_k: int) -> Tensor:
        """The experts, as (layers, tokens, top_k)."""
        for site in sites:
            site.module.router.top_k = top_k  # type: ignore[union-attr]
        layers = chosen_experts(model, ids, sites=sites).values()
        return torch.stack([experts for experts, _ in layers])

    with model.register_forward_hook(score):
        choices, *_ = ([routed(ids, k) for ids in batches] for k in settings["top_k"])
    experts = torch.cat(choices, dim=1)
    _, tokens, top_k = experts.shape
    lengths = [ids.shape[1] for ids in batches]
    loss = torch.tensor(losses).view(-1, len(batches))
    guesses = torch.tensor(lengths) - 1

    def loads(chosen: Tensor) -> list[list[int]]:
        return [each.flatten().bincount(minlength=count).tolist() for each in chosen]

    # The baseline: every token draws its experts from a hat.
    generator = torch.Generator().manual_seed(seed)
    scores = torch.rand(settings["random_draws"], tokens, count, generator=generator)
    drawn = scores.topk(top_k).indices

    return provenance(settings["model"]) | {
        "tokens": tokens,
        "labels": token_labels(tokenizer, pictured)[:shown],
        "experts": experts[:, :shown].tolist(),
        "load": loads(experts),
        "random_load": loads(drawn),
        "loss": ((loss * guesses).sum(dim=1) / guesses.sum()).tolist(),
        "passage_tokens": lengths,
        "passage_load": [loads(each) for each in experts.split(lengths, dim=1)],
        "passage_loss": loss.tolist(),
    }
