"""`--command`, `--before` and `--build`: a suite with no YAML, and the work that it runs in."""

import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.measure import flag_sides
from twinbench.model.choice import Choice
from twinbench.model.sides import SideRequest
from twinbench.model.suite import Benchmark, Selection, Suite
from twinbench.results.run import Run
from twinbench.sources import work as work_source
from twinbench.store.workspace import Workspace

NAME = "command"  # of the suite, and of a row that has no other name
_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")
_MUCH_LONGER = 3  # times


def suite(choice: Choice) -> Suite | None:
    """Commands that are the sides share one row, and each side runs its own."""
    if not choice.commands:
        if choice.before:
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        return None
    rows = {NAME: "\n".join(choice.commands)}
    if not choice.are_commands_sides and (choice.names or choice.commands[1:]):
        names = flag_sides.distinct(choice.names or choice.commands)
        rows = dict(zip(names, choice.commands, strict=True))
    # An image may have no make, and this way that is said before anything is measured.
    scripts = *choice.commands, choice.before, choice.build
    needs = ("make",) if any(map(_CALLS_MAKE.search, scripts)) else ()
    items = tuple(
        Benchmark(
            name=name, run=run, before=choice.before, timeout=3600, needs=needs, may_take_more=True
        )
        for name, run in rows.items()
    )
    return Suite(name=NAME, standard=items, quick=items)


def with_build(selection: Selection, choice: Choice) -> Selection:
    """--build is for each benchmark that has no `build` of its own."""
    items = (
        msgspec.structs.replace(b, build=b.build or choice.build) for b in selection.benchmarks
    )
    return msgspec.structs.replace(selection, benchmarks=tuple(items))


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


def notes_on_reuse(run: Run) -> Iterator[str]:
    """A build with nothing to undo it does its work only in the first sample of each copy."""
    if not run.plan.choice.commands or run.plan.choice.before:
        return
    rounds = [cell for by_round in run.cells().values() for cell in by_round.values()]
    repeated = [t.values for cell in rounds for t in cell.takes.values() if len(t.values) > 1]
    if repeated:
        first = statistics.median(values[0] for values in repeated)
        later = statistics.median(value for values in repeated for value in values[1:])
        if first > _MUCH_LONGER * later and first > 0.05:
            yield (
                f"The command took {first:.3g} s in a fresh copy, but {later:.3g} s when it was "
                "repeated there, and the report is mostly of the repeats. If it reuses its own "
                "output, undo that with --before, as in --before 'make clean'."
            )
