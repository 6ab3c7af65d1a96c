"""The `.wslconfig` keys that an environment or a side may set, and their values.

Keys that name host files or open host windows (`swapFile`, `kernel`, `debugConsole`...) are left
out on purpose, as is `maxCrashDumpCount`, which deletes the user's dumps: a lock or a run may come
from a stranger.
"""

import ipaddress
import re
from collections.abc import Callable

from twinbench.core.errors import BadValueError
from twinbench.core.limits import GIB, MIB
from twinbench.model import values
from twinbench.model.yamlfile import Field

Value = bool | int | str
Settings = dict[str, Value]

DEFAULTS: Settings = {"processors": 2, "memory": "4GB", "networkingMode": "nat", "firewall": True}


def _size(smallest: int) -> Callable[[str], str]:
    def parse(text: str) -> str:
        size = values.size(text)
        if size < smallest or 0 < size < MIB:
            raise BadValueError(
                f"'{text}' is too small; a bare number counts bytes", "Write it like 4GB or 512MB."
            )
        return f"{size // GIB}GB" if size % GIB == 0 else f"{size // MIB}MB"

    return parse


def _milliseconds(text: str) -> int:
    return values.integer(text, -1, 2**31 - 1)


def _one_of(*options: str) -> Callable[[str], str]:
    return lambda text: values.choice(text, options)


def _ports(text: str) -> str:
    ports = re.split(r"[\s,]+", text.strip())
    return ",".join(str(values.integer(port, 1, 65535)) for port in ports)


def _address(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise BadValueError(f"{text!r} is not an IPv4 address", "Write it like 10.1.2.3.") from None


_switch_name = values.matching(
    r"\w([\w .()+-]{0,98}[\w.()+-])?",
    "a virtual switch's name that WSL can read",
    "Rename the switch in Hyper-V Manager, with ASCII letters, digits and spaces.",
)

_BOOLEANS = (
    "firewall dnsTunneling autoProxy localhostForwarding guiApplications gpuSupport "
    "nestedVirtualization hardwarePerformanceCounters loadDefaultKernelModules virtiofs "
    "isolateDistroCgroup sparseVhd hostAddressLoopback bestEffortDnsParsing dnsProxy ipv6 dhcp"
)
_TIME_LIMITS = (
    "vmIdleTimeout instanceIdleTimeout kernelBootTimeout distributionStartTimeout dhcpTimeout "
    "initialAutoProxyTimeout mountDeviceTimeout"
)

# Each key, with the function that parses its value.
KEYS: dict[str, Callable[[str], Value]] = {
    "processors": lambda text: values.integer(text, 1, 1024),
    "memory": _size(256 * MIB),
    "swap": _size(0),
    "defaultVhdSize": _size(256 * MIB),
    "networkingMode": _one_of("nat", "none", "mirrored", "bridged", "virtioproxy", "consomme"),
    "autoMemoryReclaim": _one_of("disabled", "gradual", "dropCache"),
    "vmSwitch": _switch_name,
    "ignoredPorts": _ports,
    "dnsTunnelingIpAddress": _address,
    **dict.fromkeys(_BOOLEANS.split(), values.boolean),
    **dict.fromkeys(_TIME_LIMITS.split(), _milliseconds),
}
# The keys whose values name something on the user's network.
NAMES = ("vmSwitch", "dnsTunnelingIpAddress")


def read(field: Field) -> Settings:
    """Reads the `vm` key of a manifest or a side."""
    return {key: item.parse(KEYS[key]) for key, item in field.entries(KEYS).items()}


def check(settings: Settings) -> None:
    """Raises BadValueError unless these stored settings are ones that `read` could return."""
    for key, value in settings.items():
        if key not in KEYS:
            raise BadValueError(f"{key!r} is not a WSL key that twinbench sets")
        if show(KEYS[key](show(value))) != show(value):
            raise BadValueError(f"{value!r} is not how {key} is written")


def show(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(settings: Settings) -> str:
    return ", ".join(f"{key}={show(value)}" for key, value in settings.items())


def memory_bytes(settings: Settings) -> int:
    return values.size(str(settings["memory"]))
