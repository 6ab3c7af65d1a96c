"""Making a new run measure in the same way as a baseline that an older release stored.

After an upgrade of the system, the baseline cannot be measured again. So the new run adopts the
baseline's method, sizes and warm-up, and the two stay comparable.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.model import suite_file
from twinbench.model.sides import Side
from twinbench.model.suite import DEFAULT_WARMUP, Benchmark, Selection
from twinbench.results import comparable, hosts
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run

# By benchmark of the standard suite: the keys that had other values in older releases.
_EARLIER_SCRIPTS: dict[str, dict[str, Any]] = {
    "c/memcpy-warm": {"run": "tb-memcpy warm $MIB", "needs": ("tb-memcpy",)},
    "go/build": {
        "prepare": "cd $FOLDER\n"
        "sources=$(go list -deps -f '{{.Dir}}' $PACKAGE)\n"
        "busybox find $sources -maxdepth 1 -type f -exec busybox cat {} + >/dev/null",
        "before": "go clean -cache",
    },
}


def follow_baseline(new: Run, results: Path, host_id: str) -> tuple[Run, Run] | None:
    """Finds the baseline of a one-sided run that is about to begin.

    Returns that baseline, and the new run as it must be to compare with it. The baseline is the
    newest one-sided run on this host that has a comparable row. Returns None if there is none.
    """
    for stored in _newest_first(results) if len(new.plan.sides) == 1 else ():
        like = {key: getattr(stored.plan, key) for key in ("method", "times_in_hundredths")}
        sides = tuple(_with_defaults_of(side, stored.plan.sides[0]) for side in new.plan.sides)
        plan = msgspec.structs.replace(new.plan, sides=sides, **like)
        run = dataclasses.replace(new, plan=plan, suite=as_measured_in(new.suite, stored))
        rows = stored.suite.by_row().keys() & run.suite.by_row().keys()
        for mismatch in comparable.mismatches(stored, run):
            rows -= set(mismatch.rows or rows)
        if rows and hosts.host_id(stored) == host_id:
            return stored, run
    return None


def describe_older_method(asked: Run, followed: Run) -> str:
    """Returns a sentence on what a run loses by following its baseline, or "" if nothing.

    `asked` is the run as the user asked for it, and `followed` is the run as it was changed.
    """
    if msgspec.structs.replace(followed.plan, sides=asked.plan.sides) != asked.plan:
        return "That older method takes longer and finds less."
    if left := asked.plan.sides[0].vm_in_force().keys() - followed.plan.sides[0].vm_in_force():
        return f"It did not set {', '.join(sorted(left))}, which a new baseline does."
    warmups = [[item.warmup for item in run.suite.benchmarks] for run in (asked, followed)]
    if warmups[0] != warmups[1]:
        return "It had no warm-up."
    definitions = [[b.definition() for b in run.suite.benchmarks] for run in (asked, followed)]
    return "It had other numbers or lengths of samples." if definitions[0] != definitions[1] else ""


def as_measured_in(suite: Selection, run: Run) -> Selection:
    """Returns the suite, changed to measure as a stored run did.

    Default scripts, sizes, numbers of samples and warm-ups are replaced by the run's. A benchmark
    that is then equal to the run's also gets the rows that the run's trial found. Values that the
    user has set stay, so they still show as an edit.
    """
    standard = suite_file.load(str(assets.ROOT / "envs" / "suites" / "standard.yaml"))
    built_in = {item.name: item for item in (standard.quick if suite.quick else standard.standard)}
    theirs = {item.name: item for item in run.suite.benchmarks}

    def with_old_sizes(item: Benchmark) -> Benchmark:
        usual, old = built_in.get(item.name), theirs.get(item.name)
        if not (usual and old):
            return item
        changes = {
            key: earlier
            for key, earlier in _EARLIER_SCRIPTS.get(item.name, {}).items()
            if getattr(item, key) == getattr(usual, key) and getattr(old, key) == earlier
        }
        if item.samples == usual.samples:
            changes["samples"] = old.samples
        # LOOPS is only the length of a sample. The other sizes define the work, and have had
        # today's defaults since rounds are divided. So in a later run, another value is the user's.
        followed = {
            name
            for name, size in item.sizes.items()
            if size == usual.sizes.get(name)
            and (name == "LOOPS" or not run.plan.method.divides_rounds)
        }
        changes["sizes"] = {name: size for name, size in item.sizes.items() if name not in followed}
        changes["sizes"] |= {name: size for name, size in old.sizes.items() if name in followed}
        like_old = msgspec.structs.replace(item, **changes)
        return like_old if like_old.run == old.run else item

    def with_old_warm_up(item: Benchmark) -> Benchmark:
        if not (old := theirs.get(item.name)):
            return item
        alike = item
        if item.warmup == DEFAULT_WARMUP and not (old.warmup or old.cold_starts):
            alike = msgspec.structs.replace(item, warmup=0)
        if alike.definition() != old.definition():
            return item
        rows = {"harness_rows": old.harness_rows, "times_first_run": old.times_first_run}
        return msgspec.structs.replace(alike, **rows)

    # The memory benchmarks affect each other, so the built-in ones keep the run's order.
    own = {item.name: item for item in suite.benchmarks if item.name in built_in}
    in_old_order = (own[name] for name in theirs if name in own)
    ordered = (
        next(in_old_order) if item.name in own and item.name in theirs else item
        for item in suite.benchmarks
    )
    items = map(with_old_sizes, ordered)
    return msgspec.structs.replace(suite, benchmarks=tuple(map(with_old_warm_up, items)))


def _with_defaults_of(side: Side, stored: Side) -> Side:
    """Returns the side with only those of its default VM settings that the stored side had too."""
    had = stored.vm_in_force()
    kept = {key: value for key, value in side.vm_defaults.items() if had.get(key) == value}
    return msgspec.structs.replace(side, vm_defaults=kept)


def _newest_first(results: Path) -> Iterator[Run]:
    """Yields the usable one-sided runs. Damaged ones are skipped; the final report names them."""
    started = {}
    for folder in runs_on_disk.folders(results):
        with contextlib.suppress(TwinbenchError):
            plan = runs_on_disk.load_plan(folder)
            if plan.kind == "bench" and len(plan.sides) == 1 and not plan.invalid:
                started[folder] = plan.started
    for folder in sorted(started, key=started.__getitem__, reverse=True):
        with contextlib.suppress(TwinbenchError):
            if (run := runs_on_disk.load(folder)).by_round():
                yield run
