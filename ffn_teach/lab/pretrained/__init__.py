"""Loading, counting and saving real models."""

from ffn_teach.lab.pretrained.windows import token_windows

__all__ = ["token_windows"]
