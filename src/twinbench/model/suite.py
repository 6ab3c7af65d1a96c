"""A suite: the benchmarks, their sizes and their order. Start at `Benchmark`.

suite_file.py reads a `Suite` from YAML. `Suite.select` makes the `Selection` that one run measures
and stores.
"""

import hashlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from twinbench.core.errors import BadValueError, TwinbenchError, suggest
from twinbench.model import FORMAT, shell, sides, units, values
from twinbench.model.manifest import Module, go_package
from twinbench.model.work import Work

# The values of a benchmark's `uses` key: what it needs beyond an isolated guest.
VM_START = "vm-start"
SHARED_FOLDER = "shared-folder"
TCP = "tcp"
CONTAINERS = "containers"

USES = (VM_START, SHARED_FOLDER, TCP, CONTAINERS)
# These give the guest access to the host, so the user is asked first, with this description.
NEED_CONSENT = {
    SHARED_FOLDER: "an empty scratch folder on this machine",
    TCP: "a TCP connection from twinbench",
}


# The folder in the image that holds the Go modules to build.
MODULES = "/opt/twinbench/gobench"
COMMAND = "command"  # the name of the benchmark that a lone --command makes
# The warm-up runs of a user's own benchmark. One run fills the caches, and each further run would
# cost as much time as a sample.
DEFAULT_WARMUP = 1
# With `ignore_failure`, a script starts with this. `sh -e` would stop it at its first failing
# command, and the rest of its work would be left out of the time unnoticed.
GO_ON_AFTER_FAILURES = "set +e; "

# The values of a benchmark's `read` key, which says how a sample becomes numbers. Each has the unit
# that it always gives, or "" if the suite must name one.
READERS = {
    "time": "s",
    "times": "s",
    "number": "",
    "perf-ops": "ops/s",
    "perf-seconds": "s",
    "perf-rate": "GiB/s",
}

checked_name = values.matching(
    r"\w[\w.+/-]{0,79}", "a benchmark's name", "Use letters, digits and '-', such as sqlite/insert."
)
checked_tool = values.matching(
    r"[\w/][\w.+/-]*", "a program's name", "Write it like gcc or /usr/bin/gcc."
)


# Where a benchmark can leave files: in Go's caches, or anywhere else.
Place = Literal["own", "go-cache"]
PLACES: tuple[Place, ...] = ("own", "go-cache")

# Commands that are known to leave no file, and to read none that another benchmark left.
_TOUCHES_NO_FILE = re.compile(
    r"(perf bench|tb-(getppid|pipe|pipe-pinned|memcpy|memcpy-warm|files|sockets|containers)|:)"
    r" [\w .$-]+"
)


class Metric(NamedTuple):
    """One row of a report."""

    name: str
    unit: str
    higher_is_better: bool
    direction_assumed: bool = False  # nobody stated it, and the unit does not settle it


class Reported(msgspec.Struct, frozen=True):
    """One of several numbers that a benchmark prints."""

    name: str
    pattern: str
    unit: str
    higher_is_better: bool | None = None  # as the suite states it


class HarnessRow(msgspec.Struct, frozen=True):
    """One result of a program that times itself, such as one benchmark of `go test -bench`."""

    name: str
    unit: str
    higher_is_better: bool | None = None  # None unless the harness states it

    def __post_init__(self) -> None:
        values.label(self.name)
        values.label(self.unit)

    def metric(self) -> Metric:
        stated = self.higher_is_better
        direction = units.direction(self.unit) if stated is None else units.Direction(stated)
        return Metric(self.name, self.unit, *direction)


