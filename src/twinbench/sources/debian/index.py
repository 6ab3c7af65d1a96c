"""Package lists. They stay on disk, and only the stanzas that the solver asks for are parsed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from twinbench.core import limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.model.lock import Archive, Input, Package
from twinbench.sources.debian import control, version
from twinbench.sources.debian.record import Record
from twinbench.store.mirrors import ways_on

_NAME = re.compile(rb"(?m)^Package:[ \t]*(\S+)")
_PROVIDES = re.compile(rb"\nProvides:(.*(?:\n[ \t].*)*)")
_IN_A_LOCK = (
    "Package",
    "Version",
    "Architecture",
    "Source",
    "Multi-Arch",
    "Pre-Depends",
    "Depends",
    "Provides",
    "Conflicts",
    "Breaks",
)


class PackageList:
    """One Packages file, expanded to `path`, with the place of each stanza."""

    def __init__(self, chunks: Iterable[bytes], path: Path) -> None:
        self.path = path
        self.places: dict[str, tuple[int, ...]] = {}
        self.providers: dict[str, list[str]] = {}
        self.essential: list[str] = []
        offset, unfinished = 0, b""
        with path.open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                *stanzas, unfinished = (unfinished + chunk).split(b"\n\n")
                if len(unfinished) > limits.CONTROL_BYTES:
                    raise ArchiveError("this is not a list of packages")
                for stanza in stanzas:
                    self._note(stanza, offset)
                    offset += len(stanza) + 2
        self._note(unfinished, offset)

    def _note(self, stanza: bytes, offset: int) -> None:
        if not (named := _NAME.search(stanza)):
            return
        name = named[1].decode("latin-1")
        self.places[name] = (*self.places.get(name, ()), offset, len(stanza))
        if (at := stanza.find(b"\nProvides:")) >= 0 and (field := _PROVIDES.match(stanza, at)):
            for provided in control.names(field[1].decode("latin-1")):
                self.providers.setdefault(provided, []).append(name)
        if b"\nEssential: yes" in stanza:
            self.essential.append(name)

    def stanzas(self, name: str) -> Iterator[dict[str, str]]:
        places = self.places.get(name, ())
        for offset, size in zip(places[::2], places[1::2], strict=True):
            with self.path.open("rb") as file:
                file.seek(offset)
                yield control.fields(file.read(size).decode(errors="replace"))


class Listing(NamedTuple):
    """A package list, and where it is from."""

    packages: PackageList
    archive: Archive
    is_automatic: bool
    snapshot: str  # a time at which the archive held these packages


class Index:
    """All the lists as one. `arch` is Debian's name for it."""

    def __init__(self, listings: Sequence[Listing], arch: str) -> None:
        self._listings = listings
        self._arch = arch
        self._versions: dict[str, list[Record]] = {}
        self._origins: dict[Record, Listing] = {}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.versions(name))

    def names(self) -> set[str]:
        return {name for listing in self._listings for name in listing.packages.places}

    def essential(self) -> list[str]:
        marked = {name for listing in self._listings for name in listing.packages.essential}
        return sorted(n for n in marked if n in self and self.versions(n)[0].is_essential)

    def providers(self, name: str) -> list[str]:
        lists = (listing.packages.providers.get(name, ()) for listing in self._listings)
        return list(dict.fromkeys(provider for providers in lists for provider in providers))

    def versions(self, name: str) -> list[Record]:
        """The newest first, but those of backports and the like come last."""
        if name not in self._versions:
            found: dict[str, Record] = {}
            for listing in self._listings:
                for fields in listing.packages.stanzas(name):
                    if fields.get("Architecture", "all") in (self._arch, "all"):
                        record = Record(fields, self._arch)
                        self._origins[record] = listing
                        found.setdefault(record.version, record)
            self._versions[name] = sorted(
                found.values(),
                key=lambda item: (self._origins[item].is_automatic, version.sort_key(item.version)),
                reverse=True,
            )
        return self._versions[name]

    def pin(self, record: Record) -> Package:
        listing, fields = self._origins[record], record.fields
        stated = {
            "archive": listing.archive,
            "path": fields.get("Filename", "").removeprefix("./"),
            "sha256": fields.get("SHA256"),
            "size": fields.get("Size"),
        }
        try:
            item = msgspec.convert(stated, Input, strict=False)
        except msgspec.ValidationError as error:
            message = f"the index gives no usable file for {record}: {error}"
            raise TwinbenchError(message, ways_on(listing.archive)) from None
        text = control.show({key: fields[key] for key in _IN_A_LOCK if key in fields})
        return Package(record.name, record.version, item, text, listing.snapshot)
