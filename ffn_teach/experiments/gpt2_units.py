"""Does one of GPT-2's hidden units answer to unrelated things, and is that usual?"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import load_pretrained, load_tokenizer, passages
from ffn_teach.probes import find_ffns, hidden_values

MAX_WORKERS = 1
SETTINGS = {
    "model": "openai-community/gpt2",
    "layers": 12,
    "places": 12,
    "drawn": 3,  # random units from each layer
    # Chosen from the shortlist, because its two words have nothing in common.
    "unit": [1, 1632],
    # Written after that choice, to test it. Each word ends each opening.
    "words": ["ice", "snow", "water", "stone", "every", "each", "all", "some"],
    "openings": [
        "The children went out to look for",
        "My neighbour keeps talking about",
        "There is a long chapter on",
        "Nobody expected that",
        "You can buy",
    ],
    "strongest": 50,
    "grid": {},
    "seeds": [0],
}
LARGE = {"drawn": 100}


def two_words(words: list[str]) -> bool:
    """Whether two words, of three letters or more, each occur four times or more."""
    common = Counter(word.strip().lower() for word in words).most_common(2)
    return sum(n >= 4 and word.isalpha() and len(word) > 2 for word, n in common) == 2


@torch.no_grad()
def run(settings: dict[str, Any], device: str, seed: int) -> dict:
    whole: Any = load_pretrained(settings["model"], "cpu")
    model, tokenizer = whole.transformer.to(device), load_tokenizer(settings["model"])
    model.h = model.h[: settings["layers"]]
    sites, (layer, unit) = find_ffns(model), settings["unit"]

    # A text's first token is left out: GPT-2 has huge values there, whatever it is.
    places, words = [], []
    hidden: list[list[Tensor]] = [[] for _ in sites]
    for passage, ids in zip(passages(), tokenised(tokenizer), strict=True):
        text, found = passage.text, hidden_values(model, ids, sites=sites)
        spans = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
        for start, end in spans[1 : ids.shape[1]]:
            places.append(
                [passage.name, text[max(0, start - 24) : start], text[start:end]]
            )
        words += [tokenizer.decode(token) for token in ids[0, 1:]]
        for kept, site in zip(hidden, sites, strict=True):
            kept.append(found[site.name][1:])

    strongest = [torch.cat(each).T.topk(settings["places"]) for each in hidden]

    def portrait(layer: int, unit: int) -> dict[str, Any]:
        values, where = (part[unit].tolist() for part in strongest[layer])
        top = [[*places[at], value] for at, value in zip(where, values, strict=True)]
        return {"layer": layer, "unit": unit, "places": top}

    def last_token(text: str) -> Tensor:
        ids, site = tokenizer(text, return_tensors="pt").input_ids, sites[layer]
        return hidden_values(model, ids, sites=[site])[site.name][-1]

    tests = {
        word: torch.stack([last_token(f"{o} {word}") for o in settings["openings"]])
        for word in settings["words"]
    }
    leaders = [
        set(found.mean(dim=0).topk(settings["strongest"]).indices.tolist())
        for found in tests.values()
    ]
    generator = torch.Generator().manual_seed(seed)
    column = [each[:, unit] for each in hidden[layer]]
    starts = torch.tensor([0, *map(len, column)]).cumsum(dim=0)
    return provenance(settings["model"]) | {
        "tokens": len(places),
        "shortlist": [
            [n, each]
            for n, top in enumerate(strongest)
            for each, row in enumerate(top.indices.tolist())
            if two_words([words[at] for at in row])
        ],
        "chosen": portrait(layer, unit),
        "peaks": [
            [*places[start + each.argmax()], each.max().item()]
            for start, each in zip(starts, column, strict=False)
        ],
        "tests": [found[:, unit].tolist() for found in tests.values()],
        # For each pair of words, how many units are among the strongest for both.
        "in_common": [[len(a & b) for b in leaders] for a in leaders],
        "drawn": [
            portrait(n, each)
            for n, site in enumerate(sites)
            for each in torch.randperm(site.d_ff, generator=generator)[
                : settings["drawn"]
            ].tolist()
        ],
    }
