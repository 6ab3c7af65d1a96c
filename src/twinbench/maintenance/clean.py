"""Removing what twinbench made. Even in its own home, it removes only names that it knows."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from twinbench import backends
from twinbench.core import files, limits
from twinbench.maintenance import named, unused_records
from twinbench.sources import stored_work
from twinbench.store import unfinished
from twinbench.store.workspace import Workspace


class Unused(NamedTuple):
    sizes: dict[str, int]  # the bytes on disk of each thing, under its description for the user
    kept: int  # the number of images that are still named


def rebuildable(workspace: Workspace) -> list[Path]:
    images = files.matching(workspace.home.images, r"[0-9a-f]{64}((-[0-9a-f]{32})?\.stamp|\.tar)")
    return images + [path for kind in backends.every() for path in kind.rebuildable(workspace)]


def irreplaceable(workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the paths, under a description of each group for the user."""
    found: dict[str, list[Path]] = {}
    for kind in backends.residents():
        found |= kind.irreplaceable(workspace)
    if inputs := files.matching(workspace.home.store, r"[0-9a-f]{64}"):
        size = limits.show(sum(path.stat().st_size for path in inputs))
        receipts = files.matching(workspace.store.receipts, r"[0-9a-f]{64}")
        origins = [stored_work.origin_path(path.name, workspace.home) for path in inputs]
        paths = [*inputs, *receipts, *filter(Path.exists, origins)]
        found[f"{len(inputs)} stored inputs ({size}) in {workspace.home.store}"] = paths
    return found


def clean(workspace: Workspace, *, everything: bool) -> list[str]:
    """Returns what was removed."""
    if not workspace.home.root.exists():
        return []
    with workspace.home.alone():
        precious = irreplaceable(workspace) if everything else {}
        if precious:
            listed = "".join(f"\n    {name}" for name in precious)
            workspace.confirm(f"Mirrors may no longer have these:{listed}\nRemove them?")
        removed = [name for kind in backends.residents() for name in kind.uninstall(workspace)]
        doomed = rebuildable(workspace) + unfinished.kept(workspace.home)
        _remove(itertools.chain(doomed, *precious.values()), workspace)
        return [*removed, *(str(path) for path in doomed if path.suffix != ".stamp"), *precious]


def clean_unused(folder: Path, workspace: Workspace, *, dry: bool) -> Unused:
    """Removes the images that nothing below `folder` names, every backend's copies of them, and
    what the home keeps for runs that are gone."""
    if not workspace.home.root.exists():
        return Unused({}, 0)
    with contextlib.nullcontext() if dry else workspace.home.alone():
        in_use = named.below(folder, workspace)
        by_image: dict[str, list[Path]] = {}
        for path in rebuildable(workspace):
            if image := re.match(r"[0-9a-f]{64}", path.name):
                by_image.setdefault(image[0], []).append(path)
        sizes: dict[str, int] = {}
        for kind in backends.residents():
            folders = kind.imported(workspace, in_use.images)
            found = {name: _size_on_disk([folders[name]]) for name in folders}
            removed = found if dry or not found else kind.uninstall(workspace, in_use.images)
            sizes |= {name: found.get(name, 0) for name in removed}
        unused = [image for image in by_image if image not in in_use.images]
        doomed = {f"the image sha256:{image}": by_image[image] for image in unused}
        doomed |= unused_records.find(in_use, workspace)
        sizes |= {name: _size_on_disk(paths) for name, paths in doomed.items()}
        if not dry:
            _remove(itertools.chain(*doomed.values()), workspace)
        return Unused(sizes, len(by_image) - len(unused))


def _remove(paths: Iterable[Path], workspace: Workspace) -> None:
    for number, path in enumerate(paths):
        if path.is_relative_to(workspace.home.root):
            # Renamed first, so that a kill never leaves half a tree under its real name.
            path = path.rename(workspace.home.scratches / f"{number:012x}")
        files.remove_tree(path)


def _size_on_disk(tops: list[Path]) -> int:
    """The holes in a sparse disk do not count, and a file with several names counts once."""
    paths = [str(top) for top in tops]
    for top in (top for top in tops if not top.is_symlink()):
        for folder, subfolders, names in os.walk(top):
            paths += [os.path.join(folder, name) for name in (*subfolders, *names)]
    sizes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            blocks: int | None = getattr(status, "st_blocks", None)  # Windows has none
            sizes[status.st_ino or path] = status.st_size if blocks is None else 512 * blocks
    return sum(sizes.values())
