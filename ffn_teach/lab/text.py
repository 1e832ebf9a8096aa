"""The book's default task: predict the next character of a text."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from importlib import resources
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_choice, check_integer, check_sizes, require
from ffn_teach.lab.training import logits_of
from ffn_teach.lab.transformer import PLAIN_FFN, TinyTransformer
from ffn_teach.layers.mechanics.building import MakeFFN

MAX_FILE_BYTES = 200_000_000
MAX_CHARACTERS = 5_000_000  # of a text for the probes
SHORTEST_LINE = 32  # in bytes, which measure every script about alike
LIKE_A_PATH = r"^(~|\.{0,2}/|\w:\\)|\.[a-z]{1,5}$|^[!-~]+$"  # the last has no space
PIECES = 100
LINE_END = r"\r\n?|[\v\f\x1c-\x1e\x85\u2028\u2029]"  # those of str.splitlines


def read_text(path: str | os.PathLike[str]) -> str:
    """Read a UTF-8 text file of up to 200 MB, with any line ends."""
    file = Path(path).expanduser()
    size = file.stat().st_size
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{file} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text: save it as UTF-8") from error
    if "\0" in text:
        raise ValueError(f"{file} holds NUL bytes, so is not text: save it as UTF-8")
    return text


def reference_text() -> str:
    """Six short paragraphs of English, written by a language model for this book."""
    file = resources.files("ffn_teach.lab") / "reference-text.txt"
    return file.read_text(encoding="utf-8").strip()


def given_text(text: str | os.PathLike[str] | None) -> str:
    """The text that :func:`load_subject` reads for this argument."""
    if text is None:
        return reference_text()
    allowed = "a string or a path"
    require(isinstance(text, str | os.PathLike), "text", type(text), allowed)
    if names_a_file(text):
        text = read_text(text)
    elif not isinstance(text, str) or _could_be_a_path(text):
        raise FileNotFoundError(
            f"there is no such file: {str(text)!r}, in {Path.cwd()}. If it is the text "
            f"itself, end it with a line break, as it could be a file's name."
        )
    text = text.strip()
    if not text:
        raise ValueError("the text is empty")
    allowed = f"at most {MAX_CHARACTERS:,} characters"
    require(len(text) <= MAX_CHARACTERS, "the text's length", len(text), allowed)
    return text


def names_a_file(text: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.expanduser(text))


def _could_be_a_path(text: str) -> bool:
    name = text.strip(" \"'")
    if not name or "\n" in name or len(name) > 260:
        return False
    in_a_folder = os.path.isdir(os.path.dirname(name))
    short = len(name.encode()) < SHORTEST_LINE
    return short or in_a_folder or bool(re.search(LIKE_A_PATH, name))


def distinct_paragraphs(text: str) -> str:
    """Drop repeated paragraphs, which would leak from training into validation."""
    paragraphs = re.split(r"\n\s*\n", re.sub(LINE_END, "\n", text))
    trimmed = (paragraph.strip("\n").rstrip() for paragraph in paragraphs)
    return "\n\n".join(dict.fromkeys(filter(None, trimmed)))


class TextTask:
    """Next-character prediction, with a tenth of the text held out.

    Repeated paragraphs are dropped, the rest is cut into 100 pieces, and every
    tenth piece goes to validation, so that both splits cover the same topics.

    Args:
        text: The text itself. The default is Python's language reference, which
            comes with Python and differs between its versions.
        context: How many characters the model sees at once.
        train_size: Train on only this many characters, to provoke overfitting.

    Attributes:
        vocabulary: The distinct characters, in order. A token is a place in it.
        sha256: The hash of the text, which recordings store.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        context: int = 32,
        train_size: int | None = None,
    ) -> None:
        check_sizes(context=context)
        if text is None:
            text = "\n\n".join(topics[name] for name in sorted(topics))
        allowed = "a string (decode bytes first); for a file, use from_file"
        require(isinstance(text, str), "text", type(text), allowed)
        text = distinct_paragraphs(text)
        needed = 10 * (context + 10)
        if len(text) < needed:
            advice = " For a file, use from_file." if os.path.isfile(text) else ""
            raise ValueError(
                f"the text has {len(text)} characters without its repeated paragraphs, "
                f"and a context of {context} needs {needed}.{advice}"
            )
        self.context = context
        self.sha256 = hashlib.sha256(text.encode()).hexdigest()
        self.vocabulary = sorted(set(text))
        # A token is stored in as few bytes as hold it, and looked up by its code point.
        dtype = np.min_scalar_type(self.vocab_size - 1)
        self._table = np.zeros(ord(self.vocabulary[-1]) + 1, dtype)
        self._table[list(map(ord, self.vocabulary))] = np.arange(self.vocab_size)

        size, longer = divmod(len(text), PIECES)
        edges = [n * size + min(n, longer) for n in range(PIECES + 1)]
        pieces = [self._look_up(text[start:end]) for start, end in pairwise(edges)]
        train = np.concatenate([each for n, each in enumerate(pieces) if n % 10 != 9])
        if train_size is not None:
            check_integer("train_size", train_size, context + 1, len(train))
        validation = np.concatenate(pieces[9::10])
        self._tokens = {"train": train[:train_size], "validation": validation}

    @cached_property
    def splits(self) -> dict[str, Tensor]:
        """The ``"train"`` and ``"validation"`` tokens, at eight bytes each."""
        return {name: _as_tensor(its) for name, its in self._tokens.items()}

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, context: int = 32
    ) -> "TextTask":
        """The same task on a UTF-8 text file."""
        return cls(read_text(path), context=context)

    @property
    def vocab_size(self) -> int:
        """How many distinct characters there are."""
        return len(self.vocabulary)

    def encode(self, text: str) -> Tensor:
        """Turn characters into tokens."""
        unknown = sorted(set(text).difference(self.vocabulary))
        if unknown:
            raise ValueError(
                f"text has characters that the task's own text lacks: {unknown[:10]}"
            )
        return _as_tensor(self._look_up(text))

    def decode(self, tokens: Iterable[int] | Tensor) -> str:
        """Turn tokens back into characters."""
        return "".join(self.vocabulary[int(token)] for token in tokens)

    def model(self, ffn: MakeFFN = PLAIN_FFN, **options: Any) -> TinyTransformer:
        """A :class:`TinyTransformer` that knows this vocabulary, with any FFN."""
        options = {"context": self.context, "vocabulary": self.vocabulary, **options}
        return TinyTransformer(self.vocab_size, ffn, **options)

    def batch(
        self, split: str, size: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Random windows of the text, and the same windows one character later."""
        check_choice("split", split, self._tokens)
        tokens = self._tokens[split]
        starts = torch.randint(len(tokens) - self.context, (size,), generator=generator)
        windows = _as_tensor(
            tokens[starts.numpy()[:, None] + np.arange(self.context + 1)]
        )
        return windows[:, :-1], windows[:, 1:]

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, in nats a character."""
        known = getattr(model, "vocab_size", self.vocab_size)
        allowed = f"at least the task's, {self.vocab_size}"
        require(known >= self.vocab_size, "the model's vocab_size", known, allowed)
        return F.cross_entropy(
            logits_of(model, inputs).flatten(0, -2), targets.flatten()
        )

    def baseline_loss(self) -> float:
        """The validation loss of guessing from character frequencies alone."""
        seen, asked = self._tokens["train"], _as_tensor(self._tokens["validation"])
        counts = torch.ones(self.vocab_size, dtype=torch.long)
        for piece in np.array_split(seen, PIECES):  # bincount makes eight bytes of each
            counts += _as_tensor(piece).bincount(minlength=self.vocab_size)
        return -(counts / counts.sum()).log()[asked].mean().item()

    def _look_up(self, text: str) -> np.ndarray:
        return self._table[np.frombuffer(text.encode("utf-32-le"), "<u4")]


def _as_tensor(tokens: np.ndarray) -> Tensor:
    return torch.from_numpy(tokens.astype(np.int64))
