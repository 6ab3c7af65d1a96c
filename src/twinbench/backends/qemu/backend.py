"""Builds QEMU's command line for a side, and starts and stops the VM.

The guest reads its script from a small disk, and writes its records to its second serial port. The
first serial port is the kernel's console, which is kept to explain a failed boot.
"""

import contextlib
import dataclasses
import functools
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from twinbench.backends import unpacked
from twinbench.backends.base import Backend, Fields, Guest
from twinbench.backends.qemu import devices, disks
from twinbench.core import files, limits, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.guest.channel import Channel
from twinbench.guest.records import RecordReader
from twinbench.guest.script import BootJob, Toolbox
from twinbench.model import suite, vm
from twinbench.model.lock import Lock
from twinbench.model.manifest import host_arch
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

_QEMU = "qemu-system-x86_64"
_BARE = ["-machine", "q35", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]
# With `rootdelay`, a kernel that lacks the disk's driver panics after a second, which ends QEMU.
# With `rootwait` it would wait for ever.
_CMDLINE = f"console=ttyS0 root={disks.ROOT} rw init={disks.INIT} panic=-1 rootdelay=1 quiet"
# How long a kernel may take to boot under KVM before KVM counts as broken. A host with a broken KVM
# waits this long in each command, and a shorter time could reject a slow KVM that works. The value
# was chosen by judgement.
_PROBE_SECONDS = 8


class _Fields(Fields):
    def identity(self) -> tuple[str, ...]:
        """Adds the balloon, because a side may get one only since another side needs it."""
        return (*super().identity(), devices.BALLOON_FIELD)


class Qemu(Backend):
    """Runs each guest in a new VM: under KVM where that works, and otherwise emulated."""

    enforces = frozenset({"processors", "memory"})
    honours = frozenset({"env", "kernel", "initrd", "kernel_args", "sysfs", "sysctl"})
    default_kernel = "debian:linux-image-cloud-amd64"
    boots_apart = frozenset({suite.SHARED_FOLDER})  # sharing makes all guest memory shared
    fields = _Fields(
        of_host=("qemu.version", devices.BALLOON_FIELD),  # no side can set the balloon by itself
        never_mixed={"accelerator": "KVM and emulated results are never compared"},
        remarks={
            ("accelerator", "kvm"): ("KVM", ""),
            ("accelerator", "tcg"): (
                "emulated",
                "emulated, so the ratios describe QEMU's emulator and not real hardware.",
            ),
            (devices.BALLOON_FIELD, devices.BALLOON_KIND): ("page reporting", ""),
        },
    )
    mismatch_hint = "Check that the side's kernel arguments do not undo its other settings."

    _watch: unpacked.ChangeDetector | None = None
    _run_has_balloon = False

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._accelerator = _chosen_accelerator()
        self._devices = devices.Devices(workspace)

    @functools.cached_property
    def _version(self) -> str:
        """QEMU's version. Reading it first checks that the host has all that this backend needs."""
        unpacked.require_namespaces("qemu")
        if host_arch() != "x86_64":
            raise TwinbenchError("the qemu backend needs an x86_64 host", "Use --backend local.")
        banner = process.run([process.require(_QEMU, "qemu-system-x86"), "--version"], hint="")
        process.require("mke2fs", "e2fsprogs")
        return banner.partition("version ")[2].partition(" ")[0].strip()

    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        found = {"qemu.version": self._version} | (self._watch.facts() if self._watch else {})
        if kernel and not self._accelerator:
            with self._workspace.reporter.progress("Trying KVM", None, ""):
                works = _kvm_works(self._workspace.store.path(kernel.sha256))
            self._accelerator = "kvm" if works else "tcg"
        return found | ({"accelerator": self._accelerator} if self._accelerator else {})

    def install(self, lock: Lock) -> None:
        self._disk = disks.disk(lock.image, self._workspace)
        self._watch = unpacked.ChangeDetector(self._disk, lock.image)
        self._toolbox = Toolbox()

    @contextlib.contextmanager
    def session(self, sides: list[Side]) -> Iterator[None]:
        """Gives every side a balloon if any side needs one.

        Otherwise the cost of the balloon would look like an effect of that side's setting.
        """
        self._run_has_balloon = any(map(devices.needs_balloon, sides))
        try:
            yield
        finally:
            self._run_has_balloon = False

    def _has_balloon(self, side: Side) -> bool:
        return self._run_has_balloon or devices.needs_balloon(side)

    def processors(self, side: Side) -> int:
        return int((vm.DEFAULTS | side.vm)["processors"])

    @contextlib.contextmanager
    def _qemu_command(
        self, side: Side, script: bytes, works: Sequence[Work]
    ) -> Iterator[tuple[list[str], Path]]:
        """Yields QEMU's command line, and the scratch folder to start it in.

        QEMU's options cannot quote a path, so the folder has a short link to each file.
        """
        folder = self._workspace.home.scratch("round")
        folder.mkdir()
        (folder / "disk").symlink_to(self._disk)
        if self._has_balloon(side):
            script = self._devices.balloon_set_up(side).encode() + script
        script = disks.script_start(works).encode() + script
        (folder / "script").write_bytes(script + bytes(tar.padding(len(script))))
        settings = vm.DEFAULTS | side.vm
        accelerator = self.system(side.kernel)["accelerator"]
        command = [
            *(_QEMU, *_BARE, "-nic", "none", "-sandbox", "on", "-accel", accelerator),
            *(("-cpu", "host") if accelerator == "kvm" else ()),
            *("-smp", str(settings["processors"])),
            *("-m", f"{vm.memory_bytes(settings) // limits.MIB}M"),
            *("-append", " ".join([_CMDLINE, *side.kernel_args])),
            # By default, QEMU pauses a guest for ever when the host's disk is full.
            *("-drive", "if=none,id=root,format=raw,snapshot=on,werror=report,file=disk"),
            *("-drive", "if=none,id=script,format=raw,file=script"),
            *("-device", "nvme,serial=twinbench"),
            *("-device", "nvme-ns,drive=root,nsid=1", "-device", "nvme-ns,drive=script,nsid=2"),
            *disks.attach(works, self._workspace.store, folder),
            *(devices.BALLOON_OPTIONS if self._has_balloon(side) else ()),
            *("-chardev", "stdio,id=records,signal=off"),
            *("-serial", "file:console.log", "-serial", "chardev:records"),
        ]
        for role, file in side.boot_files().items():
            if role != "modules":
                (folder / role).symlink_to(self._workspace.store.path(file.sha256))
                command += [f"-{role}", role]
        try:
            yield command, folder
        finally:
            files.remove_tree(folder)

    @contextlib.contextmanager
    def boot(self, job: BootJob) -> Iterator[Guest]:
        with self._devices.provided(job.uses(), job.side, job.has_views) as equipment:
            job = dataclasses.replace(job, toolbox=self._toolbox, access=equipment.access)
            works = job.archives()
            with self._qemu_command(job.side, job.script(), works) as (command, folder):
                command += equipment.options
                diagnose = functools.partial(_diagnose, folder / "console.log")
                with Channel(command, diagnose, env=_environment(folder), cwd=folder) as channel:
                    guest = Guest(RecordReader(channel, job))
                    if self._has_balloon(job.side):
                        guest.facts[devices.BALLOON_FIELD] = devices.BALLOON_KIND
                    yield guest

    def profile_hertz(self) -> int:
        """Returns a lower frequency under emulation, chosen by judgement.

        An emulated interrupt is so slow that frequent ones would change what is profiled.
        """
        return 251 if self._accelerator == "tcg" else super().profile_hertz()

    def lacks(self, use: str, side: Side) -> str:
        return devices.lacks(use, self._workspace.home)

    def shell(self, side: Side, script: str, works: Sequence[Work] = ()) -> None:
        if not sys.stdin.isatty():
            raise TwinbenchError("a QEMU guest's shell needs a terminal", "Use --backend local.")
        with self._qemu_command(side, f"exec 2>&1\n{script}\n".encode(), works) as (
            command,
            folder,
        ):
            subprocess.run(process.tethered(command), env=_environment(folder), cwd=folder)

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        return files.matching(workspace.home.unpacked, r"[0-9a-f]{64}-[0-9a-f]{8}\.ext4(\.stamp)?")


