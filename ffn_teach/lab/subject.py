"""Any model and any text, made ready for the probes."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_integer, check_options, require
from ffn_teach.lab.device import pick_device
from ffn_teach.lab.pretrained import loading
from ffn_teach.lab.text import read_text, reference_text
from ffn_teach.lab.transformer import TinyTransformer
from ffn_teach.probes import Site, find_ffns, keep_top_k
from ffn_teach.probes.batches import Batches, Feed, feeds, has_encoder, uncompiled
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.find.dry_run import same
from ffn_teach.probes.state import first_tensor, observing

MAX_CHARACTERS = 5_000_000
MIN_WORDS, MIN_TOKENS, LONGEST_PATH = 12, 16, 260
MAX_UNKNOWN = 0.2
NEXT_TOKEN = "next-token loss (nats)"
SPANS = "loss on hidden spans (nats)"
CONTINUATION = "loss on the second half of each window (nats)"
CHANGE = "relative change in the output"


@dataclass(frozen=True)
class Subject:
    """A model with batches to run it on. :func:`load_subject` makes one.

    Attributes:
        model: The model.
        sites: Its FFNs that the batches reach. A text misses a vision tower's.
        batches: The whole text, in windows that fit the model's context.
        measure: What :meth:`cost` measures, in words: a loss on a task that the model
            was trained for if one is known, or else how far its output moves.
        note: What was read, how it became the batches, and what was left out.
        caveat: Empty, unless the loss shows that the model cannot do its task. Then
            a change in the loss means nothing: use :meth:`by_output`.
        tokenizer: What turned the text into tokens, if anything did.
    """

    model: nn.Module = field(repr=False)
    sites: list[Site] = field(repr=False)
    batches: Sequence[Any] = field(repr=False)
    measure: str
    note: str
    caveat: str = ""
    tokenizer: Any = field(default=None, repr=False)

    def cost(self, change: Callable[[], AbstractContextManager] = nullcontext) -> float:
        """The measure over all batches, with the model inside ``with change():``."""
        if self.caveat:
            warnings.warn(self.caveat, stacklevel=2)
        whole = {weight for site in self.sites for weight in site.parameters}
        if self.measure == CHANGE and not whole <= {*self.model.parameters()}:
            raise ValueError(
                "the model's FFNs have been replaced, so there is no earlier output to "
                "measure a change from. Edit a copy, and compare the two outputs."
            )
        total = weight = 0.0
        with observing(self.model):
            for feed in feeds(self.model, self.batches):
                with change():
                    output = feed.run()
                amount, out_of = self._score(feed, output)
                total, weight = total + amount, weight + out_of
        if not weight:
            raise ValueError("there is nothing to measure: give a longer text")
        return (total / weight) ** 0.5 if self.measure == CHANGE else total / weight

    def top_k_cost(self, share: float) -> float:
        """The measure when every token keeps only this share of each FFN's units."""
        return self.cost(lambda: keep_top_k(self.model, share=share, sites=self.sites))

    def split(self) -> tuple["Subject", "Subject"]:
        """The two halves of the text: one to choose an edit on, and one to score it."""
        if not (half := len(self.batches) // 2):
            raise ValueError(
                f"two halves need two windows, and there are {self.note}. Give a longer "
                f"text, or a smaller context=."
            )
        first, second = self.batches[:half], self.batches[half:]
        return replace(self, batches=first), replace(self, batches=second)

    def by_output(self) -> "Subject":
        """The same subject, measured by how far its output moves. That needs no task."""
        return replace(self, measure=CHANGE, caveat="")

    def _score(self, feed: Feed, output: Any) -> tuple[float, float]:
        if self.measure in (SPANS, CONTINUATION):
            asked = feed.named["labels"].numel()
            return output.loss.item() * asked, asked
        got = _result(output)
        if self.measure == NEXT_TOKEN:
            ids = feed.args[0]
            loss = F.cross_entropy(
                got[0, :-1], ids[0, 1:].to(got.device), reduction="sum"
            )
            return loss.item(), ids.shape[1] - 1
        whole, real = feed.run_for_mask(self.sites[-1])
        before = _result(whole)
        if real is not None and real.shape == got.shape[:-1]:
            got, before = got[real], before[real]
        return (got - before).norm().item() ** 2, before.norm().item() ** 2


def _result(output: Any) -> Tensor:
    return first_tensor(getattr(output, "logits", output)).float()  # type: ignore[union-attr]


def load_subject(
    model: str | os.PathLike[str] | nn.Module,
    text: str | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
    inputs: Batches | None = None,
    context: int = 512,
    seed: int = 0,
    device: str | torch.device | None = None,
    **naming: Any,
) -> Subject:
    """Get a model and a text ready for the probes.

    Args:
        model: A Hugging Face name, a local folder, or a module.
        text: A UTF-8 file, or the text itself: from 16 tokens to 5 million characters.
            The default is :func:`reference_text`.
        tokenizer: A Hugging Face tokenizer, or any function from text to token ids.
            A pretrained model's own is found without it.
        inputs: Ready batches, in place of a text, for a model that reads none.
        context: The longest window, in tokens. The model's own limit also holds.
        seed: Which spans to hide from a T5 model. One that cannot fill them in, such
            as Flan-T5, is asked to continue the text instead.
        device: Where a model given by name goes, as in :func:`load_pretrained`. A
            module stays where it is.
        naming: Passed to :func:`~ffn_teach.probes.find_ffns`, for an unusual model.
    """
    check_options(naming, load_subject, find_ffns)
    check_integer("context", context, 4)
    require(text is None or inputs is None, "text", "a text", "None if inputs is given")
    words = given_text(text) if inputs is None else ""  # fail before any download
    if isinstance(model, str | os.PathLike):
        model = loading.load_pretrained(model, device)
    elif device is not None and isinstance(model, nn.Module):
        places = {weight.device.type for weight in model.parameters()}
        allowed = (
            f"None or where the module is, {places}: move it with model.to(device)"
        )
        require(pick_device(device).type in places, "device", device, allowed)
    allowed = "a name, a folder or a module"
    require(isinstance(model, nn.Module), "model", model, allowed)
    sites = sites_of(model, find_ffns(model, **naming))
    source = getattr(model, "name_or_path", "")
    if tokenizer is None and source and inputs is None:
        tokenizer = loading.load_tokenizer(source)
    length = min([context, *_limits(model, tokenizer)])

    tasks: list[tuple[str, Sequence[Any]]]
    if inputs is not None:
        given = [feed.batch for feed in feeds(model, inputs)]
        require(bool(given), "inputs", inputs, "at least one batch")
        tasks, note = [(CHANGE, given)], "your own batches"
    elif tokenizer is None:
        tasks = [(CHANGE, _Vectors(model, sites[0], words, length))]
        note = "one random vector for each character, as the module has no embedding"
    else:
        windows, note = _windows(tokenizer, words, length)
        tasks = _tasks(model, tokenizer, windows, seed)
    if inputs is None:
        note += f", from {_origin(text, words)}"
    reached = _reached(model, sites, tasks[0][1], note)
    if missed := [site.name for site in sites if site not in reached]:
        note += f". That leaves out {len(missed)} of its FFNs, such as {missed[0]}"

    failed = []
    for measure, batches in tasks:
        if measure == NEXT_TOKEN and _looks_ahead(model, batches[0]):
            measure = CHANGE
        subject = Subject(model, reached, batches, measure, note, tokenizer=tokenizer)
        if not (failure := _failure(subject)):
            return subject
        failed.append(replace(subject, caveat=failure))
        note += f". {failure}. It is set another task"
    return failed[0]


def given_text(text: str | os.PathLike[str] | None) -> str:
    """The text that :func:`load_subject` reads for this argument."""
    if text is None:
        return reference_text()
    require(
        isinstance(text, str | os.PathLike), "text", type(text), "a string or a path"
    )
    if _names_a_file(text):
        if Path(text).expanduser().is_dir():
            raise FileNotFoundError(f"there is no such file: {text} is a folder")
        text = read_text(Path(text))
    elif isinstance(text, str) and text.strip() and _too_short(text):
        raise FileNotFoundError(
            f"there is no such file: {text!r}, in {Path.cwd()}. As the text itself, one "
            f"line of under {MIN_WORDS} words is too short, unless a line break ends it."
        )
    if not (text := str(text).strip()):
        raise ValueError("the text is empty")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}"
        )
    return text


