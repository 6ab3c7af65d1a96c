"""Writes the shell script that a guest runs in one boot. Start at `BootJob.script`.

The script has three parts: variables, the functions of set_up.sh and runner.sh, and generated calls
of those functions. Together they are called the runner. records.py reads what it prints.

Text from the user or from a file must reach the script only inside quotes, through `shlex`.
"""

import functools
import itertools
import posixpath
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from twinbench.core import files, limits
from twinbench.guest import fingerprint, pipelines
from twinbench.guest.access import Access, programs_for, with_access
from twinbench.model import masking, work
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work

# The fields of a fingerprint that describe the image's C library.
LIBC_FIELDS = ("libc", "tool.libc", "tool.glibc")


# The folder in the guest that the runner empties at the start of each boot.
SCRATCH = "/var/twinbench"
WORK = f"{SCRATCH}/work"  # the top of a side's copy of its work
DEPENDENCIES = f"{SCRATCH}/dependencies"  # what was fetched for that work; see work/dependencies
COPIES = f"{SCRATCH}/copies"  # the unpacked archives that a boot leaves for later ones
# After this many seconds, the user is told that `prepare` is still running. A shorter wait would
# also report servers that start normally. Chosen by judgement.
PATIENCE = 5
# The scripts of a benchmark that run in a measured boot, in order.
STEPS = ("prepare", "ready", "before", "run", "cleanup")
WARMUP = "warmup"  # the step that runs `run` before the samples
EARLIER = "earlier"  # any step of a benchmark that runs only to leave its files for a later one
KEEP = "keep"  # the step that packs what a warm-up left; see trial.sh
ATTACHMENT = f"{SCRATCH}/.attachment"  # a gzip file that a step leaves here goes to the host
# The runner's own files. The shell code calls this folder $T.
RUNNER = f"{SCRATCH}/.runner"
_OUTPUT = f"{SCRATCH}/.output"  # all of a step's standard output, where the host needs that
_DELETED = f"{SCRATCH}/.deleted"  # in the archive of a warm-up, the files that it removed
_PATH = (
    f"{SCRATCH}/bin:/opt/twinbench/bin:/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin"
    ":/usr/sbin:/sbin"
)
# The host sends these programs' sources from `programs/`, and the guest compiles them. So they also
# work in the image of an older lock. Fingerprints hold their hashes, so their code must not change.
_SUPPLIED = (
    "tb-pipe-pinned",
    "tb-memcpy-warm",
    "tb-step",
    "tb-files",
    "tb-sockets",
    "tb-containers",
)
_HEADER = "measuring.h"
_GO_MODULES = "/opt/twinbench/gomod"
_CLOCKS = "timer_list adjtimex"  # those of stopwatch.sh, the better one first
# The variables that every step starts with, unless the image or the side sets them.
_ENVIRONMENT = {
    "PATH": _PATH,
    "HOME": f"{SCRATCH}/home",
    "TMPDIR": f"{SCRATCH}/tmp",
    "LC_ALL": "C",
    "TZ": "UTC",
    "GOCACHE": f"{SCRATCH}/go-cache",
    "GOPATH": f"{SCRATCH}/go",
    "GOMODCACHE": _GO_MODULES,
    "GOTOOLCHAIN": "local",
    "CGO_ENABLED": "0",
    "GOFLAGS": "-buildvcs=false",
    "GOAMD64": "v1",
    "GOENV": "off",
    "GOWORK": "off",
    "GOPROXY": "off",
    "GOSUMDB": "off",
}


# A folder of work after a side's builds, by the side's name and the folder before them.
Built = Mapping[tuple[str, Work | None], Work]


class Task(NamedTuple):
    """One benchmark's place in a boot, with the order in which the sides run it."""

    benchmark: Benchmark
    order: list[int]  # the index of the side of each sample
    # If set, `benchmark` is not measured. It runs only to leave the files that this one may read.
    prerequisite_of: Benchmark | None = None


