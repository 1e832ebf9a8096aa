"""For the tests of work that is set: judge an answer by its own work alone."""

import sys
from collections.abc import Callable
from itertools import combinations
from types import FrameType
from typing import Any
from unittest.mock import patch

from torch import Tensor, testing

FINISHED = ("ffn_teach.", "transformers.")
OUR_WATCH = (
    __name__,
    "ffn_teach.exercises._guard",
)  # a print passes through the second
AUTOGRAD = (
    "torch.autograd.grad(",
    "torch.autograd.backward(",
    "torch.autograd.forward_ad.make_dual(",
    "torch._functorch.eager_transforms.",  # torch.func's gradients, and not its vmap
)


class BorrowedError(AssertionError):
    """The answer calls code that it was meant to replace."""


class MissingError(AssertionError):
    """There is no function or class of the answer's name."""


def own(answer: Callable[..., Any], *, autograd: bool = True) -> Callable[..., Any]:
    """``answer``, made to fail if it runs any code of ours or of transformers'.

    That sees through an alias, a wrapper and a subclass. It cannot see a copy. With
    ``autograd=False``, asking PyTorch for a gradient fails too.
    """
    refused = FINISHED if autograd else FINISHED + AUTOGRAD
    if not callable(answer):
        raise MissingError("The answer is not defined yet: run its cell first.")

    def watched(*args: Any, **kwargs: Any) -> Any:
        borrowed: list[str] = []

        def note(frame: FrameType, event: str, _: Any) -> None:
            module = frame.f_globals.get("__name__")
            name = f"{module}.{frame.f_code.co_qualname}()"
            if event == "call" and module not in OUR_WATCH and name.startswith(refused):
                borrowed.append(name)

        before = sys.getprofile()
        sys.setprofile(note)
        try:
            result = answer(*args, **kwargs)
        finally:
            sys.setprofile(before)
            if borrowed:
                raise BorrowedError(f"Write this yourself: it calls {borrowed[0]}.")
        if result is None:
            raise AssertionError("The answer returned nothing.")
        return result

    return watched


def expect(what: str, got: Any, wanted: Tensor, room: float | None = None) -> None:
    """Fail unless ``got`` is close to ``wanted``, in words that give no value away."""
    if not isinstance(got, Tensor):
        fault = f"is of type {type(got).__name__}, and should be a tensor"
    elif got.shape != wanted.shape:
        fault = f"has the shape {tuple(got.shape)}, and not {tuple(wanted.shape)}"
    elif got.dtype != wanted.dtype:
        fault = f"has the dtype {got.dtype}, and not {wanted.dtype}"
    elif not got.isfinite().all():
        fault = "holds NaN or infinity"
    else:
        testing.assert_close(
            got, wanted, rtol=room, atol=room, msg=f"{what} has the wrong values."
        )
        return
    raise AssertionError(f"{what} {fault}.")


def with_stand_ins(
    env: dict[str, Any], check: Callable[..., Any], /, *args: Any, **stand_ins: Any
) -> None:
    """Run ``check(*args)`` with sound versions of earlier answers put into ``env``.

    A sound answer may lean on something that the student's earlier ones have and ours
    lack, such as an extra argument. So the check passes if it does so with any mix of
    theirs and ours. Otherwise its error is the one that it raised with all of ours.
    """
    errors = []
    for count in range(len(stand_ins), -1, -1):
        for chosen in combinations(stand_ins.items(), count):
            try:
                with patch.dict(env, chosen):
                    check(*args)
            except Exception as error:
                errors.append(error)
            else:
                return
    raise errors[0]


def transposed(tensor: Tensor) -> Tensor:
    """An equal copy, laid out in memory as after a transpose, which ``view`` refuses."""
    backwards = list(reversed(range(tensor.ndim)))
    return tensor.permute(backwards).contiguous().clone().permute(backwards)
