"""The base of an environment: a distro's release, a root file system, or an OCI image."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import values, yamlfile
from twinbench.model.arch import read_hashes
from twinbench.model.yamlfile import Field

# --------------------------------------------------------------------------------------------------
# Where a root file system or an OCI image is. The readers raise BadValueError.


_ELSEWHERE = re.compile(r"[/~]|\.\./|[A-Za-z]:/")
_ONLY_A_PATH = re.compile(r"[/~.]|[A-Za-z]:/")
_VERSION = r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@sha256:(?P<digest>[0-9a-f]{64}))?"
_HOST = r"localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|\[[0-9a-fA-F:]+\](?::\d+)?"
_WORD = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?P<scheme>https?)://)?(?:(?P<host>{_HOST})/)?(?P<name>{_WORD}(?:/{_WORD})*){_VERSION}",
    re.ASCII,
)
_LAYOUT = re.compile(rf"(?P<path>.+?){_VERSION}", re.ASCII)
_LOGIN = re.compile(r"(?P<scheme>\w+://)?(?P<login>[^/:@]+:.*?)@(?=[^@/]+/)")


class Login(NamedTuple):
    user: str
    password: str


class Reference(NamedTuple):
    """An image in a registry. The scheme and the host are empty if they were not typed."""

    scheme: str
    host: str
    name: str


@dataclass(frozen=True)
class Address:
    """An OCI address such as `images/app` has both a path and a reference. A layout that is
    there wins."""

    shareable: str  # for locks and runs: it has no password, token or path outside the folder
    path: Path | None = None
    url: str = ""  # of a root file system, as it was typed
    reference: Reference | None = None
    login: Login | None = None
    tag: str = ""
    digest: str = ""  # 64 hexadecimal digits

    def beside(self, manifest: Path) -> "Address":
        """A relative path starts at the manifest's folder."""
        return replace(self, path=manifest.parent / self.path.expanduser()) if self.path else self

    @property
    def layout(self) -> Path | None:
        """For an OCI address, its path if that is meant. Any folder named `python` is not."""
        path = self.path
        if path is None or not self.reference or path.suffix == ".tar" or path.is_file():
            return path
        return path if any((path / name).exists() for name in ("index.json", "blobs")) else None

    @property
    def file_name(self) -> str:
        last = self.shareable.rpartition("/")[2]
        return unquote(last) if self.url else last

    def private_words(self) -> set[str]:
        """The parts by which a message may quote this address."""
        words = {self.shareable, self.file_name, self.tag, self.digest, *(self.login or ())}
        if self.path:
            words |= {self.path.name, str(self.path)}
        if self.reference:
            host = self.reference.host
            words |= {host, host.rpartition(":")[0], self.reference.name}
        if self.url:
            words.add(urlsplit(self.url).hostname or "")
        return {word for word in words if len(word) > 2 or not word.isascii()}


def of_rootfs(text: str) -> Address:
    if not re.match(r"(?i)https?://", text):
        path = _path(text)
        return Address(_shareable_path(path), Path(path))
    try:
        parts = urlsplit(text)
        _ = parts.port
    except ValueError:  # the message must not quote a password
        raise BadValueError(
            "this is not a usable URL",
            "In a password, write '/', '?' and '#' as %2F, %3F and %23.",
        ) from None
    if not parts.hostname or not parts.path.rpartition("/")[2]:
        raise BadValueError("the URL names no file", "Give the whole address of the archive.")
    return Address(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", url=text)


def of_image(text: str) -> Address:
    """Also takes skopeo's prefixes `docker://`, `oci:` and `oci-archive:`."""
    local = re.sub(r"^oci(-archive)?:(?!//)", "", text).replace("\\", "/")
    if local == text and not _ONLY_A_PATH.match(text) and not text.startswith("file:"):
        if found := _in_registry(text):
            return found
        if "://" in text or _LOGIN.match(text):
            raise BadValueError(
                "this is not the name of an image",
                "Write it like python:3.12 or registry.example/team/app:1.2, in lower case.",
            )
    path = _path(local)
    parts = _LAYOUT.fullmatch(path)
    if not parts:
        raise BadValueError(f"{text!r} is not a path", "Name the folder that holds index.json.")
    tag, digest = parts["tag"] or "", parts["digest"] or ""
    return Address(_shareable_path(path), Path(parts["path"]), tag=tag, digest=digest)


def _in_registry(text: str) -> Address | None:
    plain, login = re.sub(r"^(docker|oci)://", "", text), None
    if typed := _LOGIN.match(plain):
        login = Login(*map(unquote, typed["login"].split(":", 1)))
        plain = (typed["scheme"] or "") + plain[typed.end() :]
    parts = _REFERENCE.fullmatch(plain)
    if not parts:
        return None
    reference = Reference(parts["scheme"] or "", parts["host"] or "", parts["name"])
    may_be_path = plain == text and not reference.scheme and ":" not in reference.host
    return Address(
        plain,
        Path(reference.host, reference.name) if may_be_path else None,
        reference=reference,
        login=login,
        tag=parts["tag"] or "",
        digest=parts["digest"] or "",
    )


def _path(text: str) -> str:
    """With forward slashes, which every system takes."""
    if text.startswith("file:"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(text).path))
    if "://" in text:
        raise BadValueError("only http and https can be downloaded", "Name a copy on this machine.")
    return text.replace("\\", "/").rstrip("/") or "/"


