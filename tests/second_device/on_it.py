"""Tests that need the simulated device. test_second_device.py starts them."""

import copy
import re
from dataclasses import replace

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import Tensor

import ffn_teach as ft
from ffn_teach import lab
from ffn_teach.experiments import speed_races
from ffn_teach.experiments.support import larger
from ffn_teach.experiments.support.runner import NAMES, all_runs
from ffn_teach.fast import GroupedMoE, by_fusing, checkpointed
from tests.book.helpers import NOTEBOOKS, read_notebook
from tests.conftest import SIMULATION
from tests.experiments.slices import BRIEF, slice_of, tiny_model, use_tiny_models
from tests.helpers import GPT2, assert_close


@pytest.fixture(autouse=True)
def as_for_a_reader_with_a_gpu(monkeypatch):
    monkeypatch.delenv("FFN_TEACH_DEVICE")


def test_it_refuses_what_a_gpu_refuses(device):
    x = torch.ones(3, device=device)
    assert lab.pick_device().type == "sim"
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    with pytest.raises(RuntimeError, match="generator"):
        x.normal_(generator=torch.Generator())
    if SIMULATION.like == "mps":
        with pytest.raises(TypeError, match="float64"):
            x.double()


def test_it_counts_each_kind_of_wait(device):
    def waits(action):
        x, before = torch.arange(3, device=device), SIMULATION.waits
        action(x)
        return SIMULATION.waits > before

    assert all(map(waits, [Tensor.tolist, Tensor.cpu, Tensor.nonzero, Tensor.unique]))
    assert waits(lambda x: x[0].item()) and waits(lambda x: x[x > 0])
    assert not waits(lambda x: x[x] + 1)


def test_the_variable_keeps_a_training_off_it(device, monkeypatch):
    monkeypatch.setenv("FFN_TEACH_DEVICE", "cpu")
    task, before = lab.TextTask(), SIMULATION.operations
    lab.train(task.model(), task, lab.TrainSettings(**BRIEF), progress=False)
    assert SIMULATION.operations == before


@pytest.mark.parametrize("chunk", [None, 3])
def test_a_checkpoint_repeats_dropouts_mask_and_then_goes_on(device, chunk):
    ffn = ft.PositionwiseFeedForward(8, 32, dropout=0.5).to(device)
    x = torch.randn(7, 8, device=device, requires_grad=True)

    def results(layer):
        torch.manual_seed(0)
        total = layer(x).square().sum()
        between = torch.rand(4, device=device)
        twice = [torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2)]
        return *twice, between, torch.rand(4, device=device)

    plain = results(lambda x: torch.cat([ffn(rows) for rows in x.split(chunk or 7)]))
    for got, wanted in zip(results(checkpointed(ffn, chunk=chunk)), plain, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("factor", [None, 0.8])
def test_a_fused_step_waits_once(device, stacked, factor):
    options = dict(expert=ft.GLUFeedForward, capacity_factor=factor, dispatch=by_fusing)
    layer = ft.MoELayer(8, 16, **options).to(device)
    layer = GroupedMoE(layer) if stacked else layer
    x, before = torch.randn(20, 8, device=device, requires_grad=True), SIMULATION.waits
    with ft.collect_routing(layer) as routings:
        (layer(x).sum() + routings.balance_loss()).backward()
    assert SIMULATION.waits - before == 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_training_step_is_the_cpus(device, precision):
    if (SIMULATION.like, precision) == ("mps", "float16"):
        pytest.skip("torch's gradient scaler avoids float64 only on a device named mps")
    task = lab.TextTask(context=8)
    model = task.model(
        lambda *sizes: ft.MoELayer(*sizes, 4, expert=ft.GLUFeedForward), n_layers=1
    )
    settings = lab.TrainSettings(steps=3, warmup=0, batch_size=4)
    wanted = lab.train(
        copy.deepcopy(model), task, settings, device="cpu", progress=False
    )
    got = lab.train(model, task, replace(settings, precision=precision), progress=False)
    assert model.head.weight.device.type == "sim"
    assert_close(got.loss, wanted.loss, 1e-4 if precision == "float32" else 0.02)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"atlas", "model_sizes"}))
