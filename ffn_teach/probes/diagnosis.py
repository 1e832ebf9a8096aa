"""Examining any FFN or MoE for the faults that a shape test misses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_sizes, require
from ffn_teach.layers import MoELayer
from ffn_teach.probes.find import find_ffns
from ffn_teach.probes.find.dry_run import noise, same
from ffn_teach.probes.parts import stated_shape
from ffn_teach.probes.site import first_few
from ffn_teach.probes.state import copy_without_hooks, experts_in_turn, first_tensor

BATCH, LENGTH = 4, 32
Check = Callable[[nn.Module, Tensor], str | None]  # what is wrong, or None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What :func:`diagnose` found. It prints as a report.

    Attributes:
        problems: For each check that failed, by its name, what is wrong.
        passed: The names of the other checks that ran.
        notes: Whatever limits what the checks can say.
    """

    problems: dict[str, str]
    passed: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        lines = [f"Problem with {name}: {text}" for name, text in self.problems.items()]
        if self.passed:
            lines.append(f"No problem found with: {', '.join(self.passed)}.")
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def diagnose(module: nn.Module, d_model: int | None = None) -> Diagnosis:
    """Examine an FFN or an MoE, and say in plain words what looks wrong.

    It checks the output's shape, position independence, leaks from later tokens,
    gradients, a hidden layer that is only linear, dtypes and autocast. It works on a
    float32 copy on the CPU, with random inputs, and leaves the module as it was. It
    cannot know which function you meant, so a wrong activation passes.

    Args:
        module: It must take ``(batch, length, d_model)`` and return the same shape,
            alone or first in a tuple.
        d_model: Read from the module's first linear map or its FFN, if not given.
    """
    require(isinstance(module, nn.Module), "module", module, "a module instance")
    guessed = d_model is None
    if d_model is None:
        d_model = next((s[1] for s in map(stated_shape, module.modules()) if s), None)
        d_model = d_model or next((site.d_model for site in find_ffns(module)), None)
    if d_model is None:
        raise ValueError("d_model must be given, as there is no nn.Linear or FFN")
    check_sizes(d_model=d_model)
    if any(parameter.is_meta for parameter in module.parameters()):
        raise ValueError("module is on the meta device, so it has no weights to run")

    def fresh() -> nn.Module:
        layer = copy_without_hooks(module).to("cpu", torch.float32)
        layer.eval()  # some models' own eval() returns nothing
        for part in layer.modules():
            if isinstance(part, MoELayer):
                part.capacity_factor = None
        return layer

    notes = []
    if any(isinstance(m, MoELayer) and m.capacity_factor for m in module.modules()):
        notes.append("the capacity was lifted: it makes tokens compete, by design.")
    frozen = [name for name, p in module.named_parameters() if not p.requires_grad]
    if frozen:
        notes.append(f"frozen, so not checked for gradients: {first_few(frozen)}.")

    problems, passed = {}, []
    for name, check in CHECKS.items():
        with (
            torch.random.fork_rng([]),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            try:
                problem = check(fresh(), noise(BATCH, LENGTH, d_model, seed=0))
            except Exception as error:  # it is the reader's code, and this is a finding
                problem = f"it raised {type(error).__name__}: {error}"
        if problem is None:
            passed.append(name)
            continue
        problems[name] = problem
        if name == "the output":  # nothing else can be checked
            if guessed:
                notes.append(f"d_model was taken to be {d_model}. If not, pass it.")
            break
    return Diagnosis(problems, passed, notes)


def _run(layer: nn.Module, x: Tensor) -> Tensor:
    output = first_tensor(layer(x.clone()))
    if output is None:
        raise TypeError("forward returned no tensor")
    return output


def _output(layer: nn.Module, x: Tensor) -> str | None:
    y = _run(layer, x)
    if y.shape != x.shape:
        return f"an input of shape {tuple(x.shape)} gave {tuple(y.shape)}."
    if not y.isfinite().all():
        return "it holds NaN or infinity."
    if not same(_run(layer, x), y):
        return "it is random in eval mode. F.dropout needs training=self.training."
    return None


def stir(layer: nn.Module) -> None:
    """Move the weights as training would: a leak may hide behind one that starts at 0."""
    for seed, weight in enumerate(layer.parameters()):
        if weight.is_floating_point():
            weight.add_(0.1 * noise(weight.numel(), seed=seed).view_as(weight))


def _independence(layer: nn.Module, x: Tensor) -> str | None:
    stir(layer)
    together = _run(layer, x)
    for text, position in [(0, 0), (1, LENGTH // 2), (BATCH - 1, LENGTH - 1)]:
        alone = _run(layer, x[text, position][None, None])
        if not same(alone, together[text, position], 1e-4):
            return (
                "a token's output depends on the other tokens. Look for a sum, mean "
                "or softmax over the wrong dimension, or for a capacity limit."
            )
    return None


def reads_ahead(run: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether changing the end of the last text changes any output before it."""
    usual, (texts, length, _) = run(x).flatten(0, 1), x.shape
    if not same(run(x), usual, 1e-4):  # it is random, so no change would show
        return False
    # Odd and even cuts, as a layer may mix tokens only within pairs or chunks.
    for cut in {1, length // 2, length // 2 + 1, length - 1}:
        changed, earlier = x.clone(), slice((texts - 1) * length + cut)
        changed[-1, cut:] = 3 * noise(*x[-1, cut:].shape, seed=1)
        if not same(run(changed).flatten(0, 1)[earlier], usual[earlier], 1e-4):
            return True
    return False


def _later_tokens(layer: nn.Module, x: Tensor) -> str | None:
    stir(layer)
    if not reads_ahead(partial(_run, layer), x):
        return None
    return "changing a later token changes an earlier output, so a language model could cheat."


def _gradients(layer: nn.Module, x: Tensor) -> str | None:
    """A weight may act in training alone, as a noisy router's does."""
    problem = _gradient_flow(copy_without_hooks(layer), x)
    torch.default_generator.manual_seed(0)
    return problem and _gradient_flow(layer.train(), x)


@torch.enable_grad()
def _gradient_flow(layer: nn.Module, x: Tensor) -> str | None:
    trainable = {n: p for n, p in layer.named_parameters() if p.requires_grad}

    def backward(x: Tensor) -> None:
        layer.zero_grad()
        y = _run(layer, x.clone().requires_grad_())
        if y.requires_grad:
            (y * noise(*y.shape, seed=1)).sum().backward()

    idle: set[nn.Parameter] = set()  # an expert with no rows rightly has gradient zero

    def note_use(part: nn.Module, args: tuple) -> None:
        if args and isinstance(args[0], Tensor) and not args[0].numel():
            idle.update(part.parameters())

    for part in layer.modules():
        part.register_forward_pre_hook(note_use)
    starved = list(trainable)
    # Equal experts, or one matrix of zeros, starve a weight only until the first step.
    for _ in range(2):
        backward(x)
        grads = {n: p.grad for n, p in trainable.items() if p.grad is not None}
        broken = [name for name, g in grads.items() if not g.isfinite().all()]
        if broken:
            return f"NaN or infinity in the gradient of {first_few(broken)}."
        sizes = {name: grad.norm().item() for name, grad in grads.items()}
        floor = 1e-6 * max(sizes.values(), default=0)  # rounding leaves about so much
        fed = {name for name, size in sizes.items() if size > floor}
        starved = [n for n in starved if n not in fed and trainable[n] not in idle]
        if not starved:
            break
        for name in fed:
            trainable[name].detach().sub_(0.01 * grads[name].sign())
    else:
        return (
            f"no gradient reaches {first_few(starved)}, so it cannot learn. Look for "
            f".item(), .detach(), a comparison, a weight divided by itself, or two "
            f"matrices that both start at zero."
        )
    backward(x[:1, :1])
    skipped = [name for name, p in trainable.items() if p.grad is None]
    if skipped:
        return (
            f"on one token, the gradient of {first_few(skipped)} is None and not zero, "
            f"which can hang distributed training. Run idle experts on no rows."
        )
    return None


def _nonlinearity(layer: nn.Module, x: Tensor) -> str | None:
    calls: list[tuple[str, Tensor, Tensor]] = []

    def note(name: str, _: nn.Module, args: tuple, output: Tensor) -> None:
        calls.append((name, args[0].clone(), output.clone()))

    for name, part in layer.named_modules():
        if stated_shape(part):
            part.register_forward_hook(partial(note, name))
    y = _run(layer, x)
    for place, (down, hidden, output) in enumerate(calls):
        # The two thin factors of a low-rank matrix rightly have nothing between them.
        if hidden.shape[-1] <= output.shape[-1] and len(calls) > 2:
            continue
        for up, _, widened in calls[:place]:
            if not down.startswith(f"{up}.") and _proportional(widened, hidden):
                return f"nothing nonlinear lies between {up} and {down}, so they act as one matrix."
    other = x.flip(0)
    if not same(_run(layer, (x + other) / 2), (y + _run(layer, other)) / 2):
        return None
    zeros = [n for n, p in layer.named_parameters() if not ("bias" in n or p.any())]
    if zeros:
        advice = "If it is meant to start so, diagnose it after a training step."
        return f"the whole layer is linear while {first_few(zeros)} is zero. {advice}"
    return "the whole layer is linear, so its width adds nothing."


def _proportional(a: Tensor, b: Tensor) -> bool:
    """Whether every unit of b is a straight-line function of the same unit of a."""
    if a.shape != b.shape or a.shape[:-1].numel() < 8:
        return False
    a, b = (each.flatten(0, -2).double() for each in (a, b))
    likeness = torch.cosine_similarity(a - a.mean(dim=0), b - b.mean(dim=0), 0, 1e-30)
    return bool((likeness.abs() > 1 - 1e-9).all())


def _dtypes(layer: nn.Module, x: Tensor) -> str | None:
    for dtype in [torch.float64, torch.bfloat16]:
        try:
            with experts_in_turn(layer):  # PyTorch's grouped multiply has no float64
                got = _run(layer.to(dtype), x.to(dtype)).dtype
        except ValueError:  # refusing a dtype on purpose is no fault
            continue
        except RuntimeError as error:
            return (
                f"it fails in {dtype}: {error}. Look for a tensor made without dtype=, "
                f"or for layers kept in a plain list."
            )
        if got != dtype:
            return f"an input in {dtype} gave an output in {got}."
    return None


@torch.enable_grad()
def _autocast(layer: nn.Module, x: Tensor) -> str | None:
    with torch.autocast("cpu", torch.bfloat16):
        y = _run(layer, x.requires_grad_())
    if y.requires_grad:
        y.float().square().sum().backward()
    return None if y.isfinite().all() else "the output holds NaN or infinity."


CHECKS: dict[str, Check] = {
    "the output": _output,
    "position independence": _independence,
    "later tokens": _later_tokens,
    "gradients": _gradients,
    "the hidden layer": _nonlinearity,
    "dtypes": _dtypes,
    "autocast": _autocast,
}
