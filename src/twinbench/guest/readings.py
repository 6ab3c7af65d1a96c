"""Turns the output of a sample into numbers. Start at `read_metrics`.

A number comes from the timer, from the output of `perf bench`, or from the place that a benchmark's
`pattern` describes. A pattern is the words around `{}`, such as `Requests/sec: {}`. Most of this
file finds that place; model/quantity.py reads the number and converts its unit.

A wrong number is worse than none. So any output that could be read in two ways raises
BadValueError, which `read_metrics` turns into a failed reading.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

from twinbench.core import privacy
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import long_output
from twinbench.model import masking, quantity, units
from twinbench.model.quantity import Quantity
from twinbench.model.suite import Benchmark, Metric

# A word that a program prints in place of a number that it does not have, such as `n/a` or `---`.
_NO_VALUE = re.compile(
    r"(?i)[^a-z]*|.*[0-9].*|\W*(n/?a|null|nil|none|err(or)?|fail\w*|unknown|undefined|invalid"
    r"|timeout|skipped|overflow|[a-z]*nan\w*|inf(inity)?)\W*"
)
_UNIT = r"[^\W\d_]+(?:/[^\W\d_]+)*"
_MORE_WORDS = "Add the words around the number to `pattern`."
# What {_} stands for in a pattern.
_SKIPPED = rf"(?<![0-9A-Za-z_.])[-+−]?[0-9](?:[.,]?[0-9]|[eE][+-]?[0-9])*+(?: ?(?:%|{_UNIT}))?"


# Colours, erasing, the cursor's visibility, character sets and window titles.
_INVISIBLE = re.compile(
    r"\x1b(?:\[[0-9;:?]*[mKhl]|[()][A-Z0-9]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\x0e\x0f\ufeff]"
)
_CURSOR_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[78M]|\r\n|[\r\x08]")
# A margin of error, such as `± 7.1` or `+/- 2%`.
_MARGIN = re.compile(
    rf"{quantity.PLUS_OR_MINUS}[ \t]*(?:\.?[0-9](?:[.,]?[0-9]|[eE][+-]?[0-9])*|NaN|∞)(?: ?%)?"
)


# perf's units of memory are binary.
_PERF_UNITS = {"GB": 1.0, "MB": 2.0**-10, "KB": 2.0**-20, "bytes": 2.0**-30}
# The resolution of user and system time. The kernel splits a process's time between the two by
# counting timer ticks, which are at most this far apart (HZ=100).
_TICK = 0.01
_MICROSECOND = 1e-6
# How much shorter stopwatch.sh's time may be than that of busybox's `time`, which also counts the
# stopwatch's own start. A larger value would miss more jumps of the wall clock. Chosen by
# judgement.
_STOPWATCH_SECONDS = 0.1


class _NoMatchError(BadValueError):
    """The pattern fits nowhere in the text."""


class Reading(NamedTuple):
    """One metric's value in one sample."""

    value: float | str  # or the reason that there is none
    # The smallest difference that the clock or the printed digits can show, in the value's unit.
    resolution: float = 0
    # The line of the output that the value was read from.
    line: str = ""


class _Match(NamedTuple):
    """A place where the pattern fits."""

    start: int  # of what stands in place of {}
    # The text on the line before the match, with its numbers replaced; see `_line_prefix`.
    lead: str
    # None if the pattern's words are there, but something other than a number stands for {}.
    found: Quantity | None
    is_vouched: bool = False  # the pattern spells out what follows the numeral
    # Whether the printed unit has another scale than the pattern's, as GB/s has for '{} MB/s'.
    has_other_unit: bool = False


_WholeOutput = Callable[[], Iterator[bytes]]


def read_metrics(
    benchmark: Benchmark, output: str, times: str, elapsed: float, whole: _WholeOutput | None = None
) -> list[Reading]:
    """Returns a reading for each of the benchmark's metrics. A failed one has its cause as its
    value.

    `times` is the timer's report. `elapsed` is how long the command ran by the guest's monotonic
    clock. If `output` is only the end of the standard output, `whole` yields all of it.
    """
    if benchmark.reported:
        return [read_metrics(part, output, times, elapsed, whole)[0] for part in benchmark.parts()]
    try:
        if benchmark.is_timed:
            found = _read_times(times, len(benchmark.metrics()))
        elif benchmark.read == "number":
            found = [_last_number(benchmark, output, whole)]
        else:
            how, text = benchmark.read, visible(output)
            found = [_read_masked(lambda text: _read_perf(how, text, elapsed), text)]
    except BadValueError as error:
        return [Reading(as_cause(error))] * len(benchmark.metrics())
    return [_check_range(*pair) for pair in zip(benchmark.metrics(), found, strict=True)]


