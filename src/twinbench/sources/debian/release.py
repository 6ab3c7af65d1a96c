"""Downloading the package indexes of a Debian or Ubuntu system, and checking their signatures.

Here a suite is a part of an archive, such as `bookworm-updates`. Each has a signed Release file,
which gives the hashes of its package lists. `IndexReader` checks both, and returns one `Index`.
"""

import email.utils
import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from twinbench.core import compression, files, limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, naming_archive
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Archive
from twinbench.sources.debian import apt_config, deb, distros, openpgp
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.sources.debian.index import Index, PackageList, PackageListFile
from twinbench.sources.debian.mirror import Mirror, MirrorFinder, Snapshots, time_text, today
from twinbench.sources.debian.system import System
from twinbench.store import mirrors
from twinbench.store.mirrors import Note, download_each, other_sources_hint
from twinbench.store.workspace import Workspace

# How many indexes are downloaded and expanded in parallel. More would be faster, but each holds an
# xz dictionary in memory. Chosen by judgement, not measured.
_AT_ONCE = 3

_KEYS_VARIABLE = "TWINBENCH_APT_KEYS"
_EXPIRED_VARIABLE = "TWINBENCH_ACCEPT_EXPIRED"
_COMPRESSIONS = (".xz", ".zst", ".gz", ".bz2", "")
_LISTED = re.compile(r"(?m)^\s*([0-9a-f]{64}) +([0-9]{1,12}) +(\S+/Packages(?:\.\w+)?)$")


class _Trust(NamedTuple):
    """Which signed indexes are accepted."""

    keys: Callable[[str], list[openpgp.Key]]  # returns the keys that may sign a given suite
    accepts_expired: bool


