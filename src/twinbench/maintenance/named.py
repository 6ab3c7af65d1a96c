"""Finding what the locks and runs below a folder name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.results import run as runs_on_disk
from twinbench.sources.folder import recognise
from twinbench.store.workspace import Workspace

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
        is_lock = name.endswith("lock.json") or recognise.is_lock(recognise.head(name))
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