def test_a_slice_of_each_experiment_of_the_book(monkeypatch, hub, name):
    use_tiny_models(monkeypatch, hub)
    settings, before = slice_of(name), SIMULATION.operations
    settings["grid"] = {axis: values[-1:] for axis, values in settings["grid"].items()}
    assert len(all_runs(name, settings, "sim", progress=False)) == 1
    assert SIMULATION.operations > before


SWITCH = "ON_A_GPU = False"


def code_of(name):
    cells = read_notebook(name).cells
    return [cell.source for cell in cells if cell.cell_type == "code"][1:]  # no set-up


def run_cells(sources):
    shell, before = InteractiveShell.instance(), SIMULATION.operations
    shell.reset()
    for source in sources:
        shell.run_cell(source).raise_error()
    assert SIMULATION.operations > before


@pytest.mark.parametrize(
    "name", [n for n in NOTEBOOKS if SWITCH in "".join(code_of(n))]
)
def test_the_books_cell_for_a_gpu(monkeypatch, name):
    (source,) = [each for each in code_of(name) if SWITCH in each]
    (experiment,) = re.findall(r'on_a_gpu\("(\w+)"', source)
    small = larger.SETTINGS[experiment] | {
        "model": larger.MODEL | {"d_model": 16, "n_layers": 1}
    }
    monkeypatch.setitem(larger.SETTINGS, experiment, slice_of(experiment, **small))
    run_cells([source.replace(SWITCH, "ON_A_GPU = True")])


def between(name, first, last, changes):
    """A chapter's imports, and its cells from the one with first to the one with last."""
    cells = code_of(name)
    start = next(n for n, cell in enumerate(cells) if first in cell)
    stop = next(n for n, cell in enumerate(cells) if n >= start and last in cell)
    chosen = cells[:2] + cells[max(start, 2) : stop + 1]
    for old, new in changes.items():
        assert old in "".join(chosen)
        chosen = [cell.replace(old, new) for cell in chosen]
    return chosen


def test_the_books_chapter_on_speed_and_all_of_its_claims(monkeypatch):
    monkeypatch.setattr(speed_races, "LARGE", {"d_model": 32, "rounds": 2})
    smaller = {"moe_benchmark()": "moe_benchmark(None, [(16, 8, 8, 4, 2)], 2)"}
    smaller |= {"BENCHMARK = False": "BENCHMARK = True", "LIVE = False": "LIVE = True"}
    run_cells(between("speed", "import", "BENCHMARK", smaller))


def test_the_books_trial_of_a_readers_layer():
    brief = {"steps=150": "steps=1, widen=0, tune_scale=False", "=512": "=2"}
    brief |= {
        "watch_examples=64": "watch_examples=2",
        "steps=300": "steps=1",
        ", 160,": ", 2,",
    }
    cells = between("fair-trial", "class Neighbours", ".generate(", brief)
    run_cells(cell for cell in cells if "Checks of the text" not in cell)


@pytest.mark.parametrize(
    ("name", "kind", "last"),
    [
        ("your-model", "gpt2", "keeping every unit"),
        ("surgery", "gpt2", "the controls cost nothing"),
        ("todays-ffns", "granite", "yours = "),
    ],
)
def test_the_books_cells_on_a_readers_model(
    monkeypatch, tmp_path, hub, name, kind, last
):
    monkeypatch.delenv("PYTEST_VERSION")  # a random model supports no claim
    tiny_model(kind, 64).save_pretrained(tmp_path)
    lab.load_tokenizer(hub(GPT2)).save_pretrained(tmp_path)
    mine = {"MODEL = None": f"MODEL = {str(tmp_path)!r}"}
    cells = between(name, "MODEL = None", last, mine)
    cells[2:2] = [cell for cell in code_of(name) if "def low_rank" in cell]  # Surgery's
    run_cells(cells)
