"""The script for one boot. Whatever came from a file reaches the shell only inside quotes."""

import functools
import itertools
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.guest import fingerprint, pipelines
from twinbench.guest.access import Access, programs_for, with_access
from twinbench.guest.toolbox import Toolbox, tool_field
from twinbench.guest.work_copies import Built, WorkCopies
from twinbench.model.run_data import Timing
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark

SCRATCH = "/var/twinbench"
PATIENCE = 5  # seconds, after which the user is told that `prepare` has not ended
STEPS = ("prepare", "ready", "before", "run", "cleanup")
TRIAL = "trial"  # the untimed step that pipelines.py describes
ATTACHMENT = f"{SCRATCH}/.attachment"  # a gzip file that a step leaves here goes to the host
RUNNER = f"{SCRATCH}/.runner"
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


@dataclass(frozen=True)
class Job:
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
    timing: Timing = field(default_factory=Timing)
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

    def hashed_tools(self) -> list[str]:
        timer = ["tb-timer"] if any(item.is_timed for item in self.benchmarks) else []
        needs = needs_of([task.benchmark for task in self.tasks()])
        return sorted({"perf", "go", "gcc", *timer, *needs})

    def script(self) -> bytes:
        calls = ["clock hello", *self._set_up()]
        survey = shlex.join(["survey", *self._folders()])
        tasks, copies, sequence = self.tasks(), self.work_copies(), list(self.sequence())
        for number, task in enumerate(tasks):
            variables = self.access.variables(task.benchmark, number, self.mark)
            calls += [
                f"begin_{number}() {{",
                *_begin(number, task, variables),
                *_commands(task, self.sides, self.timing.traps),
                "}",
            ]
        numbers = [number for number, _ in sequence]
        for at, (number, order) in enumerate(sequence):
            item = tasks[number].benchmark
            takes = with_access(item, number, len(self.sides), _takes(item, order))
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

    def _set_up(self) -> Iterator[str]:
        known, tools = self.toolbox or Toolbox(), self.hashed_tools()
        yield shlex.join(["set_up", *self._folders()])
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
            yield "find_timer" if self.timing.in_hundredths else f"find_timer {_CLOCKS}"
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
        yield f"TRAPS={self.timing.traps} RESTS={'yes' if self.has_rests else ''}"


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
    variables = f"{_assignments(benchmark.sizes)} {more}"
    return f'sized() {{ side=$1; shift; "as_side_$side" {variables} "$@"; }}'


def _begin(number: int, task: Task, variables: str) -> list[str]:
    item = task.benchmark
    timer = '"$TIMER"' if item.is_timed and not task.serves else "''"
    idle = 0 if task.serves else round(item.idle, 3)
    scripts = _watched(item.prepare, "prepare"), item.ready, _watched(item.before, "before")
    steps = shlex.join([*scripts, _watched(item.cleanup, "cleanup")])
    return [sized(item, variables), f"benchmark {number} {item.timeout} {idle:g} {timer} {steps}"]


def _commands(task: Task, sides: Sequence[Side], traps: pipelines.Traps) -> Iterator[str]:
    indexes: dict[str, list[str]] = {}
    for index, side in enumerate(sides):
        indexes.setdefault(task.benchmark.on(side).run, []).append(str(index))
    yield "use_command_of() { case $1 in"
    for run, own in indexes.items():
        scripts = _watched(run, "run"), ""
        if traps != "all" and not task.serves and scripts[0] != run:
            scripts = _watched(run, "run", traps), _watched(run, TRIAL)
        yield f"{'|'.join(own)}) use_command {shlex.join(scripts)} ;;"
    yield "esac; }"


def _watched(script: str, step: str, traps: pipelines.Traps = "all") -> str:
    return pipelines.watched(script, f"{RUNNER}/report", f"{RUNNER}/{step}.failed", traps)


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
    return "\n".join([*lines, *calls])


def _as_side(index: int, side: Side, has_view: bool) -> str:
    """The side's variables win over the image's, and those win over the defaults."""
    own = {name: value for name, value in side.env.items() if value or name != "GOMAXPROCS"}
    defaults = f"{_assignments(_ENVIRONMENT)} GOMAXPROCS=$PROCESSORS"
    enter = f"cd {SCRATCH}/work && exec"
    if has_view:
        enter = f'[ -n "$VIEW_{index}" ] && exec $VIEW_{index} -w$ROOT_{index}{SCRATCH}/work'
    steps = (
        f'set -- {_assignments(own)} "$@"',
        """eval "set -- $IMAGE_VARIABLES"' "$@"'""",
        f'{enter} $ENTER {defaults} "$@"',
    )
    return f"as_side_{index}() {{ {'; '.join(steps)}; }}"
