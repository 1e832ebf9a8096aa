"""One hidden unit as a memory: what wakes it, and what it writes."""

import heapq
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_integer, check_sizes
from ffn_teach.layers.mechanics.padding import UNTURNED
from ffn_teach.probes.batches import Batches, Feed, has_encoder
from ffn_teach.probes.find import find_ffns
from ffn_teach.probes.find.dry_run import try_run
from ffn_teach.probes.find.rebuilding import extract
from ffn_teach.probes.hidden import Seen, watch
from ffn_teach.probes.hooks import edit_dense
from ffn_teach.probes.parts import norms_in
from ffn_teach.probes.site import Site, check_current
from ffn_teach.probes.state import first_tensor, observing


class Context(NamedTuple):
    """A unit's value at a token. ``tokens`` are the ids that lead up to it, and it."""

    value: float
    tokens: list[int]


def top_contexts(
    model: nn.Module,
    site: Site,
    unit: int,
    batches: Batches,
    *,
    n: int = 10,
    window: int = 8,
    expert: int | None = None,
) -> list[Context]:
    """The ``n`` places where a unit is largest, each with up to ``window`` tokens.

    In an MoE, give the number of the ``expert`` that the unit belongs to.
    """
    _check_unit(model, site, unit, expert)
    check_sizes(n=n, window=window)
    best: list[Context] = []
    last_feed = None

    def keep(_: Site, seen: Seen) -> None:
        nonlocal last_feed
        ids, real = _token_ids(site, seen), seen.texts.real
        if seen.feed is last_feed or real.numel() != ids.numel():
            raise ValueError(f"{site.name} does not run once for each input token")
        last_feed, real = seen.feed, real.reshape(ids.shape)
        mine = seen.ran & (seen.experts == (expert or 0))
        values, rows = seen.hidden[..., unit][mine].topk(min(n, int(mine.sum())))
        places = real.nonzero()[mine.nonzero()[rows, 0].cpu()]
        for value, (text, last) in zip(values.tolist(), places.tolist(), strict=True):
            before = ids[text, : last + 1][real[text, : last + 1]]
            best.append(Context(value, before[-window:].tolist()))
        best[:] = heapq.nlargest(n, best)

    watch(model, batches, [site], keep)
    if not best:
        raise ValueError(f"no real token reached that unit of {site.name}")
    return best


def written_tokens(
    model: nn.Module, site: Site, unit: int, *, n: int = 10, expert: int | None = None
) -> list[tuple[int, float]]:
    """The ``n`` token ids whose logits a unit's value raises most, with the amounts.

    This is the direct effect: the unit's column of ``w_2``, times the gain of any norm
    on the FFN's output, times the output head. Later layers and the final norm are
    left out. In an MoE, give the unit's ``expert``; :func:`extract` must take the site.
    """
    _check_unit(model, site, unit, expert)
    check_sizes(n=n)
    if has_encoder(model) and "decoder" not in site.name.split("."):
        raise ValueError(f"{site.name} is in the encoder, so it writes to no logits")
    find_head: Any = getattr(model, "get_output_embeddings", None)
    named = getattr(model, "lm_head", getattr(model, "head", None))
    head = find_head() if find_head else named
    if not isinstance(head, nn.Linear) or head.in_features != site.d_model:
        raise ValueError(
            f"{type(model).__name__} has no output head for the FFN: an nn.Linear of "
            f"{site.d_model} inputs, called lm_head or head"
        )
    ffn = site
    if site.kind == "moe":
        (ffn,) = find_ffns(extract(site).get_submodule(f"experts.{expert}"))
    with observing(model):
        value = _value(ffn, unit)
        norm = _norm_after(model, site)
        if norm is not None:
            size = value.square().mean().sqrt().clamp(min=1e-30)
            scaled, shift = norm(torch.stack([value / size, 0 * value]))
            value = size * (scaled - shift)
        scores = head.weight.float() @ value.to(head.weight.device).float()
    values, tokens = scores.topk(min(n, len(scores)))
    return list(zip(tokens.tolist(), values.tolist(), strict=True))


def _value(site: Site, unit: int) -> Tensor:
    """What the FFN gives for the unit alone, less what it gives for nothing."""
    hidden = next(site.down.parameters()).new_zeros(1, 2, site.d_ff)
    hidden[0, 0, unit] = 1
    output = None
    if site.maps.alone and not norms_in(site.module):  # it may scale its output
        with edit_dense(site, lambda given: hidden.view(given.shape)):
            output = try_run(site.module, hidden.new_zeros(1, 2, site.d_model))
    if output is None:
        output = site.down.forward(hidden)
    return output[0, 0] - output[0, 1]


def _norm_after(model: nn.Module, site: Site) -> nn.Module | None:
    """The norm that is given the FFN's very output, with no residual added, if any."""
    last = site.module if site.kind == "moe" else site.down
    outputs: list[Tensor] = []
    found: list[nn.Module] = []

    def before(norm: nn.Module, args: tuple) -> None:
        if outputs and args and args[0].data_ptr() == outputs[0].data_ptr():
            found.extend([norm] if args[0].equal(outputs[1]) else [])

    def after(_: nn.Module, __: tuple, output: Any) -> None:
        y: Any = first_tensor(output)
        outputs[:] = y, y.clone()  # a residual may be added in place

    ids = torch.ones(1, 1, dtype=torch.long)
    batch = {"input_ids": ids, "decoder_input_ids": ids} if has_encoder(model) else ids
    with last.register_forward_hook(after), ExitStack() as hooks:
        for norm in norms_in(model):
            hooks.enter_context(norm.register_forward_pre_hook(before))
        Feed(model, batch).run()
    return found[0] if found else None


def _check_unit(model: nn.Module, site: Site, unit: int, expert: int | None) -> None:
    check_current(site, model)
    check_integer("unit", unit, 0, site.d_ff - 1)
    if expert is not None or site.kind == "moe":
        check_integer("expert", expert, 0, site.num_experts - 1)


def _token_ids(site: Site, seen: Seen) -> Tensor:
    """The batch's ids as ``(batch, length)``."""
    feed, (_, real, turned) = seen.feed, seen.texts
    decodes = has_encoder(feed.model) and "decoder" in site.name.split(".")
    key = "decoder_input_ids" if decodes else "input_ids"
    ids = feed.named.get(key, None if decodes else next(iter(feed.named.values())))
    if not isinstance(ids, Tensor) or ids.is_floating_point():
        raise ValueError(f"top_contexts needs token ids in the batch, as {key}")
    ids = ids.reshape(-1, ids.shape[-1]).cpu()
    # If a layer has the length first, the model may have turned its tokens on the way.
    square = len(ids) == ids.shape[1] > 1
    if square and turned is not False and not hasattr(feed.model, "config"):
        raise ValueError(UNTURNED)
    if not ids.T.shape == real.shape != ids.shape:
        return ids
    if not (turned or any("mask" in name for name in feed.named)):
        raise ValueError(
            f"either the ids or the tokens at {site.name} have the length first. To say "
            f"which, add an attention_mask of shape (batch, length) to the batch."
        )
    return ids.T
