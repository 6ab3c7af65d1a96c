"""One boot of the virtual machine: what .wslconfig makes of it, and the files that show it."""

import re
import time
import uuid
from pathlib import Path

from . import installation, localhost, messages, wslconfig
from .messages import Failure

MB, GB = 2**20, 2**30
WSL1_RELEASE = "4.4.0-26100-Microsoft"
_ORDER = "page_reporting.page_reporting_order"
_PERF = """#!/bin/sh
echo "perf version {} (WSL's own, not the image's)"
[ "$1" = --version ] || [ "$1" = version ]
"""


def boot(machine, context, warn):
    """Read .wslconfig and return the Vm. `context` starts the code of any failure."""
    settings, problems = {}, []
    if machine.wslconfig.exists() and not machine.ignore_wslconfig:
        settings, problems = wslconfig.parse(machine.wslconfig.read_bytes(), machine.new)
    config = machine.windows_path(machine.wslconfig)
    for kind, line, details in problems:
        warn(messages.text(machine.locale, kind, *details, config, line))
    if (asked := settings.get("wsl2.processors", 0)) > machine.host_processors:
        warn(messages.text(machine.locale, "processors", asked, machine.host_processors))

    effective = dict(settings)
    if settings.get("wsl2.safemode"):
        effective |= {"wsl2.kernel": "", "wsl2.kernelmodules": "", "wsl2.swap": 0}
        effective["wsl2.guiapplications"] = False
    tools = machine.install_dir / "tools"
    kernel, modules = tools / "kernel", tools / installation.modules_name(machine.version)
    not_found = "WSL_E_CUSTOM_KERNEL_NOT_FOUND"
    if custom := effective.get("wsl2.kernel"):
        kernel, modules = machine.linux_path(custom), None
        if not kernel.is_file():
            raise Failure(f"{context}/CreateVm/{not_found}", not_found, config, custom)
    if custom_modules := effective.get("wsl2.kernelmodules"):
        modules = machine.linux_path(custom_modules)
        if not (custom and modules.is_file()):
            raise Failure(f"{context}/CreateVm/{not_found}", not_found, config, custom_modules)
    if machine.boot_error:
        raise Failure(f"{context}/CreateVm/{machine.boot_error}")
    if not kernel.is_file() or (modules and not modules.is_file()):
        raise Failure(f"{context}/CreateVm/HCS/ERROR_FILE_NOT_FOUND")
    if not (release := installation.release_in(kernel, "kernel")):
        raise Failure(f"{context}/CreateVm/HCS_E_CONNECTION_TIMEOUT")

    machine.boots.append(settings)
    effective["wsl2.networkingmode"] = _network(machine, settings, warn)
    is_flat = modules and installation.release_in(modules, "modules.vhd")
    is_nested = modules and installation.release_in(modules, "artifacts.vhd")
    # WSL's perf comes on the newer modules disk.
    perf = bool(is_nested and installation.modules_name(machine.version) == "artifacts.vhd")
    index = "modules.dep" if is_flat or perf else is_nested and f"{is_nested}/modules/modules.dep"
    return Vm(machine, effective, release, perf, index)


def _network(machine, settings, warn):
    """Return the networking mode that the VM ends up with."""

    def say(*message):
        warn(messages.text(machine.locale, *message))

    proxy = installation.proxy_network(machine.version)
    mode = settings.get("wsl2.networkingmode", "nat")
    mode = proxy if mode in ("virtioproxy", "consomme") else mode
    filtered = mode == "mirrored" or (mode == "nat" and settings.get("wsl2.firewall"))
    if filtered and "wsl2.firewall" in settings and not machine.hyper_v_firewall:
        say("no firewall")
    if mode == "mirrored" and (mode in machine.broken_networks or not machine.hyper_v_firewall):
        say("no mirroring")
        mode = "nat"
    if mode == "mirrored" and "wsl2.localhostforwarding" in settings:
        say("no forwarding")
    if mode in machine.broken_networks or (mode == "bridged" and "wsl2.vmswitch" not in settings):
        fallback = proxy if mode == "nat" else "none"
        say("network fallback", mode, fallback)
        mode = fallback
    return mode


