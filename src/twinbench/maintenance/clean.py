"""Removing what twinbench made. Even in its own home, it removes only names that it knows."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from twinbench import backends
from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.fleet.protocol import RUN_ID
from twinbench.results import run as runs_on_disk
from twinbench.store import store
from twinbench.store.workspace import Workspace
from twinbench.work import copies, own_output

# --------------------------------------------------------------------------------------------------
# Finding what the locks and runs below a folder name.


# Searched for and not parsed, so that a damaged, half merged or newer lock keeps its image too.
_IMAGE = re.compile(r'"image"\s*:\s*\{([^{}]*)')
_HASH = re.compile(r"[0-9a-f]{64}")
_NEVER_SEARCHED = {".git", "node_modules"}
_LEVELS_BELOW_A_LINK = 2  # enough for a `results` folder that is a link to another disk


class Named(NamedTuple):
    images: set[str]  # their hashes; every run holds a lock
    hashes: set[str]  # of anything at all, such as a copy of work
    runs: set[str]  # the names of their folders


def below(folder: Path, workspace: Workspace) -> Named:
    found = Named(set(), set(), set())
    for name in _json_files(str(folder), None, workspace):
        path = Path(name)
        is_lock = name.endswith("lock.json") or own_output.is_lock(own_output.head(name))
        if not (is_lock or runs_on_disk.is_run_file(path.name)):
            continue
        try:
            text = files.read_text(path, limits.JSON_BYTES)
        except TwinbenchError as error:
            workspace.reporter.note(f"Not searched: {error.message}")
            continue
        found.images.update(hashes_in(" ".join(_IMAGE.findall(text))))
        found.hashes.update(hashes_in(text))
        if path.name == runs_on_disk.PLAN:
            found.runs.add(path.parent.name)
    return found


def hashes_in(text: str) -> list[str]:
    return _HASH.findall(text)


def _json_files(top: str, levels: int | None, workspace: Workspace) -> Iterator[str]:
    """`levels` is how deep to go below a link, or None if no link was followed."""

    def tell(error: OSError) -> None:
        workspace.reporter.note(f"Not searched: {error.filename}: {error.strerror}")

    home = os.path.realpath(workspace.home.root)
    for folder, subfolders, names in os.walk(os.path.realpath(top), onerror=tell):
        paths = (os.path.join(folder, name) for name in names if name.lower().endswith(".json"))
        yield from filter(os.path.isfile, paths)
        inner = {name: os.path.join(folder, name) for name in subfolders}
        subfolders[:] = [n for n in inner if n not in _NEVER_SEARCHED and inner[n] != home]
        if levels is None:
            for link in filter(os.path.islink, map(inner.__getitem__, subfolders)):
                yield from _json_files(link, _LEVELS_BELOW_A_LINK, workspace)
        elif len(Path(folder).relative_to(os.path.realpath(top)).parts) >= levels:
            subfolders.clear()


# --------------------------------------------------------------------------------------------------
# The rosters, jobs and copies of work that the home keeps for runs which are gone.


class _Member(msgspec.Struct):
    run: str


class _Roster(msgspec.Struct):
    """Only what the rosters of every version have."""

    results: str
    members: list[_Member]


def find(in_use: Named, workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the paths of each, under its description for the user."""
    root, runs = workspace.home.root, set(in_use.runs)
    unused: dict[str, list[Path]] = {}
    kept: list[Path] = []  # files that may name a copy of work
    for path in files.matching(root / "rosters", rf"{RUN_ID}\.json"):
        if own_runs := _runs_if_needed(path, in_use):
            runs |= own_runs
            kept.append(path)
        else:
            both = path, path.with_suffix(".lock")
            unused[f"the roster {path.stem}"] = list(filter(Path.exists, both))
    for job in files.matching(root / "jobs", RUN_ID):
        # A controller removes the job when it has collected the samples.
        has_samples = any(p.stat().st_size for p in job.glob(f"results/{job.name}/samples.jsonl"))
        if has_samples:
            workspace.reporter.note(f"Kept, since its samples may not have been collected: {job}")
        if has_samples or job.name in runs:
            kept += [*job.glob("*.json"), *job.glob("results/*/*.json")]
        else:
            unused[f"the job {job.name}"] = [job]
    texts = (path.read_text("latin-1") for path in kept)
    return unused | _work(in_use.hashes.union(*map(hashes_in, texts)), workspace)


def _runs_if_needed(path: Path, in_use: Named) -> set[str]:
    """A roster is needed while one of its runs is where it was written, or was moved to here."""
    try:
        roster = msgspec.json.decode(files.read_capped(path, limits.JSON_BYTES), type=_Roster)
    except msgspec.MsgspecError:
        return {path.stem}
    runs = {member.run for member in roster.members}
    is_needed = runs & in_use.runs or any(Path(roster.results, run).exists() for run in runs)
    return runs if is_needed else set()


def _work(hashes: set[str], workspace: Workspace) -> dict[str, list[Path]]:
    """Unlike an image, a copy cannot be made again. So the runs where it was made count too."""

    @functools.cache
    def named_below(folder: str) -> set[str]:
        return below(Path(folder), workspace).hashes if Path(folder).is_dir() else set()

    unused = {}
    for path in copies.stored(workspace.home):
        elsewhere = map(named_below, copies.origin(path.name, workspace.home).used_in)
        if not any(path.name in found for found in itertools.chain([hashes], elsewhere)):
            both = path, copies.origin_path(path.name, workspace.home)
            unused[f"the copy of work sha256:{path.name}"] = list(filter(Path.exists, both))
    return unused


# --------------------------------------------------------------------------------------------------
# Removing what twinbench made. Even in its own home, it removes only names that it knows.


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
        origins = [copies.origin_path(path.name, workspace.home) for path in inputs]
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
        doomed = rebuildable(workspace) + store.kept(workspace.home)
        _remove(itertools.chain(doomed, *precious.values()), workspace)
        return [*removed, *(str(path) for path in doomed if path.suffix != ".stamp"), *precious]


def clean_unused(folder: Path, workspace: Workspace, *, dry: bool) -> Unused:
    """Removes the images that nothing below `folder` names, every backend's copies of them, and
    what the home keeps for runs that are gone."""
    if not workspace.home.root.exists():
        return Unused({}, 0)
    with contextlib.nullcontext() if dry else workspace.home.alone():
        in_use = below(folder, workspace)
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
        doomed |= find(in_use, workspace)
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
