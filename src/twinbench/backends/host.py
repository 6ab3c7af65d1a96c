"""Facts about the host for a fingerprint, and control of its power saving.

The facts name no user and no machine, because runs get shared. The second half of the file defines
the same functions twice: for Windows, and for other systems.
"""

import contextlib
import ctypes
import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import files
from twinbench.core.home import Home
from twinbench.model.run_data import UNKNOWN, Fingerprint

_POWER_PLANS = {
    "381b4222": "balanced",
    "8c5e7fda": "high performance",
    "a1841308": "power saver",
    "e9a42b02": "ultimate performance",
}
# The power mode in Windows' Settings, which is an overlay on the balanced plan.
_POWER_MODES = {
    "00000000": "balanced",
    "961cc777": "best power efficiency",
    "ded574b5": "best performance",
}


def is_inside_wsl() -> bool:
    return sys.platform == "linux" and (
        "WSL_DISTRO_NAME" in os.environ or "microsoft" in platform.release().lower()
    )


def processors() -> int:
    """Returns how many processors this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def description() -> str:
    """The operating system and its version."""
    return _platform_facts()[2]["host.os"]


def facts(home: Home) -> Fingerprint:
    """Returns the `host.*` fields of a fingerprint.

    `host.id` is a hash of the system's machine id. Where the system has none, a random one is made
    and kept in the home folder.
    """
    machine, booted, found = _platform_facts()
    if not machine:
        made_up = home.root / "host-id"
        if home.reads_from and (home.reads_from.root / "host-id").exists():
            made_up = home.reads_from.root / "host-id"
        if not made_up.exists():
            files.write_atomically(made_up, os.urandom(16).hex().encode())
        machine = made_up.read_text()
    # Clones of one disk, and containers, have the same machine id. This tells them apart.
    if own := os.environ.get("TWINBENCH_HOST_ID"):
        machine += f" {own!a}"
    found["host.id"] = hashlib.sha256(f"twinbench {machine}".encode()).hexdigest()[:12]
    found["host.booted"] = str(round(time.time() - booted))
    return {field: value or UNKNOWN for field, value in found.items()}


if sys.platform == "win32":
    import winreg

    def registry(key: str, name: str) -> str:
        """Returns a value below HKEY_LOCAL_MACHINE, or "" if it cannot be read."""
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return str(winreg.QueryValueEx(opened, name)[0]).strip()
        return ""

    @contextlib.contextmanager
    def staying_awake() -> Iterator[None]:
        """Keeps Windows from sleeping during the block.

        The display stays on too, because Modern Standby begins when it goes off.
        """
        continuous, system_required, display_required = 0x80000000, 1, 2
        set_state = ctypes.windll.kernel32.SetThreadExecutionState
        set_state.argtypes, set_state.restype = [ctypes.c_uint32], ctypes.c_uint32
        before = set_state(continuous | system_required | display_required)
        try:
            yield
        finally:
            set_state(continuous | before)

    def _set_power_throttling(mask: int) -> None:
        """Turns off the kinds of throttling in the mask. With 0, Windows decides again.

        A failure is ignored, because a Windows that refuses the call has no such throttling.
        """
        this_process, power_throttling, version, turned_on = ctypes.c_void_p(-1), 4, 1, 0
        state = (ctypes.c_uint32 * 3)(version, mask, turned_on)
        ctypes.windll.kernel32.SetProcessInformation(
            this_process, power_throttling, state, ctypes.sizeof(state)
        )

    @contextlib.contextmanager
    def at_full_speed() -> Iterator[None]:
        """Turns off power throttling for this process during the block.

        Windows 11 may move a process whose window has no focus to slower cores and clocks.
        """
        execution_speed = 1
        _set_power_throttling(execution_speed)
        try:
            yield
        finally:
            _set_power_throttling(0)

    def _platform_facts() -> tuple[str, float, Fingerprint]:
        """Returns the machine's id, the seconds since it started, and the other facts."""
        kernel32 = ctypes.windll.kernel32
        kernel32.GetTickCount64.restype = ctypes.c_uint64
        status = (ctypes.c_ubyte * 12)()  # SYSTEM_POWER_STATUS
        is_known = kernel32.GetSystemPowerStatus(status)
        on_mains, saving = (status[0], status[3]) if is_known else (255, 255)
        schemes = r"SYSTEM\CurrentControlSet\Control\Power\User\PowerSchemes"
        plan = registry(schemes, "ActivePowerScheme").lower()
        source = "Dc" if on_mains == 0 else "Ac"
        mode = registry(schemes, f"ActiveOverlay{source}PowerScheme").lower()
        if not mode and _POWER_PLANS.get(plan[:8]) == "balanced":  # the user has never chosen one
            mode = "00000000"
        version = sys.getwindowsversion()
        revision = registry(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion", "UBR") or "0"
        found = {
            "host.os": f"Windows {version.major}.{version.minor}.{version.build}.{revision}",
            "host.cpu": registry(
                r"HARDWARE\DESCRIPTION\System\CentralProcessor\0", "ProcessorNameString"
            ),
            "host.power_plan": _POWER_PLANS.get(plan[:8], plan),
            "host.power": {0: "battery", 1: "mains"}.get(on_mains, ""),
            "host.power_mode": _POWER_MODES.get(mode[:8], mode),
            "host.battery_saver": {0: "off", 1: "on"}.get(saving, ""),
        }
        machine = registry(r"SOFTWARE\Microsoft\Cryptography", "MachineGuid")
        return machine, kernel32.GetTickCount64() / 1000, found

else:

    def registry(key: str, name: str) -> str:
        return ""

    @contextlib.contextmanager
    def staying_awake() -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def at_full_speed() -> Iterator[None]:
        yield

    def _read(path: str | Path) -> str:
        with contextlib.suppress(OSError):
            return Path(path).read_text(errors="replace").strip()
        return ""

    def _platform_facts() -> tuple[str, float, Fingerprint]:
        name = re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', _read("/etc/os-release"))
        cpu = re.search(r"(?m)^model name\s*: (.+)", _read("/proc/cpuinfo"))
        states = {_read(path) for path in Path("/sys/class/power_supply").glob("BAT*/status")}
        found = {
            "host.os": f"{name[1] if name else platform.system()}, {platform.release()}",
            "host.cpu": cpu[1] if cpu else "",
            "host.power_plan": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
            "host.power": "battery" if "Discharging" in states else "mains",
            "host.power_mode": _read("/sys/firmware/acpi/platform_profile"),
        }
        return _read("/etc/machine-id"), float(_read("/proc/uptime").partition(" ")[0] or 0), found
