"""Converts text that a user typed, in a file or a flag, to values. Bad text is a BadValueError."""

import math
import re
from collections.abc import Callable, Collection
from fractions import Fraction

from twinbench.core import files
from twinbench.core.errors import BadValueError, suggest
from twinbench.core.privacy import printable

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def integer(text: str, low: int, high: int) -> int:
    if re.fullmatch(r"[+-]?\d[\d_]{0,20}", text.strip()):
        value = int(text.replace("_", ""))
        if low <= value <= high:
            return value
    raise BadValueError(
        f"'{text}' is not a valid value", f"Give a whole number from {low} to {high}."
    )


def number(text: str, low: float, high: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isfinite(value) and low <= value <= high:
        return value
    raise BadValueError(
        f"'{text}' is not a valid value", f"Give a number from {low:g} to {high:g}."
    )


def boolean(text: str) -> bool:
    if text.lower() in ("true", "yes", "y", "on", "1"):
        return True
    if text.lower() in ("false", "no", "n", "off", "0"):
        return False
    raise BadValueError(f"'{text}' is neither true nor false", "Write true or false.")


def choice(text: str, options: Collection[str]) -> str:
    """Returns the option that equals the text, ignoring case."""
    for option in options:
        if option.casefold() == text.casefold():
            return option
    raise BadValueError(f"'{text}' is not known", suggest(text, options))


def size(text: str) -> int:
    """Returns the bytes in a size such as 4GB. As in WSL's settings, a GB is 1024 MB."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise BadValueError(f"'{text}' is not a size", "Write it like 4GB or 512MB.")
    return int(Fraction(match[1]) * _UNITS[match[2] or ""])


def matching(pattern: str, what: str, hint: str) -> Callable[[str], str]:
    """Returns a function that accepts only text that matches the pattern, and returns it."""

    def check(text: str) -> str:
        if re.fullmatch(pattern, text, re.ASCII):
            return text
        raise BadValueError(f"{text!r} is not {what}", hint)

    return check


name = matching(r"\w[\w.+-]{0,63}", "a usable name", "Use letters, digits, '.', '_' and '-'.")


def sha256(text: str) -> str:
    check = matching(r"[0-9a-f]{64}", "a SHA-256", "Give all 64 hexadecimal digits.")
    return check(text.lower().removeprefix("sha256:"))


def label(text: str) -> str:
    """Returns a name for people to read. It may be in any language, but must be one short line."""
    line = " ".join(text.split())
    if 0 < len(line) <= 200 and printable(line) == line:
        return line
    hint = "Use from 1 to 200 characters, with no control codes."
    raise BadValueError(f"{text[:60]!r} is not a usable name", hint)


def path_below(text: str) -> str:
    """Returns a relative path with forward slashes. It must not lead out of its starting folder."""
    path = text.replace("\\", "/").removeprefix("./").rstrip("/")
    if text in (".", "./", ".\\"):
        return "."
    if files.is_plain_relative(path[:2] + path[2:].replace(":", "_")):  # a drive is refused
        return path
    raise BadValueError(
        f"{text!r} is not a path in this file's folder or below it",
        "Move it there, and name it by a relative path without '..'.",
    )
