"""Write edited models as files and as folders, and a comparison, for test_blueprints.py.

Run it as a script from a checkout of the release whose files are wanted:

    PYTHONPATH=. python path/to/write_blueprints.py FOLDER
"""

import sys
from pathlib import Path

import torch
import transformers as hf

import ffn_teach as ft
from ffn_teach import lab, surgery
from ffn_teach.probes import find_ffns
from tests.compatibility import write_models
from tests.compatibility.write_models import SIZES, TOKENS, logits

HEADS = SIZES | dict(intermediate_size=12, num_key_value_heads=2, pad_token_id=0)
EXPERTS = HEADS | dict(num_local_experts=3, num_experts_per_tok=2, head_dim=4)
# prune_model narrows the first FFN of each, so that no config describes the result.
NARROWED = {
    "gpt2-narrowed": write_models.TO_EDIT["gpt2"],
    "phi3-narrowed": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**HEADS)),
    "mixtral-narrowed": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**EXPERTS)),
    "gpt_oss-narrowed": lambda: hf.GptOssForCausalLM(hf.GptOssConfig(**EXPERTS)),
}
FILES = [*write_models.NAMES, *NARROWED]
FOLDERS = [name for name in FILES if not name.startswith("small")]


def build(name):
    if name not in NARROWED:
        return write_models.build(name)
    model = NARROWED[name]()
    surgery.prune_model(model, TOKENS, keep=2 / 3, sites=find_ffns(model)[:1])
    return model


def main(folder):
    expected = {}
    for name in FILES:
        torch.manual_seed(0)
        model = build(name).eval()
        for weight in model.parameters():  # no two experts alike, and no zero bias
            weight.data.add_(0.3 * torch.randn_like(weight))
        if getattr(model, "generation_config", None):
            model.generation_config.max_new_tokens = 7
        lab.save_model(model, folder / f"{name}.pt")
        if name in FOLDERS:
            shard = "2KB" if name == "llama-upcycled" else "1GB"
            model.save_pretrained(folder / name, max_shard_size=shard)
        expected[name] = dict(
            logits=logits(model).detach(),
            parameters=sum(weight.numel() for weight in model.parameters()),
            ffns=[(site.kind, site.d_ff) for site in find_ffns(model)],
        )
    torch.save(expected, folder / "expected.pt")

    comparison = lab.compare(
        {"ReLU": ft.PositionwiseFeedForward, "SwiGLU ✓": ft.GLUFeedForward},
        rates=[0.003, 0.03, 1e9],  # the last diverges
        seeds=3,
        steps=20,
        watch_every=10,
        d_model=16,
        measure=write_models.head_norm,
        progress=False,
    )
    comparison.save(folder / "comparison.json")
    print(comparison, comparison.difference("SwiGLU ✓"), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
