"""Builds one `ComparisonReport` from the results of several hosts.

Each host first gets its own report, from its own sides. results/hosts.py combines the hosts'
ratios. Raw values are never compared between hosts, because the machines differ in speed.
"""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from twinbench.report import checks, conclusion, from_results, wording
from twinbench.report.comparison import (
    ComparisonReport,
    Disagreement,
    HostComparison,
    HostGroup,
    Measurement,
    Row,
    SideSummary,
    SplitByKernel,
)
from twinbench.report.warnings import ReportWarning, WarningKind
from twinbench.results import judging
from twinbench.results.hosts import Combined, judge, separating_facts
from twinbench.results.judging import Judgement
from twinbench.results.pooling import HostResults, Results

_JudgedByHost = Mapping[HostResults, Sequence[Judgement]]


def comparison(results: Results, threshold: float) -> ComparisonReport:
    """Returns the report whose rows are the combined ratios, with each host's own in `hosts`."""
    judged = {host: judging.judge(host.results, threshold) for host in results.hosts}
    own = {
        host: from_results.comparison(host.results, threshold, judged[host])
        for host in results.hosts
    }
    combined = judge(judged, threshold, _share_of_error_rate(judged))
    splits = list(_splits(own, judged, threshold))
    table = [_with_parts(_combined_row(row, threshold), splits) for row in combined]
    warnings = [*_left_out_host_warnings(results.hosts, combined), *_warnings(own)]
    warnings += checks.run_selection_warnings(results)
    warnings.sort(key=lambda warning: warning.weight != "alert")
    found = ComparisonReport(
        forced=results.forced,
        machine_changes=[
            msgspec.structs.replace(change, warning=f"On {host.name}: {change.warning}")
            for host, report in own.items()
            for change in report.machine_changes
        ],
        threshold=threshold,
        setup=_setup(results),
        sides=list(_sides(own)),
        comparisons=table,
        measurements=list(_measurements(own, table)),
        splits=splits,
        warnings=list(map(str, warnings)),
        cautions=warnings,
        notes=list(dict.fromkeys(note for report in own.values() for note in report.notes)),
        runs_used=[run.plan.id for run in results.runs],
        runs_left_out=results.left_out,
        reproduce=list(dict.fromkeys(line for r in own.values() for line in r.reproduce)),
        commands=from_results.commands(results),
        next_steps=list(_next_steps(results.hosts, table)),
        hosts=[_host_comparison(host, report) for host, report in own.items()],
        disagreements=[_disagreement(row) for row in combined if row.groups],
    )
    titles = from_results.commit_titles([s for host in results.hosts for s in host.results.sides])
    return msgspec.structs.replace(found, summary=conclusion.of_comparison(found, titles))


def _share_of_error_rate(judged: _JudgedByHost) -> float:
    """The whole changes get a third of the error rate if they have two parts to share it with."""
    return 1 / 3 if any(row.kernel for rows in judged.values() for row in rows) else 1


def _splits(
    own: dict[HostResults, ComparisonReport], judged: _JudgedByHost, threshold: float
) -> Iterator[SplitByKernel]:
    """Yields the parts of each side's changes, over the hosts where an old kernel took turns."""

    def combined(name: str) -> dict[tuple[str, str], list[Row]]:
        # A part gets the sides of its whole, since those are what the hosts have in common.
        parts = {
            host: [
                part._replace(baseline=row.baseline, side=row.side)
                for row in rows
                if (part := getattr(row, name))
            ]
            for host, rows in judged.items()
        }
        found = judge(parts, threshold, _share_of_error_rate(judged))
        rows = (_combined_row(row, threshold) for row in found)
        return wording.grouped(rows, lambda row: (row.baseline, row.side))

    by_pair: dict[tuple[str, str], list[SplitByKernel]] = {}
    for host, report in own.items():
        shared = dict(zip((side.name for side in report.sides), host.side_names, strict=True))
        for split in report.splits:
            by_pair.setdefault((shared[split.baseline], shared[split.side]), []).append(split)
    kernel, rest = combined("kernel"), combined("rest")
    for pair, splits in by_pair.items():
        yield msgspec.structs.replace(
            splits[0],
            baseline=pair[0],
            side=pair[1],
            baseline_kernel=" / ".join(dict.fromkeys(one.baseline_kernel for one in splits)),
            side_kernel=" / ".join(dict.fromkeys(one.side_kernel for one in splits)),
            old_kernel=_side_over_hosts("old kernel", [one.old_kernel for one in splits]),
            measurements=[],
            kernel=kernel[pair],
            rest=rest[pair],
        )


