"""The first sentence of a comparison: what differed, what changed, and what is still open."""

import math
import re
from collections.abc import Iterator, Sequence

from twinbench.report import allocations, wording
from twinbench.report.comparison import ComparisonReport, Difference, Row
from twinbench.stats.verdict import OPEN, REAL

# A setting with a longer value is only said to be "another", to keep the sentence short. Chosen by
# judgement.
_LONGEST_VALUE = 40
# Settings that name a file to boot. The kernel's release is given in their place.
_BOOT_FILES = ("kernel", "modules", "initrd")
# The prefixes of the facts that describe the machine, and not what is compared.
_OF_THE_MACHINE = ("host.", "cpu.model", "cpu.microcode", "cpu.count", "cgroup.")
# Differences that the sentence can describe without their field's name, as in "another host".
_SAID_IN_OTHER_WORDS = ("host.id", "work", "command")


def for_one_host(comparison: ComparisonReport) -> str:
    """Returns a sentence such as `Against 'a', side 'b' is 1.61x faster in perf/pipe.`"""
    baseline, *others = (side.name for side in comparison.sides)
    if not others:
        return _one_side(comparison)
    most = 3 if len(others) == 1 else 1  # rows that are named in each list
    clauses, times = [], allocations.without_allocations(comparison)
    for side in others:
        rows = [row for row in times.comparisons if row.side == side]
        differed = _what_differed(comparison, baseline, side)
        clauses.append(f"side '{side}'{differed} {_findings(rows, comparison.threshold, most)}")
    whole = f"Against '{baseline}', {'; '.join(clauses)}."
    return _with_parts(whole, comparison) + allocations.summary(comparison)


def for_several_hosts(comparison: ComparisonReport) -> str:
    """Returns the opening for combined rows. If the hosts disagree, it says that first."""
    hosts = wording.counted(len(comparison.hosts), "host")
    if not comparison.comparisons:
        return f"Each of the {hosts} measured only one side, so there is nothing to compare yet."
    agreed = (row for row in comparison.comparisons if not row.hosts_disagree)
    pairs = wording.grouped(agreed, lambda row: (row.baseline, row.side))
    clauses = []
    for (baseline, side), rows in pairs.items():
        where = wording.counted(max(row.hosts_counted for row in rows) or 1, "host")
        found = _findings(rows, comparison.threshold, 3 if len(pairs) == 1 else 1)
        clauses.append(f"over {where}, side '{side}' against '{baseline}' {found}")
    said = "; ".join(clauses)
    if not comparison.disagreements:
        return _with_parts(f"{said[0].upper()}{said[1:]}.", comparison)
    first, *more = comparison.disagreements
    changes = " and ".join(
        f"{wording.group_change(first, group)} on "
        + (f"{len(group.hosts)} hosts" if group.hosts[1:] else group.hosts[0])
        for group in first.groups
    )
    lead = f"It depends on the machine: in {first.benchmark}, side '{first.side}' is {changes}"
    if more:
        names = list(dict.fromkeys(item.benchmark for item in more))
        lead += f", and the hosts also disagree in {wording.listed(names, 3)}"
    return f"{lead}. In the other rows, {said}." if said else f"{lead}."


def unnamed_differences(comparison: ComparisonReport) -> str:
    """Lists the differences in the settings and the machine that the opening sentence omits.

    It leaves out what follows from an upgrade, such as the kernel's arguments, because that is part
    of what the user wants to compare.
    """
    fields = [
        item.field
        for item in comparison.differences
        if item.kind == "setting" or item.field.startswith(_OF_THE_MACHINE)
    ]
    unnamed = [name for name in fields if name not in (*_SAID_IN_OTHER_WORDS, *_BOOT_FILES)]
    unnamed = [name for name in unnamed if name not in comparison.summary]
    return wording.listed(unnamed, 8) if unnamed else ""


def _with_parts(whole: str, comparison: ComparisonReport) -> str:
    """Adds a sentence on the kernel's part of an upgrade, and one on the rest, if those are known.

    The kernel's part leads if it shows a change, or if more is known of it than of the whole.
    """
    if not comparison.splits:
        return whole
    split, threshold = comparison.splits[-1], comparison.threshold
    this, other = ("old", "new") if split.is_reversed else ("new", "old")
    parts = (
        f"In turns with the {other} kernel ({split.baseline_kernel}), the {this} kernel "
        f"({split.side_kernel}) {_findings(split.kernel, threshold, 3)}. The rest "
        f"({split.product}'s other changes, and the machine's drift) "
        f"{_findings(split.rest, threshold, 1)}."
    )

    def known(rows: Sequence[Row]) -> tuple[bool, int]:
        return any(row.direction for row in rows), sum(row.verdict == "same" for row in rows)

    if known(split.kernel)[0] or known(split.kernel) > known(comparison.comparisons):
        return f"{parts} In all, {whole[0].lower()}{whole[1:]}"
    return f"{whole} {parts}"


def _one_side(comparison: ComparisonReport) -> str:
    [side], items = comparison.sides, comparison.measurements
    failed = [item.benchmark for item in items if item.failures]
    failures = f", with failures in {wording.listed(failed)}" if failed else ""
    return (
        f"Only side '{side.name}' was measured: {wording.counted(len(items), 'row')} in "
        f"{wording.counted(side.rounds, 'round')}{failures}, and nothing to compare with yet."
    )