class _ReleaseFile:
    """A suite's Release file, downloaded and checked for its signature, its suite and its expiry.

    The constructor raises NotOnMirrorError if the mirror lacks the suite.
    """

    def __init__(self, mirror: Mirror, suite: str, trust: _Trust, note: Note) -> None:
        self.suite = suite
        self._mirror = mirror
        self._name = f"the index of {suite} on {mirror}"
        self._fields = deb.fields(self._read_signed(trust).decode(errors="replace"))
        listed = _LISTED.findall(self._fields.get("SHA256", ""))
        self._files = {path: (sha256, int(size)) for sha256, size, path in listed}
        self._check_suite()
        self._check_expiry(trust, note)

    @property
    def date(self) -> datetime | None:
        return self._time("Date")

    @property
    def is_automatic(self) -> bool:
        """False for backports and the like, which apt uses only when it is told to."""
        return self._fields.get("NotAutomatic") != "yes"

    def _read_signed(self, trust: _Trust) -> bytes:
        now = None if trust.accepts_expired else datetime.now(UTC).timestamp()
        keys = trust.keys(self.suite)
        try:
            try:
                return openpgp.read_clearsigned(self._read("InRelease"), keys, now)
            except NotOnMirrorError:
                text = self._read("Release")
            try:
                signature = self._read("Release.gpg")
            except NotOnMirrorError:
                signature = b""
            openpgp.verify(text, signature, keys, now)
            return text
        except openpgp.SignatureError as error:
            hint = other_sources_hint(self._mirror.name)
            if isinstance(error, openpgp.UnknownKeyError):
                hint = f"If you trust that key, name its file in {_KEYS_VARIABLE}. {hint}"
            raise TwinbenchError(f"{self._name} {error.message}", hint) from None

    def _read(self, name: str) -> bytes:
        return self._mirror.read(f"dists/{self.suite}/{name}", limits.CONTROL_BYTES)

    def _check_suite(self) -> None:
        """Refuses the Release file of another suite, which the same keys would have signed."""
        stated = [self._fields[key] for key in ("Suite", "Codename") if key in self._fields]
        if len(stated) == 2 and stated[0].startswith(f"{stated[1]}-"):
            del stated[1]  # Ubuntu gives each pocket, such as noble-proposed, the release's name
        if stated and self.suite not in stated and self.suite.partition("/")[0] not in stated:
            message = f"{self._name} is really that of {' or '.join(stated)}"
            raise TwinbenchError(message, other_sources_hint(self._mirror.name))

    def _check_expiry(self, trust: _Trust, note: Note) -> None:
        until = self._time("Valid-Until")
        if until is None or until >= datetime.now(UTC):
            return
        expired = f"expired on {until:%Y-%m-%d}"
        release = re.split("[-/]", self._fields.get("Codename", self.suite))[0]
        end = distros.END_OF_SUPPORT.get(release)
        # An index that was valid until support ended cannot hide a later update.
        if end and end <= until.date():
            note(f"The index of {self.suite} {expired}; using it, since support ended on {end}.")
            return
        if not trust.accepts_expired:
            raise TwinbenchError(
                f"{self._name} {expired}: the mirror is out of date, or this host's clock is wrong",
                f"To use an old copy on purpose, set {_EXPIRED_VARIABLE}=1. "
                + other_sources_hint(self._mirror.name),
            )
        note(f"The index of {self.suite} {expired}; using it, since expiry checks are turned off.")

    def _time(self, key: str) -> datetime | None:
        if key not in self._fields:
            return None
        try:
            time = email.utils.parsedate_to_datetime(self._fields[key])
        except ValueError:
            message = f"{self._name} has a {key} that is not a date"
            raise TwinbenchError(message, other_sources_hint(self._mirror.name)) from None
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    def components(self) -> list[str]:
        return sorted({path.partition("/binary-")[0] for path in self._files})

    def lists(self, component: str, arch: str) -> list[str]:
        """Returns the folders of a component's package lists for an architecture.

        Most archives list the packages of architecture `all` with the others, but some keep them
        apart.
        """
        has_all_apart = "all" in self._fields.get("Architectures", "").split()
        has_all_apart &= "No-Support-for-Architecture-all" not in self._fields
        names = [arch, "all"] if has_all_apart else [arch]
        folders = (f"{component.removeprefix('updates/')}/binary-{name}" for name in names)
        return [folder for folder in folders if any(self._addresses(folder))]

    def download(self, folder: str) -> tuple[Path, str]:
        """Downloads and checks a package list. Returns its scratch file and compression suffix."""
        for path, suffix, sha256, size in self._addresses(folder):
            try:
                partial = self._mirror.get(f"dists/{self.suite}/{path}", size)
            except NotOnMirrorError:
                continue
            if files.sha256_of(partial) != sha256:
                raise TwinbenchError(
                    f"{folder}/Packages{suffix} does not have the hash that {self._name} gives",
                    "It was altered, or the mirror is in the middle of an update. "
                    f"{other_sources_hint(self._mirror.name)}",
                )
            return partial, suffix
        message = f"{self._mirror} lacks dists/{self.suite}/{folder}/Packages"
        raise TwinbenchError(message, other_sources_hint(self._mirror.name))

    def _addresses(self, folder: str) -> Iterator[tuple[str, str, str, int]]:
        """Yields the path, suffix, hash and size of each form of a package list, the best first.

        A path by hash is preferred, because it stays valid while the mirror is being updated.
        """
        for suffix in _COMPRESSIONS:
            path = f"{folder}/Packages{suffix}"
            if path in self._files:
                sha256, size = self._files[path]
                if self._fields.get("Acquire-By-Hash") == "yes":
                    yield f"{folder}/by-hash/SHA256/{sha256}", suffix, sha256, size
                yield path, suffix, sha256, size


class _SignedSuite(NamedTuple):
    release: _ReleaseFile
    archive: Archive


