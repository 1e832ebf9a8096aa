"""How close to low rank are a pretrained FFN's matrices, and what does cutting cost?"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ffn_teach.experiments.support import editable

MAX_WORKERS = 1
SETTINGS = editable.SHARED | {
    "shares": [0.9, 0.5],  # of a matrix's parameters, left in its two factors
    "points": 48,  # of the spectrum
    "all_matrices": True,
}
LARGE = editable.LARGE


def truncated(svd: tuple[Tensor, ...], rank: int) -> Tensor:
    """The closest matrix of this rank, given ``torch.linalg.svd`` of the original."""
    u, s, vh = svd
    return u[:, :rank] * s[:rank] @ vh[:rank]


def rank_for(share: float, rows: int, columns: int) -> int:
    """The rank at which two factors hold this share of the matrix's numbers."""
    return max(1, int(share * rows * columns / (rows + columns)))


def svds_of(ffn: nn.Module) -> dict[str, tuple[Tensor, ...]]:
    matrices = {name: p.data for name, p in ffn.named_parameters() if p.ndim == 2}
    return {k: torch.linalg.svd(w, full_matrices=False) for k, w in matrices.items()}


def cut(ffn: nn.Module, svds: dict[str, tuple[Tensor, ...]], share: float) -> nn.Module:
    """A copy in which each matrix in ``svds`` is truncated."""
    twin = copy.deepcopy(ffn)
    for name, svd in svds.items():
        weight = twin.get_parameter(name).data
        weight.copy_(truncated(svd, rank_for(share, *weight.shape)))
    return twin


def spectrum(values: Tensor, ranks: list[int]) -> dict[str, Any]:
    squares = values.cpu().double().square()  # MPS has no float64
    held = squares.cumsum(0) / squares.sum()
    return {
        "values": [values[rank - 1].item() for rank in ranks],
        "held": [held[rank - 1].item() for rank in ranks],  # of the squared norm
        "rank_90": int((held < 0.9).sum()) + 1,
    }


def run(settings: dict[str, Any], device: str, model: str, seed: int) -> dict:
    subject = editable.load(model, device)
    baselines = subject.baselines(range(settings["passages"]))
    block = len(subject.ffns) // 2
    ffn, middle = subject.ffns[block], svds_of(subject.ffns[block])
    weight = ffn.w_2.weight
    ranks = torch.linspace(1, min(weight.shape), settings["points"]).round().int()
    random = torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed))
    values = {name.removesuffix(".weight"): s for name, (_, s, _) in middle.items()}
    values["random"] = torch.linalg.svdvals(
        random * weight.norm().cpu() / random.norm()
    )
    result: dict[str, Any] = subject.record(baselines) | {
        "block": block,
        "shape": [*weight.shape],
        "ranks": ranks.tolist(),
        "spectra": {name: spectrum(s, ranks.tolist()) for name, s in values.items()},
        "all matrices": [],
    }
    one = cut(ffn, {"w_2.weight": middle["w_2.weight"]}, settings["shares"][-1])
    with subject.edited({block: one}):
        result["one matrix"] = subject.losses(baselines, first=block)
    if settings["all_matrices"]:
        svds = {each: svds_of(each) for each in subject.ffns}
        for share in settings["shares"]:
            layers = (cut(each, svds[each], share) for each in subject.ffns)
            with subject.edited(dict(enumerate(layers))):
                result["all matrices"].append(subject.losses(baselines))
    return result