class Benchmark(msgspec.Struct, frozen=True, kw_only=True):
    """A command to measure, the steps around it, and the way to read its result.

    docs/suite.md describes the keys of a suite file, from which most of these fields come.
    """

    name: str
    run: str
    build: str = ""  # once for each side's copy of the work, untimed
    prepare: str = ""  # once a round, untimed
    ready: str = ""  # after that, until it succeeds
    before: str = ""  # before each sample, untimed
    cleanup: str = ""
    read: str = "time"
    unit: str = "s"
    higher_is_better: bool = False
    direction_stated: bool = False
    pattern: str = ""
    reported: tuple[Reported, ...] = ()  # if it prints several numbers; replaces the four above
    results_file: str = ""  # that `run` writes, in the format of a benchmark harness
    ignore_failure: bool = False  # `run` may exit with any status for which `is_own_status` holds
    warmup: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0  # untimed runs before the samples
    cold_starts: bool = False  # every sample is the first run in its boot
    samples: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 3
    # Whether the suite did not set `samples`. A short benchmark may then get more of them.
    may_take_more: bool = False
    serial: bool = False  # it keeps only one processor busy
    idle: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0.0
    timeout: Annotated[int, msgspec.Meta(ge=1, le=86400)] = 600
    sizes: dict[str, str] = {}
    secrets: tuple[str, ...] = ()  # the variables that it gets from the user's environment
    needs: tuple[str, ...] = ()
    project: str = ""
    processors: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1  # the fewest that it needs
    uses: str = ""  # such as SHARED_FOLDER, or "" for an isolated guest
    work: Work | None = None
    # The folder that a suite file names, until it is packed into `work`. A Path cannot be saved as
    # JSON or read from it. So a run cannot reveal the user's path, and a bundle cannot make
    # twinbench read a folder.
    work_folder: Path | None = None
    # With --go-bench (see measure/go_bench.py), a run begins with one benchmark that has the
    # packages. Those that replace it each have the name of the one Go benchmark that they run.
    go_packages: tuple[str, ...] = ()
    go_name: str = ""
    # The last two fields are found out by running the benchmark once; see measure/trials.py.
    harness_rows: tuple[HarnessRow, ...] = ()  # these replace the time of its process
    times_first_run: bool = False  # its first run in a fresh copy gets a row of its own

    def __post_init__(self) -> None:
        values.label(self.name)
        values.choice(self.read, READERS)
        for name in (*self.sizes, *self.secrets):
            sides.variable(name)
        for tool in self.needs:
            checked_tool(tool)
        if self.uses not in ("", *USES):
            raise BadValueError(f"{self.uses!r} is not something that a benchmark can use")
        if self.uses == VM_START and (self.read, self.samples) != ("time", 1):
            raise BadValueError(
                "the start of a VM is one timed sample", "Give it `samples: 1`, and no `unit`."
            )

    @property
    def is_timed(self) -> bool:
        """Whether twinbench times `run`. Otherwise the benchmark reports its own numbers."""
        return self.read in ("time", "times") and not self.has_harness

    @property
    def has_harness(self) -> bool:
        """Whether its rows come from a benchmark harness, such as `go test -bench`."""
        return bool(self.results_file or self.harness_rows)

    @property
    def can_alternate(self) -> bool:
        """Whether the sides can alternate sample by sample. If not, they run one after the other.

        They cannot with `prepare` or `cleanup`: one side's server would take ports and processor
        time from the other sides.
        """
        return not (self.prepare or self.cleanup)

    @property
    def stated_direction(self) -> bool | None:
        """Whether the suite's `better` says higher, or None if the suite does not say."""
        return self.higher_is_better if self.direction_stated else None

    def scripts(self) -> tuple[str, ...]:
        return self.build, self.prepare, self.ready, self.before, self.run, self.cleanup

    def on(self, side: sides.Side) -> "Benchmark":
        """Returns the benchmark as this side runs it, which may be with the side's own command."""
        run = side.command or self.run
        if self.ignore_failure and not run.startswith(GO_ON_AFTER_FAILURES):
            run = GO_ON_AFTER_FAILURES + run
        return self if run == self.run else msgspec.structs.replace(self, run=run)

    def with_warmup(self, runs: int) -> "Benchmark":
        """Returns the benchmark with this many warm-up runs.

        With 0, every sample is a cold start, unless the suite sets the number of samples.
        """
        if self.uses == VM_START:  # a start cannot be repeated within a boot
            return self
        is_cold = runs == 0 and self.may_take_more
        return msgspec.structs.replace(self, warmup=runs, cold_starts=is_cold)

    def parts(self) -> list["Benchmark"]:
        """Returns one benchmark for each number that it prints, as if it printed only that."""
        return [
            msgspec.structs.replace(
                self,
                name=f"{self.name}/{one.name}",
                reported=(),
                pattern=one.pattern,
                unit=one.unit,
                higher_is_better=bool(one.higher_is_better),
                direction_stated=one.higher_is_better is not None,
            )
            for one in self.reported
        ] or [self]

    def metrics(self) -> list[Metric]:
        """Returns the rows for which every sample gives a value."""
        if self.harness_rows:
            return [row.metric() for row in self.harness_rows]
        if self.reported:
            return [metric for part in self.parts() for metric in part.metrics()]
        stated = self.stated_direction
        direction = units.direction(self.unit) if stated is None else units.Direction(stated)
        suffixes = ("-real", "-user", "-sys") if self.read == "times" else ("",)
        return [Metric(self.name + end, self.unit, *direction) for end in suffixes]

    def first_run_metric(self) -> Metric:
        return Metric(f"{self.name[:190]}/first-run", "s", higher_is_better=False)

    def rows(self) -> list[Metric]:
        """Returns all of its rows in a report: the metrics, and that of the first run if any."""
        return [*self.metrics(), *([self.first_run_metric()] if self.times_first_run else [])]

    def definition(self) -> str:
        """Returns a hash of what it does. Results with different hashes cannot be compared."""
        scripts = map(shell.essence, (self.run, self.build, self.prepare, self.before))
        work = *scripts, self.read, self.unit, self.pattern, self.reported, self.sizes
        shape = self.samples, self.idle, self.uses, self.results_file, self.warmup, self.cold_starts
        return hashlib.sha256(msgspec.json.encode([*work, *shape], order="sorted")).hexdigest()


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """The benchmarks of one run, at the sizes that it used."""

    format: int = FORMAT
    name: str
    quick: bool
    benchmarks: tuple[Benchmark, ...]
    # If these were picked from another run: all of that run's benchmarks, since these may read the
    # files that the others leave.
    picked_from: tuple[Benchmark, ...] = ()
    skipped: dict[str, str] = {}  # benchmarks that could not run, each with the reason

    def by_row(self) -> dict[str, Benchmark]:
        return {metric.name: item for item in self.benchmarks for metric in item.rows()}

    def with_directions_of(self, suite: "Suite") -> "Selection":
        """Returns the same benchmarks, with each `better` key that the suite has gained since."""
        now = {b.name: b.stated_direction for b in (suite.quick if self.quick else suite.standard)}
        benchmarks = tuple(
            msgspec.structs.replace(item, higher_is_better=now[item.name], direction_stated=True)
            if item.stated_direction is None and now.get(item.name) is not None
            else item
            for item in self.benchmarks
        )
        return msgspec.structs.replace(self, benchmarks=benchmarks)


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    """The benchmarks of a suite file, each at its standard size and at its quick size."""

    format: int = FORMAT
    name: str
    standard: tuple[Benchmark, ...]
    quick: tuple[Benchmark, ...]
    builds_modules: bool = False

    def select(self, modules: Sequence[Module], *, quick: bool, only: Sequence[str]) -> Selection:
        """Returns the benchmarks to run, with a build of each Go module if the suite has those."""
        if quick and not self.quick:
            raise TwinbenchError(
                f"the suite '{self.name}' has no smaller sizes for --quick", "Leave out --quick."
            )
        chosen = {item.name: item for item in (self.quick if quick else self.standard)}
        if self.builds_modules and (only or not quick):  # a module has no quick size
            for build in map(_module_build, modules):
                chosen.setdefault(build.name, build)
        return Selection(name=self.name, quick=quick, benchmarks=narrow([*chosen.values()], only))

    def named(
        self, modules: Sequence[Module], *, quick: bool, names: Sequence[str]
    ) -> tuple[Benchmark, ...]:
        """Returns one benchmark for each name or unambiguous prefix, in the suite's order."""
        every = self.select(modules, quick=quick, only=names).benchmarks
        chosen: list[Benchmark] = []
        for name in names:
            fitting = [item for item in every if item.name == name] or narrow(every, [name])
            if len(fitting) > 1:
                listed = ", ".join(item.name for item in fitting)
                raise TwinbenchError(f"'{name}' fits several benchmarks", f"Name one of {listed}.")
            chosen += fitting
        return tuple(item for item in every if item in chosen)


