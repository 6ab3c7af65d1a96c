"""From the unit that was printed to the declared one. What is not certain is a BadValueError."""

import itertools
import re
from fractions import Fraction
from typing import Protocol

from twinbench.core.errors import BadValueError
from twinbench.model import units
from twinbench.model.units import Unit

_ONE = Fraction(1)
_PREFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


class Printed(Protocol):
    """The parts of a `Quantity` that decide its unit."""

    @property
    def text(self) -> str: ...
    @property
    def scale(self) -> str: ...
    @property
    def unit(self) -> str: ...
    @property
    def is_attached(self) -> bool: ...


def factor(
    found: Printed, declared: str, is_vouched: bool = False, base: int | None = None
) -> Fraction:
    """What the numeral is multiplied by to be in the declared unit."""
    wanted, printed = units.parse(declared), units.parse(f"{found.scale} {found.unit}")
    if not found.scale and found.unit in ("", declared):
        return _ONE
    if not found.scale and not {printed.kind, wanted.kind} & {"time", "data"}:
        if found.unit.lower() == declared.lower():
            return _ONE
        if ratio := _between_prefixes(found.unit, declared):
            return ratio
    if is_relative(found, declared) and not is_vouched:
        raise _unconvertible(found, declared)
    if found.scale and printed.kind in ("time", "data"):
        raise _unconvertible(found, declared)
    if found.unit == "m" and wanted.kind != "time":  # metres, milli or million
        if is_vouched:
            return _ONE
        raise _unconvertible(found, declared)
    is_bare_scale = units.is_scale(re.split("/| per ", found.unit)[0])
    if is_bare_scale and wanted.kind == "data":  # openssl's 12.3k is 12.3 kB
        printed = printed._replace(kind="data")
    is_own_prefix = is_bare_scale or found.scale
    if (
        is_own_prefix
        and wanted.kind == "unknown"
        and declared[:1] == (found.scale or found.unit)[0]
    ):
        raise _unconvertible(found, declared)  # the M of `Mwidgets` may or may not be a prefix
    if printed.kind == "unknown" and not printed.period:
        is_known = found.unit in ("x", "X", "%") or declared.lower().startswith(found.unit.lower())
        is_no_suffix = re.fullmatch("(?!k|mill|bill)[a-z]{5,}", found.unit)  # as in 0.25elapsed
        if found.is_attached and not (is_known or is_no_suffix or is_vouched):
            raise _unconvertible(found, declared)
        return _ONE
    if printed.has_either_base and wanted.kind == "data":
        printed = _with_known_base(found, printed, declared, is_vouched, base)
    ratio = _conversion(printed, wanted, is_bare_scale)
    if ratio is None and not is_vouched:
        raise _unconvertible(found, declared)
    return ratio or _ONE


def is_relative(found: Printed, declared: str) -> bool:
    """Whether this is a share or a multiple, such as 12% or 1.5x, and the unit a measure."""
    is_measure = units.parse(declared).kind in ("time", "data") or units.is_rate(declared)
    is_multiple = found.unit in ("x", "X") and found.is_attached
    return is_measure and (is_multiple or found.unit in ("%", "percent"))


def _with_known_base(
    found: Printed, printed: Unit, declared: str, is_vouched: bool, shown: int | None
) -> Unit:
    """A printed MB is converted only where something says how large it is."""
    wanted = units.parse(declared)
    is_same_prefix = printed.power == wanted.power and not wanted.is_bits
    if wanted.base:
        return printed.with_base(wanted.base)
    if is_same_prefix and (is_vouched or not wanted.is_binary):
        return printed._replace(size=wanted.size)
    if shown:
        return printed.with_base(shown)
    if wanted.is_binary and printed.power == 1 and not wanted.period:  # Linux's kB
        return printed.with_base(1024)
    raise BadValueError(
        f"{found.text[:40]!r} cannot be converted to {declared} for certain: an MB may be "
        "1000 kB or 1024 KiB",
        f"Say which the program means, with the unit `{declared} (1000)` or `{declared} (1024)`.",
    )


def _between_prefixes(printed: str, declared: str) -> Fraction | None:
    """Converts Mwidgets/s to widgets/s, though we know nothing of widgets."""
    for (one, size), (other, other_size) in itertools.product(_PREFIXES.items(), repeat=2):
        stem = printed.removeprefix(one)
        if stem and printed.startswith(one) and declared == other + stem:
            return Fraction(size, other_size)
    return None


def _conversion(printed: Unit, wanted: Unit, is_bare_scale: bool) -> Fraction | None:
    if printed.period and not wanted.period:
        # A declared name such as `throughput` or `points` does not say what its period is.
        if wanted.kind in ("time", "data") or printed.period != 1:
            return None
        printed = printed._replace(period=None)
    periods = wanted.period / printed.period if wanted.period and printed.period else _ONE
    measures = {printed.kind, wanted.kind} & {"time", "data"}
    if not measures:
        # In `5 requests` for a unit of Mreq/s, only an explicit rate or prefix converts.
        is_explicit = printed.kind == "count" and (printed.size > 1 or printed.period)
        return periods * (printed.size / wanted.size if is_explicit else _ONE)
    if printed.kind != wanted.kind:
        if is_bare_scale and not printed.period:  # fio's 2958.0k nanoseconds
            return printed.size
        # A word such as `iterations` after a time only starts the next phrase.
        return _ONE if printed == Unit("count") else None
    if wanted.kind == "time":
        return printed.size / wanted.size if printed.period == wanted.period else None
    bits = _ONE
    if printed.is_bits is not None and wanted.is_bits is not None:
        bits = Fraction(8) ** (wanted.is_bits - printed.is_bits)
    return periods * bits * printed.size / wanted.size


def _unconvertible(found: Printed, declared: str) -> BadValueError:
    hint = "Set `unit` to the one that is printed."
    return BadValueError(f"{found.text[:40]!r} cannot be converted to {declared} for certain", hint)
