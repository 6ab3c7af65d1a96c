"""User namespaces with many ids, in which a service can run under an account of its own."""

import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from twinbench.core import process
from twinbench.core.errors import TwinbenchError

HIGHEST = 65535
# Above the ranges that useradd and systemd hand out, so that no account of the host has these ids.
_UNUSED_BY_THE_HOST = 0x7A000000
_ETC = Path("/etc")


def multi_id_namespace_prefix() -> list[str]:
    """Returns the words to put before a command, to run it as root of such a namespace.

    Raises, and says what is missing, if the host allows only one id.
    """
    if sys.platform != "linux":
        raise TwinbenchError("user namespaces need Linux", "Use another backend.")
    import pwd

    names = [str(os.geteuid())]
    with contextlib.suppress(KeyError):
        names.append(pwd.getpwuid(os.geteuid()).pw_name)
    find_start = _start_for_root if os.geteuid() == 0 else partial(_start_for_a_user, names)
    script = str(Path(__file__).with_name("map_ids.py"))
    prefix = [sys.executable, "-IS", script, *(str(find_start(kind)) for kind in ("uid", "gid"))]
    done = process.attempt([*prefix, "true"], timeout=30)
    if done.returncode:
        raise TwinbenchError(
            "this host refuses to map many user ids "
            f"({' '.join(done.stderr.decode(errors='replace').split())})",
            "In a container, allow the capabilities SETUID and SETGID.",
        )
    return prefix


def _rows(path: Path, separator: str | None) -> Iterator[list[str]]:
    with contextlib.suppress(OSError):
        for line in path.read_text("latin-1").splitlines():
            row = line.strip().split(separator)
            if len(row) == 3 and row[1].isdecimal() and row[2].isdecimal():
                yield row


def _start_for_root(kind: str) -> int:
    """Returns the first host id of the range to use, when twinbench runs as root.

    `kind` is "uid" or "gid". In a container, root has only the ids that the container was given.
    """
    ranges = [(int(row[0]), int(row[2])) for row in _rows(Path(f"/proc/self/{kind}_map"), None)]
    for start in (_UNUSED_BY_THE_HOST, 1):
        if any(first <= start and start + HIGHEST <= first + count for first, count in ranges):
            return start
    raise TwinbenchError(
        f"twinbench runs in a container or namespace with fewer than {HIGHEST + 1} {kind}s",
        "Start the container with at least that many.",
    )


def _start_for_a_user(names: list[str], kind: str) -> int:
    """Returns the first host id of the range that /etc/subuid or /etc/subgid gives the user."""
    if not process.find(f"new{kind}map"):
        raise TwinbenchError(
            f"new{kind}map is not installed", "Install Debian's or Ubuntu's 'uidmap' package."
        )
    rows = list(_rows(_ETC / f"sub{kind}", ":"))
    for name, start, count in rows:
        if name in names and int(count) >= HIGHEST:
            return int(start)
    free = max((int(start) + int(count) for _, start, count in rows), default=100_000)
    raise TwinbenchError(
        f"/etc/sub{kind} gives you no range of {HIGHEST} ids",
        f"Run `sudo usermod --add-sub{kind}s {free}-{free + HIGHEST} $USER`.",
    )


def remove_tree(path: Path) -> bool:
    """Removes a folder in which such a namespace has left files. Returns whether that worked."""
    try:
        command = [*multi_id_namespace_prefix(), "rm", "-rf", "--", str(path)]
        return process.attempt(command, timeout=900).returncode == 0
    except TwinbenchError:
        return False
