"""What does an edited model write, once it has been saved and loaded again?"""

import tempfile
from pathlib import Path
from typing import Any

from torch import nn

from ffn_teach.experiments.support import editable
from ffn_teach.experiments.support.real_model import provenance
from ffn_teach.experiments.surgery_prune import pruned
from ffn_teach.experiments.surgery_quantise import rounded
from ffn_teach.lab import load_model, save_model, seeded
from ffn_teach.surgery import upcycle

MAX_WORKERS = 1
SETTINGS = {
    "prompts": ["The best way to learn a language is", "def is_even(n):\n   "],
    "new_tokens": 20,  # each is the likeliest
    "edits": [
        "none",
        "last FFN upcycled",
        "90% of units",
        "50% of units",
        "4 bits by group",
        "4 bits by matrix",
    ],
    "every": 4,  # units are chosen by their activation on every fourth passage
    "grid": {"model": editable.MODELS},
    "seeds": [0],
}
# Saving and loading make whole copies, for which GPT-2 large leaves a T4 no room.
LARGE = {
    "grid": {"model": ["openai-community/gpt2-medium", "HuggingFaceTB/SmolLM2-360M"]}
}


def layers_for(
    subject: editable.EditableModel, edit: str, every: int
) -> dict[int, nn.Module]:
    if edit.endswith("upcycled"):
        return {len(subject.ffns) - 1: upcycle(subject.ffns[-1], 4, 1)}
    if edit.endswith("of units"):
        share, seen = int(edit.split("%")[0]) / 100, range(0, len(subject.texts), every)
        return pruned(subject, "activation", share, seen, 0)
    if "bits" in edit:
        bits, *_, scale = edit.split()
        return {n: rounded(ffn, int(bits), scale) for n, ffn in enumerate(subject.ffns)}
    return {}


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject, result = editable.load(model, device), provenance(model)
    tokenizer = subject.tokenizer
    prompts = [
        tokenizer(p, return_tensors="pt").to(device) for p in settings["prompts"]
    ]
    greedy = dict(do_sample=False, max_new_tokens=settings["new_tokens"])
    for edit in settings["edits"]:
        with seeded(seed):
            layers = layers_for(subject, edit, settings["every"])
        with subject.edited(layers), tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "edited.pt"
            save_model(subject.model, file)
            again, size = load_model(file).to(device), file.stat().st_size
            before, after = (m(**prompts[0]).logits for m in [subject.model, again])
        written = [
            again.generate(**each, **greedy, pad_token_id=tokenizer.eos_token_id)
            for each in prompts
        ]
        result[edit] = {
            "texts": [tokenizer.decode(ids[0]) for ids in written],
            "megabytes": size / 1e6,
            "change_on_loading": (after - before).abs().max().item(),
        }
        del again, layers  # or the next edit's copies would be made beside these
    return result
