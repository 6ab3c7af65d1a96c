"""`--command`, `--before` and `--build`: a suite with no YAML, and the work that it runs in."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.measure import flag_sides
from twinbench.model import shell_text
from twinbench.model.choice import Choice
from twinbench.model.sides import SideRequest
from twinbench.model.suite import COMMAND, DEFAULT_WARMUP, Benchmark, Selection, Suite
from twinbench.results.run import Run
from twinbench.sources import work as work_source
from twinbench.store.workspace import Workspace

_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")


def suite(choice: Choice) -> Suite | None:
    """Commands that are the sides share one row, and each side runs its own."""
    if not choice.commands:
        if choice.before:
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        if choice.read:
            raise TwinbenchError("--read needs --command", "In a suite, use `read: {file: FILE}`.")
        return None
    rows = {COMMAND: "\n".join(choice.commands)}
    if not choice.are_commands_sides and (choice.names or choice.commands[1:]):
        names = flag_sides.distinct(choice.names or choice.commands)
        rows = dict(zip(names, choice.commands, strict=True))
    # An image may have no make, and this way that is said before anything is measured.
    scripts = *choice.commands, choice.before, choice.build
    needs = ("make",) if any(map(_CALLS_MAKE.search, scripts)) else ()
    items = tuple(
        Benchmark(
            name=name,
            run=run,
            before=choice.before,
            results_file=choice.read,
            warmup=DEFAULT_WARMUP,
            timeout=3600,
            needs=needs,
            may_take_more=True,
        )
        for name, run in rows.items()
    )
    return Suite(name=COMMAND, standard=items, quick=items)


def with_build(selection: Selection, choice: Choice) -> Selection:
    """--build is for each benchmark that has no `build` of its own, and --warmup for all."""
    items = (
        msgspec.structs.replace(b, build=b.build or choice.build) for b in selection.benchmarks
    )
    warmed = (item if choice.warmup is None else item.with_warmup(choice.warmup) for item in items)
    return msgspec.structs.replace(selection, benchmarks=tuple(warmed))


def refuse_placeholders(sides: Sequence[SideRequest], selection: Selection) -> None:
    """For a variable of a side or a benchmark that a script names as hyperfine would."""
    for side, item in itertools.product(sides, selection.benchmarks):
        scripts = item.build, item.prepare, item.ready, item.before, side.command or item.run
        try:
            shell_text.refuse_placeholders("\n".join(scripts), [*side.env, *item.sizes], side.vm)
        except BadValueError as error:
            raise TwinbenchError(error.message, error.hint) from None


def with_authors_work(requests: list[SideRequest], authors_runs: list[Run]) -> list[SideRequest]:
    """Sides of our own run in the work of a bundle's author, unless they name other work."""
    works = {side.work for run in authors_runs[-1:] for side in run.plan.sides}
    if not works or all(item.work for item in requests):
        return requests
    if len(works) > 1:
        raise TwinbenchError(
            "the bundle's sides differ in their work, so it is not clear which to use",
            "Leave out --sides and --vm to repeat them, or name a folder with --work.",
        )
    [theirs] = works
    return [msgspec.structs.replace(item, work=item.work or theirs) for item in requests]


def preview(
    requests: Sequence[SideRequest], selection: Selection, workspace: Workspace
) -> Iterator[str]:
    """Describes each folder that a run would copy, and refuses what packing would refuse."""
    folders = (side.work or item.work_folder for side in requests for item in selection.benchmarks)
    for folder in dict.fromkeys(folders):
        if isinstance(folder, Path):
            count = work_source.count_files(work_source.listed(folder, workspace))
            yield f"{folder} ({count} file(s))"
