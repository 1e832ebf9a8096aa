"""Writing an FFN as an ONNX file, for runtimes without Python."""

import copy
import os
from pathlib import Path

import torch
from torch import Tensor, nn

from ffn_teach._checks import check_sizes, require
from ffn_teach._extras import need
from ffn_teach._files import replacing
from ffn_teach.fast.grouped import GroupedMoE
from ffn_teach.layers import MoELayer
from ffn_teach.layers.dispatch import by_search

MAX_BYTES = 2_000_000_000  # one ONNX file is one protobuf message


def export_onnx(ffn: nn.Module, d_model: int, path: str | os.PathLike[str]) -> Path:
    """Export ``ffn`` in eval mode, with input ``x`` and output ``y`` of any batch and length.

    The weights, of up to 2 GB, go in the same file. An MoE is exported with
    ``by_search``, and takes no mask.
    """
    check_sizes(d_model=d_model)
    size = sum(p.nbytes for p in ffn.parameters())
    allowed = "a layer with parameters (for skip_zeros, the FFN that it was made from)"
    require(size > 0, "ffn", type(ffn), allowed)
    require(size < MAX_BYTES, "the weights' size", size, f"under {MAX_BYTES:,} bytes")
    need("onnxscript", "export")

    # A size of 1 in the example would be taken for a constant.
    example = next(ffn.parameters()).new_zeros(2, 3, d_model)
    copied = _exportable(ffn)
    try:
        copied(example)
    except RuntimeError as error:
        raise ValueError(f"ffn does not run with d_model={d_model}: {error}") from error
    contents = to_onnx(nn.Sequential(copied), example)
    with replacing(Path(path)) as draft:
        draft.write_bytes(contents)
    return Path(path)


def _exportable(ffn: nn.Module) -> nn.Module:
    """A copy in which no MoE reads the lengths of its queues in Python."""
    stacked = (part for part in ffn.modules() if isinstance(part, GroupedMoE))
    copied = copy.deepcopy(ffn, {id(part): part.ungrouped() for part in stacked})
    for part in copied.modules():
        if isinstance(part, MoELayer):
            part.dispatch = by_search
    return copied.eval()


def to_onnx(layer: nn.Module, example: Tensor) -> bytes:
    sizes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length")},)
    program = torch.export.export(layer, (example,), dynamic_shapes=sizes)
    converted = torch.onnx.export(
        program,
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=sizes,
        verbose=False,
    )
    assert converted is not None
    return converted.model_proto.SerializeToString()
