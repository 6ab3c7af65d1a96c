"""The split of an upgrade, with real kernels: `python -m benchmarks.old_kernel [CHECK...]`.

QEMU stands in for WSL. Its "upgrade" replaces Debian's 6.1 kernel without page table isolation by
6.12 with it, and changes nothing else. So system calls must be slower by the kernel's part, and
the rest must show nothing. Run it on an otherwise idle machine.
"""

import contextlib
import dataclasses
import math
import statistics
from pathlib import Path
from unittest import mock

import msgspec

import twinbench
from benchmarks.measuring import report, run_checks
from twinbench import backends
from twinbench.backends.base import Upgradable
from twinbench.backends.kernels import Kernels
from twinbench.backends.qemu.backend import Qemu
from twinbench.results import run as runs
from twinbench.stats import estimates

_OLD, _NEW = "cloud", "6.12-cloud"  # as Debian's packages name them
# A boot in turns with the old kernel has about this share of the samples of a baseline's boot.
_SHORT_SHARE = 1 / 4


class UpgradedQemu(Qemu, Upgradable):
    """A QEMU that comes with a kernel, as WSL does. `installed` names its version."""

    installed = _OLD
    default_kernel = ""
    version_kernel, update_hint = "debian:linux-image-{}-amd64", ""
    fields = dataclasses.replace(Qemu.fields, product="Debian", version="debian.kernel")
    releases = fetch_kernel = None

    def __init__(self, workspace):
        super().__init__(workspace)
        kernels = Kernels(workspace, "x86_64", "bookworm")
        self._kernel = kernels.pin(self.version_kernel.format(self.installed), Path(), "")["kernel"]

    def system(self, kernel=None):
        return super().system(self._kernel) | {"debian.kernel": self.installed}

    def boot(self, job):
        kernel = job.side.kernel or self._kernel
        argument = "pti=on" if kernel.release.startswith("6.12") else "pti=off"
        side = msgspec.structs.replace(job.side, kernel=kernel, kernel_args=(argument,))
        return super().boot(dataclasses.replace(job, side=side))

    def way_back(self):
        return ""


@contextlib.contextmanager
def _installed(version):
    with mock.patch.dict(backends.REGISTRY, qemu=f"{__name__}:UpgradedQemu"):
        UpgradedQemu.installed = version
        yield


def split(folder):
    flags = {"env": "debian", "backend": "qemu", "results": folder, "quick": True}
    flags["only"] = "perf/syscall"
    for version in (_OLD, _NEW):
        with _installed(version):
            done = twinbench.bench(**flags)
            print(done.render())
    for row in done.comparison.comparisons:
        slower = 1 / row.kernel.ratio if row.higher_is_better else row.kernel.ratio
        report("The new kernel's cost, as a factor", row.benchmark, slower, ">=", 1.04)
    claims = sum(bool(row.rest.direction) for row in done.comparison.comparisons)
    report("Rows with a claim about the rest", "nothing else changed", claims, "<=", 0)


def _report_bias(folder):
    """A short boot is the start of a long one. So this compares that start with the whole boot."""
    for (_, row), rounds in runs.load(folder).by_round().items():
        boots = [one.values for own in rounds.values() for one in own.by_part.values()]
        starts = [boot[: math.ceil(len(boot) * _SHORT_SHARE)] for boot in boots]
        means = (map(statistics.geometric_mean, own) for own in (starts, boots))
        bias = estimates.mean(
            [math.log(start / whole) for start, whole in zip(*means, strict=True)]
        )
        low, high = (100 * (end - 1) for end in bias.interval())
        how = f"{row}, {len(boots)} boots: from {low:+.1f} to {high:+.1f}"
        report("A short boot against a long one, in %", how, abs(100 * bias.value), "<=", 2)


def short_boots(folder):
    """The standard suite's rows that get short boots, at their standard sizes, on `local`."""
    flags = {"only": "perf/,c/", "no_profile": True}
    done = twinbench.bench(env="debian", backend="local", results=folder, rounds=12, **flags)
    _report_bias(done.folder)


def short_boots_in_qemu(folder):
    """The same at quick sizes, in a kernel that has just started."""
    flags = {"only": "perf/,c/", "no_profile": True, "quick": True}
    done = twinbench.bench(env="debian", backend="qemu", results=folder, rounds=12, **flags)
    _report_bias(done.folder)


if __name__ == "__main__":
    run_checks(split, short_boots, short_boots_in_qemu)
