"""The optional devices of a QEMU guest, and the kernel modules that drive them.

A guest gets a network card or a shared folder only if a benchmark of the boot uses it. It gets a
virtio balloon only if a side sets the page reporting order. The balloon is the device to which the
guest reports its free pages, so that the host can take them back. Without one, the kernel accepts
the order and shows it, but reports nothing.
"""

import base64
import contextlib
import lzma
import os
import re
import socket
import subprocess
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits, process
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.guest.access import MOUNT_POINT, Access, LackingError
from twinbench.guest.tcp_peer import LOCALHOST, TcpPeer
from twinbench.image.tree import Node, Spool
from twinbench.model import run_data, suite, vm
from twinbench.model.sides import BootFile, Side
from twinbench.sources.debian import deb
from twinbench.store.workspace import Workspace

# The fingerprint's field and its value. Only a boot with a balloon has this field.
BALLOON_FIELD, BALLOON_KIND = "balloon", "virtio"
_BALLOON_MODULES = ("virtio_pci", "virtio_balloon")
# QEMU silently ignores the reports of a guest that poisons its free pages. With `page-poison=off`,
# such a guest turns reporting off itself, which `_balloon_script` detects.
BALLOON_OPTIONS = ("-device", "virtio-balloon-pci,free-page-reporting=on,page-poison=off")
BALLOON_UNUSED = (
    "the kernel reports no free pages to QEMU's balloon, so its order would have no effect"
)
BALLOON_UNUSED_HINT = (
    "If one side sets the page reporting order, every side's kernel needs virtio_pci and "
    "virtio_balloon: built in, or as modules of its `.deb` or `debian:PACKAGE`. Leave out the "
    "arguments page_poison and init_on_free."
)

_ORDER = "/sys/module/page_reporting/parameters/page_reporting_order"
_FEATURES = "/sys/bus/virtio/drivers/virtio_balloon/virtio*/features"  # a digit for each bit
_REPORTING_BIT = 5

# The largest kernel module that is read. It only guards memory, and was chosen by judgement.
_MODULE_BYTES = 8 * limits.MIB

_GUEST_ADDRESS = "10.0.2.15"  # the first in QEMU's own network
_SERVERS = ("/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd")
_MODULES = {
    suite.SHARED_FOLDER: ["virtio_pci", "virtiofs"],
    suite.TCP: ["virtio_pci", "virtio_net"],
    suite.CONTAINERS: ["overlay"],
}
_SET_UPS = {
    suite.SHARED_FOLDER: [f"$BB mount -t virtiofs shared {MOUNT_POINT}"],
    suite.TCP: [f"$BB ip addr add {_GUEST_ADDRESS}/24 dev eth0", "$BB ip link set eth0 up"],
}


class Equipment(NamedTuple):
    """What one boot needs for its devices: the guest's set-up, and QEMU's options."""

    access: Access
    options: list[str]


class Devices:
    """Provides the optional devices for each boot."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._drivers: dict[object, _Drivers] = {}  # by kernel

    def _drivers_of(self, side: Side) -> "_Drivers":
        if side.kernel not in self._drivers:
            wanted = [name for names in (*_MODULES.values(), _BALLOON_MODULES) for name in names]
            self._drivers[side.kernel] = _Drivers(side.kernel, wanted, self._workspace)
        return self._drivers[side.kernel]

    def balloon_set_up(self, side: Side) -> str:
        """Returns the shell code that the guest runs first if it has a balloon."""
        return _balloon_script(side, self._drivers_of(side).load_commands(_BALLOON_MODULES))

    @contextlib.contextmanager
    def provided(self, used: Collection[str], side: Side, has_views: bool) -> Iterator[Equipment]:
        """Yields the equipment for the `uses` in `used`, and runs the host's servers meanwhile.

        `has_views` says that several sides share the boot, which needs the overlay module.
        """
        set_ups = {
            use: "\n".join([*self._drivers_of(side).load_commands(modules), *_SET_UPS.get(use, [])])
            for use, modules in _MODULES.items()
            if use in used
        }
        access, options = Access(set_ups), []
        if has_views:
            access.before_views = "\n".join(self._drivers_of(side).load_commands(["overlay"]))
        with contextlib.ExitStack() as stack:
            if suite.TCP in used:
                access.tcp_peer = stack.enter_context(TcpPeer(_GUEST_ADDRESS))
                options += _network_options(access.tcp_peer.port)
            if suite.SHARED_FOLDER in used:
                folder = self._workspace.home.scratch("shared")
                options += _sharing_options(stack.enter_context(_serving(folder)), side)
            yield Equipment(access, options)


def lacks(use: str, home: Home) -> str:
    """Returns why this host cannot provide a benchmark's `uses`, or "" if it can."""
    if use == suite.SHARED_FOLDER and not _file_server():
        return "QEMU needs virtiofsd to share a folder, and it is not installed"
    if use == suite.SHARED_FOLDER and {",", "\\"} & set(str(home.root)):
        return "virtiofsd cannot serve a path with ',' or '\\', and TWINBENCH_HOME has one"
    return ""


