"""The failures that twinbench explains instead of crashing on."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator

_NO_ROOM = (
    "Free some space, run `twinbench clean`, or put TWINBENCH_HOME or --results on another disk."
)
_OS_REMEDIES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Name a file, not a folder.",
}


class TwinbenchError(Exception):
    """Something was refused or failed. `hint` tells the user what to do about it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadValueError(ValueError):
    """A text is not a valid value. The caller catches this, and adds where the text stood."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class ArchiveError(TwinbenchError):
    """An archive is malformed, or holds something that no image may."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint or "Get another copy, or leave it out of the environment.")


@contextlib.contextmanager
def naming_archive(name: str, hint: str = "") -> Iterator[None]:
    """Adds the archive's name to an ArchiveError, and replaces its hint if one is given."""
    try:
        yield
    except ArchiveError as error:
        raise ArchiveError(f"{name}: {error.message}", hint or error.hint) from None


class DryRunEnd(Exception):
    """Raised under --dry, at the point where a command would begin to change things."""

    def __init__(self, action: str) -> None:
        super().__init__(action)
        self.action = action


class NotOnMirrorError(TwinbenchError):
    """The mirror answered, and does not have the file."""


class UnusableReleaseError(TwinbenchError):
    """A published release lacks what it takes to boot its kernel."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a hint for an unknown word: the most similar known word, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else ""


@contextlib.contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turns an OSError in the block into a TwinbenchError with a hint."""
    try:
        yield
    except BrokenPipeError:  # the reader of our output has quit, as `head` does
        raise
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        usual = "Check its permissions, and that no other program is using it."
        raise TwinbenchError(message, _OS_REMEDIES.get(error.errno or 0, usual)) from error