def _environment(folder: Path) -> dict[str, str]:
    return {**os.environ, "TMPDIR": str(folder)}  # where the throw-away copy of the disk goes


def _chosen_accelerator() -> str:
    """Returns "kvm" or "tcg" (emulation), or "" if `_kvm_works` must decide."""
    chosen = os.environ.get("TWINBENCH_QEMU_ACCEL", "")
    if chosen not in ("", "kvm", "tcg"):
        raise TwinbenchError(f"TWINBENCH_QEMU_ACCEL is '{chosen}'", "Set it to kvm or tcg.")
    return chosen or ("" if os.access("/dev/kvm", os.R_OK | os.W_OK) else "tcg")


def _kvm_works(kernel: Path) -> bool:
    """Returns whether a real kernel boots under KVM.

    A lesser test is not enough: on a host that is itself a VM, KVM can run the firmware and then
    hang. The kernel gets no disk, so it panics when it tries to mount its root, and that ends QEMU.
    """
    probe = [_QEMU, *_BARE, "-accel", "kvm", "-cpu", "host", "-smp", "2", "-m", "512M"]
    probe += ["-kernel", str(kernel), "-append", "console=ttyS0 quiet panic=-1", "-serial", "stdio"]
    try:
        return b"Unable to mount root" in process.attempt(probe, timeout=_PROBE_SECONDS).stdout
    except TwinbenchError:
        return False


def _diagnose(console: Path, stray: bytes, errors: bytes) -> tuple[str, str]:
    """Returns the cause and the hint for a guest that ended too early, from its console log."""
    if devices.BALLOON_UNUSED.encode() in stray:
        return process.last_lines(stray.decode(errors="replace")), devices.BALLOON_UNUSED_HINT
    log = b""
    with contextlib.suppress(OSError), console.open("rb") as file:
        file.seek(max(0, console.stat().st_size - 64 * limits.KIB))
        log = file.read()
    if b"Unable to mount root" in log or b"Cannot open root" in log:
        hint = (
            "The kernel found no disk. It needs NVMe and ext4 built in, as Debian's cloud kernels "
            "have, or an `initrd` that loads them."
        )
    elif b"Kernel panic" in log:
        hint = "The kernel panicked. Try without the side's `kernel_args`, or with more memory."
    else:
        hint = (
            "Check that `kernel` is an x86-64 Linux kernel with a serial console, and try without "
            "the side's `kernel_args`. If KVM is at fault, set TWINBENCH_QEMU_ACCEL=tcg."
        )
    lines = (log + stray + errors).decode(errors="replace").splitlines()
    without_traces = [
        line for line in lines if "+0x" not in line
    ]  # a stack trace would hide the cause
    return "The console log ends:\n" + process.last_lines("\n".join(without_traces), 25), hint
