"""`--fail-on`: turning verdicts into success or failure."""

from collections.abc import Sequence

from twinbench.api.outcomes import BenchRun, Comparison, ResultError, SlowerError
from twinbench.core import command_line
from twinbench.results import damage, hosts
from twinbench.results.pooling import Results

CONDITIONS = ("slower", "maybe-slower")
_NO_VERDICT = ("failed", "too-few-rounds")


def _new_rows(results: Results) -> set[str]:
    found: set[str] = set()
    for own in [host.results for host in results.hosts] or [results]:
        if runs := [run for run in own.runs if run.plan.id in own.sides[0].runs]:
            found |= {m.name for m in own.metrics} - {r for run in runs for r in run.suite.by_row()}
    return found


def check(
    condition: str, results: Results, only: Sequence[str], result: BenchRun | Comparison
) -> None:
    """Raises SlowerError if the condition holds, and ResultError if that cannot be known."""
    comparison = result.comparison if isinstance(result, BenchRun) else result
    prefixes = tuple(only) or ("",)
    rows = [row for row in comparison.comparisons if row.benchmark.startswith(prefixes)]
    # A host's own row counts where it has no verdict, or where no mean can stand for it.
    disputed = {row.benchmark for row in rows if row.hosts_disagree}
    rows += [
        row
        for host in comparison.hosts
        for row in host.comparisons
        if row.benchmark.startswith(prefixes)
        and (row.benchmark in disputed or row.verdict in _NO_VERDICT or row.is_withheld)
    ]
    # A row that a suite has gained since the baseline was measured has nothing to be held against.
    new_rows = _new_rows(results)
    rows = [row for row in rows if row.benchmark not in new_rows]
    # Nor has a harness's benchmark that one side has added or removed.
    items = (item for run in results.runs for item in run.suite.benchmarks)
    of_harnesses = {row.name for item in items for row in item.harness_rows}
    rows = [row for row in rows if not (row.is_on_one_side and row.benchmark in of_harnesses)]

    def refusal(cause: str, hint: str) -> ResultError:
        return ResultError(f"--fail-on cannot pass: {cause}", hint, result)

    if results.newer_unusable:
        name = results.newer_unusable[-1]
        cause = f"the latest run, {name}, cannot be used: {results.left_out[name]}"
        raise refusal(cause, "Measure again, or name the runs to judge with --run.")
    if slower := dict.fromkeys(row.benchmark for row in rows if row.verdict == "slower"):
        raise SlowerError(f"slower than the baseline: {', '.join(slower)}", "", result)
    for runs in hosts.by_host(results.runs).values():
        latest = max(runs, key=lambda run: run.plan.started)
        if gap := damage.first_gap(latest, prefixes):
            cause = f"run {latest.plan.id} is damaged or unfinished: {gap}"
            lead = "Measure again, or finish it with"
            raise refusal(cause, command_line.suggestion(lead, "bench", "--resume", latest.folder))
    if alone := [host.host for host in comparison.hosts if not host.comparisons]:
        hint = "Measure both sides on each host. To compare across hosts, add --baseline SIDE."
        raise refusal(f"only one side was measured on {alone[0]}", hint)
    gated = {row.benchmark for row in rows}
    if failing := [m for m in comparison.measurements if m.failures and m.benchmark in gated]:
        first = failing[0]  # the samples that survived may be the fast ones
        cause = f"{first.failures} sample(s) of {first.benchmark} failed on '{first.side}'"
        raise refusal(cause, "Put that right and measure again, or leave it out with --only.")
    for row in (row for row in rows if row.is_withheld):
        cause = f"{row.benchmark} has no verdict: {row.advice}"
        raise refusal(cause, "Put that right, or leave it out with --only.")
    if not rows or any(row.verdict in _NO_VERDICT for row in rows):
        cause = "a benchmark failed, or lacks three rounds on two sides"
        raise refusal(cause, "Measure it, or leave it out with --only.")
    doubtful = dict.fromkeys(row.benchmark for row in rows if row.may_be_slower)
    if condition == "maybe-slower" and doubtful:
        message = f"a slowdown is not ruled out in {', '.join(doubtful)}"
        raise SlowerError(message, "More rounds, or --time, may settle it.", result)