def read(benchmark: Benchmark, output: str, times: str, elapsed: float) -> list[float | str]:
    """Returns only the values of `read_metrics`."""
    return [reading.value for reading in read_metrics(benchmark, output, times, elapsed)]


def reading(output: str, pattern: str, unit: str) -> tuple[Quantity, float]:
    """Returns the quantity as it was printed, and its value in `unit`.

    With an empty pattern, the last line must hold exactly one number. Raises BadValueError if there
    is no number, or if it is not certain what the number means.
    """
    text = _without_margins(visible(output), pattern)
    match = _last_match(text, pattern, unit) if pattern else _match_on_last_line(text, unit)
    if not (found := match.found):
        line = _line_at(text, match.start)
        raise BadValueError(f"{line[:80]!r} holds no number where '{pattern}' has {{}}", "")
    _refuse_partial_number(text, found, pattern)
    if "," in found.numeral and quantity.is_doubtful(found.numeral) and not _groups_digits(text):
        raise BadValueError(
            quantity.ambiguity_error(found.text).message, "Print it without separators."
        )
    if quantity.decimal_marks(found.numeral) == [","]:
        raise BadValueError(f"{found.text[:40]!r} is in another locale", "Print it with LC_ALL=C.")
    # If the line also has a unit such as MiB, as dd and fio print, then its MB means 1000 kB.
    base = 1000 if re.search(r"[0-9] ?[KMGT]iB", _line_at(text, found.start)) else None
    as_printed, is_vouched = found, match.is_vouched
    if heading := _unit_in_heading(text, found, unit):
        numeral = repr(quantity.value(found, heading, is_vouched=is_vouched))
        found = found._replace(text=f"{numeral} {heading}", numeral=numeral, unit=heading, scale="")
        is_vouched = heading in pattern
    return as_printed, quantity.value(found, unit, is_vouched=is_vouched, base=base)


def number(output: str, pattern: str, unit: str) -> float:
    """Returns the value that the pattern finds in the output, in `unit`."""
    return reading(output, pattern, unit)[1]


def line_of(output: str, found: Quantity) -> str:
    """Returns the line in which `reading` found this quantity."""
    return _line_at(visible(output), found.start)


def visible(output: str) -> str:
    """Returns the text without terminal escape codes. Overwritten text gets a line of its own."""
    return _CURSOR_MOVES.sub("\n", _INVISIBLE.sub("", output))


def as_cause(error: BadValueError | TwinbenchError) -> str:
    """Returns an error's message and hint as one text, for the cause of a failed sample."""
    return ". ".join(filter(None, (error.message, error.hint))).removesuffix(".")


def _check_range(metric: Metric, reading: Reading) -> Reading:
    """Returns the reading, or a failed one if its value cannot be a measurement."""
    value = float(reading.value)
    is_true_zero = value == 0 and units.can_be_zero(metric.unit, metric.name)
    if is_true_zero or quantity.SMALLEST <= value <= quantity.LARGEST:
        return reading
    cause = f"it gave {value:g}, which cannot be a measurement; give the benchmark more work"
    return Reading(cause, line=reading.line)


def _read_masked(read: Callable[[str], Reading], output: str) -> Reading:
    """Reads the value from the real output, and the line to show from the output with masks."""
    found, masked = masking.read_twice(read, output)
    return found._replace(line=masked.line if masked and masked.value == found.value else "")


def _read_times(times: str, rows: int) -> list[Reading]:
    """Returns the real time from the timer's report, and user and system time if `rows` is 3."""
    real, resolution, _ = _last_plain_number(r"real (\S+)", times, "real time")
    if stopwatch := re.search(r"nanoseconds (\d+)", times):
        fine = int(stopwatch[1]) / 1e9
        # The stopwatch may use the wall clock, which can jump. So its finer time is used only if it
        # agrees with `real`, which is coarse but monotonic.
        if real - _STOPWATCH_SECONDS <= fine <= real + resolution:
            real, resolution = fine, _MICROSECOND
    used = [
        _last_plain_number(rf"{name} (\S+)", times, f"{name} time")
        for name in ("user", "sys")[: rows - 1]
    ]
    return [Reading(real, resolution), *(Reading(seconds, _TICK) for seconds, *_ in used)]


