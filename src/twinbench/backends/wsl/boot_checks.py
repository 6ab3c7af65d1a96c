"""Checks that WSL's VM is as the side asked, and that nothing else runs in it.

WSL boots even when it cannot apply a setting, and all of the user's distros share its one VM. So
the first command of each boot is `SCRIPT`, which reports the VM's state. That state and WSL's
warnings are compared with the side's settings. During the boot, `watching_for_other_distros` polls
the list of running distros. `refuse_folders_in_distros` keeps twinbench from starting one itself.
"""

import contextlib
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.backends.base import Guest
from twinbench.backends.wsl.client import Client
from twinbench.core import assets, files, privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.model import vm
from twinbench.model.run_data import UNKNOWN
from twinbench.model.sides import Side

# `SCRIPT` waits until the VM is quiet: until a window of 0.2 s has at most 4 busy ticks, which is a
# fifth of one processor. It gives up after 10 windows. Waiting longer would let more start-up work
# end, and delay each boot of a busy VM. The values were chosen by judgement.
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
    """What `SCRIPT` found in the VM, before anything was measured there."""

    boot_id: str
    networking: str
    has_modules: bool  # whether modules are where the running kernel looks for them
    idle_load: float  # how many processors were busy, with nothing of ours running

    @classmethod
    def parse(cls, printed: bytes) -> "StateAtBoot":
        lines = (line.partition(" ") for line in printed.decode(errors="replace").splitlines())
        found = defaultdict(str, {key: privacy.printable(value) for key, _, value in lines})
        ticks = int(found["ticks"]) if found["ticks"].isdecimal() else 0
        networking = found["networking"] or UNKNOWN
        return cls(found["id"], networking, bool(found["modules"]), ticks / _WINDOW_TICKS)

    def notes(self) -> list[str]:
        """Returns a note if something else kept the VM busy.

        The load is rounded to half a processor, so that many boots give the same text, and a report
        shows it only once.
        """
        if not (halves := round(self.idle_load * 2)):
            return []
        return [
            f"Before the first benchmark, something else in WSL's VM kept about {halves / 2:g} of "
            "its processors busy. It may be a plug-in, or WSLg, which `guiApplications: false` "
            "turns off."
        ]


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
# WSL's warning that one of these keys is unsupported does not name the key. But every translation
# of the warning holds this word.
_WARNING_WORDS = {"firewall": "Hyper-V", "dnsTunneling": "DNS"}


def _canonical_mode(name: object) -> str:
    """Returns a networking mode's current name. WSL 2.9 renamed one mode."""
    return "consomme" if name == "virtioproxy" else str(name)


def _fell_back(settings: vm.Settings, found: str) -> bool:
    """Returns whether WSL chose another networking mode, as it does when the given one fails."""
    return found != UNKNOWN and _canonical_mode(
        settings.get("networkingMode", found)
    ) != _canonical_mode(found)


def chooses_networking(sides: Sequence[Side]) -> bool:
    """Returns whether any side asks for a networking mode other than twinbench's default.

    If one does, the mode is part of the comparison, and must be right on every side.
    """
    default = vm.DEFAULTS["networkingMode"]
    return any(side.vm.get("networkingMode", default) != default for side in sides)


def check_networking(side: Side, found: str, warnings: Sequence[str]) -> None:
    """Raises if the guest's networking mode, `found`, is not the one that the side asked for."""
    if _fell_back(side.vm, found):
        asked = side.vm["networkingMode"]
        lines = [f"networkingMode: asked for {asked}, the guest has {found}", *warnings]
        listed = privacy.hide_names(process.last_lines("\n".join(lines)))
        raise TwinbenchError(
            f"side '{side.name}' did not boot as asked, so it was not measured:\n{listed}",
            f"Fix what WSL warns of, or set `networkingMode: {found}` under `vm` to measure that.",
        )


def check_modules(side: Side, has_modules: bool, installed: str) -> None:
    """Raises if the side has a modules disk, and the guest found no modules.

    The disk's layout changed with kernel 6.18.40.1. An older WSL mounts a newer disk without
    complaint, but the modules are then in the wrong place.
    """
    if side.modules and not has_modules:
        raise TwinbenchError(
            f"WSL {installed} cannot use the modules disk of {side.modules.name}, so side "
            f"'{side.name}' had its kernel without its modules, and was not measured",
            "Upgrade WSL, and then run the command again. To measure the kernel without its "
            "modules, give the path of its file as the side's `kernel`.",
        )


