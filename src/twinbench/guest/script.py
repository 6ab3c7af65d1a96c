"""The script for one boot. Whatever came from a file reaches the shell only inside quotes."""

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

# --------------------------------------------------------------------------------------------------
# What a boot compiled and hashed, kept for later boots of an image that cannot change.


LIBC_FIELDS = ("libc", "tool.libc", "tool.glibc")


def tool_field(program: str) -> str:
    return f"tool.{program.rpartition('/')[2]}"


@dataclass
class Toolbox:
    programs: dict[str, str] = field(default_factory=dict)  # by name, in base64
    facts: Fingerprint = field(default_factory=dict)  # the tools' hashes, and the libc
    go_versions: dict[frozenset[tuple[str, str]], str] = field(default_factory=dict)

    @staticmethod
    def go_key(side: Side) -> frozenset[tuple[str, str]]:
        """A side's variables may choose another Go."""
        return frozenset(side.env.items())


# --------------------------------------------------------------------------------------------------
# The part of a guest's script that gives each side fresh copies of its work.
#
# The backend shows the archives to the guest, each under its hash, and starts the script with
# `archives_in`. A side's working folder always has the same path. Where its benchmarks use several
# folders of work, those that are not in use wait beside it.


# By a side's name and a folder of work: that folder after the side's builds.
Built = Mapping[tuple[str, Work | None], Work]


def archives_in(folder: str) -> str:
    return f"ARCHIVES={shlex.quote(folder)}\n"


class WorkCopies:
    def __init__(
        self,
        sides: Sequence[Side],
        folders: Sequence[str],
        benchmarks: Sequence[Benchmark],
        built: Built,
    ) -> None:
        """`folders` are the sides' own. `benchmarks` are in the order in which they run."""
        self._used = {
            folder: [
                built.get((side.name, used), used)
                for used in [work.used(side, item) for item in benchmarks] or [side.work]
            ]
            for side, folder in zip(sides, folders, strict=True)
        }

    def works(self) -> list[Work]:
        found = {one.sha256: one for used in self._used.values() for one in used if one}
        return list(found.values())

    def unpack(self, on_failure: str) -> Iterator[str]:
        """`on_failure` is a command. It finds the cause in $T/log."""
        for folder, used in self._used.items():
            for one in dict.fromkeys(used):
                target = f"{folder}/work" if one == used[0] else _waiting(folder, used, one)
                if one != used[0]:
                    yield f"$BB mkdir {target}"
                if one:
                    unpacking = f'$BB tar -x -C {target} <"$ARCHIVES/{one.sha256}"'
                    yield f"{{ {unpacking}; }} 2>$T/log || {on_failure}"
        if self.works():  # or else the kernel would write them to the disk during a sample
            yield "$BB sync -f $SCRATCH 2>/dev/null || $BB sync"

    def switch(self, before: int, position: int) -> Iterator[str]:
        """What to do between the benchmarks at these positions."""
        for folder, used in self._used.items():
            if used[position] != used[before]:
                yield f"$BB mv {folder}/work {_waiting(folder, used, used[before])}"
                yield f"$BB mv {_waiting(folder, used, used[position])} {folder}/work"


def _waiting(folder: str, used: list[Work | None], one: Work | None) -> str:
    return f"{folder}/waiting-{used.index(one)}"


# --------------------------------------------------------------------------------------------------
# The script for one boot. Whatever came from a file reaches the shell only inside quotes.


SCRATCH = "/var/twinbench"
WORK = f"{SCRATCH}/work"  # the top of a side's copy of its work
PATIENCE = 5  # seconds, after which the user is told that `prepare` has not ended
STEPS = ("prepare", "ready", "before", "run", "cleanup")
WARMUP = "warmup"  # the step that runs `run` before the samples
EARLIER = "earlier"  # any step of a benchmark that runs only to leave its files for a later one
KEEP = "keep"  # the step that packs what a warm-up left; see trial.sh
ATTACHMENT = f"{SCRATCH}/.attachment"  # a gzip file that a step leaves here goes to the host
RUNNER = f"{SCRATCH}/.runner"
_OUTPUT = f"{SCRATCH}/.output"  # all of a step's standard output, where the host needs that
_DELETED = f"{SCRATCH}/.deleted"  # in the archive of a warm-up, the files that it removed
_PATH = f"{SCRATCH}/bin:/opt/twinbench/bin:/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin"
_PATH += ":/usr/sbin:/sbin"
# Programs whose source is in `programs/`, and not in the image, so that any lock's image has them.
_SUPPLIED = ("tb-pipe-pinned", "tb-step", "tb-files", "tb-sockets", "tb-containers")
_HEADER = "measuring.h"
_GO_MODULES = "/opt/twinbench/gomod"
_CLOCKS = "timer_list adjtimex"  # those of stopwatch.sh, the better one first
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


