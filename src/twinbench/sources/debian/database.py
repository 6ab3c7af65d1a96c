"""dpkg's database in the image, so that dpkg and apt work there and know what is installed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core.tar import Kind
from twinbench.image.entries import Entries
from twinbench.image.rules import edits
from twinbench.image.tree import Tree

STATUS = "var/lib/dpkg/status"
_INFO = "var/lib/dpkg/info"
_DIVERSIONS = "var/lib/dpkg/diversions"


class Stanza(NamedTuple):
    """One package's entry. Composers are frozen, so this shares no parser with the resolver."""

    text: str

    def field(self, name: str) -> str:
        found = re.search(rf"(?m)^{name}:(.*(?:\n[ \t].*)*)", self.text)
        return found[1].strip(" \t\r\n") if found else ""

    def names(self, *fields: str) -> list[str]:
        """Every package in fields such as Depends, alternatives too."""
        relations = ",".join(map(self.field, fields))
        return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", relations, re.ASCII)

    def configuration_hashes(self) -> dict[str, str]:
        """The MD5 that each configuration file had when its package brought it."""
        return dict(re.findall(r"(?m)^ ?/(.+) ([0-9a-f]{32})\b", self.field("Conffiles")))


class Diversion(NamedTuple):
    """Every package but `package` has a file of this name put at `target` instead."""

    target: str
    package: str


class Database:
    """A package of the image's own architecture goes by its name, and any other by `name:arch`."""

    def __init__(self, tree: Tree, arch: str) -> None:
        self._tree = tree
        self.stanzas: dict[str, Stanza] = {}
        for text in edits.text_of(tree, STATUS).split("\n\n"):
            stanza = Stanza(text.strip("\n"))
            name, own_arch = stanza.field("Package"), stanza.field("Architecture")
            if name:
                is_native = own_arch in (arch, "all", "")
                self.stanzas[name if is_native else f"{name}:{own_arch}"] = stanza
        lines = edits.lines_of(tree, _DIVERSIONS)
        self.diversions = {
            path[1:]: Diversion(target[1:], package)
            for path, target, package in zip(lines[::3], lines[1::3], lines[2::3], strict=False)
        }
        self._info: dict[str, list[str]] = {}
        for path in edits.below(tree, _INFO):
            self._info.setdefault(path.rpartition(".")[0].rpartition("/")[2], []).append(path)

    def _stem(self, name: str) -> str:
        """Of the names of a package's files in the folder `info`."""
        stanza, plain = self.stanzas[name], name.partition(":")[0]
        is_shared = stanza.field("Multi-Arch") == "same"
        return f"{plain}:{stanza.field('Architecture')}" if is_shared else plain

    def paths(self, name: str) -> list[str]:
        """As the package names them, before any diversion."""
        lines = edits.lines_of(self._tree, f"{_INFO}/{self._stem(name)}.list")
        return [line[1:] for line in lines if line.startswith("/") and line != "/."]

    def diverted(self, name: str, path: str) -> str:
        diversion = self.diversions.get(path)
        return diversion.target if diversion and diversion.package != name else path

    def set_paths(self, name: str, paths: list[str]) -> None:
        text = "".join(f"/{path}\n" for path in (".", *paths))
        edits.write(self._tree, f"{_INFO}/{self._stem(name)}.list", text)

    def forget(self, name: str) -> None:
        for path in self._info.get(self._stem(name), []):
            self._tree.nodes.pop(path, None)
        del self.stanzas[name]

    def add(self, name: str, control: Stanza, control_files: Entries, entries: Entries) -> None:
        lines = [f"Package: {name}", "Status: install ok installed"]
        lines += [
            line for line in control.text.split("\n") if line and not line.startswith("Package:")
        ]
        if hashes := list(_configuration_lines(control_files, entries)):
            lines += ["Conffiles:", *hashes]
        self.stanzas[name] = Stanza("\n".join(lines))
        stem = f"{_INFO}/{self._stem(name)}"
        self._tree.overlay({f"{stem}.{kind}": node for kind, node in control_files.items()})

    def save(self) -> None:
        status = "".join(f"{self.stanzas[name].text}\n\n" for name in sorted(self.stanzas))
        diversions = (f"/{path}\n/{to}\n{name}\n" for path, (to, name) in self.diversions.items())
        edits.write(self._tree, STATUS, status)
        edits.write(self._tree, _DIVERSIONS, "".join(diversions))
        edits.write(self._tree, f"{_INFO}/format", "1\n")


def _configuration_lines(control_files: Entries, entries: Entries) -> Iterator[str]:
    listing = control_files["conffiles"].read() if "conffiles" in control_files else b""
    for path in listing.decode("utf-8", "surrogateescape").split("\n"):
        if (node := entries.get(path[1:])) and node.kind is Kind.FILE:
            yield f" {path} {node.digest('md5')}"
