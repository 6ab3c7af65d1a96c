"""Finding the shell scripts that a benchmark runs, in the archive of its work.

The guest needs their text for two things. A trial run adds traps to them, to see failures inside
pipelines (see guest/pipelines.py). And every boot looks in them for the word `kill`, since the
benchmark may then have told a server to stop, which is given longer to exit.
"""

import contextlib
import functools
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from twinbench.core import limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.files import is_plain_relative
from twinbench.guest.script import Built
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.store.workspace import Workspace

# The search stops at about this many scripts. More would reach deeper into a project, but a trial
# run may send each one to the guest a second time. The value was chosen by judgement.
_MOST_FILES = 20
_SHELL_LINE = re.compile(r"#!\s*\S*/(env\s+)?(ba|da|a)?sh\b")


class ScriptFiles:
    """Remembers each answer, because every boot asks the same questions again."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._scripts: dict[tuple[str, str], Mapping[str, str]] = {}

    def find(self, built: Built, side: Side, item: Benchmark) -> Mapping[str, str]:
        """Returns the text of each script that the benchmark names, by its path in the work."""
        text = "\n".join([item.on(side).run, item.prepare, item.before])
        if (key := (side.name, f"{item.name} {text}")) not in self._scripts:
            used, store = work.used(side, item), self._workspace.store
            used = built.get((side.name, used), used)
            self._scripts[key] = {}
            if used and store.has(used.sha256):
                self._scripts[key] = _scripts_named_in(text, store.path(used.sha256))
        return self._scripts[key]


def _scripts_named_in(text: str, archive: Path) -> dict[str, str]:
    """The scripts that `text` names, and those that they name in turn, by path.

    The text may use `cd`, so a name matches every file whose path ends with that name.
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
    """The small files that could be scripts, by file name without the folder."""
    found: dict[str, list[tar.Member]] = {}
    # A build may leave entries that our tar reader refuses. Keep the files found before that.
    with contextlib.suppress(ArchiveError), archive.open("rb") as file:
        for member in tar.scan(file, 0, archive.stat().st_size):
            is_small = member.kind is tar.Kind.FILE and member.size <= limits.SCRIPT_BYTES
            may_run = member.mode & 0o111 or member.name.endswith(".sh")
            if is_small and may_run and is_plain_relative(member.name.removeprefix("./")):
                found.setdefault(posixpath.basename(member.name), []).append(member)
    return found


def _shell_script(member: tar.Member, archive: Path) -> str:
    """Returns the file's text, or "" unless it is a shell script in UTF-8 with no NUL byte."""
    with archive.open("rb") as file:
        file.seek(member.offset)
        text = file.read(member.size).decode(errors="replace")
    is_script = _SHELL_LINE.match(text) or (member.name.endswith(".sh") and text[:2] != "#!")
    return text if is_script and not re.search("[\0\ufffd]", text) else ""
