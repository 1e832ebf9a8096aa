"""Five of the book's experiments at a larger size, for the cells called "On a GPU".

Models this small keep a GPU waiting for Python, so the time depends on the number of
steps, and little on the card. All run in float32, since Colab's T4 has no bfloat16.
"""

from typing import Any

from ffn_teach._checks import check_choice
from ffn_teach.experiments.support import small_model
from ffn_teach.experiments.support.recording import Recording
from ffn_teach.experiments.support.runner import record
from ffn_teach.lab import pick_device

MODEL = {"d_model": 256, "n_layers": 4, "n_heads": 4, "context": 64}
TRIAL: dict[str, Any] = {
    "model": MODEL,
    "train": small_model.TRAIN | {"steps": 900, "batch_size": 32},
    "tuning": {"rates": [0.0015, 0.003, 0.006], "tuning_seeds": 1, "widen": 2},
    "watch_every": 300,
    "watch_examples": 64,
    "final_examples": 512,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "sweep_ratio": TRIAL
    | {
        "model": MODEL | {"d_model": 186},  # which the large model scales up to 256
        "grid": {"condition": ["large model"], "value": [2, 4, 8]},
    },
    "activity": TRIAL
    | {
        "train": TRIAL["train"] | {"steps": 1200},
        "cut_to": [],
        "grid": {"activation": ["relu", "gelu"]},
    },
    "gating": TRIAL
    | {
        "tuning": TRIAL["tuning"] | {"tune_scale": True},
        "grid": {"variant": ["ReLU", "SwiGLU"]},
    },
    "moe_dense": TRIAL
    | {
        "train": TRIAL["train"] | {"steps": 600},  # an MoE's step takes the longest
        "grid": {"variant": ["dense 4×", "MoE top-2"]},
    },
    "norm_placement": {
        "model": MODEL | {"n_layers": 24},
        "train": small_model.TRAIN | {"steps": 350},
        "watch_every": 350,
        "grid": {"norm": ["pre", "post"], "warmup": [0, 100], "learning_rate": [0.001]},
    },
}


def on_a_gpu(name: str, *, device: str | None = None) -> Recording:
    """Redo the heart of an experiment with a larger model, and return its recording.

    Args:
        name: ``"sweep_ratio"``, ``"activity"``, ``"gating"``, ``"moe_dense"`` or
            ``"norm_placement"``.
        device: Where :func:`~ffn_teach.lab.pick_device` says, unless given. The CPU
            is used only if it is named here, since it needs hours.
    """
    check_choice("name", name, SETTINGS)
    chosen = pick_device(device)
    if device is None and chosen.type == "cpu":
        raise ValueError(
            "No GPU is in use. On Colab, choose Runtime, Change runtime type, T4 GPU. "
            f"To spend hours on the CPU, call on_a_gpu({name!r}, device='cpu')."
        )
    return record(name, changes=SETTINGS[name], device=str(chosen))
