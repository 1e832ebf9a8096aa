"""A Transformer small enough to train while you watch."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_integer, check_sizes, is_number, require
from ffn_teach.lab.attention import SelfAttention
from ffn_teach.lab.device import seeded
from ffn_teach.layers import FFNSublayer, PositionwiseFeedForward
from ffn_teach.layers.mechanics.building import MakeFFN, make_ffn
from ffn_teach.probes.state import observing

PLAIN_FFN = partial(PositionwiseFeedForward, dropout=0.0)
MOST_LAYERS = 10_000


def ffns_of(model: nn.Module) -> list[nn.Module]:
    """Each block's FFN, in any of the small models."""
    parts = model.named_modules(remove_duplicate=False)
    return [part for name, part in parts if name.endswith("feed_forward.ffn")]


class Unpickled:
    """Holds what a copy keeps and a pickle leaves out, as it may be a lambda."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict) -> "Unpickled":
        return self

    def __reduce__(self) -> tuple:
        return Unpickled, ()


class TinyTransformer(nn.Module):
    """A next-token model that takes any FFN.

    Block ``n`` holds its FFN at ``blocks[n].feed_forward.ffn``.

    Args:
        vocab_size: How many different tokens there are.
        ffn: Builds one block's FFN from ``(d_model, d_ff)``. The default is the
            plain ReLU FFN without dropout.
        d_model: How many numbers describe a token.
        d_ff: The FFN's width; ``4 * d_model`` if not given.
        n_layers: How many blocks of attention and FFN there are, up to 10,000.
        n_heads: How many attention heads a block has.
        context: The longest input, in tokens.
        norm: ``"pre"``, ``"post"`` or ``"none"``, as in :class:`FFNSublayer`.
        residual: Whether the sublayers have residual connections.
        dropout: Dropout on each sublayer's output.
        seed: Draw the initial weights from this seed.
        vocabulary: Each token's character, which :meth:`generate` needs.
            :meth:`TextTask.model` gives it.
    """

    vocabulary: list[str] | None = None
    built_with = Unpickled()

    def __init__(
        self,
        vocab_size: int,
        ffn: MakeFFN = PLAIN_FFN,
        *,
        d_model: int = 64,
        d_ff: int | None = None,
        n_layers: int = 2,
        n_heads: int = 4,
        context: int = 32,
        norm: str = "pre",
        residual: bool = True,
        dropout: float = 0.0,
        seed: int | None = None,
        vocabulary: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        check_sizes(vocab_size=vocab_size, d_model=d_model, context=context)
        check_integer("n_layers", n_layers, 1, MOST_LAYERS)
        width = 4 * d_model if d_ff is None else d_ff
        self.vocab_size, self.context = vocab_size, context
        if vocabulary is not None:
            size, self.vocabulary = len(vocabulary), list(vocabulary)
            require(size == vocab_size, "len(vocabulary)", size, f"{vocab_size}")
        self.built_with = Unpickled(ffn)  # for save_model, to try what it writes
        self.settings: dict[str, Any] = dict(
            d_model=d_model,
            d_ff=width,
            n_layers=n_layers,
            n_heads=n_heads,
            context=context,
            norm=norm,
            residual=residual,
            dropout=dropout,
        )

        def wrap(module: nn.Module) -> FFNSublayer:  # attention is wired the same way
            return FFNSublayer(
                module, d_model, norm=norm, residual=residual, dropout=dropout
            )

        def block() -> nn.Sequential:
            parts: OrderedDict[str, nn.Module] = OrderedDict(
                attention=wrap(SelfAttention(d_model, n_heads)),
                feed_forward=wrap(make_ffn("ffn", ffn, d_model, width)),
            )
            return nn.Sequential(parts)

        with nullcontext() if seed is None else seeded(seed):
            self.token_embedding = nn.Embedding(vocab_size, d_model)
            self.position_embedding = nn.Embedding(context, d_model)
            self.blocks = nn.Sequential(*(block() for _ in range(n_layers)))
            # With Post-LN, the last block has already normalised its output.
            self.final_norm = nn.LayerNorm(d_model) if norm == "pre" else nn.Identity()
            self.head = nn.Linear(d_model, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        """From ``(..., length)`` tokens to ``(..., length, vocab_size)`` logits."""
        length = tokens.shape[-1]
        allowed = f"at most the context, {self.context}"
        require(length <= self.context, "the input's length", length, allowed)
        positions = torch.arange(length, device=tokens.device)
        x = self.token_embedding(tokens) + self.position_embedding(positions)
        return self.head(self.final_norm(self.blocks(x)))

    def generate(
        self,
        prompt: str,
        length: int = 200,
        *,
        temperature: float = 0.7,
        seed: int | None = None,
    ) -> str:
        """The prompt and ``length`` more characters, up to 100,000, drawn one by one.

        The logits are divided by ``temperature``; 0 always takes the likeliest. The
        model sees only the last ``context`` characters.
        """
        check_integer("length", length, 0, 100_000)
        usable = is_number(temperature) and temperature >= 0
        require(usable, "temperature", temperature, "0 or more")
        tokens, device = self._tokens(prompt), self.head.weight.device
        with observing(self), nullcontext() if seed is None else seeded(seed):
            for _ in range(length):
                seen = torch.tensor([tokens[-self.context :]], device=device)
                logits = self(seen)[0, -1].float().cpu()
                # The largest logit after Gumbel noise is a draw from their softmax.
                noise = -torch.empty_like(logits).exponential_().log()
                tokens.append(int((logits + temperature * noise).argmax()))
        return "".join(self.characters()[token] for token in tokens)

    def characters(self) -> list[str]:
        """The vocabulary, or an error that says how to give the model one."""
        if self.vocabulary is None:
            raise ValueError(
                "this model does not know its characters: build it with task.model(), "
                "or set model.vocabulary = task.vocabulary"
            )
        return self.vocabulary

    def _tokens(self, prompt: str) -> list[int]:
        require(isinstance(prompt, str), "prompt", type(prompt), "a string")
        require(bool(prompt), "prompt", prompt, "at least one character")
        characters = self.characters()
        unknown = sorted(set(prompt) - set(characters))
        if unknown:
            raise ValueError(
                f"the prompt has characters that the model never saw: {unknown[:10]}"
            )
        return [characters.index(each) for each in prompt]
