"""The devices that a QEMU guest gets only in a boot whose benchmarks use them."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from twinbench.backends.qemu import balloon
from twinbench.backends.qemu.drivers import Drivers
from twinbench.core import files, limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.guest.access import MOUNT_POINT, Access, LackingError
from twinbench.guest.tcp_peer import LOCALHOST, TcpPeer
from twinbench.model import uses, vm
from twinbench.model.sides import Side
from twinbench.store.workspace import Workspace

_GUEST_ADDRESS = "10.0.2.15"  # the first in QEMU's own network
_SERVERS = ("/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd")
_MODULES = {
    uses.SHARED_FOLDER: ["virtio_pci", "virtiofs"],
    uses.TCP: ["virtio_pci", "virtio_net"],
    uses.CONTAINERS: ["overlay"],
}
_SET_UPS = {
    uses.SHARED_FOLDER: [f"$BB mount -t virtiofs shared {MOUNT_POINT}"],
    uses.TCP: [f"$BB ip addr add {_GUEST_ADDRESS}/24 dev eth0", "$BB ip link set eth0 up"],
}


class Equipment(NamedTuple):
    access: Access
    options: list[str]  # for QEMU


def lacks(use: str, home: Home) -> str:
    if use == uses.SHARED_FOLDER and not _file_server():
        return "QEMU needs virtiofsd to share a folder, and it is not installed"
    if use == uses.SHARED_FOLDER and {",", "\\"} & set(str(home.root)):
        return "virtiofsd cannot serve a path with ',' or '\\', and TWINBENCH_HOME has one"
    return ""


def _file_server() -> str | None:
    return next(filter(os.path.exists, _SERVERS), None) or process.find("virtiofsd")


class Devices:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._drivers: dict[object, Drivers] = {}  # by kernel

    def _drivers_of(self, side: Side) -> Drivers:
        if side.kernel not in self._drivers:
            wanted = [name for names in (*_MODULES.values(), balloon.MODULES) for name in names]
            self._drivers[side.kernel] = Drivers(side.kernel, wanted, self._workspace)
        return self._drivers[side.kernel]

    def balloon_set_up(self, side: Side) -> str:
        return balloon.script_start(side, self._drivers_of(side).loading(balloon.MODULES))

    @contextlib.contextmanager
    def provided(self, used: Collection[str], side: Side, has_views: bool) -> Iterator[Equipment]:
        set_ups = {
            use: "\n".join([*self._drivers_of(side).loading(modules), *_SET_UPS.get(use, [])])
            for use, modules in _MODULES.items()
            if use in used
        }
        access, options = Access(set_ups), []
        if has_views:
            access.before_views = "\n".join(self._drivers_of(side).loading(["overlay"]))
        with contextlib.ExitStack() as stack:
            if uses.TCP in used:
                access.tcp_peer = stack.enter_context(TcpPeer(_GUEST_ADDRESS))
                options += _network_options(access.tcp_peer.port)
            if uses.SHARED_FOLDER in used:
                folder = self._workspace.home.scratch("shared")
                options += _sharing_options(stack.enter_context(_serving(folder)), side)
            yield Equipment(access, options)


def _network_options(port: int) -> list[str]:
    """With `restrict`, the guest can reach neither the host nor anything beyond it."""
    forward = f"tcp:{LOCALHOST}:{port}-{_GUEST_ADDRESS}:{port}"
    return [
        *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd={forward}"),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
    ]


def _sharing_options(address: str, side: Side) -> list[str]:
    """The file server reads and writes the guest's memory itself, so that must be shared."""
    size = vm.memory_bytes(vm.DEFAULTS | side.vm) // limits.MIB
    return [
        *("-object", f"memory-backend-memfd,id=memory,size={size}M,share=on"),
        *("-machine", "memory-backend=memory"),
        *("-chardev", f"socket,id=files,path={address}"),
        *("-device", "vhost-user-fs-pci,chardev=files,tag=shared"),
    ]


@contextlib.contextmanager
def _serving(folder: Path) -> Iterator[str]:
    """Serves a new, empty folder below `folder`, and yields the address of the server's socket."""
    import resource  # Windows has none, and reports import this module there too

    with contextlib.ExitStack() as stack:
        (folder / "files").mkdir(parents=True)
        stack.callback(files.remove_tree, folder)
        # A socket's address must be short, and QEMU's options cannot quote a path.
        descriptor = os.open(folder, os.O_PATH)
        stack.callback(os.close, descriptor)
        address = f"/proc/{os.getpid()}/fd/{descriptor}/socket"
        with socket.socket(socket.AF_UNIX) as listener, (folder / "log").open("wb") as log:
            listener.bind(address)
            listener.listen()
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            command = [
                *("unshare", "--map-root-user", _file_server() or "virtiofsd"),
                *(f"--fd={listener.fileno()}", f"--rlimit-nofile={most_files}"),
                *("-o", f"source={folder / 'files'}", "-o", "log_level=err"),
            ]
            server = subprocess.Popen(
                process.tethered(command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        stack.callback(server.wait)
        stack.callback(server.kill)
        try:
            yield address
        except TwinbenchError as error:
            if server.poll() and (said := (folder / "log").read_text(errors="replace")):
                raise LackingError(uses.SHARED_FOLDER, f"virtiofsd: {said}") from error
            raise
