"""From a sample's output to numbers. A doubtful output is a failure, never a number."""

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

# --------------------------------------------------------------------------------------------------
# Where a benchmark's pattern fits its output. Refusals are BadValueError.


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
        if match.is_vouched or not (match.found and quantity.is_relative(match.found, unit))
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


# --------------------------------------------------------------------------------------------------
# Reading the quantity that a benchmark printed. Refusals are BadValueError.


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
    match = last_match(text, pattern, unit) if pattern else on_last_line(text, unit)
    if not (found := match.found):
        line = line_at(text, match.start)
        raise BadValueError(f"{line[:80]!r} holds no number where '{pattern}' has {{}}", "")
    _refuse_a_part(text, found, pattern)
    if "," in found.numeral and quantity.is_doubtful(found.numeral) and not _groups_digits(text):
        raise BadValueError(quantity.doubt(found.text).message, "Print it without separators.")
    if quantity.decimal_marks(found.numeral) == [","]:
        raise BadValueError(f"{found.text[:40]!r} is in another locale", "Print it with LC_ALL=C.")
    # A line with both MB and MiB, as from dd or fio, keeps the two apart.
    base = 1000 if re.search(r"[0-9] ?[KMGT]iB", line_at(text, found.start)) else None
    as_printed, is_vouched = found, match.is_vouched
    if heading := _unit_in_heading(text, found, unit):
        numeral = repr(quantity.value(found, heading, is_vouched=is_vouched))
        found = found._replace(text=f"{numeral} {heading}", numeral=numeral, unit=heading, scale="")
        is_vouched = heading in pattern
    return as_printed, quantity.value(found, unit, is_vouched=is_vouched, base=base)


def line_of(output: str, found: Quantity) -> str:
    """The line in which `reading` found this quantity."""
    return line_at(visible(output), found.start)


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
        first = re.search(rf"[0-9] ?({UNIT}) *$", text[max(start - 40, 0) : start])
        if first and (own := re.compile(rf" ?({UNIT})").match(text, end)):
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
    left = left_of(text, found.start)
    left = re.sub(r"(?i)(?<=\w)(?<!time)(?<!latency)(?<!duration)(?<!elapsed)\(s\)", "", left)
    names: list[str] = re.findall(rf"[(\[] *({UNIT}) *[)\]]", left)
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
    left, right = left_of(text, found.start), text[found.body_end :]
    head = tail = None
    if re.match(r"[0-9]{3}(?![0-9])", found.numeral) and not before.strip():
        head = re.search(r"(?<![\w.,:/-])[1-9][0-9]{0,2}(?: [0-9]{3})* $", left[-60:])
    if re.fullmatch("[1-9][0-9]{0,2}", found.numeral) and not re.match(" *[0-9]", after):
        tail = re.match(r"(?: [0-9]{3}(?![0-9]))+", right)
    if head or tail:
        both = (head[0] if head else "") + found.numeral + (tail[0] if tail else "")
        raise BadValueError(f"{both[:40]!r} could be one number or several", MORE_WORDS)
    # A range, a power, a hexadecimal number, or Windows' way to print infinity.
    more = re.match(r"[-–^][0-9]\S*| ?[x×*] ?10\^\S*|[⁻⁰¹²³⁴-⁹]+|x[0-9a-fA-F]+|\.#\w+", right)
    is_explained = (after.startswith("-") and right.startswith("-")) or found.is_flat_range
    if more and not is_explained:
        raise BadValueError(f"{(found.numeral + more[0])[:40]!r} is not one plain number", "")


# --------------------------------------------------------------------------------------------------
# From a sample's output to numbers. A doubtful output is a failure, never a number.


# perf's units of memory are binary.
_PERF_UNITS = {"GB": 1.0, "MB": 2.0**-10, "KB": 2.0**-20, "bytes": 2.0**-30}
# The kernel divides a process's time into user and system time by ticks, of at most this length.
_TICK = 0.01
_MICROSECOND = 1e-6
_STOPWATCH_SECONDS = 0.1  # more than the stopwatch needs to start and to end


class Reading(NamedTuple):
    value: float | str  # or the reason that there is none
    resolution: float = 0  # the step of the clock or of the printed digits, in the same unit
    line: str = ""  # of the output


WholeOutput = Callable[[], Iterator[bytes]]


def read(benchmark: Benchmark, output: str, times: str, elapsed: float) -> list[float | str]:
    return [reading.value for reading in in_full(benchmark, output, times, elapsed)]


