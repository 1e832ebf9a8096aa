import gc
import os
from contextlib import suppress

import pytest
import torch

from ffn_teach.lab import pick_device
from tests.helpers import missing

with suppress(ImportError):  # tests/fast runs on a GPU machine that lacks it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=40
    )
    settings.load_profile("seeded")

LONG = ["hub", "large_models", "dockerfile", "colab"]


# SECOND_DEVICE=cuda or mps puts a simulated GPU in the place of the real devices.
SIMULATION = None
if like := os.environ.get("SECOND_DEVICE"):
    from tests.second_device.simulation import Simulation

    SIMULATION = Simulation(like)
DEVICES = ["sim"] if SIMULATION else list(dict.fromkeys(["cpu", pick_device().type]))


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of make unit, not of make test")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking torch and transformers again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def freeze_survivors():
    """The same, for the libraries that a file's tests import as they run."""
    yield
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    """Tests that download or install get longer than the limit in pyproject.toml."""
    if config.pluginmanager.hasplugin("timeout"):
        for item in items:
            if any(map(item.get_closest_marker, LONG)):
                item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(autouse=True, scope="session")
def on_the_cpu_unless_a_test_names_a_device():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FFN_TEACH_DEVICE", "cpu")
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def seed():
    if DEVICES == ["cpu"]:  # manual_seed takes longer than most tests
        torch.default_generator.manual_seed(0)
    else:
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def hub():
    """Make sure that a model's weights are on disk. Without the hub: skip, or fail under CI."""
    from huggingface_hub import hf_hub_download

    def fetch(name):
        try:
            hf_hub_download(name, "model.safetensors")
        except Exception as error:
            missing(f"could not download {name} from Hugging Face: {error}")
        return name

    return fetch
