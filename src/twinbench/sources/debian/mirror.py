"""One copy of a Debian or Ubuntu archive, and which copies to use."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from twinbench.core import files, limits, process
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Input, Package
from twinbench.sources.debian import apt_config, distros
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.store import mirrors
from twinbench.store.mirrors import PAUSES, POLL_SECONDS, BucketRefusedError, DownloadTimer, Note
from twinbench.store.workspace import Workspace

# --------------------------------------------------------------------------------------------------
# Downloading through the host's apt, so that its proxies, passwords and certificates apply.
#
# apt alone would wait for a dripping mirror for ever, so this watches it.


PROGRAM = "/usr/lib/apt/apt-helper"
_OPTIONS = (
    "-qq",
    "-oAPT::Sandbox::User=root",  # apt's own user cannot write to our scratch folder
    "-oAcquire::Retries=1",
    # apt 2.6 can hang for ever after a delayed retry, so twinbench makes the pauses itself.
    "-oAcquire::Retries::Delay=false",
)
_NETWORK_FAULT = re.compile(
    r"Could not (handshake|connect)|Unable to connect|Connection (failed|timed out)"
    r"|Error (reading from|writing to) (the )?server|Temporary failure|  (408|429|5\d\d)  "
)


class AptDownload(NamedTuple):
    url: str
    target: Path
    sha256: str = ""


class _NetworkError(TwinbenchError):
    """apt failed in a way that another try may get past."""


def is_installed() -> bool:
    return sys.platform == "linux" and os.access(PROGRAM, os.X_OK)


class Download:
    """It may go on for as long as its files grow.

    `tend` is called often while apt runs, and once after it has ended in any way.
    """

    def __init__(self, what: str, note: Note, tend: Callable[[], None] = lambda: None) -> None:
        self._what = what
        self._note = note
        self._tend = tend
        self._watch = DownloadTimer(what, note)
        self._largest: dict[Path, int] = {}

    def run(self, waiting: Callable[[], Sequence[AptDownload]]) -> None:
        """`waiting` gives the files for each try. An absent file does not stop the others."""
        for number, pause in enumerate(PAUSES):
            with contextlib.suppress(_NetworkError):
                return self._try(waiting())
            if number == 0:
                self._note(f"apt could not download {self._what}; trying again.")
            time.sleep(pause)
        self._try(waiting())

    def _try(self, files: Sequence[AptDownload]) -> None:
        if not files:
            return
        command = [PROGRAM, *_OPTIONS, "download-file"]
        for url, target, sha256 in files:
            command += [url, str(target), f"SHA256:{sha256}" if sha256 else ""]
            self._largest.setdefault(target, 0)
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                process.tethered(command),
                env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "", **_socks_proxies()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as child:
                try:
                    self._follow(child)
                finally:
                    child.kill()
                    self._tend()
            output.seek(0)
            said = output.read().decode(errors="replace")
        if child.returncode:
            raise self._failure(said)

    def _failure(self, said: str) -> TwinbenchError:
        causes = re.findall(r"(?m)^E: Failed to fetch .*", said)
        if causes and all(re.search(r"  4(04|10) ", cause) for cause in causes):
            return NotOnMirrorError(f"{self._what} is not on the mirror")
        message = hide_passwords(f"apt cannot download {self._what}:\n{process.last_lines(said)}")
        if _NETWORK_FAULT.search(said) and "Certificate verification failed" not in said:
            return _NetworkError(message)
        return TwinbenchError(message)

    def _follow(self, child: subprocess.Popen[bytes]) -> None:
        while child.returncode is None:
            try:
                child.wait(POLL_SECONDS)
            except subprocess.TimeoutExpired:
                self._tend()
                self._watch.check(self._received())

    def _received(self) -> int:
        for path, size in self._largest.items():
            with contextlib.suppress(FileNotFoundError):
                self._largest[path] = max(path.stat().st_size, size)
        return sum(self._largest.values())


def _socks_proxies() -> dict[str, str]:
    """A SOCKS 5 proxy as apt wants it: apt ignores ALL_PROXY, and knows only `socks5h`."""
    from urllib.request import getproxies_environment  # slow to import

    named = getproxies_environment()
    for_apt: dict[str, str] = {}
    for scheme in ("http", "https"):
        kind, _, address = named.get(scheme, named.get("all", "")).partition("://")
        if kind.lower() in ("socks", "socks5", "socks5h"):
            for_apt |= {f"{scheme}_proxy": f"socks5h://{address}", "no_proxy": named.get("no", "")}
    return for_apt


# --------------------------------------------------------------------------------------------------
# One copy of a Debian or Ubuntu archive, and which copies to use.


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

    def _wanted(self, path: str, sha256: str = "") -> AptDownload:
        self._workspace.mirrors.require_online(path)
        target = self._workspace.home.scratch("download")
        return AptDownload(f"{self.address}/{quote(path)}", target, sha256)

    def _download(
        self, what: str, waiting: Callable[[], list[AptDownload]], tend: Callable[[], None]
    ) -> None:
        try:
            Download(what, self._workspace.reporter.note, tend).run(waiting)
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
        return apt_config.read(self._distro, self._arch)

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
        if is_installed():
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


# --------------------------------------------------------------------------------------------------
# The publishers' snapshot services, which keep each archive as it was at every time.


_TIME = "%Y%m%dT%H%M%SZ"
_CONNECTIONS = threading.Semaphore(2)  # Debian's service turns away those who ask for more


class _KnownFile(msgspec.Struct):
    architecture: str
    hash: str


class _Answer(msgspec.Struct):
    result: list[_KnownFile]


def time_text(time: datetime) -> str:
    return time.astimezone(UTC).strftime(_TIME)


def today() -> str:
    """The start of the day, so that the answers cannot change from one request to the next."""
    return time_text(datetime.now(UTC).replace(hour=0, minute=0, second=0))


class Snapshots:
    def __init__(self, workspace: Workspace, archive: str) -> None:
        self._workspace = workspace
        self._archive = archive
        self._name = f"{distros.ARCHIVES[archive]}-snapshot"
        self.site = Mirror(workspace, self._name, workspace.mirrors.location(self._name) or "")

    @property
    def is_allowed(self) -> bool:
        """Whoever names a mirror may not want any other host to be asked."""
        mirrors = self._workspace.mirrors
        return mirrors.is_chosen(self._name) or not mirrors.location(self._archive)

    def at(self, time: str) -> Mirror:
        return Mirror(self._workspace, self._name, f"{self.site.address}/{self._folder(time)}")

    def _folder(self, time: str) -> str:
        return f"ubuntu/{time}" if self._archive == "ubuntu" else f"archive/{self._archive}/{time}"

    def store(self, package: Package, arch: str, advance: Advance) -> None:
        item = package.input
        with _CONNECTIONS:
            for path in self._paths(package, arch):
                try:
                    partial = self.site.get(path, item.size, advance)
                except NotOnMirrorError:
                    continue
                self._workspace.accept(partial, self._name, item.path, item.sha256)
                return
        raise NotOnMirrorError(f"{self.site} does not have it")

    def _paths(self, package: Package, arch: str) -> Iterator[str]:
        for moment in _times(package.snapshot):
            yield f"{self._folder(moment)}/{package.input.path}"
        if self._archive != "ubuntu":
            yield from self._by_version(package, arch)

    def _by_version(self, package: Package, arch: str) -> list[str]:
        """Debian's service can also be asked by version, which serves a lock that has no times."""
        try:
            path = f"mr/binary/{package.name}/{package.version}/binfiles"
            answer = msgspec.json.decode(self.site.read(path, limits.MIB), type=_Answer)
        except (NotOnMirrorError, msgspec.DecodeError):
            return []
        fitting = (ARCHES[arch], "all")
        return [f"file/{known.hash}" for known in answer.result if known.architecture in fitting]


def _times(locked: str) -> list[str]:
    """The service copies an index some hours after its date, so a new package is there a day on."""
    if not locked:
        return [today()]
    try:
        next_day = datetime.strptime(locked, _TIME).replace(tzinfo=UTC) + timedelta(days=1)
    except (ValueError, OverflowError):
        raise TwinbenchError(f"the lock's time {locked} is not a date") from None
    return [locked, time_text(min(next_day, datetime.now(UTC)))]