def _names_a_file(text: object) -> bool:
    return not isinstance(text, str) or os.path.isfile(os.path.expanduser(text))


def _too_short(text: str) -> bool:
    """Whether it is no more than a file's name could be, or lies in a folder."""
    in_folder = os.path.isdir(os.path.dirname(os.path.expanduser(text.strip(" \"'"))))
    brief = len(text) < LONGEST_PATH and len(text.split()) < MIN_WORDS
    return "\n" not in text and (brief or in_folder)


def _origin(text: object, words: str) -> str:
    if text is None:
        return "the book's reference text"
    return (
        f"the file {text}"
        if _names_a_file(text)
        else f"the text that begins {words[:30]!r}"
    )


def _limits(model: nn.Module, tokenizer: Any) -> Iterator[int]:
    config = getattr(model, "config", None)
    config = getattr(config, "text_config", config)
    limits = [
        getattr(model, "context", None),
        getattr(config, "max_position_embeddings", None),
        getattr(config, "max_seq_len", None),  # MPT's
        getattr(tokenizer, "model_max_length", None),
    ]
    return (limit for limit in limits if isinstance(limit, int) and limit > 0)


def _windows(tokenizer: Any, text: str, length: int) -> tuple[list[Tensor], str]:
    """The whole text's token ids, and a note on them."""
    if hasattr(tokenizer, "model_max_length"):
        windows = loading.token_windows(tokenizer, text, length)
    else:
        windows = list(torch.as_tensor(tokenizer(text)).reshape(1, -1).split(length, 1))
    if (count := sum(window.numel() for window in windows)) < MIN_TOKENS:
        raise ValueError(
            f"the text is too short to measure: {text[:80]!r} makes {count} tokens, and "
            f"it must make at least {MIN_TOKENS}"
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


def _tasks(
    model: nn.Module, tokenizer: Any, windows: list[Tensor], seed: int
) -> list[tuple[str, Sequence[Any]]]:
    """The measures that the model may have been trained for, each with its batches."""
    generates = getattr(model, "can_generate", lambda: False)()
    if not has_encoder(model):
        causal = generates or isinstance(uncompiled(model), TinyTransformer)
        return [(NEXT_TOKEN if causal else CHANGE, windows)]
    if not generates or not loading.has_sentinels(tokenizer):
        return [(CHANGE, [{"input_ids": w, "decoder_input_ids": w} for w in windows])]
    spans = [loading.hide_spans(ids, tokenizer, seed) for ids in windows]
    return [(SPANS, spans), (CONTINUATION, [*map(loading.second_half, windows)])]


def _reached(
    model: nn.Module, sites: list[Site], batches: Any, note: str
) -> list[Site]:
    """Run the first batch, or every one of the reader's own, and see what they reach."""
    ran: set[nn.Module] = set()
    try:
        with observing(model), ExitStack() as hooks:
            for module in {site.module for site in sites}:
                hook = module.register_forward_pre_hook(lambda part, _: ran.add(part))
                hooks.enter_context(hook)
            for batch in batches:
                Feed(model, batch).run()
                if len(ran) == len(sites) or isinstance(batch, Tensor):
                    break
    except Exception as error:
        raise ValueError(
            f"{type(model).__name__} does not run on {note}: {error}. Pass inputs= "
            f"with a batch that it takes, or a smaller context=."
        ) from error
    if not ran:
        raise ValueError(f"none of the model's FFNs runs on {note}. Pass inputs=.")
    return [site for site in sites if site.module in ran]


def _looks_ahead(model: nn.Module, ids: Tensor) -> bool:
    """Whether a token's logits depend on the next, which makes guessing it no task."""
    ids = ids[:, :8]
    other = torch.cat([ids[:, :-1], (ids[:, -1:] - 1).abs()], dim=1)
    with observing(model):
        a, b = (_result(Feed(model, each).run())[:, :-1] for each in [ids, other])
    exact = all(p.dtype.itemsize > 2 for p in model.parameters())
    return not same(a, b, 1e-3 if exact else 0.05)


def _failure(subject: Subject) -> str:
    """What is wrong with the model's loss on the first few windows, if anything."""
    if subject.measure == CHANGE:
        return ""
    with observing(subject.model):
        logits = _result(Feed(subject.model, subject.batches[0]).run())
    loss = replace(subject, batches=subject.batches[:4]).cost()
    if loss < 0.9 * (blind := math.log(logits.shape[-1])):
        return ""
    return (
        f"Its {subject.measure.removesuffix(' (nats)')} is {loss:.1f}, and a blind guess "
        f"gets {blind:.1f}: it cannot do that task on this text, so that loss shows nothing"
    )


class _Vectors(Sequence[Tensor]):
    """A text as one random vector for each character, made a window at a time."""

    def __init__(self, model: nn.Module, site: Site, text: str, length: int) -> None:
        if any(isinstance(module, nn.Embedding) for module in model.modules()):
            raise ValueError(
                f"{type(model).__name__} reads token ids, so pass tokenizer=, a "
                f"function from text to ids"
            )
        self.places = {character: n for n, character in enumerate(sorted(set(text)))}
        generator = torch.Generator().manual_seed(0)
        table = torch.randn(len(self.places), site.d_model, generator=generator)
        self.table, self.text = table.to(site.parameters[0].dtype), text
        self.starts = range(0, len(text), length)
        attention = getattr(site.module, "self_attn", None)
        self.batch_dim = 0 if getattr(attention, "batch_first", True) else 1

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[n] for n in range(len(self))[index]]
        window = self.text[self.starts[index] : self.starts[index] + self.starts.step]
        return self.table[[*map(self.places.get, window)]].unsqueeze(self.batch_dim)
