"""Looking into a base: what system it is, and which packages it holds."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.parallel import cores, for_each
from twinbench.core.tar import Kind
from twinbench.image.entries import Spool
from twinbench.image.tree import Tree
from twinbench.model.lock import ImportedBase, Input
from twinbench.sources.alpine import database, index
from twinbench.sources.imported import layers, stacking
from twinbench.sources.imported.layers import Layer
from twinbench.store.workspace import Workspace

_DPKG_STATUS = "var/lib/dpkg/status"
_ELF_MACHINES = {3: "i386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
_MOST_THREADS = 4


def read_layer(base: ImportedBase, path: Path, spool: Spool) -> Layer:
    return layers.read(path, spool, needs_end=base.manifest is None)


def stack(tree: Tree, base: ImportedBase, read: Sequence[Layer]) -> None:
    with naming_archive("the base"):
        stacking.stack(tree, read, whiteouts=base.manifest is not None)


@contextlib.contextmanager
def opened(base: ImportedBase, workspace: Workspace) -> Iterator[tuple[Tree, list[Layer]]]:
    """The tree of a base whose layers are in the store."""
    total = sum(item.size for item in base.layers)
    with Spool(workspace.home.claim()) as spool:
        with workspace.reporter.progress("Reading the base", total) as advance:

            def read(item: Input) -> Layer:
                with naming_archive(item.name):
                    layer = read_layer(base, workspace.store.path(item.sha256), spool)
                advance(item.size)
                return layer

            every = for_each(read, base.layers, min(cores(), _MOST_THREADS))
        tree = Tree()
        stack(tree, base, every)
        yield tree, every


def has_file(tree: Tree, *paths: str) -> bool:
    """Whether one of the paths leads to a file."""
    for path in paths:
        with contextlib.suppress(TwinbenchError):  # a loop of symlinks
            if (node := tree.get(path)) and node.kind is Kind.FILE:
                return True
    return False


def text(tree: Tree, path: str) -> str:
    return tree.read(path).decode(errors="replace") if has_file(tree, path) else ""


def os_release(tree: Tree) -> dict[str, str]:
    stated = text(tree, "etc/os-release") or text(tree, "usr/lib/os-release")
    return {key: value.strip("\"'\r ") for key, value in re.findall(r"(?m)^(\w+)=(.*)", stated)}


def distro(tree: Tree) -> str:
    """Whose packages fit on top. Empty if the base is another system, or has no database."""
    name = os_release(tree).get("ID", "alpine" if has_file(tree, "etc/alpine-release") else "")
    databases = {"alpine": database.INSTALLED, "debian": _DPKG_STATUS, "ubuntu": _DPKG_STATUS}
    return name if name in databases and has_file(tree, databases[name]) else ""


def apk_records(tree: Tree) -> list[index.Record]:
    listed = text(tree, database.INSTALLED) or text(tree, f"usr/{database.INSTALLED}")
    with naming_archive("the base's apk database"):
        return index.parse(listed, installed=True)


def dpkg_records(tree: Tree) -> list[dict[str, str]]:
    """The one-line fields of each installed package. Distroless images have a file for each."""
    paths = [_DPKG_STATUS, *sorted(p for p in tree.nodes if p.startswith(f"{_DPKG_STATUS}.d/"))]
    stanzas = (stanza for path in paths for stanza in text(tree, path).split("\n\n"))
    records = (dict(re.findall(r"(?m)^([\w-]+): *(.*)", stanza)) for stanza in stanzas)
    return [
        record
        for record in records
        if {"Package", "Version"} <= record.keys()
        and not record.get("Status", "").endswith(("not-installed", "config-files"))
    ]


def installed(tree: Tree) -> dict[str, str]:
    found = {record.name: record.version for record in apk_records(tree)}
    found |= {record["Package"]: record["Version"] for record in dpkg_records(tree)}
    return dict(sorted(found.items()))


def architecture(tree: Tree) -> str:
    """That of the base's shell. Empty if it has none, or one that is not an ELF program."""
    shell = tree.get("bin/sh") if has_file(tree, "bin/sh") else None
    start = next(shell.chunks(), b"") if shell else b""
    if not start.startswith(b"\x7fELF") or len(start) < 20:
        return ""
    machine = int.from_bytes(start[18:20], "big" if start[5] == 2 else "little")
    return _ELF_MACHINES.get(machine, "another architecture")
