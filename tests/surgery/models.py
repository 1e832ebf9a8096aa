"""Tiny edited models, for the tests of exporting and saving."""

import torch
import transformers

from ffn_teach.probes import extract, find_ffns
from ffn_teach.probes.state import first_tensor
from ffn_teach.surgery import prune, prune_model, replace, upcycle
from tests.probes.families import BASE, tiny

CAUSAL = transformers.AutoModelForCausalLM
IDS = torch.arange(3, 43).view(4, 10)


def causal(family, **changes):
    config = transformers.AutoConfig.for_model(family, **BASE | changes)
    return shaken(CAUSAL.from_config(config), 0.3)


def llama(**changes):
    return tiny("Llama", CAUSAL, **changes).eval()


def shaken(model, by=0.1):
    """As after training: no two experts alike."""
    for weight in model.parameters():
        weight.data.add_(by * torch.randn_like(weight))
    return model.eval()


def edited(model, edit, only=slice(None)):
    for site in find_ffns(model)[only]:
        replace(model, site, edit(extract(site)))
    return shaken(model)


def pruned(model, only=slice(None)):
    prune_model(model, IDS, 0.5, sites=find_ffns(model)[only])
    return model.eval()


def narrower(ffn):
    return prune(ffn, [7, 3, 1, 6, 0, 5])


def mixture(ffn):
    return upcycle(ffn, 4, 2)


@torch.no_grad()
def output(model, batch=None):
    return first_tensor(model.eval()(**batch or {"input_ids": IDS}))


def is_stock(model):
    return not any(type(m).__module__.startswith("ffn_teach") for m in model.modules())