def _with_parts(row: Row, splits: Sequence[SplitByKernel]) -> Row:
    """Returns a combined row with the combined parts of its change, if it has any."""
    for split in splits:
        for kernel, rest in zip(split.kernel, split.rest, strict=True):
            if (row.benchmark, row.baseline, row.side) == (
                rest.benchmark,
                rest.baseline,
                rest.side,
            ):
                return msgspec.structs.replace(
                    row, kernel=from_results.as_part(kernel), rest=from_results.as_part(rest)
                )
    return row


def _host_comparison(host: HostResults, report: ComparisonReport) -> HostComparison:
    return HostComparison(
        host=host.name,
        id=host.id,
        processor=host.processor,
        sides=report.sides,
        combined_as=host.side_names,
        comparisons=report.comparisons,
        measurements=report.measurements,
        differences=report.differences,
    )


def _combined_row(row: Combined, threshold: float) -> Row:
    """Returns the report's row for a ratio over all hosts."""
    # Start from one host's row, which is the result if fewer than two hosts count. Prefer a host
    # that counts, and then one that failed, so that a failure is not hidden.
    failed = [line for line in row.lines if line.row.verdict == "failed"]
    first = msgspec.structs.replace(
        from_results.build_row(
            (row.counted or failed or row.lines)[0].row, threshold, advise=not row.evidence
        ),
        baseline=row.baseline,
        side=row.side,
        hosts_counted=len(row.counted),
        **from_results.sample_counts([line.row for line in row.lines]),
    )
    if row.evidence is None:
        return first
    estimate = row.evidence.estimate
    values = [line.row.values for line in row.counted if line.row.values]
    before, after = (statistics.fmean(column) for column in zip(*values, strict=True))
    ratio = low = high = None
    if all(line.row.estimate for line in row.counted):  # a zero has no ratio
        ratio, (low, high) = estimate.ratio, estimate.interval()
        before = statistics.geometric_mean(value for value, _ in values)
        after = before * ratio
    raw = [
        from_results.build_row(line.row, threshold, advise=False).raw_ratio for line in row.counted
    ]
    bounded = [line.row.evidence for line in row.counted] if row.groups else [row.evidence]
    doubt = "hosts" if row.groups else from_results.why_unsure(row.evidence, threshold)
    return msgspec.structs.replace(
        first,
        ratio=ratio,
        low=low,
        high=high,
        verdict=row.verdict,
        direction=row.direction,
        raw_ratio=statistics.geometric_mean(filter(None, raw)) if all(raw) else None,
        advice=wording.DEPENDS if row.groups else "",
        baseline_value=before,
        side_value=after,
        may_be_slower=any(one.may_be_slower(threshold) for one in bounded if one),
        paired=all(line.row.is_paired for line in row.counted),
        unsure_because=doubt if row.verdict == "unsure" else None,
        hosts_disagree=bool(row.groups),
    )


def _disagreement(row: Combined) -> Disagreement:
    facts = dict(separating_facts(row.groups))
    groups = []
    for place, lines in enumerate(row.groups):
        ratios = [line.row.estimate.ratio for line in lines if line.row.estimate]
        groups.append(
            HostGroup(
                hosts=[line.host.name for line in lines],
                ratio=statistics.geometric_mean(ratios) if len(ratios) == len(lines) else None,
                facts={name: values[place] for name, values in facts.items()},
            )
        )
    metric = row.lines[0].row.metric
    return Disagreement(metric.name, row.baseline, row.side, metric.higher_is_better, groups)


def _sides(own: dict[HostResults, ComparisonReport]) -> Iterator[SideSummary]:
    """Yields each side once for all hosts, starting with the first compared host's baseline."""
    by_name: dict[str, list[SideSummary]] = {}
    for host, report in sorted(own.items(), key=lambda item: not item[1].comparisons):
        for name, side in zip(host.side_names, report.sides, strict=True):
            by_name.setdefault(name, []).append(side)
    yield from (_side_over_hosts(name, sides) for name, sides in by_name.items())


