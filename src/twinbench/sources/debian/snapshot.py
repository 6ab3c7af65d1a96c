"""The publishers' snapshot services, which keep each archive as it was at every time."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from twinbench.core import limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.reporter import Advance
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Package
from twinbench.sources.debian import distros
from twinbench.sources.debian.mirror import Mirror
from twinbench.store.workspace import Workspace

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
        for time in _times(package.snapshot):
            yield f"{self._folder(time)}/{package.input.path}"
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
