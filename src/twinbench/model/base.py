"""The base of an environment: a distro's release, a root file system, or an OCI image."""

from pathlib import Path
from typing import Literal

import msgspec

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import address, values, yamlfile
from twinbench.model.address import Address
from twinbench.model.arch import read_hashes
from twinbench.model.yamlfile import Field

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
            return (address.of_rootfs if self.distro == "rootfs" else address.of_image)(
                self.version
            )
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
        return Base("rootfs", keys["rootfs"].parse(address.of_rootfs).shareable, hashes, chosen)
    if "oci" in keys:
        if "sha256" in keys:
            keys["sha256"].fail(
                "an OCI image is named by its digest", "Write `oci: IMAGE@sha256:DIGEST`."
            )
        return Base("oci", keys["oci"].parse(address.of_image).shareable, repositories=chosen)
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
        return given["rootfs"].parse(address.of_rootfs).beside(manifest)
    return given["oci"].parse(address.of_image).beside(manifest)
