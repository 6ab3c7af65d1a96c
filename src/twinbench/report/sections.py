"""The sections that the reports of `compare`, `bench`, `bisect` and `explain` have in common."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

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


def opening(
    title: str, summary: str, report_warnings: Iterable[ReportWarning] = ()
) -> Iterator[Part]:
    """Yields the alerts among the warnings, then a page's title, and then the conclusion."""
    yield from (
        Notice(one.fact, one.remedy, True) for one in report_warnings if one.weight == "alert"
    )
    yield Heading(title, 1, shown=View.PAGE)
    yield Sentence(summary, "conclusion")


def warnings(report_warnings: Iterable[ReportWarning]) -> Iterator[Part]:
    """Yields the warnings that are not alerts. `opening` shows the alerts."""
    for one in report_warnings:
        if one.weight != "alert":
            shown = View.DETAIL if one.weight == "detail" else View.ALWAYS
            yield Notice(f"Warning: {one.fact}", one.remedy, False, shown=shown)


def next_steps(steps: Sequence[str], command: str = "") -> Iterator[Part]:
    """Yields the advice on what to do next. The brief text shows only the first step.

    With no steps, it says how to get a fuller report. `command` is the one that prints this report
    again. Pass it if repeating what the user typed would measure again.
    """
    if steps:
        yield from only(View.BRIEF, *_advice_parts(steps[0]))
    elif command:
        lead = Sentence("For the details, run this, or add --output report.html for plots:")
        yield from only(View.BRIEF, lead, Suggested([f"{command} --verbose"]))
    else:
        yield Sentence("For the details, add --verbose, or --output report.html.", shown=View.BRIEF)
    yield from only(View.MORE_ADVICE, *(part for step in steps for part in _advice_parts(step)))


def _advice_parts(text: str) -> list[Part]:
    """Returns a piece of advice as parts. Its command, if it has one, is never wrapped."""
    sentence, command = command_line.split_suggestion(text)
    return [Sentence(sentence), Suggested([command])] if command else [Sentence(sentence)]


def setup(
    facts: Mapping[str, str], commands: Sequence[BenchmarkCommand], reproduce: Sequence[str] = ()
) -> list[Part]:
    """Returns the closing section: the setup, the command that measured, and the scripts."""
    found: list[Part] = []
    if facts:
        found += Heading("Setup"), Table([list(fact) for fact in facts.items()], False)
    if reproduce:
        found += Sentence("The command that measured it:"), Code(list(reproduce))
    if commands:
        scripts: list[str] = []
        builds = set()
        for one in commands:  # benchmarks that share a build show it once
            shown = msgspec.structs.replace(one, build="") if one.build in builds else one
            scripts += "", f"# {one.benchmark}", *_script(shown)
            builds.add(one.build)
        found += Heading("Commands"), Code(scripts[1:])
    return only(View.DETAIL, *found)


def _script(command: BenchmarkCommand) -> Iterator[str]:
    """Yields a benchmark's scripts as shell lines, with comments that say which are measured."""
    if command.sizes:
        yield " ".join(["export", *(f"{k}={shlex.quote(v)}" for k, v in command.sizes.items())])
    unmeasured = {
        "once for each side": command.build,
        "once in each boot": command.prepare,
        "until it succeeds": command.ready,
        "before each sample": command.before,
    }
    for when, text in unmeasured.items():
        if text:
            yield from (f"# not measured, {when}:", *text.splitlines())
    if any(unmeasured.values()):
        yield "# measured:"
    yield from command.run.splitlines()
