"""Which files a benchmark may read or leave, as far as its text tells."""

import re
from typing import Literal

from twinbench.model import uses
from twinbench.model.suite import Benchmark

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
    if touches_no_file(item) or item.uses == uses.VM_START:
        return set()
    text = " ".join([item.prepare, item.before, item.run, *item.needs])
    uses_go_cache = re.search(r"\b(go|make)\b", text) and "go clean -cache" not in item.before
    return set(PLACES) if uses_go_cache else set(PLACES) - {"go-cache"}
