"""apt's lists of sources, and telling a distro's own sources from third parties'."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.sources.debian import control, distros

_ONE_LINE = re.compile(r"(?m)^[ \t]*deb[ \t]+(?:\[([^\]\n]*)\][ \t]*)?([^#\n]*)")
_NO = ("no", "false", "off", "without", "disable", "0")


class Source(NamedTuple):
    uri: str
    suite: str
    components: tuple[str, ...]
    architectures: tuple[str, ...] = ()  # empty for the system's own
    signed_by: str = ""  # paths of keyrings, or an armoured key
    may_be_expired: bool = False

    @property
    def release(self) -> str:
        return re.split("[-/]", self.suite)[0]


def means_no(value: str | None) -> bool:
    return value is not None and value.lower() in _NO


def parse(name: str, text: str) -> list[Source]:
    """The file's name says which of the two formats it has. Flat repositories are left out."""
    entries = _stanzas(text) if name.endswith(".sources") else _lines(text)
    return [
        Source(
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


def _lines(text: str) -> Iterator[dict[str, str]]:
    for options, rest in _ONE_LINE.findall(text):
        words = [word.strip('"') for word in rest.split()]
        if len(words) > 2 and not words[0].startswith("cdrom:"):
            entry = dict(re.findall(r"([\w-]+)=(\S+)", options))
            yield entry | {"uris": words[0], "suites": words[1], "components": " ".join(words[2:])}


def _stanzas(text: str) -> Iterator[dict[str, str]]:
    for stanza in control.stanzas(re.sub(r"(?m)^#.*\n?", "", text)):
        entry = {key.lower(): value for key, value in stanza.items()}
        if "deb" in entry.get("types", "").split() and not means_no(entry.get("enabled")):
            yield entry


def of_distro(sources: Sequence[Source], distro: str, release: str = "") -> list[Source]:
    """Those that lead to the distro's own archives. `release` is the system's own, if known.

    Third parties use the same release names, but only a distro has `-updates` and `-security`.
    """
    with_main = [source for source in sources if {"main", "updates/main"} & {*source.components}]
    ours = [s for s in with_main if s.release == release or _distro_of(s) == distro]
    with_pockets = {source.uri for source in ours if _is_pocket(source)}
    is_other_distro = any(_is_pocket(source) for source in with_main if source not in ours)
    if not with_pockets and is_other_distro:
        return []

    def likelihood(source: Source) -> tuple[bool, ...]:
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


def _is_pocket(source: Source) -> bool:
    return source.suite.endswith("-updates") or distros.is_security(source.suite)


def _distro_of(source: Source) -> str:
    if source.release in (*distros.DEBIAN_RELEASES, *distros.DEBIAN_ALIASES):
        return "debian"
    is_named = source.release in distros.UBUNTU_RELEASES.values()
    return "ubuntu" if is_named or re.search(r"/ubuntu(-ports)?$", source.uri) else ""
