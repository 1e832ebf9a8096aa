"""The page's layers and optimisers, held to the package's and torch's."""

from contextlib import nullcontext
from functools import partial
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ffn_teach as ft
from ffn_teach import probes
from ffn_teach.figures import workbench

ALL = workbench.scenes()["all"]
OFFERED = {name: control["values"] for name, control in ALL["controls"].items()}
KINDS = {
    "plain": {},
    "top-k": {"top_k": 2},
    "gated": {"layer": "gated"},
    "gated top-k": {"layer": "gated", "top_k": 3},
    "top-1 MoE": {"experts": 4},
    "gated top-2 MoE": {"experts": 4, "chosen": 2, "layer": "gated", "top_k": 3},
}
CASES = {
    **{
        f"{name}, {activation}": kind | {"activation": activation}
        for (name, kind), activation in product(KINDS.items(), OFFERED["activation"])
    },
    **{
        f"{name}, {wiring}": kind | {"depth": 3, "wiring": wiring, "activation": "silu"}
        for (name, kind), wiring in product(KINDS.items(), OFFERED["wiring"])
    },
    **{
        f"{balancing}, top-{k}, depth {depth}": dict(
            experts=6, balancing=balancing, chosen=k, depth=depth
        )
        for balancing, k, depth in product(["loss", "bias"], [1, 3], [1, 2])
    },
    "more chosen than there are": {"experts": 2, "chosen": 4, "top_k": 8},
}
TWENTY_STEPS = """(settings) => {
    const run = new Run(settings), all = points.shape("spirals");
    const batches = Array.from({ length: 20 }, () => run.batchOf(all));
    const listed = (batch) => batch.map(({ x, label }) => [...x, label]);
    const first = run.tensors(), outputs = batches[0].map(({ x }) => [...run.net.forward(x)]);
    finish(run.gradients(batches[0]));
    const gradients = run.tensors("gradient");
    for (const batch of batches) finish(run.step(batch));
    const { wrong, ...facts } = finish(run.measure(all));
    return {
        first, outputs, gradients, facts, last: run.tensors(), batches: batches.map(listed),
        train: listed(all.filter((each) => !each.held)),
        held: listed(all.filter((each) => each.held)),
    };
}"""


def model_of(settings, weights):
    """The package's model for these settings, in float64."""
    gated = settings["layer"] == "gated"
    kind = ft.GLUFeedForward if gated else ft.PositionwiseFeedForward
    ffn = partial(kind, dropout=0.0, activation=settings["activation"], bias=True)
    d_ff, experts, wiring = (settings[key] for key in ["d_ff", "experts", "wiring"])

    def layer(width):
        if experts == 1:
            return ffn(width, d_ff)
        k, biased = min(settings["chosen"], experts), settings["balancing"] == "bias"
        return ft.MoELayer(width, d_ff, experts, k, expert=ffn, bias_balancing=biased)

    model = layer(2)
    if settings["depth"] > 1:
        norm = wiring if wiring in ["pre", "post"] else None
        wired = dict(norm=norm, residual=wiring != "bare", dropout=0.0)
        stack = [ft.FFNSublayer(layer(8), 8, **wired) for _ in range(settings["depth"])]
        model = nn.Sequential(nn.Linear(2, 8), *stack, nn.Linear(8, 2))
    parameters = dict(model.double().named_parameters())
    assert parameters.keys() == weights.keys()
    for name, parameter in parameters.items():
        parameter.data = tensor(weights[name]).view_as(parameter)
    return model


