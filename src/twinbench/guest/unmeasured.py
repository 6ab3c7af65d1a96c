"""Work that a guest does unmeasured. Each piece is written as a benchmark, so that the one runner
prepares it, limits its time and reports its failure. Its result comes back as an attachment.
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

_SECONDS_TO_RESOLVE, _SECONDS_TO_BUILD = 300, 3600
_LONGEST_NAME = 300
# A compiler adds these to the copies and parts of a function, and numbers them as it likes.
_CLONE = re.compile(r"(\.(cold|constprop|isra|part|llvm|lto_priv)(\.\d+)?)+(?=(_\[k\])?$)")


def _of_script(item: Benchmark, run: str) -> Benchmark:
    """`run` prints a number at its end, so that it needs no timer."""
    unread = msgspec.structs.replace(item, results_file="", harness_rows=(), times_first_run=False)
    return msgspec.structs.replace(
        unread, run=run, read="number", unit="n", pattern="", reported=()
    )


def profiling(item: Benchmark, hertz: int, repeats: int) -> Benchmark:
    """Runs the benchmark under perf. Each attachment is for `stacks_in`."""
    records = repeats if item.before or item.idle else 1  # those must come between the repeats
    variables = {
        "script": item.run,
        "hertz": hertz,
        "repeats": repeats // records,
        "attachment": script.ATTACHMENT,
    }
    lines = [f"tb_{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return msgspec.structs.replace(
        _of_script(item, "\n".join([*lines, script.source("profile.sh")])),
        samples=records,
        timeout=min(item.timeout + _SECONDS_TO_RESOLVE, 86400),
    )


def stacks_in(attachment: bytes) -> tuple[Counter[str], bool]:
    """The samples of each folded stack, and whether the kernel's were allowed."""
    scope, *lines = attachment.decode(errors="replace").split("\n")
    counts: Counter[str] = Counter()
    for line in lines:
        if match := re.fullmatch(r"(.+) ([1-9][0-9]{0,8})", line):
            counts[";".join(map(_frame, match[1].split(";")))] += int(match[2])
    return counts, scope == "kernel"


def _frame(name: str) -> str:
    name = masking.hidden(_CLONE.sub("", name))
    return " ".join(privacy.printable(name).split())[:_LONGEST_NAME] or "[unknown]"


def building(items: Sequence[Benchmark]) -> list[Benchmark]:
    """Builds benchmarks that share a folder of work. The last step attaches that as a tar."""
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
    return [*steps, _of_script(msgspec.structs.replace(steps[-1], name="keep it"), packing)]
