"""The architectures that an image can have."""

import ctypes
import platform
import sys

from twinbench.model import values
from twinbench.model.yamlfile import Field

ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}  # the kernel's name, and Debian's and Go's
SPELLINGS = {name: arch for arch, other in ARCHES.items() for name in (arch, other)}
_WINDOWS_MACHINES = {0x8664: "amd64", 0xAA64: "arm64"}


def native_machine() -> str:
    """Returns the processor's real architecture, even for an x86-64 Python on Windows on Arm."""
    if sys.platform == "win32":
        this_process, emulated, native = ctypes.c_void_p(-1), ctypes.c_uint16(), ctypes.c_uint16()
        ask = ctypes.windll.kernel32.IsWow64Process2
        if ask(this_process, ctypes.byref(emulated), ctypes.byref(native)):
            return _WINDOWS_MACHINES.get(native.value, hex(native.value))
    return platform.machine().lower()


def read_hashes(field: Field | None) -> dict[str, str]:
    """Reads a `sha256` key, which holds one hash or a hash for each architecture."""
    if field is None:
        return {}
    if field.is_text:
        return dict.fromkeys(ARCHES, field.parse(values.sha256))
    by_arch = field.entries(SPELLINGS)
    return {SPELLINGS[arch]: item.parse(values.sha256) for arch, item in by_arch.items()}
