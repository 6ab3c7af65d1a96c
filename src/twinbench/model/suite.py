"""A suite: the benchmarks, their sizes and their order."""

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

# --------------------------------------------------------------------------------------------------
# What a benchmark can use beyond an isolated guest: the values of its `uses` key.


VM_START = "vm-start"
SHARED_FOLDER = "shared-folder"
TCP = "tcp"
CONTAINERS = "containers"

ALL = (VM_START, SHARED_FOLDER, TCP, CONTAINERS)
# These reach the host. Each is given with its name in a question to the user.
NEED_CONSENT = {
    SHARED_FOLDER: "an empty scratch folder on this machine",
    TCP: "a TCP connection from twinbench",
}


# --------------------------------------------------------------------------------------------------
# A suite: the benchmarks, their sizes and their order.


MODULES = "/opt/twinbench/gobench"
COMMAND = "command"  # the name of the benchmark that a lone --command makes
DEFAULT_WARMUP = 1  # for a user's own benchmark

# How a sample becomes numbers, and the unit where the way of reading fixes it.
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
    reported: tuple[Reported, ...] = ()  # in place of the four fields above
    results_file: str = ""  # that `run` writes, in the format of a benchmark harness
    warmup: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0  # untimed runs before the samples
    cold_starts: bool = False  # every sample is the first run in its boot
    samples: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 3
    may_take_more: bool = False  # the suite left `samples` open, so short ones may be many
    serial: bool = False  # it keeps only one processor busy
    idle: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0.0
    timeout: Annotated[int, msgspec.Meta(ge=1, le=86400)] = 600
    sizes: dict[str, str] = {}
    secrets: tuple[str, ...] = ()  # the variables that it gets from the user's environment
    needs: tuple[str, ...] = ()
    project: str = ""
    processors: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1  # the least that a side must have
    uses: str = ""  # one of model/uses.py
    work: Work | None = None
    # As a suite file names it, until it is packed into `work`. JSON can hold no Path, so neither
    # can a run give the user's path away, nor a bundle name a folder to read.
    work_folder: Path | None = None
    # The last two fields are found out by running the benchmark once; see measure/trials.py.
    harness_rows: tuple[HarnessRow, ...] = ()  # these replace the time of its process
    times_first_run: bool = False  # its first run in a fresh copy is a row, beside the repeats

    def __post_init__(self) -> None:
        values.label(self.name)
        values.choice(self.read, READERS)
        for name in (*self.sizes, *self.secrets):
            sides.variable(name)
        for tool in self.needs:
            checked_tool(tool)
        if self.uses not in ("", *ALL):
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
        return bool(self.results_file or self.harness_rows)

    @property
    def can_alternate(self) -> bool:
        """A server that `prepare` starts takes ports and processor time from every side. So the
        sides of such a benchmark run one after the other."""
        return not (self.prepare or self.cleanup)

    @property
    def stated_direction(self) -> bool | None:
        """Whether the suite's `better` says higher, or None if the suite does not say."""
        return self.higher_is_better if self.direction_stated else None

    def scripts(self) -> tuple[str, ...]:
        return self.build, self.prepare, self.ready, self.before, self.run, self.cleanup

    def on(self, side: sides.Side) -> "Benchmark":
        return msgspec.structs.replace(self, run=side.command) if side.command else self

    def with_warmup(self, runs: int) -> "Benchmark":
        """No warm-up means cold starts, unless the suite says how many samples to take."""
        if self.uses == VM_START:  # a start cannot be repeated within a boot
            return self
        is_cold = runs == 0 and self.may_take_more
        return msgspec.structs.replace(self, warmup=runs, cold_starts=is_cold)

    def parts(self) -> list["Benchmark"]:
        """One for each number that it prints, as if it printed only that."""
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
        """The rows for which every sample gives a value."""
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
        """All of its rows in a report."""
        return [*self.metrics(), *([self.first_run_metric()] if self.times_first_run else [])]

    def definition(self) -> str:
        """Equal for two benchmarks that do the same work, whichever direction is better."""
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
    # Where these were picked from another run: all of its benchmarks, whose files they may read.
    picked_from: tuple[Benchmark, ...] = ()
    skipped: dict[str, str] = {}  # benchmarks that could not run, each with the reason

    def by_row(self) -> dict[str, Benchmark]:
        return {metric.name: item for item in self.benchmarks for metric in item.rows()}

    def with_directions_of(self, suite: "Suite") -> "Selection":
        """The same benchmarks, with each `better` that the suite has gained since."""
        now = {b.name: b.stated_direction for b in (suite.quick if self.quick else suite.standard)}
        benchmarks = tuple(
            msgspec.structs.replace(item, higher_is_better=now[item.name], direction_stated=True)
            if item.stated_direction is None and now.get(item.name) is not None
            else item
            for item in self.benchmarks
        )
        return msgspec.structs.replace(self, benchmarks=benchmarks)