def narrow(benchmarks: Sequence[Benchmark], only: Sequence[str]) -> tuple[Benchmark, ...]:
    """Returns the benchmarks with a row that starts with one of `only`, or all if it is empty."""
    if any(item.go_packages for item in benchmarks):  # its rows are not known yet
        return tuple(benchmarks)
    rows = {metric.name: item for item in benchmarks for metric in item.rows()}
    wanted = {rows[name].name for name in matching(list(rows), only)}
    return tuple(item for item in benchmarks if item.name in wanted)


def matching(names: Sequence[str], only: Sequence[str]) -> list[str]:
    """Returns the names that start with one of `only`. Raises if a prefix fits none of them."""
    for prefix in only:
        if not any(name.startswith(prefix) for name in names):
            raise TwinbenchError(f"no benchmark starts with '{prefix}'", suggest(prefix, names))
    return [name for name in names if not only or name.startswith(tuple(only))]


def is_own_status(status: int) -> bool:
    """Returns whether a program chose this exit status itself. runner.sh has the same rule.

    A shell gives 126 or 127 if the program cannot run, and 128 plus the number of a signal.
    """
    return status not in (126, 127) and not 128 < status <= 192


def results_file(text: str) -> str:
    """Checks the name of a file in the guest, and turns a Windows user's backslashes to slashes."""
    return values.label(text).replace("\\", "/")


