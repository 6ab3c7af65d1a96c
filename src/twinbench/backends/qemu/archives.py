"""Archives of work, as further disks of a QEMU guest."""

from collections.abc import Sequence
from pathlib import Path

from twinbench.guest.work_copies import archives_in
from twinbench.model.work import Work
from twinbench.store.store import Store

_FOLDER = "/dev/archives"
_FIRST_NAMESPACE = 11  # the lower numbers are for the guest's other disks


def attach(works: Sequence[Work], store: Store, folder: Path) -> list[str]:
    """Returns options for a QEMU that runs in `folder`. The guest cannot change the store."""
    options = []
    for number, work in enumerate(works, _FIRST_NAMESPACE):
        name = f"work{number}"
        (folder / name).symlink_to(store.path(work.sha256))
        options += ["-drive", f"if=none,id={name},format=raw,snapshot=on,file={name}"]
        options += ["-device", f"nvme-ns,drive={name},nsid={number}"]
    return options


def script_start(works: Sequence[Work]) -> str:
    """The kernel names the disks in whatever order they answer."""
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
