"""Typed JSON files: the lock and the parts of a run."""

from pathlib import Path
from typing import TypeVar

import msgspec

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import FORMAT, UPGRADE, migration

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def encode(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def decode(data: bytes, kind: type[T], origin: object) -> T:
    text = files.decode_text(data, origin)
    try:
        stated = msgspec.json.decode(text, type=_Versioned).format
        if stated > FORMAT:
            raise TwinbenchError(f"{origin} has format {stated}", UPGRADE)
        return msgspec.json.decode(migration.applied(text, kind), type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise TwinbenchError(
            f"{origin} is not a valid {kind.__name__.lower()} file: {cause}",
            "Check that it is the file you meant, and get an unedited copy of it.",
        ) from None


def load(path: Path, kind: type[T]) -> T:
    return decode(files.read_capped(path, limits.JSON_BYTES), kind, path)


def save(path: Path, value: object) -> None:
    files.write_atomically(path, encode(value))
