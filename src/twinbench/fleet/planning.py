"""From the flags to an experiment that needs none of the user's files, and no network."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from twinbench import backends
from twinbench.backends.kernels import Kernels
from twinbench.core.errors import TwinbenchError
from twinbench.fleet.order import Experiment, PackedSide
from twinbench.measure.own_work import with_authors_work
from twinbench.measure.request import Request, Subject
from twinbench.measure.testbed import Testbed
from twinbench.model import work
from twinbench.model.sides import BootFile, SideRequest
from twinbench.store.workspace import Workspace


def experiment(request: Request, subject: Subject, workspace: Workspace) -> Experiment:
    request.selection(subject, None)  # to refuse a wrong --only before the long work
    theirs = request.authors_sides(subject.authors_runs)
    typed = [] if theirs else with_authors_work(request.side_requests(), subject.authors_runs)
    locked = subject.build()
    testbed = Testbed(workspace, locked.manifest, locked.arch)
    sides = [_packed(side, request.backend, testbed) for side in typed]
    for side in theirs:
        with contextlib.suppress(TwinbenchError):  # the hosts may have these files themselves
            testbed.kernels.supply(side)
    selection = request.selection(subject, locked)
    benchmarks = [testbed.packer.benchmark(item, sides or theirs) for item in selection.benchmarks]
    hashes = {file.sha256 for side in sides for file in side.pinned.values()}
    hashes |= {file.sha256 for side in theirs for file in side.boot_files().values()}
    hashes |= {folder.sha256 for folder in work.of([*sides, *theirs, *benchmarks])}
    return Experiment(
        lock=locked,
        suite=msgspec.structs.replace(selection, benchmarks=tuple(benchmarks)),
        sides=tuple(sides),
        authors_sides=tuple(theirs),
        backend=request.backend,
        label=request.label,
        vm_current=request.vm_current,
        flags=request.recorded_flags(),
        own_files=tuple(sorted(filter(workspace.store.has, hashes))),
    )


def _packed(side: SideRequest, default_backend: str | None, testbed: Testbed) -> PackedSide:
    stored: dict[str, Any] = {
        "pinned": _boot_files(side, side.backend or default_backend, testbed.kernels),
        "work": testbed.packer.work_of(side),
        "folder": Path(),
    }
    return PackedSide(**msgspec.structs.asdict(side) | stored)


def _boot_files(side: SideRequest, backend: str | None, kernels: Kernels) -> dict[str, BootFile]:
    pinned: dict[str, BootFile] = {}
    kernel = side.kernel or (backends.named(backend).default_kernel if backend else "")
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
