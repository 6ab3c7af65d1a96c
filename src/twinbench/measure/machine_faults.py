"""Telling a fault of the machine from a fault of the work, so that no commit is blamed for it."""

import re
import shutil

from twinbench.core import limits
from twinbench.core.home import Home
from twinbench.guest.steps import NO_SPACE

_NEARLY_FULL = 16 * limits.MIB
FREE_SPACE = "Free some disk space, or run `clean`."
# What the runner, the C library and the usual build tools print for each fault, and its remedy.
_FAULTS = [
    (NO_SPACE, FREE_SPACE),
    (
        re.compile(
            r"(?im)\bwas killed|\bkilled( signal terminated|\s*$|\s*\(program)|\bSIGKILL\b"
            r"|out of memory|cannot allocate memory|memory exhausted|\bError 137\b"
        ),
        "The guest probably ran out of memory. Close other programs, or run fewer jobs at once.",
    ),
    (
        re.compile(r"(?i)input/output error|\bI/O error"),
        "The guest could not read or write its disk. Check the host's disk.",
    ),
    (re.compile(r"\Athe guest "), "The guest was lost. `doctor --boot` checks this machine."),
]
# Compilers quote the faulty source, as in `12 | die("out of memory")`. That shows no fault.
_QUOTED_SOURCE = re.compile(r"(?m)^ *[0-9]* \| .*")


def is_home_full(home: Home) -> bool:
    """A guest's disk is a file on the host, and may fail in any way when that cannot grow."""
    return shutil.disk_usage(home.root).free < _NEARLY_FULL


def remedy(failure: str, output: str, home: Home) -> str:
    """Returns what to do if the machine made a step fail, and otherwise an empty string.

    `failure` is the step's cause of failure, and `output` is the end of what it printed.
    """
    if is_home_full(home):
        return FREE_SPACE
    text = _QUOTED_SOURCE.sub("", f"{failure}\n{output}")
    return next((advice for pattern, advice in _FAULTS if pattern.search(text)), "")
