"""How a WSL guest gets a folder of the host, and how the host reaches its listener.

Windows connects to localhost in every networking mode. Under NAT, WSL's relay carries that to the
guest's loopback address; under mirrored networking, the two systems share that address.
"""

import contextlib
import shlex
from collections.abc import Collection, Iterator, Mapping

from twinbench.core import files
from twinbench.core.home import Home
from twinbench.guest.access import MOUNT_POINT, Access
from twinbench.guest.tcp_peer import TcpPeer
from twinbench.model import suite

# WSL puts mount.drvfs into every distro. For 9p it runs /bin/mount, which a small image may lack.
_MOUNT = """if [ ! -e /bin/mount ]; then
    $BB ln -s $BB /bin/mount
    trap '$BB rm /bin/mount' EXIT
fi
/sbin/mount.drvfs {folder} {mount_point}"""


def lacks(use: str, settings: Mapping[str, str], home: Home) -> str:
    """Returns why WSL cannot provide a benchmark's `uses`, or "" if it can.

    `settings` are those of `.wslconfig`, where case does not matter.
    """
    settings = {key.lower(): value.lower() for key, value in settings.items()}
    # WSL puts the path into a list of mount options. It would be cut off at such a character,
    # and then name another folder.
    if use == suite.SHARED_FOLDER and {",", ";"} & set(files.real_path(home.root)):
        return "WSL cannot mount a path with ',' or ';', and TWINBENCH_HOME has one"
    if use == suite.TCP:
        mode = settings.get("networkingmode", "nat")
        if mode == "none":
            return "with networkingMode=none, Windows cannot reach the guest"
        if mode != "mirrored" and settings.get("localhostforwarding") in ("false", "0"):
            return "with localhostForwarding=false, Windows cannot reach the guest on localhost"
    return ""


@contextlib.contextmanager
def provided(used: Collection[str], home: Home, start_seconds: float | None) -> Iterator[Access]:
    """Yields what the guest needs for the `uses` in `used`, and runs the TCP peer meanwhile.

    `start_seconds` is how long the VM took to start, if that was timed.
    """
    access = Access(start_seconds=start_seconds)
    with contextlib.ExitStack() as stack:
        if suite.TCP in used:
            access.tcp_peer = stack.enter_context(TcpPeer())
        if suite.SHARED_FOLDER in used:
            # It stays mounted until the VM stops, and goes with the command's other scratch files.
            folder = home.scratch("shared")
            folder.mkdir()
            quoted = shlex.quote(files.real_path(folder))
            mount = _MOUNT.format(folder=quoted, mount_point=MOUNT_POINT)
            access.set_ups = {suite.SHARED_FOLDER: mount}
        yield access
