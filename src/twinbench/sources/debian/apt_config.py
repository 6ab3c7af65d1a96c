"""What a system's apt configuration says of mirrors and keys. The system is the host or a base."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from twinbench.sources.debian import distros, openpgp, source_lists
from twinbench.sources.debian.source_lists import Source

_TOKEN = re.compile(r'"[^"\n]*"|/\*.*?\*/|(?://|#)[^\n]*|[{};]|[^\s"{};]+', re.DOTALL)
_FINGERPRINT = re.compile(r"[0-9A-Fa-f]{40}!?")
_KEYRINGS = "/usr/share/keyrings"
_DEFAULTS = {
    "dir": "/",
    "dir::etc": "etc/apt",
    "dir::etc::main": "apt.conf",
    "dir::etc::parts": "apt.conf.d",
    "dir::etc::sourcelist": "sources.list",
    "dir::etc::sourceparts": "sources.list.d",
    "dir::etc::trusted": "trusted.gpg",
    "dir::etc::trustedparts": "trusted.gpg.d",
}


class Files(Protocol):
    def read(self, path: str) -> bytes:
        """Empty if the file is absent or cannot be read."""

    def names_in(self, folder: str) -> list[str]: ...


class AptConfig(NamedTuple):
    """For one distro and architecture."""

    sources: tuple[Source, ...] = ()
    mirrors: dict[str, list[str]] = {}  # noqa: RUF012 (by archive, in the order to try)
    trusted: tuple[bytes, ...] = ()  # the keyrings for a source without Signed-By
    publishers_keyring: bytes = b""  # counts as one of those
    named: dict[str, bytes] = {}  # noqa: RUF012 (the keyrings that Signed-By names, by path)
    accepts_expired: bool = False

    @property
    def has_keys(self) -> bool:
        has_inline = any("-----BEGIN" in source.signed_by for source in self.sources)
        return has_inline or any((*self.trusted, self.publishers_keyring, *self.named.values()))

    def keys(self, suite: str) -> list[openpgp.Key]:
        """Those that may sign a suite. One that no source names goes by the nearest sources."""
        is_security = distros.is_security(suite)
        nearest = (
            [source for source in self.sources if source.suite == suite]
            or [s for s in self.sources if distros.is_security(s.suite) == is_security]
            or self.sources
        )
        rules = dict.fromkeys(source.signed_by for source in nearest) or [""]
        return [key for signed_by in rules for key in self._allowed_by(signed_by)]

    def _allowed_by(self, signed_by: str) -> list[openpgp.Key]:
        """Paths replace the trusted keyrings, and fingerprints choose among their keys."""
        if "-----BEGIN" in signed_by:
            return openpgp.read_keys(signed_by.encode())
        words = _words(signed_by)
        chosen = {word.upper() for word in words if _FINGERPRINT.fullmatch(word)}
        keyrings = [self.named[word] for word in words if word in self.named]
        return [
            key
            for keyring in keyrings or (*self.trusted, self.publishers_keyring)
            for key in openpgp.read_keys(keyring)
            if not chosen or chosen & _names_of(key)
        ]


def _words(signed_by: str) -> list[str]:
    return [] if "-----BEGIN" in signed_by else signed_by.replace(",", " ").split()


def _names_of(key: openpgp.Key) -> set[str]:
    """A primary key's fingerprint stands for its subkeys too, unless `!` follows it."""
    own, primary = (item.fingerprint.hex().upper() for item in (key, key.primary or key))
    return {own, f"{own}!", primary}


class Reader:
    def __init__(self, files: Files, first: str = "") -> None:
        """`first` is a file to read before the usual ones, as APT_CONFIG names it."""
        self._files = files
        self.settings = _DEFAULTS | dict(_settings(self._text(first) if first else ""))
        for path in self._paths("parts", r"[\w-]+|[\w.-]+\.conf"):
            self.settings.update(_settings(self._text(path)))
        self.settings.update(_settings(self._text(self._path("main"))))

    def sources(self) -> list[Source]:
        paths = [self._path("sourcelist"), *self._paths("sourceparts", r".+\.(list|sources)")]
        return [source for path in paths for source in source_lists.parse(path, self._text(path))]

    def config(self, distro: str, sources: list[Source]) -> AptConfig:
        """`sources` are those that lead to the distro's own archives."""
        mirrors: dict[str, list[str]] = {}
        for source in sorted(sources, key=lambda source: distros.is_security(source.suite)):
            known = mirrors.setdefault(distros.archive_of(distro, source.suite), [])
            known += [uri for uri in self._addresses(source.uri) if uri not in known]
        checks = ("acquire::check-valid-until", "acquire::check-date")
        trusted = [self._path("trusted"), *self._paths("trustedparts", r".+\.(gpg|asc)")]
        words = (word for source in sources for word in _words(source.signed_by))
        return AptConfig(
            tuple(sources),
            mirrors,
            trusted=tuple(map(self._files.read, trusted)),
            publishers_keyring=self._files.read(f"{_KEYRINGS}/{distros.keyring_name(distro)}"),
            named={
                path: self._files.read(path) for path in words if not _FINGERPRINT.fullmatch(path)
            },
            accepts_expired=any(source_lists.means_no(self.settings.get(key)) for key in checks)
            or any(source.may_be_expired for source in sources),
        )

    def spare_keyrings(self) -> list[bytes]:
        """Those that count only where a source names them."""
        names = (name for name in self._files.names_in(_KEYRINGS) if "removed" not in name)
        return [self._files.read(f"{_KEYRINGS}/{name}") for name in names]

    def _addresses(self, uri: str) -> list[str]:
        """A `mirror+file:` source names a file with an address on each line."""
        if not uri.startswith("mirror+file:"):
            return [uri]
        listing = self._text("/" + uri.removeprefix("mirror+file:").lstrip("/"))
        lines = re.findall(r"(?m)^([^#\s]+)(?:.*\bpriority:(\d{1,9}))?", listing)
        lines.sort(key=lambda line: int(line[1] or 1 << 30))
        return [address.rstrip("/") for address, _ in lines] or [uri]

    def _path(self, key: str) -> str:
        path = ""
        for part in (self.settings[name] for name in ("dir", "dir::etc", f"dir::etc::{key}")):
            is_on_a_drive = re.match(r"[A-Za-z]:[\\/]", part)
            path = part if is_on_a_drive else posixpath.join(path, part)
        return path

    def _paths(self, key: str, pattern: str) -> list[str]:
        folder = self._path(key)
        names = sorted(name for name in self._files.names_in(folder) if re.fullmatch(pattern, name))
        return [posixpath.join(folder, name) for name in names]

    def _text(self, path: str) -> str:
        return self._files.read(path).decode("utf-8-sig", "replace")


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """From apt.conf's `A::B "value";` and `A { B "value"; };`. Names are put in lower case."""
    scopes: list[str] = []
    words: list[str] = []
    for token in _TOKEN.findall(text):
        if token.startswith(("//", "/*", "#")):
            continue
        if token not in ("{", "}", ";"):
            words.append(token.strip('"'))
            continue
        if len(words) > 1:
            yield "::".join([*scopes, words[0]]).lower(), words[1]
        if token == "{":
            scopes.append(words[0] if words else "")
        elif token == "}":
            scopes = scopes[:-1]
        words = []
