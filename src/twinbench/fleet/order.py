"""What a host is asked to do. It names no file and no host, so each host reads it alike."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from twinbench.model import FORMAT
from twinbench.model.lock import Lock
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Selection
from twinbench.model.work import Work

T = TypeVar("T")


class PackedSide(SideRequest, frozen=True, kw_only=True):
    """A side whose files and folder are in the store."""

    work: Work | None = None


class Experiment(msgspec.Struct, frozen=True, kw_only=True):
    """What is the same on every host, from the first round to the last."""

    lock: Lock
    suite: Selection
    sides: tuple[PackedSide, ...]
    authors_sides: tuple[Side, ...]  # from a bundle; if there are any, `sides` is empty
    backend: str | None
    label: str | None
    vm_current: bool
    flags: dict[str, str]  # for each run's record
    own_files: tuple[str, ...]  # the hashes of the kernels and folders that can be sent

    @property
    def side_count(self) -> int:
        return len(self.sides) or len(self.authors_sides)


class Length(msgspec.Struct, frozen=True):
    """The flags that `--resume` may change. None stands for the default."""

    rounds: int | None
    max_rounds: int | None
    time: float | None
    threshold: float | None


class Order(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    experiment: Experiment
    length: Length
    flags: dict[str, str]  # for this host's run
    yes: bool
    shown_as: str  # the run's folder on the controller, for messages


def _path_to_text(value: object) -> str:
    if isinstance(value, Path):
        return value.as_posix()
    raise NotImplementedError


def _text_to_path(kind: type, value: Any) -> Path:
    if kind is Path:
        return Path(value)
    raise NotImplementedError


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_path_to_text)


def decode(data: bytes, kind: type[T]) -> T:
    """Raises msgspec.MsgspecError for anything else."""
    return msgspec.json.decode(data, type=kind, dec_hook=_text_to_path)
