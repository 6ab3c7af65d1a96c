"""Reading the text that `go test -bench` prints. Each result line is one round.

Go prints a name and a tab, runs the benchmark, and then prints the count, a tab and the values. The
benchmark's own output can appear before the name, and between the name and the count. So a name and
its result may be on different lines.
"""

import re

from twinbench.core.errors import BadValueError
from twinbench.guest import readings
from twinbench.model import quantity, values
from twinbench.readers.samples import FileSample, fail

_NAME = r"Benchmark(?![a-z])(\S{0,1000})"
_PAIR = r"(?:[-+.0-9]\S*+|NaN|Inf)\s++[^\s0-9]\S*+"
_VALUES = rf"({_PAIR}(?:\s++{_PAIR})*+)\s*$"
# Three forms of a result: exactly as Go prints it; with any spaces, directly after the name; and
# with any spaces after other output, in which case the first unit must be ns/op.
_GOS_RESULT = re.compile(rf"[0-9]\t *{_VALUES}")
_ANY_RESULT = re.compile(rf"\s*[0-9]+\s+{_VALUES}")
_LOOSE_RESULT = re.compile(rf"[0-9]\s++(?=\S+\s+ns/op){_VALUES}")
_CUT_OFF = "the result is cut off or damaged", "Run the benchmark again, or remove the line."


def parse(text: str, origin: str) -> list[FileSample]:
    """Returns one sample for each value of each result line. `origin` names the file in errors."""
    reader = _GoTextReader(origin)
    try:
        for number, line in enumerate(readings.visible(text).split("\n"), 1):
            reader.read(number, line)
        reader.finish()
    except BadValueError as error:
        fail(origin, number, error.message, error.hint)
    if not reader.found:
        fail(origin, 1, "it holds no benchmark results", "Run `go test -bench . -count 10`.")
    return [
        sample._replace(
            higher_is_better=reader.directions.get(sample.unit),
            is_exact=sample.unit in reader.exact_units,
        )
        for sample in reader.found
    ]


def has_results(text: str) -> bool:
    """Returns whether some line of the text has a benchmark's name and its result."""
    result = rf"(?m)^{_NAME}[ \t]+[0-9]+[ \t]+\S+[ \t]+\S"
    return bool(re.search(result, readings.visible(text)))


def has_heading(text: str) -> bool:
    """Returns whether the text has a heading or a failure of `go test`, with or without results."""
    return bool(re.search(r"(?m)^(goarch: |--- FAIL: Benchmark|FAIL\t)", text))


