"""A lock: every input of an image by hash, and the hash of the image that they give."""

import hashlib
import re
import urllib.parse
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import FORMAT, UPGRADE, jsonfile
from twinbench.model.arch import ARCHES
from twinbench.model.manifest import Manifest, Module

# The newest version of the composer. Locks that name an earlier one still build.
COMPOSER = 2
EDITED_HINT = "Get an unedited copy of the lock, or write a new one with `twinbench lock --update`."

Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Size = Annotated[int, msgspec.Meta(ge=0)]
Archive = Literal[
    "alpine",
    "debian",
    "debian-security",
    "ubuntu",
    "rootfs",
    "oci",
    "go",
    "goproxy",
    "own",
]


class Input(msgspec.Struct, frozen=True):
    """A file that the image is made from. `path` is relative to a mirror of `archive`."""

    archive: Archive
    path: str
    sha256: Sha256
    size: Annotated[int, msgspec.Meta(ge=0, le=limits.DOWNLOAD_BYTES)]

    def __post_init__(self) -> None:
        if not files.is_plain_relative(self.path):
            raise ValueError(f"{self.path!r} is not a plain relative path")

    @property
    def name(self) -> str:
        return self.path if self.archive in ("goproxy", "own") else self.path.rpartition("/")[2]


class Package(msgspec.Struct, frozen=True, omit_defaults=True):
    """A distro's package, pinned to one version and one file."""

    name: str
    version: str
    input: Input
    record: str  # its entry in the index, so that a later `lock` can keep this pin
    # A time at which the publisher's snapshot service has it.
    snapshot: Annotated[str, msgspec.Meta(pattern=r"^(\d{8}T\d{6}Z)?\Z")] = ""


class ImportedBase(msgspec.Struct, frozen=True, kw_only=True):
    """A `rootfs` or `oci` base. A root file system is one layer, with no manifest or config."""

    layers: tuple[Input, ...]  # the lowest first
    manifest: Input | None = None  # its hash is the OCI image's digest for this architecture
    config: Input | None = None  # holds the image's variables, which may be secret
    distro: Literal["alpine", "debian", "ubuntu", ""] = ""  # whose packages can go on top
    busybox: Package | None = None  # a static one for the runner, if the image has no other
    # The rest is for people, and does not affect the image.
    installed: dict[str, str] = {}  # the version of each package that the base holds
    left_out: dict[str, int] = {}  # how many entries of each kind no image can hold

    def inputs(self) -> list[Input]:
        busybox = self.busybox.input if self.busybox else None
        return [item for item in (*self.layers, self.manifest, self.config, busybox) if item]


class GoModule(msgspec.Struct, frozen=True):
    """A dependency's source, or only its go.mod, as one line of go.sum names it."""

    path: str
    version: str
    part: Literal["zip", "mod"]
    h1: str
    input: Input


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file laid over the image: small text is here, other content is an input.

    From composer 2 on, it may also be a link or an empty folder.
    """

    path: str
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    text: str | None = None
    text_sha256: str = ""  # so that an edit to the text can be named
    input: Input | None = None
    own: bool = False
    link: Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]{0,4095}\Z")] = ""
    folder: bool = False
    escaped: bool = False  # `path` and `link` are not UTF-8, so they are percent-encoded here

    def __post_init__(self) -> None:
        if sum([self.text is not None, self.input is not None, bool(self.link), self.folder]) != 1:
            raise ValueError(f"{self.path!r} needs one of text, input, link and folder")

    @property
    def image_path(self) -> str:
        return self._unescape(self.path)

    @property
    def link_target(self) -> str:
        return self._unescape(self.link)

    def _unescape(self, name: str) -> str:
        return urllib.parse.unquote(name, errors="surrogateescape") if self.escaped else name

    @classmethod
    def embedding(cls, path: str, mode: int, text: str, *, own: bool = False) -> "File":
        return cls(path, mode, text, hashlib.sha256(text.encode()).hexdigest(), own=own)

    def content_hash(self) -> str:
        return (
            self.input.sha256
            if self.input
            else hashlib.sha256((self.text or self.link).encode()).hexdigest()
        )

    def is_intact(self) -> bool:
        return self.text is None or self.content_hash() == self.text_sha256


class ImageDigest(msgspec.Struct, frozen=True):
    """The hash and the size of the image that a lock must give."""

    sha256: Sha256
    size: Size


class Lock(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a lock file: all that is needed to build the same image again."""

    format: int = FORMAT
    composer: int = 1
    image: ImageDigest
    arch: str
    manifest: Manifest
    base: Input | None = None  # Alpine's minirootfs
    imported_base: ImportedBase | msgspec.UnsetType = msgspec.UNSET  # not saved if unset
    packages: tuple[Package, ...] = ()
    removed: tuple[str, ...] = ()  # packages of the base that had to go
    skipped_scripts: dict[str, tuple[str, ...]] = {}
    go: Input | None = None
    builds: tuple[Module, ...] = ()  # the manifest's modules, each with the package to build
    go_modules: tuple[GoModule, ...] = ()
    files: tuple[File, ...] = ()

    def __post_init__(self) -> None:
        if self.arch not in ARCHES:
            raise ValueError(f"{self.arch!r} is not a known architecture")
        asked = self.manifest.base
        if (bool(self.base), bool(self.imported)) != (asked.distro == "alpine", asked.is_imported):
            raise ValueError("the base archive does not fit the distro")

    @property
    def imported(self) -> ImportedBase | None:
        return self.imported_base if isinstance(self.imported_base, ImportedBase) else None

    @property
    def distro(self) -> str:
        """Whose packages the image holds. It is empty for an imported base of any other kind."""
        return self.imported.distro if self.imported else self.manifest.base.distro

    def recipe(self) -> str:
        """Returns a hash of everything that the image depends on."""
        parts = [self.composer, self.arch, self.manifest.image_keys(), self.base, self.packages]
        parts += [self.removed, self.go, self.go_modules, self.files]
        if self.imported:
            parts.append(self.imported)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()

    def inputs(self) -> list[Input]:
        """Returns the files that the image is made from, each once."""
        named = [self.base, self.go, *(file.input for file in self.files)]
        named += self.imported.inputs() if self.imported else []
        named += [package.input for package in self.packages]
        named += [module.input for module in self.go_modules]
        return list({item.sha256: item for item in named if item}.values())


def composer_for(old: Lock | None) -> int:
    """Returns the composer for the lock that replaces `old`. Only a fresh lock gets the newest."""
    return old.composer if old else COMPOSER


def decode(data: bytes, origin: object) -> Lock:
    if re.search(rb"(?m)^(<{7}|>{7}) ", data):
        raise TwinbenchError(
            f"{origin} holds the conflict markers of a merge",
            "Two locks cannot be merged by line. Take one of them whole, and run `twinbench lock`.",
        )
    lock = jsonfile.decode(data, Lock, origin)
    if not 1 <= lock.composer <= COMPOSER:
        raise TwinbenchError(f"{origin} needs composer {lock.composer}", UPGRADE)
    return lock


def load(path: Path) -> Lock:
    return decode(files.read_capped(path, limits.JSON_BYTES), path)
