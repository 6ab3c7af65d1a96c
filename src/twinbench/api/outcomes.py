"""What `bench`, `compare`, `explain` and `bisect` return, and when `fail_on` raises instead."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench import report
from twinbench.core import command_line
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags
from twinbench.model.search_plans import BisectPlan, ExplainPlan
from twinbench.report import (
    across_hosts,
    bench_report,
    comparison,
    comparison_parts,
    exports,
    formats,
    from_results,
)
from twinbench.results import hosts
from twinbench.results.pooling import Results
from twinbench.results.run import Run, first_gap
from twinbench.search import bisect_data, bisect_parts, bisect_report, explain_report
from twinbench.stats.bisection import RowFinding
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace

_EXPORTS = {
    "json": exports.comparison_json,
    "csv": exports.as_csv,
    "benchstat": exports.as_benchstat,
    "folded": exports.as_folded,
}
_NO_VERDICT = ("failed", "too-few-rounds")


class Comparison(comparison.ComparisonReport, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `compare`."""

    @classmethod
    def from_results(
        cls, results: Results, threshold: float, workspace: Workspace | None = None
    ) -> "Comparison":
        """Returns the comparison of these results, with the threshold as a percentage.

        With a workspace, the notes also name the files that were edited since the baseline's run.
        That needs the copies of work in its store.
        """
        make = across_hosts.comparison if results.hosts else from_results.comparison
        found = make(results, threshold)
        notes = [
            *(bench_report.edited_file_notes(results, workspace) if workspace else ()),
            *found.notes,
        ]
        return cls(**msgspec.structs.asdict(msgspec.structs.replace(found, notes=notes)))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """Returns the report in one of the formats of `compare`.

        `encoding` and `verbose` apply to text. Letters that the encoding lacks are escaped.
        """
        if (form := _checked_format(format, report.FORMATS)) in _EXPORTS:
            return _EXPORTS[form](self)
        return formats.render(comparison_parts.report_parts(self), form, encoding, verbose)


