"""The parts of a boot's script that provide what a benchmark's `uses` key asks for.

A guest is isolated by default. A benchmark may ask for a folder shared with the host, a TCP
connection to the host, or containers. A backend describes its way to provide those in `Access`.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from twinbench.core import privacy
from twinbench.core.errors import TwinbenchError
from twinbench.guest.tcp_peer import TcpPeer
from twinbench.model import suite
from twinbench.model.suite import Benchmark

MOUNT_POINT = "$T/shared"
FILESYSTEM_FIELD = "shared.filesystem"
_CONTAINER_PROGRAM = "tb-containers"

# A command that adds the type of the shared folder's file system to the fingerprint.
_FILESYSTEM = f"""$BB awk -v at={MOUNT_POINT} '$2 == at {{ print "{FILESYSTEM_FIELD}:" $3 }}' \\
    /proc/$$/mounts >>$T/facts"""
# For each value of `uses`: the lines that run before and after the backend's own set-up.
_AROUND = {
    suite.SHARED_FOLDER: (f"$BB mkdir -p {MOUNT_POINT}", _FILESYSTEM),
    suite.CONTAINERS: ("", f"{_CONTAINER_PROGRAM} 1"),
}


class LackingError(TwinbenchError):
    """The guest could not set up something that a benchmark uses."""

    def __init__(self, use: str, log: str) -> None:
        detail = " ".join(privacy.printable(privacy.hide_names(log)).split())[-300:]
        self.use = use
        self.reason = f"the guest could not set up `{use}` ({detail})"
        super().__init__(self.reason, "Choose other benchmarks with --only.")


@dataclass
class Access:
    """How a backend provides, in one boot, what the benchmarks use."""

    # The shell lines that set up each value of `uses`.
    set_ups: Mapping[str, str] = field(default_factory=dict)
    before_views: str = ""  # lines of shell that a boot needs before views.sh
    tcp_peer: TcpPeer | None = None
    # The seconds from a stopped VM to its first command. It is None if the boot's script is that
    # command, since the script's first record then gives the time.
    start_seconds: float | None = None

    def set_up(self, used: Collection[str]) -> Iterator[str]:
        """Yields the lines that set up all of `used`. The host raises LackingError if one fails."""
        for use in suite.USES:
            before, after = _AROUND.get(use, ("", ""))
            lines = "\n".join(filter(None, (before, self.set_ups.get(use), after)))
            if use in used and lines:
                # The status is tested on its own line. Directly before `||`, `set -e` has no
                # effect.
                yield f"(set -e\n{lines}\n) >$T/log 2>&1"
                yield f"[ $? = 0 ] || stop lacks {use}"

    def variables(self, item: Benchmark, number: int, mark: str) -> str:
        """Returns the assignments that tell the steps of task `number` where to find what they use.

        The guest expands `$side` in them to the index of the side.
        """
        if item.uses == suite.SHARED_FOLDER:
            return f"SHARED={MOUNT_POINT}/{number}-$side"
        if item.uses == suite.TCP and (peer := self.tcp_peer):
            return shlex.quote(f"TWINBENCH_TCP={peer.guest_address} {peer.port} {peer.key} {mark}")
        return ""


def programs_for(item: Benchmark) -> tuple[str, ...]:
    """Returns the programs that a benchmark needs, and any that checks the guest for its `uses`."""
    return (*item.needs, _CONTAINER_PROGRAM) if item.uses == suite.CONTAINERS else item.needs


def with_access(item: Benchmark, number: int, sides: int, sampling: list[str]) -> list[str]:
    """Returns the `sampling` lines of task `number`, with what its `uses` needs around them."""
    if item.uses == suite.SHARED_FOLDER:
        folders = " ".join(f"{MOUNT_POINT}/{number}-{side}" for side in range(sides))
        return [f"$BB mkdir {folders}", *sampling, f"$BB rm -rf {folders}"]
    # tb-sockets sends a `listening` record to the host, and writes that to descriptor 9.
    if item.uses == suite.TCP:
        return [f"{line} 9>&1" for line in sampling]
    return sampling