class KnownFailure(NamedTuple):
    """A failure of a benchmark on one side, which the trial run found."""

    cause: str
    errors: str  # the end of that run's standard error


@dataclass
class Toolbox:
    """What earlier boots of an image compiled and hashed, so that later boots can skip that work.

    `RecordReader` fills it in. It is valid only while the image cannot change.
    """

    programs: dict[str, str] = field(default_factory=dict)  # by name, in base64
    facts: Fingerprint = field(default_factory=dict)  # the tools' hashes, and the libc
    go_versions: dict[frozenset[tuple[str, str]], str] = field(default_factory=dict)

    @staticmethod
    def go_key(side: Side) -> frozenset[tuple[str, str]]:
        """Returns the side's key in `go_versions`: its variables, which may select another Go."""
        return frozenset(side.env.items())


class WorkCopies:
    """The lines of the script that give each side a fresh copy of its work.

    A side's working folder always has the same path. If its benchmarks use several folders of work,
    all are unpacked at the start, and those not in use are parked beside it under other names.

    The dependencies of each folder are unpacked too, and DEPENDENCIES links to those in use. Their
    file `variables` has the quoted assignments that the side's commands need to find them.

    With `reuses`, a copy that an earlier boot has left is used if possible; see copies.sh.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        folders: Sequence[str],
        benchmarks: Sequence[Benchmark],
        built: Built,
        *,
        reuses: bool = False,
    ) -> None:
        """`folders` has one folder for each side. `benchmarks` are in the order of their tasks."""
        self._reuses = reuses
        self._used: dict[str, list[Work | None]] = {}
        self._dependencies: dict[str, list[Work | None]] = {}
        for side, folder in zip(sides, folders, strict=True):
            unbuilt = [work.used(side, item) for item in benchmarks] or [side.work]
            self._used[folder] = [built.get((side.name, one), one) for one in unbuilt]
            self._dependencies[folder] = [one and one.dependency_archive for one in unbuilt]

    def works(self) -> list[Work]:
        """Returns the archives that `unpack` needs, each once."""
        lists = [*self._used.values(), *self._dependencies.values()]
        return list({one.sha256: one for used in lists for one in used if one}.values())

    def unpack(self, on_failure: str) -> Iterator[str]:
        """Yields the lines that unpack every copy.

        `on_failure` is the shell command to run if that fails. It finds the cause in $T/log.
        """
        for folder, used in self._used.items():
            for one in dict.fromkeys(used):
                target = f"{folder}/work" if one == used[0] else _parked_folder(folder, used, one)
                if one != used[0]:
                    yield f"$BB mkdir {target}"
                if one:
                    yield self._unpacking(one, target, on_failure)
                    yield _without_unusable_git_folders(target)
        for index, (folder, archives) in enumerate(self._dependencies.items()):
            for one in filter(None, dict.fromkeys(archives)):
                target = f"{folder}/dependencies-{one.sha256[:12]}"
                yield from (f"$BB mkdir {target}", self._unpacking(one, target, on_failure))
            if any(archives):
                # Cargo has no variable for this. It looks in the folders above the current one.
                yield f"$BB ln -s dependencies/cargo {folder}/.cargo"
                yield from self._use_dependencies(index, folder, 0)
        if self._reuses:
            yield "list_copies"
        # Flush the new files now, or the kernel would write them to the disk during a sample.
        if self.works():
            yield "$BB sync -f $SCRATCH 2>/dev/null || $BB sync"

    def _unpacking(self, archive: Work, target: str, on_failure: str) -> str:
        reuse = f"reuse_copy {archive.sha256} {target} || " if self._reuses else ""
        unpack = f'{{ $BB tar -x -C {target} <"$ARCHIVES/{archive.sha256}"; }} 2>$T/log'
        return f"{reuse}{unpack} || {on_failure}"

    def keep(self, last: int) -> Iterator[str]:
        """Yields the lines that leave the copies for a later boot, once task `last` has ended."""
        if self._reuses:
            yield from (*self.switch(last, 0), "keep_copies")

    def switch(self, before: int, position: int) -> Iterator[str]:
        """Yields the lines that swap folders when task `position` follows task `before`."""
        for folder, used in self._used.items():
            if used[position] != used[before]:
                yield f"$BB mv {folder}/work {_parked_folder(folder, used, used[before])}"
                yield f"$BB mv {_parked_folder(folder, used, used[position])} {folder}/work"
        for index, (folder, archives) in enumerate(self._dependencies.items()):
            if archives[position] != archives[before]:
                yield from self._use_dependencies(index, folder, position)

    def _use_dependencies(self, index: int, folder: str, position: int) -> Iterator[str]:
        """Yields the lines that give side `index` the dependencies for task `position`."""
        link = f"{folder}/dependencies"
        yield f"$BB rm -f {link}; VARIABLES_{index}="
        if archive := self._dependencies[folder][position]:
            yield f"$BB ln -s dependencies-{archive.sha256[:12]} {link}"
            yield f"read -r VARIABLES_{index} <{link}/variables"


@dataclass(frozen=True)
class BootJob:
    """Everything that one boot does: which benchmarks it runs, on which sides, in which order."""

    side: Side
    benchmarks: Sequence[Benchmark]
    # The files under /sys and /proc/sys to add to the fingerprint, beside the usual ones.
    watched: Collection[str]
    # A random word that starts each record, to tell records from anything else that a guest prints.
    mark: str = field(default_factory=lambda: f"@{files.unique_name()}")
    # Further sides that share this boot. They differ from `side` only in their name, `env`,
    # `work` and `command`.
    partners: Sequence[Side] = ()
    # Whether a side with no partners is isolated in a view too (see views.sh).
    lone_view: bool = False
    # The turns of each benchmark, by its name. A turn lists indexes into `sides`, and each index is
    # one sample. A benchmark that is not listed takes its own number of samples, on `side`.
    turns: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    # By a benchmark's name: the benchmarks to run unmeasured before it, since it may read their
    # files.
    earlier: Mapping[str, Sequence[Benchmark]] = field(default_factory=dict)
    # Whether each of those runs only once on a side, and not once for each of its samples.
    repeats_earlier_once: bool = False
    # The names of the benchmarks to check for files that they leave; see `RecordReader.leftovers`.
    checked_for_leftovers: Collection[str] = ()
    # Interleaves the benchmarks. Each entry is a benchmark's name and how many of its turns to run
    # next. If this is empty, each benchmark runs all of its turns before the next one begins.
    stretches: Sequence[tuple[str, int]] = ()
    # Whether the guest pauses between samples, so that the host can time its controls.
    pauses_for_controls: bool = False
    built: Built = field(default_factory=dict)
    # Whether each sample reports a hash of its whole standard output.
    digests_output: bool = False
    # Whether an image without gcc is timed by busybox's `time` alone, as in older baselines.
    times_in_hundredths: bool = False
    # A boot for samples runs the user's text as it is. The others add the traps of pipelines.py.
    # unmeasured.py and trial.sh describe the other two purposes.
    purpose: Literal["samples", "unmeasured", "trial"] = "samples"
    # In a trial run, a warm-up of at least this many seconds has its files archived.
    least_seconds_to_keep_warm_up: float = 0
    # Both are results of the trial run, by the names of a side and a benchmark. An archive is
    # unpacked in place of the warm-up. A known failure is reported without running the command.
    warm_ups: Mapping[tuple[str, str], Work] = field(default_factory=dict)
    known_failures: Mapping[tuple[str, str], KnownFailure] = field(default_factory=dict)
    # Returns the text of each shell script that a benchmark names, by its path in the side's work.
    script_files: Callable[[Side, Benchmark], Mapping[str, str]] = lambda side, item: {}
    toolbox: Toolbox | None = None  # a backend sets it if nothing can change its image
    keeps_copies: bool = False  # a backend sets it if its next boot will find COPIES again
    access: Access = field(default_factory=Access)  # a backend sets it, for what `uses` names

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.side, *self.partners)

    @property
    def has_views(self) -> bool:
        return self.lone_view or bool(self.partners)

    def _folders(self) -> list[str]:
        """Returns each side's folder as the runner sees it. A side sees its own at SCRATCH."""
        if not self.has_views:
            return [SCRATCH]
        return [f"{SCRATCH}/{index:02}" for index in range(len(self.sides))]

    def order(self, benchmark: Benchmark) -> list[int]:
        """Returns the index of the side of each sample, in the order in which they are taken."""
        turns = self.turns.get(benchmark.name)
        if turns is None:
            return [0] * benchmark.samples
        order = [index for turn in turns for index in turn]
        return order if benchmark.can_alternate else sorted(order, key=order.index)

    def tasks(self) -> list[Task]:
        """Returns the boot's tasks. Records refer to a task by its index in this list."""
        found = []
        for item in self.benchmarks:
            for earlier in self.earlier.get(item.name, ()):
                times = 1 if self.repeats_earlier_once else earlier.samples
                order = list(range(len(self.sides))) * times
                found.append(Task(earlier, order, item))
            found.append(Task(item, self.order(item)))
        return found

    def sequence(self) -> Iterator[tuple[int, list[int]]]:
        """Yields a task's number and its samples' sides, for each time that a task begins."""
        tasks = self.tasks()
        if not self.stretches:
            yield from ((number, task.order) for number, task in enumerate(tasks))
        done: Counter[str] = Counter()
        for name, turns in self.stretches:
            start = done[name]
            done[name] += turns * len(self.sides)
            for number, task in enumerate(tasks):
                if task.prerequisite_of and task.prerequisite_of.name == name and not start:
                    yield number, task.order
                elif not task.prerequisite_of and task.benchmark.name == name:
                    yield number, task.order[start : done[name]]

    def uses(self) -> set[str]:
        """Returns what the backend must provide for the benchmarks, such as a shared folder."""
        return {task.benchmark.uses for task in self.tasks()} - {""}

    def work_copies(self) -> WorkCopies:
        benchmarks = [task.benchmark for task in self.tasks()]
        folders, reuses = self._folders(), self.keeps_copies
        return WorkCopies(self.sides, folders, benchmarks, self.built, reuses=reuses)

    def archives(self) -> list[Work]:
        """Returns the archives that the backend must make readable in the guest."""
        every = [*self.work_copies().works(), *self.warm_ups.values()]
        return list({one.sha256: one for one in every}.values())

    def hashed_tools(self) -> list[str]:
        """Returns the programs whose hashes go into the fingerprint, if the image has them."""
        timer = ["tb-timer"] if any(item.is_timed for item in self.benchmarks) else []
        needs = needed_programs([task.benchmark for task in self.tasks()])
        return sorted({"perf", "go", "gcc", *timer, *needs})

    def script(self) -> bytes:
        """Returns the whole script. It holds the values of secrets, so it must not be logged."""
        calls = ["clock hello", *self._set_up()]
        digests = shlex.join(["digest_files", *self._folders()])
        tasks, copies, sequence = self.tasks(), self.work_copies(), list(self.sequence())
        for number, task in enumerate(tasks):
            calls += [f"begin_{number}() {{", *self._begin(number, task), "}"]
        numbers = [number for number, _ in sequence]
        for at, (number, order) in enumerate(sequence):
            item = tasks[number].benchmark
            is_trial = self.purpose == "trial" and not tasks[number].prerequisite_of
            lines = list(self._trial(item)) if is_trial else _sampling_calls(item, order)
            lines = with_access(item, number, len(self.sides), lines)
            if item.name in self.checked_for_leftovers:
                is_first, is_last = number not in numbers[:at], number not in numbers[at + 1 :]
                lines = [digests] * is_first + lines + [digests] * is_last
            calls += [
                *copies.switch(numbers[at - 1] if at else 0, number),
                f"begin_{number}",
                *lines,
            ]
        calls += ["pause_for_controls", *copies.keep(numbers[-1] if numbers else 0), "clock end"]
        body = assemble(self.sides, calls, self.mark, bool(self.toolbox), self.has_views)
        # The shell reads up to the closing brace before it runs anything. So if the script arrives
        # cut short, no part of it runs.
        return f"{{\n{body}\nexit 0\n}} </dev/null\n".encode()

    def _begin(self, number: int, task: Task) -> Iterator[str]:
        """Yields the lines that make this task the runner's current one."""
        item = task.benchmark
        yield as_benchmark(item, self.access.variables(item, number, self.mark))
        is_sampled = not task.prerequisite_of and self.purpose != "trial"
        timer = '"$TIMER"' if is_sampled and item.is_timed else "''"
        idle = round(item.idle, 3) if is_sampled else 0
        warmup, saved = (0, 0) if task.prerequisite_of else (item.warmup, self._output_bytes(item))
        texts = (
            "" if task.prerequisite_of else item.results_file,
            _with_traps(item.prepare, "prepare"),
            item.ready,
            _with_traps(item.before, "before"),
            _with_traps(item.cleanup, "cleanup"),
        )
        numbers = f"{number} {item.timeout} {idle:g} {timer} {warmup} {saved}"
        yield f"benchmark {numbers} {shlex.join(texts)}"
        indexes: dict[str, list[str]] = {}
        for index, side in enumerate(self.sides):
            indexes.setdefault(self._command(item, side), []).append(str(index))
        yield "use_command_of() { case $1 in"
        yield from (f"{'|'.join(own)}) use_command {words} ;;" for words, own in indexes.items())
        yield "esac; }"

    def _command(self, item: Benchmark, side: Side) -> str:
        """Returns the arguments of the runner's `use_command`, as quoted words."""
        text, key = item.on(side).run, (side.name, item.name)
        kills = any("kill" in one for one in (text, *self.script_files(side, item).values()))
        on_failure = "ignore" if item.ignore_failure else ""
        if key in self.known_failures:
            text, on_failure = "exit 1", "stop"
        elif self.purpose != "samples":
            text = _with_traps(text, "run")
        archive = self.warm_ups[key].sha256 if key in self.warm_ups else ""
        return shlex.join([text, archive, "yes" if kills else "", on_failure])

    def _output_bytes(self, item: Benchmark) -> int:
        """Returns how many bytes of a long output the guest attaches, in addition to its end."""
        if item.results_file:
            return 0
        # This is enough to recognise the output of a benchmark harness.
        if self.purpose == "trial" and item.is_timed:
            return limits.SAMPLES_BYTES
        has_pattern = self.purpose == "samples" and (item.pattern or item.reported)
        return limits.GUEST_OUTPUT_BYTES if has_pattern or item.harness_rows else 0

    def _trial(self, item: Benchmark) -> Iterator[str]:
        """Yields the lines of a trial run. They first add traps to the script files in its work."""
        has_pipelines = pipelines.has_pipelines(item.on(self.side).run)
        for number, (path, text) in enumerate(self.script_files(self.side, item).items(), 1):
            if pipelines.has_pipelines(text) and pipelines.stops_at_failures(text):
                has_pipelines = True
                target = f"{self._folders()[0]}/work/{path}"
                yield shlex.join(["write", target, _with_traps(text, "run", number)])
        hundredths = "" if item.uses else str(round(100 * self.least_seconds_to_keep_warm_up))
        yield shlex.join(["trial_run", self._folders()[0], hundredths, "yes" * has_pipelines])

    def _set_up(self) -> Iterator[str]:
        """Yields the calls that prepare the guest and send its fingerprint."""
        known, tools = self.toolbox or Toolbox(), self.hashed_tools()
        if self.keeps_copies:
            yield from (f"COPIES={COPIES}", source("copies.sh"))
        yield shlex.join(["set_up", *self._folders()])
        yield "find_dash"
        yield shlex.join(["write", f"{RUNNER}/report", pipelines.REPORTER])
        # A build or a trial run has only one side. The other sides' copies are needed after it.
        if self.keeps_copies and self.purpose == "samples":
            yield shlex.join(["remove_other_copies", *(one.sha256 for one in self.archives())])
        yield from self.work_copies().unpack("stop work archive")
        for path, value in self.side.kernel_files().items():
            yield shlex.join(["set_sysfs", path, value])
        if restored := [name for name in (*tools, "tb-step") if name in known.programs]:
            yield from (shlex.join(["restore", name, known.programs[name]]) for name in restored)
            yield "$BB chmod 755 $SCRATCH/bin/*"
        needs = needed_programs([task.benchmark for task in self.tasks()])
        yield from write_sources([name for name in (*needs, "tb-step") if name not in restored])
        yield shlex.join(["need", *needs])
        yield from self.access.set_up(self.uses())
        if "tb-step" not in restored:
            yield from ("compile tb-step", "find_counter")
        if any(item.is_timed for item in self.benchmarks):
            yield shlex.join(["write", f"{RUNNER}/stopwatch", source("stopwatch.sh")])
            yield "find_timer" if self.times_in_hundredths else f"find_timer {_CLOCKS}"
        if self.has_views:
            yield from (source("views.sh"), self.access.before_views)
            yield shlex.join(["isolate_sides", *self._folders()])
        yield shlex.join(["hash_tools", *(t for t in tools if tool_field(t) not in known.facts)])
        if hashed := [tool for tool in tools if tool_field(tool) in known.facts]:
            yield shlex.join(["read_tools", *hashed])
        if "libc" not in known.facts:
            yield "find_libc"
        for index, side in enumerate(self.sides):
            if known.go_key(side) not in known.go_versions:
                yield f"go_version {index}"
        yield shlex.join(["facts", *sorted({*fingerprint.FILES, *self.watched})])
        yield '[ -z "$VIEWS_FAILED" ] || exit 0'
        if any(task.benchmark.ready for task in self.tasks()):
            yield shlex.join(["write", f"{RUNNER}/serve", source("serve.sh")])
        yield f"DIGEST={int(self.digests_output)}"
        yield f"PAUSES={'yes' if self.pauses_for_controls else ''}"
        if self.purpose == "trial":
            yield source("trial.sh")


