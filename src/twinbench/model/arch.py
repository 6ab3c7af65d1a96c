"""The architectures that an image can have."""

from twinbench.model import values
from twinbench.model.yamlfile import Field

ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}  # the kernel's name, and Debian's and Go's
SPELLINGS = {name: arch for arch, other in ARCHES.items() for name in (arch, other)}


def read_hashes(field: Field | None) -> dict[str, str]:
    """Reads a `sha256` key, which holds one hash or a hash for each architecture."""
    if field is None:
        return {}
    if field.is_text:
        return dict.fromkeys(ARCHES, field.parse(values.sha256))
    by_arch = field.entries(SPELLINGS)
    return {SPELLINGS[arch]: item.parse(values.sha256) for arch, item in by_arch.items()}
