"""The official Go archive, which goes to /usr/local/go."""

from pathlib import Path

from twinbench.core.errors import ArchiveError
from twinbench.core.tar import Kind
from twinbench.image.tree import Entries, Node, Spool
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Input, Lock
from twinbench.model.manifest import Go
from twinbench.sources import release
from twinbench.store.workspace import Workspace

_ELF_MACHINES = {b"\x3e\x00": "x86_64", b"\xb7\x00": "aarch64"}


def archive_name(version: str, arch: str) -> str:
    return f"go{version}.linux-{ARCHES[arch]}.tar.gz"


def pin(go: Go, arch: str, workspace: Workspace, old: Lock | None) -> Input:
    """Stores the official archive of a Go version, and returns its pin."""
    path = archive_name(go.version, arch)
    wanted = release.WantedRelease(
        "go", path, release.Release(go.version, arch), go.sha256.get(arch)
    )
    return release.pin(wanted, old.go if old else None, _identify, workspace)


def _identify(path: Path, workspace: Workspace) -> release.Release:
    found = release.read_small_files(path, ("go/VERSION", "go/bin/go"), workspace)
    version = release.first_line(found.get("go/VERSION", b"")).removeprefix("go")
    return release.Release(version, _ELF_MACHINES.get(found.get("go/bin/go", b"")[18:20], ""))


def unpack(path: Path, version: str, spool: Spool) -> Entries:
    """Returns the entries of /usr/local/go, and links to `go` and `gofmt` in /usr/local/bin."""
    entries = spool.gzipped(path)
    if any(name.partition("/")[0] != "go" for name in entries) or "go/VERSION" not in entries:
        raise ArchiveError("it does not have the layout of an official Go archive")
    found = entries["go/VERSION"].read().partition(b"\n")[0].decode(errors="replace")
    if found != f"go{version}":
        hint = "If you changed `go.version`, the manifest's `go.sha256` is stale: replace it."
        raise ArchiveError(f"it holds {found}, not go{version}", hint)
    links = {
        f"usr/local/bin/{name}": Node(Kind.SYMLINK, 0o777, link=f"../go/bin/{name}")
        for name in ("go", "gofmt")
    }
    return {f"usr/local/{name}": node for name, node in entries.items()} | links


def go_env(lock: Lock, workspace: Workspace) -> bytes:
    """Returns the go.env file of a lock's toolchain, which holds Go's default settings."""
    if not (lock.go and lock.manifest.go):
        return b""
    workspace.fetch(lock.go, lambda amount: None)
    with Spool(workspace.home.claim()) as spool:
        entries = unpack(workspace.store.path(lock.go.sha256), lock.manifest.go.version, spool)
        defaults = entries.get("usr/local/go/go.env")
        return defaults.read() if defaults else b""
