"""Builds a boot's fingerprint from the files that the guest read, and checks it against the side.

The fingerprint describes the system that really ran: its kernel, processors, memory and tools. It
must be checked because WSL and the kernel both ignore a bad setting, and boot without it.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec

from twinbench.core import limits, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.guest.access import FILESYSTEM_FIELD
from twinbench.model import run_data, sides, values
from twinbench.model.run_data import (
    SYSFS_FIELDS,
    UNKNOWN,
    Fingerprint,
    effective_sysfs,
    sysfs_field,
)
from twinbench.model.sides import Side, argument_name, sysctl_path

# The environment variable in which a user lists the kernel arguments that are not to be checked.
_UNCHECKED = "TWINBENCH_UNCHECKED_ARGS"
# These look like a module's arguments, but have no file under /sys/module.
_NEVER_SHOWN = re.compile(
    r"(random|iommu|kasan|arm64|kvm_arm|modprobe|systemd|udev|rd)\..+"
    r"|.+\.(dyndbg|async_probe)|libata\.force"
)
# These values let the kernel choose. Its file then shows the choice, and not the value given.
_LEFT_TO_THE_KERNEL = ("auto", "-1")
_SWITCH = {"y": "1", "yes": "1", "on": "1", "n": "0", "no": "0", "off": "0"}


# The fields that are the whole text of one file, or the output of `nproc`.
_FILE_OF_FIELD = {
    "kernel.release": "/proc/sys/kernel/osrelease",
    "kernel.cmdline": "/proc/cmdline",
    "kernel.devkmsg": "/proc/sys/kernel/printk_devkmsg",
    "cpu.count": "nproc",
}
# The files that the guest reads for every fingerprint.
FILES = [
    *(path for path in _FILE_OF_FIELD.values() if path.startswith("/")),
    "/proc/cpuinfo",
    "/proc/meminfo",
    *SYSFS_FIELDS,
]
_MITIGATIONS = "/sys/devices/system/cpu/vulnerabilities/"
_MITIGATION_FIELD = "mitigation."  # followed by the name of a file in that folder


def parse(facts: str) -> Fingerprint:
    """Returns the fingerprint in the text of a `facts` record, which has lines of `FILE:LINE`."""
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

    found = {field: " ".join(lines.get(file, ())) for field, file in _FILE_OF_FIELD.items()}
    found |= dict.fromkeys(SYSFS_FIELDS.values(), "")
    mounts = sorted((line.split() for line in lines.get("/proc/mounts", ())), key=lambda m: m[1:2])
    found |= {
        "kernel.cmdline": privacy.hide_names(found["kernel.cmdline"]),
        "cpu.model": entry("/proc/cpuinfo", "model name"),
        "cpu.microcode": entry("/proc/cpuinfo", "microcode"),
        "memory.total": mebibytes("MemTotal"),
        "memory.swap": mebibytes("SwapTotal"),
        "scratch.filesystem": "".join(mounts[-1][2:3]) if mounts else "",
        "libc": _libc_version(" ".join(lines.get("libc", ()))),
    }
    for field, limit in cgroup_limits({file: text[0] for file, text in lines.items()}).items():
        # The real root cgroup has no such file. If the guest's root has one, the guest is in a
        # cgroup namespace, and the cgroups above it may have limits that it cannot see.
        is_nested = f"/sys/fs/cgroup/{field.removeprefix('cgroup.')}" in lines
        found[field] = "hidden" if limit == "none" and is_nested else limit
    for file, content in lines.items():
        if file.startswith(_MITIGATIONS):
            found[_MITIGATION_FIELD + file.removeprefix(_MITIGATIONS)] = content[0]
        elif file.startswith("/sys/") and not file.startswith("/sys/fs/cgroup"):
            found[sysfs_field(file)] = effective_sysfs(content[0])
        elif file.startswith("/proc/sys/") and file not in FILES:
            found[sysfs_field(file)] = " ".join(content[0].split())
        elif file.startswith("tool.") or file == FILESYSTEM_FIELD:
            found[file] = content[0][:64]
    return {field: privacy.printable(value)[:4096] or UNKNOWN for field, value in found.items()}


def cgroup_limits(files: dict[str, str]) -> Fingerprint:
    """Returns the fields for the CPU and memory limits of a cgroup and its ancestors.

    `files` has the text of their `cpu.max` and `memory.max` files by path, innermost first.
    """
    found = {}
    for name in ("cpu.max", "memory.max"):
        stated = [text.strip() for path, text in files.items() if path.endswith(f"/{name}")]
        limited = [text for text in stated if not text.startswith("max")]
        found[f"cgroup.{name}"] = ", ".join(dict.fromkeys(limited)) or (
            "none" if stated else UNKNOWN
        )
    return found


def check_settings(
    side: Side,
    found: Fingerprint,
    enforced: Collection[str],
    hint: str,
    *,
    require_shown: bool = True,
) -> None:
    """Raises TwinbenchError, with `hint`, unless the fingerprint shows all of the side's settings.

    Of the VM's settings, only those in `enforced` are checked, since the backend does not apply the
    others. `mismatches` explains `require_shown`.
    """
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
        holds = privacy.hide_names(argument) in sides.split_kernel_args(found["kernel.cmdline"])
        expect("kernel_args", argument, "kernel.cmdline", holds)
    unmet = mismatches(side, found, require_shown=require_shown)
    wrong += [f"kernel_args: {line}" for line in unmet]
    for path, value in side.sysfs.items():
        holds = _y_n_as_digit(found.get(sysfs_field(path), UNKNOWN)) == _y_n_as_digit(value)
        expect(path, value, sysfs_field(path), holds)
    for name, value in side.sysctl.items():
        path = sysctl_path(name)
        field = next(
            (key for key, file in _FILE_OF_FIELD.items() if file == path), sysfs_field(path)
        )
        expect(f"sysctl {name}", value, field, _values_agree(value, found.get(field, UNKNOWN)))
    if wrong:
        listed = "".join(f"\n    {line}" for line in wrong)
        raise TwinbenchError(
            f"side '{side.name}' did not boot as asked, so it was not measured:{listed}", hint
        )


def mismatches(side: Side, found: Fingerprint, *, require_shown: bool) -> Iterator[str]:
    """Yields a message for each `sysctl.*` or module argument of the kernel that had no effect.

    It compares the argument with the parameter's file under /proc/sys or /sys/module. A module
    argument with no such file is reported only if `require_shown` is set.
    """
    unchecked = _unchecked_arguments()
    for name, argument in {argument_name(word): word for word in side.kernel_args}.items():
        path = run_data.parameter_path(argument)
        if not path or path in side.kernel_files() or name in unchecked:
            continue
        asked = sides.argument_value(argument) if "=" in argument else "1"
        shown = found.get(run_data.argument_field(argument), UNKNOWN)
        if shown == UNKNOWN:
            is_expected = name.startswith("sysctl.") or path in SYSFS_FIELDS or require_shown
            if asked and is_expected and not _NEVER_SHOWN.fullmatch(name):
                yield (
                    f"asked for {argument}, the guest has no {path} (check the spelling, and that "
                    f"the module is loaded; for a parameter with no file, set {_UNCHECKED}={name})"
                )
        elif not _values_agree(asked, shown) and not (
            asked in _LEFT_TO_THE_KERNEL and path.startswith("/sys/")
        ):
            # Older WSL shows such an argument in /proc/cmdline, and then overwrites its value.
            advice = " (set it with `sysfs`)" if path in SYSFS_FIELDS else ""
            yield f"asked for {argument}{advice}, the guest has {shown}"


def _unchecked_arguments() -> list[str]:
    return [argument_name(name) for name in os.environ.get(_UNCHECKED, "").split(",")]


def has_mitigations_off(found: Fingerprint) -> bool:
    """Returns whether the guest booted with `mitigations=off`. Of several values, the last wins."""
    words = sides.split_kernel_args(found.get("kernel.cmdline", ""))
    return [word for word in words if word.startswith("mitigations=")][-1:] == ["mitigations=off"]


def mitigations(found: Fingerprint) -> dict[str, str]:
    """Returns what the guest's kernel says of each processor flaw, by the flaw's name."""
    return {
        field.removeprefix(_MITIGATION_FIELD): state
        for field, state in found.items()
        if field.startswith(_MITIGATION_FIELD)
    }


def check_mitigations_differ(
    side: Side, found: Fingerprint, other: Side, found_on_other: Fingerprint
) -> None:
    """Raises if two sides differ only in `mitigations=off`, and it changed nothing in the guest.

    One boot alone cannot show that, because some mitigations stay on in spite of the argument, such
    as PTE inversion. Which ones do depends on the kernel and the processor.
    """

    def other_settings(one: Side) -> bytes:
        kept = tuple(word for word in one.kernel_args if argument_name(word) != "mitigations")
        return msgspec.structs.replace(one, kernel_args=kept).guest_settings()

    if (
        has_mitigations_off(found) != has_mitigations_off(found_on_other)
        and other_settings(side) == other_settings(other)
        and mitigations(found) == mitigations(found_on_other)
        and "mitigations" not in _unchecked_arguments()
    ):
        shown = "the same mitigations" if mitigations(found) else "no state of any mitigation"
        raise TwinbenchError(
            f"mitigations=off changed nothing: sides '{other.name}' and '{side.name}' show {shown} "
            f"in {_MITIGATIONS}",
            "This processor needs none, or this kernel has none that it can turn off. To measure "
            f"the sides anyway, set {_UNCHECKED}=mitigations.",
        )


def is_release(running: str, wanted: str) -> bool:
    """Returns whether a kernel's release is the wanted one, with or without a suffix after `-`."""
    return running == wanted or running.startswith(f"{wanted}-")


