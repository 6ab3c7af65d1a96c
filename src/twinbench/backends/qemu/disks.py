"""The disks of a QEMU guest: an ext4 root disk, and one disk for each archive of work.

The root disk is made once for each image, without root rights. QEMU sends a guest's writes to a
temporary file, so no boot changes it.
"""

import hashlib
import re
import struct
from collections.abc import Sequence
from pathlib import Path

from twinbench.backends import unpacked
from twinbench.core import limits, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.guest.script import archives_in
from twinbench.image.cache import ImageCache, image_entries
from twinbench.model.lock import ImageDigest
from twinbench.model.work import Work
from twinbench.store.store import Store
from twinbench.store.workspace import Workspace

INIT = "/.twinbench-init"
# Newer kernels number NVMe disks in the order in which they answer. So the kernel is told to find
# its root by a partition id, which is made from this disk signature.
_SIGNATURE = 0x74776221
ROOT = f"PARTUUID={_SIGNATURE:08x}-01"
_START = limits.MIB  # the offset of the only partition
# The room that benchmarks have for their files. The disk is a sparse file, so this costs the host
# almost nothing until a guest writes there. The value was chosen by judgement.
_FREE = 16 * limits.GIB
_HINT = "Free some disk space, or run `twinbench clean`."

_TYPES = {
    tar.Kind.FILE: 0o100000,
    tar.Kind.FOLDER: 0o040000,
    tar.Kind.SYMLINK: 0o120000,
    tar.Kind.FIFO: 0o010000,
}

_FOLDER = "/dev/archives"
_FIRST_NAMESPACE = 11  # the lower numbers are for the guest's other disks


def disk(image: ImageDigest, workspace: Workspace) -> Path:
    """Returns the image's root disk, and makes it first if necessary.

    Its name includes a hash of `init.sh`, so a change to that file makes a new disk.
    """
    init = Path(__file__).with_name("init.sh").read_text(encoding="utf-8").encode()
    target = workspace.home.unpacked / f"{image.sha256}-{hashlib.sha256(init).hexdigest()[:8]}.ext4"
    with unpacked.making(workspace, "disk"):
        if not unpacked.is_intact(target):
            unpacked.discard(target, workspace)
            unpacked.keep(_make(image, init, workspace), target)
    return target


def attach(works: Sequence[Work], store: Store, folder: Path) -> list[str]:
    """Returns the options that attach each archive as a disk, for a QEMU that runs in `folder`.

    The disks are snapshots, so the guest cannot change the files in the store.
    """
    options = []
    for number, work in enumerate(works, _FIRST_NAMESPACE):
        name = f"work{number}"
        (folder / name).symlink_to(store.path(work.sha256))
        options += ["-drive", f"if=none,id={name},format=raw,snapshot=on,file={name}"]
        options += ["-device", f"nvme-ns,drive={name},nsid={number}"]
    return options


def script_start(works: Sequence[Work]) -> str:
    """Returns shell code that links each archive's disk into one folder, under its hash.

    The kernel names disks in the order in which they answer, so each is found by its NVMe namespace
    id.
    """
    lines = [f"busybox mkdir {_FOLDER}"] if works else []
    for number, work in enumerate(works, _FIRST_NAMESPACE):
        lines += [
            f"until disk=$(busybox grep -lx {number} /sys/block/nvme0n*/nsid); do",
            "    busybox sleep 0.1",
            "done",
            "disk=${disk%/nsid}",
            f"busybox ln -s /dev/${{disk##*/}} {_FOLDER}/{work.sha256}",
        ]
    return "\n".join([*lines, archives_in(_FOLDER)])


def _make(image: ImageDigest, init: bytes, workspace: Workspace) -> Path:
    """Makes the root disk in a scratch folder, and returns its path."""
    tree = unpacked.tree(image, workspace)
    folder = workspace.home.scratch("disk")
    folder.mkdir()
    (folder / "init").write_bytes(init)
    with workspace.reporter.progress("Making the disk", None, ""):
        with (folder / "disk").open("wb") as file:
            blocks = (2 * image.size + _FREE) // limits.KIB
            file.truncate(_START + blocks * limits.KIB)
        # Initialise the inode tables and the journal now. Otherwise the guest's kernel would do
        # it in the background, while benchmarks run.
        options = [
            "-q",
            "-t",
            "ext4",
            "-E",
            f"lazy_itable_init=0,lazy_journal_init=0,offset={_START}",
        ]
        mke2fs = [
            process.require("mke2fs", "e2fsprogs"),
            *options,
            "-d",
            str(tree),
            "disk",
            f"{blocks}k",
        ]
        process.run(["unshare", "--map-root-user", *mke2fs], cwd=folder, hint=_HINT)
        with image_entries(ImageCache(workspace.home, workspace.reporter).path(image)) as entries:
            # Unpacking lost the owners, and with them perhaps a set-gid bit.
            wanted = {
                f"/{path}": (node.uid, node.gid, _TYPES[node.kind] | node.mode)
                for path, node in entries.items()
                if node.uid or node.gid or node.mode & 0o6000
            }
        _set_inodes(folder, wanted | {INIT: (0, 0, 0o100755)})
    with (folder / "disk").open("r+b") as file:  # the partition table, in MBR form
        partition = struct.pack("<4xB3xII", 0x83, _START // 512, 2 * blocks)
        file.write(struct.pack("<440xI2x64sH", _SIGNATURE, partition, 0xAA55))
    return folder / "disk"


def _set_inodes(folder: Path, wanted: dict[str, tuple[int, int, int]]) -> None:
    """Copies the init script onto the disk, and gives each path its uid, gid and mode.

    debugfs exits with 0 even when a command fails, so every value is read back.
    """
    commands = [f"write init {INIT[1:]}"]
    for path, (uid, gid, mode) in wanted.items():
        quoted = '"' + path.replace('"', '""') + '"'
        commands += [f"sif {quoted} uid {uid}", f"sif {quoted} gid {gid}"]
        commands += [f"sif {quoted} mode 0{mode:o}", f"stat {quoted}"]
    output = process.run(
        [process.require("debugfs", "e2fsprogs"), "-w", "-f", "-", f"disk?offset={_START}"],
        stdin=tar.encode("\n".join(commands) + "\n"),
        cwd=folder,
        hint=_HINT,
    )
    pattern = r"(?m)^Inode: .*Mode: +(\d+).*\n.*\nUser: +(\d+) +Group: +(\d+)"
    found = [(int(uid), int(gid), int(mode, 8)) for mode, uid, gid in re.findall(pattern, output)]
    if found != [(uid, gid, mode & 0o7777) for uid, gid, mode in wanted.values()]:
        raise TwinbenchError("debugfs did not set the owners and modes on the disk", _HINT)