class Suite(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    standard: tuple[Benchmark, ...]
    quick: tuple[Benchmark, ...]
    builds_modules: bool = False

    def select(self, modules: Sequence[Module], *, quick: bool, only: Sequence[str]) -> Selection:
        if quick and not self.quick:
            raise TwinbenchError(
                f"the suite '{self.name}' has no quick sizes here", "Leave out --quick."
            )
        chosen = {item.name: item for item in (self.quick if quick else self.standard)}
        if self.builds_modules and (only or not quick):  # a module has no quick size
            for build in map(_module_build, modules):
                chosen.setdefault(build.name, build)
        return Selection(name=self.name, quick=quick, benchmarks=narrow([*chosen.values()], only))

    def named(
        self, modules: Sequence[Module], *, quick: bool, names: Sequence[str]
    ) -> tuple[Benchmark, ...]:
        """One benchmark for each name, or for each start of a name, in the suite's order."""
        every = self.select(modules, quick=quick, only=names).benchmarks
        chosen: list[Benchmark] = []
        for name in names:
            fitting = [item for item in every if item.name == name] or narrow(every, [name])
            if len(fitting) > 1:
                listed = ", ".join(item.name for item in fitting)
                raise TwinbenchError(f"'{name}' fits several benchmarks", f"Name one of {listed}.")
            chosen += fitting
        return tuple(item for item in every if item in chosen)


def results_file(text: str) -> str:
    """The name of a file in the guest. A name that was typed on Windows may have backslashes."""
    return values.label(text).replace("\\", "/")


def narrow(benchmarks: Sequence[Benchmark], only: Sequence[str]) -> tuple[Benchmark, ...]:
    """Those with a row whose name starts with one of `only`; all of them if it is empty."""
    rows = {metric.name: item for item in benchmarks for metric in item.rows()}
    wanted = {rows[name].name for name in matching(list(rows), only)}
    return tuple(item for item in benchmarks if item.name in wanted)


def matching(names: Sequence[str], only: Sequence[str]) -> list[str]:
    for prefix in only:
        if not any(name.startswith(prefix) for name in names):
            raise TwinbenchError(f"no benchmark starts with '{prefix}'", suggest(prefix, names))
    return [name for name in names if not only or name.startswith(tuple(only))]


def _module_build(module: Module) -> Benchmark:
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


# --------------------------------------------------------------------------------------------------
# Which files a benchmark may read or leave, as far as its text tells.


# Where a benchmark can leave files: in Go's caches, or anywhere else.
Place = Literal["own", "go-cache"]
PLACES: tuple[Place, ...] = ("own", "go-cache")

# These read no file that another benchmark left, and leave none.
_TOUCHES_NO_FILE = re.compile(
    r"(perf bench|tb-(getppid|pipe|pipe-pinned|memcpy|files|sockets|containers)|:) [\w .$-]+"
)


def touches_no_file(item: Benchmark) -> bool:
    has_other_steps = item.prepare or item.before or item.cleanup
    return not has_other_steps and bool(_TOUCHES_NO_FILE.fullmatch(item.run))


def may_write_anywhere(item: Benchmark) -> bool:
    """twinbench's own benchmarks write only in the scratch folder, which each boot empties."""
    is_cold_go_build = item.before == "go clean -cache" and " -o /dev/null " in item.run
    return not (touches_no_file(item) or is_cold_go_build)


def may_read(item: Benchmark) -> set[Place]:
    """The places in which it might read what an earlier benchmark left."""
    if touches_no_file(item) or item.uses == VM_START:
        return set()
    text = " ".join([item.prepare, item.before, item.run, *item.needs])
    uses_go_cache = re.search(r"\b(go|make)\b", text) and "go clean -cache" not in item.before
    return set(PLACES) if uses_go_cache else set(PLACES) - {"go-cache"}