def _libc_version(banner: str) -> str:
    if match := re.search(r"musl.*Version (\S+)", banner):
        return f"musl {match[1]}"
    match = re.search(r"GNU C Library.*? version (\d+\.\d+)", banner)
    return f"glibc {match[1]}" if match else ""


def _values_agree(asked: str, shown: str) -> bool:
    """Returns whether the kernel shows the value that was asked for, in any spelling.

    Only the start of a list needs to be given, since the kernel then keeps the other values.
    """
    wanted, actual = (re.split(r"[\s,]+", text.strip().lower()) for text in (asked, shown))
    return len(wanted) <= len(actual) and all(
        _spellings(one) & _spellings(other) for one, other in zip(wanted, actual, strict=False)
    )


def _spellings(word: str) -> set[str]:
    """Returns the word, and the number that the kernel reads it as: `4k` is 4096, and `on` is 1."""
    found = {word, _SWITCH.get(word, word)}
    if match := re.fullmatch(r"(0x[0-9a-f]+|[+-]?\d+)([kmg]?)", word):
        digits, suffix = match.groups()
        with contextlib.suppress(ValueError):
            number = int(digits, 8 if re.match(r"0\d", digits) else 0)
            found.add(str(number * 1024 ** ["", "k", "m", "g"].index(suffix)))
    return found


def _is_about(shown: str, wanted: int) -> bool:
    """Returns whether the size that the guest shows fits the size that was asked for.

    The kernel reserves some memory before it counts the total, so the guest may show 10% and 128
    MiB less. A wider margin could hide an ignored setting. It was chosen by judgement.
    """
    if shown == UNKNOWN:
        return False
    return wanted * 0.9 - 128 * limits.MIB <= values.size(shown) <= wanted * 1.01


def _y_n_as_digit(value: str) -> str:
    return {"Y": "1", "N": "0"}.get(value.upper(), value)
