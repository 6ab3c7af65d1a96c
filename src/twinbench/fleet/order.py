"""What a host is asked to do. It names no file and no host, so each host reads it alike."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from twinbench import backends
from twinbench.backends.kernels import Kernels
from twinbench.building import bundles
from twinbench.compat import migration
from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.measure.experiment import Experiment
from twinbench.measure.testbed import Testbed
from twinbench.model import FORMAT, jsonfile, work
from twinbench.model.options import Budget
from twinbench.model.sides import BootFile, Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store import bundle
from twinbench.store.workspace import Workspace

# --------------------------------------------------------------------------------------------------
# What a host is asked to do. It names no file and no host, so each host reads it alike.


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


# --------------------------------------------------------------------------------------------------
# Packing an experiment, so that it needs none of the user's files, and no network.


def packed(experiment: Experiment, workspace: Workspace) -> PackedExperiment:
    testbed = Testbed(workspace, experiment.lock.manifest, experiment.lock.arch)
    sides = [_packed(side, testbed) for side in experiment.sides]
    benchmarks = [testbed.packer.benchmark(item, sides) for item in experiment.suite.benchmarks]
    hashes = {file.sha256 for side in sides for file in side.pinned.values()}
    hashes |= {folder.sha256 for folder in work.needed_by([*sides, *benchmarks])}
    stored: dict[str, Any] = {
        "suite": msgspec.structs.replace(experiment.suite, benchmarks=tuple(benchmarks)),
        "sides": tuple(sides),
        "own_files": tuple(sorted(filter(workspace.store.has, hashes))),
    }
    return PackedExperiment(**msgspec.structs.asdict(experiment) | stored)


def _packed(side: SideRequest, testbed: Testbed) -> PackedSide:
    with contextlib.suppress(TwinbenchError):  # the hosts may have an author's files themselves
        testbed.kernels.supply(msgspec.structs.replace(Side(name="any", backend=""), **side.pinned))
    stored: dict[str, Any] = {
        "env": side.variables(),
        "pinned": side.pinned or _boot_files(side, testbed.kernels),
        "work": testbed.packer.work_of(side),
        "folder": Path(),
    }
    return PackedSide(**msgspec.structs.asdict(side) | stored)


def _boot_files(side: SideRequest, kernels: Kernels) -> dict[str, BootFile]:
    pinned: dict[str, BootFile] = {}
    kernel = side.kernel or (backends.named(side.backend).default_kernel if side.backend else "")
    if kernel.startswith("kept:"):
        # Which version is the previous one differs by host. Any other, a host may keep itself.
        if kernel != "kept:previous":
            with contextlib.suppress(TwinbenchError):
                pinned |= kernels.pin(kernel, side.folder, "")
    elif kernel:
        pinned |= kernels.pin(kernel, side.folder, "")
    if side.initrd:
        pinned["initrd"] = kernels.pin_file(side.initrd, side.folder)
    return pinned


# --------------------------------------------------------------------------------------------------
# Runs on their way between the controller and a host. They travel as in a bundle.


def pack(runs: Sequence[Run], path: Path) -> None:
    contents = jsonfile.encode(bundles.Contents(runs=len(runs), recipient_supplies=[]))
    with files.replacing(path) as out:
        bundle.write(out, {"bundle.json": contents, **bundles.run_members(runs)}, Reporter())


def unpack(path: Path, home: Home) -> list[Run]:
    """Into scratch folders, with every check that a bundle's runs get."""
    with path.open("rb") as file:
        reader = bundle.BundleReader(file, Path(path.name))
        contents = jsonfile.decode(reader.read("bundle.json"), bundles.Contents, path.name)
        return bundles.read_runs(reader, contents, home)


def place(run: Run, folder: Path) -> None:
    """Copies an unpacked run over an older state of it. The plan is last, as when one is made."""
    paths = [path for path in run.folder.rglob("*") if path.is_file()]
    (folder / "boots").mkdir(parents=True, exist_ok=True)
    for path in sorted(paths, key=lambda path: (path.name == runs_on_disk.PLAN, path)):
        target, content = folder / path.relative_to(run.folder), path.read_bytes()
        if not target.is_file() or target.read_bytes() != content:
            files.write_atomically(target, content)
