"""From a lock's inputs to its tar.

What a released composer yields for a given lock is frozen, down to the byte. A change to that
needs a new composer number.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from twinbench.building import base_layers, laid_files
from twinbench.core.errors import naming_archive
from twinbench.core.parallel import cores, for_each
from twinbench.core.tar import Kind
from twinbench.image.cache import ImageCache
from twinbench.image.entries import Spool, clean_path
from twinbench.image.rules import finishing
from twinbench.image.tree import Tree
from twinbench.model.lock import Image, Input, Lock
from twinbench.sources.fetcher import InputFetcher
from twinbench.sources.go import modules, toolchain
from twinbench.store.workspace import Workspace

_MOST_THREADS = 6  # each holds an xz dictionary, usually of 8 MB

Read = Callable[[Path, Spool], Any]


class Composed(NamedTuple):
    image: Image
    tar: Path  # a scratch file
    skipped_scripts: dict[str, tuple[str, ...]]


def compose(lock: Lock, workspace: Workspace) -> Composed:
    system = base_layers.distro(lock)
    layers = dict(enumerate(base_layers.archives(lock)))
    jobs: dict[object, tuple[Input, Read]] = {
        number: (item, partial(base_layers.read, lock)) for number, item in layers.items()
    }
    if lock.go and (go := lock.manifest.go):
        jobs["go"] = lock.go, lambda path, spool: toolchain.unpack(path, go.version, spool)
    if system:
        jobs |= {item: (item.input, partial(system.unpack, item)) for item in lock.packages}
    jobs |= {item: (item.input, partial(modules.unpack, item)) for item in lock.go_modules}
    jobs |= {
        item: (item.input, partial(laid_files.read, item)) for item in lock.files if item.input
    }

    with Spool(workspace.home.claim()) as spool:
        read = _read_all(jobs, InputFetcher(lock, workspace), spool, workspace)
        packages = {item.name: read.pop(item) for item in lock.packages}
        skipped = {name: packages[name].skipped_scripts for name in sorted(packages)}
        tree = Tree()
        base_layers.lay(tree, lock, [read.pop(number) for number in layers])
        if system:
            system.install(tree, lock, packages)
        if lock.composer >= 2:
            tree.owners.clear()  # a later file wins even if only its mode differs
        tree.overlay(read.pop("go", {}))
        for module in sorted(lock.go_modules, key=lambda item: item.input.path):
            tree.overlay({clean_path(path): node for path, node in read.pop(module).items()})
        laid_files.lay(tree, lock, {file: read[file] for file in lock.files if file.input})
        if lock.composer >= 2:
            finishing.finish(tree, lock)
        # Newer WSL mounts its own perf over /usr/bin/perf; this second name still reaches ours.
        if (perf := tree.get("usr/bin/perf")) and perf.kind is Kind.FILE:
            tree.overlay({"opt/twinbench/bin/perf": perf})
        image, tar = ImageCache(workspace.home, workspace.reporter).write(tree.nodes)
    return Composed(image, tar, {name: scripts for name, scripts in skipped.items() if scripts})


def _read_all(
    jobs: dict[object, tuple[Input, Read]],
    fetcher: InputFetcher,
    spool: Spool,
    workspace: Workspace,
) -> dict[object, Any]:
    """Largest first, so that no thread is left alone with a big archive at the end."""
    order = sorted(jobs, key=lambda key: -jobs[key][0].size)
    total = sum(item.size for item, _ in jobs.values())
    with workspace.reporter.progress("Unpacking", total) as advance:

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
