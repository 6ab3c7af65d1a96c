"""The parts that every kind of report has, in the order in which they come."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from twinbench.core import command_line
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import (
    Code,
    Heading,
    Notice,
    Part,
    Sentence,
    Suggested,
    Table,
    View,
    only,
)
from twinbench.report.warnings import ReportWarning


def opening(title: str, summary: str, cautions: Iterable[ReportWarning] = ()) -> Iterator[Part]:
    yield from (Notice(one.fact, one.remedy, True) for one in cautions if one.weight == "alert")
    yield Heading(title, 1, shown=View.POST | View.PAGE)
    yield Sentence(summary, "conclusion")


def warnings(cautions: Iterable[ReportWarning]) -> Iterator[Part]:
    for one in cautions:
        if one.weight != "alert":
            shown = View.DETAIL if one.weight == "detail" else View.ALWAYS
            yield Notice(f"Warning: {one.fact}", one.remedy, False, shown=shown)


def next_steps(steps: Sequence[str], command: str = "") -> Iterator[Part]:
    """The brief text has one. `command` gives this report again, if what was typed does not."""
    more = "add --verbose, or --output report.html or report.md"
    if steps:
        yield from only(View.BRIEF, *suggestion(steps[0]))
    elif command:
        yield from only(View.BRIEF, Sentence(f"For more, {more}, to:"), Suggested([command]))
    else:
        yield Sentence(f"For more, {more}.", shown=View.BRIEF)
    yield from only(View.MORE_ADVICE, *(part for step in steps for part in suggestion(step)))


def suggestion(text: str) -> list[Part]:
    """Returns a piece of advice as parts. Its command, if it has one, is never wrapped."""
    sentence, command = command_line.split_suggestion(text)
    return [Sentence(sentence), Suggested([command])] if command else [Sentence(sentence)]


def setup(
    facts: Mapping[str, str], commands: Sequence[BenchmarkCommand], reproduce: Sequence[str] = ()
) -> list[Part]:
    found: list[Part] = []
    if facts:
        found += Heading("Setup"), Table([list(fact) for fact in facts.items()], False)
    if reproduce:
        found += Sentence("The command that measured it:"), Code(list(reproduce))
    if commands:
        scripts = [line for one in commands for line in ("", f"# {one.benchmark}", *_script(one))]
        found += Heading("Commands"), Code(scripts[1:])
    return only(View.DETAIL, *found)


def _script(command: BenchmarkCommand) -> Iterator[str]:
    """The lines of a benchmark's command, as they would be typed."""
    if command.sizes:
        yield " ".join(["export", *(f"{k}={shlex.quote(v)}" for k, v in command.sizes.items())])
    unmeasured = {
        "once for each side": command.build,
        "once a boot": command.prepare,
        "until it succeeds": command.ready,
        "before each sample": command.before,
    }
    for when, text in unmeasured.items():
        if text:
            yield from (f"# not measured, {when}:", *text.splitlines())
    if any(unmeasured.values()):
        yield "# measured:"
    yield from command.run.splitlines()