class Vm:
    """`folder` holds proc (mounted file by file), sys (mounted whole) and maybe perf."""

    def __init__(self, machine, settings, release, perf=False, modules_index=None):
        self.release, self.perf = release, perf
        self.modules_index = modules_index  # its path below /lib/modules/RELEASE
        self.network = settings.get("wsl2.networkingmode", "wsl1")
        self.has_wslg = settings.get("wsl2.guiapplications", release != WSL1_RELEASE)
        self.is_reachable = localhost.is_reachable(settings)
        has_virtiofs = installation.has_virtiofs_for_folders(machine.version)
        self.drvfs = "virtiofs" if settings.get("wsl2.virtiofs") and has_virtiofs else "9p"
        self.started = time.monotonic()
        self.boot_id = str(uuid.uuid4())
        self.folder = machine.folder / "boots" / self.boot_id
        asked = settings.get("wsl2.processors", 0)
        self.processors = asked if 0 < asked <= machine.host_processors else machine.host_processors
        memory = settings.get("wsl2.memory") or machine.host_memory // 2
        memory = min(max(memory, 256 * MB), machine.host_memory) // (2 * MB) * (2 * MB)
        self.usable = memory * 96 // 100 // 4096 * 4096
        self.swap = settings.get("wsl2.swap", -(-memory // (4 * GB)) * GB)
        self.command_line = self._command_line(machine.new, settings)

        files = {"proc/sys/vm/swappiness": 60} | self._arguments()
        files |= self._proc() | self._sys(machine, settings)
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"{content}\n")
        if perf:
            (self.folder / "perf").write_text(_PERF.format(release.partition("-")[0]))
            (self.folder / "perf").chmod(0o755)

    def _command_line(self, new, settings):
        pieces = [
            rf"initrd=\initrd.img WSL_ROOT_INIT=1 panic=-1 nr_cpus={self.processors}",
            "hv_utils.timesync_implicit=1",
            new and f"printk.devkmsg=on {_ORDER}=5",
            new and self.processors > 4 and "hv_storvsc.storvsc_max_hw_queues=4",
            "console=hvc0 debug pty.legacy_count=0 WSL_ENABLE_CRASH_DUMP=1",
            settings.get("wsl2.kernelcommandline"),
        ]
        return " ".join(filter(None, pieces))

    def _arguments(self):
        """Every sysctl and module argument takes effect, unless another part overwrites it."""
        found = {}
        for name, value in re.findall(r'(?<!\S)(\w+\.[\w.]+)=("[^"]*"|\S+)', self.command_line):
            module, _, rest = name.replace("printk.d", "sysctl.kernel.printk_d").partition(".")
            if module == "sysctl":
                found[f"proc/sys/{rest.replace('.', '/')}"] = value.strip('"')
            else:
                found[f"sys/module/{module}/parameters/{rest}"] = value.strip('"')
        return found

    def _proc(self):
        free = self.usable * 9 // 10
        memory = {"MemTotal": self.usable, "MemFree": free, "MemAvailable": free}
        memory |= {"Buffers": 0, "Cached": 0, "SwapTotal": self.swap, "SwapFree": self.swap}
        cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0].partition("\n")[2]
        return {
            "proc/cmdline": self.command_line,
            "proc/version": f"Linux version {self.release} (root@model) #1 SMP PREEMPT_DYNAMIC",
            "proc/meminfo": "\n".join(f"{k + ':':16}{v // 1024:8} kB" for k, v in memory.items()),
            "proc/cpuinfo": "\n".join(f"processor\t: {n}\n{cpu}\n" for n in range(self.processors)),
            "proc/sys/kernel/osrelease": self.release,
            "proc/sys/kernel/random/boot_id": self.boot_id,
            "proc/sys/vm/drop_caches": 0,
            "proc/sys/vm/compact_memory": 0,
        }

    def _sys(self, machine, settings):
        version = machine.version
        new = installation.is_new(version)
        # The older init writes the order after boot, whatever the command line says.
        order = re.findall(rf"{_ORDER}=(\d+)", self.command_line)[-1] if new else 5
        cpu = "sys/devices/system/cpu"
        unmitigated = "mitigations=off" in self.command_line.split() or not machine.has_mitigations
        files = {
            "sys/module/page_reporting/parameters/page_reporting_order": order,
            f"{cpu}/online": f"0-{self.processors - 1}" if self.processors > 1 else "0",
            f"{cpu}/vulnerabilities/meltdown": "Not affected",
            f"{cpu}/vulnerabilities/spectre_v2": (
                "Vulnerable" if unmitigated else "Mitigation: Retpolines; IBPB: conditional"
            ),
            "sys/devices/system/clocksource/clocksource0/current_clocksource": "tsc",
            "sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
        }
        if new and settings.get("wsl2.isolatedistrocgroup", True):
            # WSL has these only in wsl-user. A command's own cgroup here is the top one.
            for group in ("sys/fs/cgroup", "sys/fs/cgroup/wsl-user"):
                files[f"{group}/cpu.max"] = f"{self.processors * 100000 - 1000} 100000"
                files[f"{group}/memory.max"] = self.usable - 32 * MB
            if installation.has_cgroup_namespaces(version):  # whose top is wsl-user/distro-N
                files = {name: text for name, text in files.items() if "wsl-user" not in name}
                files |= {"sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/memory.max": "max"}
        return files
