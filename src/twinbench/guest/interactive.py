"""The script behind `shell`: it prepares what a boot would, and then leaves the user to it."""

import shlex
from collections.abc import Iterator, Sequence

from twinbench.guest import script
from twinbench.guest.script import RUNNER, SCRATCH, STEPS, WorkCopies
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark


def for_shell(side: Side, benchmarks: Sequence[Benchmark] = ()) -> str:
    """A shell in the state in which the last of the benchmarks takes its first sample."""
    prompt = "PS1='twinbench:$PWD # ' TERM=\"${TERM:-vt100}\""
    copies = WorkCopies([side], [SCRATCH], benchmarks, {})
    calls = [f"set_up {SCRATCH}", *copies.unpack("$BB cat $T/log >&2")]
    if not benchmarks:
        return script.assembled([side], [*calls, f"as_side_0 {prompt} /bin/sh +m"])
    needs = script.needs_of(benchmarks)
    calls += [*script.supplies(needs), "trap : INT"]
    for tool in map(shlex.quote, needs):
        calls.append(
            f"command -v {tool} >/dev/null || compile {tool} || echo {tool} is missing >&2"
        )
    for position, item in enumerate(benchmarks[:-1], 1):
        calls += [*_on_terminal(item, ("build", *STEPS)), *copies.switch(position - 1, position)]
    item = benchmarks[-1]
    calls += _on_terminal(item, ("build", "prepare", "ready", "before"))
    calls.append(shlex.join(["write", f"{RUNNER}/run", item.run]))
    calls.append(shlex.join(["echo", f"Run {item.name} with: sh -e {RUNNER}/run"]) + " >&2")
    calls += [f"(sized 0 {prompt} /bin/sh +m)", *_on_terminal(item, ("cleanup",))]
    return script.assembled([side], calls)


def _on_terminal(item: Benchmark, steps: Sequence[str]) -> Iterator[str]:
    """Runs steps on the terminal. A failure is what the user has come to look at, so all go on."""
    yield script.sized(item)
    for step in steps:
        if text := getattr(item, step):
            if step == "ready":
                text = f"until /bin/sh -ec {shlex.quote(text)}; do busybox sleep 0.2; done"
            failed = shlex.quote(f"The {step} step of {item.name} exited with status")
            yield shlex.join(["write", f"{RUNNER}/{step}", text])
            yield f"(sized 0 /bin/sh -e {RUNNER}/{step}) </dev/null || echo {failed} $? >&2"
