"""Any model and any text, made ready for the probes."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach._checks import check_integer, check_options, require
from ffn_teach.lab.device import pick_device
from ffn_teach.lab.pretrained import windows
from ffn_teach.lab.pretrained.loading import load_pretrained, load_tokenizer
from ffn_teach.lab.text import given_text, names_a_file
from ffn_teach.lab.transformer import TinyTransformer
from ffn_teach.probes import Site, find_ffns, keep_top_k
from ffn_teach.probes.batches import Batches, Feed, feeds, has_encoder, uncompiled
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.find.dry_run import noise, same
from ffn_teach.probes.site import is_current
from ffn_teach.probes.state import first_tensor, observing

NEXT_TOKEN = "next-token loss (nats)"
SPANS = "loss on hidden spans (nats)"
CHANGE = "relative change in the output"


@dataclass(frozen=True)
class Subject:
    """A model with batches to run it on. :func:`load_subject` makes one.

    Attributes:
        model: The model.
        sites: Its FFNs that the batches reach. A text misses a vision tower's. After
            an edit the probes refuse them, and :meth:`top_k_cost` finds the new ones.
        batches: The whole text, in windows that fit the model's context.
        measure: What :meth:`cost` measures, in words: a loss on a task that the model
            was trained for if one is known, or else how far its output moves.
        note: What was read, how it became the batches, and what was left out.
        caveat: Empty, unless the loss shows that the model cannot do its task. Then
            a change in the loss means nothing: use :meth:`by_output`.
        tokenizer: What turned the text into tokens, if anything did.
        naming: What was passed to :func:`~ffn_teach.probes.find_ffns`.
    """

    model: nn.Module = field(repr=False)
    sites: list[Site] = field(repr=False)
    batches: Sequence[Any] = field(repr=False)
    measure: str
    note: str
    caveat: str = ""
    tokenizer: Any = field(default=None, repr=False)
    naming: dict[str, Any] = field(default_factory=dict, repr=False)

    def cost(self, change: Callable[[], AbstractContextManager] = nullcontext) -> float:
        """The measure over all batches, with the model inside ``with change():``."""
        if self.caveat:
            warnings.warn(self.caveat, stacklevel=2)
        if self.measure == CHANGE and not all(map(is_current, self.sites)):
            raise ValueError(
                "the model's FFNs have been edited, so there is no earlier output to "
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
        sites = self.sites
        if not all(map(is_current, sites)):
            found = find_ffns(self.model, **self.naming)
            sites = _reached(self.model, found, self.batches, self.note)
        current = replace(self, sites=sites)
        return current.cost(lambda: keep_top_k(self.model, share=share, sites=sites))

    def split(self) -> tuple["Subject", "Subject"]:
        """The two halves of the text: one to choose an edit on, and one to score it."""
        half = len(self.batches) // 2
        if not half:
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
        got = _result(self.model, output)
        if self.measure == SPANS:
            asked = feed.named["labels"].numel()
            return output.loss.item() * asked, asked
        if self.measure == NEXT_TOKEN:
            ids = feed.args[0][0, 1:].to(got.device)
            return F.cross_entropy(got[0, :-1], ids, reduction="sum").item(), len(ids)
        whole, real = feed.run_for_mask(self.sites[-1])
        before = _result(self.model, whole)
        if real is not None and real.shape == got.shape[:-1]:
            got, before = got[real], before[real]
        return (got - before).norm().item() ** 2, before.norm().item() ** 2


def _result(model: nn.Module, output: Any) -> Tensor:
    """The logits, or else the output's first tensor. Some models ban a token with -inf."""
    result = first_tensor(getattr(output, "logits", output))
    if result is None:
        raise ValueError("the model returned no tensor")
    if result.isnan().any() or result.isposinf().any():
        halved = any(each.dtype == torch.float16 for each in model.parameters())
        raise ValueError(
            "the model overflows in float16, so its output is not finite. Load it with "
            "dtype=torch.bfloat16 or dtype=torch.float32."
            if halved
            else "the model's output is not finite: look for NaN in its weights and inputs"
        )
    return result.float()


