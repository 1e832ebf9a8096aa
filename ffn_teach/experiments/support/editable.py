"""A pretrained model made ready for surgery, and its loss on each passage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffn_teach.experiments.support.real_model import provenance, tokenised
from ffn_teach.lab import load_pretrained, load_tokenizer, passages
from ffn_teach.probes import extract, find_ffns
from ffn_teach.surgery import replace

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
# In float32, each fits a T4 beside an edited copy of all its FFNs.
LARGE = {
    "grid": {"model": ["openai-community/gpt2-large", "HuggingFaceTB/SmolLM2-360M"]}
}
SHARED = {"passages": 24, "grid": {"model": MODELS}, "seeds": [0]}


class Baseline(NamedTuple):
    """What the unedited model did on one text. Each list has an item for each block."""

    ids: Tensor
    loss: float
    streams: list[Any]  # what the block returned
    sums: list[Tensor]  # each unit's values, summed over the tokens
    squares: list[Tensor]  # and their squares
    peaks: list[Tensor]  # the FFN's largest output at each token
    medians: list[float]  # the median size of its outputs


class EditableModel:
    """A model whose FFNs have been swapped for our own layers, which equal them."""

    def __init__(self, name: str, device: str) -> None:
        self.name, self.device = name, device
        self.model: Any = load_pretrained(name, device).requires_grad_(False)
        self.tokenizer = load_tokenizer(name)
        sites = find_ffns(self.model)
        self.ffns: list[Any] = [extract(site).requires_grad_(False) for site in sites]
        self.blocks: list[Any] = [
            self.model.get_submodule(s.name.rsplit(".", 1)[0]) for s in sites
        ]
        for site, ffn in zip(sites, self.ffns, strict=True):
            replace(self.model, site, ffn)
        self.texts = tokenised(self.tokenizer)
        self._baselines: dict[int, Baseline] = {}

    def measure(self, ids: Tensor) -> Baseline:
        baseline = Baseline(ids.to(self.device), 0.0, [], [], [], [], [])

        def note_ffn(_: nn.Module, hidden: tuple, output: Tensor) -> None:
            baseline.sums.append(hidden[0][0].sum(dim=0))
            baseline.squares.append(hidden[0][0].square().sum(dim=0))
            baseline.peaks.append(output[0].abs().amax(dim=-1))
            baseline.medians.append(output.abs().median().item())

        def note_block(_: nn.Module, __: tuple, output: Any) -> None:
            baseline.streams.append(output)

        with ExitStack() as hooks:
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(note_block))
                hooks.enter_context(block.mlp.w_2.register_forward_hook(note_ffn))
            return baseline._replace(loss=self.loss(baseline).item())

    def baselines(self, numbers: Sequence[int]) -> list[Baseline]:
        """Those of the passages with these numbers. Ask before any edit."""
        for n in set(numbers) - self._baselines.keys():
            self._baselines[n] = self.measure(self.texts[n])
        return [self._baselines[n] for n in numbers]

    def loss(self, baseline: Baseline, first: int = 0) -> Tensor:
        """The next-token loss. Blocks before ``first`` are unedited, so are not rerun."""
        with ExitStack() as undo:
            for block, stream in zip(
                self.blocks[:first], baseline.streams, strict=False
            ):
                block.forward = lambda *_, known=stream, **__: known
                undo.callback(delattr, block, "forward")
            logits = self.model(baseline.ids, use_cache=False).logits
        return F.cross_entropy(logits[0, :-1], baseline.ids[0, 1:])

    def losses(self, baselines: Sequence[Baseline], first: int = 0) -> list[float]:
        with torch.no_grad():
            return [self.loss(baseline, first).item() for baseline in baselines]

    @contextmanager
    def edited(self, layers: Mapping[int, nn.Module]) -> Iterator[None]:
        """With these layers, by block, in place of the FFNs."""
        with ExitStack() as undo:
            for n, layer in layers.items():
                replace(self.model, find_ffns(self.ffns[n])[0], layer)
                undo.callback(replace, self.model, find_ffns(layer)[0], self.ffns[n])
            yield

    def everywhere(self, edit: Callable[[Any], nn.Module]) -> Any:
        """With ``edit(ffn)`` in place of every FFN."""
        return self.edited(dict(enumerate(map(edit, self.ffns))))

    def record(self, baselines: Sequence[Baseline]) -> dict[str, Any]:
        """What every run holds: its sources, and the first passages' unedited losses."""
        return provenance(self.name) | {
            "kinds": [passage.kind for passage in passages()[: len(baselines)]],
            "tokens": [baseline.ids.numel() for baseline in baselines],
            "unedited": [baseline.loss for baseline in baselines],
        }


@lru_cache(1)
def load(name: str, device: str) -> EditableModel:
    """The last model is kept, so that experiments in one process share its baselines."""
    return EditableModel(name, device)