def needs_balloon(side: Side) -> bool:
    """Returns whether the side sets the page reporting order, by `sysfs` or a kernel argument."""
    return _ORDER in side.sysfs or _has_order_argument(side)


def _has_order_argument(side: Side) -> bool:
    return _ORDER in map(run_data.parameter_path, side.kernel_args)


def _balloon_script(side: Side, loading: Sequence[str]) -> str:
    """Returns shell code that loads the balloon's driver, and exits if pages are not reported.

    Linux 6.1 resets the order when the driver loads. So the driver is loaded before the side's
    `sysfs` values are written, and an order that came from a kernel argument is put back.
    """
    lines = ["BB=busybox T=/dev", *loading, "$BB rm -f $T/module.ko"]
    if _has_order_argument(side):
        lines = [f"read -r order <{_ORDER}", *lines, f'echo "$order" >{_ORDER}']
    check = f"busybox grep -qsE '^.{{{_REPORTING_BIT}}}1' {_FEATURES}"
    return "\n".join(
        ["(", *lines, ") 2>&1", f'{check} || {{ echo "{BALLOON_UNUSED}"; exit; }}', ""]
    )


def _network_options(port: int) -> list[str]:
    """Returns the options for a network in which only the host can connect, to one port.

    With `restrict`, the guest can reach neither the host nor anything beyond it.
    """
    forward = f"tcp:{LOCALHOST}:{port}-{_GUEST_ADDRESS}:{port}"
    return [
        *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd={forward}"),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
    ]


def _sharing_options(address: str, side: Side) -> list[str]:
    """Returns the options for a shared folder whose server listens at `address`.

    The server reads and writes the guest's memory directly, so that memory must be shared.
    """
    size = vm.memory_bytes(vm.DEFAULTS | side.vm) // limits.MIB
    return [
        *("-object", f"memory-backend-memfd,id=memory,size={size}M,share=on"),
        *("-machine", "memory-backend=memory"),
        *("-chardev", f"socket,id=files,path={address}"),
        *("-device", "vhost-user-fs-pci,chardev=files,tag=shared"),
    ]


def _file_server() -> str | None:
    return next(filter(os.path.exists, _SERVERS), None) or process.find("virtiofsd")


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
            if server.poll() and (logged := (folder / "log").read_text(errors="replace")):
                raise LackingError(suite.SHARED_FOLDER, f"virtiofsd: {logged}") from error
            raise


class _Drivers:
    """The modules in `wanted` and their dependencies, read from the kernel's Debian package.

    A module that the package lacks may be built into the kernel, and the same goes for a kernel
    that came without a package. So only the guest can tell whether a driver is missing.
    """

    def __init__(
        self, kernel: BootFile | None, wanted: Sequence[str], workspace: Workspace
    ) -> None:
        self._modules: dict[str, bytes] = {}
        if not (kernel and kernel.package and workspace.store.has(kernel.package)):
            return
        with Spool(workspace.home.claim()) as spool, naming_archive(kernel.name):
            entries = deb.unpack(workspace.store.path(kernel.package), spool).entries
            nodes = {
                match[1].replace("-", "_"): node
                for path, node in entries.items()
                if (match := re.search(r"/([\w-]+)\.ko(\.xz)?$", path))
            }
            pending = list(wanted)
            while pending:
                if node := nodes.pop(name := pending.pop(), None):
                    self._modules[name] = _content(node)
                    pending += _dependencies(self._modules[name])

    def load_commands(self, names: Sequence[str]) -> list[str]:
        """Returns shell commands that load these modules, each after its dependencies.

        The image has no modules, so each command carries its module as base64 text.
        """
        lines, seen = [], set()

        def add(name: str) -> None:
            if name in self._modules and name not in seen:
                seen.add(name)
                for other in _dependencies(self._modules[name]):
                    add(other)
                encoded = base64.b64encode(self._modules[name]).decode()
                lines.append(
                    f"if [ ! -d /sys/module/{name} ]; then\n"
                    f"    echo {encoded} | $BB base64 -d >$T/module.ko\n"
                    "    $BB insmod $T/module.ko\n"
                    "fi"
                )

        for name in names:
            add(name)
        return lines


def _content(node: Node) -> bytes:
    data = node.read(_MODULE_BYTES)
    if data.startswith(b"\x7fELF"):
        return data
    return lzma.LZMADecompressor().decompress(data, _MODULE_BYTES)


def _dependencies(module: bytes) -> list[str]:
    match = re.search(rb"\0depends=([\w,-]+)\0", module)
    return match[1].decode().replace("-", "_").split(",") if match else []
