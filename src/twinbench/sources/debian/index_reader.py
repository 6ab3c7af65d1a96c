"""Downloading and checking the indexes of a system's suites."""

import os
from typing import NamedTuple

from twinbench.core import compression, limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, naming_archive
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Archive
from twinbench.sources.debian import distros, openpgp, release, snapshot, source_lists
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.sources.debian.index import Index, Listing, PackageList
from twinbench.sources.debian.mirror import Mirror, MirrorFinder
from twinbench.sources.debian.release import Release
from twinbench.sources.debian.system import System
from twinbench.store import mirrors
from twinbench.store.pace import download_each
from twinbench.store.workspace import Workspace

_AT_ONCE = 3  # each holds an xz dictionary


class _Suite(NamedTuple):
    release: Release
    archive: Archive


class IndexReader:
    def __init__(self, system: System, arch: str, workspace: Workspace) -> None:
        workspace.mirrors.require_online(f"{system.distro.title()}'s package index")
        self._system = system
        self._arch = ARCHES[arch]
        self._workspace = workspace
        self._note = workspace.reporter.note
        self._main = next(iter(system.suites))
        finder = MirrorFinder(workspace, system.distro, arch, lambda: system.apt)
        archives = dict.fromkeys(self._archive(suite) for suite in system.suites)
        self._mirrors = {archive: finder.find(archive) for archive in archives}
        self._snapshot_times: dict[Archive, str] = {}
        self._unset: list[Archive] = []  # the archives for which only the publisher is left
        if not self._mirrors[self._archive(self._main)]:
            self._unset = [archive for archive in archives if not self._mirrors[archive]]
            self._mirrors |= {archive: finder.publishers(archive) for archive in self._unset}
        host = finder.host
        if self._unset and self._mirrors[self._archive(self._main)]:
            host = host._replace(trusted=())  # no vendor's key speaks for the publisher's site
        elif self._unset:
            self._turn_to_snapshots()
        self._trust = _trust(system, host)

    def _turn_to_snapshots(self) -> None:
        today = snapshot.today()
        for archive in self._unset:
            self._mirrors[archive] = [snapshot.Snapshots(self._workspace, archive).at(today)]
            self._snapshot_times[archive] = today

    @property
    def mirror(self) -> Mirror:
        return self._mirrors[self._archive(self._main)][0]

    def _archive(self, suite: str) -> Archive:
        return distros.archive_of(self._system.distro, suite)

    def read(self) -> Index:
        distro = self._system.distro
        if self._unset:
            self._note(
                f"No mirror of {distro.title()} is set, so this uses {self.mirror}. "
                f"For a nearer one, set {mirrors.VARIABLES[distro]}."
            )
        with self._workspace.reporter.progress(f"Reading {distro.title()}'s indexes", None, ""):
            suites = self.signed_suites()
            wanted = [
                (suite, folder) for suite in suites for folder in self._folders(suite.release)
            ]
            lists = download_each(lambda job: self._list(job[0].release, job[1]), wanted, _AT_ONCE)
        listings = [
            Listing(found, archive, signed.is_automatic, self._time(archive, suites))
            for ((signed, archive), _), found in zip(wanted, lists, strict=True)
        ]
        return Index(listings, self._arch)

    def signed_suites(self) -> list[_Suite]:
        try:
            found = download_each(self._suite, self._system.suites, _AT_ONCE)
        except TwinbenchError as error:
            if self._snapshot_times or not self._unset:
                raise
            self._turn_to_snapshots()  # which have HTTPS, and some networks allow nothing else
            self._note(f"{error.message}; trying {self.mirror}.")
            return self.signed_suites()
        for name, suite in zip(self._system.suites, found, strict=True):
            if suite is None:
                self._note(f"The mirror has no {name}; going on without it.")
        return [suite for suite in found if suite]

    def _suite(self, name: str) -> _Suite | None:
        """From the first mirror that gives it. Only the release itself must be there."""
        archive = self._archive(name)
        failures, absence = [], ""
        for mirror in self._mirrors[archive]:
            folder = mirrors.folder_of(mirror.address)
            if name != self._main and folder and not folder.is_dir():
                continue
            try:
                return _Suite(Release(mirror, name, self._trust, self._note), archive)
            except NotOnMirrorError as error:
                absence = absence or error.message
            except TwinbenchError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        if name == self._main:
            raise TwinbenchError(
                f"the mirror {self.mirror} has no release named {name}\n    {absence}",
                "Check the release's name, and that the address leads to the folder that holds "
                f"`dists`. {mirrors.ways_on(archive)}",
            )
        return None

    def _folders(self, signed: Release) -> list[str]:
        lists = {name: signed.lists(name, self._arch) for name in self._system.suites[signed.suite]}
        lacking = ", ".join(name for name, folders in lists.items() if not folders)
        if lacking and signed.suite == self._main:
            absent = f"has no {self._arch} packages in the component {lacking}"
            known = f"Its components are: {', '.join(signed.components()) or 'none'}."
            if not any(lists.values()):
                hint = f"{known} Check `repositories` and `arch`."
                raise TwinbenchError(f"the mirror's {signed.suite} {absent}", hint)
            self._note(f"The mirror's {signed.suite} {absent}; going on without it. {known}")
        return [folder for folders in lists.values() for folder in folders]

    def _list(self, signed: Release, folder: str) -> PackageList:
        packed, suffix = signed.download(folder)
        name = f"{signed.suite}/{folder}/Packages{suffix}"
        with packed.open("rb") as file, naming_archive(name, mirrors.ways_on(self.mirror.name)):
            size = packed.stat().st_size
            chunks = compression.expand(file, size, suffix.removeprefix(".") or "tar")
            target = self._workspace.home.scratch("index")
            found = PackageList(compression.capped(chunks, limits.PACKAGE_LIST_BYTES), target)
        packed.unlink()
        return found

    def _time(self, archive: Archive, suites: list[_Suite]) -> str:
        """The archive held every listed package when its newest suite was signed."""
        dates = [date for signed, of in suites if of == archive and (date := signed.date)]
        newest = snapshot.time_text(max(dates)) if dates else ""
        return self._snapshot_times.get(archive, newest)


def _trust(system: System, host: AptConfig) -> release.Trust:
    """A base's own keys, or else the publisher's and the host's. The user's count always."""
    always = release.users_keys()
    if system.apt and system.apt.has_keys:
        deciding = system.apt
    else:
        deciding = host
        always += openpgp.read_keys(distros.shipped_keyring(system.distro))
    by_user = not source_lists.means_no(os.environ.get(release.EXPIRED_VARIABLE) or "no")
    by_apt = any(config and config.accepts_expired for config in (system.apt, host))
    return release.Trust(lambda suite: always + deciding.keys(suite), by_user or by_apt)