def _what_differed(comparison: ComparisonReport, baseline: str, side: str) -> str:
    """Returns, in brackets, the main differences between a side's setup and the baseline's.

    It prefers the host, the version and the settings, since most other differences follow from
    those. It returns nothing if the side's name already says what differs.
    """
    unequal = [d for d in comparison.differences if d.values[baseline] != d.values[side]]
    if not unequal:
        return " (same settings)" if comparison.runs_used else ""

    def is_in_name(item: Difference) -> bool:
        """Returns whether the side is named after this setting, as with --command or --vary."""
        value, key = " ".join(item.values[side].split()), item.field.partition(".")[2]
        return side == value if item.field == "command" else f" {key}={value} " in f" {side} "

    def describe(item: Difference) -> str:
        before, after = item.values[baseline], item.values[side]
        if item.field == "host.id":
            return "another host"
        if item.field.startswith("benchmark "):
            return f"an edit of the {item.field}"
        if item.field == "work" and any(re.fullmatch(r"commit \w+", v) for v in (before, after)):
            return f"{after} in place of {before}"
        if item.field == "work" and before.rpartition(" ")[0] == after.rpartition(" ")[0]:
            return f"an edit of {after.rpartition(' ')[0]}"
        if max(len(before), len(after)) > _LONGEST_VALUE:
            return f"another {item.field}"
        if before == wording.NOT_SET:
            return f"{item.field} set to {after}"
        if after == wording.NOT_SET:
            return f"without {item.field}"
        return f"{item.field} {after} in place of {before}"

    chosen = [d for d in unequal if d.field == "host.id" or d.kind == "version"]
    settings = [d for d in unequal if d.kind == "setting"]
    releases = [d for d in unequal if d.field == "kernel.release"]
    if releases and any(d.field == "kernel" for d in settings):  # it says more than a path
        settings = releases + [d for d in settings if d.field not in _BOOT_FILES]
    chosen += [d for d in settings if not is_in_name(d)]
    if settings and not chosen:
        return ""
    chosen = chosen or [d for d in unequal if d.field == "kernel.release" or d.kind == "argument"]
    return f" ({wording.listed([describe(item) for item in chosen or unequal], 2)})"


def _findings(rows: Sequence[Row], threshold: float, most: int) -> str:
    """Returns what one side's rows show, such as "is 1.61x faster in a, with b still open".

    Each list in it names at most `most` rows, and counts them if there are more.
    """

    def named(*verdicts: str) -> list[str]:
        return [row.benchmark for row in rows if row.verdict in verdicts and not row.is_withheld]

    same, total = named("same"), len(rows)
    partial = [r.benchmark for r in rows if wording.failures(r) and r.verdict != "failed"]
    if rows and len(same) == total and not partial:
        return f"is the same within {threshold:g}% in {_rows_text(same, total, most)}"
    claims = [list(_claims(rows, verdict, most)) for verdict in REAL]
    slight = [row for row in rows if row.direction and row.verdict == "unsure"]
    for way, one in zip(REAL, claims, strict=True):
        if names := [row.benchmark for row in slight if row.direction == way]:
            one.append(f"{way} by an uncertain amount in {_rows_text(names, total, most)}")
    if any(claims):
        said = "is " + ", and ".join(wording.listed(one, most + 2) for one in claims if one)
    else:
        said = "shows no clear difference" if named("same", "unsure") else "has no verdict"
    one_sided = [row.benchmark for row in rows if row.verdict in OPEN and row.side_value is None]
    told = [*one_sided, *(row.benchmark for row in slight)]
    rest = [
        f"{_rows_text(names, total, 1 if names is same else most)} {state}"
        for names, state in (
            (same, f"the same within {threshold:g}%"),
            ([name for name in named(*OPEN) if name not in told], "still open"),
            (one_sided, "not measured on both sides"),
            ([row.benchmark for row in rows if row.is_withheld], "not judged"),
            (named("failed"), "failing"),
            (partial, "failing in some samples"),
        )
        if names
    ]
    return f"{said}, with {wording.listed(rest)}" if rest else said


def _claims(rows: Sequence[Row], verdict: str, most: int) -> Iterator[str]:
    """Yields a phrase for each row with this verdict, the largest change first.

    A change to or from zero counts as the largest. Rows beyond `most` share one phrase.
    """
    found = [row for row in rows if row.verdict == verdict]
    found.sort(key=lambda row: -abs(math.log(row.ratio)) if row.ratio else -math.inf)
    for row in found[:most]:
        if row.ratio:
            yield f"{wording.factor(row.ratio, row.higher_is_better)} in {row.benchmark}"
        else:
            values = wording.values(row.baseline_value, row.side_value, row.unit)
            yield f"{verdict} in {row.benchmark} ({values})"
    if found[most:]:
        yield f"{verdict} in {wording.counted(len(found) - most, 'more row')}"


def _rows_text(names: Sequence[str], total: int, most: int) -> str:
    """Returns the rows' names, or a count such as "7 of 12 rows" if there are more than `most`."""
    if len(names) <= most:
        return wording.listed(names, most)
    return f"all {total} rows" if len(names) == total else f"{len(names)} of {total} rows"
