"""`--command`, `--before` and `--work`: a suite and sides with no YAML."""

import os
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags, shell_text
from twinbench.model.sides import SideRequest
from twinbench.model.suite import Benchmark, Selection, Suite
from twinbench.results.run import Run
from twinbench.sources import work as work_source
from twinbench.store.workspace import Workspace

NAME = "command"  # of the suite, and of its only row
_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")
_MUCH_LONGER = 3  # times


@dataclass(frozen=True)
class OwnWork:
    command: str = ""
    before: str = ""
    folders: tuple[Path, ...] = ()

    @classmethod
    def from_flags(cls, given: Mapping[str, Any]) -> "OwnWork":
        names = flags.repeated(given.get("work"))
        if "" in names:
            raise TwinbenchError("--work is empty", "Name a folder; '.' is the current one.")
        own = cls(
            _script("command", given.get("command")),
            _script("before", given.get("before")),
            tuple(Path(os.path.expanduser(name)) for name in names),
        )
        flags.exclusive(command=own.command, suite=given.get("suite"))
        if own.before and not (own.command or given.get("resume")):
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        if len(names) > 1 and (other := next(filter(given.get, ("sides", "label")), None)):
            raise TwinbenchError(
                f"several --work folders are the sides, so they do not go with --{other}",
                "For other names or more settings, give each side of a sides file its `work`.",
            )
        if len(names) > limits.SIDES:
            message = f"--work names more than {limits.SIDES} folders"
            raise TwinbenchError(message, "Compare them in several runs.")
        return own

    def suite(self) -> Suite | None:
        if not self.command:
            return None
        # Older locks have no make, and this way that is said before anything is measured.
        needs = ("make",) if any(map(_CALLS_MAKE.search, (self.command, self.before))) else ()
        item = Benchmark(name=NAME, run=self.command, before=self.before, timeout=3600, needs=needs)
        return Suite(name=NAME, standard=(item,), quick=(item,))

    def sides(self, requests: list[SideRequest]) -> list[SideRequest]:
        """Several folders are the sides. A single one is for each side that has none."""
        if len(self.folders) > 1:
            named = zip(_distinct_names(self.folders), self.folders, strict=True)
            return [SideRequest(name=name, work=folder) for name, folder in named]
        if self.folders and all(item.work for item in requests):
            raise TwinbenchError(
                "every side sets its own `work`, so --work would not be used",
                "Leave out --work, or remove `work` from the sides file.",
            )
        shared = self.folders[0] if self.folders else None
        return [msgspec.structs.replace(item, work=item.work or shared) for item in requests]

    def contradiction(self, run: Run) -> str | None:
        """Returns --command or --before if it is not what the run measures, or None."""
        for flag, script in (("command", self.command), ("before", self.before)):
            if script and script != run.plan.flags.get(flag):
                return flag
        return None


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


def _script(flag: str, given: object) -> str:
    if given is None:
        return ""
    if not isinstance(given, str) or not given.strip() or re.search(r"[\0\ud800-\udfff]", given):
        raise TwinbenchError(
            f"--{flag}: {given!r} is not a command", "Give shell text in quotes, like 'make -j2'."
        )
    return flags.convert(flag, given.replace("\r\n", "\n").strip(), shell_text.checked) or ""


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
    if NAME not in run.plan.flags or "before" in run.plan.flags:
        return
    rounds = [cell.values for by_round in run.cells().values() for cell in by_round.values()]
    repeated = [values for values in rounds if len(values) > 1]
    if repeated:
        first = statistics.median(values[0] for values in repeated)
        later = statistics.median(value for values in repeated for value in values[1:])
        if first > _MUCH_LONGER * later and first > 0.05:
            yield (
                f"The command took {first:.3g} s in a fresh copy, but {later:.3g} s when it was "
                "repeated there, and the report is mostly of the repeats. If it reuses its own "
                "output, undo that with --before, as in --before 'make clean'."
            )
