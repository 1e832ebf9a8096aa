"""Finding every FFN in a model, and refusing what looks like one but cannot be read.

``search.py`` takes each module through three stages, one a file:

1. ``candidates.py``: what the shapes of its matrices allow.
2. ``tracing.py``: how they are wired, from a dry run of a copy.
3. ``classifying.py``: which are FFNs, and which leave a doubt.

``rebuilding.py`` then turns a site into one of our layers.
"""

from collections.abc import Sequence

import torch
from torch import nn

from ffn_teach._checks import require
from ffn_teach.layers.activations import Activation, get_activation
from ffn_teach.probes.find.search import Search
from ffn_teach.probes.site import Maps, Site, check_current


def find_ffns(
    model: nn.Module,
    *,
    up: str | None = None,
    down: str | None = None,
    gate: str | None = None,
    activation: str | Activation | None = None,
    ignore: Sequence[str] = (),
) -> list[Site]:
    """Every FFN in ``model``, in the order in which the model declares them.

    An FFN is found by how its linear maps are wired, on a copy without weights. Its
    family, names and activation do not matter, and it may be on the meta device. A
    mixture of experts is one site, and so is an FFN that several blocks share. A module
    wired in no known way, as with bare parameters or three maps in a row, is refused
    if it is named like an FFN (``mlp``, ``ffn``, ``ff``), and is otherwise passed over.

    Args:
        model: Any module. With no FFN in it, the list is empty.
        up: For a model that is refused: the path, from the block that holds it, of
            the linear map into the hidden layer, such as ``"fc1"`` or ``"up_proj"``.
        down: The path of the map out of the hidden layer.
        gate: The path of the map that the activation is applied to, if gated.
        activation: The named FFN's activation. :func:`extract` needs it where the
            block cannot be run alone, and checks it where it can.
        ignore: Paths, or patterns such as ``"*.adapter"``, of modules to pass over.

    Raises:
        UnknownFFNError: For a module that looks like an FFN and is not understood.
    """
    require(isinstance(model, nn.Module), "model", model, "a torch.nn.Module")
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        raise ValueError("TorchScript takes no hooks: give the model before scripting")
    named = None
    if up is not None and down is not None:
        named = Maps((*dict.fromkeys([gate or up, up]),), down, activation=activation)
    elif (up, down, gate, activation) != (None,) * 4:
        raise ValueError("to name an FFN's modules, give both up and down")
    learns = isinstance(activation, nn.Module) and list(activation.parameters())
    require(not learns, "activation", activation, "one without weights of its own")
    get_activation(activation or "identity")

    patterns = [ignore] if isinstance(ignore, str) else ignore
    sites = Search(model, named, patterns).run()
    places = {weight: place for place, weight in enumerate(model.parameters())}
    return sorted(sites, key=lambda site: max(places[p] for p in site.parameters))


def sites_of(model: nn.Module, sites: Sequence[Site] | None) -> list[Site]:
    """The sites for a probe to measure: those given, or else all. Never none."""
    require(not isinstance(sites, Site), "sites", type(sites), "a list of sites")
    found = find_ffns(model) if sites is None else list(dict.fromkeys(sites))
    for site in found:
        check_current(site, model)
    if not found:
        raise ValueError(f"{type(model).__name__} has no feed-forward network to probe")
    return found
