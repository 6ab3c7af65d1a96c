"""A suite's signed Release file, and the package lists that it vouches for."""

import email.utils
import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.sources.debian import control, distros, openpgp
from twinbench.sources.debian.mirror import Mirror
from twinbench.store.mirrors import ways_on
from twinbench.store.pace import Note

KEYS_VARIABLE = "TWINBENCH_APT_KEYS"
EXPIRED_VARIABLE = "TWINBENCH_ACCEPT_EXPIRED"
_COMPRESSIONS = (".xz", ".zst", ".gz", ".bz2", "")
_LISTED = re.compile(r"(?m)^\s*([0-9a-f]{64}) +([0-9]{1,12}) +(\S+/Packages(?:\.\w+)?)$")


class Trust(NamedTuple):
    keys: Callable[[str], list[openpgp.Key]]  # those that may sign a suite
    accepts_expired: bool


def users_keys() -> list[openpgp.Key]:
    keys = []
    for name in filter(None, os.environ.get(KEYS_VARIABLE, "").split(os.pathsep)):
        found = openpgp.read_keys(files.read_capped(Path(name).expanduser(), limits.CONTROL_BYTES))
        if not found:
            raise TwinbenchError(
                f"{name}, which {KEYS_VARIABLE} names, holds no OpenPGP public key",
                "Write that file with `gpg --output FILE --export KEY`.",
            )
        keys += found
    return keys


class Release:
    """Raises NotOnMirrorError if the mirror lacks the suite."""

    def __init__(self, mirror: Mirror, suite: str, trust: Trust, note: Note) -> None:
        self.suite = suite
        self._mirror = mirror
        self._name = f"the index of {suite} on {mirror}"
        self._fields = control.fields(self._read_signed(trust).decode(errors="replace"))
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

    def _read_signed(self, trust: Trust) -> bytes:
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
            hint = ways_on(self._mirror.name)
            if isinstance(error, openpgp.UnknownKeyError):
                hint = f"If you trust that key, name its file in {KEYS_VARIABLE}. {hint}"
            raise TwinbenchError(f"{self._name} {error.message}", hint) from None

    def _read(self, name: str) -> bytes:
        return self._mirror.read(f"dists/{self.suite}/{name}", limits.CONTROL_BYTES)

    def _check_suite(self) -> None:
        """Each of a distro's suites is signed by the same keys, so one could pass for another."""
        stated = [self._fields[key] for key in ("Suite", "Codename") if key in self._fields]
        if len(stated) == 2 and stated[0].startswith(f"{stated[1]}-"):
            del stated[1]  # Ubuntu gives each pocket, such as noble-proposed, the release's name
        if stated and self.suite not in stated and self.suite.partition("/")[0] not in stated:
            message = f"{self._name} is really that of {' or '.join(stated)}"
            raise TwinbenchError(message, ways_on(self._mirror.name))

    def _check_expiry(self, trust: Trust, note: Note) -> None:
        until = self._time("Valid-Until")
        if until is None or until >= datetime.now(UTC):
            return
        expired = f"expired on {until:%Y-%m-%d}"
        release = re.split("[-/]", self._fields.get("Codename", self.suite))[0]
        end = distros.END_OF_SUPPORT.get(release)
        if end and end <= until.date():  # it was good until the end, so it hides no update
            note(f"The index of {self.suite} {expired}; using it, since support ended on {end}.")
            return
        if not trust.accepts_expired:
            raise TwinbenchError(
                f"{self._name} {expired}: the mirror is out of date, or this host's clock is wrong",
                f"To use an old copy on purpose, set {EXPIRED_VARIABLE}=1. "
                + ways_on(self._mirror.name),
            )
        note(f"The index of {self.suite} {expired}; using it, since expiry checks are turned off.")

    def _time(self, key: str) -> datetime | None:
        if key not in self._fields:
            return None
        try:
            time = email.utils.parsedate_to_datetime(self._fields[key])
        except ValueError:
            message = f"{self._name} has a {key} that is not a date"
            raise TwinbenchError(message, ways_on(self._mirror.name)) from None
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    def components(self) -> list[str]:
        return sorted({path.partition("/binary-")[0] for path in self._files})

    def lists(self, component: str, arch: str) -> list[str]:
        """The folders of its package lists. Most archives put `all` packages in each of them."""
        has_all_apart = "all" in self._fields.get("Architectures", "").split()
        has_all_apart &= "No-Support-for-Architecture-all" not in self._fields
        names = [arch, "all"] if has_all_apart else [arch]
        folders = (f"{component.removeprefix('updates/')}/binary-{name}" for name in names)
        return [folder for folder in folders if any(self._addresses(folder))]

    def download(self, folder: str) -> tuple[Path, str]:
        """A package list as a checked scratch file, and the suffix of its compression."""
        for path, suffix, sha256, size in self._addresses(folder):
            try:
                partial = self._mirror.get(f"dists/{self.suite}/{path}", size)
            except NotOnMirrorError:
                continue
            if files.sha256_of(partial) != sha256:
                raise TwinbenchError(
                    f"{folder}/Packages{suffix} does not have the hash that {self._name} gives",
                    f"It was altered, or the mirror is in mid-update. {ways_on(self._mirror.name)}",
                )
            return partial, suffix
        message = f"{self._mirror} lacks dists/{self.suite}/{folder}/Packages"
        raise TwinbenchError(message, ways_on(self._mirror.name))

    def _addresses(self, folder: str) -> Iterator[tuple[str, str, str, int]]:
        """By hash comes first, since that address stays right while the mirror is updated."""
        for suffix in _COMPRESSIONS:
            path = f"{folder}/Packages{suffix}"
            if path in self._files:
                sha256, size = self._files[path]
                if self._fields.get("Acquire-By-Hash") == "yes":
                    yield f"{folder}/by-hash/SHA256/{sha256}", suffix, sha256, size
                yield path, suffix, sha256, size
