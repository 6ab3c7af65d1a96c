"""Where a benchmark's pattern fits its output. Refusals are BadValueError."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import conversion, quantity, units
from twinbench.model.quantity import Quantity

_NO_VALUE = re.compile(
    r"(?i)[^a-z]*|.*[0-9].*|\W*(n/?a|null|nil|none|err(or)?|fail\w*|unknown|undefined|invalid"
    r"|timeout|skipped|overflow|[a-z]*nan\w*|inf(inity)?)\W*"
)
UNIT = r"[^\W\d_]+(?:/[^\W\d_]+)*"
MORE_WORDS = "Add the words around the number to `pattern`."
# What {_} stands for in a pattern.
_SKIPPED = rf"(?<![0-9A-Za-z_.])[-+−]?[0-9](?:[.,]?[0-9]|[eE][+-]?[0-9])*+(?: ?(?:%|{UNIT}))?"


class NoMatchError(BadValueError):
    """The pattern fits nowhere in the text."""


class Match(NamedTuple):
    """A place where the pattern fits."""

    start: int  # of what stands in place of {}
    lead: str  # the line before the match, without its quantities
    found: Quantity | None  # None where something else stands there
    is_vouched: bool = False  # the pattern spells out what follows the numeral
    has_other_unit: bool = False  # than the one in the pattern


def line_at(text: str, position: int) -> str:
    return (left_of(text, position) + text[position:].partition("\n")[0]).strip()


def left_of(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def on_last_line(text: str, unit: str) -> Match:
    text = text.rstrip()
    start = text.rfind("\n") + 1
    found = [one for one in quantity.every(text) if one.start >= start and not _is_version(one)]
    plain = [one for one in found if re.fullmatch(r"[0-9.eE+-]*", one.numeral)]
    if len(plain) == 1 and plain[0].unit == unit:  # as in `1,234 rows in 5 s`
        found = plain
    if len(found) != 1:
        raise BadValueError(
            f"its last line, {text[start:].strip()[:60]!r}, does not hold exactly one number",
            "Say where the number stands with `pattern`.",
        )
    return Match(found[0].start, "", found[0])


def _is_version(found: Quantity) -> bool:
    return found.numeral.count(".") > 1 and not quantity.decimal_marks(found.numeral)


def _literal(text: str) -> str:
    """A space in a pattern stands for any white space, or none, and {_} for another quantity."""
    words = (_SKIPPED.join(map(re.escape, word.split("{_}"))) for word in re.split(" +", text))
    return r"\s*".join(words)


def _label(before: str) -> str:
    """Its words are whole: 'read {}' fits neither `thread 5` nor `read64`."""
    before = before.lstrip(" ")
    words = _literal(before.rstrip(" "))
    if re.match("[0-9]", before):
        words = rf"(?<![0-9.A-Za-z]){words}"
    elif re.match("[A-Za-z]", before):
        words = rf"(?<![A-Za-z]){words}"
    if re.search(r"(?a)\w +$", before):
        words += r"(?!\S)"
    return words + (r"\s*" if before.endswith(" ") else "")


def fixed_word(pattern: str) -> str:
    """The longest piece of a pattern that every match holds as it is spelt. It may be empty."""
    before, _, after = pattern.partition("{}")
    if unit := quantity.at(f"1{after}", 0):  # a unit also matches its other scales
        kind = units.parse(unit.unit).kind
        after = after[unit.end - 1 :] if kind in ("time", "data") else after
    return max(re.findall(r"[^\W\d_]+", f"{before} {after}"), key=len, default="")


def last_match(text: str, pattern: str, unit: str) -> Match:
    """The last place that fits. A later line without a value is never passed over."""
    before, _, after = pattern.partition("{}")
    matches = sorted(_matches(text, before, after, unit), key=lambda match: match.start)
    # Such as criterion's `time: [-1.2% +0.3% +1.9%]`, which follows the times themselves.
    matches = [
        match
        for match in matches
        if match.is_vouched or not (match.found and conversion.is_relative(match.found, unit))
    ] or matches
    readable = [match for match in matches if match.found]
    leads = {match.lead for match in readable}
    is_labelled = before.rstrip().endswith((":", "="))
    for match in reversed(matches):
        if not match.found:
            word = text[match.start :].partition("\n")[0].strip().partition(" ")[0]
            # Anything else is prose, such as wrk's `Latency Distribution` for 'Latency {}'.
            if is_labelled or match.lead in leads or _NO_VALUE.fullmatch(word[:80]):
                return match
        elif not match.has_other_unit:
            return match
        elif not _repeats(text, match, readable):
            is_anchored = before.strip() or len(after.split()) > 1
            exact = {other.lead for other in readable if not other.has_other_unit}
            if is_anchored or match.lead in exact:
                return match
            if exact and not _could_be_scaled(match.found, after):
                continue
            cause = f"{match.found.text[:40]!r} may be the number for '{pattern}', in another unit"
            raise BadValueError(cause, MORE_WORDS)
    raise NoMatchError(f"it printed no line like '{pattern}'", "")


def _could_be_scaled(found: Quantity, after: str) -> bool:
    """A program that scales a number keeps its spacing, and does not spell out `seconds`."""
    unit = found.text[found.body_end - found.start :]
    is_spelt_out = any(re.match(r"\W*[a-z]*seconds", text) for text in (unit, after))
    return unit.startswith(" ") == after.startswith(" ") and not is_spelt_out


def _repeats(text: str, match: Match, others: list[Match]) -> bool:
    """Whether the pattern's own unit came earlier on the line, as in `38MiB/s (40MB/s)`."""
    line_start = text.rfind("\n", 0, match.start)
    return any(line_start < one.start < match.start and not one.has_other_unit for one in others)


