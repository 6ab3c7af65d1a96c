"""The text that `go test -bench` prints. Each result line is a round."""

import re

from twinbench.core.errors import BadValueError
from twinbench.guest import printed
from twinbench.model import quantity, values
from twinbench.results.samples_file import FileSample, fail

_NAME = r"Benchmark(?![a-z])(\S*)"
_RESULT = r"\s+[0-9]+\s+(\S+\s+\S.*)"


def has_results(text: str) -> bool:
    result = rf"(?m)^{_NAME}[ \t]+[0-9]+[ \t]+\S+[ \t]+\S"
    return bool(re.search(result, printed.visible(text)))


def has_heading(text: str) -> bool:
    return bool(re.search(r"(?m)^(goarch: |--- FAIL: Benchmark)", text))


class _Reader:
    def __init__(self) -> None:
        self.found: list[tuple[str, FileSample]] = []  # each with its package
        self.directions: dict[str, bool] = {}
        self._settings: dict[str, str] = {}
        self._settings_of: dict[tuple[str, str, str], dict[str, str]] = {}
        self._waiting = ""  # a name that the benchmark's own output has parted from its result
        self._has_named_failure = False

    def read(self, number: int, line: str) -> None:
        if result := re.fullmatch(_NAME + _RESULT, line):
            self._add_result(number, result[1] or "Benchmark", result[2])
        elif self._waiting and (rest := re.fullmatch(_RESULT, line)) and "/op" in line:
            self._add_result(number, self._waiting, rest[1])
        elif failed := re.search(rf"--- FAIL: {_NAME}", line):
            name = values.label(failed[1] or "Benchmark")
            self._add(FileSample("", number, name, None, "", error="Go reported FAIL", line=number))
            self._has_named_failure = True
        elif re.fullmatch(rf"{_NAME}\s+[0-9]+(\s+[0-9.]+)?", line):
            raise BadValueError(
                "the result is cut off", "Run the benchmark again, or remove the line."
            )
        elif begun := re.match(rf"{_NAME}\s", line + " "):
            self._waiting = begun[1]
        elif re.match(r"FAIL\s+\S", line):
            if not self._has_named_failure:
                hint = "Repair what failed, and run `go test -bench` again."
                raise BadValueError("`go test` failed here, so benchmarks may be missing", hint)
            self._has_named_failure = False
        elif stated := re.match(r"Unit\s+(\S+).*\sbetter=(\S+)", line):
            higher = values.choice(stated[2], ["higher", "lower"]) == "higher"
            if self.directions.setdefault(stated[1], higher) != higher:
                raise BadValueError(
                    f"{stated[1]} has the other direction above", "Keep one of them."
                )
        elif setting := re.fullmatch(r"([a-z][^\sA-Z:]*):(?:\s+(.*))?", line):
            self._settings[setting[1]] = setting[2] or ""

    def _add_result(self, number: int, name: str, rest: str) -> None:
        fields = rest.split()
        if len(fields) % 2:
            raise BadValueError(
                f"{fields[-1][:40]!r} has no unit", "Repair the line, or remove it."
            )
        self._check_one_setting(name)
        for text, unit in zip(fields[::2], map(values.label, fields[1::2]), strict=True):
            sample = FileSample("", number, values.label(name), None, unit, line=number)
            try:
                self._add(sample._replace(value=_value(text, unit)))
            except BadValueError as error:
                self._add(sample._replace(error=error.message))

    def _check_one_setting(self, name: str) -> None:
        """Results that were appended under another `commit:`, say, are not rounds of one side."""
        now = self._settings
        first = self._settings_of.setdefault(
            (now.get("side", ""), now.get("pkg", ""), name), {**now}
        )
        for key in first:
            if first[key] != now[key]:
                raise BadValueError(
                    f"{name} was measured with '{key}: {first[key][:40]}' above, and with "
                    f"'{key}: {now[key][:40]}' here",
                    "Put each side in a file of its own, or below a line like `side: old`.",
                )

    def _add(self, sample: FileSample) -> None:
        side = self._settings.get("side", "")
        named = sample._replace(side=side and values.label(side))
        self.found.append((self._settings.get("pkg", ""), named))
        self._waiting = ""


def _value(text: str, unit: str) -> float:
    found = quantity.whole(text)
    if "," in found.numeral and quantity.is_doubtful(found.numeral):
        raise quantity.doubt(text)
    return quantity.value(found, unit)


def parse(text: str, origin: str) -> list[FileSample]:
    reader = _Reader()
    for number, line in enumerate(printed.visible(text).split("\n"), 1):
        try:
            reader.read(number, line.rstrip().lstrip("\ufeff"))
        except BadValueError as error:
            fail(origin, number, error.message, error.hint)
    if not reader.found:
        fail(origin, 1, "it holds no benchmark results", "Run `go test -bench . -count 10`.")
    packages: dict[str, set[str]] = {}
    for package, sample in reader.found:
        packages.setdefault(sample.benchmark, set()).add(package)
    return [
        sample._replace(
            benchmark=f"{package}.{name}" if len(packages[name]) > 1 else name,
            higher_is_better=reader.directions.get(sample.unit),
        )
        for package, sample in reader.found
        for name in [sample.benchmark]
    ]
