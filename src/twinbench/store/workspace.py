"""The `Workspace`: what one command works with, passed to nearly every layer."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import files, limits
from twinbench.core.errors import DryRunEnd, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Advance, Reporter
from twinbench.model.lock import Archive, Input
from twinbench.store.mirrors import Mirrors, other_sources_hint
from twinbench.store.store import Store

# How many files are downloaded at once. More would hide more of the delay of each request, and put
# more load on a mirror. The value was chosen by judgement.
DOWNLOADS = 6


class WrongHashError(TwinbenchError):
    """A download is not the file that was expected."""


class Workspace:
    """One command's home folder, store and mirrors, and its way to talk to the user."""

    def __init__(
        self,
        home: Home,
        mirrors: Mirrors,
        reporter: Reporter,
        *,
        yes: bool = False,
        verbose: bool = False,
    ) -> None:
        self.yes, self.is_dry, self.verbose = yes, reporter.is_dry, verbose
        self.home = home
        self.mirrors = mirrors.working_in(home, reporter)
        self.reporter = reporter
        self.store = Store(home)
        self._fetching: dict[str, threading.Lock] = {}
        self._noted: set[str] = set()

    def note_once(self, message: str) -> None:
        """Shows a note, unless this command has already shown it."""
        if message not in self._noted:
            self._noted.add(message)
            self.reporter.note(message)

    def detail(self, message: str) -> None:
        """Shows a note only under --verbose."""
        if self.verbose:
            self.reporter.note(message)

    def stop_dry_run(self, action: str) -> None:
        """Under --dry, raises `DryRunEnd` with the action that would come next."""
        if self.is_dry:
            raise DryRunEnd(action)

    def confirm(self, question: str) -> None:
        """Asks the user a question, and raises unless they agree or have given --yes."""
        if self.yes:
            self.reporter.note(f"{question} Yes, since you gave --yes.")
        else:
            self.reporter.confirm(question)

    @contextlib.contextmanager
    def throwaway(self, reporter: Reporter) -> Iterator["Workspace"]:
        """Yields a workspace with a temporary home, for work that must change nothing."""
        with (
            tempfile.TemporaryDirectory(prefix="twinbench-") as folder,
            Home(Path(folder), self.home) as home,
        ):
            yield Workspace(home, self.mirrors, reporter)

    def accept(self, partial: Path, archive: str, path: str, expected: str | None) -> str:
        """Stores a download if it has the expected hash, and returns its hash."""
        found = files.sha256_of(partial)
        if expected not in (None, found):
            partial.unlink()
            raise WrongHashError(
                f"{path} from the mirror has the wrong hash, and was not stored\n"
                f"    expected {expected}\n    found    {found}",
                other_sources_hint(archive),
            )
        self.store.adopt(partial, found)
        return found

    def fetch(self, item: Input, advance: Advance) -> None:
        """Stores an input. If another thread is fetching it, this waits for that one."""
        with self._fetching.setdefault(item.sha256, threading.Lock()):
            if self.store.has(item.sha256):
                advance(item.size)
                return
            partial = self.mirrors.get(item.archive, item.path, limit=item.size, advance=advance)
            self.accept(partial, item.archive, item.path, item.sha256)

    def published_hash(self, archive: Archive, path: str) -> str:
        """Returns the SHA-256 that the mirror gives for a file, in `PATH.sha256` beside it."""
        words = self.mirrors.read(archive, f"{path}.sha256", limits.KIB).lower().split()
        if words and len(words[0]) == 64 and not words[0].strip(b"0123456789abcdef"):
            return words[0].decode()
        raise TwinbenchError(
            f"{path}.sha256 on the mirror holds no SHA-256", "Put `sha256` in the manifest."
        )
