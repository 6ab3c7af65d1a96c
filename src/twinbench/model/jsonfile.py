"""Typed JSON files: the lock and the parts of a run."""

from pathlib import Path
from typing import TypeVar

import msgspec

from twinbench.compat import migration
from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import FORMAT, UPGRADE

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def encode(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def decode(data: bytes, kind: type[T], origin: object) -> T:
    """Returns the JSON as a `kind`, after migrating an older form. `origin` names it in errors."""
    text = files.decode_text(data, origin)
    try:
        stated = msgspec.json.decode(text, type=_Versioned).format
        if stated > FORMAT:
            raise TwinbenchError(f"{origin} has format {stated}", UPGRADE)
        return msgspec.json.decode(migration.migrate_json(text, kind), type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise TwinbenchError(
            f"{origin} is not a valid {kind.__name__.lower()} file: {cause}",
            "Check that it is the file you meant, and get an unedited copy of it.",
        ) from None


def load(path: Path, kind: type[T], limit: int | None = None) -> T:
    """`limit` is the largest size in bytes, for a kind of file that needs more than the usual."""
    return decode(files.read_capped(path, limit or limits.JSON_BYTES), kind, path)


def save(path: Path, value: object, limit: int | None = None) -> None:
    """Refuses to write a file that `load` would refuse to read, and leaves the old one in place."""
    data, limit = encode(value), limit or limits.JSON_BYTES
    if len(data) > limit:
        raise TwinbenchError(
            f"{path} would be larger than the limit of {limits.show(limit)} for this kind of "
            "file, so it could not be read again",
            "Use fewer files, benchmarks or sides at a time.",
        )
    files.write_atomically(path, data)
