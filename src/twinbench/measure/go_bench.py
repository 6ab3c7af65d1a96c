"""`--go-bench`: a Go project's own benchmarks as a suite. Start at `template` and `list_rows`.

Nobody knows the benchmarks until their code has run, since sub-benchmarks are named at run time. So
a run begins with one *template*, whose `build` compiles a test binary for each package. `list_rows`
then asks each side's binaries, and replaces the template by one benchmark for each that it finds. A
sample runs the binary for just that one, so the sides alternate several times a second.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from twinbench.core import privacy, process
from twinbench.core.english import counted
from twinbench.core.errors import BadValueError, TwinbenchError, suggest
from twinbench.guest import readings
from twinbench.guest.records import StepResult
from twinbench.guest.script import WORK
from twinbench.measure import builds, harness
from twinbench.measure.boots import Booter
from twinbench.model import masking, suite, units
from twinbench.model.options import BenchOptions
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, HarnessRow
from twinbench.readers.samples import label

SUITE_NAME = "go-bench"
# How long Go repeats a benchmark for one sample. Shorter samples put the sides closer together in
# time, but more of each goes into starting the process and finding the number of iterations.
# Chosen by judgement; `benchmarks.go_bench` measures the result.
_BENCH_TIME = "50ms"
# A default budget grows to this many seconds for each benchmark on each side. More would settle
# smaller changes. This is about a quarter of what `go test -count 10` takes.
_DEFAULT_SECONDS_EACH = 3

_BINARY = "twinbench-go.test"  # in each package's folder, where `go test` would run it too
_BUILD = f"""go list -f '{{{{{{{{.Dir}}}}}}}}' {{packages}} >"$TMPDIR/packages"
while IFS= read -r folder; do
    case $folder/ in {WORK}/*) ;; *) echo "$folder is not in the project" >&2; exit 1 ;; esac
    busybox grep -qs '^func Benchmark' "$folder"/*_test.go || continue
    go test -c -vet=off -o "$folder/{_BINARY}" "$folder"
done <"$TMPDIR/packages\""""
_LIST = f"""busybox find {WORK} -type f -name {_BINARY} >"$TMPDIR/binaries"
while IFS= read -r binary; do
    printf '\\n%s\\n' "$binary"
    cd "${{binary%/*}}"
    "$binary" -test.list '^Benchmark' </dev/null
done <"$TMPDIR/binaries\""""


class _GoName(NamedTuple):
    folder: str  # its package's, relative to the folder in which commands start
    name: str  # without the number of processors, such as `BenchmarkParse/small`


# What one run of each benchmark reported: its value by unit. It is empty if the benchmark failed.
_Listing = dict[_GoName, dict[str, harness.Result]]


def template(options: BenchOptions) -> Benchmark:
    """Returns the benchmark that stands for all those of --go-bench. --build runs before Go's."""
    packages = tuple(word for text in options.go_bench for word in text.replace("\\", "/").split())
    if not packages or any(word.startswith("-") for word in packages):
        raise TwinbenchError(
            "--go-bench takes only packages", "Write it like ./... and choose rows with --only."
        )
    own_build = f"(\n{options.build}\n)\n" if options.build else ""
    return Benchmark(
        name="the Go benchmarks",
        run=":",
        build=own_build + _BUILD.format(packages=shlex.join(packages)),
        before=options.before,
        needs=("go",),
        may_take_more=True,
        go_packages=packages,
    )


def list_rows(booter: Booter, sides: Sequence[Side], deadline: float) -> None:
    """Replaces the template in the run's suite, if it has one, by what these built sides have.

    Raises OutOfTimeError at the deadline.
    """
    run = booter.run
    if not (model := run.suite.benchmarks[0]).go_packages:
        return
    # Sides that differ only in their kernel or VM have the same benchmarks.
    distinct = {(side.work, frozenset(side.env.items())): side for side in reversed(sides)}
    finder = _Finder(booter, model, deadline)
    with booter.testbed.workspace.reporter.progress("Listing the Go benchmarks", None, ""):
        listings = {s.name: finder.listing(s) for s in sides if s in distinct.values()}
    items, skipped = finder.benchmarks(listings)
    run.update_suite(msgspec.structs.replace(run.suite, benchmarks=items, skipped=skipped))
    # Only the default budget of a comparison finishes its rounds. A limit of the user's stays.
    if (budget := run.plan.budget).finishes_rounds and budget.seconds:
        seconds = max(budget.seconds, _DEFAULT_SECONDS_EACH * len(items) * len(sides))
        run.update_plan(budget=msgspec.structs.replace(budget, seconds=float(seconds)))
    booter.testbed.workspace.reporter.note(
        f"Found {counted(len(items), 'Go benchmark')} to measure."
    )


def note_vanished(booter: Booter) -> None:
    """Lists as skipped each benchmark that has run, but gave no result on any side.

    A report leaves out a row that a side lacks, so such a benchmark would disappear in silence.
    """
    run = booter.run

    def has_vanished(item: Benchmark) -> bool:
        row = item.metrics()[0].name
        by_side = [run.by_round().get((side.name, row), {}) for side in run.plan.sides]
        samples = (s for rounds in by_side for one in rounds.values() for s in one.samples)
        return all(by_side) and all(sample.absent for sample in samples)

    items = (b for b in run.suite.benchmarks if b.go_name and b.name not in run.suite.skipped)
    if names := [item.name for item in items if has_vanished(item)]:
        reason = "it was listed, but then gave no result; its name may change from run to run"
        skipped = run.suite.skipped | dict.fromkeys(names, reason)
        run.update_suite(msgspec.structs.replace(run.suite, skipped=skipped))
        booter.testbed.workspace.reporter.note(f"Skipping {', '.join(names)}: {reason}.")


def command(folder: str, name: str, flags: str = f"-test.benchtime {_BENCH_TIME}") -> str:
    """Returns the script that runs one benchmark. It does nothing on a side that lacks its package.

    Go matches each level of a sub-benchmark's name by a regular expression of its own.
    """
    pattern = "/".join(f"^{re.escape(level)}$" for level in name.split("/"))
    place = shlex.quote(f"./{folder}".removesuffix("/."))
    return (
        f"[ -e {place}/{_BINARY} ] || exit 0\ncd {place}\n"
        f"./{_BINARY} -test.run '^$' -test.bench {shlex.quote(pattern)} -test.benchmem {flags}"
    )


class _Finder:
    """Asks the test binaries for their benchmarks, in boots of which nothing is recorded."""

    def __init__(self, booter: Booter, model: Benchmark, deadline: float) -> None:
        self._booter, self._template, self._deadline = booter, model, deadline
        self._options = booter.run.plan.options
        self._functions: dict[_GoName, None] = {}  # of all sides, also those that --only drops

    def _row(self, one: _GoName) -> str:
        """Returns the name in reports. It has the package's folder, unless only one was named."""
        first, *more = self._template.go_packages
        has_folder = one.folder != "." and (more or "..." in first)
        name = one.name.removeprefix("Benchmark") or one.name
        return label(f"{one.folder}/{name}" if has_folder else name)

    def _run(self, side: Side, scripts: Sequence[str]) -> Iterator[StepResult]:
        """Runs each script once in one boot, and yields its result."""
        # With a row of a harness, the guest sends the whole output, and no number is looked for.
        model = msgspec.structs.replace(
            self._template, samples=1, warmup=0, harness_rows=(HarnessRow("listing", "n"),)
        )
        items = [
            msgspec.structs.replace(model, name=f"listing {number}", run=script)
            for number, script in enumerate(scripts)
        ]
        built = builds.find_built(self._booter.run, self._booter.testbed.workspace, [side])
        steps = self._booter.run_unmeasured(side, items, built, self._deadline) if items else ()
        return (step for step in steps if step.readings)

    def _functions_of(self, side: Side) -> list[_GoName]:
        """Returns the side's benchmark functions by package, each in the order of its source."""
        found, folder = [], "."
        start = posixpath.join(WORK, side.work.subfolder if side.work else "")
        for step in self._run(side, [_LIST]):
            if step.cause:
                output = process.last_lines(readings.visible(step.errors or step.output), 10)
                raise TwinbenchError(
                    f"a test binary of {side.name} cannot list its benchmarks: {step.cause}\n"
                    f"{privacy.printable(output)}".rstrip(),
                    "Its `init` or `TestMain` may need something that the guest lacks. Name the "
                    "other packages in --go-bench.",
                )
            for line in b"".join(step.whole_output()).decode(errors="replace").split("\n"):
                if line.endswith(f"/{_BINARY}"):
                    folder = posixpath.relpath(posixpath.dirname(line), start)
                elif re.fullmatch(r"Benchmark(?![a-z])\w*", line):
                    found.append(_GoName(folder, line))
        return sorted(found, key=lambda one: one.folder)

    def listing(self, side: Side) -> _Listing:
        """Runs each function that --only may select for one iteration, to see what it reports."""
        functions, only = self._functions_of(side), self._options.only
        self._functions |= dict.fromkeys(functions)
        wanted = [
            one
            for one in functions
            if self._options.includes(self._row(one))
            or any(p.startswith((f"{self._row(one)}/", f"{self._row(one)} ")) for p in only)
        ]
        # -test.cpu fixes the number that Go appends to a name, so that it can be removed.
        scripts = [command(*one, '-test.benchtime 1x -test.cpu "$GOMAXPROCS"') for one in wanted]
        found: _Listing = {}
        for function, step in zip(wanted, self._run(side, scripts), strict=True):
            found |= _reported(function, step, self._booter.checks.go_processors(side))
        return found

    def benchmarks(
        self, listings: dict[str, _Listing]
    ) -> tuple[tuple[Benchmark, ...], dict[str, str]]:
        """Returns the benchmarks for the sides' listings, and the reason for each that is left out.

        A search needs a benchmark at both of its ends. `bench` lists one that only one side has.
        """
        is_search = self._booter.run.plan.kind == "bisect"
        every = dict.fromkeys(one for listing in listings.values() for one in listing)
        reported = {_GoName(one.folder, one.name.partition("/")[0]) for one in every}
        items, skipped, unmeasured = [], {}, []
        for function in (one for one in self._functions if one not in reported):
            unmeasured.append(self._row(function))
            if self._options.includes(self._row(function)):
                skipped[self._row(function)] = "it gave no result on any side, as with b.Skip"
        for one in every:
            having = {side: listing[one] for side, listing in listings.items() if one in listing}
            if is_search and len(having) < len(listings):
                unmeasured.append(self._row(one))
                if self._options.includes(self._row(one)):
                    skipped[self._row(one)] = f"only '{next(iter(having))}' has it"
            else:
                items.append(self._benchmark(one, list(having.values()), is_search=is_search))
        rows = [metric.name for item in items for metric in item.rows()]
        _check_only([*rows, *unmeasured], self._options.only)
        chosen = [b for b in items if any(self._options.includes(m.name) for m in b.rows())]
        if not chosen:
            reasons = "".join(f"\n    {name}: {why}" for name, why in skipped.items())
            raise TwinbenchError(
                f"{' '.join(self._template.go_packages)} has no Go benchmark to measure{reasons}",
                "Check that `go test -bench .` runs one in those packages, without cgo.",
            )
        return tuple(chosen), skipped

    def _benchmark(
        self, one: _GoName, by_side: list[dict[str, harness.Result]], *, is_search: bool
    ) -> Benchmark:
        """Returns the benchmark, with a row for each unit that any side reported."""
        name = self._row(one)
        by_unit = {unit: result.row for own in by_side for unit, result in own.items()}
        for unit in units.GO_MEMORY if is_search else ():
            # A search can follow neither zeros, nor what is the same at both ends unless it also
            # looks for changes that were undone.
            values = {own[unit].value for own in by_side if unit in own}
            if values == {0} or (len(values) == 1 and not self._options.all_changes):
                del by_unit[unit]
        rows = (
            HarnessRow(harness.go_row_name(name, row.unit), row.unit, row.higher_is_better)
            for row in by_unit.values() or [HarnessRow(name, "ns/op")]
        )
        return msgspec.structs.replace(
            self._template,
            name=name,
            run=command(*one),
            go_packages=(),
            go_name=one.name,
            harness_rows=tuple(rows),
        )


def _check_only(rows: Sequence[str], only: Sequence[str]) -> None:
    """Refuses a prefix of --only that fits no row."""
    for prefix in only:
        is_known = any(row.startswith(prefix) for row in rows)
        if not is_known and (short := prefix.removeprefix("Benchmark")) not in (prefix, ""):
            raise TwinbenchError(
                f"no benchmark starts with '{prefix}'",
                f"Leave the word Benchmark out of the name. {suggest(short, rows)}",
            )
    suite.matching(rows, only)


def _reported(function: _GoName, step: StepResult, processors: str) -> _Listing:
    """Returns what one run of a benchmark function gave for itself or for its sub-benchmarks.

    One that fails is listed too, so that its samples show the failure. After a panic, Go names
    nothing, and later sub-benchmarks never ran. The whole function is then listed in their place.
    """
    try:
        results = harness.go_results(step)
    except (BadValueError, TwinbenchError):
        return {function: {}}
    suffix = "" if processors == "1" else f"-{processors}"
    found = {
        _GoName(function.folder, masking.hidden(name.removesuffix(suffix))): by_unit
        for name, by_unit in results.items()
    }
    failed = [one for one, by_unit in found.items() if not by_unit]
    # Go also reports the failure of a sub-benchmark for each level above it.
    for one in failed:
        if any(other.name.startswith(f"{one.name}/") for other in failed):
            del found[one]
    return found | {function: {}} if step.cause and not failed else found
