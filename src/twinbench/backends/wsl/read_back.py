"""What WSL made of a side's settings, where the guest's own files do not show it."""

import re
from collections.abc import Sequence

from twinbench.core import privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.model import vm
from twinbench.model.run_data import UNKNOWN
from twinbench.model.sides import Side

# WSL reads these when it creates a disk, and twinbench's disk is older than any side's settings.
_FOR_NEW_DISKS = ("sparseVhd", "defaultVhdSize")
# WSL drops these in silence under any other networking mode.
_ONLY_IN_MODES = {
    **dict.fromkeys(("hostAddressLoopback", "ignoredPorts"), ("mirrored",)),
    **dict.fromkeys(("vmSwitch", "ipv6", "dhcp", "dhcpTimeout"), ("bridged",)),
    "dnsProxy": ("nat",),
    "dnsTunneling": ("nat", "mirrored", "consomme"),
}
_NEED_DNS_TUNNELING = ("bestEffortDnsParsing", "dnsTunnelingIpAddress")
# The warning that one of these is unsupported names no key, but every translation has this word.
_WARNING_WORDS = {"firewall": "Hyper-V", "dnsTunneling": "DNS"}


def _mode(name: object) -> str:
    """WSL 2.9 renamed one mode."""
    return "consomme" if name == "virtioproxy" else str(name)


def _fell_back(settings: vm.Settings, found: str) -> bool:
    """WSL falls back to another mode when it cannot set up the one asked for."""
    return found != UNKNOWN and _mode(settings.get("networkingMode", found)) != _mode(found)


def chooses_networking(sides: Sequence[Side]) -> bool:
    """Then the mode matters on every side. Otherwise it is only twinbench's default."""
    default = vm.DEFAULTS["networkingMode"]
    return any(side.vm.get("networkingMode", default) != default for side in sides)


def check_networking(side: Side, found: str, warnings: Sequence[str]) -> None:
    if _fell_back(side.vm, found):
        asked = side.vm["networkingMode"]
        lines = [f"networkingMode: asked for {asked}, the guest has {found}", *warnings]
        listed = privacy.hide_names(process.last_lines("\n".join(lines)))
        raise TwinbenchError(
            f"side '{side.name}' did not boot as asked, so it was not measured:\n{listed}",
            f"Fix what WSL warns of, or set `networkingMode: {found}` under `vm` to measure that.",
        )


def check_modules(side: Side, has_modules: bool, installed: str) -> None:
    """The disk's layout changed with kernel 6.18.40.1. An older WSL mounts it, and finds none."""
    if side.modules and not has_modules:
        raise TwinbenchError(
            f"WSL {installed} cannot use the modules disk of {side.modules.name}, so side "
            f"'{side.name}' had its kernel without its modules, and was not measured",
            "Upgrade WSL, and compare back from there. To measure the bare kernel, give the path "
            "of its file as the side's `kernel`.",
        )


def not_enforced(settings: vm.Settings, warnings: Sequence[str], found: str = UNKNOWN) -> list[str]:
    """The keys that had no effect on this boot, whose networking mode is `found`."""
    said = "\n".join(warnings)
    mode = _mode(settings.get("networkingMode", "nat") if found == UNKNOWN else found)
    # Translations reorder a warning's parts, but keep a key's full name.
    named = re.findall(r"\b(?:wsl2|general|experimental)\.(\w+)", said.lower(), re.ASCII)
    idle = {key for key in settings if key.lower() in named or key in _FOR_NEW_DISKS}
    idle |= {key for key, word in _WARNING_WORDS.items() if settings.get(key) and word in said}
    idle |= {key for key, modes in _ONLY_IN_MODES.items() if mode not in modes}
    if _fell_back(settings, found):
        idle.add("networkingMode")
    if mode == "mirrored" and settings.get("firewall") is False:  # that mode always has it on
        idle.add("firewall")
    if "dnsTunneling" in idle or settings.get("dnsTunneling") is False:
        idle.update(_NEED_DNS_TUNNELING)
    return [key for key in settings if key in idle]