class _GoTextReader:
    """Reads the output line by line, and collects its samples in `found`."""

    def __init__(self, origin: str) -> None:
        self.found: list[FileSample] = []
        self.directions: dict[str, bool] = {}
        self.exact_units: set[str] = set()
        self._origin = origin
        self._settings: dict[str, str] = {}
        self._running = ""  # the benchmark whose name was read, until its result is certain
        self._awaiting_since = 0  # the line of that name if a result must follow it, or else 0
        # The line number and values of what looks like its result, but may be its own output.
        self._candidate: tuple[int, str] | None = None
        self._has_named_failure = False

    def read(self, number: int, line: str) -> None:
        if re.match(r"\s+\S+\.go:[0-9]+: ", line):  # from b.Log
            return
        if failed := re.search(rf"--- FAIL: {_NAME}", line):
            self._end(is_explained=True)
            self._add(failed[1], FileSample("", number, "", None, "", error="Go reported FAIL"))
            self._has_named_failure = True
        elif re.search(rf"--- SKIP: {_NAME}", line):
            self._end(is_explained=True)
        elif re.match(r"FAIL\s+\S+\s+([0-9.]+s|\[)", line):
            if not self._has_named_failure:
                hint = "Repair what failed, and run `go test -bench` again."
                raise BadValueError("`go test` failed here, so benchmarks may be missing", hint)
            self._has_named_failure = False
        elif named := self._name_in(line):
            self._begin(number, named[1] or "Benchmark", line[named.end(1) :])
        elif not self._read_result(number, line):
            self._read_setting(line)

    def finish(self) -> None:
        self._end()

    def _name_in(self, line: str) -> re.Match[str] | None:
        """Finds a benchmark's name in a line, unless the line looks like a benchmark's own
        output.
        """
        if named := re.search(rf"{_NAME} *\t", line):
            return named
        named = re.match(rf"{_NAME}(?!\S)", line)
        is_print = named and self._awaiting_since and not _ANY_RESULT.match(line, named.end())
        return None if is_print else named

    def _begin(self, number: int, name: str, rest: str) -> None:
        self._end()
        self._running = name
        if self._read_result(number, rest):
            return
        if result := _ANY_RESULT.match(rest):
            self._candidate = number, result[1]
        elif re.match(r" *\t|\s+[0-9]+(?!\S)", rest):
            self._awaiting_since = number

    def _read_result(self, number: int, text: str) -> bool:
        """Returns whether the text holds a certain result, and if so records it."""
        result = _GOS_RESULT.search(text)
        if not (result and "ns/op" in result[1]):
            result = _LOOSE_RESULT.search(text) if self._running else None
        if not result:
            # Without ns/op, this may be the benchmark's own output. A later line can replace it.
            if self._awaiting_since and (other := _GOS_RESULT.search(text)):
                self._candidate = number, other[1]
            return False
        if not self._running:
            hint = "Remove the line if the benchmark printed it, or restore its name."
            raise BadValueError("this result has no name before it", hint)
        self._candidate = number, result[1]
        self._end()
        return True

    def _end(self, *, is_explained: bool = False) -> None:
        """Records the running benchmark's result, since no more of its output can follow.

        A missing result is an error, unless a FAIL or SKIP line explains it.
        """
        if self._candidate:
            number, text = self._candidate
            fields = text.split()
            for value, unit in zip(fields[::2], map(values.label, fields[1::2]), strict=True):
                sample = FileSample("", number, "", None, unit)
                try:
                    sample = sample._replace(value=_value(value, unit))
                except BadValueError as error:
                    sample = sample._replace(error=error.message)
                self._add(self._running, sample)
        elif self._awaiting_since and not is_explained:
            fail(self._origin, self._awaiting_since, *_CUT_OFF)
        self._running, self._awaiting_since, self._candidate = "", 0, None

    def _read_setting(self, line: str) -> None:
        """Reads a line that is not a result: `key: value`, a `Unit` line, or the end of a
        package.
        """
        if re.match(r"PASS\s*$|ok\s+\S+\s+[0-9(]|goos: ", line):
            self._end()
        if stated := re.match(r"Unit\s+(\S+)(\s.*)", line):
            if "assume=exact" in stated[2].split():
                self.exact_units.add(stated[1])
            if better := re.search(r"\sbetter=(\S+)", stated[2]):
                higher = values.choice(better[1], ["higher", "lower"]) == "higher"
                if self.directions.setdefault(stated[1], higher) != higher:
                    cause = (
                        "an earlier line says the opposite about which way is better for "
                        f"{stated[1]}"
                    )
                    raise BadValueError(cause, "Keep one of them.")
        elif setting := re.fullmatch(r"([a-z][^\sA-Z:]*):(?:\s+(.*))?", line.rstrip()):
            if self._candidate and not self._awaiting_since:
                self._end()
            if not self._running:  # otherwise the benchmark printed it
                self._settings = self._settings | {setting[1]: setting[2] or ""}

    def _add(self, name: str, sample: FileSample) -> None:
        name = values.label(name or "Benchmark")
        side, package = self._settings.get("side", ""), self._settings.get("pkg", "")
        self.found.append(
            sample._replace(
                side=side and values.label(side),
                benchmark=name,
                line=sample.round,
                full_name=f"{values.label(package)}.{name}" if package else name,
                facts=self._settings,
            )
        )


def _value(text: str, unit: str) -> float:
    found = quantity.whole(text)
    if "," in found.numeral and quantity.is_doubtful(found.numeral):
        raise quantity.ambiguity_error(text)
    return quantity.value(found, unit)
