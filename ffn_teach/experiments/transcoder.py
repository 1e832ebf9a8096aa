"""Can a wider, sparser FFN stand in for a trained one, and is it easier to read?"""

import json
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.experiments.support import small_model
from ffn_teach.experiments.support.rates import tuned
from ffn_teach.lab import TrainSettings, evaluate, seeded, train
from ffn_teach.layers import SparseFFN
from ffn_teach.layers.adaptive import keep_largest

SETTINGS = {
    "model": small_model.MODEL,
    "model_training": small_model.TRAIN | {"steps": 600, "learning_rate": 0.012},
    "windows": 2048,
    "steps": 500,
    "rates": [0.005, 0.01, 0.02],
    "grid": {"width": [1024, 256], "kept": [4, 16]},
    "seeds": small_model.SEEDS,
}
LARGE = {"windows": 16384, "steps": 20000, "rates": [0.002, 0.004, 0.008]}
TOP = 20


@torch.no_grad()
def start(transcoder: SparseFFN, x: Tensor, y: Tensor) -> None:
    """Make each feature a memory of one place. From a random start most never wake."""
    rows = torch.randperm(len(x))[: transcoder.w_1.out_features]
    lengths = x[rows].norm(dim=1, keepdim=True)
    transcoder.w_1.weight.copy_(x[rows] / lengths)
    transcoder.w_1.bias.zero_()
    transcoder.w_2.weight.copy_(((y[rows] - y.mean(dim=0)) / lengths / transcoder.k).T)
    transcoder.w_2.bias.copy_(y.mean(dim=0))


