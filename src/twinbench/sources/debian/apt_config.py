"""Reading which mirrors and keys a system's apt is configured to use.

The system is the host (`read_host_config`) or an imported base (`AptConfigReader`). Only files are
read, so it need not have apt itself. `distro_sources` tells the distro's own sources from those of
third parties.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from twinbench.core import limits
from twinbench.model.arch import ARCHES
from twinbench.model.manifest import host_arch
from twinbench.sources.debian import deb, distros, openpgp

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

_ONE_LINE = re.compile(r"(?m)^[ \t]*deb[ \t]+(?:\[([^\]\n]*)\][ \t]*)?([^#\n]*)")
_NO = ("no", "false", "off", "without", "disable", "0")


class _AptSource(NamedTuple):
    """One suite at one address, from sources.list or a `.sources` file."""

    uri: str
    suite: str
    components: tuple[str, ...]
    architectures: tuple[str, ...] = ()  # empty for the system's own
    signed_by: str = ""  # paths of keyrings, or an armoured key
    may_be_expired: bool = False

    @property
    def release(self) -> str:
        return re.split("[-/]", self.suite)[0]


class AptConfig(NamedTuple):
    """The mirrors and keys that a system's apt uses for one distro and architecture."""

    sources: tuple[_AptSource, ...] = ()
    mirrors: dict[str, list[str]] = {}  # noqa: RUF012 (by archive, in the order to try)
    trusted: tuple[bytes, ...] = ()  # the keyrings for a source without Signed-By
    publishers_keyring: bytes = b""  # is used together with `trusted`
    named: dict[str, bytes] = {}  # noqa: RUF012 (the keyrings that Signed-By names, by path)
    accepts_expired: bool = False

    @property
    def has_keys(self) -> bool:
        has_inline = any("-----BEGIN" in source.signed_by for source in self.sources)
        return has_inline or any((*self.trusted, self.publishers_keyring, *self.named.values()))

    def keys(self, suite: str) -> list[openpgp.Key]:
        """Returns the keys that may sign a suite.

        If no source names the suite, the keys of the most similar sources are used.
        """
        is_security = distros.is_security(suite)
        nearest = (
            [source for source in self.sources if source.suite == suite]
            or [s for s in self.sources if distros.is_security(s.suite) == is_security]
            or self.sources
        )
        rules = dict.fromkeys(source.signed_by for source in nearest) or [""]
        return [key for signed_by in rules for key in self._allowed_by(signed_by)]

    def _allowed_by(self, signed_by: str) -> list[openpgp.Key]:
        """Returns the keys that a Signed-By value allows.

        Paths in it replace the trusted keyrings, and fingerprints in it choose among the keys.
        """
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


def read_host_config(distro: str, arch: str) -> AptConfig:
    """Returns the host's apt configuration for a distro and an architecture."""
    first = os.environ.get("APT_CONFIG", "")
    if os.name == "nt" and not first:  # any user could create C:\etc\apt, and put keys there
        return AptConfig()
    reader = AptConfigReader(_HostFiles(), first)
    sources = reader.sources()
    if distro == "ubuntu":  # Ubuntu keeps each architecture on only one of its two sites
        own = (ARCHES[host_arch()],)
        sources = [source for source in sources if ARCHES[arch] in (source.architectures or own)]
    return reader.config(distro, distro_sources(sources, distro))


class _FileReader(Protocol):
    """The files of the host, or of a base."""

    def read(self, path: str) -> bytes:
        """Returns a file's content, or no bytes if it is absent or cannot be read."""

    def names_in(self, folder: str) -> list[str]: ...


class AptConfigReader:
    """Reads apt's settings and source lists from the files of a system."""

    def __init__(self, files: _FileReader, first: str = "") -> None:
        """`first` is a file to read before the usual ones, as APT_CONFIG names it."""
        self._files = files
        self.settings = _DEFAULTS | dict(_parse_apt_conf(self._text(first) if first else ""))
        for path in self._paths("parts", r"[\w-]+|[\w.-]+\.conf"):
            self.settings.update(_parse_apt_conf(self._text(path)))
        self.settings.update(_parse_apt_conf(self._text(self._path("main"))))

    def sources(self) -> list[_AptSource]:
        paths = [self._path("sourcelist"), *self._paths("sourceparts", r".+\.(list|sources)")]
        return [source for path in paths for source in parse(path, self._text(path))]

    def config(self, distro: str, sources: list[_AptSource]) -> AptConfig:
        """Returns the configuration for `sources`, which must come from `distro_sources`."""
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
            accepts_expired=any(means_no(self.settings.get(key)) for key in checks)
            or any(source.may_be_expired for source in sources),
        )

    def spare_keyrings(self) -> list[bytes]:
        """Returns the keyrings in /usr/share/keyrings, which apt uses only if a source names
        them.
        """
        names = (name for name in self._files.names_in(_KEYRINGS) if "removed" not in name)
        return [self._files.read(f"{_KEYRINGS}/{name}") for name in names]

    def _addresses(self, uri: str) -> list[str]:
        """Returns a source's addresses. A `mirror+file:` source names a file that lists several."""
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


