"""The parts that every kind of report has, in the order in which they come."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from twinbench.report.cautions import Caution
from twinbench.report.comparison import Command
from twinbench.report.parts import Code, Heading, Notice, Part, Sentence, Table, View, only


def opening(title: str, summary: str, cautions: Iterable[Caution] = ()) -> Iterator[Part]:
    yield from (Notice(one.fact, one.remedy, True) for one in cautions if one.weight == "alert")
    yield Heading(title, 1, shown=View.POST | View.PAGE)
    yield Sentence(summary, "conclusion")


def warnings(cautions: Iterable[Caution]) -> Iterator[Part]:
    for one in cautions:
        if one.weight != "alert":
            shown = View.DETAIL if one.weight == "detail" else View.ALWAYS
            yield Notice(f"Warning: {one.fact}", one.remedy, False, shown=shown)


def next_steps(steps: Sequence[str], command: str = "compare") -> Iterator[Part]:
    """The brief text has one. `command` is the one that gives this report again."""
    more = f"For more, use `{command}` with --verbose, or with --output report.html or report.md."
    yield Sentence(steps[0] if steps else more, shown=View.BRIEF)
    yield from only(View.MORE_ADVICE, *map(Sentence, steps))


def setup(
    facts: Mapping[str, str], commands: Sequence[Command], reproduce: Sequence[str] = ()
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


def _script(command: Command) -> Iterator[str]:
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
