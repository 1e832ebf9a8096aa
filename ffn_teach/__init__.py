"""Readable Transformer feed-forward layers, and probes to measure them."""

from ffn_teach import _guard  # noqa: F401
from ffn_teach.layers import (
    BottleneckFFN,
    ClampedGLUFeedForward,
    DynamicFFN,
    FFNSublayer,
    GatedFeedForward,
    GLUFeedForward,
    GPTFeedForward,
    LowRankFFN,
    MemoryEnhancedFFN,
    MoELayer,
    PositionwiseFeedForward,
    Routing,
    SparseFFN,
    collect_routing,
    initialize,
)

__version__ = "0.3.0"

__all__ = [
    "BottleneckFFN",
    "ClampedGLUFeedForward",
    "DynamicFFN",
    "FFNSublayer",
    "GLUFeedForward",
    "GPTFeedForward",
    "GatedFeedForward",
    "LowRankFFN",
    "MemoryEnhancedFFN",
    "MoELayer",
    "PositionwiseFeedForward",
    "Routing",
    "SparseFFN",
    "collect_routing",
    "initialize",
]