def load_subject(
    model: str | os.PathLike[str] | nn.Module,
    text: str | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
    inputs: Batches | None = None,
    context: int = 512,
    seed: int = 0,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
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
            as Flan-T5, is measured by its output instead.
        device: Where a model given by name goes, as in :func:`load_pretrained`. A
            module stays where it is.
        dtype: Its dtype, likewise. A model that overflows in it is refused.
        naming: Passed to :func:`~ffn_teach.probes.find_ffns`, for an unusual model.
    """
    check_options(naming, load_subject, find_ffns)
    check_integer("context", context, 4)
    require(text is None or inputs is None, "text", "a text", "None if inputs is given")
    words = given_text(text) if inputs is None else ""  # fail before any download
    model = _module(model, device, dtype)
    sites = sites_of(model, find_ffns(model, **naming))
    source = getattr(getattr(model, "config", None), "name_or_path", "")
    if tokenizer is None and source and inputs is None:
        tokenizer = load_tokenizer(source)
    length = windows.longest_window(model, tokenizer, context)

    measure = CHANGE
    if inputs is not None:
        batches = [feed.batch for feed in feeds(model, inputs)]
        note = "your own batches"
        require(bool(batches), "inputs", inputs, "at least one batch")
    elif tokenizer is None:
        batches = _vectors(model, sites[0], length)
        note = f"{2 * length} random vectors, as the module cannot read a text"
    else:
        ids, note = windows.windows_of(tokenizer, words, length)
        measure, batches = _task(model, tokenizer, ids, seed)
        if text is None:
            note += ", from the book's reference text"
        elif names_a_file(text):
            note += f", from the file {text}"
        else:
            note += f", from the text that begins {words[:30]!r}"
    reached = _reached(model, sites, batches, note)
    missed = [site.name for site in sites if site not in reached]
    if missed:
        note += f". That leaves out {len(missed)} of its FFNs, such as {missed[0]}"
    subject = Subject(model, reached, batches, measure, note, "", tokenizer, naming)
    return _checked(subject)


def _module(model: Any, device: Any, dtype: torch.dtype | None) -> nn.Module:
    if isinstance(model, str | os.PathLike):
        return load_pretrained(model, device, dtype)
    allowed = "a name, a folder or a module"
    require(isinstance(model, nn.Module), "model", model, allowed)
    places = {weight.device.type for weight in model.parameters()}
    dtypes = {weight.dtype for weight in model.parameters()}
    allowed = "None or the module's own, {}: change that with model.to()"
    there = device is None or pick_device(device).type in places
    require(there, "device", device, allowed.format(places))
    require(dtype is None or dtype in dtypes, "dtype", dtype, allowed.format(dtypes))
    return model


def _vectors(model: nn.Module, site: Site, length: int) -> list[Any]:
    """Two windows for a module that takes vectors, such as a single block."""
    if any(isinstance(module, nn.Embedding) for module in model.modules()):
        raise ValueError(
            f"{type(model).__name__} reads token ids, so pass tokenizer=, a function "
            f"from text to ids"
        )
    attention = getattr(site.module, "self_attn", None)
    shape = (1, length) if getattr(attention, "batch_first", True) else (length, 1)
    return list(noise(2, *shape, site.d_model, seed=0).to(site.parameters[0].dtype))


def _task(
    model: nn.Module, tokenizer: Any, ids: list[Tensor], seed: int
) -> tuple[str, list[Any]]:
    """The measure that suits this kind of model, with its batches."""
    generates = getattr(model, "can_generate", lambda: False)()
    if not has_encoder(model):
        causal = generates or isinstance(uncompiled(model), TinyTransformer)
        return NEXT_TOKEN if causal else CHANGE, ids
    if generates and windows.has_sentinels(tokenizer):
        return SPANS, [windows.hide_spans(each, tokenizer, seed) for each in ids]
    return CHANGE, [{"input_ids": each, "decoder_input_ids": each} for each in ids]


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
    except Exception as error:  # a model may refuse a batch in any way
        raise ValueError(
            f"{type(model).__name__} does not run on {note}: {error}. Pass inputs= "
            f"with a batch that it takes, or a smaller context=."
        ) from error
    if not ran:
        raise ValueError(f"none of the model's FFNs runs on {note}. Pass inputs=.")
    return [site for site in sites if site.module in ran]


def _checked(subject: Subject) -> Subject:
    """Run the model, to see that its output is finite and that it can do its task."""
    model, first = subject.model, subject.batches[0]

    def output(batch: Any) -> Tensor:
        with observing(model):
            return _result(model, Feed(model, batch).run())

    blind = math.log(output(first).shape[-1])
    if subject.measure == CHANGE:
        return subject
    if subject.measure == NEXT_TOKEN:  # which is no task for a model that can see it
        ids = first[:, :8]
        other = torch.cat([ids[:, :-1], (ids[:, -1:] - 1).abs()], dim=1)
        exact = all(each.dtype.itemsize > 2 for each in model.parameters())
        one, two = output(ids)[:, :-1], output(other)[:, :-1]
        if not same(one, two, 1e-3 if exact else 0.05):
            return subject.by_output()
    loss = replace(subject, batches=subject.batches[:4]).cost()
    if loss < 0.9 * blind:
        return subject
    failure = (
        f"Its {subject.measure.removesuffix(' (nats)')} is {loss:.1f}, and a blind guess "
        f"gets {blind:.1f}: it cannot do that task on this text, so that loss shows nothing"
    )
    if subject.measure == NEXT_TOKEN:
        return replace(subject, caveat=failure)
    return replace(subject.by_output(), note=f"{subject.note}. {failure}")
