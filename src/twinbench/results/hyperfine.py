"""hyperfine's JSON. Each run is a round, and a command may be a side or a row."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from twinbench.core.errors import BadValueError
from twinbench.results.samples_file import FileSample, failed_if_zero, label, numbered

HINT = "Run hyperfine with --export-json FILE, and compare that file."

_Place = tuple[str, str]  # a side, which is empty for the file's own, and a row


class _Result(msgspec.Struct):
    command: str
    times: list[float | None] = []
    exit_codes: list[int | None] | None = None
    parameters: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.times or len(self.exit_codes or self.times) != len(self.times):
            raise BadValueError(f"'{label(self.command)}' lacks the time of each run")

    def setting(self, names: set[str]) -> str:
        return " ".join(f"{k}={v}" for k, v in sorted(self.parameters.items()) if k in names)

    def template(self) -> str:
        """The command as it was typed, before hyperfine put the parameters in."""
        names = {value: name for name, value in self.parameters.items() if value}
        values = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?<!\w)(?:{values})(?!\w)", lambda m: f"{{{names[m[0]]}}}", self.command)

    def samples(self, side: str, row: str, first: int) -> list[FileSample]:
        found = []
        codes = self.exit_codes or [0] * len(self.times)
        for number, (time, code) in enumerate(zip(self.times, codes, strict=True), first):
            if code != 0:
                error = "it was killed" if code is None else f"it exited with status {code}"
            else:
                error = "its time is not a number" if time is None else ""
            found.append(FileSample(side, number, row, None if error else time, "s", error=error))
        return failed_if_zero(found, "give hyperfine -N, so that it subtracts no shell")


class Export(msgspec.Struct):
    results: list[_Result]


def samples(exports: Sequence[Export], *, can_be_sides: bool) -> Iterator[list[FileSample]]:
    """For each file. What several files have in common is a row; what differs is a side."""
    files = [export.results for export in exports]
    for results, places in zip(files, _places(files, can_be_sides), strict=True):
        found: list[FileSample] = []
        for result, (side, row) in zip(results, places, strict=True):
            found += result.samples(side, row, len(found))
        yield found


def _places(files: list[list[_Result]], can_be_sides: bool) -> list[list[_Place]]:
    varied = {
        name
        for results in files
        for result in results
        for name, value in result.parameters.items()
        if results[0].parameters.get(name) != value
    }
    settings = [[label(r.setting(varied) or "time") for r in results] for results in files]
    commands = _commands(files, varied)
    if can_be_sides:
        if len(files) > 1 and set.intersection(*map(set, commands)):
            return [[("", command) for command in one] for one in commands]
        is_one_each = all(len(set(one)) == len(one) for one in settings)
        if is_one_each and set.intersection(*map(set, settings)):
            return [[("", setting) for setting in one] for one in settings]
    return [_within(*one) for one in zip(files, settings, commands, strict=True)]


def _commands(files: list[list[_Result]], varied: set[str]) -> list[list[str]]:
    """A command that does not show its parameters is named with them."""
    settings: dict[tuple[int, str], set[str]] = {}
    for number, results in enumerate(files):
        for result in results:
            settings.setdefault((number, result.command), set()).add(result.setting(varied))
    vague = {command for (_, command), found in settings.items() if len(found) > 1}
    return [
        numbered(
            label(f"{r.command} {r.setting(varied)}" if r.command in vague else r.command)
            for r in results
        )
        for results in files
    ]


def _within(results: list[_Result], settings: list[str], commands: list[str]) -> list[_Place]:
    """Where several commands ran with each setting of the parameters, the settings are rows."""
    groups: dict[str, list[_Result]] = {}
    positions = []
    for result, setting in zip(results, settings, strict=True):
        group = groups.setdefault(setting, [])
        positions.append(len(group))
        group.append(result)
    sizes = {len(group) for group in groups.values()}
    if len(groups) == 1 or len(sizes) > 1 or sizes == {1}:
        return [(command, "time") for command in commands]
    # A value may also stand in a command by chance, so the template with the fewest is right.
    sides = numbered(
        label(min((result.template() for result in same), key=lambda text: text.count("{")))
        for same in zip(*groups.values(), strict=True)
    )
    return [(sides[at], setting) for at, setting in zip(positions, settings, strict=True)]
