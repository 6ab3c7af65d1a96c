"""The `clean` command: removes what twinbench made.

`clean` removes all that can be made again, and `clean_unused` only what no lock or run refers to.
Even in twinbench's own home, only files whose names match a known pattern are removed, because the
user may have set TWINBENCH_HOME to a folder that holds other things.
"""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

import msgspec

from twinbench import backends
from twinbench.core import files, limits
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError
from twinbench.fleet.protocol import RUN_ID
from twinbench.results import run as runs_on_disk
from twinbench.store import store
from twinbench.store.workspace import Workspace
from twinbench.work import build_cache, copies, own_output

# Finds a lock's image. Locks are searched as text and not parsed, so that one which is damaged,
# half merged or from a newer twinbench still protects its image.
_IMAGE = re.compile(r'"image"\s*:\s*\{([^{}]*)')
_HASH = re.compile(r"[0-9a-f]{64}")
_NEVER_SEARCHED = {".git", "node_modules"}
# How deep to search below a link to a folder. This is enough for a `results` folder that is a link
# to another disk, without searching all of that disk.
_LEVELS_BELOW_A_LINK = 2


class Unused(NamedTuple):
    """What `clean_unused` removed, or would remove in a dry run."""

    sizes: dict[str, int]  # the bytes on disk of each thing, under its description for the user
    kept: int  # the number of images that a lock or a run still refers to


class _References(NamedTuple):
    """What the locks and runs below a folder refer to."""

    images: set[str]  # the hashes of the images. A run refers to one through its own lock
    hashes: set[str]  # every hash in those files, such as that of a copy of work
    runs: set[str]  # the names of the runs' folders


class _RosterMember(msgspec.Struct):
    run: str


class _RosterOutline(msgspec.Struct):
    """The fields that the rosters of every twinbench version have."""

    results: str
    members: list[_RosterMember]


def clean(workspace: Workspace, *, everything: bool) -> list[str]:
    """Removes everything that can be made again, and returns a description of each thing.

    With `everything`, it also removes the `irreplaceable` files, after asking the user.
    """
    if not workspace.home.root.exists():
        return []
    with workspace.home.alone():
        precious = irreplaceable(workspace) if everything else {}
        if precious:
            listed = "".join(f"\n    {name}" for name in precious)
            workspace.confirm(f"Mirrors may no longer have these:{listed}\nRemove them?")
        removed = [name for kind in backends.residents() for name in kind.uninstall(workspace)]
        doomed = rebuildable(workspace) + store.partial_downloads(workspace.home)
        builds = kept_builds(workspace)
        _remove(itertools.chain(doomed, *builds.values(), *precious.values()), workspace)
        shown = (str(path) for path in doomed if path.suffix != ".stamp")
        return [*removed, *shown, *builds, *precious]


def clean_unused(folder: Path, workspace: Workspace, *, dry: bool) -> Unused:
    """Removes what no lock or run below `folder` refers to.

    That covers images, every backend's copies of them, and the rosters, jobs, copies of work and
    builds of runs that no longer exist.
    """
    if not workspace.home.root.exists():
        return Unused({}, 0)
    with contextlib.nullcontext() if dry else workspace.home.alone():
        in_use = _references_below(folder, workspace)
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
        doomed |= kept_builds(workspace, unless_used_by=in_use.runs)
        # A build looks like a copy of work, and has been dealt with above.
        in_use.hashes.update(b.archive for b in build_cache.records(workspace.home).values() if b)
        doomed |= _unused_records(in_use, workspace)
        sizes |= {name: _size_on_disk(paths) for name, paths in doomed.items()}
        if not dry:
            _remove(itertools.chain(*doomed.values()), workspace)
        return Unused(sizes, len(by_image) - len(unused))


def rebuildable(workspace: Workspace) -> list[Path]:
    """Returns the images, and what the backends have made from them."""
    images = files.matching(workspace.home.images, r"[0-9a-f]{64}((-[0-9a-f]{32})?\.stamp|\.tar)")
    return images + [path for kind in backends.every() for path in kind.rebuildable(workspace)]


def kept_builds(
    workspace: Workspace, unless_used_by: Set[str] = frozenset()
) -> dict[str, list[Path]]:
    """Returns the files of each kept build, under its description, unless such a run used it."""
    home, records = workspace.home, build_cache.records(workspace.home)
    needed = {kept.archive for kept in records.values() if kept and kept.runs & unless_used_by}
    found: dict[str, list[Path]] = {}
    for path, kept in records.items():
        if not kept:
            found[str(path)] = [path]
        elif kept.archive not in needed:
            stored = home.store / kept.archive, copies.origin_path(kept.archive, home)
            name = f"the build sha256:{kept.archive}"
            found.setdefault(name, list(filter(Path.exists, stored))).append(path)
    return found


