"""The roster: the controller's record of which host has which run, for `--resume`.

It holds the hosts' names, so it is kept under TWINBENCH_HOME and not with the results, which get
shared.
"""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.fleet import order, protocol
from twinbench.fleet.hosts import Host
from twinbench.fleet.order import PackedExperiment
from twinbench.model import FORMAT
from twinbench.model.options import BenchOptions, Budget
from twinbench.results import run as runs_on_disk


class HostRun(msgspec.Struct):
    """One host of an experiment, and the state of its run."""

    host: Host
    run: protocol.RunId
    host_id: str = ""  # empty until the host has answered
    finished: Budget | None = None  # set when all of that budget is measured and collected


class Roster(msgspec.Struct, kw_only=True):
    """An experiment that was started with `--hosts`, and all of its hosts."""

    format: int = FORMAT
    results: Path
    options: BenchOptions = msgspec.field(name="choice")  # with the names of the user's files
    experiment: PackedExperiment
    budget: Budget
    members: list[HostRun]

    def path(self, home: Home) -> Path:
        return _folder(home) / f"{self.members[0].run}.json"

    def save(self, home: Home) -> None:
        absolute = msgspec.structs.replace(self, results=Path(os.path.abspath(self.results)))
        files.write_atomically(self.path(home), order.encode(absolute))


def _folder(home: Home) -> Path:
    return home.root / "rosters"


def assign_runs(hosts: Sequence[Host], results: Path) -> list[HostRun]:
    """Gives each host a new run id.

    The controller chooses them, because two hosts that start in the same second could choose the
    same id.
    """
    now = time.strftime(runs_on_disk.ID_TIME)
    names: set[str] = set()
    while len(names) < len(hosts):
        if not (results / (name := f"{now}-{files.unique_name()[:4]}")).exists():
            names.add(name)
    return [HostRun(host, name) for host, name in zip(hosts, sorted(names), strict=True)]


def find(run: str | Path, home: Home) -> Roster | None:
    """Returns the roster that lists this run, or None if it was not started here with --hosts."""
    folder = Path(run)
    if not re.fullmatch(protocol.RUN_ID, folder.name):
        return None
    for path in _folder(home).glob(f"{folder.name.rpartition('-')[0]}-*.json"):
        try:
            roster = order.decode(path.read_bytes(), Roster)
        except msgspec.MsgspecError as error:
            raise TwinbenchError(f"{path} is damaged: {error}", "Start a new run.") from None
        if any(member.run == folder.name for member in roster.members):
            if folder.is_dir():  # the results may have been moved
                roster.results = folder.parent
            return roster
    return None