def _side_over_hosts(name: str, sides: Sequence[SideSummary]) -> SideSummary:
    kinds = list(dict.fromkeys(side.description for side in sides))
    return SideSummary(
        name,
        sum(side.rounds for side in sides),
        f"on {wording.counted(len(sides), 'host')}: {wording.listed(kinds, 3)}",
        any(side.fixed for side in sides),
        [run for side in sides for run in side.runs],
    )


def _measurements(
    own: dict[HostResults, ComparisonReport], table: Sequence[Row]
) -> Iterator[Measurement]:
    """Yields each row's values on each side over all hosts. A host's median counts as a round."""
    shown = {(row.benchmark, row.side): row.side_value for row in table}
    shown |= {(row.benchmark, row.baseline): row.baseline_value for row in table}
    by_row: dict[str, dict[str, list[Measurement]]] = {}
    names = [side.name for side in _sides(own)]
    for host, report in own.items():
        shared = dict(zip((side.name for side in report.sides), host.side_names, strict=True))
        for item in report.measurements:
            sides = by_row.setdefault(item.benchmark, {name: [] for name in names})
            sides[shared[item.side]].append(item)
    for benchmark, sides in by_row.items():
        sample = next(item for items in sides.values() for item in items)
        for name, items in sides.items():
            medians = [item.median for item in items if item.median is not None]
            median = statistics.median(medians) if medians else None
            yield msgspec.structs.replace(
                sample,
                side=name,
                median=median,
                min=min((item.min for item in items if item.min is not None), default=None),
                max=max((item.max for item in items if item.max is not None), default=None),
                failures=sum(item.failures for item in items),
                rounds=[[value] for value in medians],
                typical=shown.get((benchmark, name)) or median,
            )


def _setup(results: Results) -> dict[str, str]:
    sides = [side for host in results.hosts for side in host.results.sides]
    found = from_results.setup(sides, results.runs)
    del found["host"]
    return found | {"hosts": str(len(results.hosts))}


def _host_names(hosts: Iterable[HostResults]) -> str:
    return wording.listed([host.name for host in hosts], 3)


def _warnings(own: dict[HostResults, ComparisonReport]) -> Iterator[ReportWarning]:
    """Yields each of the hosts' warnings once, with the names of the hosts that it applies to."""
    for warning in dict.fromkeys(one for report in own.values() for one in report.cautions):
        hosts = [host for host, report in own.items() if warning in report.cautions]
        yield warning.on("every host" if len(hosts) == len(own) else _host_names(hosts))


def _left_out_host_warnings(
    hosts: Sequence[HostResults], combined: Sequence[Combined]
) -> Iterator[ReportWarning]:
    """Yields warnings about the hosts that a combined ratio does not include."""
    if combined and (alone := [host for host in hosts if len(host.side_names) < 2]):
        yield WarningKind.ONE_SIDED_HOSTS(hosts=_host_names(alone))
    lacking: dict[str, dict[str, None]] = {}
    for row in combined:
        counted = {line.host for line in row.counted}
        if counted and (others := [line.host for line in row.lines if line.host not in counted]):
            lacking.setdefault(_host_names(others), {})[row.lines[0].row.metric.name] = None
    for names, benchmarks in lacking.items():
        yield WarningKind.HOSTS_LEFT_OUT(rows=wording.row_names(benchmarks), hosts=names)


def _next_steps(hosts: Sequence[HostResults], table: Sequence[Row]) -> Iterator[str]:
    if not table:
        side = hosts[0].side_names[0]
        is_shared = any(side in host.side_names for host in hosts[1:])
        name = f"{hosts[0].short_name}/{side}" if is_shared else side
        yield (
            "Measure a second side on each host, such as the same command after an upgrade. To "
            f"compare the machines themselves, add --baseline '{name}'."
        )
    elif any(row.verdict == "unsure" and not row.hosts_disagree for row in table):
        yield (
            "For a clearer answer, measure on more hosts. Two are seldom enough, because they say "
            "little about a third."
        )
