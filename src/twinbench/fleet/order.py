"""The data that travels between the controller and a host: the order, and runs.

An `Order` tells a host what to measure. It refers to files only by their hashes, so a host needs
neither the user's folders nor a network. Runs travel in both directions, in the format of a bundle.
"""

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

T = TypeVar("T")


class PackedSide(SideRequest, frozen=True, kw_only=True):
    """A side whose boot files and folder of work are in the store, and are named by hash."""

    work: Work | None = None


class PackedExperiment(Experiment, frozen=True, kw_only=True):
    """An experiment that needs none of the user's files, and no network."""

    sides: tuple[PackedSide, ...]
    own_files: tuple[str, ...]  # the hashes of the kernels and folders that can be sent

    def items(self) -> list[SideRequest | Benchmark]:
        """Returns the sides and the benchmarks in one list."""
        return [*self.sides, *self.suite.benchmarks]


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that a host needs to know to measure its run."""

    format: int = FORMAT
    experiment: PackedExperiment
    budget: Budget
    host_label: str
    yes: bool
    is_vouched_for: bool = False  # the controller resolved the lock itself
    verbose: bool
    shown_as: str  # the run's folder on the controller, for messages
    resume_command: str  # as the user would type it on the controller


def pack_experiment(experiment: Experiment, workspace: Workspace) -> PackedExperiment:
    """Stores the kernels and folders that an experiment names, and refers to them by hash."""
    testbed = Testbed(workspace, experiment.lock.manifest, experiment.lock.arch)
    testbed.packer.use_image(experiment.lock)
    sides = [_pack_side(side, testbed) for side in experiment.sides]
    benchmarks = [testbed.packer.benchmark(item, sides) for item in experiment.suite.benchmarks]
    hashes = {file.sha256 for side in sides for file in side.pinned.values()}
    hashes |= {folder.sha256 for folder in work.archives_of([*sides, *benchmarks])}
    stored: dict[str, Any] = {
        "suite": msgspec.structs.replace(experiment.suite, benchmarks=tuple(benchmarks)),
        "sides": tuple(sides),
        "own_files": tuple(sorted(filter(workspace.store.has, hashes))),
    }
    return PackedExperiment(**msgspec.structs.asdict(experiment) | stored)


def _pack_side(side: SideRequest, testbed: Testbed) -> PackedSide:
    with contextlib.suppress(TwinbenchError):  # a host may have a file that is missing here
        testbed.kernels.supply(msgspec.structs.replace(Side(name="any", backend=""), **side.pinned))
    stored: dict[str, Any] = {
        "env": side.variables(),
        "pinned": side.pinned or _pin_boot_files(side, testbed.kernels),
        "work": testbed.packer.work_of(side),
        "folder": Path(),
    }
    return PackedSide(**msgspec.structs.asdict(side) | stored)


def _pin_boot_files(side: SideRequest, kernels: Kernels) -> dict[str, BootFile]:
    """Stores the side's kernel and initrd, and returns them by role.

    A kept WSL kernel may be left out. Each host then looks for it among its own.
    """
    pinned: dict[str, BootFile] = {}
    kernel = side.kernel or (backends.named(side.backend).default_kernel if side.backend else "")
    if kernel.startswith("kept:"):
        # `previous` means another version on each host, so it is never resolved here.
        if kernel != "kept:previous":
            with contextlib.suppress(TwinbenchError):
                pinned |= kernels.pin(kernel, side.folder, "")
    elif kernel:
        pinned |= kernels.pin(kernel, side.folder, "")
    if side.initrd:
        pinned["initrd"] = kernels.pin_file(side.initrd, side.folder)
    return pinned


def encode(value: object) -> bytes:
    """Returns an order or a roster as JSON."""
    return msgspec.json.encode(value, enc_hook=_path_to_text)


def decode(data: bytes, kind: type[T]) -> T:
    """Parses the JSON of an order or a roster. Raises msgspec.MsgspecError if it is invalid."""
    return msgspec.json.decode(
        migration.migrate_json(data, kind), type=kind, dec_hook=_text_to_path
    )


def _path_to_text(value: object) -> str:
    if isinstance(value, Path):
        return value.as_posix()
    raise NotImplementedError


def _text_to_path(kind: type, value: Any) -> Path:
    if kind is Path:
        return Path(value)
    raise NotImplementedError


def pack_runs(runs: Sequence[Run], path: Path) -> None:
    """Writes the runs to `path`, as a bundle with no lock or inputs of its own."""
    contents = jsonfile.encode(bundles.Contents(runs=len(runs), recipient_supplies=[]))
    with files.replacing(path) as out:
        bundle.write(out, {"bundle.json": contents, **bundles.run_members(runs)}, Reporter())


def unpack_runs(path: Path, home: Home) -> list[Run]:
    """Unpacks runs into scratch folders, with every check that the runs of a bundle get."""
    with path.open("rb") as file:
        reader = bundle.BundleReader(file, Path(path.name))
        contents = jsonfile.decode(reader.read("bundle.json"), bundles.Contents, path.name)
        return bundles.read_runs(reader, contents, home)


def copy_run(run: Run, folder: Path) -> None:
    """Copies an unpacked run into `folder`, over any older copy of it.

    The plan is written last, because a folder counts as a run as soon as it has a plan.
    """
    paths = [path for path in run.folder.rglob("*") if path.is_file()]
    (folder / "boots").mkdir(parents=True, exist_ok=True)
    for path in sorted(paths, key=lambda path: (path.name == runs_on_disk.PLAN, path)):
        target, content = folder / path.relative_to(run.folder), path.read_bytes()
        if not target.is_file() or target.read_bytes() != content:
            files.write_atomically(target, content)
