"""Telling twinbench's own files from the user's by what they hold.

A name only decides which files are worth opening. It never decides that a file is twinbench's.
"""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Callable

from twinbench.core import files, limits, tar
from twinbench.core.errors import TwinbenchError

_HEAD_BYTES = 32 * limits.KIB
_PARTIAL = re.compile(r"\.(.+\.)?[0-9a-f]{12}\.partial")
_RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")

_LOCK = re.compile(r'\{\s*"format": ?\d+,\s*"composer": ?\d+,\s*"image": ?\{')
_PLAN = re.compile(r'\{\s*"format": ?\d+,\s*"id":.*"twinbench":', re.DOTALL)
_JSON_REPORT = re.compile(
    r'\{\s*"format": \d+,\s*("forced": \[|"threshold": [\d.]+,\s*"setup"|"baseline": .*\s*"side")'
    r'|\{\s*"format": \d+,\s*"changes": \[(\],\s*"ranges"|\s*\{\s*"benchmark")'
    r'|"documentNamespace": "\S+/twinbench-'
)
# These must fit from the first letter on: a text that quotes a report is the user's.
_TEXT_REPORT = re.compile(
    r"(Against '|Only side '|Over \d+ host|Each of the \d+ hosts|It depends on the machine: "
    r"|(\*\*)?(FORCED, so |The machine itself changed ))"
    r".*(\n(### )?Typical value, and the range of all samples|\n(- )?image:? +sha256:)"
    r"|(# [^\n]*\n)*# Read with: benchstat -col side FILE"
    r"|(# )?twinbench bisect: "
    r"|benchmark,baseline,side,ratio,low,high,verdict,"
    r"|\s*<!doctype html>.*<title>twinbench: ",
    re.DOTALL,
)
_TOP_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.MULTILINE)
# Each kind of YAML file: what it must hold, and the top-level keys that it may have.
_FIRST_KEY = r"[ \t]*:(?:\s|#[^\n]*\n)*+\{?\s*"
_SETTINGS = (
    (
        rf"^base{_FIRST_KEY}(alpine|debian|ubuntu|rootfs|oci|sha256|repositories)\s*:",
        "format name arch base packages go gobench modules files vm suite",
    ),
    (rf"^benchmarks{_FIRST_KEY}[^\s\[-][^\n]*:", "format name extends modules work benchmarks"),
    (rf"^sides{_FIRST_KEY}[^\s\[-][^\n]*:", "format sides"),
)


def is_run(folder: str, names: set[str]) -> bool:
    """`names` is what the folder holds. A run that was killed as it began has no plan yet."""
    if "run.json" in names and _PLAN.match(_text(head(os.path.join(folder, "run.json")))):
        return True
    return "boots" in names and bool(_RUN_NAME.fullmatch(os.path.basename(folder)))


def is_twinbench_file(path: str, name: str, size: int) -> bool:
    """Whether this is a lock, bundle, image or report, or else a manifest, suite or sides file.

    The last three say how to measure. If they counted as content, a change to `vm` or to a
    benchmark would give another image.
    """
    _, dot, suffix = name.rpartition(".")
    if suffix == "partial":
        return bool(_PARTIAL.fullmatch(name))
    check = _CHECKS.get(suffix.lower()) if dot else None
    if check is None and size and size % tar.BLOCK == 0:  # a tar may have any name
        check = _is_bundle_or_image
    return bool(check and check(head(path)))


def head(path: str) -> bytes:
    """A file that cannot be read is reported later, by the code that needs its content."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(_HEAD_BYTES)
    return b""


def _text(start: bytes) -> str:
    """PowerShell saves redirected output as UTF-16. The head may end inside a character."""
    try:
        return files.decode_text(start, "")
    except TwinbenchError:
        return start.decode("utf-8-sig", "replace")


def is_lock(start: bytes) -> bool:
    return bool(_LOCK.match(_text(start)))


def _is_lock_or_report(start: bytes) -> bool:
    return is_lock(start) or bool(_JSON_REPORT.search(_text(start), 0, limits.KIB))


def _is_report(start: bytes) -> bool:
    return bool(_TEXT_REPORT.match(_text(start)))


def _is_settings(start: bytes) -> bool:
    text = re.sub("[\"']", "", _text(start)).replace("\r", "\n")
    with contextlib.suppress(ValueError, RecursionError, AttributeError):  # JSON is YAML too
        pairs = json.loads(_text(start)).items()
        text = "\n".join(f"{key}: {value}" for key, value in pairs).replace("'", "")
    keys = {key.lower() for key in _TOP_KEY.findall(text)}
    return any(
        keys <= set(allowed.split()) and re.search(required, text, re.MULTILINE | re.IGNORECASE)
        for required, allowed in _SETTINGS
    )


def _is_bundle_or_image(start: bytes) -> bool:
    with contextlib.suppress(zlib.error):
        start = zlib.decompressobj(wbits=31).decompress(start, tar.BLOCK)
    name, time = start[:100].rstrip(b"\0"), start[136:147]
    return name in (b"bundle.json", b"./") and time == b"%011o" % tar.MTIME


_CHECKS: dict[str, Callable[[bytes], bool]] = {
    "json": _is_lock_or_report,
    **dict.fromkeys(("html", "htm", "md", "csv", "txt"), _is_report),
    **dict.fromkeys(("yaml", "yml"), _is_settings),
    **dict.fromkeys(("wsl", "gz", "tgz"), _is_bundle_or_image),
}
