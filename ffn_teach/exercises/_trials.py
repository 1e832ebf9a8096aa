"""Putting an answer through its inputs, and noting all that it does with them."""

import copy
import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

Trial = Callable[[Any], Any]


class MistakeError(Exception):
    """Raised by a trial that can name the mistake itself."""


@dataclass
class Step:
    """One call of an answer."""

    names: list[str]  # of the arguments, as the reader wrote them
    given: str  # the arguments, in words
    returned: Any = None
    changed: set[int] = field(default_factory=set)  # places among the arguments
    # The rest is noted only for the cases of `on`.
    is_case: bool = False
    seen: Any = None
    error: Exception | None = None
    gradients: dict[int | str, Tensor] = field(default_factory=dict)


STEPS: ContextVar[list[Step]] = ContextVar("steps")


def call(answer: Any, *args: Any) -> Any:
    """Call an answer. It may change only the arguments that the solution changes."""
    return _call(answer, args, _new_step(answer, args))


def on(cases: Callable[[], Iterable[tuple]], view: Callable | None = None) -> Trial:
    """The trial that calls an answer with each tuple of arguments.

    Gradients are compared too, for each tensor among them that requires one. Where
    many results are right, ``view(result, *arguments)`` returns what they have in
    common, or raises ``MistakeError``. Put the plainest case first.
    """

    def trial(answer: Any) -> list:
        steps = []
        for args in list(cases()):  # all drawn first: the answer may draw numbers too
            step = _new_step(answer, args)
            steps.append(step)
            step.is_case = True
            learnt = _learnt(answer, args)
            try:
                result = _call(answer, args, step)
                step.seen = view(result, *args) if view else result
                step.gradients = _gradients(step.seen, learnt)
            except (MistakeError, NotImplementedError):
                raise
            except Exception as error:  # the other cases may still name the mistake
                step.error = error
        for step in steps:
            if step.error is not None:
                raise step.error
        return [step.seen for step in steps]

    return trial


def normal(*shapes: int | tuple[int, ...], learnt: bool = False) -> tuple[Tensor, ...]:
    """A random tensor of each shape. If ``learnt``, gradients are compared for them."""
    return tuple(torch.randn(shape, requires_grad=learnt) for shape in shapes)


def whole(result: Any, *_: Any) -> Any:
    """The view of a size, which torch takes only as an integer."""
    if isinstance(result, float) or getattr(result, "is_floating_point", bool)():
        raise MistakeError(
            f"Return an int: torch takes no float, such as {result}, for a size."
        )
    return result


def as_layer(*matrices: str, bias: bool) -> Trial:
    """The trial for a layer with these ``nn.Linear`` attributes, and ``w_2``."""

    def at_size(answer: Any, d_model: int, d_ff: int) -> list:
        built = isinstance(answer, nn.Module)
        made: list[str] = []  # every parameter, even one that the layer does not keep
        with register_module_parameter_registration_hook(
            lambda _, name, __: made.append(name)
        ):
            layer = copy.deepcopy(answer) if built else answer(d_model, d_ff)
        if not isinstance(layer, nn.Module):
            raise MistakeError("This exercise asks for a subclass of nn.Module.")
        if not made and not list(layer.parameters()):
            with suppress(AttributeError, NameError):  # raises if it is still blank
                call(layer, torch.zeros(1, d_model))
        names = [*matrices, "w_2"]
        for name in names:
            linear = getattr(layer, name, None)
            if not isinstance(linear, nn.Linear):
                raise MistakeError(
                    f"The layer needs an nn.Linear called {name}. In __init__, assign "
                    f"it to self.{name}: a module keeps only what is assigned to self."
                )
            if (linear.bias is not None) != bias:
                raise MistakeError(f"{name} should have {'a' if bias else 'no'} bias.")
            if not all(each.requires_grad for each in linear.parameters()):
                raise MistakeError(f"{name} is frozen, so it cannot learn.")
        *ups, down = linears = [getattr(layer, name) for name in names]
        if any(up.weight.shape != down.weight.T.shape for up in ups):
            raise MistakeError(
                "The sizes do not chain. nn.Linear takes (inputs, outputs)."
            )
        if not built and down.weight.shape != (d_model, d_ff):
            raise MistakeError(
                "The hidden layer should be d_ff wide, the input d_model."
            )
        torch.default_generator.manual_seed(0)
        for linear in linears:  # the same weights for every answer, whatever its size
            shape = (d_model, d_ff) if linear is down else (d_ff, d_model)
            linear.weight = nn.Parameter(torch.randn(shape))
            linear.bias = nn.Parameter(torch.randn(shape[0])) if bias else None
        return on_tokens(layer.eval(), d_model)

    return lambda answer: [at_size(answer, 6, 10), at_size(answer, 5, 3)]


