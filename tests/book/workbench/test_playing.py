"""Each scene, played by mouse, finger and keyboard."""

import pytest
import torch
from playwright.sync_api import expect

from ffn_teach.display import number
from ffn_teach.figures import example
from ffn_teach.figures.experts import mixture
from tests.book.workbench.bench import PHONE, SCENES

# The colour of the topmost region under each point, and the colour of the point.
SHADING = """(root) => {
    const { points, plan } = root.bench.scene, regions = [...root.querySelectorAll(".wb-border")];
    return points.filter((each) => each.held).map(({ x, label }) => {
        const at = new DOMPoint((1000 * x[0]) / plan.extent, (-1000 * x[1]) / plan.extent);
        return regions.findIndex((region) => region.isPointInFill(at)) === label;
    });
}"""
TERRITORY = """(root, [x, y]) => [...root.querySelectorAll(".wb-territory")]
    .findIndex((region) => region.isPointInFill(new DOMPoint(x, -y)))"""


def numbers(cells):
    return [float(cell.replace("−", "-")) for cell in cells]


def test_train_fences_the_ring_and_the_shading_is_the_models_answer(bench):
    front = bench("index")
    for _ in range(2):
        right = front.root.evaluate(SHADING)
        shown = int(front.figure("accuracy").rstrip("%"))
        assert shown == pytest.approx(100 * sum(right) / len(right), abs=1.5)
        front.press("Start again")
        front.press("Train")
    assert shown >= 97 and front.figure("steps") == "600" and front.met() == [1]
    front.says("each line is a fold")

    front.set("activation", "identity")  # having pressed Train, it trains again
    assert front.figure("steps") == "600" and front.met() == [1, 4]


def test_pause_one_step_and_the_seed(bench):
    front = bench("index")
    first = front.figure("loss"), front.cells(1)
    front.button("Train").click()
    front.press("Pause")
    steps = int(front.figure("steps"))
    front.press("One step")
    assert int(front.figure("steps")) == steps + 1 < 600
    front.press("Another seed")
    assert (front.figure("loss"), front.cells(1)) != first
    seed = front.root.get_by_label("seed", exact=True)
    for typed, kept in [("-3", "2"), ("1", "1")]:
        seed.fill(typed)
        seed.press("Enter")
        expect(seed).to_have_value(kept)
    front.rest()
    assert (front.figure("loss"), front.cells(1)) == first


def test_training_waits_while_it_is_off_the_screen(bench):
    front = bench("index", viewport={"width": 760, "height": 600})
    front.button("Train").click()
    front.page.evaluate("scrollTo(0, 2000)")
    front.page.wait_for_function("!document.querySelector('figure').bench.visible")
    steps = """async (root) => {
        for (let n = 0; n < 20; n++) await new Promise(requestAnimationFrame);
        return root.bench.scene.run.steps;
    }"""
    assert front.root.evaluate(steps) == front.root.evaluate(steps) < 600
    front.plane.scroll_into_view_if_needed()
    front.rest()
    assert front.figure("steps") == "600"


@pytest.mark.parametrize("finger", [False, True])
def test_the_rows_follow_the_token_and_the_lines(bench, finger):
    flow = bench("dimension-flow", **(PHONE if finger else {}))
    flow.drag("The token", (0, 1), (-2, 0.5), finger=finger)
    layer, x = example.layer(), torch.tensor([-2, 0.5])
    for unit, (row, column) in enumerate(
        zip(layer.w_1.weight, layer.w_2.weight.T, strict=True)
    ):
        z = row @ x
        wanted = [*row, z, z.relu(), *column, *(z.relu() * column)]
        assert numbers(flow.cells(unit + 1)) == numbers(map(number, wanted))
    assert flow.met() == [1]

    flow.drag("The token", (2, 0.4), finger=finger)
    flow.drag("Turn unit 2's line", (3, 0), (1, -3), finger=finger)
    assert numbers(flow.cells(2))[:2] == pytest.approx([1.34, 0.45], abs=0.03)
    assert flow.met() == [1, 2]
    flow.drag("The token", (-2, 0), finger=finger)
    assert flow.met() == [1, 2, 3]
    assert flow.page.evaluate("scrollY") == 0


def test_a_line_lights_its_row_and_a_row_its_line(bench):
    flow = bench("dimension-flow")
    flow.page.mouse.move(*flow.pixel(-2.5, 2.5))  # on unit 3's line
    expect(flow.root.locator("tr.wb-lit th")).to_have_text("3")
    flow.rows.nth(1).hover()
    expect(flow.root.locator(".wb-number.wb-lit")).to_have_text("2")
    flow.root.locator(".wb-rows").press("ArrowUp")
    expect(flow.root.locator(".wb-number.wb-lit")).to_have_text("1")


