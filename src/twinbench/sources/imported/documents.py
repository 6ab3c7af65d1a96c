"""An OCI image's JSON documents, in the OCI's or Docker's form, and choosing among images."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.model.arch import ARCHES
from twinbench.model.lock import EDITED_HINT, Input

T = TypeVar("T")

MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
MOST_BYTES = 4 * limits.MIB  # as registries limit a manifest
_PLAIN_VARIANTS = ("", "v1", "v8")  # which every processor of the architecture runs
# How many documents are followed from an index to an image. The limit ends a loop. Chosen by
# judgement, not measured.
_DEEPEST_INDEX = 4
_OF_ATTESTATIONS = ("io.containerd.manifest.subject", "vnd.docker.reference.type")


class Platform(msgspec.Struct):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def fits(self, arch: str) -> bool:
        return self.os in ("linux", "") and self.architecture in (arch, ARCHES[arch], "")

    def __str__(self) -> str:
        return "/".join(part for part in (self.os, self.architecture, self.variant) if part)


class Descriptor(msgspec.Struct, rename="camel"):
    """A reference from one document to another, or to a layer."""

    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None

    @property
    def sha256(self) -> str:
        return self.digest.removeprefix("sha256:")

    @property
    def is_attestation(self) -> bool:
        """Whether this is a build tool's statement about an image, which an index lists like an
        image.
        """
        is_unknown = self.platform is not None and self.platform.os == "unknown"
        return is_unknown or any(key in (self.annotations or ()) for key in _OF_ATTESTATIONS)


class OciManifest(msgspec.Struct):
    """An index has `manifests`. An image has `config` and `layers`."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class Settings(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    user: str | None = None
    working_dir: str | None = None
    entrypoint: list[str] | None = None


class Config(Platform):
    config: Settings | None = None


def decode(data: bytes, kind: type[T], origin: str) -> T:
    """Parses an `OciManifest` or a `Config`. `origin` names the image in errors."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        name = "manifest" if kind is OciManifest else "config"
        raise TwinbenchError(
            f"{origin} has no valid OCI {name}: {error}",
            "Check that it is a container image, and not a login page or another artifact.",
        ) from None


def image_for(
    arch: str,
    data: bytes,
    read: Callable[[Descriptor], bytes],
    origin: str,
    is_there: Callable[[Descriptor], bool] = lambda item: True,
) -> tuple[bytes, OciManifest]:
    """Follows indexes, starting at `data`, to the manifest of the image for an architecture."""
    for _ in range(_DEEPEST_INDEX):
        manifest = decode(data, OciManifest, origin)
        if manifest.manifests is None:
            return data, manifest
        data = read(choose(arch, manifest.manifests, origin, is_there))
    raise TwinbenchError(f"the indexes of {origin} are nested too deeply", "Name one image.")


def choose(
    arch: str, offered: list[Descriptor], origin: str, is_there: Callable[[Descriptor], bool]
) -> Descriptor:
    """Returns the entry of an index to use for an architecture.

    It prefers an entry that states its platform, and among those the variant that most processors
    run.
    """
    images = [item for item in offered if not item.is_attestation]
    stated = [(item.platform, item) for item in images if item.platform]
    fitting = [(platform, item) for platform, item in stated if platform.fits(arch)]
    fitting.sort(key=lambda pair: (pair[0].variant not in _PLAIN_VARIANTS, pair[0].variant))
    usable = [item for _, item in fitting if is_there(item)]
    if candidates := usable + [item for item in images if not item.platform]:
        return candidates[0]
    known = ", ".join(sorted({str(platform) for platform, item in stated if is_there(item)}))
    if fitting:
        raise TwinbenchError(
            f"{origin} lists {fitting[0][0]}, but holds the files of {known or 'no platform'}",
            f"Run `docker pull --platform {fitting[0][0]} IMAGE`, and save the image again.",
        )
    raise wrong_platform(origin, known or "no platform", arch)


def wrong_platform(origin: str, found: str, arch: str) -> TwinbenchError:
    return TwinbenchError(
        f"{origin} is for {found}, and not for linux/{ARCHES[arch]}",
        "Choose another base, or set `arch` in the manifest to build for another machine.",
    )


def check_parts(data: bytes, parts: list[Input]) -> None:
    """Refuses a lock that claims an image's digest, but lists another config or other layers."""
    manifest = decode(data, OciManifest, "the lock's base")
    listed = [item.sha256 for item in (manifest.config, *(manifest.layers or ())) if item]
    if listed != [item.sha256 for item in parts]:
        raise TwinbenchError("the lock's layers are not those of the image it names", EDITED_HINT)
