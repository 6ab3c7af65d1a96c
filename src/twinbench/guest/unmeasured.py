"""Work that a guest does without measuring it: building the user's work, and profiling.

Each job is described as a `Benchmark`, so that the usual runner prepares it, limits its time and
reports its failure. Its result comes back to the host as the step's attachment.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

import msgspec

from twinbench.core import privacy
from twinbench.guest import script
from twinbench.model import masking
from twinbench.model.suite import Benchmark

# The extra time that perf gets to resolve symbols, and the least time limit of a build. They only
# bound the wait for a hung step, so they are generous. Chosen by judgement.
_SECONDS_TO_RESOLVE, _SECONDS_TO_BUILD = 300, 3600
_LONGEST_NAME = 300
# A compiler adds these to the copies and parts of a function, and numbers them as it likes.
_CLONE = re.compile(r"(\.(cold|constprop|isra|part|llvm|lto_priv)(\.\d+)?)+(?=(_\[k\])?$)")


def build_steps(items: Sequence[Benchmark]) -> list[Benchmark]:
    """Returns steps that run each distinct `build` of these benchmarks, which share a folder of
    work.

    One more step at the end attaches the built folder as a tar archive.
    """
    builds = {(item.build, *item.sizes.items(), *item.secrets): item for item in items}
    steps = [
        Benchmark(
            name=f"build {number}",
            run=item.build,
            samples=1,
            timeout=max(item.timeout, _SECONDS_TO_BUILD),
            sizes=item.sizes,
            secrets=item.secrets,
            needs=item.needs,
            work=item.work,
        )
        for number, item in enumerate(builds.values(), 1)
    ]
    packing = f"busybox tar -c -C {script.WORK} . | busybox gzip -1 >{script.ATTACHMENT}\necho 1"
    return [*steps, _with_script(msgspec.structs.replace(steps[-1], name="keep it"), packing)]


def under_perf(item: Benchmark, hertz: int, repeats: int) -> Benchmark:
    """Returns a benchmark that runs `item` under perf. `stacks_in` reads its attachments."""
    # `before` and the idle time must come between the repeats, so each is then recorded by itself.
    records = repeats if item.before or item.idle else 1
    variables = {
        "script": item.run,
        "ignore_failure": "yes" if item.ignore_failure else "",
        "hertz": hertz,
        "repeats": repeats // records,
        "attachment": script.ATTACHMENT,
    }
    lines = [f"tb_{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return msgspec.structs.replace(
        _with_script(item, "\n".join([*lines, script.source("profile.sh")])),
        samples=records,
        ignore_failure=False,  # profile.sh applies it to the script, and not to perf
        timeout=min(item.timeout + _SECONDS_TO_RESOLVE, 86400),
    )


def stacks_in(attachment: bytes) -> tuple[Counter[str], bool]:
    """Returns a profile's count of samples by folded stack, and whether it covers the kernel."""
    scope, *lines = attachment.decode(errors="replace").split("\n")
    counts: Counter[str] = Counter()
    for line in lines:
        if match := re.fullmatch(r"(.+) ([1-9][0-9]{0,8})", line):
            counts[";".join(map(_frame_name, match[1].split(";")))] += int(match[2])
    return counts, scope == "kernel"


def _with_script(item: Benchmark, run: str) -> Benchmark:
    """Returns the benchmark with `run` as its untimed script, which must print a number last."""
    unread = msgspec.structs.replace(item, results_file="", harness_rows=(), times_first_run=False)
    return msgspec.structs.replace(
        unread, run=run, read="number", unit="n", pattern="", reported=()
    )


def _frame_name(name: str) -> str:
    name = masking.hidden(_CLONE.sub("", name))
    return " ".join(privacy.printable(name).split())[:_LONGEST_NAME] or "[unknown]"