def touches_no_file(item: Benchmark) -> bool:
    """Returns whether the benchmark is known to share no files with the other benchmarks.

    Go's benchmarks count, because `go test -bench` may run any of them alone.
    """
    has_other_steps = item.prepare or item.before or item.cleanup
    return bool(item.go_name or (not has_other_steps and _TOUCHES_NO_FILE.fullmatch(item.run)))


def in_a_sentence(name: str) -> str:
    """Returns how a message calls a benchmark or row. Only a lone --command has no real name."""
    return "the command" if name == COMMAND else name


def may_write_anywhere(item: Benchmark) -> bool:
    """Returns whether the benchmark might leave files that outlast the boot.

    twinbench's own benchmarks do not: they write only to the scratch folder, which each boot
    empties.
    """
    is_cold_go_build = item.before.endswith("go clean -cache") and " -o /dev/null " in item.run
    is_go_project = bool(item.go_name or item.go_packages)
    return is_go_project or not (touches_no_file(item) or is_cold_go_build)


def may_read(item: Benchmark) -> set[Place]:
    """Returns the places where, judging by its text, it might read an earlier benchmark's files."""
    if touches_no_file(item) or item.uses == VM_START:
        return set()
    text = " ".join([item.prepare, item.before, item.run, *item.needs])
    uses_go_cache = re.search(r"\b(go|make)\b", text) and "go clean -cache" not in item.before
    return set(PLACES) if uses_go_cache else set(PLACES) - {"go-cache"}


def _module_build(module: Module) -> Benchmark:
    """Returns the benchmark that times a build of a Go module with an empty build cache."""
    folder = top = f"{MODULES}/{module.name}"
    package = " ".join(map(go_package, (module.package or "./...").split(" ")))
    if isinstance(module.inner, str):
        folder += f"/{module.inner}"
    enter = f"cd {shlex.quote(folder)}"
    if isinstance(module.workspace, str):
        go_work = f"{top}/{module.workspace}".removesuffix("/.") + "/go.work"
        enter += f" && export GOWORK={shlex.quote(go_work)}"
    by_line = "IFS='\n'\n"  # the user's folders may have spaces in their names
    return Benchmark(
        name=f"{module.name}/build",
        prepare=f"{enter}\n{by_line}sources=$(go list -deps -f '{{{{.Dir}}}}' {package})\n"
        "busybox find $sources -maxdepth 1 -type f -exec busybox cat {} + >/dev/null",
        before="go clean -cache",
        run=f"{enter} && go build -a -o /dev/null {package}",
        read="times",
        samples=1,
        timeout=3600,
        needs=("go",),
        project=f"{module.name} ({package})",
    )
