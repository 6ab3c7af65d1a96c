"""The guest's script for the `shell` command, which lets a user look around in the image."""

import shlex
from collections.abc import Iterator, Sequence

from twinbench.guest import script
from twinbench.guest.script import RUNNER, SCRATCH, STEPS, WorkCopies
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark


def for_shell(side: Side, benchmarks: Sequence[Benchmark] = ()) -> str:
    """Returns a script that sets up the guest as a boot would, and starts an interactive shell.

    If there are benchmarks, all but the last run once. The last one is built and prepared, so that
    the user finds the state in which its first sample would start.
    """
    prompt = "PS1='twinbench:$PWD # ' TERM=\"${TERM:-vt100}\""
    copies = WorkCopies([side], [SCRATCH], benchmarks, {})
    calls = [f"set_up {SCRATCH}", *copies.unpack("$BB cat $T/log >&2")]
    if not benchmarks:
        return script.assemble([side], [*calls, f"as_side_0 {prompt} /bin/sh +m"])
    needs = script.needed_programs(benchmarks)
    calls += [*script.write_sources(needs), "trap : INT"]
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
    calls += [f"(as_benchmark 0 {prompt} /bin/sh +m)", *_on_terminal(item, ("cleanup",))]
    return script.assemble([side], calls)


def _on_terminal(item: Benchmark, steps: Sequence[str]) -> Iterator[str]:
    """Yields the lines that run these steps with their output on the terminal.

    A failed step does not stop the later ones, because the user may have come to debug it.
    """
    yield script.as_benchmark(item)
    for step in steps:
        if text := getattr(item, step):
            if step == "ready":
                text = f"until /bin/sh -ec {shlex.quote(text)}; do busybox sleep 0.2; done"
            failed = shlex.quote(f"The {step} step of {item.name} exited with status")
            yield shlex.join(["write", f"{RUNNER}/{step}", text])
            yield f"(as_benchmark 0 /bin/sh -e {RUNNER}/{step}) </dev/null || echo {failed} $? >&2"
