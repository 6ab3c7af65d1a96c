"""What a host is asked to do. It names no file and no host, so each host reads it alike."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from twinbench.measure.experiment import Experiment
from twinbench.model import FORMAT, migration
from twinbench.model.budget import Budget
from twinbench.model.sides import SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work

T = TypeVar("T")


class PackedSide(SideRequest, frozen=True, kw_only=True):
    """A side whose files and folder are in the store."""

    work: Work | None = None


class PackedExperiment(Experiment, frozen=True, kw_only=True):
    """One that needs none of the user's files, and no network."""

    sides: tuple[PackedSide, ...]
    own_files: tuple[str, ...]  # the hashes of the kernels and folders that can be sent

    def items(self) -> list[SideRequest | Benchmark]:
        return [*self.sides, *self.suite.benchmarks]


class Order(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    experiment: PackedExperiment
    budget: Budget
    host_label: str
    yes: bool
    is_vouched_for: bool = False  # the controller resolved the lock itself
    verbose: bool
    shown_as: str  # the run's folder on the controller, for messages
    resume_command: str  # as the user would type it on the controller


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
    return msgspec.json.decode(migration.applied(data, kind), type=kind, dec_hook=_text_to_path)
