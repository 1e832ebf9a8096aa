"""Time the package's layers against their peers, in turn, in one process."""

import argparse

import torch
import transformers

from benchmarks import dense
from benchmarks.growth import growth
from ffn_teach.experiments import moe_benchmark
from ffn_teach.lab import pick_device
from ffn_teach.lab.report import hardware

PARTS = ["moe", "skipping", "checkpointing", "precision", "scaling", "growth"]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--only", choices=PARTS)
parser.add_argument("--device", help="default: the GPU, if there is one")
parser.add_argument("--rounds", type=int, default=21)
options = parser.parse_args()
try:
    device = pick_device(options.device)
except ValueError as error:
    parser.error(str(error))

torch.manual_seed(0)
transformers.logging.disable_progress_bar()
print(
    f"{hardware(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
    f"transformers {transformers.__version__}. A time is the median of "
    f"{options.rounds} rounds, with its quartiles."
)
for part in [options.only] if options.only else PARTS:
    if part == "moe":
        print(
            f"\n### Mixture of experts\n\n{moe_benchmark(str(device), rounds=options.rounds)}"
        )
    elif part == "growth":
        growth(device, options.rounds)
    else:
        getattr(dense, part)(device, options.rounds)
