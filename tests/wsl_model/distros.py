"""Registered distributions: their import and removal."""

import contextlib
import dataclasses
import os
import re
import subprocess
import uuid
from pathlib import Path

from .messages import Failure

CONTEXT = "Wsl/Service/RegisterDistro"


@dataclasses.dataclass(eq=False)
class Distro:
    name: str
    folder: Path
    tree: Path
    version: int
    state: str = "Installing"
    processes: set = dataclasses.field(default_factory=set)

    @property
    def disk(self):
        """The placeholder in `folder`; the files themselves are in `tree`."""
        return self.folder / ("ext4.vhdx" if self.version == 2 else "rootfs")


def create(machine, name, folder, version):
    """Register an empty distribution in the state Installing."""
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,256}", name) or name.lower() == "legacy":
        raise Failure(f"{CONTEXT}/E_INVALIDARG")
    distro = Distro(name, folder, machine.folder / "trees" / uuid.uuid4().hex, version)
    with machine.lock:
        for other in machine.distros.values():
            if other.name.lower() == name.lower():
                busy = other.state == "Installing"
                code = "E_ILLEGAL_STATE_CHANGE" if busy else "ERROR_ALREADY_EXISTS"
                raise Failure(f"{CONTEXT}/{code}")
            if other.folder.resolve() == folder.resolve():
                raise Failure(f"{CONTEXT}/ERROR_FILE_EXISTS")
        if distro.disk.exists():
            raise Failure(f"{CONTEXT}/ERROR_FILE_EXISTS")
        folder.mkdir(parents=True, exist_ok=True)
        distro.disk.write_bytes(b"vhdxfile")
        distro.tree.mkdir(parents=True)
        machine.distros[name] = distro
    return distro


def register(machine, call, name, folder, archive, version):
    """Import `archive`, or leave nothing behind."""
    distro = create(machine, name, folder, version)
    if machine.interrupt_import:
        machine.interrupt_import = False
        raise Failure(f"{CONTEXT}/E_ABORT")
    try:
        if version == 2:
            machine.start_vm(CONTEXT, call.warn)
        _unpack(call, archive, distro.tree)
    except Failure:
        _delete(machine, distro)
        raise
    with machine.lock:
        distro.state = "Stopped"
        machine.default = machine.default or name
    return distro


def _unpack(call, archive, tree):
    # Only root could set owners or make device nodes, and /dev is mounted over anyway.
    options = ["--no-same-owner", "--anchored", "--exclude=dev/*", "--exclude=./dev/*"]
    tar = subprocess.run(["tar", "-xpf", archive, "-C", tree, *options], capture_output=True)
    if tar.returncode:
        call.send(b"2", tar.stderr)
        raise Failure(f"{CONTEXT}/WSL_E_IMPORT_FAILED")
    if not (os.path.lexists(tree / "etc") or os.path.lexists(tree / "bin/sh")):
        raise Failure(f"{CONTEXT}/WSL_E_NOT_A_LINUX_DISTRO")


def unregister(machine, distro):
    machine.stop_distro(distro)
    _delete(machine, distro)
    with contextlib.suppress(OSError):
        distro.folder.rmdir()


def _delete(machine, distro):
    with machine.lock:
        machine.distros.pop(distro.name, None)
        if machine.default == distro.name:
            usable = (d.name for d in machine.distros.values() if d.state != "Installing")
            machine.default = next(usable, None)
    distro.disk.unlink(missing_ok=True)
    subprocess.run(["chmod", "-R", "u+rwX", distro.tree], capture_output=True)
    subprocess.run(["rm", "-rf", distro.tree], capture_output=True)
