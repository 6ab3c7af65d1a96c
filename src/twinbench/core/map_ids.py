"""`python map_ids.py UID GID COMMAND...` runs a command as root of a new user namespace.

The namespace's ids 1 to 65535 are the host's from UID and GID on. `unshare` can do this only in
its newest versions. This file imports little, because every boot waits for its imports.
"""

import ctypes
import os
import sys

assert sys.platform == "linux"

_COUNT = 65535
_NEW_USER_NAMESPACE = 0x10000000


def _write_maps(process: int, starts: list[str]) -> None:
    for kind, own, start in zip("ug", (os.geteuid(), os.getegid()), starts, strict=True):
        ranges = f"0 {own} 1\n1 {start} {_COUNT}\n"
        if os.geteuid() == 0:
            with open(f"/proc/{process}/{kind}id_map", "wb") as file:
                file.write(ranges.encode())
        else:
            program = f"new{kind}idmap"
            if os.spawnlp(os.P_WAIT, program, program, str(process), *ranges.split()):
                sys.exit(f"{program} failed")


def _enter(starts: list[str]) -> None:
    """Moves this process into a new user namespace, and has its ids mapped.

    Only a process that stays outside the namespace may write the maps, so a child does that.
    """
    process, (waiting, signalling) = os.getpid(), os.pipe()
    if not (helper := os.fork()):
        os.close(signalling)
        if os.read(waiting, 1):
            _write_maps(process, starts)
        os._exit(0)
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_USER_NAMESPACE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.write(signalling, b"!")
    if os.waitpid(helper, 0)[1]:
        sys.exit(1)
    os.setgroups([])


if __name__ == "__main__":
    try:
        _enter(sys.argv[1:3])
        os.execvp(sys.argv[3], sys.argv[3:])
    except OSError as failure:
        sys.exit(f"cannot map user ids: {failure}")
