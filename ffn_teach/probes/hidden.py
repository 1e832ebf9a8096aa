"""Handing a probe what each FFN saw, one batch at a time and without padding."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach.probes.batches import Batches, Feed, Texts, feeds, texts_at
from ffn_teach.probes.choices import Choices
from ffn_teach.probes.find import sites_of
from ffn_teach.probes.hooks import hook_experts, watch_dense
from ffn_teach.probes.site import Site, first_few, title
from ffn_teach.probes.state import during, observing


class Seen(NamedTuple):
    """One call of a site: T real tokens, each with K experts (one, if it is dense)."""

    experts: Tensor  # (T, K)
    weights: Tensor | None  # (T, K)
    hidden: Tensor  # (T, K, d_ff)
    on: Tensor | None  # (T, K, d_ff): the activation's input was above zero
    ran: Tensor  # (T, K): false where the expert was full
    texts: Texts  # where the T tokens are in the batch
    feed: Feed


def watch(
    model: nn.Module,
    batches: Batches,
    sites: Sequence[Site] | None,
    see: Callable[[Site, Seen], None],
    only_routing: bool = False,
) -> list[Site]:
    """Run the batches, and return the sites reached. Any that were named must be."""
    chosen = [s for s in sites_of(model, sites) if s.kind == "moe" or not only_routing]
    missed = dict.fromkeys(chosen)

    def report(site: Site, seen: Seen) -> None:
        if len(seen.experts):
            missed.pop(site, None)
            see(site, seen)

    with observing(model):
        for feed in feeds(model, batches) if chosen else ():
            with ExitStack() as hooks:
                for site in chosen:
                    tell = partial(report, site)
                    hooks.enter_context(_attach(site, feed, tell, not only_routing))
                feed.run()
    problem = f"no real token reached {first_few([*map(title, missed)])}"
    reached = [site for site in chosen if site not in missed]
    if missed and (sites is not None or not reached):
        raise ValueError(f"{problem}. Leave them out of sites." if reached else problem)
    if missed:
        warnings.warn(f"{problem}, so the result leaves them out", stacklevel=3)
    return reached


def _attach(
    site: Site, feed: Feed, see: Callable[[Seen], None], units: bool
) -> AbstractContextManager:
    def see_dense(hidden: Tensor, on: Tensor | None) -> None:
        texts = texts_at(feed.padding, hidden.shape[:-1])
        real = texts.rows[texts.real].to(hidden.device)
        hidden = hidden.reshape(-1, 1, site.d_ff)[real]
        on = None if on is None else on.reshape(-1, 1, site.d_ff)[real]
        only = hidden.new_zeros(len(hidden), 1, dtype=torch.long)
        see(Seen(only, None, hidden, on, only == 0, texts, feed))

    @contextmanager
    def one_call(x: Tensor) -> Iterator[None]:
        choices, runs = Choices(x, site.num_experts), []
        with choices.listen(site.module, site.mixture), ExitStack() as hooks:
            if units:
                hooks.enter_context(hook_experts(site, lambda *run: runs.append(run)))
            yield
        if choices.experts is None:
            raise ValueError(f"{title(site)} picked no experts by topk or argmax")
        texts = texts_at(feed.padding, x.shape[:-1])
        routed = choices.experts[:, 0].cpu() >= 0  # an MoELayer may have its own mask
        texts = texts._replace(real=texts.real & routed[texts.rows])
        real = texts.rows[texts.real].to(x.device)
        if not units and not x.reshape(choices.tokens, -1)[real].isfinite().all():
            raise ValueError(
                f"{title(site)} was given NaN or infinite tokens, for which a router's "
                f"choices mean nothing. probes.diagnose finds where they begin"
            )
        weights = None if choices.weights is None else choices.weights[real]
        experts = choices.experts[real]
        values = _by_token(site, choices, real, experts, runs)
        see(Seen(experts, weights, *values, texts, feed))

    moe = site.kind == "moe"
    return during(site.module, one_call) if moe else watch_dense(site, see_dense)


def _by_token(
    site: Site, choices: Choices, real: Tensor, experts: Tensor, runs: list[tuple]
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Put the experts' hidden values in token order.

    Each model queues an expert's tokens in an order of its own. A token is found in
    the queue by its value, unless the expert was given every token.
    """
    ran = torch.zeros_like(experts, dtype=torch.bool)
    if not runs:
        return ran[..., None], None, ran
    hidden = runs[0][2].new_zeros(*experts.shape, site.d_ff)
    on = torch.zeros_like(hidden, dtype=torch.bool)
    marks = torch.stack([_marks(x.to(runs[0][1].dtype)) for x in choices.inputs])
    for expert, inputs, values, switches in runs:
        token, slot = torch.where(experts == expert)
        if not (len(token) and inputs.numel()):
            continue
        queue, order = _marks(inputs).sort()
        wanted = marks[:, real[token]]
        nearest = torch.searchsorted(queue, wanted).clamp(max=len(queue) - 1)
        found, source = (queue[nearest] == wanted).max(dim=0)
        row = order[nearest.gather(0, source[None])[0]]
        if len(queue) == choices.tokens and not found.all():
            found, row = torch.ones_like(found), real[token]
        elif not (found.any() or torch.isin(queue, marks).any()):
            raise ValueError(f"{title(site)} changes tokens on the way to its experts")
        where, row = (token[found], slot[found]), row[found]
        ran[where], hidden[where] = True, values.reshape(len(queue), -1)[row]
        if switches is not None:
            on[where] = switches.reshape(len(queue), -1)[row]
    ran &= choices.kept.expand(choices.tokens, experts.shape[1])[real]
    known = all(run[3] is not None for run in runs if len(run[1]))
    return hidden * ran[..., None], on if known else None, ran


def _marks(rows: Tensor) -> Tensor:
    """For each row, a whole number that only an equal row is likely to share."""
    bits = rows.reshape(-1, rows.shape[-1]).float().contiguous().view(torch.int32)
    seeded = torch.Generator().manual_seed(0)
    salt = torch.randint(2**40, bits.shape[1:], generator=seeded, device="cpu")
    return (bits * salt.to(bits.device)).sum(dim=-1)
