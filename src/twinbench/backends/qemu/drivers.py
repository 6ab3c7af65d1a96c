"""Kernel modules from a kernel's Debian package, for the boots that need them."""

import base64
import lzma
import re
from collections.abc import Sequence

from twinbench.core import limits
from twinbench.core.errors import naming_archive
from twinbench.image.entries import Node, Spool
from twinbench.model.sides import BootFile
from twinbench.sources.debian import deb
from twinbench.store.workspace import Workspace

_MODULE_BYTES = 8 * limits.MIB


class Drivers:
    """The modules named in `wanted`, with those that they depend on.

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

    def loading(self, names: Sequence[str]) -> list[str]:
        """Lines of shell that load these modules, each after those that it depends on."""
        lines, seen = [], set()

        def visit(name: str) -> None:
            if name in self._modules and name not in seen:
                seen.add(name)
                for other in _dependencies(self._modules[name]):
                    visit(other)
                encoded = base64.b64encode(self._modules[name]).decode()
                lines.append(
                    f"if [ ! -d /sys/module/{name} ]; then\n"
                    f"    echo {encoded} | $BB base64 -d >$T/module.ko\n"
                    "    $BB insmod $T/module.ko\n"
                    "fi"
                )

        for name in names:
            visit(name)
        return lines


def _content(node: Node) -> bytes:
    data = node.read(_MODULE_BYTES)
    if data.startswith(b"\x7fELF"):
        return data
    return lzma.LZMADecompressor().decompress(data, _MODULE_BYTES)


def _dependencies(module: bytes) -> list[str]:
    match = re.search(rb"\0depends=([\w,-]+)\0", module)
    return match[1].decode().replace("-", "_").split(",") if match else []
