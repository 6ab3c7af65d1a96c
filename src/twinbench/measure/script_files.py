"""The shell scripts in a copy of the work that a benchmark runs, so that they can be checked."""

import contextlib
import functools
import posixpath
import re
from pathlib import Path

from twinbench.core import limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.files import is_plain_relative

_MOST_FILES = 20  # each may be sent to the guest a second time, with traps
_SHELL_LINE = re.compile(r"#!\s*\S*/(env\s+)?(ba|da|a)?sh\b")


def named_in(text: str, archive: Path) -> dict[str, str]:
    """The scripts that `text` names, and those that they name in turn, by path.

    The text may change folders, so a file counts wherever its path ends as the name does.
    """
    found: dict[str, str] = {}
    waiting = [text]
    while waiting and len(found) < _MOST_FILES:
        for word in dict.fromkeys(re.findall(r"[\w./+-]+", waiting.pop(0))):
            ending = "/" + posixpath.normpath(word).lstrip("./")
            for member in _candidates(archive).get(posixpath.basename(word), ()):
                path = member.name.removeprefix("./")
                is_new = f"/{path}".endswith(ending) and path not in found
                if is_new and (script := _shell_script(member, archive)):
                    found[path] = script
                    waiting.append(script)
    return found


@functools.lru_cache(maxsize=limits.SIDES)
def _candidates(archive: Path) -> dict[str, list[tar.Member]]:
    """The small files that could be scripts, by their last name."""
    found: dict[str, list[tar.Member]] = {}
    # A build may leave entries that no image could hold. The scripts before them still count.
    with contextlib.suppress(ArchiveError), archive.open("rb") as file:
        for member in tar.scan(file, 0, archive.stat().st_size):
            is_small = member.kind is tar.Kind.FILE and member.size <= limits.SCRIPT_BYTES
            may_run = member.mode & 0o111 or member.name.endswith(".sh")
            if is_small and may_run and is_plain_relative(member.name.removeprefix("./")):
                found.setdefault(posixpath.basename(member.name), []).append(member)
    return found


def _shell_script(member: tar.Member, archive: Path) -> str:
    """Its text, or "" if it is no shell script that can be written back as it is."""
    with archive.open("rb") as file:
        file.seek(member.offset)
        text = file.read(member.size).decode(errors="replace")
    is_script = _SHELL_LINE.match(text) or (member.name.endswith(".sh") and text[:2] != "#!")
    return text if is_script and not re.search("[\0\ufffd]", text) else ""
