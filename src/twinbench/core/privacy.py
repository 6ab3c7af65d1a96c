"""Keeping passwords, user names and host names out of what gets shown and shared."""

import contextlib
import getpass
import platform
import re

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
# Only a Windows profile's name may hold a space.
_PROFILE = re.compile(r'(?i)(?:(\\Users\\+)[^\\/\r\n"]+|(/home/)[^\\/\s"]+)')
# A user or host with one of these names is not hidden. They are also ordinary words in messages.
_GENERIC = {"root", "user", "localhost", "debian", "alpine", "ubuntu", "linux", "test", "runner"}


def hide_passwords(text: str) -> str:
    """Masks the user name and password of every URL in the text."""
    return _CREDENTIALS.sub("***@", text)


def hide_names(text: str) -> str:
    """Masks this user's name, this host's name and any passwords in URLs.

    Use it for free text that is saved with a run, such as a kernel command line or a warning.
    """
    names = {"<host>": platform.node().partition(".")[0]}
    with contextlib.suppress(KeyError, OSError, ImportError):  # a uid with no account
        names["<user>"] = getpass.getuser()
    text = _PROFILE.sub(r"\1\2<user>", hide_passwords(text))
    for mask, name in names.items():
        # Two Latin letters are too common to hide, but two Chinese characters are a full name.
        if (len(name) > 2 or not name.isascii()) and name.lower() not in _GENERIC:
            text = re.sub(rf"(?i)(?<![a-z0-9<]){re.escape(name)}(?![a-z0-9=])", mask, text)
    return text


def printable(text: str) -> str:
    """Replaces each character that could move a terminal's cursor or reorder its text with ?."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "?", text
    )


def shareable_line(text: str) -> str:
    """Turns an error into one short line with private names hidden, to save with a run."""
    return " ".join(printable(hide_names(text)).split())[:500].rstrip(".")
