"""Reading the quantity that a benchmark printed. Refusals are BadValueError."""

import re

from twinbench.core.errors import BadValueError
from twinbench.guest import patterns
from twinbench.model import quantity, units
from twinbench.model.quantity import Quantity

# Colours, erasing, the cursor's visibility, character sets and window titles.
_INVISIBLE = re.compile(
    r"\x1b(?:\[[0-9;:?]*[mKhl]|[()][A-Z0-9]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\x0e\x0f\ufeff]"
)
_CURSOR_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[78M]|\r\n|[\r\x08]")
_MARGIN = re.compile(
    rf"{quantity.PLUS_OR_MINUS}[ \t]*(?:\.?[0-9](?:[.,]?[0-9]|[eE][+-]?[0-9])*|NaN|∞)(?: ?%)?"
)


def visible(output: str) -> str:
    """The text without a terminal's codes. What was overwritten becomes a line of its own."""
    return _CURSOR_MOVES.sub("\n", _INVISIBLE.sub("", output))


def number(output: str, pattern: str, unit: str) -> float:
    return reading(output, pattern, unit)[1]


def reading(output: str, pattern: str, unit: str) -> tuple[Quantity, float]:
    """The quantity as it was printed, and its value in `unit`."""
    text = _without_margins(visible(output), pattern)
    match = (
        patterns.last_match(text, pattern, unit) if pattern else patterns.on_last_line(text, unit)
    )
    if not (found := match.found):
        line = patterns.line_at(text, match.start)
        raise BadValueError(f"{line[:80]!r} holds no number where '{pattern}' has {{}}", "")
    _refuse_a_part(text, found, pattern)
    if "," in found.numeral and quantity.is_doubtful(found.numeral) and not _groups_digits(text):
        raise BadValueError(quantity.doubt(found.text).message, "Print it without separators.")
    if quantity.decimal_marks(found.numeral) == [","]:
        raise BadValueError(f"{found.text[:40]!r} is in another locale", "Print it with LC_ALL=C.")
    # A line with both MB and MiB, as from dd or fio, keeps the two apart.
    base = 1000 if re.search(r"[0-9] ?[KMGT]iB", patterns.line_at(text, found.start)) else None
    as_printed, is_vouched = found, match.is_vouched
    if heading := _unit_in_heading(text, found, unit):
        numeral = repr(quantity.value(found, heading, is_vouched=is_vouched))
        found = found._replace(text=f"{numeral} {heading}", numeral=numeral, unit=heading, scale="")
        is_vouched = heading in pattern
    return as_printed, quantity.value(found, unit, is_vouched=is_vouched, base=base)


def line_of(output: str, found: Quantity) -> str:
    """The line in which `reading` found this quantity."""
    return patterns.line_at(visible(output), found.start)


def _without_margins(text: str, pattern: str) -> str:
    """Spaces take the place of the `± 7.1` in `410.2 ± 7.1 ops/s`, unless the pattern names it."""
    before, _, after = pattern.partition("{}")
    sign = quantity.PLUS_OR_MINUS
    if re.search(sign, after) or re.search(rf"{sign} *(?:$|{{_}})", before):
        return text
    kept = list(text)
    for margin in _MARGIN.finditer(text):
        start, end = margin.span()
        # In `31.5 ms ± 400 us`, the margin has a unit of its own.
        first = re.search(rf"[0-9] ?({patterns.UNIT}) *$", text[max(start - 40, 0) : start])
        if first and (own := re.compile(rf" ?({patterns.UNIT})").match(text, end)):
            is_measure = units.parse(own[1]).kind in ("time", "data")
            if is_measure or own[1] in (first[1], own[0]):
                end = own.end()
        kept[start:end] = " " * (end - start)
    return "".join(kept)


def _groups_digits(text: str) -> bool:
    """Whether some numeral, such as 1,234.5, shows that this program groups digits with commas."""
    numerals = (found.numeral for found in quantity.every(text) if "," in found.numeral)
    return {tuple(quantity.decimal_marks(n)) for n in numerals} - {(".", ",")} == {(".",)}


def _unit_in_heading(text: str, found: Quantity, unit: str) -> str | None:
    """fio writes `lat (usec): avg=12.3` and `bw (KiB/s): avg=9`, with new units in each run."""
    wanted, own = units.parse(unit), units.parse(found.unit)
    if found.duration or own.kind in ("time", "data") or own.period:
        return None
    left = patterns.left_of(text, found.start)
    left = re.sub(r"(?i)(?<=\w)(?<!time)(?<!latency)(?<!duration)(?<!elapsed)\(s\)", "", left)
    names: list[str] = re.findall(rf"[(\[] *({patterns.UNIT}) *[)\]]", left)
    for name in reversed(names):
        named = units.parse(name)
        if (named.kind, bool(named.period)) != (wanted.kind, bool(wanted.period)):
            continue
        # Here (min) is the minimum, and (b) the second item of a list.
        if named.period or named.power or (named.kind == "time" and named.size <= 1):
            return name
        if named.kind == "data" and len(name) > 1:
            return name
    return None


def _refuse_a_part(text: str, found: Quantity, pattern: str) -> None:
    """Refuses a numeral whose neighbours may belong to it."""
    before, _, after = pattern.partition("{}")
    left, right = patterns.left_of(text, found.start), text[found.body_end :]
    head = tail = None
    if re.match(r"[0-9]{3}(?![0-9])", found.numeral) and not before.strip():
        head = re.search(r"(?<![\w.,:/-])[1-9][0-9]{0,2}(?: [0-9]{3})* $", left[-60:])
    if re.fullmatch("[1-9][0-9]{0,2}", found.numeral) and not re.match(" *[0-9]", after):
        tail = re.match(r"(?: [0-9]{3}(?![0-9]))+", right)
    if head or tail:
        both = (head[0] if head else "") + found.numeral + (tail[0] if tail else "")
        raise BadValueError(f"{both[:40]!r} could be one number or several", patterns.MORE_WORDS)
    # A range, a power, a hexadecimal number, or Windows' way to print infinity.
    more = re.match(r"[-–^][0-9]\S*| ?[x×*] ?10\^\S*|[⁻⁰¹²³⁴-⁹]+|x[0-9a-fA-F]+|\.#\w+", right)
    is_explained = (after.startswith("-") and right.startswith("-")) or found.is_flat_range
    if more and not is_explained:
        raise BadValueError(f"{(found.numeral + more[0])[:40]!r} is not one plain number", "")
