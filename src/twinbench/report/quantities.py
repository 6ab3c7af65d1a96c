"""Writes measured values as people do: 787 µs, 6 allocations, 2.16 M ops/s."""

import math
from collections.abc import Sequence

from twinbench.model import units

# A value has this many significant digits, unless its samples are steadier than that.
_USUAL_DIGITS = 3
# A count that never varies gets this many digits, and is then written in full, with no prefix.
_EXACT_DIGITS = 12

_ALLOCATIONS = "allocs/op"
_TIMES = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_BYTES = {"TiB": 2.0**40, "GiB": 2.0**30, "MiB": 2.0**20, "KiB": 2.0**10, "B": 1.0}
_MULTIPLES = {"T ": 1e12, "G ": 1e9, "M ": 1e6, "": 1.0}


def number(value: float, digits: int = _USUAL_DIGITS) -> str:
    """Returns a value rounded to some significant digits, such as `1.61` or `12,300`.

    Zeros that only pad an exact value are left out: 6 is `6`, and 6.001 is `6.00`.
    """
    if value and not 1e-4 <= value < 1e15:
        return f"{value:.{min(digits, _USUAL_DIGITS)}g}"
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(rounded))) if rounded else 0
    text = f"{rounded:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals and math.isclose(rounded, value) else text


def convenient_unit(value: float, unit: str) -> tuple[float, str]:
    """Returns a divisor and a unit in which the value is easy to read, such as (0.001, "ms").

    A unit is kept if its size is not certain, as with MB, or if it already has a prefix.
    """
    head, slash, per = unit.partition("/")
    meaning = units.parse(unit)
    if (seconds := units.seconds_in(head)) and seconds <= 1:
        choices = {name + slash + per: size / float(seconds) for name, size in _TIMES.items()}
    elif head in _BYTES:
        choices = {name + slash + per: size / _BYTES[head] for name, size in _BYTES.items()}
    elif meaning.kind in ("count", "unknown") and meaning.size == 1:
        choices = {prefix + unit: size for prefix, size in _MULTIPLES.items()}
    else:
        choices = {unit: 1.0}
    # A value such as 999.7 ms is rounded to 1.00 s, so it takes the larger unit.
    fitting = (name for name, size in choices.items() if value >= 0.9995 * size)
    name = next(fitting, [*choices][-1])
    return (choices[name], name) if value else (1.0, unit.replace("us", "µs", head == "us"))


def quantity(value: float, unit: str, digits: int = _USUAL_DIGITS) -> str:
    """Returns a value with its unit, such as `787 µs` for 0.000787 and "s"."""
    if unit == _ALLOCATIONS:
        text = number(value, digits)
        return f"{text} allocation{'' if text == '1' else 's'}"
    is_exact_count = digits == _EXACT_DIGITS and units.parse(unit).kind != "time"
    size, name = (1.0, unit) if is_exact_count else convenient_unit(value, unit)
    return f"{number(value / size, digits)} {name}".rstrip()


def measured_digits(samples: Sequence[float]) -> int:
    """Returns how many digits a typical value of these samples deserves.

    That is one more than the samples agree in, and never fewer than usual.
    """
    if len(samples) < 2 or not (most := max(samples)):
        return _USUAL_DIGITS
    if not (spread := (most - min(samples)) / most):
        return _EXACT_DIGITS if most % 1 == 0 else 2 * _USUAL_DIGITS
    return max(_USUAL_DIGITS, min(1 - math.ceil(math.log10(spread)), 2 * _USUAL_DIGITS))


def values(before: float | None, after: float | None, unit: str, *, differ: bool = False) -> str:
    """Returns two values as in `from 810 ms to 1.30 s`, or nothing if either is missing.

    If they are known to `differ`, they get as many digits as it takes to see that.
    """
    if before is None or after is None:
        return ""
    for digits in range(_USUAL_DIGITS, _EXACT_DIGITS if differ else _USUAL_DIGITS + 1):
        if f"{before:.{digits}g}" != f"{after:.{digits}g}":
            start = (
                number(before, digits) if unit == _ALLOCATIONS else quantity(before, unit, digits)
            )
            return f"from {start} to {quantity(after, unit, digits)}"
    return f"{quantity(after, unit)} on both sides"


def adding_up(parts: Sequence[float], total: float, unit: str) -> list[str]:
    """Returns signed texts for some parts of a total, then for the remainder, then for the total.

    All have one unit and are rounded alike. The remainder is taken after the rounding, so that the
    figures add up exactly as they are written.
    """
    largest = max(map(abs, (*parts, total)))
    size, name = convenient_unit(largest / 10, unit)  # so that the smaller parts read well too
    decimals = max(0, _USUAL_DIGITS - 1 - math.floor(math.log10(largest / size or 1)))
    *rounded, whole = (round(amount / size, decimals) for amount in (*parts, total))
    amounts = *rounded, whole - sum(rounded), whole
    return [f"{amount:+z,.{decimals}f} {name}" for amount in amounts]
