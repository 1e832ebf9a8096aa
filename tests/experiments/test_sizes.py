"""What is meant for a GPU fits Colab's T4, by counts made on a CPU."""

from contextlib import suppress
from functools import partial
from statistics import StatisticsError

import numpy as np
import pytest
import torch

from ffn_teach import probes
from ffn_teach.experiments import load, on_a_gpu
from ffn_teach.experiments.support import editable, larger, small_model
from ffn_teach.experiments.support.runner import NAMES, all_runs, experiment
from ffn_teach.figures.beside import beside
from ffn_teach.lab.device import pick_dtype
from ffn_teach.lab.trial import observer
from tests.experiments.slices import PRETRAINED, slice_of, tiny_model, use_tiny_models

ROOM = 12e9
TRAINED = [name for name in NAMES if "train" in experiment(name).SETTINGS]


def training_bytes(batch, context, d_model, n_layers, d_ff=None, **_):
    """A generous count, which allows each block eight gated FFNs and a token two."""
    d_ff = d_ff or 4 * d_model
    weights = n_layers * (4 * d_model**2 + 8 * 3 * d_model * d_ff)
    held = batch * context * n_layers * (16 * d_model + 8 * d_ff)
    return 4 * (4 * weights + held)  # with the gradients and Adam's two moments


@pytest.mark.extra
@pytest.mark.parametrize("name", TRAINED)
def test_a_large_training_fits(monkeypatch, name):
    module, asked = experiment(name), []
    settings = module.SETTINGS | module.LARGE
    monkeypatch.setattr(
        small_model, "trial", lambda *_, **sizes: asked.append(sizes) or []
    )
    if hasattr(module, "trials"):
        with suppress(StatisticsError):  # dynamic_width averages its runs, and has none
            module.trials(settings)
        assert asked
    for sizes in [{}, *asked]:
        batch = settings["train"]["batch_size"]
        assert training_bytes(batch, **settings["model"] | sizes) < ROOM


@pytest.mark.extra
@pytest.mark.parametrize("name", larger.SETTINGS)
def test_a_cell_fits(monkeypatch, name):
    """Each model that it would train is run on one example, and the rest is arithmetic."""
    settings, sizes = experiment(name).SETTINGS | larger.SETTINGS[name], []
    batch = settings["train"]["batch_size"]

    def count(self, model, task, _):
        loss = partial(task.loss, model, *task.batch("train", 1))
        sizes.append(
            16 * probes.count_parameters(model) + 2 * batch * probes.peak_bytes(loss)
        )
        return {"loss": 1.0}

    monkeypatch.setattr(observer.Observer, "run", count)
    monkeypatch.setattr(observer.Observer, "check", lambda *_: None)
    all_runs(name, slice_of(name, **larger.SETTINGS[name]), "cpu", progress=False)
    assert max(sizes) < min(2e9, training_bytes(batch, **settings["model"]))


def test_a_cell_does_not_spend_hours_on_a_cpu_unasked():
    with pytest.raises(ValueError, match=r"No GPU is in use.*device='cpu'"):
        on_a_gpu("gating")


@pytest.mark.parametrize("name", larger.SETTINGS)
def test_the_book_has_every_case_that_a_cell_runs(name):
    book, grid = load(name), larger.SETTINGS[name]["grid"]
    assert all(set(grid[axis]) <= set(book.settings["grid"][axis]) for axis in grid)


def test_the_readers_runs_are_drawn_beside_the_books():
    book, mine = load("activity"), load("activity")
    mine.settings["grid"] = {"activation": ["relu"]}
    mine.runs[0]["loss"] = None
    figure = beside(book, mine, "with {activation}", "positive", "share")
    wanted = book.values("positive", activation="relu")[:, -1].mean(axis=1)
    assert np.allclose(figure.data[0].x, wanted)
    assert np.allclose(figure.data[2].x, [np.nan, *wanted[1:]], equal_nan=True)
    assert figure.layout.yaxis.ticktext == ("with relu",)
    assert "diverged have no dot: 1" in figure.layout.title.text