def not_enforced(settings: vm.Settings, warnings: Sequence[str], found: str = UNKNOWN) -> list[str]:
    """Returns the keys of `settings` that had no effect on a boot in networking mode `found`."""
    warned = "\n".join(warnings)
    mode = _canonical_mode(settings.get("networkingMode", "nat") if found == UNKNOWN else found)
    # Translations reorder a warning's parts, but keep a key's full name.
    named = re.findall(r"\b(?:wsl2|general|experimental)\.(\w+)", warned.lower(), re.ASCII)
    ineffective = {key for key in settings if key.lower() in named or key in _FOR_NEW_DISKS}
    ineffective |= {
        key for key, word in _WARNING_WORDS.items() if settings.get(key) and word in warned
    }
    ineffective |= {key for key, modes in _ONLY_IN_MODES.items() if mode not in modes}
    if _fell_back(settings, found):
        ineffective.add("networkingMode")
    if mode == "mirrored" and settings.get("firewall") is False:  # that mode always has it on
        ineffective.add("firewall")
    if "dnsTunneling" in ineffective or settings.get("dnsTunneling") is False:
        ineffective.update(_NEED_DNS_TUNNELING)
    return [key for key in settings if key in ineffective]


# How often the running distros are listed during a boot. Each time starts wsl.exe, which disturbs
# the measurement a little. By default a distro keeps running for 15 s after its last command
# (`instanceIdleTimeout`), so this interval still catches one that was used briefly.
POLL_SECONDS = 10.0
DOCKER = "docker-desktop"  # the name of Docker Desktop's distro
QUIT_DOCKER = "Docker Desktop does not recover from that, so quit it first. "
START_DOCKER = "Docker Desktop lost its distro. To use Docker, quit it and start it again."


def mounted_disks(client: Client, name: str) -> list[str]:
    """Returns the disks of `wsl --mount` that the distro `name` sees. `--bare` ones are missed."""
    mounts, _ = client.shell_output(name, "PATH=/usr/bin:/bin; busybox cat /proc/mounts")
    return re.findall(r"(?m)^/dev/\S+ /mnt/wsl/([^/\s]+) ", mounts.decode(errors="replace"))


# The start of a path to a distro's files, in the usual form or in the one for long paths.
_IN_A_DISTRO = re.compile(r"\\\\(\?\\UNC\\)?wsl(\.localhost|\$)\\", re.IGNORECASE)


def refuse_folders_in_distros(results: Path | None, home: Path) -> None:
    r"""Raises if a folder that a run uses is under \\wsl.localhost or \\wsl$.

    Windows starts a distro whenever its files are used, so that distro would share every boot. The
    real paths are checked, because a drive letter or a link may lead there too. A folder of work
    may be in a distro, since it is copied before a boot begins.
    """
    reinstall = (
        "Put twinbench and its virtual environment on a Windows drive, such as C:, and install it "
        "there with Python for Windows."
    )
    change_folder = (
        "Run twinbench from a folder on a Windows drive, such as C:, and copy your lock and "
        "results there. Its --work folder may stay in the distro."
    )
    for what, folder, remedy in (
        ("twinbench itself", assets.ROOT, reinstall),
        ("Python's environment", Path(sys.prefix), reinstall),
        ("Python", Path(sys.base_prefix), reinstall),
        ("the current folder", Path.cwd(), change_folder),
        ("twinbench's home", home, "Set TWINBENCH_HOME to a folder on a Windows drive."),
        ("the results folder", results, "Keep it on a Windows drive, and name it with --results."),
    ):
        if folder and _IN_A_DISTRO.match(real := files.real_path(folder)):
            raise TwinbenchError(
                f"{what} is inside a WSL distro ({real}). Each use of it would start that distro "
                "in the VM that is being measured",
                remedy,
            )


def _sharing_the_vm(client: Client, name: str) -> list[str]:
    """Returns the other distros that run in the VM. Those of WSL 1 run outside it."""
    others = set(client.running()) - {name}
    return sorted(others - set(client.wsl1_distros())) if others else []


@contextlib.contextmanager
def watching_for_other_distros(client: Client, name: str, guest: Guest) -> Iterator[None]:
    """Marks the guest as spoiled if any distro but `name` runs before the block has ended."""
    ended = threading.Event()

    def poll() -> None:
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

    def keep_polling() -> None:
        while not guest.spoiled and not ended.wait(POLL_SECONDS):
            poll()

    poll()
    watcher = Background(keep_polling)
    try:
        yield
    finally:
        ended.set()
        watcher.result()
        poll()