def _matches(text: str, before: str, after: str, unit: str) -> Iterator[Match]:
    ending = re.compile(_literal(after))
    quantities = list(quantity.every(text))
    if not before.strip():
        for found in quantities:
            if match := _fit(text, found, found.start, after):
                yield match
        if after.strip():
            covered = {at for found in quantities for at in range(found.start, found.end)}
            for other in re.finditer(rf"(?<!\S)(\S+)[ \t]+{_literal(after.strip())}(?!\w)", text):
                if covered.isdisjoint(range(*other.span(1))):
                    yield Match(other.start(), _lead(text, other.start()), None)
        return
    is_time = units.parse(unit).kind == "time"
    durations = [found for found in quantities if found.duration and is_time]
    for label in re.finditer(_label(before), text):
        start = label.end()
        # 'real 0m{}s' must not read only the seconds of 10m1.5s.
        inside = next((one for one in durations if one.start < start < one.body_end), None)
        if not inside and re.fullmatch(r"[0-9][0-9.]", text[start - 1 : start + 1]):
            continue  # 'p99{}' is not meant for p99.9
        if here := inside or _spaced_groups(text, start, ending) or quantity.at(text, start):
            if match := _fit(text, here, label.start(), after):
                yield match
            continue
        # The label's last space may have run on into the next line.
        start = label.start() + len(label[0].rstrip())
        in_word = any(
            re.fullmatch(r"\w\w", text[max(at - 1, 0) : at + 1]) for at in (label.start(), start)
        )
        rest = re.match(rf"[ \t]*\S{{0,80}}?{ending.pattern}", text[start:].partition("\n")[0])
        if rest and not in_word:
            yield Match(start, _lead(text, label.start()), None)


def _spaced_groups(text: str, start: int, ending: re.Pattern[str]) -> Quantity | None:
    """`1 234` is one number where the pattern's words stand on both sides of it."""
    grouped = re.compile(r"[1-9][0-9]{0,2}(?: [0-9]{3})+(?:\.[0-9]+)?").match(text, start)
    closing = grouped and ending.match(text, grouped.end())
    if not (grouped and closing and closing[0].strip()):
        return None
    return quantity.at(text[:start] + grouped[0].replace(" ", "_") + text[grouped.end() :], start)


def _lead(text: str, position: int) -> str:
    """What two lines have in common when a program prints its result again."""
    left = left_of(text, position)[-200:]
    return re.sub(r"[0-9][0-9.]*(?: ?(?:[kKMGT]i?B|[mun]?s)\b)?", "0", left)


def _fit(text: str, found: Quantity, start: int, after: str) -> Match | None:
    """The match, if the rest of the pattern follows this quantity."""
    ending = re.compile(_literal(after))

    def match(*, is_vouched: bool = False, has_other_unit: bool = False) -> Match:
        return Match(found.start, _lead(text, start), found, is_vouched, has_other_unit)

    own = quantity.at(f"1{after}", 0)
    spelt = units.parse(own.unit if own else "")
    printed = units.parse(f"{found.scale} {found.unit}")
    if exact := ending.match(text, found.body_end):
        is_cut = exact.end() < found.end and text[exact.end()].isalpha()
        if is_cut and spelt.kind in ("time", "data") and spelt.kind != printed.kind:
            return None  # '{} ms' is not meant for `12 msgs`
        return match(is_vouched=bool(exact[0].strip()))
    if found.duration and spelt.kind == "time" and own:  # 1m30s for '{}s'
        rest = re.compile(_literal(after[own.end - 1 :]))
        return match() if rest.match(text, found.body_end) else None
    scale = re.compile(r" ?(?:[kKMGT]i?|thousand|million|billion)").match(text, found.body_end)
    if scale and printed.kind == "count" and ending.match(text, scale.end()):
        return match()
    if own and found.unit and _is_alike(spelt, printed):
        if re.compile(_literal(after[own.end - 1 :])).match(text, found.end):
            return match(has_other_unit=True)
    elif found.unit and (found.is_attached or printed.kind != "unknown"):
        # As in `12ms elapsed` for '{} elapsed'. The word itself may not be another unit.
        if spelt == units.Unit("unknown") and ending.match(text, found.end):
            return match()
        if found.is_attached and ending.match(text, found.end):
            return match()
    return None


def _is_alike(one: units.Unit, other: units.Unit) -> bool:
    """Whether two units differ only in scale, as MB/s and GB/s do."""
    shapes = {(unit.kind, bool(unit.period), unit.each) for unit in (one, other)}
    return len(shapes) == 1 and one.kind in ("time", "data") and one != other