class Task(NamedTuple):
    """One benchmark's part in a boot."""

    benchmark: Benchmark
    order: list[int]  # the index of the side of each sample
    serves: Benchmark | None = None  # if it runs unmeasured, only to leave its files for this one


class KnownFailure(NamedTuple):
    """What a trial run has shown to be wrong with a benchmark on one side."""

    cause: str
    errors: str  # the end of that run's standard error


@dataclass(frozen=True)
class BootJob:
    """What one boot does."""

    side: Side
    benchmarks: Sequence[Benchmark]
    watched: Collection[str]  # settings' files to record, beside those that every fingerprint has
    mark: str = field(default_factory=lambda: f"@{files.unique_name()}")  # starts each record
    # Further sides that share this boot. They differ from `side` only in their name, `env`,
    # `work` and `command`.
    partners: Sequence[Side] = ()
    lone_view: bool = False  # a side with no partners gets a view too; see views.sh
    # By a benchmark's name: its turns, each an order of the indexes into `sides`. Such a
    # benchmark takes one sample for each index, in place of its own number of samples.
    turns: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    # By a benchmark's name: those to run before it, unmeasured, for the files that they leave.
    earlier: Mapping[str, Sequence[Benchmark]] = field(default_factory=dict)
    repeats_earlier_once: bool = False  # and not once for each of their samples
    surveyed: Collection[str] = ()  # the benchmarks for which to find out where they leave files
    # The benchmarks' names in the order in which they run, each with its number of turns there.
    # Without this, each benchmark takes all of its turns before the next one begins.
    stretches: Sequence[tuple[str, int]] = ()
    has_rests: bool = False  # in which the host times its controls
    built: Built = field(default_factory=dict)
    digests_output: bool = False
    times_in_hundredths: bool = False  # in an image without gcc
    # Only samples run the user's text untouched. See errands.py and trial.sh for the others.
    purpose: Literal["samples", "unmeasured", "trial"] = "samples"
    keeps_warm_up_from: float = 0  # in a trial: the seconds from which one is worth keeping
    # By the names of a side and a benchmark: the archive that stands for its warm-up, and the
    # failure that stands for its samples.
    warm_ups: Mapping[tuple[str, str], Work] = field(default_factory=dict)
    known_failures: Mapping[tuple[str, str], KnownFailure] = field(default_factory=dict)
    # The shell scripts that a benchmark names, by their paths in the side's copy of the work.
    script_files: Callable[[Side, Benchmark], Mapping[str, str]] = lambda side, item: {}
    toolbox: Toolbox | None = None  # a backend sets it if nothing can change its image
    access: Access = field(default_factory=Access)  # a backend sets it, for what `uses` names

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.side, *self.partners)

    @property
    def has_views(self) -> bool:
        return self.lone_view or bool(self.partners)

    def _folders(self) -> list[str]:
        """As the runner sees them. Each side sees its own at SCRATCH."""
        if not self.has_views:
            return [SCRATCH]
        return [f"{SCRATCH}/{index:02}" for index in range(len(self.sides))]

    def order(self, benchmark: Benchmark) -> list[int]:
        """The index of the side of each sample, in the order in which they are taken."""
        turns = self.turns.get(benchmark.name)
        if turns is None:
            return [0] * benchmark.samples
        order = [index for turn in turns for index in turn]
        return order if benchmark.can_alternate else sorted(order, key=order.index)

    def tasks(self) -> list[Task]:
        found = []
        for item in self.benchmarks:
            for earlier in self.earlier.get(item.name, ()):
                times = 1 if self.repeats_earlier_once else earlier.samples
                order = list(range(len(self.sides))) * times
                found.append(Task(earlier, order, item))
            found.append(Task(item, self.order(item)))
        return found

    def sequence(self) -> Iterator[tuple[int, list[int]]]:
        """Each time that a task runs: its number, and the index of the side of each sample."""
        tasks = self.tasks()
        if not self.stretches:
            yield from ((number, task.order) for number, task in enumerate(tasks))
        done: Counter[str] = Counter()
        for name, turns in self.stretches:
            start = done[name]
            done[name] += turns * len(self.sides)
            for number, task in enumerate(tasks):
                if task.serves and task.serves.name == name and not start:
                    yield number, task.order
                elif not task.serves and task.benchmark.name == name:
                    yield number, task.order[start : done[name]]

    def uses(self) -> set[str]:
        return {task.benchmark.uses for task in self.tasks()} - {""}

    def work_copies(self) -> WorkCopies:
        benchmarks = [task.benchmark for task in self.tasks()]
        return WorkCopies(self.sides, self._folders(), benchmarks, self.built)

    def archives(self) -> list[Work]:
        """Those that the backend must show to the guest."""
        every = [*self.work_copies().works(), *self.warm_ups.values()]
        return list({one.sha256: one for one in every}.values())

    def hashed_tools(self) -> list[str]:
        timer = ["tb-timer"] if any(item.is_timed for item in self.benchmarks) else []
        needs = needs_of([task.benchmark for task in self.tasks()])
        return sorted({"perf", "go", "gcc", *timer, *needs})

    def script(self) -> bytes:
        calls = ["clock hello", *self._set_up()]
        survey = shlex.join(["survey", *self._folders()])
        tasks, copies, sequence = self.tasks(), self.work_copies(), list(self.sequence())
        for number, task in enumerate(tasks):
            calls += [f"begin_{number}() {{", *self._begin(number, task), "}"]
        numbers = [number for number, _ in sequence]
        for at, (number, order) in enumerate(sequence):
            item = tasks[number].benchmark
            is_trial = self.purpose == "trial" and not tasks[number].serves
            takes = list(self._trial(item)) if is_trial else _takes(item, order)
            takes = with_access(item, number, len(self.sides), takes)
            if item.name in self.surveyed:
                is_first, is_last = number not in numbers[:at], number not in numbers[at + 1 :]
                takes = [survey] * is_first + takes + [survey] * is_last
            calls += [
                *copies.switch(numbers[at - 1] if at else 0, number),
                f"begin_{number}",
                *takes,
            ]
        calls += ["rest", "clock end"]
        body = assembled(self.sides, calls, self.mark, bool(self.toolbox), self.has_views)
        # The shell reads all of a compound command before it runs any, so a cut one never runs.
        return f"{{\n{body}\nexit 0\n}} </dev/null\n".encode()

    def _begin(self, number: int, task: Task) -> Iterator[str]:
        """The lines that tell the runner what a task runs."""
        item = task.benchmark
        yield sized(item, self.access.variables(item, number, self.mark))
        is_sampled = not task.serves and self.purpose != "trial"
        timer = '"$TIMER"' if is_sampled and item.is_timed else "''"
        idle = round(item.idle, 3) if is_sampled else 0
        warmup, saved = (0, 0) if task.serves else (item.warmup, self._output_bytes(item))
        texts = (
            "" if task.serves else item.results_file,
            _watched(item.prepare, "prepare"),
            item.ready,
            _watched(item.before, "before"),
            _watched(item.cleanup, "cleanup"),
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
        """The arguments of the runner's `use_command`."""
        text, key = item.on(side).run, (side.name, item.name)
        kills = any("kill" in one for one in (text, *self.script_files(side, item).values()))
        if key in self.known_failures:
            text = "exit 1"
        elif self.purpose != "samples":
            text = _watched(text, "run")
        archive = self.warm_ups[key].sha256 if key in self.warm_ups else ""
        return shlex.join([text, archive, "yes" if kills else ""])

    def _output_bytes(self, item: Benchmark) -> int:
        """How much of a long standard output the guest must attach, beside its end."""
        if item.results_file:
            return 0
        if self.purpose == "trial" and item.is_timed:  # enough to see if a harness is at work
            return limits.SAMPLES_BYTES
        has_pattern = self.purpose == "samples" and (item.pattern or item.reported)
        return limits.GUEST_OUTPUT_BYTES if has_pattern or item.harness_rows else 0

    def _trial(self, item: Benchmark) -> Iterator[str]:
        """The lines of a trial run. Its copy of the work gets traps in its script files too."""
        has_pipelines = pipelines.has_pipelines(item.on(self.side).run)
        for number, (path, text) in enumerate(self.script_files(self.side, item).items(), 1):
            if pipelines.has_pipelines(text) and pipelines.stops_at_failures(text):
                has_pipelines = True
                target = f"{self._folders()[0]}/work/{path}"
                yield shlex.join(["write", target, _watched(text, "run", number)])
        hundredths = "" if item.uses else str(round(100 * self.keeps_warm_up_from))
        yield shlex.join(["try_out", self._folders()[0], hundredths, "yes" * has_pipelines])

    def _set_up(self) -> Iterator[str]:
        known, tools = self.toolbox or Toolbox(), self.hashed_tools()
        yield shlex.join(["set_up", *self._folders()])
        yield "find_dash"
        yield shlex.join(["write", f"{RUNNER}/report", pipelines.REPORTER])
        yield from self.work_copies().unpack("stop work archive")
        for path, value in self.side.kernel_files().items():
            yield shlex.join(["set_sysfs", path, value])
        if restored := [name for name in (*tools, "tb-step") if name in known.programs]:
            yield from (shlex.join(["restore", name, known.programs[name]]) for name in restored)
            yield "$BB chmod 755 $SCRATCH/bin/*"
        needs = needs_of([task.benchmark for task in self.tasks()])
        yield from supplies([name for name in (*needs, "tb-step") if name not in restored])
        yield shlex.join(["need", *needs])
        yield from self.access.set_up(self.uses())
        if "tb-step" not in restored:
            yield from ("compile tb-step", "find_counter")
        if any(item.is_timed for item in self.benchmarks):
            yield shlex.join(["write", f"{RUNNER}/stopwatch", source("stopwatch.sh")])
            yield "find_timer" if self.times_in_hundredths else f"find_timer {_CLOCKS}"
        if self.has_views:
            yield from (source("views.sh"), self.access.before_views)
            yield shlex.join(["keep_apart", *self._folders()])
        yield shlex.join(["hash_tools", *(t for t in tools if tool_field(t) not in known.facts)])
        if hashed := [tool for tool in tools if tool_field(tool) in known.facts]:
            yield shlex.join(["read_tools", *hashed])
        if "libc" not in known.facts:
            yield "find_libc"
        for index, side in enumerate(self.sides):
            if known.go_key(side) not in known.go_versions:
                yield f"go_version {index}"
        yield shlex.join(["facts", *sorted({*fingerprint.FILES, *self.watched})])
        yield '[ -z "$TOGETHER" ] || exit 0'
        if any(task.benchmark.ready for task in self.tasks()):
            yield shlex.join(["write", f"{RUNNER}/serve", source("serve.sh")])
        yield f"DIGEST={int(self.digests_output)}"
        yield f"RESTS={'yes' if self.has_rests else ''}"
        if self.purpose == "trial":
            yield source("trial.sh")


def needs_of(benchmarks: Sequence[Benchmark]) -> list[str]:
    return sorted({tool for benchmark in benchmarks for tool in programs_for(benchmark)})


@functools.cache
def source(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def supplies(needs: Sequence[str]) -> Iterator[str]:
    sources = [f"{name}.c" for name in needs if name in _SUPPLIED]
    if any(_HEADER in source(f"programs/{name}") for name in sources):
        sources.append(_HEADER)
    for name in sources:
        yield shlex.join(["write", f"{RUNNER}/{name}", source(f"programs/{name}")])


def _assignments(variables: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in variables.items())


def sized(benchmark: Benchmark, more: str = "") -> str:
    secrets = {name: masking.declared(name) for name in benchmark.secrets}
    variables = f"{_assignments(benchmark.sizes | secrets)} {more}"
    return f'sized() {{ side=$1; shift; "as_side_$side" {variables} "$@"; }}'


def _watched(script: str, step: str, file_number: int = 0) -> str:
    return pipelines.watched(script, f"{RUNNER}/report", f"{RUNNER}/{step}.failed", file_number)


def _takes(item: Benchmark, order: list[int]) -> list[str]:
    groups = [order] if item.can_alternate else [list(same) for _, same in itertools.groupby(order)]
    return [f"take {' '.join(map(str, group))}" for group in groups if group]


def assembled(
    sides: Sequence[Side],
    calls: list[str],
    mark: str = "",
    send_programs: bool = False,
    has_views: bool = False,
) -> str:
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
    if mark:  # a shell takes no samples, and Windows limits the length of its script
        lines.append(source("runner.sh"))
    lines += [_as_side(index, side, has_views) for index, side in enumerate(sides)]
    return masking.revealed("\n".join([*lines, *calls]))


def _as_side(index: int, side: Side, has_view: bool) -> str:
    """The side's variables win over the image's, and those win over the defaults."""
    own = {name: value for name, value in side.env.items() if value or name != "GOMAXPROCS"}
    defaults = f"{_assignments(_ENVIRONMENT)} GOMAXPROCS=$PROCESSORS"
    folder = shlex.quote(posixpath.join(WORK, side.work.subfolder) if side.work else WORK)
    enter = f"cd {folder} && exec"
    if has_view:
        enter = f'[ -n "$VIEW_{index}" ] && exec $VIEW_{index} -w$ROOT_{index}{folder}'
    steps = (
        f'set -- {_assignments(own)} "$@"',
        """eval "set -- $IMAGE_VARIABLES"' "$@"'""",
        f'{enter} $ENTER {defaults} "$@"',
    )
    return f"as_side_{index}() {{ {'; '.join(steps)}; }}"
