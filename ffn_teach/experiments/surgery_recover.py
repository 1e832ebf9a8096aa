"""What does a pruned chat model still know, and what does it take to bring it back?

It is pruned once on chats that it wrote itself, and once on half of the reference text.
The second is then trained to match the whole model on more of those chats.
"""

import copy
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import Subject, load_pretrained, load_subject, load_tokenizer, seeded
from ffn_teach.probes import find_ffns
from ffn_teach.surgery import prune_model

MAX_WORKERS = 1
CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Japan": "Tokyo",
    "Germany": "Berlin",
    "Spain": "Madrid",
    "Egypt": "Cairo",
    "Russia": "Moscow",
    "Greece": "Athens",
    "Portugal": "Lisbon",
    "Ireland": "Dublin",
}
QUIZ = {f"What is the capital of {land}?": city for land, city in CAPITALS.items()} | {
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "Who painted the Mona Lisa?": "Vinci",
    "Which is the largest planet in the solar system?": "Jupiter",
    "Which planet is known as the Red Planet?": "Mars",
    "Which is the largest ocean?": "Pacific",
    "What is the highest mountain on Earth?": "Everest",
    "What is the chemical symbol for gold?": "Au",
    "What language is spoken in Brazil?": "Portuguese",
    "Who developed the theory of relativity?": "Einstein",
    "What is the currency of Japan?": "yen",
}
SETTINGS = {
    "keep": 0.75,
    "quiz": QUIZ,  # a reply is right if it has this word
    "new_tokens": 24,  # each is the likeliest
    "chat_tokens": 96,
    "batch": 4,
    "calibration_steps": 8,  # the units are chosen on this many batches of chats
    "steps": 120,
    "look_at": [10, 40, 120],
    "rates": [3e-5, 1e-4, 3e-4, 1e-3],
    "tuning_steps": 8,
    "tuning_batches": 3,
    "grid": {"model": ["HuggingFaceTB/SmolLM2-135M-Instruct"]},
    "seeds": [0],
}
LARGE = {"batch": 16, "steps": 2000, "look_at": [10, 40, 120, 500, 2000]}


def own_chats(model: Any, tokenizer: Any, count: int, length: int) -> Tensor:
    """Given only the start of a user's turn, a chat model writes both sides."""
    start = tokenizer("<|im_start|>user\n", return_tensors="pt").to(model.device)
    options = dict(do_sample=True, max_length=length, eos_token_id=[], pad_token_id=0)
    sizes = [min(64, count - done) for done in range(0, count, 64)]
    return torch.cat(
        [model.generate(**start, **options, num_return_sequences=n) for n in sizes]
    )


def divergence(student: nn.Module, teacher: nn.Module, ids: Tensor) -> Tensor:
    """The KL divergence, a token, of the student's predictions from the teacher's."""
    with torch.no_grad():
        wanted = teacher(ids).logits.flatten(0, 1).log_softmax(-1)
    got = student(ids).logits.flatten(0, 1).log_softmax(-1)
    return F.kl_div(got, wanted, reduction="batchmean", log_target=True)


def distil(
    student: nn.Module, teacher: nn.Module, batches: Tensor, rate: float
) -> Iterator[int]:
    """Train the FFNs alone, at a rate that falls to zero. It yields after each step."""
    student.requires_grad_(False)
    weights = [p.requires_grad_() for s in find_ffns(student) for p in s.parameters]
    optimiser = torch.optim.Adam(weights, rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(batches))
    for step, ids in enumerate(batches, 1):
        divergence(student, teacher, ids).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        yield step


def halves(model: nn.Module, tokenizer: Any) -> tuple[Subject, Subject]:
    return load_subject(model, tokenizer=tokenizer, context=128).split()


@torch.no_grad()
def examine(model: Any, tokenizer: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Its loss on the reference text and on varied passages, and its replies."""
    _, held_out = halves(model, tokenizer)
    texts = [ids.to(model.device) for ids in tokenised(tokenizer)[1::2]]
    chats = [[{"role": "user", "content": question}] for question in settings["quiz"]]
    asked = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(model.device)
    ids = model.generate(
        **asked, do_sample=False, max_new_tokens=settings["new_tokens"]
    )
    new = ids[:, asked["input_ids"].shape[1] :]
    replies = tokenizer.batch_decode(new, skip_special_tokens=True)
    return {
        "same text": held_out.cost(),
        "passages": [model(ids, labels=ids).loss.item() for ids in texts],
        "replies": replies,
        "right": [*map(mentions, replies, settings["quiz"].values())],
    }


def mentions(text: str, word: str) -> bool:
    return re.search(rf"\b{word}\b", text, re.IGNORECASE) is not None


def megabytes(model: Any, folder: str) -> float:
    model.save_pretrained(folder)
    return Path(folder, "model.safetensors").stat().st_size / 1e6


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    whole, tokenizer = load_pretrained(model, device), load_tokenizer(model)
    tokenizer.padding_side = "left"
    result = provenance(model) | {"whole": examine(whole, tokenizer, settings)}

    counts = [settings[n] for n in ["calibration_steps", "tuning_batches", "steps"]]
    with seeded(seed):
        count = settings["batch"] * sum(counts)
        chats = own_chats(whole, tokenizer, count, settings["chat_tokens"])
    seen, tuning, training = chats.unflatten(0, (sum(counts), -1)).split(counts)
    written = "\n".join(tokenizer.batch_decode(chats))
    result["in_the_chats"] = [mentions(written, a) for a in settings["quiz"].values()]

    text = halves(whole, tokenizer)[0].batches
    for name, batches in {"on chats": list(seen), "on text": text}.items():
        pruned = copy.deepcopy(whole)
        prune_model(pruned, batches, settings["keep"])
        result[name] = examine(pruned, tokenizer, settings)

    tried = {}
    for rate in settings["rates"]:
        student = copy.deepcopy(pruned)
        list(distil(student, whole, training[: settings["tuning_steps"]], rate))
        with torch.no_grad():
            tried[rate] = fmean(divergence(student, whole, x).item() for x in tuning)
    best = min(tried, key=tried.__getitem__)
    result |= {"tuning": [*tried.items()], "rate": best}
    for step in distil(pruned, whole, training, best):
        if step in settings["look_at"]:
            result[f"after {step}"] = examine(pruned, tokenizer, settings)

    with tempfile.TemporaryDirectory() as folder:
        result["megabytes"] = {
            "original": megabytes(whole.bfloat16(), f"{folder}/whole"),
            "float32": megabytes(pruned, folder),
            "bfloat16": megabytes(pruned.bfloat16(), folder),
        }
        result["reopened"] = examine(
            load_pretrained(folder, device), tokenizer, settings
        )
    return result
