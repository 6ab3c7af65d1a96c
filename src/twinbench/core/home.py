"""TWINBENCH_HOME, and the mutexes that let several commands share it.

Each running command has its own scratch folder there, and holds a mutex on it. So a later command
can tell the folder of a killed command from that of a live one, and remove it.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from twinbench.core import files
from twinbench.core.errors import TwinbenchError


@contextlib.contextmanager
def file_mutex(path: Path, *, wait: bool) -> Iterator[bool]:
    """Takes a mutex between processes, and yields whether that worked. With `wait`, it does.

    The operating system releases the mutex if its holder dies.
    """
    import filelock  # slow to import, and a build with nothing to do needs no lock

    lock = filelock.FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        held = False
    else:
        held = True
    try:
        yield held
    finally:
        if held:
            lock.release()


class Home:
    """twinbench's own folder. Leaving the `with` block removes this command's scratch files."""

    def __init__(self, root: Path | None = None, reads_from: "Home | None" = None) -> None:
        """With `reads_from`, this home can also read the store and kept kernels of that one."""
        self.reads_from = reads_from
        self.root = Path(os.path.abspath(root or _default_root()))
        self.store = self.root / "store"
        self.images = self.root / "images"
        self.unpacked = self.root / "unpacked"
        self.distros = self.root / "distros"
        self.kept: Path = reads_from.kept if reads_from else self.root / "kept"
        self.scratches = self.root / "scratch"
        self._scratch: Path | None = None
        self._held = contextlib.ExitStack()
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()
        if self._scratch:
            with contextlib.suppress(OSError):  # the next command sweeps up what is left
                files.remove_tree(self._scratch)
            self._scratch = None

    def claim(self) -> Path:
        """Marks the home as in use until this command ends, and returns its scratch folder."""
        with self._starting:
            if self._scratch is None:
                with self._gate():
                    self._sweep()
                    folder = self.scratches / files.unique_name()
                    # On Windows, 0o700 in an elevated run would shut the ordinary user out of
                    # every file that is later moved from here into the store.
                    folder.mkdir(0o777 if os.name == "nt" else 0o700)
                    self._held.enter_context(file_mutex(folder / "lock", wait=True))
                    self._scratch = folder
            return self._scratch

    def scratch(self, name: str) -> Path:
        """Returns a new path in this command's scratch folder, on the same disk as the store."""
        return self.claim() / f"{name}-{files.unique_name()}"

    def output(self, path: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Like `files.output`. If this command is killed, the next one removes the partial file."""
        (self.claim() / "output").write_bytes(os.fsencode(os.path.realpath(path)))
        return files.output(path, self.claim().name)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other commands from starting during the block. Raises if one is running."""
        with self._gate():
            if self._sweep():
                raise TwinbenchError(
                    f"another twinbench command is using {self.root}",
                    "Nothing was removed. Try again when it has finished.",
                )
            yield

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Holds the right to measure. Raises if another command with this home is measuring."""
        self.claim()
        with file_mutex(self.root / "measure.lock", wait=False) as ours:
            if not ours:
                raise TwinbenchError(
                    "another twinbench is measuring on this machine, and each would slow the other",
                    "Try again when it has finished.",
                )
            yield

    @contextlib.contextmanager
    def _gate(self) -> Iterator[None]:
        """Holds the mutex under which scratch folders are made and swept."""
        with contextlib.ExitStack() as stack:
            try:
                self.scratches.mkdir(parents=True, exist_ok=True)
                stack.enter_context(file_mutex(self.root / "gate.lock", wait=True))
            except OSError as error:
                raise TwinbenchError(
                    f"cannot write to {self.root}: {error.strerror}",
                    "Set TWINBENCH_HOME to a folder that you can write to.",
                ) from None
            yield

    def _sweep(self) -> bool:
        """Removes what dead commands left behind. Returns whether a live one was found."""
        busy = False
        for folder in self.scratches.glob("[0-9a-f]" * 12):
            with contextlib.suppress(OSError):
                with file_mutex(folder / "lock", wait=False) as dead:
                    busy |= not dead
                if dead:
                    with contextlib.suppress(OSError, ValueError):
                        output = Path(os.fsdecode((folder / "output").read_bytes()))
                        files.partial_of(output, folder.name).unlink()
                    files.remove_tree(folder)
        return busy


def _default_root() -> Path:
    if chosen := os.environ.get("TWINBENCH_HOME"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("twinbench", appauthor=False)
