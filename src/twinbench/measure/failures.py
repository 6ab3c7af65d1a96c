"""Telling the user about failed samples, without saying the same thing again and again."""

from pathlib import Path

from twinbench.core import privacy, process
from twinbench.guest import missing, printed
from twinbench.guest.records import Delay
from twinbench.guest.script import PATIENCE
from twinbench.guest.steps import DISK_FULL
from twinbench.guest.task_progress import Step
from twinbench.measure import machine_faults
from twinbench.model.file_use import may_write_anywhere
from twinbench.store.workspace import Workspace

_LINES = 5
_DELAYS = {
    "prepare": (
        "`prepare` is still running",
        "Start a server with `&` at the end of its line. A build belongs in `build`.",
    ),
    "ready": ("`ready` has not succeeded yet", "Check that it asks where the server listens."),
}


class FailureNotes:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._named: set[tuple[str, str]] = set()  # by side and benchmark
        self._quoted: set[tuple[str, str]] = set()  # by benchmark and standard error
        self._delayed: set[str] = set()

    def take(self, step: Step, side: str, log: Path) -> None:
        """Notes a benchmark's first failure on each side. The report counts them all."""
        name, cause = step.benchmark.name, step.failure
        if not cause or (side, name) in self._named:
            return
        self._named.add((side, name))
        lines = [f"{name} failed: {cause}. See {log}"]
        errors = privacy.printable(process.last_lines(printed.visible(step.errors), _LINES))
        if errors and (name, errors) not in self._quoted:
            self._quoted.add((name, errors))
            lines.append(errors)
        home = self._workspace.home.root
        if machine_faults.is_home_full(self._workspace.home):
            lines.append(f"The disk that holds {home} is full. Free some space, or run `clean`.")
        elif cause.startswith(DISK_FULL):
            lines.append("Free some disk space, or let the benchmarks remove their files.")
        elif remedy := missing.remedy_in(printed.visible(step.errors)):
            lines.append(privacy.printable(remedy))
        self._workspace.reporter.note("\n".join(lines))

    def take_delay(self, delay: Delay) -> None:
        """Once for each benchmark. Our own Go builds read their sources, which may take a while."""
        item = delay.benchmark
        if item.name in self._delayed or not may_write_anywhere(item):
            return
        self._delayed.add(item.name)
        said = privacy.printable(process.last_lines(printed.visible(delay.output), _LINES))
        state, advice = _DELAYS["ready" if delay.step == "ready" else "prepare"]
        self._workspace.reporter.note(
            f"{item.name}: after {PATIENCE} s, {state}. It has up to {item.timeout} s. "
            + (f"Its last output:\n{said}" if said else "It has printed nothing.")
            + f"\n{advice}"
        )
