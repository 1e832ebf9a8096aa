"""Stage 2: a dry run that shows which map feeds which, or which experts are chosen."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ffn_teach.probes.choices import Choices
from ffn_teach.probes.find.candidates import Pairs
from ffn_teach.probes.find.dry_run import attempt, cpu_copy, noise, same, try_run
from ffn_teach.probes.parts import (
    Linears,
    features_last,
    shape_of,
    stated_shape,
    wrapped_map,
)
from ffn_teach.probes.site import Mixture, child_of
from ffn_teach.probes.state import tensors_in

BOOKKEEPING = vars(nn.Module()).keys()  # the attributes that every module has
PLAIN = bool, int, float, str, type(None)


class Tracer:
    """Makes each trace once for all the modules that are built alike."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, trace: Callable, *args: Any) -> Any:
        if key not in self.known:
            self.known[key] = trace(*args)
        return self.known[key]

    def is_map(self, module: nn.Module) -> bool:
        """Whether it is a linear map, or one with an adapter such as LoRA around it."""
        return bool(stated_shape(module)) or self._once(module, self._wraps, module)

    def _wraps(self, module: nn.Module) -> bool:
        holds_map = any(map(self.is_map, module.children()))
        inner = wrapped_map(module) if holds_map else None
        return bool(inner and self._once(_outline(module), _passes_on, module, inner))

    def maps_in(self, module: nn.Module, prefix: str = "") -> Linears:
        found: Linears = {}
        for key, child in module.named_children():
            if self.is_map(child):
                found[prefix + key] = child
            else:
                found |= self.maps_in(child, f"{prefix}{key}.")
        return found

    def wiring(self, module: nn.Module, maps: Linears, pairs: Pairs) -> "Wiring":
        """The module's input has the width of some map's. A wrong one fails at once."""
        outline, every = _outline(module), self.maps_in(module)
        widths = sorted({shape_of(linear)[1] for linear in maps.values()})
        for width in [*widths, shape_of(maps[pairs[0][0]])[1]]:
            wiring = self._once((outline, width), Wiring, module, every, width)
            if wiring.sources.keys() & {"", *(down for _, down in pairs)}:
                break
        return wiring

    def pick(self, module: nn.Module, mixture: Mixture) -> "Pick | None":
        key = _outline(module, but=""), mixture.router, mixture.path, mixture.stacks
        return self._once(key, _trace_router, module, self.maps_in(module), mixture)


def _outline(module: nn.Module, but: str = "layer_idx") -> tuple:
    """All that a trace depends on: classes, shapes and settings, but no weights.

    Attention and Mamba differ in ``layer_idx``, which is only their place in a cache.
    """

    def described(value: object) -> object:
        if isinstance(value, nn.Module):  # one that is no child, such as a kernel
            return type(value)
        if isinstance(value, dict):
            return described([*value.items()])
        if isinstance(value, list | tuple):
            return tuple(map(described, value))
        return repr(value) if isinstance(value, PLAIN) else id(value)

    tensors = [*module.named_parameters(), *module.named_buffers()]
    outline: list[object] = [(path, each.shape, each.dtype) for path, each in tensors]
    for path, part in module.named_modules():
        names = sorted(vars(part).keys() - BOOKKEEPING - {but})
        outline += [path, type(part), *((k, described(vars(part)[k])) for k in names)]
    return tuple(outline)


class FakeLinear(nn.Module):
    """Takes a linear map's place: notes its input, and answers with known numbers."""

    def __init__(self, linear: nn.Module, seed: int = 0) -> None:
        super().__init__()
        self.out_features, self.in_features = shape = shape_of(linear)
        # Some code reads a weight's dtype, or multiplies by it without calling us.
        self.weight, self.bias = (0 * noise(seed=0)).expand(shape), None
        self.turn = lambda values: features_last(linear, values)
        self.seed, self.negated = seed, slice(0)  # the tokens whose answer changes
        self.input = self.output = torch.empty(0)

    def forward(self, x: Tensor, *_: Any) -> Tensor:
        tokens = self.turn(x).shape[:-1]
        self.input = self.turn(x).reshape(tokens.numel(), self.in_features).clone()
        self.output = noise(tokens.numel(), self.out_features, seed=self.seed)
        self.output[self.negated] *= -1
        return self.turn(self.output.clone().view(*tokens, self.out_features))


def _passes_on(wrapper: nn.Module, inner: nn.Module) -> bool:
    """Whether a wrapper's output is its map's, perhaps scaled, plus something else."""
    maps = filter(stated_shape, wrapper.modules())
    fakes = {each: FakeLinear(each, seed) for seed, each in enumerate(maps, 1)}
    copy, fake = cpu_copy(wrapper, fakes), fakes[inner]
    x = noise(1, 2, fake.in_features, seed=0)
    before, fake.negated = try_run(copy, x), slice(None)
    after = try_run(copy, x)
    if before is None or after is None or after.shape != (1, 2, fake.out_features):
        return False
    if not len(fake.output):  # it uses the map's weight, as DoRA does
        return inner in wrapper.children()
    moved, answer = (after - before)[0], fake.output
    return bool(moved.any()) and same(moved[0] * answer[1], moved[1] * answer[0], 1e-3)


