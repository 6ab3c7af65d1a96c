"""The `.wslconfig` keys that an environment or a side may set, and their values.

Keys that name host files or open host windows (`swapFile`, `kernel`, `debugConsole`...) are left
out on purpose: a lock or a run may come from a stranger.
"""

from collections.abc import Callable
from typing import NamedTuple

from twinbench.core.limits import GIB, MIB
from twinbench.model import values
from twinbench.model.yamlfile import Field

Value = bool | int | str
Settings = dict[str, Value]

DEFAULTS: Settings = {"processors": 2, "memory": "4GB", "networkingMode": "nat", "firewall": True}


class Key(NamedTuple):
    section: str
    parse: Callable[[str], Value]


def _size(smallest: int) -> Callable[[str], str]:
    def parse(text: str) -> str:
        size = values.size(text)
        if size < smallest or 0 < size < MIB:
            raise ValueError(
                f"'{text}' is too small; a bare number counts bytes", "Write it like 4GB or 512MB."
            )
        return f"{size // GIB}GB" if size % GIB == 0 else f"{size // MIB}MB"

    return parse


def _milliseconds(text: str) -> int:
    return values.integer(text, -1, 2**31 - 1)


def _one_of(*options: str) -> Callable[[str], str]:
    return lambda text: values.choice(text, options)


_SWITCHES = (
    "firewall dnsTunneling autoProxy localhostForwarding guiApplications gpuSupport "
    "nestedVirtualization hardwarePerformanceCounters loadDefaultKernelModules virtiofs "
    "isolateDistroCgroup"
)

KEYS = {
    "processors": Key("wsl2", lambda text: values.integer(text, 1, 1024)),
    "memory": Key("wsl2", _size(256 * MIB)),
    "swap": Key("wsl2", _size(0)),
    "networkingMode": Key("wsl2", _one_of("nat", "none", "mirrored", "virtioproxy", "consomme")),
    **{name: Key("wsl2", values.boolean) for name in _SWITCHES.split()},
    "vmIdleTimeout": Key("wsl2", _milliseconds),
    "kernelBootTimeout": Key("wsl2", _milliseconds),
    "distributionStartTimeout": Key("wsl2", _milliseconds),
    "instanceIdleTimeout": Key("general", _milliseconds),
    "autoMemoryReclaim": Key("experimental", _one_of("disabled", "gradual", "dropCache")),
}


def read(field: Field) -> Settings:
    return {key: item.parse(KEYS[key].parse) for key, item in field.entries(KEYS).items()}


def check(settings: Settings) -> None:
    """For settings that were stored rather than typed."""
    for key, value in settings.items():
        if key not in KEYS:
            raise ValueError(f"{key!r} is not a WSL key that twinbench sets")
        if show(KEYS[key].parse(show(value))) != show(value):
            raise ValueError(f"{value!r} is not how {key} is written")


def show(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(settings: Settings) -> str:
    return ", ".join(f"{key}={show(value)}" for key, value in settings.items())


def memory_bytes(settings: Settings) -> int:
    return values.size(str(settings["memory"]))
