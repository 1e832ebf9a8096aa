"""Checks that keep the prose true."""

from decimal import Decimal
from typing import SupportsFloat

from ffn_teach.display import environment


def claim(statement: str, holds: object) -> None:
    """Check something that the text says.

    A false claim raises in the book's build and under pytest. For a reader, who may
    have changed a setting on purpose, it prints a note.
    """
    if holds:
        return
    if environment.strict():
        raise AssertionError(f"The text is no longer true: {statement}")
    print(f"Note: with your settings this differs from the text: {statement}")


def claim_number(
    what: str, measured: SupportsFloat, quoted: str, *, within: float | None = None
) -> None:
    """Check a number as the text prints it, such as ``"1.89"`` or ``"41.6%"``.

    It must round to ``quoted``, or else lie ``within`` that much of it, in the
    quoted units.
    """
    printed = Decimal(quoted.removesuffix("%").replace(",", "").replace("−", "-"))
    value = float(measured) * (100 if quoted.endswith("%") else 1)
    if within is None:
        within = 0.5000001 * 10.0 ** int(printed.as_tuple().exponent)
    statement = f"{what} is {quoted} (measured: {value:.6g})"
    claim(statement, abs(value - float(printed)) <= within)
