"""The failures that twinbench explains instead of crashing on."""

import difflib
from collections.abc import Iterable


class TwinbenchError(Exception):
    """Something was refused or failed. `hint` tells the user what to do about it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class ArchiveError(TwinbenchError):
    """An archive is malformed, or holds something that no image may."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint or "Get another copy, or leave it out of the environment.")

    def within(self, archive: str) -> "ArchiveError":
        return ArchiveError(f"{archive}: {self.message}", self.hint)


class NotOnMirrorError(TwinbenchError):
    """The mirror answered, and does not have the file."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a word that is not known: the nearest one, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    for nearest in difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest]}'?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else ""