class Explanation(explain_report.ExplanationReport, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `explain`."""

    @classmethod
    def from_effects(
        cls,
        plan: ExplainPlan,
        effects: dict[tuple[int, str], Estimate],
        run: Run | None,
        ran_out: bool = False,
    ) -> "Explanation":
        found = explain_report.build_report(plan, effects, run, ran_out)
        return cls(**msgspec.structs.asdict(found))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """Returns the report as text, markdown, html or json."""
        if (form := _checked_format(format, report.PAGE_FORMATS)) == "json":
            return explain_report.as_json(self)
        return formats.render(explain_report.report_parts(self), form, encoding, verbose)


class Bisection(bisect_data.BisectionReport, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `bisect`."""

    @classmethod
    def from_findings(
        cls, run: Run, plan: BisectPlan, findings: Mapping[str, RowFinding]
    ) -> "Bisection":
        return cls(**msgspec.structs.asdict(bisect_report.build_report(run, plan, findings)))

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """Returns the report as text, markdown, html or json."""
        if (form := _checked_format(format, report.PAGE_FORMATS)) == "json":
            return exports.as_json(self)
        return formats.render(bisect_parts.report_parts(self), form, encoding, verbose)


@dataclass(frozen=True)
class BenchRun:
    """A saved run of `bench`, and its comparison with the earlier runs like it."""

    folder: Path
    comparison: Comparison
    folders: tuple[Path, ...]  # with `hosts`, one for each host that finished; else `folder` alone
    _run: Run = field(repr=False)
    # Advice on undoing an upgrade. It is empty unless this run may be the "before" of one.
    _way_back: str = field(repr=False)
    # The results in the bundle that this run repeats, which the report shows beside its own.
    _authors_results: Results | None = field(repr=False)

    def render(
        self, format: str = "text", encoding: str = "utf-8", *, verbose: bool = False
    ) -> str:
        """Returns the report in a format of `compare`. As text, it is what `bench` prints."""
        found, theirs = self.comparison, self._authors_results
        if (form := _checked_format(format, report.FORMATS)) in _EXPORTS:
            return found.render(form)
        author = Comparison.from_results(theirs, found.threshold) if theirs else None
        parts = bench_report.report_parts(found, self._run, self._way_back, author)
        return formats.render(parts, form, encoding, verbose)


class ResultError(TwinbenchError):
    """The work was done, but a sample failed or `fail_on` did not pass. `result` holds it."""

    def __init__(self, message: str, hint: str, result: BenchRun | Comparison) -> None:
        super().__init__(message, hint)
        self.result = result


class SlowerError(ResultError):
    """A benchmark is slower than the baseline, or with `maybe-slower` that is not ruled out."""


def check(
    condition: str, results: Results, only: Sequence[str], result: BenchRun | Comparison
) -> None:
    """Applies --fail-on: returns only if the rows that `only` selects pass the condition.

    Raises SlowerError if a row is slower, or for `maybe-slower` if it may be. Raises ResultError if
    the results are too incomplete to tell, so that a broken run never passes.
    """
    comparison = result.comparison if isinstance(result, BenchRun) else result
    prefixes = tuple(only) or ("",)
    rows = [row for row in comparison.comparisons if row.benchmark.startswith(prefixes)]
    # The rows above are means over the hosts. A single host's row is checked too if it has no
    # verdict, or if the hosts disagree, because the mean would hide both.
    disputed = {row.benchmark for row in rows if row.hosts_disagree}
    rows += [
        row
        for host in comparison.hosts
        for row in host.comparisons
        if row.benchmark.startswith(prefixes)
        and (row.benchmark in disputed or row.verdict in _NO_VERDICT or row.is_withheld)
    ]
    # A row that was added to the suite after the baseline was measured cannot be compared.
    new_rows = _new_rows(results)
    rows = [row for row in rows if row.benchmark not in new_rows]
    # Nor can a harness's benchmark that exists on only one side.
    items = (item for run in results.runs for item in run.suite.benchmarks)
    of_harnesses = {row.name for item in items for row in item.harness_rows}
    rows = [row for row in rows if not (row.is_on_one_side and row.benchmark in of_harnesses)]

    def refusal(cause: str, hint: str) -> ResultError:
        return ResultError(f"--fail-on cannot pass: {cause}", hint, result)

    if results.newer_unusable:
        name = results.newer_unusable[-1]
        cause = f"the latest run, {name}, cannot be used: {results.left_out[name]}"
        raise refusal(cause, "Measure again, or name the runs to judge with --run.")
    if slower := dict.fromkeys(row.benchmark for row in rows if _is_slower(row)):
        raise SlowerError(f"slower than the baseline: {', '.join(slower)}", "", result)
    for runs in hosts.by_host(results.runs).values():
        latest = max(runs, key=lambda run: run.plan.started)
        if gap := first_gap(latest, prefixes):
            cause = f"run {latest.plan.id} is damaged or unfinished: {gap}"
            lead = "Measure again, or finish it with"
            raise refusal(cause, command_line.suggestion(lead, "bench", "--resume", latest.folder))
    if alone := [host.host for host in comparison.hosts if not host.comparisons]:
        hint = "Measure both sides on each host. To compare across hosts, add --baseline SIDE."
        raise refusal(f"only one side was measured on {alone[0]}", hint)
    gated = {row.benchmark for row in rows}
    if failing := [m for m in comparison.measurements if m.failures and m.benchmark in gated]:
        # The samples that did not fail may be the fast ones, so their verdict cannot be trusted.
        first = failing[0]
        cause = f"{counted(first.failures, 'sample')} of {first.benchmark} failed on '{first.side}'"
        raise refusal(
            cause, "Fix that and measure again, or choose the other benchmarks with --only."
        )
    for row in (row for row in rows if row.is_withheld):
        cause = f"{row.benchmark} has no verdict: {row.advice}"
        raise refusal(cause, "Fix that, or choose the other benchmarks with --only.")
    if not rows or any(row.verdict in _NO_VERDICT for row in rows):
        cause = "a benchmark failed, or lacks three rounds on two sides"
        raise refusal(
            cause,
            "A verdict needs two sides with three rounds each. Measure what is missing, or choose "
            "the other benchmarks with --only.",
        )
    doubtful = dict.fromkeys(row.benchmark for row in rows if row.may_be_slower)
    if condition == "maybe-slower" and doubtful:
        message = f"a slowdown is not ruled out in {', '.join(doubtful)}"
        raise SlowerError(
            message, "For a clear answer, measure for longer, with more --rounds or --time.", result
        )


def _is_slower(row: comparison.Row) -> bool:
    """Whether the row is slower, or a part of its change is and the whole does not rule that out.

    After an upgrade, the kernel's part is often known far better than the whole change.
    """
    parts = (part.verdict for part in (row.kernel, row.rest) if part)
    return row.verdict == "slower" or ("slower" in parts and row.may_be_slower)


def _new_rows(results: Results) -> set[str]:
    """Returns the rows that were not in the suite of any of the baseline's runs."""
    found: set[str] = set()
    for own in [host.results for host in results.hosts] or [results]:
        if runs := [run for run in own.runs if run.plan.id in own.sides[0].runs]:
            found |= {m.name for m in own.metrics} - {r for run in runs for r in run.suite.by_row()}
    return found


def _checked_format(name: str | None, known: tuple[str, ...]) -> str:
    return flags.choice("format", name, known) or "text"