def in_full(
    benchmark: Benchmark, output: str, times: str, elapsed: float, whole: WholeOutput | None = None
) -> list[Reading]:
    """One for each of the benchmark's metrics.

    `elapsed` is how long the command ran by the guest's monotonic clock. `whole` gives all of the
    standard output, where `output` is only its end.
    """
    if benchmark.reported:
        return [in_full(part, output, times, elapsed, whole)[0] for part in benchmark.parts()]
    try:
        if benchmark.is_timed:
            found = _times(times, len(benchmark.metrics()))
        elif benchmark.read == "number":
            found = [_last_number(benchmark, output, whole)]
        else:
            how, text = benchmark.read, visible(output)
            found = [_masked(lambda text: _from_perf(how, text, elapsed), text)]
    except BadValueError as error:
        return [Reading(as_cause(error))] * len(benchmark.metrics())
    return [_checked(*pair) for pair in zip(benchmark.metrics(), found, strict=True)]


def _masked(read: Callable[[str], Reading], output: str) -> Reading:
    """The number as it was printed, and its line with a mask for each secret."""
    found, masked = masking.read_twice(read, output)
    return found._replace(line=masked.line if masked and masked.value == found.value else "")


def as_cause(error: BadValueError | TwinbenchError) -> str:
    """An error and its remedy, as the cause of a failed sample."""
    return ". ".join(filter(None, (error.message, error.hint))).removesuffix(".")


def _checked(metric: Metric, reading: Reading) -> Reading:
    value = float(reading.value)
    is_true_zero = value == 0 and units.can_be_zero(metric.unit, metric.name)
    if is_true_zero or quantity.SMALLEST <= value <= quantity.LARGEST:
        return reading
    cause = f"it gave {value:g}, which is no measurement; give the benchmark more work"
    return Reading(cause, line=reading.line)


def _line(text: str, position: int) -> str:
    """Of a long line, the part around the position."""
    left, right = text[:position].rpartition("\n")[2], text[position:].partition("\n")[0]
    return privacy.printable((left[-100:] + right[:100]).expandtabs(1).strip())


def _last(pattern: str, text: str, what: str) -> tuple[float, float, re.Match[str]]:
    """The number in the last match of a line that perf or the timer prints, and its step."""
    matches = list(re.finditer(pattern, text, re.ASCII))
    if not matches:
        raise BadValueError(f"it printed no {what}")
    found = quantity.whole(matches[-1][1])
    if not re.fullmatch(r"[0-9.]+", found.text):
        raise BadValueError(f"its {what}, {found.text[:40]!r}, is not a plain number")
    step = 10.0 ** -len(found.text.partition(".")[2])
    return quantity.value(found, ""), step, matches[-1]


def _times(times: str, rows: int) -> list[Reading]:
    real, step, _ = _last(r"real (\S+)", times, "real time")
    if stopwatch := re.search(r"nanoseconds (\d+)", times):
        fine = int(stopwatch[1]) / 1e9
        # The stopwatch may read the wall clock, which can jump. `real` is coarse, but cannot.
        if real - _STOPWATCH_SECONDS <= fine <= real + step:
            real, step = fine, _MICROSECOND
    used = [_last(rf"{name} (\S+)", times, f"{name} time") for name in ("user", "sys")[: rows - 1]]
    return [Reading(real, step), *(Reading(seconds, _TICK) for seconds, *_ in used)]


def _last_number(benchmark: Benchmark, end: str, whole: WholeOutput | None) -> Reading:
    """The last match counts, so the rest of the output is searched only if its end has none."""
    read_number = functools.partial(_number, benchmark)
    try:
        return _masked(read_number, end)
    except NoMatchError:
        word = fixed_word(benchmark.pattern)
        every = long_output.windows(whole()) if whole else ()
        for window in long_output.last_first(text for text in every if word in text):
            with contextlib.suppress(NoMatchError):
                return _masked(read_number, window)
        raise


def _number(benchmark: Benchmark, output: str) -> Reading:
    found, value = reading(output, benchmark.pattern, benchmark.unit)
    line = _line(visible(output), found.start)
    return Reading(value, _printed_step(found, value, benchmark.unit), line)


def _printed_step(found: Quantity, value: float, unit: str) -> float:
    """What the last digit is worth in `unit`. No clock stands behind a count or a size."""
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


def _from_perf(how: str, output: str, elapsed: float) -> Reading:
    if how == "perf-rate":
        rate, step, match = _last(r"(?<!\S)(\S+?)d? (GB|MB|KB|bytes)/sec", output, "rate")
        size = _PERF_UNITS[match[2]]
        return Reading(rate * size, step * size, _line(output, match.start()))
    total, step, match = _last(r"Total time: (\S+) \[sec\]", output, "total time")
    if total > elapsed * 1.05 + 0.1:  # perf uses the wall clock, which can jump in a WSL guest
        raise BadValueError(f"perf counted {total:g} s in a command that ran for {elapsed:.2f} s")
    if how == "perf-seconds" or total == 0:
        return Reading(total, step, _line(output, match.start()))
    each, step, match = _last(r"(?<!\S)(\S+) usecs/op", output, "time for each operation")
    if not each:
        return Reading(0.0)
    return Reading(1e6 / each, 1e6 / each * step / each, _line(output, match.start()))
