"""Alpine's package index, APKINDEX: its signature, its records, and the order of their versions."""

import enum
import functools
import io
import re
from dataclasses import dataclass
from typing import NamedTuple

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, naming_archive

_DEPENDENCY = re.compile(r"(!?)([^<>=~@]*)(?:@[^<>=~]*)?([<>=~]*)(.*)", re.DOTALL)
_KNOWN_CAPITALS = frozenset("CPVASITULD")
_SIGNATURE = re.compile(r"\.SIGN\.(RSA|RSA256|RSA512)\.(.+)")

_SUFFIXES = {"alpha": -4, "beta": -3, "pre": -2, "rc": -1}
_SUFFIXES |= {"cvs": 1, "svn": 2, "git": 3, "hg": 4, "p": 5}

# A version is: digits(.digits)* [letter] (_suffix[digits])* [~hash] [-rN]. This matches as much as
# is well formed, because old indexes hold versions that go wrong half way.
_VERSION = re.compile(
    r"(\d{1,19})((?:\.\d{1,19})*)([a-z])?"
    rf"((?:_(?:{'|'.join(_SUFFIXES)})(?![a-z])\d{{0,19}})*)(?:~([0-9a-fA-F]+))?(?:-r(\d{{1,19}}))?",
    re.ASCII,
)


class Dependency(NamedTuple):
    """A name with an optional condition on its version. With `conflict`, it must be absent."""

    name: str
    operator: str
    version: str
    conflict: bool

    def __str__(self) -> str:
        return f"{'!' if self.conflict else ''}{self.name}{self.operator}{self.version}"

    def matches(self, record: "AlpinePackage") -> bool:
        """Returns whether `record` provides this name in a version that fits. `conflict` is
        ignored.
        """
        provided = record.provides.get(self.name)
        if provided is None:
            return False
        if self.operator == "><":
            return record.identity == self.version
        # apk 3 takes a name that is provided without a version as older than every version.
        return not self.operator or satisfies(provided, self.operator, self.version)


@dataclass(eq=False)
class AlpinePackage:
    """One package, in an index or in the installed database."""

    text: str
    fields: dict[str, str]

    @property
    def name(self) -> str:
        return self.fields["P"]

    @property
    def version(self) -> str:
        return self.fields["V"]

    @property
    def identity(self) -> str:
        """The checksum of the package's control member, by which apk identifies it."""
        return self.fields["C"]

    @property
    def size(self) -> int:
        return self.number("S")

    def number(self, field: str) -> int:
        text = self.fields.get(field, "")
        return int(text) if text.isdecimal() and len(text) < 20 else 0

    @functools.cached_property
    def depends(self) -> list[Dependency]:
        return dependencies(self.fields.get("D", ""))

    @functools.cached_property
    def install_if(self) -> list[Dependency]:
        return dependencies(self.fields.get("i", ""))

    @functools.cached_property
    def provides(self) -> dict[str, str]:
        """Maps each name that it provides, and its own, to a version or an empty string."""
        named = {item.name: item.version for item in dependencies(self.fields.get("p", ""))}
        return named | {self.name: self.version}


def read_signed(data: bytes, keys: dict[str, bytes], origin: str) -> list[AlpinePackage]:
    """Returns the records of an APKINDEX.tar.gz. Raises an error unless one of `keys` signed it."""
    hint = "The mirror may be in the middle of an update: try again, or use --mirror alpine=URL."
    with naming_archive(origin, hint):
        file = io.BytesIO(data)
        signatures = b"".join(compression.capped(compression.gzip_member(file), limits.MIB))
        _verify(signatures, data[file.tell() :], keys)
        rest = compression.gzip_members(file, len(data) - file.tell())
        archive = b"".join(compression.capped(rest, limits.INDEX_BYTES))
        for member, content in tar.read_members(archive):
            if member.name == "APKINDEX":
                return parse(content.decode(errors="replace"))
        raise ArchiveError("there is no APKINDEX in it")


def parse(text: str, *, installed: bool = False) -> list[AlpinePackage]:
    """Returns the records of an index, or of apk's database if `installed` is set."""
    records: list[AlpinePackage] = []
    for block in text.split("\n\n"):
        if not (block := block.strip("\n")):
            continue
        lines = block.split("\n")
        fields = {line[0]: line[2:] for line in lines if line[1:2] == ":"}
        if not {"C", "P", "V"} <= fields.keys() or len(records) > limits.ENTRIES:
            raise ArchiveError(
                f"a package record lacks a name, version or identity: {block[:60]!r}"
            )
        # An unknown capital field is one that apk must understand to install the package.
        if installed or not any(key.isupper() for key in fields.keys() - _KNOWN_CAPITALS):
            records.append(AlpinePackage(block, fields))
    return records


