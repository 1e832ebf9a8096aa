"""Move a city to another country with a rank-one edit of GPT-2. What else changes?"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import load_pretrained, load_tokenizer

MAX_WORKERS = 1
SETTINGS = {
    "model": "openai-community/gpt2",
    # A country, its language and three cities. The first city moves to the next row.
    "facts": [
        "France French Lyon Marseille Paris",
        "Japan Japanese Osaka Kyoto Tokyo",
        "Germany German Hamburg Munich Berlin",
        "China Chinese Shanghai Guangzhou Beijing",
        "Italy Italian Milan Naples Rome",
        "Russia Russian Sochi Volgograd Moscow",
        "Spain Spanish Barcelona Valencia Madrid",
        "Poland Polish Warsaw Krakow Gdansk",
    ],
    "edits": 8,
    "openings": ["As we know,", "I have read that", "The guide says"],
    "ending": " is a large city in",
    "reworded": ["To see {}, you must travel to", "She was born in {},"],
    "language": "In the city of {}, most people speak",
    "most_steps": 20,
    "step_size": 0.3,
    "enough": 0.9,  # the new country's probability, at which the search stops
    "ridge": 0.1,  # added to C's diagonal, as a share of its mean
    "held_out": 32,  # the first tokens of each passage test the edit; the rest give C
    # Added to the text for a second C. None is in a country that we ask about.
    "guards": "London Dublin Lisbon Vienna Prague Athens Oslo Stockholm Helsinki "
    "Brussels Amsterdam Zurich Budapest Istanbul Cairo Lagos Nairobi Mumbai Karachi "
    "Tehran Bangkok Seoul Manila Jakarta Sydney Auckland Toronto Chicago Houston "
    "Havana Lima Santiago",
    "grid": {"layer": [4, 8]},
    "seeds": [0],
}
LARGE = {"model": "openai-community/gpt2-large", "grid": {"layer": [12, 24]}}


def rank_one(change: Tensor, key: Tensor, direction: Tensor) -> Tensor:
    """The matrix that turns ``key`` into ``change``, and reads only ``direction``."""
    return torch.outer(change, direction) / (direction @ key)


class Editor:
    """GPT-2, with one block's ``w_2`` open to change."""

    def __init__(self, name: str, layer: int, device: str) -> None:
        self.model: Any = load_pretrained(name, device).requires_grad_(False)
        self.tokenizer, self.layer = load_tokenizer(name), layer
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.w_2: Any = self.model.get_submodule(f"transformer.h.{layer}.mlp.c_proj")

    def token(self, word: str) -> int:
        (only,) = self.tokenizer.encode(f" {word}")
        return only

    def keys(self, ids: Tensor) -> Tensor:
        """The hidden values for a batch. The later blocks do not run."""
        seen, body = [], self.model.transformer
        blocks, body.h = body.h, body.h[: self.layer + 1]
        with self.w_2.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
            body(ids.to(self.model.device))
        body.h = blocks
        return seen[0]

    def last_keys(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """Each text's key at its last token, and where that token is."""
        batch = self.tokenizer(texts, padding=True, return_tensors="pt")
        ends = batch["attention_mask"].sum(dim=1) - 1
        return self.keys(batch["input_ids"])[range(len(texts)), ends], ends

    def next_token(self, prompts: list[str]) -> Tensor:
        batch = self.tokenizer(prompts, padding=True, return_tensors="pt")
        stream = self.model.transformer(**batch.to(self.model.device))[0]
        last = stream[range(len(prompts)), batch["attention_mask"].sum(dim=1) - 1]
        return self.model.lm_head(last).log_softmax(dim=-1)

    def loss(self, ids: Tensor) -> float:
        ids = ids.to(self.model.device)
        return F.cross_entropy(self.model(ids).logits[0, :-1], ids[0, 1:]).item()

    def search(self, settings: dict, city: str, country: str) -> tuple[Tensor, Tensor]:
        """The city's key, and what to add to the FFN's output there to move it."""
        starts = [f"{opening} {city}" for opening in settings["openings"]]
        keys, ends = self.last_keys(starts)
        change = torch.zeros_like(self.w_2.bias, requires_grad=True)
        optimizer = torch.optim.Adam([change], settings["step_size"])

        def add(_: Any, __: Any, output: Tensor) -> Tensor:
            output = output.clone()
            output[range(len(ends)), ends] += change
            return output

        with self.w_2.register_forward_hook(add):
            for _ in range(settings["most_steps"]):
                guesses = self.next_token(
                    [each + settings["ending"] for each in starts]
                )
                loss = -guesses[:, self.token(country)].mean()
                if (-loss).exp() > settings["enough"]:
                    break
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return keys.mean(dim=0), change.detach()


def questions(settings: dict[str, Any], n: int) -> list[tuple[str, str, str, str]]:
    """What to ask about edit ``n``: a kind, a prompt, the true and the new answer."""
    rows = [row.split() for row in settings["facts"]]
    (country, language, city, *neighbours), new, *others = rows[n:] + rows[:n]
    ask = f"{settings['openings'][0]} {{}}{settings['ending']}".format
    return [
        ("edited", ask(city), country, new[0]),
        *[("reworded", p.format(city), country, new[0]) for p in settings["reworded"]],
        ("language", settings["language"].format(city), language, new[1]),
        *[("neighbour", ask(each), country, new[0]) for each in neighbours],
        *[("elsewhere", ask(row[2]), row[0], new[0]) for row in others[:2]],
    ]


def run(settings: dict[str, Any], device: str, layer: int, seed: int) -> dict:
    editor = Editor(settings["model"], layer, device)
    texts, held_out = tokenised(editor.tokenizer), settings["held_out"]
    keys = torch.cat([editor.keys(ids)[0, held_out:] for ids in texts])
    moments = keys.T @ keys
    moments.diagonal().add_(settings["ridge"] * moments.diagonal().mean())
    cities, openings = settings["guards"].split(), settings["openings"]
    guards, _ = editor.last_keys([f"{o} {city}" for o in openings for city in cities])
    factors = {
        "careful": torch.linalg.cholesky(moments.cpu()),
        "guarded": torch.linalg.cholesky((moments + guards.T @ guards).cpu()),
    }
    trained = editor.w_2.weight.clone()

    def answers(n: int) -> dict[str, list]:
        _, prompts, true, new = zip(*questions(settings, n), strict=True)
        rows, ids = editor.next_token(list(prompts)).exp(), range(len(prompts))
        return {
            "true": rows[ids, [*map(editor.token, true)]].tolist(),
            "new": rows[ids, [*map(editor.token, new)]].tolist(),
            # Each passage is read under one of the edits.
            "loss": [
                editor.loss(text[:, :held_out])
                for text in texts[n :: len(settings["facts"])]
            ],
        }

    edits = []
    for n in range(settings["edits"]):
        city, country = settings["facts"][n].split()[2], questions(settings, n)[0][3]
        key, change = editor.search(settings, city, country)
        directions = {"plain": key} | {
            name: torch.cholesky_solve(key.cpu()[:, None], factor)[:, 0].to(key)
            for name, factor in factors.items()
        }
        edit = {"city": city, "questions": questions(settings, n), "before": answers(n)}
        for name, direction in directions.items():
            # GPT-2 stores its matrices transposed.
            editor.w_2.weight.copy_(trained + rank_one(change, key, direction).T)
            edit[name] = answers(n)
        editor.w_2.weight.copy_(trained)
        edits.append(edit)
    return provenance(settings["model"]) | {"keys": len(keys), "edits": edits}
