"""One copy of a Debian or Ubuntu archive, and which copies to use."""

import contextlib
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from twinbench.core import files
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance
from twinbench.model.lock import Input
from twinbench.sources.debian import apt_helper, distros, host
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.store import mirrors
from twinbench.store.refusals import BucketRefusedError
from twinbench.store.workspace import Workspace

_WEB = ("http://", "https://")


class Mirror:
    """`name` is the one for `--mirror`."""

    def __init__(self, workspace: Workspace, name: str, address: str) -> None:
        self.name = name
        self.address = address
        self._workspace = workspace

    def __str__(self) -> str:
        return hide_passwords(self.address)

    def get(self, path: str, limit: int, advance: Advance = lambda amount: None) -> Path:
        """Downloads one file to a scratch path, unchecked."""
        source = self._workspace.mirrors
        try:
            return source.get(self.name, path, limit=limit, advance=advance, mirror=self.address)
        except BucketRefusedError as error:
            raise NotOnMirrorError(error.message, error.hint) from None

    def read(self, path: str, limit: int) -> bytes:
        target = self.get(path, limit)
        try:
            return files.read_capped(target, limit)
        finally:
            target.unlink()

    def store(self, items: Sequence[Input], advance: Advance) -> None:
        """Stores those of the packages that this mirror has."""
        for item in items:
            with contextlib.suppress(NotOnMirrorError):
                partial = self.get(item.path, item.size, advance)
                self._workspace.accept(partial, self.name, item.path, item.sha256)


class MirrorThroughApt(Mirror):
    def get(self, path: str, limit: int, advance: Advance = lambda amount: None) -> Path:
        wanted = self._wanted(path)
        self._download(f"{self}/{path}", lambda: [wanted], lambda: None)
        mirrors.refuse_web_page(wanted.target, f"{self}/{path}")
        advance(wanted.target.stat().st_size)
        return wanted.target

    def store(self, items: Sequence[Input], advance: Advance) -> None:
        waiting = {item: self._wanted(item.path, item.sha256) for item in items}

        def keep_arrivals() -> None:
            """As they come, so that neither a failure nor Ctrl-C loses them."""
            for item, (_, target, _) in list(waiting.items()):
                with contextlib.suppress(FileNotFoundError):
                    is_whole = target.stat().st_size == item.size
                    if is_whole and self._workspace.store.share(target, item.sha256):
                        del waiting[item]
                        advance(item.size)

        what = items[0].name if len(items) == 1 else f"{len(items)} packages"
        with contextlib.suppress(NotOnMirrorError):
            self._download(what, lambda: list(waiting.values()), keep_arrivals)

    def _wanted(self, path: str, sha256: str = "") -> apt_helper.Wanted:
        self._workspace.mirrors.require_online(path)
        target = self._workspace.home.scratch("download")
        return apt_helper.Wanted(f"{self.address}/{quote(path)}", target, sha256)

    def _download(
        self, what: str, waiting: Callable[[], list[apt_helper.Wanted]], tend: Callable[[], None]
    ) -> None:
        try:
            apt_helper.Download(what, self._workspace.reporter.note, tend).run(waiting)
        except TwinbenchError as error:
            error.hint = mirrors.ways_on(self.name)
            raise


class MirrorFinder:
    """The user's setting comes first, then the base's own sources, then the host's apt."""

    def __init__(
        self, workspace: Workspace, distro: str, arch: str, base: Callable[[], AptConfig | None]
    ) -> None:
        self._workspace = workspace
        self._distro = distro
        self._arch = arch
        self._base = base

    @cached_property
    def host(self) -> AptConfig:
        return host.read(self._distro, self._arch)

    def find(self, archive: str) -> list[Mirror]:
        """In the order to try. If there is none, only the publisher's servers are left."""
        if named := self._workspace.mirrors.location(archive):
            return [Mirror(self._workspace, archive, item) for item in self._with_ports(named)]
        base = self._base()
        # A base may be a stranger's, so it does not get to choose among apt's other methods.
        own = [uri for uri in base.mirrors.get(archive, []) if _is_usable(uri)] if base else []
        return [self._of_apt(archive, uri) for uri in own or self.host.mirrors.get(archive, [])]

    def publishers(self, archive: str) -> list[Mirror]:
        """None if the user named a snapshot service: they may not want another host asked."""
        if self._workspace.mirrors.is_chosen(f"{self._distro}-snapshot"):
            return []
        addresses = distros.PUBLISHERS["ubuntu-ports" if self._is_a_port else archive]
        return [Mirror(self._workspace, archive, address) for address in addresses]

    @property
    def _is_a_port(self) -> bool:
        return self._distro == "ubuntu" and self._arch != "x86_64"

    def _with_ports(self, named: str) -> list[str]:
        """Mirrors of Ubuntu keep Arm's packages in `ubuntu-ports`, beside `ubuntu`."""
        if not self._is_a_port or "ports" in Path(named).name:
            return [named]
        ports = mirrors.beside(named, "ubuntu-ports")
        folder = mirrors.folder_of(ports)
        return [named] if folder and not folder.is_dir() else [ports, named]

    def _of_apt(self, archive: str, uri: str) -> Mirror:
        if address := _as_file_address(uri):
            return Mirror(self._workspace, archive, address)
        if apt_helper.is_installed():
            return MirrorThroughApt(self._workspace, archive, uri)
        if not uri.startswith(_WEB):
            raise TwinbenchError(
                f"only apt can reach {hide_passwords(uri)}, and this host does not have it",
                mirrors.ways_on(archive),
            )
        return Mirror(self._workspace, archive, uri)


def _as_file_address(uri: str) -> str:
    return re.sub("^copy:", "file:", uri) if uri.startswith(("file:", "copy:")) else ""


def _is_usable(uri: str) -> bool:
    """A folder that a base names is one of the machine that made it, which may be this one."""
    folder = mirrors.folder_of(address) if (address := _as_file_address(uri)) else None
    return (folder / "dists").is_dir() if folder else uri.startswith(_WEB)
