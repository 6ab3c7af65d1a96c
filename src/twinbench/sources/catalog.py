"""The distros that a manifest can name."""

from twinbench.sources.alpine import Alpine
from twinbench.sources.debian import Debian
from twinbench.sources.distro import Distro

DISTROS: dict[str, Distro] = {"alpine": Alpine(), "debian": Debian(), "ubuntu": Debian()}