def tensor(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def assert_near(ours, theirs):
    """By relative error: an absolute one would pass a vanishing gradient unseen."""
    theirs = torch.as_tensor(theirs).detach()
    assert (
        tensor(ours).view_as(theirs) - theirs
    ).norm() <= 1e-5 * theirs.norm() + 1e-12


def loss_of(model, rows):
    return F.cross_entropy(model(rows[:, :2]), rows[:, 2].long())


def cutting(model, settings):
    k = settings["top_k"]
    return nullcontext() if k == "all" else probes.keep_top_k(model, k)


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", OFFERED["optimiser"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_gradients_and_twenty_steps(js, case, optimiser):
    settings = ALL["settings"] | {"d_ff": 5, "optimiser": optimiser} | CASES[case]
    page = js(TWENTY_STEPS, settings)
    model, batches = model_of(settings, page["first"]), tensor(page["batches"])
    flops = probes.count_flops(model, batches[0, :1, :2])
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimiser]
    stepper = kind(model.parameters(), lr=settings["learning_rate"])

    with cutting(model, settings):
        assert_near(page["outputs"], model(batches[0, :, :2]))
        for step, batch in enumerate(batches):
            with ft.collect_routing(model) as routings:
                loss = loss_of(model, batch)
            if settings["balancing"] == "loss":
                loss = loss + 0.1 * routings.balance_loss()
            stepper.zero_grad()
            loss.backward()
            if step == 0:
                for name, parameter in model.named_parameters():
                    assert_near(page["gradients"][name], parameter.grad)
            stepper.step()
            routings.update_biases(0.01)
        for name, parameter in model.named_parameters():
            assert_near(page["last"][name], parameter)

        facts, train, held = page["facts"], tensor(page["train"]), tensor(page["held"])
        assert_near(facts["loss"], loss_of(model, train))
        assert_near(facts["heldLoss"], loss_of(model, held))
        right = model(held[:, :2]).argmax(dim=-1) == held[:, 2]
    assert_near(facts["accuracy"], 100 * right.double().mean())
    assert facts["parameters"] == sum(each.numel() for each in model.parameters())
    assert facts["flops"] == flops


def trained(js, **changes):
    settings = ALL["settings"] | changes
    page = js(TWENTY_STEPS, settings)
    return page["facts"], model_of(settings, page["last"]), tensor(page["train"])


def test_the_dead_units_are_those_that_no_training_point_wakes(js):
    facts, model, train = trained(js, d_ff=16, learning_rate=3)
    shares = (model.w_1(train[:, :2]) > 0).double().mean(dim=0)
    assert_near(facts["shares"], shares)
    assert facts["dead"] == (shares == 0).sum() > 0


def test_the_load_is_the_routers(js):
    facts, model, train = trained(js, experts=8, chosen=2, learning_rate=0.3)
    shares = model.route(train[:, :2]).load() / (2 * len(train))
    assert_near(facts["load"], shares)
    assert facts["used"] == (shares > 0.02).sum() < 8


@pytest.mark.parametrize("wiring", OFFERED["wiring"])
def test_the_ribbons_are_autograds(js, wiring):
    facts, (lift, *stack, head), train = trained(js, depth=12, wiring=wiring)
    stream = [lift(train[:64, :2])]
    for sublayer in stack:
        stream.append(sublayer(stream[-1]))
    loss = F.cross_entropy(head(stream[-1]), train[:64, 2].long(), reduction="sum")
    wanted = {"signal": stream, "gradient": torch.autograd.grad(loss, stream)}
    for name, tensors in wanted.items():
        sizes = [each.square().mean().sqrt().item() for each in tensors]
        assert facts[name] == pytest.approx(sizes, rel=1e-5, abs=0)


def test_initial_weights_are_drawn_as_torch_draws_them(js):
    settings = ALL["settings"] | {"depth": 12, "d_ff": 32}
    weights = js("(settings) => new Run(settings).tensors()", settings)
    for name, inputs in {"w_1.weight": 8, "w_1.bias": 8, "w_2.weight": 32}.items():
        drawn = tensor([rows for key, rows in weights.items() if key.endswith(name)])
        assert drawn.abs().max() <= inputs**-0.5
        assert drawn.std() == pytest.approx((3 * inputs) ** -0.5, rel=0.1)