def _shareable_path(path: str) -> str:
    """A path outside the manifest's folder may hold the user's name."""
    path = path.removeprefix("./")
    return path.rpartition("/")[2] if _ELSEWHERE.match(path) else path


# --------------------------------------------------------------------------------------------------
# The base of an environment: a distro's release, a root file system, or an OCI image.


_KINDS = ("alpine", "debian", "ubuntu", "rootfs", "oci")
_KEYS = (*_KINDS, "sha256", "repositories")

_alpine = values.matching(
    r"\d+\.\d+\.\d+", "a full Alpine release", "Give all three parts, such as 3.23.0."
)
_debian = values.matching(r"[a-z]+", "a Debian release", "Give its code name, such as bookworm.")
_ubuntu = values.matching(
    r"\d\d\.\d\d|[a-z]+", "an Ubuntu release", "Give its number, such as 24.04."
)


class Base(msgspec.Struct, frozen=True):
    distro: Literal["alpine", "debian", "ubuntu", "rootfs", "oci"]
    version: str  # for `rootfs` and `oci`: the address, as `Address.shareable` gives it
    sha256: dict[str, str] = {}
    repositories: tuple[str, ...] = ()

    @property
    def is_imported(self) -> bool:
        """Whether the base is a finished file system that the user chose."""
        return self.distro in ("rootfs", "oci")

    def address(self) -> Address:
        """What a lock alone tells of where an imported base is."""
        try:
            return (of_rootfs if self.distro == "rootfs" else of_image)(self.version)
        except BadValueError as error:
            raise TwinbenchError(f"the lock's base: {error.message}", error.hint) from None


def read(field: Field) -> Base:
    keys = field.entries(_KEYS)
    if sum(kind in keys for kind in _KINDS) != 1:
        field.fail(
            "needs exactly one distro, root file system or image",
            "Give `alpine: 3.23.0`, `debian: bookworm`, `ubuntu: 24.04`, `rootfs: FILE` or "
            "`oci: IMAGE`.",
        )
    chosen = tuple(keys["repositories"].words(values.name)) if "repositories" in keys else ()
    if "alpine" in keys:
        hashes = read_hashes(keys.get("sha256"))
        release = keys["alpine"].parse(_alpine)
        return Base("alpine", release, hashes, chosen or ("main", "community"))
    if "rootfs" in keys:
        hashes = read_hashes(keys.get("sha256"))
        return Base("rootfs", keys["rootfs"].parse(of_rootfs).shareable, hashes, chosen)
    if "oci" in keys:
        if "sha256" in keys:
            keys["sha256"].fail(
                "an OCI image is named by its digest", "Write `oci: IMAGE@sha256:DIGEST`."
            )
        return Base("oci", keys["oci"].parse(of_image).shareable, repositories=chosen)
    if "sha256" in keys:
        distro = "a Debian" if "debian" in keys else "an Ubuntu"
        keys["sha256"].fail(
            f"{distro} base is a set of packages, not one archive", "Remove this key."
        )
    if "ubuntu" in keys:
        release = keys["ubuntu"].parse(lambda text: _ubuntu(text.lower()))
        return Base("ubuntu", release, repositories=chosen or ("main", "universe"))
    release = keys["debian"].parse(lambda text: _debian(text.lower()))
    return Base("debian", release, repositories=chosen or ("main",))


def typed_address(manifest: Path) -> Address:
    """Where an imported base is, with all that `Base` leaves out. A lock cannot tell this."""
    keys = yamlfile.load(manifest).entries()
    field = next(value for key, value in keys.items() if key.casefold() == "base")
    given = field.entries(_KEYS)
    if "rootfs" in given:
        return given["rootfs"].parse(of_rootfs).beside(manifest)
    return given["oci"].parse(of_image).beside(manifest)