def _read_perf(how: str, output: str, elapsed: float) -> Reading:
    """Reads the output of `perf bench`. `how` is the benchmark's `read` key."""
    if how == "perf-rate":
        rate, resolution, match = _last_plain_number(
            r"(?<!\S)(\S+?)d? (GB|MB|KB|bytes)/sec", output, "rate"
        )
        size = _PERF_UNITS[match[2]]
        return Reading(rate * size, resolution * size, _excerpt(output, match.start()))
    total, resolution, match = _last_plain_number(
        r"Total time: (\S+) \[sec\]", output, "total time"
    )
    if total > elapsed * 1.05 + 0.1:  # perf uses the wall clock, which can jump in a WSL guest
        raise BadValueError(f"perf counted {total:g} s in a command that ran for {elapsed:.2f} s")
    if how == "perf-seconds" or total == 0:
        return Reading(total, resolution, _excerpt(output, match.start()))
    each, resolution, match = _last_plain_number(
        r"(?<!\S)(\S+) usecs/op", output, "time for each operation"
    )
    if not each:
        return Reading(0.0)
    return Reading(1e6 / each, 1e6 / each * resolution / each, _excerpt(output, match.start()))


def _last_plain_number(pattern: str, text: str, what: str) -> tuple[float, float, re.Match[str]]:
    """Returns the number in a regular expression's last match, its resolution, and the match.

    This is for the fixed formats of perf and the timer. `what` names the number in an error.
    """
    matches = list(re.finditer(pattern, text, re.ASCII))
    if not matches:
        raise BadValueError(f"it printed no {what}")
    found = quantity.whole(matches[-1][1])
    if not re.fullmatch(r"[0-9.]+", found.text):
        raise BadValueError(f"its {what}, {found.text[:40]!r}, is not a plain number")
    resolution = 10.0 ** -len(found.text.partition(".")[2])
    return quantity.value(found, ""), resolution, matches[-1]


def _last_number(benchmark: Benchmark, end: str, whole: _WholeOutput | None) -> Reading:
    """Reads the pattern's last match. Searches the whole output only if its `end` has none."""
    read_number = functools.partial(_read_number, benchmark)
    try:
        return _read_masked(read_number, end)
    except _NoMatchError:
        word = _fixed_word(benchmark.pattern)
        every = long_output.windows(whole()) if whole else ()
        for window in long_output.last_first(text for text in every if word in text):
            with contextlib.suppress(_NoMatchError):
                return _read_masked(read_number, window)
        raise


def _read_number(benchmark: Benchmark, output: str) -> Reading:
    found, value = reading(output, benchmark.pattern, benchmark.unit)
    line = _excerpt(visible(output), found.start)
    return Reading(value, _printed_resolution(found, value, benchmark.unit), line)


def _printed_resolution(found: Quantity, value: float, unit: str) -> float:
    """Returns what the last printed digit is worth in `unit`.

    It is 0 for a size or a whole count, since those are exact and not rounded by a clock.
    """
    if found.duration:
        zeros = re.sub("[0-9]", "0", found.duration)
        return quantity.value(found._replace(duration="1".join(zeros.rsplit("0", 1))), unit)
    number = Decimal(re.sub("[^0-9.eE+-]", "", found.numeral))
    digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
    parsed = units.parse(unit)
    if parsed.kind != "time" and not parsed.period and (parsed.kind == "data" or digit >= 1):
        return 0
    if number:
        return value * float(digit / number)
    return quantity.value(found._replace(numeral=f"{digit:f}"), unit, is_vouched=True)


