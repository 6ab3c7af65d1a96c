"""The composer: from a lock's inputs to the image's tar.

All archives are unpacked in parallel. Their entries are then added to one tree in a fixed order:
the base, the packages, Go, Go's modules, and the lock's files.

What a released composer yields for a given lock is frozen, down to the byte. A change to that needs
a new composer number.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from twinbench.core import compression, files
from twinbench.core.errors import naming_archive
from twinbench.core.parallel import cores, for_each
from twinbench.core.tar import Kind
from twinbench.image.cache import ImageCache
from twinbench.image.rules import finishing
from twinbench.image.tree import Node, Spool, Tree, clean_path, from_bytes
from twinbench.model.lock import File, ImageDigest, Input, Lock
from twinbench.sources.catalog import DISTROS
from twinbench.sources.debian import deb
from twinbench.sources.distro import Distro
from twinbench.sources.fetcher import InputFetcher
from twinbench.sources.go import modules, toolchain
from twinbench.sources.imported import contents, documents, guest_needs
from twinbench.store.workspace import Workspace

# The most threads that unpack archives. More would be faster on a large machine, but each holds an
# xz dictionary, usually of 8 MB. Chosen by judgement, not measured.
_MOST_THREADS = 6

_Read = Callable[[Path, Spool], Any]


class Composed(NamedTuple):
    """The result of `compose`. `skipped_scripts` names each package's install scripts, which never
    run.
    """

    image: ImageDigest
    tar: Path  # a scratch file
    skipped_scripts: dict[str, tuple[str, ...]]


def compose(lock: Lock, workspace: Workspace) -> Composed:
    """Downloads the inputs that are missing, and writes the lock's image to a scratch file.

    The caller compares the result with the lock's hash, and moves the file into the cache.
    """
    system = _distro_of(lock)
    layers = dict(enumerate(_base_archives(lock)))
    jobs: dict[object, tuple[Input, _Read]] = {
        number: (item, partial(_read_base_archive, lock)) for number, item in layers.items()
    }
    if lock.go and (go := lock.manifest.go):
        jobs["go"] = lock.go, lambda path, spool: toolchain.unpack(path, go.version, spool)
    if system:
        jobs |= {item: (item.input, partial(system.unpack, item)) for item in lock.packages}
    jobs |= {item: (item.input, partial(modules.unpack, item)) for item in lock.go_modules}
    jobs |= {item: (item.input, partial(_read_file, item)) for item in lock.files if item.input}

    with Spool(workspace.home.claim()) as spool:
        read = _read_all(jobs, InputFetcher(lock, workspace), spool, workspace)
        packages = {item.name: read.pop(item) for item in lock.packages}
        skipped = {name: packages[name].skipped_scripts for name in sorted(packages)}
        tree = Tree()
        _add_base(tree, lock, [read.pop(number) for number in layers])
        if system:
            system.install(tree, lock, packages)
        if lock.composer >= 2:
            tree.owners.clear()  # a later file wins even if only its mode differs
        tree.overlay(read.pop("go", {}))
        for module in sorted(lock.go_modules, key=lambda item: item.input.path):
            tree.overlay({clean_path(path): node for path, node in read.pop(module).items()})
        _add_files(tree, lock, {file: read[file] for file in lock.files if file.input})
        if lock.composer >= 2:
            finishing.finish(tree, lock)
        # Newer WSL mounts its own perf over /usr/bin/perf; this second name still reaches ours.
        if (perf := tree.get("usr/bin/perf")) and perf.kind is Kind.FILE:
            tree.overlay({"opt/twinbench/bin/perf": perf})
        image, tar = ImageCache(workspace.home, workspace.reporter).write(tree.nodes)
    return Composed(image, tar, {name: scripts for name, scripts in skipped.items() if scripts})


def _read_all(
    jobs: dict[object, tuple[Input, _Read]],
    fetcher: InputFetcher,
    spool: Spool,
    workspace: Workspace,
) -> dict[object, Any]:
    """Runs each job's reader on its input as soon as that is downloaded, and returns the results.

    The largest go first, so that no thread is left alone with a big archive at the end.
    """
    order = sorted(jobs, key=lambda key: -jobs[key][0].size)
    total = sum(item.size for item, _ in jobs.values())
    with workspace.reporter.progress("Unpacking the inputs", total) as advance:

        def work(key: object) -> Any:
            item, read = jobs[key]
            path = fetcher.wait(item)
            with naming_archive(item.name):
                result = read(path, spool)
            advance(item.size)
            return result

        results = for_each(work, order, min(cores(), _MOST_THREADS))
        fetcher.finish()
    return dict(zip(order, results, strict=True))


def _base_archives(lock: Lock) -> list[Input]:
    """Returns the inputs of the lock's base, with the lowest layer first."""
    if lock.imported:
        return lock.imported.inputs()
    return [lock.base] if lock.base else []


def _read_base_archive(lock: Lock, path: Path, spool: Spool) -> Any:
    """Reads one input of the base from the store. Several threads call this at once.

    The result is a layer, the entries of an archive, or the bytes of an OCI manifest or config.
    """
    base = lock.imported
    if not base:
        return spool.gzipped(path)
    if any(path.name == layer.sha256 for layer in base.layers):
        return contents.read_layer(base, path, spool)
    if base.busybox and path.name == base.busybox.input.sha256:
        return deb.unpack(path, spool).entries
    return files.read_capped(path, documents.MOST_BYTES)


def _add_base(tree: Tree, lock: Lock, parts: list[Any]) -> None:
    """Fills the empty tree. `parts` holds the result of `_read_base_archive` for each input."""
    base = lock.imported
    if not base:
        for entries in parts:
            tree.overlay(entries)
        return
    by_input = dict(zip(_base_archives(lock), parts, strict=True))
    contents.stack(tree, base, parts[: len(base.layers)])
    if base.busybox:
        guest_needs.add_busybox(tree, by_input[base.busybox.input])
    guest_needs.add_basics(tree, lock)
    if base.manifest and base.config:
        documents.check_parts(by_input[base.manifest], [base.config, *base.layers])
        config = documents.decode(by_input[base.config], documents.Config, "the base")
        guest_needs.add_variables(tree, config.config or documents.Settings(), lock)


def _distro_of(lock: Lock) -> Distro | None:
    """Returns the distro that installs the lock's packages, or None for an imported base with
    none.
    """
    return None if lock.imported and not lock.packages else DISTROS[lock.distro]


def _read_file(file: File, path: Path, spool: Spool) -> Node:
    """Reads a file that the lock pins by hash. Several threads call this at once."""
    with path.open("rb") as stream:
        return spool.file(compression.stored(stream, path.stat().st_size), file.mode)


def _add_files(tree: Tree, lock: Lock, stored: Mapping[File, Node]) -> None:
    """Adds the lock's files. The user's files replace those that twinbench ships.

    `stored` holds the result of `_read_file` for each file that is not embedded in the lock.
    """
    for own in (False, True):
        tree.overlay(
            {
                clean_path(file.image_path.removeprefix("/")): stored.get(file)
                or _embedded_node(file)
                for file in lock.files
                if file.own == own
            }
        )


def _embedded_node(file: File) -> Node:
    if file.link:
        return Node(Kind.SYMLINK, 0o777, link=file.link_target)
    if file.folder:
        return Node(Kind.FOLDER, file.mode)
    return from_bytes((file.text or "").encode(), file.mode)