def assemble(
    sides: Sequence[Side],
    calls: list[str],
    mark: str = "",
    send_programs: bool = False,
    has_views: bool = False,
) -> str:
    """Returns a script of the runner's variables and functions, followed by `calls`.

    Without a `mark`, it is for an interactive shell. With `send_programs`, the guest sends each
    program that it compiles to the host. The masks of secrets are replaced by their values.
    """
    settings = {
        "MARK": mark,
        "SCRATCH": SCRATCH,
        "T": RUNNER,
        "ATTACHMENT": ATTACHMENT,
        "OUTPUT": _OUTPUT,
        "DELETED": _DELETED,
        "RESULTS_BYTES": str(limits.SAMPLES_BYTES + 1),  # one more shows that a file is too large
        "WARM_BYTES": str(limits.GIB),
        "GUEST_PATH": _PATH,
        "GO_MODULES": _GO_MODULES,
        "LOG_BYTES": str(limits.GUEST_LOG_BYTES),
        "PATIENCE": str(PATIENCE),
        "SEND_PROGRAMS": "yes" if send_programs else "",
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines.append(source("set_up.sh"))
    # An interactive shell takes no samples, and its script must fit on a Windows command line.
    if mark:
        lines.append(source("runner.sh"))
    lines += [_as_side(index, side, has_views) for index, side in enumerate(sides)]
    return masking.revealed("\n".join([*lines, *calls]))


def archives_in(folder: str) -> str:
    """Returns the line that tells the runner where the archives of `BootJob.archives` are.

    A backend puts each archive into that folder under its hash, and this line before the script.
    """
    return f"ARCHIVES={shlex.quote(folder)}\n"


def as_benchmark(benchmark: Benchmark, more: str = "") -> str:
    """Returns the definition of the shell function that runs a command with a benchmark's
    variables.

    Those are its sizes, its secrets, and the assignments in `more`, which must be quoted already.
    """
    secrets = {name: masking.declared(name) for name in benchmark.secrets}
    variables = f"{_assignments(benchmark.sizes | secrets)} {more}"
    return f'as_benchmark() {{ side=$1; shift; "as_side_$side" {variables} "$@"; }}'


def needed_programs(benchmarks: Sequence[Benchmark]) -> list[str]:
    """Returns the programs that these benchmarks need in the guest, each once."""
    return sorted({tool for benchmark in benchmarks for tool in programs_for(benchmark)})


def write_sources(needs: Sequence[str]) -> Iterator[str]:
    """Yields the lines that write the C sources of those needed programs that the host supplies."""
    sources = [f"{name}.c" for name in needs if name in _SUPPLIED]
    if any(_HEADER in source(f"programs/{name}") for name in sources):
        sources.append(_HEADER)
    for name in sources:
        yield shlex.join(["write", f"{RUNNER}/{name}", source(f"programs/{name}")])


@functools.cache
def source(name: str) -> str:
    """Returns the text of a shell or C file of this package."""
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def tool_field(program: str) -> str:
    """Returns the name of the fingerprint's field that holds this program's hash."""
    return f"tool.{program.rpartition('/')[2]}"


def _as_side(index: int, side: Side, has_view: bool) -> str:
    """Returns the definition of the shell function that runs a command as this side.

    The side's variables override those for its dependencies, then the image's, then the defaults.
    """
    own = {name: value for name, value in side.env.items() if value or name != "GOMAXPROCS"}
    # In a copy of a commit, Go stamps its programs from git, as it does in a checkout.
    usual = _ENVIRONMENT | {"GOFLAGS": ""} if side.work else _ENVIRONMENT
    defaults = f"{_assignments(usual)} GOMAXPROCS=$PROCESSORS"
    folder = shlex.quote(posixpath.join(WORK, side.work.subfolder) if side.work else WORK)
    enter = f"cd {folder} && exec"
    if has_view:
        enter = f'[ -n "$VIEW_{index}" ] && exec $VIEW_{index} -w$ROOT_{index}{folder}'
    steps = (
        f'set -- {_assignments(own)} "$@"',
        f"""eval "set -- $IMAGE_VARIABLES $VARIABLES_{index}"' "$@"'""",
        f'{enter} $ENTER {defaults} "$@"',
    )
    return f"as_side_{index}() {{ {'; '.join(steps)}; }}"


def _assignments(variables: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in variables.items())


def _sampling_calls(item: Benchmark, order: list[int]) -> list[str]:
    """Returns the calls that take these samples.

    If the sides cannot alternate, each gets its own call, and so its own `prepare` and `cleanup`.
    """
    groups = [order] if item.can_alternate else [list(same) for _, same in itertools.groupby(order)]
    return [f"take_samples {' '.join(map(str, group))}" for group in groups if group]


def _with_traps(script: str, step: str, file_number: int = 0) -> str:
    return pipelines.watched(script, f"{RUNNER}/report", f"{RUNNER}/{step}.failed", file_number)


def _without_unusable_git_folders(copy: str) -> str:
    """Returns the line that removes the `.git` folders of a copy if the image has no git.

    Many builds call git if they find that folder, and do without a version stamp otherwise.
    """
    removal = f"$BB find {copy} -name .git -prune -exec $BB rm -rf {{}} +"
    return f"[ ! -d {copy}/.git ] || command -v git >/dev/null || {removal}"


def _parked_folder(folder: str, used: list[Work | None], one: Work | None) -> str:
    return f"{folder}/waiting-{used.index(one)}"
