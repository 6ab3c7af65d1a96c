"""What a boot was, from the files that the runner read; and whether it is what was asked for."""

import re
from collections import defaultdict
from collections.abc import Collection

from twinbench.core import limits, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.guest import kernel_args
from twinbench.guest.access import FILESYSTEM_FIELD
from twinbench.model import cmdline, values
from twinbench.model.run_data import (
    SYSFS_FIELDS,
    UNKNOWN,
    Fingerprint,
    effective_sysfs,
    sysfs_field,
)
from twinbench.model.sides import Side, sysctl_path

_PLAIN = {
    "kernel.release": "/proc/sys/kernel/osrelease",
    "kernel.cmdline": "/proc/cmdline",
    "kernel.devkmsg": "/proc/sys/kernel/printk_devkmsg",
    "cpu.count": "nproc",
}
FILES = [path for path in _PLAIN.values() if path.startswith("/")]
FILES += ["/proc/cpuinfo", "/proc/meminfo", *SYSFS_FIELDS]
_MITIGATIONS = "/sys/devices/system/cpu/vulnerabilities/"


def parse(facts: str) -> Fingerprint:
    """`facts` has lines of `FILE:LINE`."""
    lines: dict[str, list[str]] = defaultdict(list)
    for line in facts.split("\n"):
        # A sysfs path may hold colons itself, but not in its last part.
        if match := re.match(r"(/sys/[\w.:@+/-]*/[\w.@+-]+|[^:]+):(.*)", line):
            lines[match[1]].append(match[2].strip())

    def entry(file: str, key: str) -> str:
        match = re.search(rf"(?m)^{key}\s*:\s*(.+)", "\n".join(lines.get(file, ())))
        return match[1] if match else ""

    def mebibytes(key: str) -> str:
        size = re.match(r"\d{1,15}", entry("/proc/meminfo", key))
        return f"{int(size[0]) // 1024} MiB" if size else ""

    found = {field: " ".join(lines.get(file, ())) for field, file in _PLAIN.items()}
    found |= dict.fromkeys(SYSFS_FIELDS.values(), "")
    mounts = sorted((line.split() for line in lines.get("/proc/mounts", ())), key=lambda m: m[1:2])
    found |= {
        "kernel.cmdline": privacy.hide_names(found["kernel.cmdline"]),
        "cpu.model": entry("/proc/cpuinfo", "model name"),
        "cpu.microcode": entry("/proc/cpuinfo", "microcode"),
        "memory.total": mebibytes("MemTotal"),
        "memory.swap": mebibytes("SwapTotal"),
        "scratch.filesystem": "".join(mounts[-1][2:3]) if mounts else "",
        "libc": _libc(" ".join(lines.get("libc", ()))),
    }
    for field, limit in cgroup_limits({file: text[0] for file, text in lines.items()}).items():
        # The true root has no such file. So this is a namespace, with more cgroups above it.
        is_nested = f"/sys/fs/cgroup/{field.removeprefix('cgroup.')}" in lines
        found[field] = "hidden" if limit == "none" and is_nested else limit
    for file, content in lines.items():
        if file.startswith(_MITIGATIONS):
            found[f"mitigation.{file.removeprefix(_MITIGATIONS)}"] = content[0]
        elif file.startswith("/sys/") and not file.startswith("/sys/fs/cgroup"):
            found[sysfs_field(file)] = effective_sysfs(content[0])
        elif file.startswith("/proc/sys/") and file not in FILES:
            found[sysfs_field(file)] = " ".join(content[0].split())
        elif file.startswith("tool.") or file == FILESYSTEM_FIELD:
            found[file] = content[0][:64]
    return {field: privacy.printable(value)[:4096] or UNKNOWN for field, value in found.items()}


def cgroup_limits(files: dict[str, str]) -> Fingerprint:
    """The limits on our cgroup and those above it, innermost first."""
    found = {}
    for name in ("cpu.max", "memory.max"):
        stated = [text.strip() for path, text in files.items() if path.endswith(f"/{name}")]
        limited = [text for text in stated if not text.startswith("max")]
        found[f"cgroup.{name}"] = ", ".join(dict.fromkeys(limited)) or (
            "none" if stated else UNKNOWN
        )
    return found


def _libc(banner: str) -> str:
    if match := re.search(r"musl.*Version (\S+)", banner):
        return f"musl {match[1]}"
    match = re.search(r"GNU C Library.*? version (\d+\.\d+)", banner)
    return f"glibc {match[1]}" if match else ""


def read_back(
    side: Side,
    found: Fingerprint,
    enforced: Collection[str],
    hint: str,
    *,
    require_shown: bool = True,
) -> None:
    """Refuses a boot that does not have the side's settings: WSL ignores bad ones in silence."""
    wrong = []

    def expect(setting: str, wanted: object, field: str, holds: bool) -> None:
        if not holds:
            wrong.append(
                f"{setting}: asked for {wanted}, the guest has {found.get(field, UNKNOWN)}"
            )

    asked = {key: value for key, value in side.vm.items() if key in enforced}
    if count := asked.get("processors"):
        expect("processors", count, "cpu.count", found["cpu.count"] == str(count))
    for key, field in (("memory", "memory.total"), ("swap", "memory.swap")):
        if key in asked:
            expect(key, asked[key], field, _is_about(found[field], values.size(str(asked[key]))))
    if "virtiofs" in asked and FILESYSTEM_FIELD in found:
        wanted = "virtiofs" if asked["virtiofs"] else "9p"
        expect("the shared folder", wanted, FILESYSTEM_FIELD, found[FILESYSTEM_FIELD] == wanted)
    if side.kernel and side.kernel.release:
        holds = is_release(found["kernel.release"], side.kernel.release)
        expect("kernel", side.kernel.release, "kernel.release", holds)
    for argument in side.kernel_args:
        holds = privacy.hide_names(argument) in cmdline.split(found["kernel.cmdline"])
        expect("kernel_args", argument, "kernel.cmdline", holds)
    unmet = kernel_args.mismatches(side, found, require_shown=require_shown)
    wrong += [f"kernel_args: {line}" for line in unmet]
    for path, value in side.sysfs.items():
        holds = _plain(found.get(sysfs_field(path), UNKNOWN)) == _plain(value)
        expect(path, value, sysfs_field(path), holds)
    for name, value in side.sysctl.items():
        path = sysctl_path(name)
        field = next((key for key, file in _PLAIN.items() if file == path), sysfs_field(path))
        expect(f"sysctl {name}", value, field, kernel_args.agree(value, found.get(field, UNKNOWN)))
    if wrong:
        listed = "".join(f"\n    {line}" for line in wrong)
        raise TwinbenchError(
            f"side '{side.name}' did not boot as asked, so it was not measured:{listed}", hint
        )


def is_release(running: str, wanted: str) -> bool:
    return running == wanted or running.startswith(f"{wanted}-")


def _is_about(shown: str, wanted: int) -> bool:
    """The kernel keeps some memory for itself before it counts the total."""
    if shown == UNKNOWN:
        return False
    return wanted * 0.9 - 128 * limits.MIB <= values.size(shown) <= wanted * 1.01


def _plain(value: str) -> str:
    return {"Y": "1", "N": "0"}.get(value.upper(), value)
