"""The base of an environment: a distro's release, a root file system, or an OCI image.

`Base` is what a manifest and a lock record. For the last two kinds, `Address` says where the files
are. A typed address may hold a password or a private path, so only a part of it is ever stored.
"""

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

# The start of a path that leads outside the manifest's folder.
_ELSEWHERE = re.compile(r"[/~]|\.\./|[A-Za-z]:/")
# The start of a text that can only be a path, and not the name of an image in a registry.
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


_KINDS = ("alpine", "debian", "ubuntu", "rootfs", "oci")
_KEYS = (*_KINDS, "sha256", "repositories")

_alpine = values.matching(
    r"\d+\.\d+\.\d+", "a full Alpine release", "Give all three parts, such as 3.23.0."
)
_debian = values.matching(r"[a-z]+", "a Debian release", "Give its code name, such as bookworm.")
_ubuntu = values.matching(
    r"\d\d\.\d\d|[a-z]+", "an Ubuntu release", "Give its number, such as 24.04."
)


class Login(NamedTuple):
    """The user name and password that were typed as part of an image's address."""

    user: str
    password: str


class Reference(NamedTuple):
    """An image in a registry. The scheme and the host are empty if they were not typed."""

    scheme: str
    host: str
    name: str


@dataclass(frozen=True)
class Address:
    """Where a root file system or an OCI image is: at a path, at a URL or in a registry.

    An OCI address such as `images/app` could be a path or a registry's image, so it has both `path`
    and `reference`. The path is used if it holds an OCI layout.
    """

    shareable: str  # for locks and runs: it has no password, token or path outside the folder
    path: Path | None = None
    url: str = ""  # of a root file system, as it was typed
    reference: Reference | None = None
    login: Login | None = None
    tag: str = ""
    digest: str = ""  # 64 hexadecimal digits

    def beside(self, manifest: Path) -> "Address":
        """Returns the address with a relative path resolved from the manifest's folder."""
        return replace(self, path=manifest.parent / self.path.expanduser()) if self.path else self

    @property
    def layout(self) -> Path | None:
        """The path of the local OCI layout that this address means, or None for a registry's image.

        A folder that only has the image's name, such as `python`, is not taken for a layout.
        """
        path = self.path
        if path is None or not self.reference or path.suffix == ".tar" or path.is_file():
            return path
        return path if any((path / name).exists() for name in ("index.json", "blobs")) else None

    @property
    def file_name(self) -> str:
        last = self.shareable.rpartition("/")[2]
        return unquote(last) if self.url else last

    def private_words(self) -> set[str]:
        """Returns the parts of this address that a message might quote, for hiding them."""
        words = {self.shareable, self.file_name, self.tag, self.digest, *(self.login or ())}
        if self.path:
            words |= {self.path.name, str(self.path)}
        if self.reference:
            host = self.reference.host
            words |= {host, host.rpartition(":")[0], self.reference.name}
        if self.url:
            words.add(urlsplit(self.url).hostname or "")
        return {word for word in words if len(word) > 2 or not word.isascii()}


class Base(msgspec.Struct, frozen=True):
    """The `base` key of a manifest, in the form that a lock stores."""

    distro: Literal["alpine", "debian", "ubuntu", "rootfs", "oci"]
    version: str  # for `rootfs` and `oci`: the address, as `Address.shareable` gives it
    sha256: dict[str, str] = {}
    repositories: tuple[str, ...] = ()

    @property
    def is_imported(self) -> bool:
        """Whether the base is a finished file system that the user chose."""
        return self.distro in ("rootfs", "oci")

    def address(self) -> Address:
        """Returns the address of an imported base as a lock has it: without its private parts."""
        try:
            return (_rootfs_address if self.distro == "rootfs" else _image_address)(self.version)
        except BadValueError as error:
            raise TwinbenchError(f"the lock's base: {error.message}", error.hint) from None


def read(field: Field) -> Base:
    """Reads the `base` key of a manifest."""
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
        return Base("rootfs", keys["rootfs"].parse(_rootfs_address).shareable, hashes, chosen)
    if "oci" in keys:
        if "sha256" in keys:
            keys["sha256"].fail(
                "an OCI image is named by its digest", "Write `oci: IMAGE@sha256:DIGEST`."
            )
        return Base("oci", keys["oci"].parse(_image_address).shareable, repositories=chosen)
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
    """Reads the whole address of an imported base from the manifest, with its private parts."""
    keys = yamlfile.load(manifest).entries()
    field = next(value for key, value in keys.items() if key.casefold() == "base")
    given = field.entries(_KEYS)
    if "rootfs" in given:
        return given["rootfs"].parse(_rootfs_address).beside(manifest)
    return given["oci"].parse(_image_address).beside(manifest)


def _rootfs_address(text: str) -> Address:
    """Parses the path or URL of a root file system. Raises BadValueError."""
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


def _image_address(text: str) -> Address:
    """Parses the path or name of an OCI image. Raises BadValueError.

    It accepts skopeo's prefixes `docker://`, `oci:` and `oci-archive:`.
    """
    local = re.sub(r"^oci(-archive)?:(?!//)", "", text).replace("\\", "/")
    if local == text and not _ONLY_A_PATH.match(text) and not text.startswith("file:"):
        if found := _registry_address(text):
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


def _registry_address(text: str) -> Address | None:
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
    """Returns a path or a `file:` URL as a path with forward slashes, which all systems accept."""
    if text.startswith("file:"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(text).path))
    if "://" in text:
        raise BadValueError("only http and https can be downloaded", "Name a copy on this machine.")
    return text.replace("\\", "/").rstrip("/") or "/"


def _shareable_path(path: str) -> str:
    """Returns only the last part of a path outside the manifest's folder: it may name the user."""
    path = path.removeprefix("./")
    return path.rpartition("/")[2] if _ELSEWHERE.match(path) else path
