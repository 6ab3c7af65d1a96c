"""The first command of a boot: what the VM has become, before anything is measured in it."""

import contextlib
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.backends.base import Guest
from twinbench.backends.wsl.client import Client
from twinbench.core import privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.model import vm
from twinbench.model.run_data import UNKNOWN
from twinbench.model.sides import Side

# --------------------------------------------------------------------------------------------------
# The first command of a boot: what the VM has become, before anything is measured in it.


_WINDOW_SECONDS = 0.2
_WINDOW_TICKS = 20  # /proc/stat counts hundredths of a second
_QUIET_TICKS = 4
_MOST_WINDOWS = 10

# WSLg and WSL's plug-ins run in the same VM, where the distro cannot see their processes. Their
# load shows in /proc/stat, which is watched until a window is quiet.
SCRIPT = "; ".join(
    (
        "PATH=/usr/bin:/bin",
        "read -r id </proc/sys/kernel/random/boot_id; echo id $id",
        "echo networking $(busybox timeout 5 /bin/wslinfo --networking-mode 2>/dev/null)",
        "read -r release </proc/sys/kernel/osrelease",
        "[ -f /lib/modules/$release/modules.dep ] && echo modules yes",
        "count() { read -r _ u n s _ _ h i _ </proc/stat; busy=$((u + n + s + h + i)); }",
        f"count; for _ in $(busybox seq {_MOST_WINDOWS}); do before=$busy",
        f"busybox sleep {_WINDOW_SECONDS}; count; ticks=$((busy - before))",
        f"[ $ticks -le {_QUIET_TICKS} ] && break; done",
        "echo ticks $ticks",
    )
)


class StateAtBoot(NamedTuple):
    boot_id: str
    networking: str
    has_modules: bool  # where the running kernel looks for them
    idle_load: float  # how many processors were busy, with nothing of ours running

    @classmethod
    def parse(cls, printed: bytes) -> "StateAtBoot":
        lines = (line.partition(" ") for line in printed.decode(errors="replace").splitlines())
        found = defaultdict(str, {key: privacy.printable(value) for key, _, value in lines})
        ticks = int(found["ticks"]) if found["ticks"].isdecimal() else 0
        networking = found["networking"] or UNKNOWN
        return cls(found["id"], networking, bool(found["modules"]), ticks / _WINDOW_TICKS)

    def notes(self) -> list[str]:
        """In halves of a processor, so that a report has one such note and not one for a boot."""
        if not (halves := round(self.idle_load * 2)):
            return []
        return [
            f"Before the first row, something else in WSL's VM kept about {halves / 2:g} "
            "processor(s) busy, such as WSLg (`guiApplications: false` turns it off) or a plug-in."
        ]


# --------------------------------------------------------------------------------------------------
# What WSL made of a side's settings, where the guest's own files do not show it.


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


# --------------------------------------------------------------------------------------------------
# What else is in the measured VM. All of a user's WSL 2 distros share that one VM.


# By default a distro runs on for 15 s after its last command, so even a short visit is seen.
LOOK_SECONDS = 10.0
DOCKER = "docker-desktop"  # its distro
QUIT_DOCKER = "Docker Desktop does not recover from that, so quit it first. "
START_DOCKER = "Docker Desktop lost its distro. To use Docker, quit it and start it again."


def mounted_disks(client: Client, name: str) -> list[str]:
    """Those of `wsl --mount`, as the distro `name` sees them. A `--bare` disk does not show."""
    mounts, _ = client.shell_output(name, "PATH=/usr/bin:/bin; busybox cat /proc/mounts")
    return re.findall(r"(?m)^/dev/\S+ /mnt/wsl/([^/\s]+) ", mounts.decode(errors="replace"))


def _sharing_the_vm(client: Client, name: str) -> list[str]:
    others = set(client.running()) - {name}
    return sorted(others - set(client.wsl1_distros())) if others else []


@contextlib.contextmanager
def watching(client: Client, name: str, guest: Guest) -> Iterator[None]:
    """Marks the guest as spoiled if any distro but `name` runs before the block has ended."""
    ended = threading.Event()

    def look() -> None:
        try:
            others = ", ".join(_sharing_the_vm(client, name))
        except TwinbenchError as error:
            # The message is saved with the run. What WSL said may name the user, so it is not.
            cause = f"{error.message}\n{error.hint}"
            guest.spoiled = TwinbenchError("WSL did not say which distros were running", cause)
            return
        if others:
            guest.spoiled = TwinbenchError(
                "another distro shared the VM",
                f"Quit whatever starts {others}, such as Docker Desktop, an editor, a terminal or "
                "an Explorer window that shows Linux files.",
            )

    def keep_looking() -> None:
        while not guest.spoiled and not ended.wait(LOOK_SECONDS):
            look()

    look()
    watcher = Background(keep_looking)
    try:
        yield
    finally:
        ended.set()
        watcher.result()
        look()
