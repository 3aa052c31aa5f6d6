"""The output rate, from the `factor` and `fps` arguments of the Python API."""

from fractions import Fraction
from numbers import Integral

from demfi.errors import DemfiError
from demfi.limits import MAX_FACTOR
from demfi.timing import Pace


def pace_of(factor: int | None, fps: float | Fraction | str | None) -> Pace:
    """With neither, the factor is 2."""
    if fps is not None:
        if factor is not None:
            raise DemfiError("factor and fps both set the rate; give one of them")
        return Pace(fps=parse_rate(fps, "fps"))
    factor = 2 if factor is None else factor
    if not isinstance(factor, Integral) or not 1 <= factor <= MAX_FACTOR:
        raise DemfiError(f"factor is {factor!r}; use a whole number from 1 to {MAX_FACTOR}")
    return Pace(factor=int(factor))


def parse_rate(value: float | Fraction | str, name: str) -> Fraction:
    try:
        rate = Fraction(str(value).replace(" ", "")).limit_denominator(10_000)
    except (ValueError, ZeroDivisionError):
        rate = Fraction(0)
    if not 0 < rate <= 100_000:
        raise DemfiError(f"{name} is {str(value)!r}; give frames a second, such as 60, 59.94 or 60000/1001")
    return rate
