"""Unpacks an image into a folder, for the backends that run on Linux.

The folder is kept for later commands, and the user could edit it meanwhile. So `keep` saves a stamp
beside it, which is a digest of every file's change time, and `is_intact` compares that before each
use. QEMU's disks are guarded in the same way.
"""

import contextlib
import hashlib
import os
import stat
import sys
import time
from pathlib import Path

from twinbench.core import files, privacy, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.core.tar import Kind
from twinbench.image.cache import ImageCache, image_entries
from twinbench.image.tree import Entries, Node
from twinbench.model.lock import ImageDigest
from twinbench.model.run_data import Fingerprint
from twinbench.store.workspace import Workspace

# The share of a run's time that `ChangeDetector` may spend on checking. With more, it would notice
# a change sooner. The value was chosen by judgement.
_CHECK_TIME_SHARE = 0.01
_ALLOW_NAMESPACES = (
    "Allow them as root: `sysctl user.max_user_namespaces=15000`, and on Debian "
    "`sysctl kernel.unprivileged_userns_clone=1` or on Ubuntu "
    "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
    "In a container, its seccomp profile must allow `unshare` and `mount`."
)


def require_namespaces(backend: str) -> None:
    """Raises, with a remedy, unless this host lets the user create user namespaces."""
    if sys.platform != "linux":
        raise TwinbenchError(f"the {backend} backend needs Linux", "On Windows, use --backend wsl.")
    for program in ("unshare", "setpriv", "taskset"):
        process.require(program, "util-linux")
    probe = ["unshare", "--map-root-user", "--mount-proc", "--pid", "--fork", "--net", "true"]
    done = process.attempt(probe, timeout=30)
    if done.returncode:
        printed = done.stderr.decode(errors="replace").strip()
        raise TwinbenchError(f"this host forbids user namespaces ({printed})", _ALLOW_NAMESPACES)


def tree(image: ImageDigest, workspace: Workspace) -> Path:
    """Returns the folder that holds the image's files, and unpacks it first if necessary.

    Every file there belongs to the user, who appears as root inside a user namespace.
    """
    target = workspace.home.unpacked / image.sha256
    with making(workspace):
        if not is_intact(target):
            discard(target, workspace)
            partial = workspace.home.scratch("tree")
            partial.mkdir()
            with workspace.reporter.progress("Unpacking the image", None, ""):
                archive = ImageCache(workspace.home, workspace.reporter).checked(image)
                options = ["--no-same-owner", "--delay-directory-restore"]
                hint = "Free some disk space, or run `twinbench clean`."
                process.run(["tar", "-xpf", str(archive), *options], cwd=partial, hint=hint)
            keep(partial, target)
    return target


def owners(image: ImageDigest, workspace: Workspace) -> list[tuple[int, int, int, bytes]]:
    """Returns the uid, gid, mode and path of each entry of the image that root does not own.

    They are kept in a separate file, because an ordinary user cannot give files to others.
    """
    target = workspace.home.unpacked / f"{image.sha256}.owners"
    with making(workspace):
        if not is_intact(target):
            discard(target, workspace)
            archive = ImageCache(workspace.home, workspace.reporter).checked(image)
            with image_entries(archive) as entries:
                lines = [
                    f"{node.uid} {node.gid} {node.mode} /{path}\n"
                    for path, node in entries.items()
                    if node.uid or node.gid
                ]
            partial = workspace.home.scratch("owners")
            partial.write_bytes(tar.encode("".join(lines)))
            keep(partial, target)
        rows = [line.split(b" ", 3) for line in target.read_bytes().splitlines()]
    return [(int(uid), int(gid), int(mode), path) for uid, gid, mode, path in rows]


def making(workspace: Workspace, kind: str = "tree") -> contextlib.AbstractContextManager[bool]:
    """Returns a mutex to hold while checking or making a tree or a disk."""
    workspace.home.claim()
    workspace.home.unpacked.mkdir(0o700, exist_ok=True)  # set-uid files stay out of others' reach
    return file_mutex(workspace.home.root / f"{kind}.lock", wait=True)


def _stamp_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.stamp")


def _stamp(top: Path) -> bytes:
    """A digest of every entry's change time, which the kernel sets whenever it is altered."""
    digest, pending = hashlib.sha256(), [os.fsencode(top)]
    while pending:
        path = pending.pop()
        status = os.lstat(path)
        digest.update(b"%d %d %d\n" % (status.st_ino, status.st_size, status.st_ctime_ns))
        if stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(PermissionError):
                pending += [path + b"/" + name for name in sorted(os.listdir(path))]
    return digest.hexdigest().encode()


def keep(partial: Path, target: Path) -> None:
    """Moves a finished tree or disk to `target`, and saves its stamp."""
    partial.rename(target)
    files.write_atomically(_stamp_path(target), _stamp(target))


def is_intact(path: Path) -> bool:
    """Whether a tree or a disk is just as `keep` left it."""
    try:
        return _stamp_path(path).read_bytes() == _stamp(path)
    except OSError:
        return False


def discard(path: Path, workspace: Workspace) -> None:
    """Removes a tree or a disk that is not intact, and tells the user why."""
    if not path.exists():
        return
    workspace.reporter.note(
        f"{path} was altered or cannot be checked, so it is unpacked again from the image."
    )
    files.remove_tree(path.rename(workspace.home.scratch("altered")))


def alterations(image: ImageDigest, entries: Entries, workspace: Workspace) -> list[str]:
    """Returns lines that list how the unpacked tree differs from the image, or none.

    Unlike `is_intact`, this compares the content of every file.
    """
    top = workspace.home.unpacked / image.sha256
    if not top.is_dir():
        return []
    found = {
        os.path.relpath(os.path.join(folder, name), top)
        for folder, folders, names in os.walk(top)
        for name in (*folders, *names)
    }
    changes = [f"+ /{name}" for name in sorted(found - entries.keys())]
    for name, node in entries.items():
        with contextlib.suppress(PermissionError):
            if not os.path.lexists(top / name):
                changes.append(f"- /{name}")
            elif not _is_as_unpacked(top / name, node):
                changes.append(f"~ /{name}")
    if not changes:
        return []
    heading = f"The unpacked tree {top} was altered; the next `bench` unpacks it again:"
    return [heading, *map(privacy.printable, changes)]


def _is_as_unpacked(path: Path, node: Node) -> bool:
    mode = path.lstat().st_mode
    if node.kind is Kind.SYMLINK:
        return stat.S_ISLNK(mode) and os.readlink(path) == node.link
    if mode & 0o777 != node.mode & 0o777:
        return False
    if node.kind is Kind.FILE:
        return stat.S_ISREG(mode) and files.sha256_of(path) == node.digest()
    return stat.S_ISDIR(mode) == (node.kind is Kind.FOLDER)


class ChangeDetector:
    """Notices when a tree or a disk is altered during a run.

    The guest cannot be relied on for that, because the later boots of a run do not hash their tools
    again.
    """

    def __init__(self, path: Path, image: ImageDigest) -> None:
        self._path = path
        self._state = image.sha256
        self._next_check = 0.0

    def facts(self) -> Fingerprint:
        """Returns the field `tool.image`: the image's hash, or "altered" after any change."""
        started = time.monotonic()
        if started >= self._next_check:
            if not is_intact(self._path):
                self._state = "altered"
            self._next_check = started + (time.monotonic() - started) / _CHECK_TIME_SHARE
        return {"tool.image": self._state}
