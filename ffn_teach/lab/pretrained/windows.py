"""Cutting a text into batches that fit a model."""

from typing import Any

import torch
from torch import Tensor, nn

MIN_TOKENS = 16
MAX_UNKNOWN = 0.2


def token_windows(tokenizer: Any, text: str, context: int) -> list[Tensor]:
    """The whole text as ``(1, length)`` token ids, each with its special tokens."""

    # A tokenizer's own overflow differs by version and kind, and can drop the rest.
    def encode(words: str, special: bool) -> list[int]:
        options = dict(truncation=False, padding=False, verbose=False)
        return tokenizer(words, add_special_tokens=special, **options)["input_ids"]

    ids, bare, framed = encode(text, False), encode("a", False), encode("a", True)
    start = next(n for n in range(len(framed) + 1) if framed[n:][: len(bare)] == bare)
    before, after = framed[:start], framed[start + len(bare) :]
    room = max(1, context - len(before) - len(after))
    starts = range(0, len(ids), room)
    return [torch.tensor([before + ids[n : n + room] + after]) for n in starts]


def longest_window(model: nn.Module, tokenizer: Any, context: int) -> int:
    config = getattr(model, "config", None)
    config = getattr(config, "text_config", config)
    limits = [
        getattr(model, "context", None),
        getattr(config, "max_position_embeddings", None),
        getattr(config, "max_seq_len", None),  # MPT's
        getattr(tokenizer, "model_max_length", None),
    ]
    return min([context, *(n for n in limits if isinstance(n, int) and n > 0)])


def windows_of(tokenizer: Any, text: str, length: int) -> tuple[list[Tensor], str]:
    """The whole text's token ids, and a note on them."""
    if hasattr(tokenizer, "model_max_length"):
        windows = token_windows(tokenizer, text, length)
    else:
        windows = list(torch.as_tensor(tokenizer(text)).reshape(1, -1).split(length, 1))
    count = sum(window.numel() for window in windows)
    if count < MIN_TOKENS:
        raise ValueError(
            f"the text is too short to measure: {text[:80]!r} makes {count} tokens, and "
            f"it must make at least {MIN_TOKENS}. Nor is it the name of a file."
        )
    note = f"{count:,} tokens, in windows of up to {length}"
    unknown = getattr(tokenizer, "unk_token_id", None)
    if unknown in (None, getattr(tokenizer, "eos_token_id", None)):  # GPT-2 has none
        return windows, note
    share = sum(int((window == unknown).sum()) for window in windows) / count
    if share > MAX_UNKNOWN:
        raise ValueError(
            f"{share:.0%} of the text's tokens are unknown to the model, so the results "
            f"would describe {tokenizer.unk_token}. Choose a text in a language that it "
            f"reads, or another model."
        )
    if share:
        note += f", {share:.1%} of them unknown to the model"
    return windows, note


def has_sentinels(tokenizer: Any) -> bool:
    """Whether the tokenizer has the tokens that stand for T5's gaps."""
    return "<extra_id_0>" in getattr(tokenizer, "get_vocab", dict)()


def hide_spans(ids: Tensor, tokenizer: Any, seed: int) -> dict[str, Tensor]:
    """T5's training task: hide three tokens in every twenty, and ask for them back."""
    *tokens, end = ids[0].tolist()
    generator = torch.Generator().manual_seed(seed)
    shown: list[int] = []
    asked: list[int] = []
    for number, start in enumerate(range(0, len(tokens), 20)):
        part = tokens[start : start + 20]
        at = int(torch.randint(max(1, len(part) - 3), (), generator=generator))
        sentinel = tokenizer.convert_tokens_to_ids(f"<extra_id_{number}>")
        if sentinel in (None, tokenizer.unk_token_id):
            raise ValueError(
                "the tokenizer has too few sentinels: use a smaller context="
            )
        shown += [*part[:at], sentinel, *part[at + 3 :]]
        asked += [sentinel, *part[at : at + 3]]
    return {
        "input_ids": torch.tensor([[*shown, end]]),
        "labels": torch.tensor([[*asked, end]]),
    }