class Wiring:
    """Which map feeds which in a module, from a copy with fake maps and no norms.

    The copy runs twice. The second time, each fake changes its answer at a token of
    its own, so the tokens that change in a map's input name the maps that feed it.

    Attributes:
        sources: For each map that saw every token, and ``""`` for the output, the maps
            that feed it. There, ``""`` is the input and ``None`` is another token.
        alone: Whether the whole module ran, kept its width, and mixed no tokens.
        uncalled: If it ran to its end, the maps that it never called.
        error: If it did not, what it raised, in brackets.
    """

    def __init__(self, module: nn.Module, maps: Linears, width: int) -> None:
        self.fakes = {k: FakeLinear(m, n) for n, (k, m) in enumerate(maps.items(), 1)}
        copy = cpu_copy(module, {maps[path]: fake for path, fake in self.fakes.items()})
        owners = {2 * place + 1: path for place, path in enumerate(["", *maps])}
        x = noise(1, 2 * len(owners) + 1, width, seed=0)

        before = self._inputs(copy, x)
        x[:, 1] *= -1
        for token, path in [*owners.items()][1:]:
            self.fakes[path].negated = slice(token, token + 1)
        after = self._inputs(copy, x) if before else {}

        self.sources: dict[str, set[str | None]] = {}
        for path, rows in after.items():
            changed = (rows != before.get(path, 0)).any(dim=1).nonzero()[:, 0]
            self.sources[path] = set(map(owners.get, changed.tolist()))
        mixes = any(map(self.mixes_tokens, self.sources))
        self.alone = len(self.sources) == len(owners) and not mixes
        silent = {path for path, fake in self.fakes.items() if fake.input.ndim < 2}
        self.uncalled = silent if "" in before else set()

    def _inputs(self, copy: nn.Module, x: Tensor) -> dict[str, Tensor]:
        output, error = attempt(copy, x, norms=lambda: False)
        self.error = f" ({type(error).__name__}: {error!s:.200})" if error else ""
        inputs = {path: fake.input for path, fake in self.fakes.items()}
        if output is not None and output.numel() == x.numel():
            inputs[""] = output.reshape(-1, x.shape[-1])
        return {path: rows for path, rows in inputs.items() if len(rows) == x.shape[1]}

    def mixes_tokens(self, path: str) -> bool:
        return None in self.sources.get(path, ())

    def reads_one_token(self, path: str) -> bool:
        return path in self.sources and not self.mixes_tokens(path)

    def goes_round(self, ups: tuple[str, ...], down: str) -> bool:
        """Whether the ups' answers reach the output by a way that misses ``down``."""
        reached = set(ups)
        for _ in self.sources:
            paths = filter(self.reads_one_token, self.sources)
            fed = {path for path in paths if self.sources[path] & reached}
            if "" in fed:
                return True
            reached |= fed - {down}
        return False

    def is_linear(self, ups: tuple[str, ...], down: str) -> bool:
        """Whether ``down`` is given just what one map returned, perhaps scaled."""
        made, given = self.fakes[ups[0]].output, self.fakes[down].input
        if len(ups) > 1 or made.shape != given.shape:
            return False
        likeness = torch.cosine_similarity(made.flatten(), given.flatten(), dim=0)
        return bool(likeness.abs() > 0.9999)


class Pick(NamedTuple):
    """How many experts a router picks for a token, and whether each of them counts."""

    top_k: int
    all_used: bool = True


class _ReachedExperts(Exception):
    """Ends a dry run before stacked experts."""


def _trace_router(module: nn.Module, maps: Linears, mixture: Mixture) -> Pick | None:
    """``None`` if the module does not choose among these experts for each token."""
    count, d_model = module.get_parameter(mixture.router).shape
    real = {child_of(mixture.router), *map(child_of, mixture.stacks)}
    fakes = {
        each: FakeLinear(each) for k, each in maps.items() if child_of(k) not in real
    }
    tokens = 6 if count == 5 else 5  # or tokens and experts could not be told apart
    copy, x = cpu_copy(module, fakes), noise(1, tokens, d_model, seed=0)
    choices, children = Choices(x, count), dict(copy.named_children())
    router = children.get(child_of(mixture.router))

    def stop(_: nn.Module, args: tuple, kwargs: dict) -> None:
        """Stacks are slow to run, and need not be if they are handed the choices."""
        picked, given = choices.experts, tensors_in((args, kwargs))
        sizes = [each.numel() for each in given if each.dtype == torch.long]
        if picked is None or picked.numel() in [tokens, *sizes]:
            raise _ReachedExperts

    with choices.listen(copy, mixture):
        for path in children.keys() & map(child_of, mixture.stacks):
            children[path].register_forward_pre_hook(stop, with_kwargs=True)
        output = try_run(copy, x)
        # A whole block needs more than x, and its router does not.
        if choices.experts is None and mixture.stacks and router and not mixture.alone:
            try_run(router, x[0])

    if choices.experts is None:  # it may route by token id, as DeepSeek-V4 does
        stated = getattr(router, "top_k", None)
        return Pick(stated) if stated and mixture.path else None
    top_k = choices.experts.shape[1]
    # A classifier over a list of blocks also takes an argmax, but returns no tokens.
    if output is None or output.numel() != x.numel():
        return Pick(top_k) if mixture.stacks else None
    # Alter a token's last choice. One that a capacity drops shows nothing, so try each.
    for token, expert in enumerate(choices.experts[:, -1].tolist()):
        _alter_expert(copy, mixture, fakes, expert)
        before, output = output, try_run(copy, x)
        if output is None or (output != before).reshape(-1, d_model)[token].any():
            return Pick(top_k)
    return Pick(top_k, all_used=False)


def _alter_expert(copy: nn.Module, mixture: Mixture, fakes: dict, expert: int) -> None:
    count = len(copy.get_parameter(mixture.router))
    for stack in map(copy.get_parameter, mixture.stacks):
        stack.view(count, -1, stack.shape[-1])[expert, 0] *= -2
    for site in mixture.experts[expert : expert + 1]:
        for part in fakes.keys() & site.module.modules():
            fakes[part].seed += 1