def _without_margins(text: str, pattern: str) -> str:
    """Blanks out the `± 7.1` in `410.2 ± 7.1 ops/s`, unless the pattern mentions the margin.

    The text keeps its length, so positions in it are still valid in the original.
    """
    before, _, after = pattern.partition("{}")
    sign = quantity.PLUS_OR_MINUS
    if re.search(sign, after) or re.search(rf"{sign} *(?:$|{{_}})", before):
        return text
    kept = list(text)
    for margin in _MARGIN.finditer(text):
        start, end = margin.span()
        # In `31.5 ms ± 400 us`, the margin has a unit of its own.
        first = re.search(rf"[0-9] ?({_UNIT}) *$", text[max(start - 40, 0) : start])
        if first and (own := re.compile(rf" ?({_UNIT})").match(text, end)):
            is_measure = units.parse(own[1]).kind in ("time", "data")
            if is_measure or own[1] in (first[1], own[0]):
                end = own.end()
        kept[start:end] = " " * (end - start)
    return "".join(kept)


def _refuse_partial_number(text: str, found: Quantity, pattern: str) -> None:
    """Raises if the text beside a numeral may be a part of it, as in `1 234` or `10^6`."""
    before, _, after = pattern.partition("{}")
    left, right = _left_of(text, found.start), text[found.body_end :]
    head = tail = None
    if re.match(r"[0-9]{3}(?![0-9])", found.numeral) and not before.strip():
        head = re.search(r"(?<![\w.,:/-])[1-9][0-9]{0,2}(?: [0-9]{3})* $", left[-60:])
    if re.fullmatch("[1-9][0-9]{0,2}", found.numeral) and not re.match(" *[0-9]", after):
        tail = re.match(r"(?: [0-9]{3}(?![0-9]))+", right)
    if head or tail:
        both = (head[0] if head else "") + found.numeral + (tail[0] if tail else "")
        raise BadValueError(f"{both[:40]!r} could be one number or several", _MORE_WORDS)
    # A range, a power, a hexadecimal number, or Windows' way to print infinity.
    more = re.match(r"[-–^][0-9]\S*| ?[x×*] ?10\^\S*|[⁻⁰¹²³⁴-⁹]+|x[0-9a-fA-F]+|\.#\w+", right)
    is_explained = (after.startswith("-") and right.startswith("-")) or found.is_flat_range
    if more and not is_explained:
        raise BadValueError(f"{(found.numeral + more[0])[:40]!r} is not one plain number", "")


def _groups_digits(text: str) -> bool:
    """Whether some numeral, such as 1,234.5, shows that this program groups digits with commas."""
    numerals = (found.numeral for found in quantity.every(text) if "," in found.numeral)
    return {tuple(quantity.decimal_marks(n)) for n in numerals} - {(".", ",")} == {(".",)}


def _unit_in_heading(text: str, found: Quantity, unit: str) -> str | None:
    """Returns the unit that stands in brackets earlier on the line, if the number has none.

    fio prints `lat (usec): avg=12.3`, and may choose another unit in the next run.
    """
    wanted, own = units.parse(unit), units.parse(found.unit)
    if found.duration or own.kind in ("time", "data") or own.period:
        return None
    left = _left_of(text, found.start)
    left = re.sub(r"(?i)(?<=\w)(?<!time)(?<!latency)(?<!duration)(?<!elapsed)\(s\)", "", left)
    names: list[str] = re.findall(rf"[(\[] *({_UNIT}) *[)\]]", left)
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


def _match_on_last_line(text: str, unit: str) -> _Match:
    """Returns the only number on the last line, for a benchmark that has no pattern."""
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
    return _Match(found[0].start, "", found[0])


def _is_version(found: Quantity) -> bool:
    return found.numeral.count(".") > 1 and not quantity.decimal_marks(found.numeral)


