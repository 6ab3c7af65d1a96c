"""Reads a printed quantity, such as `12.3k ops/s` or `1m30s`, and converts it to a given unit.

A quantity is a numeral or a duration, with the scale and the unit that follow it. `at`, `every` and
`whole` find quantities in a benchmark's output or in a file of samples, and `value` converts one. A
quantity is never read in part or by a guess: that raises a BadValueError which quotes the text.
"""

import itertools
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import units
from twinbench.model.units import Unit

_ONE = Fraction(1)
_PREFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


# The range of a measurement other than zero. It is far wider than any real one needs, and narrow
# enough that squares and ratios of values cannot overflow a float.
SMALLEST, LARGEST = 1e-30, 1e30

_GROUPING = "'’_\u00a0\u2009\u202f"
_GAP = "[ \t\u00a0\u2009\u202f]"
_DECIMAL = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
# Most values in a large file have this form, so it has a fast path.
_PLAIN = re.compile(_DECIMAL)
_PART = rf"({_DECIMAL}) ?(days?|d|hours?|hrs?|h|min(?:ute)?s?|[mµμun]?s(?:ec(?:ond)?s?)?|m)"
_DURATION = rf"{_PART}(?: ?{_PART}){{1,5}}(?![^\W\d])"
_CLOCK = r"(?:[0-9]{1,3}-)?[0-9]{1,9}(?::[0-9]{2}){1,2}(?:\.[0-9]{1,20})?(?![0-9])"
# This matches invalid numerals too, so that all of 1.2.3 or 12,34 is refused and no part is read.
_NUMERAL = rf"(?:[0-9]|\.[0-9])(?:[0-9]|[.,{_GROUPING}](?=[0-9]))*(?:\.?[eE][+-]?[0-9]+)?"
_NOT_A_NUMBER = r"(?i:nan|inf(?:inity)?)(?![^\W\d])|∞"
# The second form is how a program prints ± in a locale that lacks it.
PLUS_OR_MINUS = r"(?:Â?±|\+/?[-−]|(?<=[0-9] )[?\ufffd]{1,2})(?:\([0-9.]+%\))?"
_BODY = re.compile(
    rf"(?P<sign>[-+−<]?)(?:(?P<duration>{_DURATION})|(?P<clock>{_CLOCK})"
    rf"|(?P<numeral>{_NUMERAL})|{_NOT_A_NUMBER})"
)
_WORD = r"(?:[^\W\d_]+|[%#])"
_UNIT = re.compile(
    rf"(?P<gap>{_GAP}*(?:{PLUS_OR_MINUS}{_GAP}*{_DECIMAL}{_GAP}*)?[\[(]?)"
    rf"(?P<unit>(?:per )?{_WORD}(?:(?:/| per ){_WORD}){{0,2}}|/{_WORD}|)"
)
_NUMERALS = {
    mark: re.compile(
        rf"(?:(?:[0-9]+|[1-9][0-9]{{0,2}}([{other}\s{_GROUPING}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}})"  # as in India: 12,34,567
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}


class Quantity(NamedTuple):
    """A quantity as it was printed, split into its parts. Positions refer to the searched text."""

    text: str  # all of it, for messages
    start: int
    body_end: int  # where the numeral or the duration ends
    end: int
    sign: str = ""
    numeral: str = ""
    duration: str = ""
    scale: str = ""  # the k of `12.3k ops/s`, or a word such as million
    unit: str = ""
    is_attached: bool = False  # no space stands before the unit
    is_flat_range: bool = False  # as in fio's `301-301msec`


def at(text: str, start: int) -> Quantity | None:
    """Returns the quantity that starts exactly at this position, or None."""
    if not (body := _BODY.match(text, start)):
        return None
    if body["duration"] and (gap := _end_of_first_time(text, body)):
        body = _BODY.match(text, start, gap) or body
    scale, end = "", body.end()
    repeated = re.compile("-([0-9.]+)").match(text, end)
    is_flat_range = bool(repeated and repeated[1] == body[0])
    if is_flat_range:
        end += 1 + len(body[0])
    after = _unit_at(text, end)
    if units.is_scale(after["unit"]):
        following = _unit_at(text, after.end())
        is_word = after["unit"].lower() in units.SCALE_WORDS
        if is_word or (following["gap"] == " " and units.parse(following["unit"]).period):
            scale, end, after = after["unit"], after.end(), following
    unit = "" if after["gap"] and _is_label(after["unit"], text, after.end()) else after["unit"]
    end = after.end() if unit else end
    return Quantity(
        text=text[start:end],
        start=start,
        body_end=body.end(),
        end=end,
        sign=body["sign"],
        numeral=body["numeral"] or "",
        duration=body["duration"] or body["clock"] or "",
        scale=scale,
        unit=unit,
        is_attached=not after["gap"],
        is_flat_range=is_flat_range,
    )


def every(text: str) -> Iterator[Quantity]:
    """Yields the quantities in a text. It skips digits inside a word, as in sqlite3 or utf-8."""
    end = 0
    for start in re.finditer(r"(?a)(?<![\w.+−-])(?<![0-9],)[-+−<.0-9nNiI∞]", text):
        if start.start() >= end and (found := at(text, start.start())):
            end = found.body_end
            yield found


def whole(text: str) -> Quantity:
    """Reads a text that must be exactly one quantity, such as a field of a CSV file.

    Since it cannot hold two numbers, a space between digits is a thousands separator.
    """
    if _PLAIN.fullmatch(text):
        return Quantity(text, 0, len(text), len(text), numeral=text)
    packed = re.sub(r"(?<=[0-9])\s(?=[0-9])", "\u202f", text)
    packed = re.sub(r"(?<=[0-9])[.,]$", "", re.sub(r"^(?=,[0-9])", "0", packed))
    found = at(packed, 0)
    if not found or found.end < len(packed) or found.is_flat_range:
        raise _unreadable(text)
    return found._replace(text=text, is_attached=True)


def value(
    found: Quantity,
    unit: str,
    decimal: str = ".",
    *,
    is_vouched: bool = False,
    base: int | None = None,
) -> float:
    """Returns the quantity's value in `unit`. `decimal` is the text's decimal mark.

    `is_vouched` means that the user's own pattern spells out what follows the number. That text is
    then the same in every sample and the user has seen it, so a unit that cannot be converted is
    accepted as it is. `base` is 1000 if the text shows that its MB is 1000 kB.
    """
    if found.sign not in ("", "+"):
        raise _unreadable(found.text)
    if decimal == "." and not (found.scale or found.unit) and _PLAIN.fullmatch(found.numeral):
        return float(found.numeral)
    if found.duration:
        exact = _seconds(found) * _conversion_factor(found._replace(unit="s", scale=""), unit)
    elif decimal in decimal_marks(found.numeral):
        digits = re.sub(rf"[^0-9eE+\-{decimal}]", "", found.numeral).replace(",", ".")
        exact = Fraction(digits) * _conversion_factor(found, unit, is_vouched, base)
    else:
        raise _unreadable(found.text)
    if exact and not SMALLEST <= exact <= LARGEST:
        hint = f"Use a unit in which it lies between {SMALLEST:g} and {LARGEST:g}."
        raise BadValueError(f"{found.text[:40]!r} is out of range", hint)
    return float(exact)


def is_relative(found: Quantity, declared: str) -> bool:
    """Returns whether this is a ratio (12%, 1.5x) where a time, size or rate is wanted."""
    is_measure = units.parse(declared).kind in ("time", "data") or units.is_rate(declared)
    is_multiple = found.unit in ("x", "X") and found.is_attached
    return is_measure and (is_multiple or found.unit in ("%", "percent"))


def decimal_marks(numeral: str) -> list[str]:
    """Returns those of "." and "," that could be the decimal mark of this numeral."""
    if len(numeral) > 400:
        return []
    return [mark for mark, pattern in _NUMERALS.items() if pattern.fullmatch(numeral)]


def is_doubtful(numeral: str) -> bool:
    """Whether the two decimal marks give different values, as for 1,234."""
    return len(decimal_marks(numeral)) == 2 and bool(re.search("[.,]", numeral))


def ambiguity_error(text: str) -> BadValueError:
    """Returns the error for a numeral that `is_doubtful`."""
    return BadValueError(
        f"{text[:40]!r} could be a decimal or a thousand times as much",
        "Write values without thousands separators, or add a zero to a decimal: 1.2340.",
    )


def _end_of_first_time(text: str, body: re.Match[str]) -> int | None:
    """Returns where the first time ends if there are several. `8 ms 9 ms` is two, `1m 30s` one."""
    parts = re.compile(_PART).finditer(text, *body.span("duration"))
    for one, other in itertools.pairwise(parts):
        if one.end() < other.start():
            size, smaller = units.parse(one[2]).size, units.parse(other[2]).size
            goes_on = "." not in one[1] and max(smaller, Fraction(other[1]) * smaller) < size
            return None if goes_on else one.end()
    return None


def _unit_at(text: str, start: int) -> re.Match[str]:
    match = _UNIT.match(text, start)
    assert match  # every part of it is optional
    return match


def _is_label(word: str, text: str, end: int) -> bool:
    """Whether a word names the next number, as in `avg 12 min 3` or `ops=5 bytes=20`."""
    if word.lower() == "min" and re.compile(r" +[0-9]").match(text, end):
        return True
    return len(word) > 2 and bool(re.compile(r" ?[=:] *[0-9]").match(text, end))


def _seconds(found: Quantity) -> Fraction:
    if ":" not in found.duration:
        parts = re.findall(_PART, found.duration)
        sizes = [units.parse(name).size for _, name in parts]
        if sizes != sorted(set(sizes), reverse=True):
            raise _unreadable(found.text)
        return sum(
            (Fraction(n) * size for (n, _), size in zip(parts, sizes, strict=True)), Fraction()
        )
    days, _, clock = found.duration.rpartition("-")
    first, *rest = map(Fraction, clock.split(":"))
    stated = units.seconds_in(found.unit)
    if max(rest) >= 60 or stated not in (None, 1, 60) or (days and len(rest) == 1):
        raise _unreadable(found.text)
    if len(rest) == 1 and "." not in clock and not stated:
        hint = "Write it like 1m30s, 1:30.0 or 0:01:30."
        raise BadValueError(f"{found.text[:40]!r} could be minutes or hours", hint)
    for part in rest:
        first = first * 60 + part
    return first + int(days or 0) * 86400


def _conversion_factor(
    found: Quantity, declared: str, is_vouched: bool = False, base: int | None = None
) -> Fraction:
    """Returns the factor from the printed unit to the `declared` one, or raises if it is uncertain.

    `value` explains the last two arguments.
    """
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


def _with_known_base(
    found: Quantity, printed: Unit, declared: str, is_vouched: bool, shown: int | None
) -> Unit:
    """Returns the printed unit with its prefix fixed as a power of 1000 or of 1024.

    Programs print MB for both. So this raises unless the declared unit or the output decides it.
    """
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
    """Returns the factor between units that differ only in a prefix: Mwidgets/s and widgets/s."""
    for (one, size), (other, other_size) in itertools.product(_PREFIXES.items(), repeat=2):
        stem = printed.removeprefix(one)
        if stem and printed.startswith(one) and declared == other + stem:
            return Fraction(size, other_size)
    return None


def _conversion(printed: Unit, wanted: Unit, is_bare_scale: bool) -> Fraction | None:
    """Returns the factor between two parsed units, or None if they measure different things."""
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


def _unreadable(text: str) -> BadValueError:
    return BadValueError(
        f"{text[:40]!r} is not a positive number", "Write it like 1234.5, 12.3k or 1m30s."
    )


def _unconvertible(found: Quantity, declared: str) -> BadValueError:
    hint = "Set `unit` to the one that is printed."
    return BadValueError(f"{found.text[:40]!r} cannot be converted to {declared} for certain", hint)
