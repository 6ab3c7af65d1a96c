"""Flags that mean the same in every command. They arrive as text, and are converted here."""

from collections.abc import Callable, Collection
from typing import TypeVar

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import values

T = TypeVar("T")

REPEATABLE = ("run", "only", "mirror")
HELP = {
    "env": "An environment's name, a manifest or a lock (default: alpine).",
    "sides": "A sides file's name or path (default: one side, the installed system).",
    "suite": "A suite's name or path (default: the environment's).",
    "only": "Only benchmarks whose names start with this. Repeat it, or use commas.",
    "backend": "wsl, local or qemu (default: wsl on Windows, local on Linux).",
    "results": "The folder of runs (default: results).",
    "threshold": "Differences within this percentage count as none (default: 4).",
    "mirror": "NAME=URL or NAME=FOLDER, for alpine, go, debian, debian-security, wsl or goproxy.",
    "offline": "Make no request; fail if an input is not stored.",
    "bundle": "Take the lock and every input from this bundle.",
    "output": "Write to this file instead of standard output.",
    "resume": "Finish this interrupted run.",
    "yes": "Do not ask before stopping other WSL distros.",
}


def convert(flag: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise TwinbenchError(f"--{flag}: {error.args[0]}", error.args[1]) from None


def rounds(flag: str, text: str | None, least: int = 1) -> int | None:
    return convert(flag, text, lambda typed: values.integer(typed, least, limits.ROUNDS))


def threshold(text: str | None) -> float | None:
    return convert("threshold", text, lambda typed: values.number(typed.rstrip("%"), 0.01, 100))


def choice(flag: str, text: str | None, options: Collection[str]) -> str | None:
    return convert(flag, text, lambda typed: values.choice(typed, options))


def prefixes(given: list[str] | None) -> list[str]:
    return [part.strip() for text in given or () for part in text.split(",") if part.strip()]


def required(flag: str, text: str | None) -> str:
    if not text:
        raise TwinbenchError(f"--{flag} is required", "--help shows an example.")
    return text


def exclusive(**given: object) -> None:
    if len(both := [f"--{flag}" for flag, value in given.items() if value]) > 1:
        raise TwinbenchError(f"{both[0]} and {both[1]} do not go together", "Give one of them.")
