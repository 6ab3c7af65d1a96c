"""What is left out of a copy of a commit or a working tree.

The ignore files are those in the checkout. So every commit has the same rules, and the user can
leave a file out of a commit that is already made.
"""

import os
import posixpath
from pathlib import Path

from twinbench.core import files
from twinbench.core.home import Home
from twinbench.sources.folder import ignore_file, walk
from twinbench.sources.folder.ignore_file import IgnoreFile
from twinbench.sources.folder.walk import LeftOut, Reason
from twinbench.sources.git.program import host_name


class Sieve:
    def __init__(self, top: Path, home: Home) -> None:
        self.left_out: dict[LeftOut, None] = {}  # a set that keeps its order
        self._start = os.path.join(top, "")
        self._home = os.path.realpath(home.root)
        self._ignore_files: dict[str, list[IgnoreFile]] = {}
        self._answers: dict[tuple[str, bool, bool], bool] = {}

    def path(self, name: str) -> str:
        return self._start + host_name(name)

    def takes(self, name: str, *, is_folder: bool = False, is_tracked: bool = True) -> bool:
        """Only among untracked files are caches and twinbench's own files looked for."""
        parts = name.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        is_reached = all(self._takes(folder, True, is_tracked) for folder in above)
        return is_reached and self._takes(name, is_folder, is_tracked)

    def _takes(self, name: str, is_folder: bool, is_tracked: bool) -> bool:
        key = name, is_folder, is_tracked
        if key not in self._answers:
            reason = self._reason(*key)
            self._answers[key] = reason is None
            if reason:
                self.left_out[LeftOut(f"{name}/" if is_folder else name, reason)] = None
        return self._answers[key]

    def _reason(self, name: str, is_folder: bool, is_tracked: bool) -> Reason | None:
        folder, last = posixpath.split(name)
        path = self.path(name)
        ignored = ignore_file.leaves_out(self._down_to(folder), path, is_folder=is_folder)
        if ignored is not None:
            return Reason.IGNORED if ignored else None
        if is_tracked:
            return Reason.TWINBENCH if last == ignore_file.NAME else None
        entry = walk.entry_at(path, name)
        return walk.usual_reason(entry, self._home) if entry else Reason.SPECIAL

    def _down_to(self, folder: str) -> list[IgnoreFile]:
        if folder not in self._ignore_files:
            above = self._down_to(posixpath.dirname(folder)) if folder else []
            path = Path(self.path(folder))
            own = [IgnoreFile(path)] if files.is_file(path / ignore_file.NAME) else []
            self._ignore_files[folder] = above + own
        return self._ignore_files[folder]