# Parameters, those of them in FFNs, blocks, d_model, d_ff and the vocabulary.
MODELS = {
    "openai-community/gpt2": (125e6, 57e6, 12, 768, 3072, 50257),
    "openai-community/gpt2-medium": (355e6, 202e6, 24, 1024, 4096, 50257),
    "openai-community/gpt2-large": (775e6, 473e6, 36, 1280, 5120, 50257),
    "google-t5/t5-base": (223e6, 114e6, 24, 768, 3072, 32128),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (135e6, 80e6, 30, 576, 1536, 49152),
    "HuggingFaceTB/SmolLM2-360M": (362e6, 236e6, 32, 960, 2560, 49152),
    "HuggingFaceTB/SmolLM2-1.7B": (1712e6, 1208e6, 24, 2048, 8192, 49152),
    "ibm-granite/granite-3.1-3b-a800m-instruct": (
        3300e6,
        3022e6,
        32,
        1536,
        4096,
        49155,
    ),
}
# Further copies that an experiment holds at once: of the FFNs, and of the whole model.
COPIES = {
    "surgery_remove": (1, 0),
    "surgery_prune": (2, 0),
    "surgery_quantise": (1.5, 0),
    "surgery_svd": (2.5, 0),
    "surgery_upcycle": (1, 0),
    "surgery_text": (1.5, 3),
    "surgery_recover": (4, 3),
    "surgery_time": (3, 0),
    "t5_activity": (0, 1),
}


def pretrained_bytes(name, settings, tokens, itemsize, sizes):
    parameters, in_ffns, blocks, d_model, d_ff, vocabulary = sizes
    ffns, wholes = COPIES.get(name, (0, 0))
    numbers = (1 + wholes) * parameters + ffns * in_ffns
    window = settings.get("window", tokens)
    if name == "surgery_recover":  # every block keeps what its backward pass needs
        window = max(128, settings["batch"] * settings["chat_tokens"])
        numbers += blocks * window * (12 * d_model + 5 * d_ff)
    numbers += window * (5 * vocabulary + 4 * d_ff)  # one pass, and its gradients
    if name.startswith("surgery"):  # each block's output on each passage
        numbers += 24 * blocks * (tokens * d_model + 2 * d_ff)
    else:  # at most one block's hidden values on every passage, twice over
        numbers += 2 * 24 * tokens * d_ff + blocks * tokens * d_ff
    if name == "surgery_upcycle":  # the windows, and copies of one MoE as it trains
        numbers += settings["steps"] * window * d_model + 32 * in_ffns / blocks
    if name == "gpt2_edit":  # second moments, and the 96 prompts of the guards
        numbers += 3 * d_ff**2 + 96 * 8 * 4 * d_ff
    return itemsize * numbers


@pytest.mark.parametrize("name", PRETRAINED)
def test_a_large_pretrained_experiment_fits(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    settings = experiment(name).SETTINGS | experiment(name).LARGE
    for model in settings["grid"].get("model") or [settings["model"]]:
        itemsize = pick_dtype(torch.device("cuda"), MODELS[model][0]).itemsize
        assert pretrained_bytes(name, settings, 256, itemsize, MODELS[model]) < ROOM


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PRETRAINED if "surgery" in name])
def test_that_count_is_not_below_a_surgerys_real_peak(monkeypatch, hub, name):
    """On a model that is nearly all FFNs, so that one more copy of them shows."""
    use_tiny_models(monkeypatch, hub, d_ff=4096, tokens=4)
    model, settings = tiny_model("gpt2", 4096), slice_of(name)
    in_ffns = sum(site.n_params for site in probes.find_ffns(model))
    sizes = probes.count_parameters(model), in_ffns, 3, 32, 4096, 50257
    peak = probes.peak_bytes(lambda: all_runs(name, settings, "cpu", progress=False))
    editable.load.cache_clear()
    assert peak < pretrained_bytes(name, settings, 4, 4, sizes)
