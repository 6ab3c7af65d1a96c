"""What the composer needs from a lock's base: its archives, their entries and its distro."""

from pathlib import Path
from typing import Any

from twinbench.core import files
from twinbench.image.entries import Spool
from twinbench.image.tree import Tree
from twinbench.model.lock import Input, Lock
from twinbench.sources.catalog import DISTROS
from twinbench.sources.debian import deb
from twinbench.sources.distro import Distro
from twinbench.sources.imported import contents, documents, guest_needs


def archives(lock: Lock) -> list[Input]:
    """The lowest layer comes first."""
    if lock.imported:
        return lock.imported.inputs()
    return [lock.base] if lock.base else []


def read(lock: Lock, path: Path, spool: Spool) -> Any:
    """Reads one archive from the store. Several threads call this at once."""
    base = lock.imported
    if not base:
        return spool.gzipped(path)
    if any(path.name == layer.sha256 for layer in base.layers):
        return contents.read_layer(base, path, spool)
    if base.busybox and path.name == base.busybox.input.sha256:
        return deb.unpack(path, spool).entries
    return files.read_capped(path, documents.MOST_BYTES)


def lay(tree: Tree, lock: Lock, parts: list[Any]) -> None:
    """Fills the empty tree with what `read` gave for each of the archives."""
    base = lock.imported
    if not base:
        for entries in parts:
            tree.overlay(entries)
        return
    by_input = dict(zip(archives(lock), parts, strict=True))
    contents.stack(tree, base, parts[: len(base.layers)])
    if base.busybox:
        guest_needs.add_busybox(tree, by_input[base.busybox.input])
    guest_needs.add_basics(tree, lock)
    if base.manifest and base.config:
        documents.check_parts(by_input[base.manifest], [base.config, *base.layers])
        config = documents.decode(by_input[base.config], documents.Config, "the base")
        guest_needs.add_variables(tree, config.config or documents.Settings(), lock)


def distro(lock: Lock) -> Distro | None:
    """What reads and installs the lock's packages. An imported base with none stays as it is."""
    return None if lock.imported and not lock.packages else DISTROS[lock.distro]
