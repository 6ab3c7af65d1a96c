"""The grammar of .wslconfig, as the WSL service reads it."""

import codecs
import re
from typing import NamedTuple


class Problem(NamedTuple):
    """A warning: section, key, expected, escape, unknown, duplicate or value."""

    kind: str
    line: int
    details: tuple = ()


def _boolean(value):
    return {"true": True, "1": True, "false": False, "0": False}.get(value.lower())


def _integer(value):
    match = re.fullmatch(r"\s*([+-]?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]*))", value)
    if not match:
        return None
    number = int(match[1] + match[match.lastindex], {2: 16, 3: 8, 4: 10}[match.lastindex])
    return number if -(2**31) <= number < 2**31 else None


def _size(value):
    match = re.fullmatch(r"(0|\s*[+-]?0*[1-9][0-9]*)(?:([KMGT])?B?)", value)
    return int(match[1]) * 1024 ** "BKMGT".index(match[2] or "B") % 2**64 if match else None


def _one_of(names):
    return lambda value: value.lower() if value.lower() in names.split() else None


def _keys(section, convert, names):
    return {f"{section}.{name.lower()}": convert for name in names.split()}


_NETWORKS = "none nat bridged mirrored virtioproxy"
_OLD_KEYS = {
    **_keys("wsl2", str, "kernel kernelCommandLine kernelModules loadKernelModules swapFile"),
    **_keys("wsl2", str, "systemDistro debugConsoleLogFile vmSwitch macAddress crashDumpFolder"),
    **_keys("wsl2", _size, "memory swap defaultVhdSize"),
    **_keys("wsl2", _integer, "processors vmIdleTimeout kernelBootTimeout kernelDebugPort"),
    **_keys("wsl2", _integer, "distributionStartTimeout mountDeviceTimeout dhcpTimeout"),
    **_keys("wsl2", _integer, "maxCrashDumpCount"),
    **_keys("wsl2", _boolean, "debugConsole earlyBootLogging localhostForwarding safeMode"),
    **_keys("wsl2", _boolean, "nestedVirtualization virtio virtio9p virtiofs gpuSupport dhcp"),
    **_keys("wsl2", _boolean, "guiApplications telemetry hostFileSystemAccess ipv6 dnsProxy"),
    **_keys("wsl2", _boolean, "hardwarePerformanceCounters loadDefaultKernelModules"),
    **_keys("wsl2", _boolean, "dnsTunneling firewall autoProxy"),
    **_keys("wsl2", _one_of(_NETWORKS), "networkingMode"),
    **_keys("general", str, "distributionInstallPath"),
    **_keys("general", _integer, "instanceIdleTimeout"),
    **_keys("experimental", _one_of("disabled gradual dropcache"), "autoMemoryReclaim"),
    **_keys("experimental", _boolean, "sparseVhd bestEffortDnsParsing hostAddressLoopback"),
    **_keys("experimental", _boolean, "setVersionDebug"),
    **_keys("experimental", _integer, "initialAutoProxyTimeout"),
    **_keys("experimental", str, "dnsTunnelingIpAddress ignoredPorts"),
}
_NEW_KEYS = {
    **_OLD_KEYS,
    "wsl2.networkingmode": _one_of(_NETWORKS + " consomme"),
    "wsl2.isolatedistrocgroup": _boolean,
    "experimental.swiotlb": _size,
    "experimental.virtiofsaggregateshares": _boolean,
}
_ALIASES = {
    f"experimental.{name}": f"wsl2.{name}"
    for name in ("networkingmode", "dnstunneling", "firewall", "autoproxy")
}
_ESCAPES = {"\\": "\\", '"': '"', "n": "\n", "t": "\t", "b": "\b", "\n": "", "\r": ""}
_NAME = "[A-Za-z][A-Za-z0-9]*"


def parse(data: bytes, new: bool) -> tuple[dict, list[Problem]]:
    """Return the settings that take effect, without defaults, and the warnings.

    Keys are "section.key" in lower case; those that [experimental] shares with [wsl2] are
    listed under wsl2. Sizes are in bytes and enumerations in lower case.
    """
    keys = _NEW_KEYS if new else _OLD_KEYS
    settings, warnings, seen = {}, [], set()
    for name, value, line in _entries(_decode(data), warnings):
        key = _ALIASES.get(name.lower(), name.lower())
        if key not in keys:
            warnings.append(Problem("unknown", line, (name,)))
        elif key in seen:
            warnings.append(Problem("duplicate", line, (name,)))
        elif (typed := keys[key](value)) is None:
            warnings.append(Problem("value", line, (value, name)))
        else:
            settings[key] = typed
        seen.add(key)
    return settings, warnings


def _decode(data):
    utf16 = data.startswith(codecs.BOM_UTF16_LE)
    return data.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")


def _entries(text, warnings):
    """Yield (name, value, line number), and add a warning for each malformed line."""
    lines = enumerate(text.split("\n"), 1)
    section = ""
    for number, line in lines:
        line = line.lstrip(" \t\r")
        if not line or line[0] == "#":
            continue
        if header := re.match(rf"\[({_NAME})(\]?)[ \t]*(.?)", line):
            name, closed, after = header.groups()
            if closed and after in ("", "#", "\r"):
                section = name
            else:
                warnings.append(Problem("expected", number, ("' ' or '\\n'" if closed else "']'",)))
                # The broken name replaces the previous one, but that one's length is kept.
                section = name.ljust(len(section), "\0")[: len(section)]
        elif entry := re.match(rf"({_NAME})[ \t]*=[ \t]*(.*)", line):
            value, number = _value(entry[2], number, lines)
            if isinstance(value, Problem):
                warnings.append(value)
            else:
                name = f"{section}.{entry[1]}" if section else entry[1]
                yield name.partition("\0")[0], value, number
        elif re.match(_NAME, line):
            warnings.append(Problem("expected", number, ("'='",)))
        else:
            warnings.append(Problem("section" if line[0] == "[" else "key", number))


def _value(rest, number, lines):
    """Return a value or a Problem, and its last line. Continuations are taken from `lines`."""
    value, kept, quoted = "", 0, False
    while rest and rest[0] != "\r" and (quoted or rest[0] != "#"):
        char, rest = rest[0], rest[1:]
        if char == '"':
            quoted = not quoted
        elif char != "\\":
            value += char
        elif not rest and (following := next(lines, None)):
            number, rest = following
        elif rest[:1] in _ESCAPES:
            value, rest = value + _ESCAPES[rest[0]], rest[1:]
        else:
            return Problem("escape", number, (rest[:1],)), number
        if char not in " \t":
            kept = len(value)
    if quoted:
        return Problem("expected", number, ('"',)), number
    # Each UTF-16 unit is cut to its low byte, and the result is read as a UTF-8 C string.
    narrow = value[:kept].encode("utf-16-le")[::2]
    return narrow.partition(b"\0")[0].decode("utf-8", "replace"), number
