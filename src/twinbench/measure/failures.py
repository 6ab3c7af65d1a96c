"""Telling the user about failed samples, without saying the same thing again and again."""

import shutil
from pathlib import Path

from twinbench.core import limits, privacy, process
from twinbench.guest import printed
from twinbench.guest.records import Step
from twinbench.guest.steps import ADD_A_PACKAGE, DISK_FULL
from twinbench.store.workspace import Workspace

_LINES = 5
_NOT_FOUND = ("exited with status 127", "was not found")
_NEARLY_FULL = 16 * limits.MIB


class FailureNotes:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._named: set[tuple[str, str]] = set()  # by side and benchmark
        self._quoted: set[tuple[str, str]] = set()  # by benchmark and standard error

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
        # A guest's disk is a file on the host, and may fail in any way when that cannot grow.
        home = self._workspace.home.root
        if shutil.disk_usage(home).free < _NEARLY_FULL:
            lines.append(f"The disk that holds {home} is full. Free some space, or run `clean`.")
        elif cause.startswith(DISK_FULL):
            lines.append("Free some disk space, or let the benchmarks remove their files.")
        elif cause.endswith(_NOT_FOUND):
            lines.append(f"The guest has only the image's programs. {ADD_A_PACKAGE}")
        self._workspace.reporter.note("\n".join(lines))
