"""The Debian or Ubuntu system that packages are chosen for: an empty one, or a base."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.image.tree import Tree
from twinbench.sources.debian import apt_config, distros
from twinbench.sources.debian.apt_config import AptConfig


class System(NamedTuple):
    """The suites to choose packages from, and the packages that are installed already."""

    distro: str
    suites: dict[str, tuple[str, ...]]  # the components of each; the release itself is first
    status: str = ""  # dpkg's list of the packages that are installed
    apt: AptConfig | None = None  # the apt configuration of an imported base


def empty_system(distro: str, release: str, components: Sequence[str] = ("main",)) -> System:
    """Returns a system with nothing installed, and the usual suites of a release."""
    suites = distros.usual_suites(distros.code_name(distro, release))
    return System(distro, dict.fromkeys(suites, tuple(components)))


def system_of_base(tree: Tree, distro: str, components: Sequence[str] = ()) -> System:
    """Returns the system of an imported base. If `components` is empty, the base's own are used."""
    files = _BaseFiles(tree)
    identity = (files.read("etc/os-release") or files.read("usr/lib/os-release")).decode("latin-1")
    named = dict(re.findall(r"""(?m)^(\w+)_CODENAME=["']?([a-z]+)""", identity))
    release = named.get(distro.upper(), named.get("VERSION", ""))
    reader = apt_config.AptConfigReader(files)
    sources = apt_config.distro_sources(reader.sources(), distro, release)
    config = reader.config(distro, sources)
    if not sources:
        config = config._replace(trusted=(*config.trusted, *reader.spare_keyrings()))

    suites: dict[str, tuple[str, ...]] = {}
    for source in sorted(sources, key=lambda source: source.suite != source.release):
        own = dict.fromkeys((*suites.get(source.suite, ()), *source.components))
        suites[source.suite] = tuple(components or own)
    if not suites and not release:
        raise TwinbenchError(
            "the base names its release neither in /etc/os-release nor in apt's sources",
            "Install the packages when you make the base, and remove `packages`.",
        )
    usual = tuple(components) or (("main", "universe") if distro == "ubuntu" else ("main",))
    suites = suites or dict.fromkeys(distros.usual_suites(release), usual)
    status = files.read("var/lib/dpkg/status").decode(errors="replace")
    return System(distro, suites, status, config)


class _BaseFiles:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def read(self, path: str) -> bytes:
        node = self._tree.get(path.strip("/"))
        return node.read() if node and node.kind is Kind.FILE else b""

    def names_in(self, folder: str) -> list[str]:
        start = self._tree.resolve(folder.strip("/")) + "/"
        below = (path.removeprefix(start) for path in self._tree.nodes if path.startswith(start))
        return sorted(name for name in below if "/" not in name)
