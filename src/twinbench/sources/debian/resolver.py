"""From the names that a user asks for to pinned packages. Only indexes are downloaded."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Package
from twinbench.sources.debian import deb, solver
from twinbench.sources.debian.index import DebianPackage, Index, Relation
from twinbench.sources.debian.release import IndexReader
from twinbench.sources.debian.system import System
from twinbench.store.workspace import Workspace

_REQUEST = re.compile(r"([a-z0-9][a-z0-9.+-]*)(?::([a-z0-9]+))?(?:=([\w.+:~-]+))?", re.IGNORECASE)
_ABSENT = ("not-installed", "config-files")


class PackageSelection(NamedTuple):
    packages: list[Package]  # to add to the system, or to replace in it
    removed: tuple[str, ...]


class Resolver:
    """Chooses packages for a system. It downloads the indexes once, when it is created."""

    def __init__(self, system: System, arch: str, workspace: Workspace) -> None:
        self._system = system
        self._arch = ARCHES[arch]
        self.index: Index = IndexReader(system, arch, workspace).read()

    def newest(self, name: str) -> Package:
        """Returns the pin for the newest version of one package, without its dependencies."""
        if name not in self.index:
            raise self._unknown(name)
        return self.index.pin(self.index.versions(name)[0])

    def choose(self, requests: Sequence[str], pins: Sequence[Package] = ()) -> PackageSelection:
        """Returns the requested packages and their dependencies, and what must be removed for them.

        Each of `pins` is kept if it still fits and something still needs it.
        """
        installed = [
            DebianPackage(fields, self._arch)
            for fields in deb.stanzas(self._system.status)
            if not fields.get("Status", "installed").endswith(_ABSENT)
            and fields.get("Architecture", "all") in (self._arch, "all")
        ]
        pinned = {DebianPackage(deb.fields(pin.record), self._arch): pin for pin in pins}
        asked = [self._parse(text) for text in requests]
        held = [*pinned, *installed]
        roots = [
            self._real_package(request, held, {other.name for other in asked}) for request in asked
        ]
        chosen = solver.solve(roots, self.index, installed, list(pinned))
        added = sorted({*chosen} - {*installed}, key=lambda record: record.name)
        removed = {record.name for record in installed} - {record.name for record in chosen}
        packages = [pinned.get(record) or self.index.pin(record) for record in added]
        return PackageSelection(packages, tuple(sorted(removed)))

    def _parse(self, text: str) -> Relation:
        match = _REQUEST.fullmatch(text)
        if not match:
            raise TwinbenchError(
                f"'{text}' is not how {self._system.distro.title()} names a package",
                "Write `name`, or `name=version` for one exact version.",
            )
        name, arch, version = match.groups("")
        if arch not in ("", "all", "any", "native", self._arch):
            message = f"'{text}' is not for {self._arch}, and an image has one architecture"
            raise TwinbenchError(message, f"Remove ':{arch}', or change `arch`.")
        return Relation(name.lower(), "=" if version else "", version)

    def _real_package(
        self, request: Relation, held: list[DebianPackage], asked: set[str]
    ) -> Relation:
        """Checks that a request can be met. A request for a virtual package becomes its
        provider's.
        """
        known = [record for record in held if record.name == request.name]
        known += self.index.versions(request.name)
        if any(request.accepts(record.version) for record in known):
            return request
        if known:
            versions = ", ".join(dict.fromkeys(record.version for record in known))
            raise TwinbenchError(
                f"the mirror has no version {request.version} of {request.name}",
                f"Choose from: {versions}.",
            )
        offered = (self.index.versions(name)[:1] for name in self.index.providers(request.name))
        providers = [r.name for newest in offered for r in newest if request.matches(r)]
        settled = [name for name in providers if name in asked]
        settled += [record.name for record in held if request.matches(record)]
        if settled or len(providers) == 1:
            return Relation((settled or providers)[0])
        if providers:
            raise TwinbenchError(
                f"{request.name} is a virtual package, and {len(providers)} packages provide it",
                f"Name one of them instead: {', '.join(sorted(providers))}.",
            )
        raise self._unknown(request.name)

    def _unknown(self, name: str) -> TwinbenchError:
        suite, components = next(iter(self._system.suites.items()))
        near = difflib.get_close_matches(name, sorted(self.index.names()), cutoff=0.8)
        hint = f"Did you mean {' or '.join(near)}? " if near else ""
        hint += "Check the name, or add its component to `repositories`."
        if self._system.apt:
            hint += " A base's third-party sources are not read."
        return TwinbenchError(f"{suite} has no package {name} in {', '.join(components)}", hint)
