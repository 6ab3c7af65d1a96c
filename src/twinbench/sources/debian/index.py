"""Debian's package index: the packages, their relations, and the order of their versions.

The package lists are large, so they stay on disk. `Index` parses only the stanzas that the solver
asks for.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from twinbench.core import limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.model.lock import Archive, Input, Package
from twinbench.sources.debian import deb
from twinbench.store.mirrors import other_sources_hint

_RELATION = re.compile(r"\s*([^\s:(]+)(?::([\w-]+))?\s*(?:\(\s*([<=>]+)\s*([^\s)]+)\s*\))?\s*")
# The results of `compare` that each operator accepts. `<` and `>` are old spellings.
_ACCEPTED = {
    "<<": (-1,),
    "<=": (-1, 0),
    "<": (-1, 0),
    "=": (0,),
    ">=": (0, 1),
    ">": (0, 1),
    ">>": (1,),
}

_NAME = re.compile(rb"(?m)^Package:[ \t]*(\S+)")
_PROVIDES = re.compile(rb"\nProvides:(.*(?:\n[ \t].*)*)")
_FIELDS_IN_A_LOCK = (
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

_END = (0,)  # the weight of the end of a text: above `~`, and below every other character


class Relation(NamedTuple):
    """One item of a field such as Depends: a name, and optionally a condition on the version."""

    name: str
    operator: str = ""
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.operator} {self.version})" if self.operator else self.name

    def accepts(self, offered: str) -> bool:
        """Returns whether a version fits. It is empty for a name that is provided without a
        version.
        """
        if not self.operator:
            return True
        return bool(offered) and compare(offered, self.version) in _ACCEPTED[self.operator]

    def matches(self, record: "DebianPackage") -> bool:
        return any(map(self.accepts, record.provides.get(self.name, ())))


Alternatives = tuple[Relation, ...]


class DebianPackage:
    """One version of one package, from an index, dpkg's status file or a lock.

    `arch` is the image's architecture under Debian's name, such as amd64.
    """

    def __init__(self, fields: dict[str, str], arch: str) -> None:
        self.fields = fields
        self.name = fields.get("Package", "")
        self.version = fields.get("Version", "")
        self._arch = arch

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_essential(self) -> bool:
        return self.fields.get("Essential") == "yes"

    @cached_property
    def depends(self) -> list[Alternatives]:
        return self._relations("Pre-Depends") + self._relations("Depends")

    @cached_property
    def conflicts(self) -> list[Relation]:
        """Its Conflicts and its Breaks. In a finished image, both forbid the other package."""
        groups = self._relations("Conflicts") + self._relations("Breaks")
        return [relation for group in groups for relation in group]

    @cached_property
    def provides(self) -> dict[str, list[str]]:
        """The versions in which it offers each name, its own included."""
        found = {self.name: [self.version]}
        for group in self._relations("Provides"):
            found.setdefault(group[0].name, []).append(group[0].version)
        return found

    def _relations(self, key: str) -> list[Alternatives]:
        groups = (group for group in self.fields.get(key, "").split(",") if group.strip())
        return [tuple(self._relation(text, key) for text in group.split("|")) for group in groups]

    def _relation(self, text: str, key: str) -> Relation:
        match = _RELATION.fullmatch(text)
        if not match or (match[3] and match[3] not in _ACCEPTED):
            raise TwinbenchError(
                f"the {key} field of {self} cannot be read at '{text.strip()}'",
                "Leave that package out, or tell whoever made it.",
            )
        name, qualifier, operator, wanted = match.groups("")
        # An image has one architecture, so a name for another one matches nothing.
        is_ours = qualifier in ("", "any", "native", self._arch)
        return Relation(name if is_ours else f"{name}:{qualifier}", operator, wanted)


class PackageList:
    """One Packages file. It is written to `path`, and only the position of each stanza is kept."""

    def __init__(self, chunks: Iterable[bytes], path: Path) -> None:
        self.path = path
        self.places: dict[str, tuple[int, ...]] = {}  # by name: offset, size, offset, size, ...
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
                    self._index_stanza(stanza, offset)
                    offset += len(stanza) + 2
        self._index_stanza(unfinished, offset)

    def _index_stanza(self, stanza: bytes, offset: int) -> None:
        if not (named := _NAME.search(stanza)):
            return
        name = named[1].decode("latin-1")
        self.places[name] = (*self.places.get(name, ()), offset, len(stanza))
        if (at := stanza.find(b"\nProvides:")) >= 0 and (field := _PROVIDES.match(stanza, at)):
            for provided in deb.relation_names(field[1].decode("latin-1")):
                self.providers.setdefault(provided, []).append(name)
        if b"\nEssential: yes" in stanza:
            self.essential.append(name)

    def stanzas(self, name: str) -> Iterator[dict[str, str]]:
        places = self.places.get(name, ())
        for offset, size in zip(places[::2], places[1::2], strict=True):
            with self.path.open("rb") as file:
                file.seek(offset)
                yield deb.fields(file.read(size).decode(errors="replace"))


class PackageListFile(NamedTuple):
    """A package list, and where it is from."""

    packages: PackageList
    archive: Archive
    is_automatic: bool
    snapshot: str  # a time at which the archive held these packages


class Index:
    """All package lists of a system as one. `arch` is Debian's name for the architecture."""

    def __init__(self, listings: Sequence[PackageListFile], arch: str) -> None:
        self._listings = listings
        self._arch = arch
        self._versions: dict[str, list[DebianPackage]] = {}
        self._origins: dict[DebianPackage, PackageListFile] = {}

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

    def versions(self, name: str) -> list[DebianPackage]:
        """Returns a package's versions, the newest first. Those of backports and the like come
        last.
        """
        if name not in self._versions:
            found: dict[str, DebianPackage] = {}
            for listing in self._listings:
                for fields in listing.packages.stanzas(name):
                    if fields.get("Architecture", "all") in (self._arch, "all"):
                        record = DebianPackage(fields, self._arch)
                        self._origins[record] = listing
                        found.setdefault(record.version, record)
            self._versions[name] = sorted(
                found.values(),
                key=lambda item: (self._origins[item].is_automatic, sort_key(item.version)),
                reverse=True,
            )
        return self._versions[name]

    def pin(self, record: DebianPackage) -> Package:
        """Returns the lock's entry for a package that `versions` returned."""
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
            raise TwinbenchError(message, other_sources_hint(listing.archive)) from None
        text = deb.format_stanza({key: fields[key] for key in _FIELDS_IN_A_LOCK if key in fields})
        return Package(record.name, record.version, item, text, listing.snapshot)


def compare(one: str, other: str) -> int:
    """Compares two versions as `dpkg --compare-versions` does.

    Returns -1 if `one` is older, 1 if it is newer, and 0 if they are equal.
    """
    for ours, theirs in zip(_version_parts(one), _version_parts(other), strict=True):
        for left, right in itertools.zip_longest(ours, theirs, fillvalue=(_END, 0)):
            if left != right:
                return -1 if left < right else 1
    return 0


sort_key = functools.cmp_to_key(compare)


@functools.lru_cache(maxsize=4096)
def _version_parts(version: str) -> list[list[tuple[tuple[int, ...], int]]]:
    """Returns the epoch, the upstream version and the revision, each as pairs of text and
    number.
    """
    epoch, rest = version.split(":", 1) if ":" in version else ("0", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "0")
    return [
        [
            ((*map(_weight, text), *_END), int(digits or 0))
            for text, digits in re.findall(r"([^0-9]*)([0-9]{0,1000})", part)
        ]
        for part in (epoch, upstream, revision)
    ]


def _weight(character: str) -> int:
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256
