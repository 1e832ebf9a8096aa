"""Telling a module's linear maps and norms by their look, without running it."""

from torch import Tensor, nn

Linears = dict[str, nn.Module]  # by their paths


def stated_shape(module: nn.Module) -> tuple[int, ...]:
    """(outputs, inputs) of anything that presents itself as a linear map, or ()."""
    if isinstance(module, nn.Conv1d) and module.kernel_size == (1,):
        return module.out_channels, module.in_channels
    names = ["nf", "nx"] if hasattr(module, "nx") else ["out_features", "in_features"]
    shape = [getattr(module, name, None) for name in names]  # nx is GPT-2's
    sizes = tuple(size for size in shape if isinstance(size, int))
    return sizes if len(sizes) == 2 else ()


def wrapped_map(module: nn.Module) -> nn.Module | None:
    """The map that a module may be adapting: all its other matrices are thinner."""
    matrices = [t for t in [*module.parameters(), *module.buffers()] if t.ndim > 1]
    ranks = sorted(min(matrix.shape[-2:]) for matrix in matrices)
    if len(ranks) < 2 or ranks[-1] == ranks[-2]:
        return None
    maps = filter(stated_shape, module.modules())
    return next((each for each in maps if min(stated_shape(each)) == ranks[-1]), None)


def shape_of(linear: nn.Module) -> tuple[int, ...]:
    """(outputs, inputs) of a linear map, which may be in a wrapper."""
    return stated_shape(linear) or stated_shape(wrapped_map(linear) or linear)


def features_last(linear: nn.Module, values: Tensor) -> Tensor:
    """A convolution has its features before the length. Twice undoes this."""
    return values.mT if isinstance(linear, nn.Conv1d) else values


def norms_in(module: nn.Module) -> list[nn.Module]:
    named = (m for m in module.modules() if "norm" in type(m).__name__.lower())
    return [m for m in named if all(p.ndim < 2 for p in m.parameters())]
