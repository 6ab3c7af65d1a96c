"""What `bench`, `compare`, `explain` and `bisect` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench import report
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags
from twinbench.model.bisect_plan import BisectPlan
from twinbench.model.explain_plan import ExplainPlan
from twinbench.report import (
    across_hosts,
    bench_parts,
    bisection,
    bisection_parts,
    comparison,
    comparison_parts,
    edits,
    explanation,
    explanation_parts,
    exports,
    formats,
    from_results,
)
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.stats.bisection import Finding
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace

_EXPORTS = {
    "json": exports.comparison_json,
    "csv": exports.as_csv,
    "benchstat": exports.as_benchstat,
    "folded": exports.as_folded,
}


def _format(name: str | None, known: tuple[str, ...]) -> str:
    return flags.choice("format", name, known) or "text"


class Comparison(comparison.Comparison, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `compare`."""

    @classmethod
    def of(
        cls, results: Results, threshold: float, workspace: Workspace | None = None
    ) -> "Comparison":
        """With a workspace, whose store holds the copies of work, it names the edited files."""
        make = across_hosts.comparison if results.hosts else from_results.comparison
        found = make(results, threshold)
        notes = [*(edits.notes(results, workspace) if workspace else ()), *found.notes]
        return cls(**msgspec.structs.asdict(msgspec.structs.replace(found, notes=notes)))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """`encoding` and `verbose` are for text: letters that the encoding lacks are escaped."""
        if (form := _format(format, report.FORMATS)) in _EXPORTS:
            return _EXPORTS[form](self)
        return formats.render(comparison_parts.of(self), form, encoding, verbose)


class Explanation(explanation.Explanation, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `explain`."""

    @classmethod
    def of(
        cls, plan: ExplainPlan, effects: dict[tuple[int, str], Estimate], run: Run | None
    ) -> "Explanation":
        return cls(**msgspec.structs.asdict(explanation.of(plan, effects, run)))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        if (form := _format(format, report.PAGE_FORMATS)) == "json":
            return exports.as_json(self)
        return formats.render(explanation_parts.of(self), form, encoding, verbose)


class Bisection(bisection.Bisection, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `bisect`."""

    @classmethod
    def of(cls, run: Run, plan: BisectPlan, findings: Mapping[str, Finding]) -> "Bisection":
        return cls(**msgspec.structs.asdict(bisection.of(run, plan, findings)))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        if (form := _format(format, report.PAGE_FORMATS)) == "json":
            return exports.as_json(self)
        return formats.render(bisection_parts.of(self), form, encoding, verbose)


@dataclass(frozen=True)
class BenchRun:
    folder: Path
    comparison: Comparison
    folders: tuple[Path, ...]  # with `hosts`, one for each host that finished; else `folder` alone
    _run: Run = field(repr=False)
    _way_back: str = field(repr=False)  # empty unless this run may be the "before" of an upgrade
    _authors_results: Results | None = field(repr=False)  # from a bundle

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """The comparison. As text, it is all that the `bench` command prints."""
        found, theirs = self.comparison, self._authors_results
        if (form := _format(format, report.FORMATS)) in _EXPORTS:
            return found.render(form)
        author = Comparison.of(theirs, found.threshold) if theirs else None
        parts = bench_parts.of(found, self._run, self._way_back, author)
        return formats.render(parts, form, encoding, verbose)


class ResultError(TwinbenchError):
    """The work was done, but a sample failed or a gate did not pass. `result` holds all of it."""

    def __init__(self, message: str, hint: str, result: BenchRun | Comparison) -> None:
        super().__init__(message, hint)
        self.result = result


class SlowerError(ResultError):
    """`fail_on` found what it looks for."""