def imitate(
    transcoder: nn.Module, x: Tensor, y: Tensor, steps: int, rate: float
) -> None:
    """Teach the transcoder to give an FFN's outputs ``y`` from its inputs ``x``."""
    optimizer = torch.optim.Adam(transcoder.parameters(), rate, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        rows = torch.randint(len(x), (256,))
        optimizer.zero_grad()
        (transcoder(x[rows]) - y[rows]).square().mean().backward()
        optimizer.step()


def explained(strengths: Tensor, endings: Tensor) -> Tensor:
    """Each ending's correlation with each unit, as (endings, units).

    ``strengths`` is (places, units), and ``endings`` numbers the ending of each place.
    """
    share = endings.bincount()[:, None] / len(endings)
    sums = torch.zeros(len(share), strengths.shape[1]).index_add(0, endings, strengths)
    covariance = sums / len(endings) - share * strengths.mean(dim=0)
    spread = (share * (1 - share)).sqrt() * strengths.std(dim=0, correction=0)
    return covariance / spread.clamp(min=1e-12)


def readability(strengths: Tensor, texts: list[str]) -> dict[str, Any]:
    """Describe each unit on the first half of the places, and test it on the second.

    A description is "the text ends in ...", with one to three characters. Units that
    wake fewer than ``TOP`` times in either half are left out.
    """
    half = len(texts) // 2
    parts = slice(0, half), slice(half, None)
    often = torch.stack([(strengths[part] > 0).sum(dim=0) >= TOP for part in parts])
    (live,) = often.all(dim=0).nonzero(as_tuple=True)
    strengths = strengths[:, live]
    rules: list[str] = []
    fits: list[list[Tensor]] = [[], []]
    for length in [1, 2, 3]:
        ids: dict[str, int] = {}
        endings = torch.tensor([ids.setdefault(t[-length:], len(ids)) for t in texts])
        rules += ids
        for fit, part in zip(fits, parts, strict=True):
            found = explained(strengths[part], endings[part])
            fit.append(nn.functional.pad(found, (0, 0, 0, len(ids) - len(found))))
        if length == 2:
            first, second = (
                endings[part][strengths[part].topk(TOP, dim=0).indices]
                for part in parts
            )
            top = (second == first.mode(dim=0).values).float().mean(dim=0)
    best = torch.cat(fits[0]).argmax(dim=0, keepdim=True)
    whole = torch.cat(fits[1]).gather(0, best)[0].clamp(min=0).square()
    return {
        "live": live,
        "top": top,
        "whole": whole,
        "rule": [rules[n] for n in best[0]],
    }


@cache
def _subject(recipe: str, device: str, seed: int) -> tuple[Any, Any, Tensor]:
    """The task, a trained model, and what its first FFN is given on training text."""
    sizes, training, windows = json.loads(recipe)
    task = small_model.text_task(context=sizes.pop("context"))
    model = task.model(seed=seed, **sizes)
    how = TrainSettings(**training, seed=seed)
    train(model, task, how, device=device, progress=False)
    tokens, _ = task.batch("train", windows, torch.Generator().manual_seed(seed))
    return task, model.requires_grad_(False), _inputs(model, tokens.to(device))


def _inputs(model: Any, tokens: Tensor) -> Tensor:
    seen: list[Tensor] = []
    ffn = model.blocks[0].feed_forward.ffn
    with ffn.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        for batch in tokens.split(128):
            model(batch)
    return torch.cat(seen).flatten(0, 1)


@cache  # the tuning runs serve every seed
def _fitted(
    recipe: str, device: str, width: int, kept: int, steps: int, rate: float, seed: int
) -> tuple[SparseFFN, float]:
    """A transcoder, and the share of the FFN's variance that it misses on new text."""
    task, model, x = _subject(recipe, device, seed)
    ffn = model.blocks[0].feed_forward.ffn
    with seeded(seed + 1):  # not the seed that drew the model's own initial weights
        transcoder = SparseFFN(x.shape[1], width, 1 - kept / width).to(device)
        centre, y = x.mean(dim=0), ffn(x)
        start(transcoder, x - centre, y)
        imitate(transcoder, x - centre, y, steps, rate)
    transcoder.requires_grad_(False)
    transcoder.w_1.bias.sub_(transcoder.w_1.weight @ centre)  # now it takes x itself
    x = _inputs(model, small_model.sample(model, task, 256)[0])
    missed = (transcoder(x) - ffn(x)).square().mean() / ffn(x).var(dim=0).mean()
    return transcoder, missed.item()


def _examples(strengths: Tensor, texts: list[str], scores: dict[str, Any]) -> list:
    """Units drawn at random, each with its strongest places and some drawn at random."""
    examples = []
    for n in torch.randperm(len(scores["live"]))[:8].tolist():
        column = strengths[:, scores["live"][n]]
        awake = column.nonzero()[:, 0]
        places = torch.cat(
            [column.topk(4).indices, awake[torch.randperm(len(awake))[:6]]]
        )
        examples.append(
            {key: scores[key][n].item() for key in ["live", "whole"]}
            | {"rule": scores["rule"][n]}
            | {"places": [(texts[at][-14:], column[at].item()) for at in places]}
        )
    return examples


def run(
    settings: dict[str, Any], device: str, width: int, kept: int, seed: int
) -> dict:
    recipe = json.dumps([settings[k] for k in ["model", "model_training", "windows"]])
    case = recipe, device, width, kept, settings["steps"]
    tuning = tuned(lambda *how: _fitted(*case, *how)[1], settings["rates"])
    transcoder, missed = _fitted(*case, tuning["learning_rate"], seed)
    started, _ = _fitted(recipe, device, width, kept, 0, 0.0, seed)
    task, model, seen = _subject(recipe, device, seed)
    ffn = model.blocks[0].feed_forward.ffn
    usual = ffn(seen).mean(dim=0)

    def loss_with(stand_in: Any) -> float:
        with ffn.register_forward_hook(lambda _, args, __: stand_in(args[0])):
            return evaluate(model, task, examples=256)

    def cut(x: Tensor) -> Tensor:
        return ffn.w_2(keep_largest(ffn.w_1(x).relu(), kept))

    text = task.splits["validation"]
    windows = text[: len(text) // task.context * task.context].view(-1, task.context)
    texts = [row[: n + 1] for row in map(task.decode, windows) for n in range(len(row))]
    x = _inputs(model, windows.to(device))
    units = ffn.w_1(x).relu().cpu()
    with seeded(seed):
        untrained = torch.randn(x.shape[1], width).to(device)
    kinds = {
        "units": units,
        # Three controls, as sparse as the features: sparsity alone may help the score.
        "peaks": keep_largest(units.T, len(units) * kept // width).T,
        "random": keep_largest(((x - x.mean(dim=0)) @ untrained).relu(), kept).cpu(),
        "started": keep_largest(started.w_1(x).relu(), kept).cpu(),
        "features": keep_largest(transcoder.w_1(x).relu(), kept).cpu(),
    }
    result = {
        "text_sha256": task.sha256,
        **tuning,
        "missed": missed,
        "awake_units": (units > 0).sum().item() / len(units),
        "loss": loss_with(ffn.forward),
        "loss_with_transcoder": loss_with(transcoder),
        "loss_at_start": loss_with(started),
        "loss_when_cut": loss_with(cut),
        "loss_with_mean": loss_with(lambda _: usual),
    }
    for kind, strengths in kinds.items():
        scores = readability(strengths, texts)
        result[f"{kind}_live"] = len(scores["live"])
        for key in ["top", "whole"]:
            result[f"{kind}_{key}"] = scores[key].mean().item()
        if seed == 0 and kind in ["units", "features"]:
            with seeded(seed):
                result[f"{kind}_examples"] = _examples(strengths, texts, scores)
    return result