def _last_match(text: str, pattern: str, unit: str) -> _Match:
    """Returns the last place that fits the pattern, even if it has no number.

    If a program prints `score: 5` and later `score: n/a`, the 5 is out of date and must not be
    read.
    """
    before, _, after = pattern.partition("{}")
    matches = sorted(_all_matches(text, before, after, unit), key=lambda match: match.start)
    # Prefer absolute values to relative ones. For example, criterion prints the change as `time:
    # [-1.2% +0.3% +1.9%]`, after the times themselves.
    matches = [
        match
        for match in matches
        if match.is_vouched or not (match.found and quantity.is_relative(match.found, unit))
    ] or matches
    readable = [match for match in matches if match.found]
    leads = {match.lead for match in readable}
    is_labelled = before.rstrip().endswith((":", "="))
    for match in reversed(matches):
        if not match.found:
            word = text[match.start :].partition("\n")[0].strip().partition(" ")[0]
            # Return the match if its value is missing. Skip it if it is only other text, such as
            # wrk's heading `Latency Distribution` for 'Latency {}'.
            if is_labelled or match.lead in leads or _NO_VALUE.fullmatch(word[:80]):
                return match
        elif not match.has_other_unit:
            return match
        elif not _is_restated(text, match, readable):
            is_anchored = before.strip() or len(after.split()) > 1
            exact = {other.lead for other in readable if not other.has_other_unit}
            if is_anchored or match.lead in exact:
                return match
            if exact and not _could_be_scaled(match.found, after):
                continue
            cause = f"{match.found.text[:40]!r} may be the number for '{pattern}', in another unit"
            raise BadValueError(cause, _MORE_WORDS)
    raise _NoMatchError(f"it printed no line like '{pattern}'", "")


def _could_be_scaled(found: Quantity, after: str) -> bool:
    """Returns whether this may be the pattern's number, printed in a larger or smaller unit.

    A program that picks a unit to suit the value keeps its spacing, and abbreviates `seconds`.
    """
    unit = found.text[found.body_end - found.start :]
    is_spelt_out = any(re.match(r"\W*[a-z]*seconds", text) for text in (unit, after))
    return unit.startswith(" ") == after.startswith(" ") and not is_spelt_out


def _is_restated(text: str, match: _Match, others: list[_Match]) -> bool:
    """Returns whether the line has the pattern's own unit earlier, as in `38MiB/s (40MB/s)`."""
    line_start = text.rfind("\n", 0, match.start)
    return any(line_start < one.start < match.start and not one.has_other_unit for one in others)


def _all_matches(text: str, before: str, after: str, unit: str) -> Iterator[_Match]:
    """Yields every place that fits the pattern's text `before` and `after` its {}."""
    ending = re.compile(_literal_regex(after))
    quantities = list(quantity.every(text))
    if not before.strip():
        for found in quantities:
            if match := _match_rest(text, found, found.start, after):
                yield match
        if after.strip():
            covered = {at for found in quantities for at in range(found.start, found.end)}
            for other in re.finditer(
                rf"(?<!\S)(\S+)[ \t]+{_literal_regex(after.strip())}(?!\w)", text
            ):
                if covered.isdisjoint(range(*other.span(1))):
                    yield _Match(other.start(), _line_prefix(text, other.start()), None)
        return
    is_time = units.parse(unit).kind == "time"
    durations = [found for found in quantities if found.duration and is_time]
    for label in re.finditer(_label_regex(before), text):
        start = label.end()
        # 'real 0m{}s' must not read only the seconds of 10m1.5s.
        inside = next((one for one in durations if one.start < start < one.body_end), None)
        if not inside and re.fullmatch(r"[0-9][0-9.]", text[start - 1 : start + 1]):
            continue  # 'p99{}' is not meant for p99.9
        if here := inside or _spaced_groups(text, start, ending) or quantity.at(text, start):
            if match := _match_rest(text, here, label.start(), after):
                yield match
            continue
        # The label's last space may have run on into the next line.
        start = label.start() + len(label[0].rstrip())
        in_word = any(
            re.fullmatch(r"\w\w", text[max(at - 1, 0) : at + 1]) for at in (label.start(), start)
        )
        rest = re.match(rf"[ \t]*\S{{0,80}}?{ending.pattern}", text[start:].partition("\n")[0])
        if rest and not in_word:
            yield _Match(start, _line_prefix(text, label.start()), None)


