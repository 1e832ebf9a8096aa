"""Telling a real gap from the luck of the seeds."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# Student's t for a two-sided 95% interval, by degrees of freedom. Between two
# entries the larger value is used, which can only widen the interval.
T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365}
T_95 |= {8: 2.306, 9: 2.262, 14: 2.145, 19: 2.093, 29: 2.045}


@dataclass(frozen=True)
class Difference:
    """A mean difference, and the half-width of its 95% confidence interval."""

    mean: float
    margin: float

    @property
    def verdict(self) -> str:
        """``"lower"`` or ``"higher"``; ``"within noise"`` if the interval holds 0."""
        if abs(self.mean) <= self.margin:
            return "within noise"
        return "lower" if self.mean < 0 else "higher"

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ± {self.margin:.3f} ({self.verdict})"


def difference(these: ArrayLike, those: ArrayLike) -> Difference:
    """``these - those``, paired by seed: runs with one seed saw the same batches."""
    a, b = np.asarray(these, dtype=float), np.asarray(those, dtype=float)
    if a.shape != b.shape or a.ndim != 1 or len(a) < 2:
        raise ValueError(
            f"difference needs two equally long lists of at least 2 results, "
            f"got shapes {a.shape} and {b.shape}"
        )
    gaps = a - b
    if not np.isfinite(gaps).all():
        raise ValueError(f"difference needs finite results, got {a} and {b}")
    t = T_95[max(freedom for freedom in T_95 if freedom < len(a))]
    return Difference(
        gaps.mean().item(), t * gaps.std(ddof=1).item() / math.sqrt(len(a))
    )
