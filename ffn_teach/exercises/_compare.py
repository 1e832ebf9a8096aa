"""Saying how two results differ."""

import numbers
from typing import Any

import numpy as np
from torch import Tensor

NUMERIC = Tensor | np.ndarray | np.bool_ | numbers.Real


def gap(got: Any, wanted: Any, tolerance: float, *, types: bool = True) -> str | None:
    """How ``got`` differs from ``wanted``, in words, or ``None`` if they agree.

    The error is relative: an absolute 0.001 would pass the wrong GELU. Counts are
    exact. A list may stand for a tensor, but with ``types``, flags must be booleans
    and indices integers, since nothing else can select.
    """
    kind = type(got).__name__
    if isinstance(wanted, list | tuple):
        if not _shape(got):
            return f"Expected {len(wanted)} results in a tuple or a list, got a {kind}."
        if len(got) != len(wanted):
            return f"Expected {len(wanted)} results, got {len(got):,}."
        for place, (a, b) in enumerate(zip(got, wanted, strict=True)):
            found = gap(a, b, tolerance, types=types)
            if found:
                if isinstance(b, numbers.Real) and len(wanted) > 1:
                    found += f" That is item {place} of your result."
                return found
        return None
    if not isinstance(wanted, NUMERIC):
        return None if got == wanted else f"Expected {wanted!r:.80}, got {got!r:.80}."

    b, shape = array(wanted), _shape(got)
    if shape is None:
        return f"Expected a {'tensor' if b.ndim else 'number'}, got a {kind}."
    # Shapes come first, so that a result of any size is never copied.
    if shape != b.shape and (b.ndim or set(shape) != {1}):
        expected = f"a result of shape {b.shape}" if b.ndim else "one number"
        return f"Expected {expected}, got {f'shape {shape}' if shape else 'a number'}."
    try:
        a = array(got).reshape(b.shape)
    except OverflowError:
        return "Your result is too large for a float. Is there a ** in place of a *?"
    except (TypeError, ValueError, RuntimeError):
        return f"Expected real numbers in rows of one length. Your {kind} has others."

    exact = b.dtype.kind != "f"
    found = _values(a, b, 0 if exact else tolerance)
    if found:
        return found
    if types and exact and b.ndim and b.size and a.dtype.kind != b.dtype.kind:
        needed = "booleans" if b.dtype.kind == "b" else "integers"
        return f"The values are right, but they must be {needed}, to serve as an index."
    return None


def _values(a: np.ndarray, b: np.ndarray, tolerance: float) -> str | None:
    equal = (a == b) | (np.isnan(a) & np.isnan(b))
    with np.errstate(all="ignore"):
        errors = np.where(equal, 0, a.astype(float) - b)
        if np.linalg.norm(errors) <= tolerance * np.linalg.norm(b[np.isfinite(b)]):
            return None
    if b.ndim == 0:
        return f"The answer should be {_shown(b)}, and yours is {_shown(a)}."
    if not np.isfinite(a[~equal]).all():
        return "Your result holds NaN or infinity."
    worst = np.unravel_index(np.abs(errors).argmax(), b.shape)
    return (
        f"The shape is right, but not the values. At {[int(i) for i in worst]} the "
        f"answer should be {_shown(b[worst])}, and yours is {_shown(a[worst])}."
    )


def _shown(number: Any) -> str:
    if number.dtype.kind == "b":
        return str(number)
    return f"{number + 0:,.{16 if float(number).is_integer() else 7}g}"


def _shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, list | tuple):
        return (len(value), *(_shape(value[0]) or () if value else ()))
    return tuple(getattr(value, "shape", ())) if isinstance(value, NUMERIC) else None


def array(value: Any) -> np.ndarray:
    """Real numbers as booleans, int64 or float64. Text is refused, not parsed."""
    if isinstance(value, list | tuple):
        return np.array([array(each) for each in value])
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.double() if value.is_floating_point() else value).numpy()
    if not isinstance(value, NUMERIC):
        raise TypeError
    result = np.asarray(value)
    if result.dtype.kind == "O" and not result.ndim:  # a fraction, or a long integer
        return result.astype(float)
    if result.dtype.kind not in "biuf":
        raise TypeError
    return result.astype({"b": bool, "f": float}.get(result.dtype.kind, np.int64))