def _match_rest(text: str, found: Quantity, start: int, after: str) -> _Match | None:
    """Returns a match if the text `after` the pattern's {} follows this quantity, or else None."""
    ending = re.compile(_literal_regex(after))

    def match(*, is_vouched: bool = False, has_other_unit: bool = False) -> _Match:
        return _Match(found.start, _line_prefix(text, start), found, is_vouched, has_other_unit)

    own = quantity.at(f"1{after}", 0)
    spelt = units.parse(own.unit if own else "")
    printed = units.parse(f"{found.scale} {found.unit}")
    if exact := ending.match(text, found.body_end):
        is_cut = exact.end() < found.end and text[exact.end()].isalpha()
        if is_cut and spelt.kind in ("time", "data") and spelt.kind != printed.kind:
            return None  # '{} ms' is not meant for `12 msgs`
        return match(is_vouched=bool(exact[0].strip()))
    if found.duration and spelt.kind == "time" and own:  # 1m30s for '{}s'
        rest = re.compile(_literal_regex(after[own.end - 1 :]))
        return match() if rest.match(text, found.body_end) else None
    scale = re.compile(r" ?(?:[kKMGT]i?|thousand|million|billion)").match(text, found.body_end)
    if scale and printed.kind == "count" and ending.match(text, scale.end()):
        return match()
    if own and found.unit and _differ_only_in_scale(spelt, printed):
        if re.compile(_literal_regex(after[own.end - 1 :])).match(text, found.end):
            return match(has_other_unit=True)
    elif found.unit and (found.is_attached or printed.kind != "unknown"):
        # The pattern leaves out the printed unit, as '{} elapsed' does for `12ms elapsed`. If a
        # space comes before that unit, the pattern's next word must not be a unit too.
        if spelt == units.Unit("unknown") and ending.match(text, found.end):
            return match()
        if found.is_attached and ending.match(text, found.end):
            return match()
    return None


def _differ_only_in_scale(one: units.Unit, other: units.Unit) -> bool:
    """Whether two units differ only in scale, as MB/s and GB/s do."""
    shapes = {(unit.kind, bool(unit.period), unit.each) for unit in (one, other)}
    return len(shapes) == 1 and one.kind in ("time", "data") and one != other


def _spaced_groups(text: str, start: int, ending: re.Pattern[str]) -> Quantity | None:
    """Reads `1 234` as one number, but only if the pattern's closing words follow it."""
    grouped = re.compile(r"[1-9][0-9]{0,2}(?: [0-9]{3})+(?:\.[0-9]+)?").match(text, start)
    closing = grouped and ending.match(text, grouped.end())
    if not (grouped and closing and closing[0].strip()):
        return None
    return quantity.at(text[:start] + grouped[0].replace(" ", "_") + text[grouped.end() :], start)


def _label_regex(before: str) -> str:
    """Returns a regular expression for the part of a pattern before {}.

    It matches only whole words, so 'read {}' fits neither `thread 5` nor `read64`.
    """
    before = before.lstrip(" ")
    words = _literal_regex(before.rstrip(" "))
    if re.match("[0-9]", before):
        words = rf"(?<![0-9.A-Za-z]){words}"
    elif re.match("[A-Za-z]", before):
        words = rf"(?<![A-Za-z]){words}"
    if re.search(r"(?a)\w +$", before):
        words += r"(?!\S)"
    return words + (r"\s*" if before.endswith(" ") else "")


def _literal_regex(text: str) -> str:
    """Returns a regular expression for a piece of a pattern.

    A space matches any white space, or none. {_} matches a quantity that is to be skipped.
    """
    words = (_SKIPPED.join(map(re.escape, word.split("{_}"))) for word in re.split(" +", text))
    return r"\s*".join(words)


def _fixed_word(pattern: str) -> str:
    """Returns the longest word that every match of the pattern must contain, or "" for none."""
    before, _, after = pattern.partition("{}")
    if unit := quantity.at(f"1{after}", 0):  # a unit also matches its other scales
        kind = units.parse(unit.unit).kind
        after = after[unit.end - 1 :] if kind in ("time", "data") else after
    return max(re.findall(r"[^\W\d_]+", f"{before} {after}"), key=len, default="")


def _line_prefix(text: str, position: int) -> str:
    """Returns the line up to this position, with 0 in place of each number.

    Two lines have the same prefix if a program has printed the same result again with new values.
    """
    left = _left_of(text, position)[-200:]
    return re.sub(r"[0-9][0-9.]*(?: ?(?:[kKMGT]i?B|[mun]?s)\b)?", "0", left)


def _line_at(text: str, position: int) -> str:
    return (_left_of(text, position) + text[position:].partition("\n")[0]).strip()


def _left_of(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def _excerpt(text: str, position: int) -> str:
    """Returns the line at this position for display, cut to 100 characters on each side."""
    left, right = text[:position].rpartition("\n")[2], text[position:].partition("\n")[0]
    return privacy.printable((left[-100:] + right[:100]).expandtabs(1).strip())