def on_tokens(layer: nn.Module, d_model: int) -> list:
    """Try a layer on a batch of texts, on bare rows, and on a batch of one token."""
    shapes = [(2, 5, d_model), (7, d_model), (1, 1, d_model)]
    return on(lambda: [normal(shape, learnt=True) for shape in shapes])(layer)


def _new_step(answer: Any, args: tuple) -> Step:
    try:
        slots = inspect.signature(_function(answer)).parameters.values()
    except (TypeError, ValueError):  # a built-in function has no signature
        slots = inspect.Signature().parameters.values()
    names = [slot.name for slot in slots if slot.kind <= slot.POSITIONAL_OR_KEYWORD]
    names += [f"argument {place + 1}" for place in range(len(names), len(args))]
    given = ", ".join(filter(None, map(_in_words, names, args)))
    step = Step(names, given)
    STEPS.get([]).append(step)
    return step


def _call(answer: Any, args: tuple, step: Step) -> Any:
    before = _contents(args)
    result = answer(*args)
    if result is ... or (result is None and _is_stub(answer)):
        raise NotImplementedError
    if result is None:
        where = f" Given {step.given}, it returned None." if step.given else ""
        raise MistakeError(f"Your code must return its result.{where}")
    step.returned = result
    step.changed = {i for i, now in enumerate(_contents(args)) if now != before[i]}
    return result


def _function(answer: Any) -> Any:
    return inspect.unwrap(answer.forward if isinstance(answer, nn.Module) else answer)


def _is_stub(answer: Any) -> bool:
    """Whether its body computes nothing, as ``...`` and ``pass`` do."""
    code = getattr(_function(answer), "__code__", None)
    idle = ("RESUME", "NOP", "LOAD_CONST", "STORE_FAST", "RETURN_")
    return code is not None and all(
        each.opname.startswith(idle) for each in dis.get_instructions(code)
    )


def _in_words(name: str, value: Any) -> str | None:
    if isinstance(value, Tensor):
        # Short lists of round numbers were chosen by hand, and can be worked by hand.
        short = value.ndim < 2 and value.numel() <= 16 and not value.is_meta
        if not short or (value.detach().double() * 4 % 1).any():
            return f"{name} of shape {tuple(value.shape)}"
        value = value.tolist()
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) <= 16 and all(isinstance(each, int | float) for each in items):
        return f"{name} = {value}"
    return f"{name} with {len(value)} items" if items is value else None


def _contents(value: Any) -> Any:
    """A copy that ``==`` can compare, NaN included."""
    if isinstance(value, nn.Module):
        return [repr(value), _contents(value.state_dict())]
    if isinstance(value, dict):
        return _contents(list(value.items()))
    if isinstance(value, list | tuple):
        return [_contents(each) for each in value]
    if isinstance(value, Tensor):
        if value.is_meta:
            return value.shape
        value = value.detach().cpu().to_dense().double().numpy()
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def _tensors(value: Any) -> Iterator[Tensor]:
    """The tensors in a result or an argument that are part of a graph."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)
    elif isinstance(value, Tensor) and value.requires_grad:
        yield value


def _learnt(answer: Any, args: tuple) -> dict[int | str, list[Tensor]]:
    found: dict[int | str, list[Tensor]] = {}
    for place, arg in enumerate(args):
        tensors = [*_tensors(arg)]
        if tensors:
            found[place] = tensors
    if found and isinstance(answer, nn.Module):
        found |= {n: [p] for n, p in answer.named_parameters() if p.requires_grad}
    return found


def _gradients(
    result: Any, learnt: dict[int | str, list[Tensor]]
) -> dict[int | str, Tensor]:
    if not learnt:
        return {}
    # Uneven weights, since a plain sum of probabilities has no gradient.
    total = torch.zeros((), requires_grad=True) + sum(
        (each.flatten() * torch.arange(1, each.numel() + 1).sin()).sum()
        for each in _tensors(result)
    )
    gradients = {}
    for key, tensors in learnt.items():
        parts = torch.autograd.grad(
            total, tensors, retain_graph=True, materialize_grads=True
        )
        gradients[key] = torch.cat([part.flatten() for part in parts])
    return gradients