def test_by_keyboard_with_words_for_a_screen_reader(bench):
    flow = bench("dimension-flow")
    flow.handle("The token").press("Shift+ArrowLeft")
    flow.handle("Unit 1's row of W₁").press("ArrowUp")
    flow.rest()
    assert flow.cells(1)[:3] == ["1", "0.1", "1.6"]
    expect(flow.handle("Unit 1's row of W₁")).to_be_focused()
    expect(flow.root.locator("[aria-live]")).to_contain_text("x = (1.5, 1), 2 of 4")


def test_a_fence_by_hand(bench):
    fence = bench("why-ffn")
    for unit, (x, y) in enumerate([(1, 0), (0, 1), (-1, 0), (0, -1)], 1):
        assert fence.met() == []
        fence.drag(f"Move unit {unit}'s line", (1.1 * x, 1.1 * y))
        fence.drag(f"Turn unit {unit}'s line", (3 * x, 3 * y))
    assert fence.met() == [1] and fence.figure("steps") == "0"
    placed = fence.cells(1)
    fence.set("d_ff", 5)
    assert fence.cells(1) == placed


def test_the_token_crosses_the_routers_territories(bench):
    routing, moe = bench("moe-routing"), mixture(1)
    for x in [(3, 1), (0, 2), (-1, -2), (2, -1)]:
        routing.drag("The token", x)
        expert = moe.route(torch.tensor([x]).float()).experts.item()
        routing.says(f"goes to expert {expert + 1},")
        place = [1000 * each / routing.scene["extent"] for each in x]
        assert routing.root.evaluate(TERRITORY, place) == expert
    routing.set("chosen", 2)
    routing.drag("The token", (2, 2))
    routing.set("chosen", 4)
    assert routing.met() == [1, 2, 3]
    assert (routing.figure("parameters"), routing.figure("flops")) == ("40", "80")


def test_one_step_moves_the_active_units_lines(bench):
    backward = bench("backward")
    assert [backward.cells(unit)[3] for unit in [1, 2, 3, 4]] == ["3", "2", "1", "−5"]
    backward.press("One step")
    backward.says("The step moved lines 1 and 3")
    backward.press("Train")
    assert backward.met() == [1, 3]
    backward.drag("The token", (1, 2))
    backward.press("One step")
    assert backward.met() == [1, 2, 3]


def test_one_gated_unit_beside_plain_ones(bench):
    gating = bench("gating", "activation=identity&plain_units=4&seed=2")
    gating.press("Train")
    shown = gating.root.locator("[data-figure=parameters]").all_inner_texts()
    assert shown == ["10", "22"] and gating.met() == [1, 2]


@pytest.mark.parametrize(
    ("scene", "first", "remedy", "why"),
    [
        ("sparsity", "learning_rate=3", ("learning_rate", 0.03), "no gradient reaches"),
        ("moe-training", "", ("balancing", "loss"), "It charges for the probability"),
        ("gradients", "", ("wiring", "residual"), "a path back"),
    ],
)
def test_with_only_a_phone(bench, scene, first, remedy, why):
    phone = bench(scene, first, **PHONE)
    phone.button("Train").tap()
    phone.rest()
    assert phone.met() == [1]
    phone.set(*remedy)
    assert phone.met() == [1, 2]
    phone.says(why)
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_finger_on_the_open_plane_scrolls_and_a_tap_places_the_token(bench):
    flow = bench("dimension-flow", **PHONE)
    flow.page.touchscreen.tap(*flow.pixel(-2, 1))
    flow.says("x = (−2, 1)")
    flow.drag((3, -2), (3, -1), (3, 0), (3, 2), finger=True)
    flow.page.wait_for_function("scrollY > 0")
    flow.says("x = (−2, 1)")


def test_a_diverged_run_says_so_and_starts_again(bench):
    wild = bench("all", "layer=gated&optimiser=sgd&learning_rate=10")
    wild.press("Train")
    wild.says("The run diverged")
    expect(wild.button("Train")).to_be_disabled()
    wild.press("Start again")
    assert wild.figure("steps") == "0"
    expect(wild.root.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("scene", SCENES)
def test_presented_it_fits_a_projector(bench, scene):
    shown = bench(scene, viewport={"width": 1280, "height": 720})
    shown.press("Present")
    outside = """(root) => [...root.querySelectorAll(".wb-plane, input, tr, .ffn-present")]
        .map((each) => each.getBoundingClientRect())
        .filter((box) => box.bottom > 720 || box.right > 1280 || !box.width).length"""
    assert shown.root.evaluate(outside) == 0
    assert shown.plane.bounding_box()["width"] > 400
    shown.page.keyboard.press("Escape")
    expect(shown.button("Present")).to_be_visible()
