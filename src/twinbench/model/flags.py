"""Checking a command's flags, which are text, or a call's keywords, which may be anything."""

import os
import re
from collections.abc import Callable, Collection
from typing import TypeVar

from twinbench.core import limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import values

T = TypeVar("T")


def convert(flag: str, given: object, parse: Callable[[str], T]) -> T | None:
    try:
        return None if given is None else parse(str(given))
    except BadValueError as error:
        raise TwinbenchError(f"--{flag}: {error.message}", error.hint) from None


def variable(name: str, parse: Callable[[str], T]) -> T | None:
    """A setting from the environment."""
    try:
        return parse(os.environ[name]) if os.environ.get(name) else None
    except BadValueError as error:
        raise TwinbenchError(f"{name}: {error.message}", error.hint) from None


def rounds(flag: str, given: object, least: int = 1) -> int | None:
    return convert(flag, given, lambda text: values.integer(text, least, limits.ROUNDS))


def seconds(flag: str, given: object) -> float | None:
    """A call may give a number of seconds. In text a bare number could as well mean minutes."""
    return convert(flag, f"{given}s" if isinstance(given, int | float) else given, _seconds)


def _seconds(text: str) -> float:
    part = r"(?:(\d{1,6}(?:\.\d+)?)\s*(?:%s)\s*)?"
    units = {"h|hours?": 3600, "m|min|minutes?": 60, "s|sec|seconds?": 1}
    if match := re.fullmatch("".join(part % names for names in units), text.strip().lower()):
        total = sum(
            float(n or 0) * size for n, size in zip(match.groups(), units.values(), strict=True)
        )
        if 1 <= total <= 7 * 24 * 3600:
            return total
    raise BadValueError(
        f"'{text}' will not do", "Give from 1s to 168h with a unit, like 90s, 5m or 2h."
    )


def threshold(given: object) -> float | None:
    return convert("threshold", given, lambda text: values.number(text.rstrip("%"), 0.01, 100))


def choice(flag: str, given: object, options: Collection[str]) -> str | None:
    return convert(flag, given, lambda text: values.choice(text, options))


def required(flag: str, given: T | None) -> T:
    if not given:
        raise TwinbenchError(f"--{flag} is required", "--help shows an example.")
    return given


def exclusive(**given: object) -> None:
    if len(both := [f"--{flag}" for flag, value in given.items() if value]) > 1:
        raise TwinbenchError(f"{both[0]} and {both[1]} do not go together", "Give one of them.")
