"""The parts of a boot's script that give benchmarks what they use, such as a shared folder."""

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

_FILESYSTEM = f"""$BB awk -v at={MOUNT_POINT} '$2 == at {{ print "{FILESYSTEM_FIELD}:" $3 }}' \\
    /proc/$$/mounts >>$T/facts"""
# What runs on every backend before and after its own lines.
_AROUND = {
    suite.SHARED_FOLDER: (f"$BB mkdir -p {MOUNT_POINT}", _FILESYSTEM),
    suite.CONTAINERS: ("", f"{_CONTAINER_PROGRAM} 1"),
}


class LackingError(TwinbenchError):
    """The guest could not set up something that a benchmark uses."""

    def __init__(self, use: str, log: str) -> None:
        said = " ".join(privacy.printable(privacy.hide_names(log)).split())[-300:]
        self.use = use
        self.reason = f"the guest could not set up `{use}` ({said})"
        super().__init__(self.reason, "Choose other benchmarks with --only.")


@dataclass
class Access:
    """What a backend provides for one boot."""

    set_ups: Mapping[str, str] = field(default_factory=dict)  # lines of shell, by what they serve
    before_views: str = ""  # lines of shell that a boot needs before views.sh
    tcp_peer: TcpPeer | None = None
    # From a stopped VM to its first command, unless the script itself is that command.
    start_seconds: float | None = None

    def set_up(self, used: Collection[str]) -> Iterator[str]:
        for use in suite.ALL:
            before, after = _AROUND.get(use, ("", ""))
            lines = "\n".join(filter(None, (before, self.set_ups.get(use), after)))
            if use in used and lines:
                # Under `||`, the shell would ignore `set -e`.
                yield f"(set -e\n{lines}\n) >$T/log 2>&1"
                yield f"[ $? = 0 ] || stop lacks {use}"

    def variables(self, item: Benchmark, number: int, mark: str) -> str:
        """Assignments for the steps of the boot's task `number`, where `$side` is the side."""
        if item.uses == suite.SHARED_FOLDER:
            return f"SHARED={MOUNT_POINT}/{number}-$side"
        if item.uses == suite.TCP and (peer := self.tcp_peer):
            return shlex.quote(f"TWINBENCH_TCP={peer.guest_address} {peer.port} {peer.key} {mark}")
        return ""


def programs_for(item: Benchmark) -> tuple[str, ...]:
    """Those that it needs, and those that find out whether the guest has what it uses."""
    return (*item.needs, _CONTAINER_PROGRAM) if item.uses == suite.CONTAINERS else item.needs


def with_access(item: Benchmark, number: int, sides: int, takes: list[str]) -> list[str]:
    """The lines that take a task's samples, with what its benchmark uses."""
    if item.uses == suite.SHARED_FOLDER:
        folders = " ".join(f"{MOUNT_POINT}/{number}-{side}" for side in range(sides))
        return [f"$BB mkdir {folders}", *takes, f"$BB rm -rf {folders}"]
    if item.uses == suite.TCP:  # the guest's program writes a record of its own when it listens
        return [f"{take} 9>&1" for take in takes]
    return takes
