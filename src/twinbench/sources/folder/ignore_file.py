"""`.twinbenchignore`, in which the user changes what is left out. Its syntax is .gitignore's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError

NAME = ".twinbenchignore"


class IgnoreFile:
    def __init__(self, folder: Path) -> None:
        import pathspec  # slow to import, and most folders have no such file

        self.folder = folder
        path = folder / NAME
        self._start = len(str(path)) - len(NAME)
        self._patterns = pathspec.GitIgnoreSpec([])
        for number, line in enumerate(files.read_text(path, limits.YAML_BYTES).splitlines(), 1):
            pattern = re.sub(r"^\s*(!?)(\.(?=/))?", r"\1", line)
            try:
                if re.match(
                    r"(?!#).*\\([\w.*]|$)", pattern
                ):  # Windows' separator, and not an escape
                    raise ValueError
                self._patterns += pathspec.GitIgnoreSpec.from_lines([pattern])
            except (ValueError, re.error):
                raise TwinbenchError(
                    f"{path}:{number}: '{line.strip()}' is not a pattern",
                    "Write it as for .gitignore, with '/' between folders, such as data/*.tmp.",
                ) from None

    def leaves_out(self, path: str, *, is_folder: bool) -> bool | None:
        """`path` starts with this file's folder. None means that no pattern fits."""
        inner = path[self._start :] + ("/" if is_folder else "")
        return self._patterns.check_file(inner).include

    def asks_for(self, path: str, *, is_folder: bool) -> bool:
        """Whether a `!` line takes this very path, and not just everything beside it."""
        inner, end = path[self._start :], "/" if is_folder else ""
        beside = os.path.join(os.path.dirname(inner), "\0")
        own, other = (self._patterns.check_file(name + end) for name in (inner, beside))
        return own.include is False and own.index != other.index


def down_to(folder: Path, root: Path) -> list[IgnoreFile]:
    """Those from `root` down to the parent of `folder`."""
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(root)]
    return [IgnoreFile(parent) for parent in above if files.is_file(parent / NAME)]


def leaves_out(ignore_files: Sequence[IgnoreFile], path: str, *, is_folder: bool) -> bool | None:
    """The deepest file with a fitting pattern decides."""
    for one in reversed(ignore_files):
        if (answer := one.leaves_out(path, is_folder=is_folder)) is not None:
            return answer
    return None
