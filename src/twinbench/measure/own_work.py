"""`--command`, `--before` and `--work`: a suite and sides with no YAML."""

import os
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.model.choice import Choice
from twinbench.model.sides import SideRequest
from twinbench.model.suite import Benchmark, Selection, Suite
from twinbench.results.run import Run
from twinbench.sources import work as work_source
from twinbench.store.workspace import Workspace

NAME = "command"  # of the suite, and of its only row
_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")
_MUCH_LONGER = 3  # times


def suite(choice: Choice) -> Suite | None:
    if not choice.command:
        if choice.before:
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        return None
    # An image may have no make, and this way that is said before anything is measured.
    needs = ("make",) if any(map(_CALLS_MAKE.search, (choice.command, choice.before))) else ()
    item = Benchmark(
        name=NAME,
        run=choice.command,
        before=choice.before,
        timeout=3600,
        needs=needs,
        may_take_more=True,
    )
    return Suite(name=NAME, standard=(item,), quick=(item,))


def sides(choice: Choice, requests: list[SideRequest]) -> list[SideRequest]:
    """Several folders are the sides. A single one is for each side that has none."""
    folders = [Path(name) for name in choice.work]
    if len(folders) > 1:
        named = zip(_distinct_names(folders), folders, strict=True)
        return [SideRequest(name=name, work=folder) for name, folder in named]
    if folders and all(item.work for item in requests):
        raise TwinbenchError(
            "every side sets its own `work`, so --work would not be used",
            "Leave out --work, or remove `work` from the sides file.",
        )
    shared = folders[0] if folders else None
    return [msgspec.structs.replace(item, work=item.work or shared) for item in requests]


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


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """As much of the end of each path as tells the folders apart. One that is named twice, to
    see the noise, gets a number."""
    paths = [Path(os.path.abspath(folder)).parts[1:] for folder in folders]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    seen: Counter[str] = Counter()
    names = []
    for path in paths:
        name = work_source.as_label("/".join(path[-depth:]))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def notes_on_reuse(run: Run) -> Iterator[str]:
    """A build with nothing to undo it does its work only in the first sample of each copy."""
    if not run.plan.choice.command or run.plan.choice.before:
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
