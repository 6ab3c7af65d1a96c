"""What `bench` was asked for, and the image, suite and sides that this comes to."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from twinbench import backends
from twinbench.building import build, environment, share
from twinbench.core import assets, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.measure.own_work import OwnWork, with_authors_work
from twinbench.measure.testbed import Testbed
from twinbench.model import flags, suite_file, values
from twinbench.model import sides as sides_file
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Selection, Suite, narrow
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


class Subject(NamedTuple):
    """An environment or a bundle. It can be looked at before the long work of `build`."""

    manifest: Manifest
    suite: Suite
    authors_runs: list[Run]
    build: Callable[[], Lock]


@dataclass(frozen=True)
class Request:
    """None means that a flag was not given."""

    results: Path = Path("results")
    rounds: int | None = None
    max_rounds: int | None = None
    time: float | None = None  # seconds
    threshold: float | None = None
    env: str | None = None
    sides: str | None = None
    suite: str | None = None
    bundle: Path | None = None
    backend: str | None = None
    label: str | None = None
    quick: bool = False
    vm_current: bool = False
    only: list[str] = field(default_factory=list)
    own: OwnWork = field(default_factory=OwnWork)
    reads_files: bool = True  # False on a host, where the user's files are the controller's

    @classmethod
    def from_flags(cls, given: Mapping[str, Any], least_rounds: int = 1) -> "Request":
        """Checks the flags of a command, or the keywords of a call."""
        flags.exclusive(env=given.get("env"), bundle=given.get("bundle"))
        for name in ("rounds", "max_rounds"):
            flags.exclusive(time=given.get("time"), **{name.replace("_", "-"): given.get(name)})
        named = {key: str(given[key]) for key in ("env", "sides", "suite") if given.get(key)}
        return cls(
            own=OwnWork.from_flags(given),
            results=Path(given["results"]),
            rounds=flags.rounds("rounds", given.get("rounds"), least_rounds),
            max_rounds=flags.rounds("max-rounds", given.get("max_rounds")),
            time=flags.seconds("time", given.get("time")),
            threshold=flags.threshold(given.get("threshold")),
            bundle=Path(given["bundle"]) if given.get("bundle") else None,
            backend=flags.choice("backend", given.get("backend"), backends.REGISTRY),
            label=flags.convert("label", given.get("label"), values.label),
            quick=bool(given.get("quick")),
            vm_current=bool(flags.choice("vm", given.get("vm"), ["current"])),
            only=flags.prefixes(given.get("only")),
            reads_files=True,
            **named,
        )

    def subject(self, workspace: Workspace) -> Subject:
        chosen = suite_file.load(self.suite) if self.suite else self.own.suite()
        if self.bundle:
            shared = share.receive(self.bundle, workspace)
            return Subject(
                shared.lock.manifest,
                chosen or shared.suite,
                shared.runs,
                lambda: build.build_locked(shared.lock, workspace),
            )
        env = environment.find(self.env)
        if self.own.folders and not chosen and env.in_force().suite == "standard":
            raise TwinbenchError(
                "--work needs something to run there", "Add --command 'make', or a --suite."
            )
        return Subject(
            env.in_force(), chosen or env.suite(), [], lambda: build.build(env, workspace)
        )

    def selection(self, subject: Subject, locked: Lock | None) -> Selection:
        """Without a lock, the modules' packages are not known yet, but every name is."""
        if subject.authors_runs and not (self.suite or self.own.command):
            theirs = subject.authors_runs[-1].suite
            if theirs.quick or not self.quick:
                chosen = narrow(theirs.benchmarks, self.only)
                return msgspec.structs.replace(theirs, benchmarks=chosen)
        modules = locked.builds if locked else subject.manifest.modules
        return subject.suite.select(modules, quick=self.quick, only=self.only)

    def side_requests(self) -> list[SideRequest]:
        requests = (
            sides_file.load(self.sides, backends.REGISTRY) if self.sides else [SideRequest(name="")]
        )
        if self.label and len(requests) > 1:
            raise TwinbenchError("--label names a single side", "Name these in the sides file.")
        named = [msgspec.structs.replace(item, name=self.label or item.name) for item in requests]
        return self.own.sides(named)

    def authors_sides(self, authors_runs: list[Run]) -> list[Side]:
        """The sides of a bundle's run, unless there is none or the flags ask for others."""
        if self.sides or self.vm_current or self.own.folders or not authors_runs:
            return []
        return list(authors_runs[-1].plan.sides)

    def resolved_sides(self, testbed: Testbed, authors_runs: list[Run]) -> list[Side]:
        if not (theirs := self.authors_sides(authors_runs)):
            requests = with_authors_work(self.side_requests(), authors_runs)
            return [
                testbed.resolve(item, self.backend, vm_current=self.vm_current) for item in requests
            ]
        sides = []
        for side in theirs:
            usual = side.backend if backends.named(side.backend).default_kernel else None
            name = (self.label or "") if len(theirs) == 1 else side.name
            sides.append(
                testbed.repeat(side, name, self.backend or usual or backends.default_name())
            )
        return sides

    def recorded_flags(self) -> dict[str, str]:
        """For the run's record, which gets shared."""
        paths = {"env": self.env, "bundle": self.bundle, "sides": self.sides, "suite": self.suite}
        named = {flag: _anonymous(str(name)) for flag, name in paths.items() if name}
        plain = {
            "backend": self.backend,
            "label": self.label,
            "only": ",".join(self.only),
            "vm": "current" if self.vm_current else None,
            "work": "\n".join(_anonymous(str(folder)) for folder in self.own.folders),
            "command": self.own.command,
            "before": self.own.before,
        }
        return named | {flag: value for flag, value in plain.items() if value}


def _anonymous(name: str) -> str:
    if not assets.is_path(name):
        return name
    try:
        relative = os.path.relpath(name)
    except ValueError:  # on another drive
        return Path(name).name
    outward = privacy.hide_names(relative) != relative
    return Path(name).name if outward else Path(relative).as_posix()
