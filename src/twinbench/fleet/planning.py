"""Packing an experiment, so that it needs none of the user's files, and no network."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from twinbench import backends
from twinbench.backends.kernels import Kernels
from twinbench.core.errors import TwinbenchError
from twinbench.fleet.order import PackedExperiment, PackedSide
from twinbench.measure.experiment import Experiment
from twinbench.measure.testbed import Testbed
from twinbench.model import work
from twinbench.model.sides import BootFile, Side, SideRequest
from twinbench.store.workspace import Workspace


def packed(experiment: Experiment, workspace: Workspace) -> PackedExperiment:
    testbed = Testbed(workspace, experiment.lock.manifest, experiment.lock.arch)
    sides = [_packed(side, testbed) for side in experiment.sides]
    benchmarks = [testbed.packer.benchmark(item, sides) for item in experiment.suite.benchmarks]
    hashes = {file.sha256 for side in sides for file in side.pinned.values()}
    hashes |= {folder.sha256 for folder in work.of([*sides, *benchmarks])}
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