def irreplaceable(workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the files that a mirror may no longer have, grouped by a description."""
    found: dict[str, list[Path]] = {}
    for kind in backends.residents():
        found |= kind.irreplaceable(workspace)
    if inputs := files.matching(workspace.home.store, r"[0-9a-f]{64}"):
        size = limits.show(sum(path.stat().st_size for path in inputs))
        receipts = files.matching(workspace.store.receipts, r"[0-9a-f]{64}")
        origins = [copies.origin_path(path.name, workspace.home) for path in inputs]
        paths = [*inputs, *receipts, *filter(Path.exists, origins)]
        found[f"{counted(len(inputs), 'stored input')} ({size}) in {workspace.home.store}"] = paths
    return found


def _remove(paths: Iterable[Path], workspace: Workspace) -> None:
    for number, path in enumerate(dict.fromkeys(paths)):
        if path.is_relative_to(workspace.home.root):
            # Renamed first, so that a kill never leaves half a tree under its real name.
            path = path.rename(workspace.home.scratches / f"{number:012x}")
        files.remove_tree(path)


def _size_on_disk(tops: list[Path]) -> int:
    """Returns the bytes that these trees occupy, without sparse holes or repeated hard links."""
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


def _references_below(folder: Path, workspace: Workspace) -> _References:
    """Searches every lock and run below `folder`."""
    found = _References(set(), set(), set())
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
        found.images.update(_hashes_in(" ".join(_IMAGE.findall(text))))
        found.hashes.update(_hashes_in(text))
        if path.name == runs_on_disk.PLAN:
            found.runs.add(path.parent.name)
    return found


def _hashes_in(text: str) -> list[str]:
    return _HASH.findall(text)


def _json_files(top: str, levels: int | None, workspace: Workspace) -> Iterator[str]:
    """Yields the path of every JSON file below `top`, outside twinbench's home.

    `levels` limits the depth once a link has been followed. It is None before that.
    """

    def report(error: OSError) -> None:
        workspace.reporter.note(f"Not searched: {error.filename}: {error.strerror}")

    home = os.path.realpath(workspace.home.root)
    for folder, subfolders, names in os.walk(os.path.realpath(top), onerror=report):
        paths = (os.path.join(folder, name) for name in names if name.lower().endswith(".json"))
        yield from filter(os.path.isfile, paths)
        inner = {name: os.path.join(folder, name) for name in subfolders}
        subfolders[:] = [n for n in inner if n not in _NEVER_SEARCHED and inner[n] != home]
        if levels is None:
            for link in filter(os.path.islink, map(inner.__getitem__, subfolders)):
                yield from _json_files(link, _LEVELS_BELOW_A_LINK, workspace)
        elif len(Path(folder).relative_to(os.path.realpath(top)).parts) >= levels:
            subfolders.clear()


def _unused_records(in_use: _References, workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the rosters, jobs and copies of work that no run needs, grouped by description."""
    root, runs = workspace.home.root, set(in_use.runs)
    unused: dict[str, list[Path]] = {}
    kept: list[Path] = []  # files that may name a copy of work
    for path in files.matching(root / "rosters", rf"{RUN_ID}\.json"):
        if own_runs := _runs_if_needed(path, in_use):
            runs |= own_runs
            kept.append(path)
        else:
            both = path, path.with_suffix(".lock")
            unused[f"the list of hosts for the run {path.stem}"] = list(filter(Path.exists, both))
    for job in files.matching(root / "jobs", RUN_ID):
        # A controller removes the job when it has collected the samples.
        has_samples = any(p.stat().st_size for p in job.glob(f"results/{job.name}/samples.jsonl"))
        if has_samples:
            workspace.reporter.note(f"Kept, since its samples may not have been collected: {job}")
        if has_samples or job.name in runs:
            kept += [*job.glob("*.json"), *job.glob("results/*/*.json")]
        else:
            unused[f"this host's files for the --hosts run {job.name}"] = [job]
    texts = (path.read_text("latin-1") for path in kept)
    return unused | _unused_work(in_use.hashes.union(*map(_hashes_in, texts)), workspace)


def _runs_if_needed(path: Path, in_use: _References) -> set[str]:
    """Returns a roster's run ids if it is still needed, and otherwise an empty set.

    It is needed if one of its runs is still where it was written, or is among those `in_use`. A
    roster that cannot be read is kept.
    """
    try:
        roster = msgspec.json.decode(
            files.read_capped(path, limits.JSON_BYTES), type=_RosterOutline
        )
    except msgspec.MsgspecError:
        return {path.stem}
    runs = {member.run for member in roster.members}
    is_needed = runs & in_use.runs or any(Path(roster.results, run).exists() for run in runs)
    return runs if is_needed else set()


def _unused_work(hashes: set[str], workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the stored copies of work that no run refers to, grouped by description.

    Unlike an image, such a copy cannot be made again. So besides `hashes`, the folders in which the
    copy was used are searched too.
    """

    @functools.cache
    def hashes_below(folder: str) -> set[str]:
        return _references_below(Path(folder), workspace).hashes if Path(folder).is_dir() else set()

    unused = {}
    for path in copies.stored_copies(workspace.home):
        elsewhere = map(hashes_below, copies.load_origin(path.name, workspace.home).used_in)
        if not any(path.name in found for found in itertools.chain([hashes], elsewhere)):
            both = path, copies.origin_path(path.name, workspace.home)
            unused[f"the copy of work sha256:{path.name}"] = list(filter(Path.exists, both))
    return unused
