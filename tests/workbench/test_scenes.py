"""Each scene's lesson, on ten seeds, and the script that it offers."""

import pytest
import torch
from torch.nn import functional as F

from ffn_teach.figures import example, workbench
from ffn_teach.probes import keep_top_k

SCENES = workbench.scenes()
TRIALS = [
    pytest.param(name, n, id=f"{name} {n + 1}")
    for name, scene in SCENES.items()
    for n, challenge in enumerate(scene["challenges"])
    if "trial" in challenge
]
# As a reader would: set the controls, train, and look at the challenge.
TEN_SEEDS = """(plan, n, trial) => Array.from({ length: 10 }, (_, seed) => {
    const scene = new Scene(plan, { seed: seed + 1 });
    for (const [settings, steps] of trial) {
        for (const [name, value] of Object.entries(settings)) scene.set(name, value);
        for (let step = 0; step < steps; step++) finish(scene.step());
        scene.met.fill(false);
        finish(scene.measure());
    }
    return scene.met[n];
})"""
SCRIPT = """(plan, settings) => {
    const scene = new Scene(plan, settings);
    for (let step = 0; step < settings.steps; step++) finish(scene.step());
    finish(scene.measure());
    const listed = scene.trainable.map(({ x, label }) => [...x, label]);
    return [pytorch(scene), scene.run.tensors(), listed, scene.facts.loss];
}"""


def plan(name):
    return workbench.plan(SCENES[name])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), TRIALS)
def test_a_lesson_holds_as_often_as_its_text_says(js, name, n):
    challenge = SCENES[name]["challenges"][n]
    for settings, _ in challenge["trial"]:
        for key, value in settings.items():
            assert value in SCENES[name]["controls"][key]["values"]
    assert sum(js(TEN_SEEDS, plan(name), n, challenge["trial"])) == challenge["holds"]
    assert "{holds} of 10 seeds" in challenge["why"]


@pytest.mark.parametrize("name", SCENES)
def test_no_challenge_is_met_before_the_reader_acts(js, name):
    opening = """(plan) => Array.from({ length: 10 }, (_, seed) =>
        finish(new Scene(plan, { seed: seed + 1 }).measure())).flat()"""
    assert js(opening, plan(name)) == []


def test_the_backward_scene_takes_the_running_examples_step(js):
    one_step = """(plan) => {
        const scene = new Scene(plan);
        finish(scene.step());
        return [scene.run.tensors(), scene.probe().moved];
    }"""
    weights, moved = js(one_step, plan("backward"))
    layer = example.layer()
    ((layer(example.token()) - torch.tensor([4, 0])).square().sum() / 2).backward()
    torch.optim.SGD(layer.parameters(), lr=0.03).step()
    for name, wanted in layer.state_dict().items():
        torch.testing.assert_close(torch.tensor(weights[name]), wanted)
    assert moved == 2


def test_a_large_rate_kills_every_unit_of_the_running_example(js):
    train = """(plan) => {
        const scene = new Scene(plan, { learning_rate: 0.3 });
        for (let step = 0; step < plan.round; step++) finish(scene.step());
        return scene.probe();
    }"""
    facts = js(train, plan("backward"))
    assert facts["active"] == facts["moved"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": 2, "activation": "gelu", "optimiser": "sgd", "learning_rate": 0.3},
        {"layer": "gated", "activation": "identity", "points": "xor"},
        {"experts": 4, "balancing": "loss", "top_k": 4},
        {"experts": 3, "chosen": 4, "balancing": "bias", "layer": "gated"},
        {"depth": 2, "wiring": "bare"},
        {"depth": 2, "wiring": "post"},
        {"depth": 2, "wiring": "pre", "experts": 2, "balancing": "loss", "top_k": 4},
    ],
    ids=str,
)
def test_copy_as_pytorch_trains_the_same_layer_on_the_same_points(js, settings, capsys):
    settings = {"points": "ring", "steps": 100} | settings
    script, weights, points, loss = js(SCRIPT, plan("all"), settings)
    names = {}
    exec(script, names)
    assert script.count("\n") < 40
    assert int(capsys.readouterr().out.split()[-1].rstrip("%")) >= 90
    torch.testing.assert_close(names["train"], torch.tensor(points))

    # With the page's weights, the script's model gives the page's loss.
    model, train = names["model"], names["train"]
    for name, parameter in model.named_parameters():
        parameter.data = torch.tensor(weights.pop(name)).float().view_as(parameter)
    assert not weights
    with keep_top_k(model, settings.get("top_k", 8)):
        theirs = F.cross_entropy(model(train[:, :2]), train[:, 2].long())
    assert theirs.item() == pytest.approx(loss, rel=1e-3, abs=1e-6)


def test_a_painted_point_in_three_is_held_out_and_the_plane_fills_up(js):
    paint = """() => {
        let all = [];
        for (let n = 0; n < 900; n++) {
            const place = [(n % 30) / 5 - 3, Math.floor(n / 30) / 5 - 3];
            all = points.dab(all, n % 2 ? "blue" : "orange", place);
        }
        const listed = (list) => list.map(({ x, label, held }) => [...x, label, held]);
        const erased = points.dab(all, "erase", [-3, -3]);
        return [all, points.decode(points.encode(all)), erased].map(listed);
    }"""
    painted, decoded, erased = js(paint)
    assert len(painted) == 600 and decoded == painted
    for label in [0, 1]:
        assert sum(held for _, _, its, held in painted if its == label) == 100
    assert erased == [each for each in painted if max(each[:2]) > -2.7]


def test_an_unknown_scene_is_refused():
    with pytest.raises(ValueError, match="moe-routing"):
        workbench.workbench("moe")