class IndexReader:
    """Downloads and checks the indexes of all of a system's suites."""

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
        self._without_mirror: list[Archive] = []  # these come from the publisher's own servers
        if not self._mirrors[self._archive(self._main)]:
            self._without_mirror = [archive for archive in archives if not self._mirrors[archive]]
            self._mirrors |= {
                archive: finder.publishers(archive) for archive in self._without_mirror
            }
        host = finder.host
        if self._without_mirror and self._mirrors[self._archive(self._main)]:
            # Keys that other vendors added to the host must not sign the publisher's own site.
            host = host._replace(trusted=())
        elif self._without_mirror:
            self._turn_to_snapshots()
        self._trust = _trust_for(system, host)

    def _turn_to_snapshots(self) -> None:
        now = today()
        for archive in self._without_mirror:
            self._mirrors[archive] = [Snapshots(self._workspace, archive).at(now)]
            self._snapshot_times[archive] = now

    @property
    def mirror(self) -> Mirror:
        return self._mirrors[self._archive(self._main)][0]

    def _archive(self, suite: str) -> Archive:
        return distros.archive_of(self._system.distro, suite)

    def read(self) -> Index:
        distro = self._system.distro
        if self._without_mirror:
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
            PackageListFile(found, archive, signed.is_automatic, self._time(archive, suites))
            for ((signed, archive), _), found in zip(wanted, lists, strict=True)
        ]
        return Index(listings, self._arch)

    def signed_suites(self) -> list[_SignedSuite]:
        try:
            found = download_each(self._suite, self._system.suites, _AT_ONCE)
        except TwinbenchError as error:
            if self._snapshot_times or not self._without_mirror:
                raise
            # The snapshot services have HTTPS, and some networks allow nothing else.
            self._turn_to_snapshots()
            self._note(f"{error.message}; trying {self.mirror}.")
            return self.signed_suites()
        for name, suite in zip(self._system.suites, found, strict=True):
            if suite is None:
                self._note(f"The mirror has no {name}; going on without it.")
        return [suite for suite in found if suite]

    def _suite(self, name: str) -> _SignedSuite | None:
        """Returns a suite from the first mirror that has it, or None if none does.

        Only the main suite is required. The others, such as `-updates`, may be missing.
        """
        archive = self._archive(name)
        failures, absence = [], ""
        for mirror in self._mirrors[archive]:
            folder = mirrors.folder_of(mirror.address)
            if name != self._main and folder and not folder.is_dir():
                continue
            try:
                return _SignedSuite(_ReleaseFile(mirror, name, self._trust, self._note), archive)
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
                f"`dists`. {mirrors.other_sources_hint(archive)}",
            )
        return None

    def _folders(self, signed: _ReleaseFile) -> list[str]:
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

    def _list(self, signed: _ReleaseFile, folder: str) -> PackageList:
        packed, suffix = signed.download(folder)
        name = f"{signed.suite}/{folder}/Packages{suffix}"
        with (
            packed.open("rb") as file,
            naming_archive(name, mirrors.other_sources_hint(self.mirror.name)),
        ):
            size = packed.stat().st_size
            chunks = compression.expand(file, size, suffix.removeprefix(".") or "tar")
            target = self._workspace.home.scratch("index")
            found = PackageList(compression.capped(chunks, limits.PACKAGE_LIST_BYTES), target)
        packed.unlink()
        return found

    def _time(self, archive: Archive, suites: list[_SignedSuite]) -> str:
        """Returns a snapshot time at which the archive held every listed package.

        Unless a snapshot was read, that is the time at which its newest suite was signed.
        """
        dates = [date for signed, of in suites if of == archive and (date := signed.date)]
        newest = time_text(max(dates)) if dates else ""
        return self._snapshot_times.get(archive, newest)


def _trust_for(system: System, host: AptConfig) -> _Trust:
    """Trusts a base's own keys if it has any, or else the publisher's and the host's.

    The keys that the user names in TWINBENCH_APT_KEYS are always trusted.
    """
    always = _users_keys()
    if system.apt and system.apt.has_keys:
        deciding = system.apt
    else:
        deciding = host
        always += openpgp.read_keys(distros.shipped_keyring(system.distro))
    by_user = not apt_config.means_no(os.environ.get(_EXPIRED_VARIABLE) or "no")
    by_apt = any(config and config.accepts_expired for config in (system.apt, host))
    return _Trust(lambda suite: always + deciding.keys(suite), by_user or by_apt)


def _users_keys() -> list[openpgp.Key]:
    keys = []
    for name in filter(None, os.environ.get(_KEYS_VARIABLE, "").split(os.pathsep)):
        found = openpgp.read_keys(files.read_capped(Path(name).expanduser(), limits.CONTROL_BYTES))
        if not found:
            raise TwinbenchError(
                f"{name}, which {_KEYS_VARIABLE} names, holds no OpenPGP public key",
                "Write that file with `gpg --output FILE --export KEY`.",
            )
        keys += found
    return keys