def distro_sources(
    sources: Sequence[_AptSource], distro: str, release: str = ""
) -> list[_AptSource]:
    """Returns the sources that lead to the distro's own archives.

    `release` is the system's own release, if it is known. Third parties use the same release names,
    so the main evidence is that only a distro has `-updates` and `-security` suites.
    """
    with_main = [source for source in sources if {"main", "updates/main"} & {*source.components}]
    ours = [s for s in with_main if s.release == release or _distro_of(s) == distro]
    with_pockets = {source.uri for source in ours if _is_updates_or_security(source)}
    is_other_distro = any(
        _is_updates_or_security(source) for source in with_main if source not in ours
    )
    if not with_pockets and is_other_distro:
        return []

    def likelihood(source: _AptSource) -> tuple[bool, ...]:
        return (
            source.uri in with_pockets,
            not source.signed_by or f"{distro}-archive" in source.signed_by,
            source.release not in distros.DEBIAN_ALIASES,
            source.uri.endswith(f"/{distro}"),
        )

    main = [source for source in ours if not distros.is_security(source.suite)]
    security = [source for source in ours if distros.is_security(source.suite)]
    chosen = {max(group, key=likelihood).uri for group in (main, security) if group}
    return [source for source in sources if source.uri in chosen]


def parse(name: str, text: str) -> list[_AptSource]:
    """Returns the sources in one of apt's lists. The file's `name` says which format it has.

    Flat repositories, which have no components, are left out.
    """
    entries = _stanzas(text) if name.endswith(".sources") else _lines(text)
    return [
        _AptSource(
            uri.rstrip("/"),
            suite,
            tuple(entry["components"].split()),
            tuple(entry.get("architectures", entry.get("arch", "")).replace(",", " ").split()),
            entry.get("signed-by", ""),
            means_no(entry.get("check-valid-until")) or means_no(entry.get("check-date")),
        )
        for entry in entries
        if entry.get("components")
        for uri in entry.get("uris", "").split()
        for suite in entry.get("suites", "").split()
    ]


def means_no(value: str | None) -> bool:
    """Returns whether apt reads the value as false."""
    return value is not None and value.lower() in _NO


def _words(signed_by: str) -> list[str]:
    return [] if "-----BEGIN" in signed_by else signed_by.replace(",", " ").split()


def _names_of(key: openpgp.Key) -> set[str]:
    """Returns the fingerprints by which Signed-By can select a key.

    A primary key's fingerprint selects its subkeys too, unless `!` follows it.
    """
    own, primary = (item.fingerprint.hex().upper() for item in (key, key.primary or key))
    return {own, f"{own}!", primary}


def _parse_apt_conf(text: str) -> Iterator[tuple[str, str]]:
    """Yields the name, in lower case, and the value of each setting in an apt.conf.

    Both `A::B "value";` and `A { B "value"; };` are understood.
    """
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


def _lines(text: str) -> Iterator[dict[str, str]]:
    for options, rest in _ONE_LINE.findall(text):
        words = [word.strip('"') for word in rest.split()]
        if len(words) > 2 and not words[0].startswith("cdrom:"):
            entry = dict(re.findall(r"([\w-]+)=(\S+)", options))
            yield entry | {"uris": words[0], "suites": words[1], "components": " ".join(words[2:])}


def _stanzas(text: str) -> Iterator[dict[str, str]]:
    for stanza in deb.stanzas(re.sub(r"(?m)^#.*\n?", "", text)):
        entry = {key.lower(): value for key, value in stanza.items()}
        if "deb" in entry.get("types", "").split() and not means_no(entry.get("enabled")):
            yield entry


def _is_updates_or_security(source: _AptSource) -> bool:
    return source.suite.endswith("-updates") or distros.is_security(source.suite)


def _distro_of(source: _AptSource) -> str:
    if source.release in (*distros.DEBIAN_RELEASES, *distros.DEBIAN_ALIASES):
        return "debian"
    is_named = source.release in distros.UBUNTU_RELEASES.values()
    return "ubuntu" if is_named or re.search(r"/ubuntu(-ports)?$", source.uri) else ""


class _HostFiles:
    def read(self, path: str) -> bytes:
        try:
            with open(path, "rb") as file:
                return file.read(limits.CONTROL_BYTES)
        except OSError:
            return b""

    def names_in(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except OSError:
            return []
