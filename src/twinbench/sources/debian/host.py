"""The host's apt configuration, read from its files. The host need not have apt itself."""

import os

from twinbench.core import limits
from twinbench.model.arch import ARCHES
from twinbench.model.manifest import host_arch
from twinbench.sources.debian import apt_config, source_lists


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


def read(distro: str, arch: str) -> apt_config.AptConfig:
    first = os.environ.get("APT_CONFIG", "")
    if os.name == "nt" and not first:  # any user could create C:\etc\apt, and put keys there
        return apt_config.AptConfig()
    reader = apt_config.Reader(_HostFiles(), first)
    sources = reader.sources()
    if distro == "ubuntu":  # it keeps each architecture on only one of its two sites
        own = (ARCHES[host_arch()],)
        sources = [source for source in sources if ARCHES[arch] in (source.architectures or own)]
    return reader.config(distro, source_lists.of_distro(sources, distro))