def parse_one(text: str) -> AlpinePackage:
    records = parse(text)
    if len(records) != 1:
        raise ArchiveError("its record in the lock is not one package's", "Get an unedited lock.")
    return records[0]


@functools.lru_cache(maxsize=65536)
def dependency(text: str) -> Dependency:
    match = _DEPENDENCY.fullmatch(text)
    assert match  # every part is optional
    return Dependency(match[2], match[3], match[4], bool(match[1]))


def dependencies(text: str) -> list[Dependency]:
    return [dependency(word) for word in text.split()]


def _verify(signatures: bytes, signed: bytes, keys: dict[str, bytes]) -> None:
    from Crypto.Hash import SHA1, SHA256, SHA512
    from Crypto.PublicKey import RSA
    from Crypto.Signature import pkcs1_15

    for member, signature in tar.read_members(signatures):
        match = _SIGNATURE.fullmatch(member.name)
        if match and match[2] in keys:
            algorithm = {"RSA": SHA1, "RSA256": SHA256, "RSA512": SHA512}[match[1]]
            try:
                pkcs1_15.new(RSA.import_key(keys[match[2]])).verify(
                    algorithm.new(signed), signature
                )
            except ValueError:
                raise ArchiveError(f"its signature by {match[2]} does not match") from None
            return
    raise ArchiveError("it is not signed by any key that the base trusts")


def compare(one: str, other: str, *, prefix: bool = False) -> int:
    """Returns a negative number if `one` is older than `other`, a positive one if newer, or zero.

    With `prefix`, `other` is equal to every version that starts with it.
    """
    for (kind, text), (other_kind, other_text) in zip(
        _version_parts(one), _version_parts(other), strict=False
    ):
        if kind is other_kind:
            if order := _compare_part(kind, text, other_text):
                return order
        elif prefix and other_kind is _VersionPart.END:
            return 0
        elif kind is _VersionPart.SUFFIX and _SUFFIXES[text] < 0:
            return -1
        elif other_kind is _VersionPart.SUFFIX and _SUFFIXES[other_text] < 0:
            return 1
        else:
            return other_kind - kind
    return 0


def satisfies(version: str, operator: str, wanted: str) -> bool:
    """Returns whether `version` meets a condition. `operator` is made of `<`, `>`, `=` and `~`."""
    order = compare(version, wanted, prefix="~" in operator)
    if order == 0:
        return "=" in operator or "~" in operator
    return ("<" if order < 0 else ">") in operator


class _VersionPart(enum.IntEnum):
    """The kinds of part in a version.

    If two versions continue with different kinds, the one with the lower kind is usually the newer.
    """

    FIRST = 0
    DOTTED = 1
    LETTER = 2
    SUFFIX = 3
    SUFFIX_NUMBER = 4
    HASH = 5
    REVISION = 6
    END = 7
    JUNK = 8


@functools.lru_cache(maxsize=8192)
def _version_parts(version: str) -> tuple[tuple[_VersionPart, str], ...]:
    match = _VERSION.match(version)
    if not match:
        return ((_VersionPart.JUNK, ""),)
    first, dotted, letter, suffixes, commit, revision = match.groups()
    parts = [
        (_VersionPart.FIRST, first),
        *((_VersionPart.DOTTED, number) for number in dotted.split(".")[1:]),
    ]
    parts.append((_VersionPart.LETTER, letter))
    for word, number in re.findall(r"_([a-z]+)(\d*)", suffixes):
        parts += [(_VersionPart.SUFFIX, word), (_VersionPart.SUFFIX_NUMBER, number)]
    parts += [(_VersionPart.HASH, commit), (_VersionPart.REVISION, revision)]
    last = _VersionPart.END if match.end() == len(version) else _VersionPart.JUNK
    return (*((kind, text) for kind, text in parts if text), (last, ""))


def _compare_part(kind: _VersionPart, one: str, other: str) -> int:
    if kind is _VersionPart.SUFFIX:
        return _SUFFIXES[one] - _SUFFIXES[other]
    leading_zero = kind is _VersionPart.DOTTED and "0" in (one[0], other[0])
    if leading_zero or kind in (
        _VersionPart.LETTER,
        _VersionPart.HASH,
        _VersionPart.END,
        _VersionPart.JUNK,
    ):
        return (one > other) - (one < other)
    return int(one) - int(other)
