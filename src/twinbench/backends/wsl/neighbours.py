"""What else is in the measured VM. All of a user's WSL 2 distros share that one VM."""

import contextlib
import re
import threading
from collections.abc import Iterator

from twinbench.backends.base import Guest
from twinbench.backends.wsl.client import Client
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background

# By default a distro runs on for 15 s after its last command, so even a short visit is seen.
LOOK_SECONDS = 10.0
DOCKER = "docker-desktop"  # its distro
QUIT_DOCKER = "Docker Desktop does not recover from that, so quit it first. "
START_DOCKER = "Docker Desktop lost its distro. To use Docker, quit it and start it again."


def mounted_disks(client: Client, name: str) -> list[str]:
    """Those of `wsl --mount`, as the distro `name` sees them. A `--bare` disk does not show."""
    mounts, _ = client.shell_output(name, "PATH=/usr/bin:/bin; busybox cat /proc/mounts")
    return re.findall(r"(?m)^/dev/\S+ /mnt/wsl/([^/\s]+) ", mounts.decode(errors="replace"))


def _sharing_the_vm(client: Client, name: str) -> list[str]:
    others = set(client.running()) - {name}
    return sorted(others - set(client.wsl1_distros())) if others else []


@contextlib.contextmanager
def watching(client: Client, name: str, guest: Guest) -> Iterator[None]:
    """Marks the guest as spoiled if any distro but `name` runs before the block has ended."""
    ended = threading.Event()

    def look() -> None:
        try:
            others = ", ".join(_sharing_the_vm(client, name))
        except TwinbenchError as error:
            # The message is saved with the run. What WSL said may name the user, so it is not.
            cause = f"{error.message}\n{error.hint}"
            guest.spoiled = TwinbenchError("WSL did not say which distros were running", cause)
            return
        if others:
            guest.spoiled = TwinbenchError(
                "another distro shared the VM",
                f"Quit whatever starts {others}, such as Docker Desktop, an editor, a terminal or "
                "an Explorer window that shows Linux files.",
            )

    def keep_looking() -> None:
        while not guest.spoiled and not ended.wait(LOOK_SECONDS):
            look()

    look()
    watcher = Background(keep_looking)
    try:
        yield
    finally:
        ended.set()
        watcher.result()
        look()
