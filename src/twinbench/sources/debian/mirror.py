"""Finding the mirrors of a Debian or Ubuntu archive, and downloading from them.

`MirrorFinder` decides which mirrors to try. A `Mirror` downloads directly. A `MirrorThroughApt`
uses the host's apt, so that its proxies, passwords and certificates apply. `Snapshots` is the
publisher's snapshot service, which keeps the packages that mirrors have dropped.
"""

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
from twinbench.store.mirrors import POLL_SECONDS, BucketRefusedError, DownloadTimer, Note
from twinbench.store.workspace import Workspace

_WEB = ("http://", "https://")

_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
# Limits the parallel downloads from a snapshot service. More would be faster, but Debian's service
# turns away clients that open many connections.
_CONNECTIONS = threading.Semaphore(2)

_APT_HELPER = "/usr/lib/apt/apt-helper"
_APT_OPTIONS = (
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


class Mirror:
    """One copy of an archive, at `address`. `name` is the archive's name in `--mirror NAME=URL`."""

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


class MirrorFinder:
    """Finds mirrors in the user's setting, or else in the base's apt sources, or else in the
    host's.

    `base` returns the base's apt configuration. It is a function because reading a base is slow.
    """

    def __init__(
        self, workspace: Workspace, distro: str, arch: str, base: Callable[[], AptConfig | None]
    ) -> None:
        self._workspace = workspace
        self._distro = distro
        self._arch = arch
        self._base = base

    @cached_property
    def host(self) -> AptConfig:
        return apt_config.read_host_config(self._distro, self._arch)

    def find(self, archive: str) -> list[Mirror]:
        """Returns an archive's mirrors in the order to try. If there are none, use `publishers`."""
        if named := self._workspace.mirrors.location(archive):
            return [Mirror(self._workspace, archive, item) for item in self._with_ports(named)]
        base = self._base()
        # A base may be a stranger's, so it may name only web addresses and folders.
        own = [uri for uri in base.mirrors.get(archive, []) if _is_usable(uri)] if base else []
        return [
            self._from_apt_source(archive, uri) for uri in own or self.host.mirrors.get(archive, [])
        ]

    def publishers(self, archive: str) -> list[Mirror]:
        """Returns the publisher's own servers.

        There are none if the user named a snapshot service, since they may not want another host
        asked.
        """
        if self._workspace.mirrors.is_chosen(f"{self._distro}-snapshot"):
            return []
        addresses = distros.PUBLISHERS["ubuntu-ports" if self._is_a_port else archive]
        return [Mirror(self._workspace, archive, address) for address in addresses]

    @property
    def _is_a_port(self) -> bool:
        return self._distro == "ubuntu" and self._arch != "x86_64"

    def _with_ports(self, named: str) -> list[str]:
        """Returns the addresses to try for a named mirror.

        Mirrors of Ubuntu keep Arm's packages in `ubuntu-ports`, beside `ubuntu`.
        """
        if not self._is_a_port or "ports" in Path(named).name:
            return [named]
        ports = mirrors.beside(named, "ubuntu-ports")
        folder = mirrors.folder_of(ports)
        return [named] if folder and not folder.is_dir() else [ports, named]

    def _from_apt_source(self, archive: str, uri: str) -> Mirror:
        if address := _as_file_address(uri):
            return Mirror(self._workspace, archive, address)
        if is_installed():
            return MirrorThroughApt(self._workspace, archive, uri)
        if not uri.startswith(_WEB):
            raise TwinbenchError(
                f"only apt can reach {hide_passwords(uri)}, and this host does not have it",
                mirrors.other_sources_hint(archive),
            )
        return Mirror(self._workspace, archive, uri)


class _AptFile(NamedTuple):
    url: str
    target: Path
    sha256: str = ""


class MirrorThroughApt(Mirror):
    """A mirror that the host's apt downloads from."""

    def get(self, path: str, limit: int, advance: Advance = lambda amount: None) -> Path:
        wanted = self._wanted(path)
        self._download(f"{self}/{path}", lambda: [wanted], lambda: None)
        mirrors.refuse_web_page(wanted.target, f"{self}/{path}")
        advance(wanted.target.stat().st_size)
        return wanted.target

    def store(self, items: Sequence[Input], advance: Advance) -> None:
        waiting = {item: self._wanted(item.path, item.sha256) for item in items}

        def keep_arrivals() -> None:
            """Stores each finished file at once, so that a failure or Ctrl-C cannot lose it."""
            for item, (_, target, _) in list(waiting.items()):
                with contextlib.suppress(FileNotFoundError):
                    is_whole = target.stat().st_size == item.size
                    if is_whole and self._workspace.store.share(target, item.sha256):
                        del waiting[item]
                        advance(item.size)

        what = items[0].name if len(items) == 1 else f"{len(items)} packages"
        with contextlib.suppress(NotOnMirrorError):
            self._download(what, lambda: list(waiting.values()), keep_arrivals)

    def _wanted(self, path: str, sha256: str = "") -> _AptFile:
        self._workspace.mirrors.require_online(path)
        target = self._workspace.home.scratch("download")
        return _AptFile(f"{self.address}/{quote(path)}", target, sha256)

    def _download(
        self, what: str, waiting: Callable[[], list[_AptFile]], on_progress: Callable[[], None]
    ) -> None:
        try:
            _AptDownload(what, self._workspace.reporter.note, on_progress).run(waiting)
        except TwinbenchError as error:
            error.hint = mirrors.other_sources_hint(self.name)
            raise


class Snapshots:
    """The publisher's snapshot service for one archive, which keeps it as it was at every time."""

    def __init__(self, workspace: Workspace, archive: str) -> None:
        self._workspace = workspace
        self._archive = archive
        self._name = f"{distros.ARCHIVES[archive]}-snapshot"
        self.site = Mirror(workspace, self._name, workspace.mirrors.location(self._name) or "")

    @property
    def is_allowed(self) -> bool:
        """False if the user named a mirror but no snapshot service: they may not want it asked."""
        mirrors = self._workspace.mirrors
        return mirrors.is_chosen(self._name) or not mirrors.location(self._archive)

    def at(self, time: str) -> Mirror:
        """Returns the archive as it was at a time, as a mirror."""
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
        for moment in _times_to_try(package.snapshot):
            yield f"{self._folder(moment)}/{package.input.path}"
        if self._archive != "ubuntu":
            yield from self._by_version(package, arch)

    def _by_version(self, package: Package, arch: str) -> list[str]:
        """Returns the package's paths from a search by version, which only Debian's service has.

        This also works for a lock that records no times.
        """
        try:
            path = f"mr/binary/{package.name}/{package.version}/binfiles"
            answer = msgspec.json.decode(self.site.read(path, limits.MIB), type=_SnapshotAnswer)
        except (NotOnMirrorError, msgspec.DecodeError):
            return []
        fitting = (ARCHES[arch], "all")
        return [f"file/{known.hash}" for known in answer.result if known.architecture in fitting]


def time_text(time: datetime) -> str:
    """Returns a time in the form that the snapshot services and the lock use."""
    return time.astimezone(UTC).strftime(_TIME_FORMAT)


def today() -> str:
    """Returns the start of today in UTC. With a fixed time, all requests see the same snapshot."""
    return time_text(datetime.now(UTC).replace(hour=0, minute=0, second=0))


def is_installed() -> bool:
    """Returns whether this host has apt's download helper."""
    return sys.platform == "linux" and os.access(_APT_HELPER, os.X_OK)


def _as_file_address(uri: str) -> str:
    return re.sub("^copy:", "file:", uri) if uri.startswith(("file:", "copy:")) else ""


def _is_usable(uri: str) -> bool:
    """Returns whether a base's source is a web address, or a folder that holds an archive here.

    A folder in a base's sources was on the machine that made the base, which may be this one.
    """
    folder = mirrors.folder_of(address) if (address := _as_file_address(uri)) else None
    return (folder / "dists").is_dir() if folder else uri.startswith(_WEB)


class _KnownFile(msgspec.Struct):
    architecture: str
    hash: str


class _SnapshotAnswer(msgspec.Struct):
    result: list[_KnownFile]


def _times_to_try(locked: str) -> list[str]:
    """Returns the snapshot times at which to look for a package that was locked at `locked`.

    The service copies an index some hours after its date, so the next day is tried as well.
    """
    if not locked:
        return [today()]
    try:
        next_day = datetime.strptime(locked, _TIME_FORMAT).replace(tzinfo=UTC) + timedelta(days=1)
    except (ValueError, OverflowError):
        raise TwinbenchError(f"the lock's time {locked} is not a date") from None
    return [locked, time_text(min(next_day, datetime.now(UTC)))]


class _NetworkError(TwinbenchError):
    """apt failed in a way that another try may get past."""


class _AptDownload:
    """Runs apt's download helper, with retries.

    apt itself would wait for ever on a mirror that sends very slowly, so this watches the files
    grow. `on_progress` is called often while apt runs, and once after it has ended in any way.
    """

    def __init__(
        self, what: str, note: Note, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self._what = what
        self._note = note
        self._on_progress = on_progress
        self._timer = DownloadTimer(what, note)
        self._largest: dict[Path, int] = {}

    def run(self, waiting: Callable[[], Sequence[_AptFile]]) -> None:
        """Downloads the files that `waiting` returns. It is called again before each retry.

        A file that the mirror lacks does not stop the others.
        """
        for number, pause in enumerate(mirrors.PAUSES):
            with contextlib.suppress(_NetworkError):
                return self._try(waiting())
            if number == 0:
                self._note(f"apt could not download {self._what}; trying again.")
            time.sleep(pause)
        self._try(waiting())

    def _try(self, files: Sequence[_AptFile]) -> None:
        if not files:
            return
        command = [_APT_HELPER, *_APT_OPTIONS, "download-file"]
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
                    self._on_progress()
            output.seek(0)
            printed = output.read().decode(errors="replace")
        if child.returncode:
            raise self._failure(printed)

    def _failure(self, printed: str) -> TwinbenchError:
        causes = re.findall(r"(?m)^E: Failed to fetch .*", printed)
        if causes and all(re.search(r"  4(04|10) ", cause) for cause in causes):
            return NotOnMirrorError(f"{self._what} is not on the mirror")
        message = hide_passwords(
            f"apt cannot download {self._what}:\n{process.last_lines(printed)}"
        )
        if _NETWORK_FAULT.search(printed) and "Certificate verification failed" not in printed:
            return _NetworkError(message)
        return TwinbenchError(message)

    def _follow(self, child: subprocess.Popen[bytes]) -> None:
        while child.returncode is None:
            try:
                child.wait(POLL_SECONDS)
            except subprocess.TimeoutExpired:
                self._on_progress()
                self._timer.check(self._received())

    def _received(self) -> int:
        for path, size in self._largest.items():
            with contextlib.suppress(FileNotFoundError):
                self._largest[path] = max(path.stat().st_size, size)
        return sum(self._largest.values())


def _socks_proxies() -> dict[str, str]:
    """Returns the variables that make apt use the user's SOCKS 5 proxy, if there is one.

    apt ignores ALL_PROXY, and knows only the scheme `socks5h`.
    """
    from urllib.request import getproxies_environment  # slow to import

    named = getproxies_environment()
    for_apt: dict[str, str] = {}
    for scheme in ("http", "https"):
        kind, _, address = named.get(scheme, named.get("all", "")).partition("://")
        if kind.lower() in ("socks", "socks5", "socks5h"):
            for_apt |= {f"{scheme}_proxy": f"socks5h://{address}", "no_proxy": named.get("no", "")}
    return for_apt
