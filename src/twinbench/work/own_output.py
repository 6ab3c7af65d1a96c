"""Telling twinbench's own files from the user's by what they hold.

A name only decides which files are worth opening. It never decides that a file is twinbench's.
"""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Callable

from twinbench.compat import unmarked_reports
from twinbench.core import files, limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.work import mark

_HEAD_BYTES = 32 * limits.KIB
_PARTIAL = re.compile(r"\.(.+\.)?[0-9a-f]{12}\.partial")
_RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")

_LOCK = re.compile(r'\{\s*"format": ?\d+,\s*"composer": ?\d+,\s*"image": ?\{')
_PLAN = re.compile(r'\{\s*"format": ?\d+,\s*"id":.*"twinbench":', re.DOTALL)
_SBOM = re.compile(r'"documentNamespace": "\S+/twinbench-')
_TAIL_BYTES = 256
# A report is looked for under these endings, and under none.
_REPORT_SUFFIXES = {"", "txt", "md", "markdown", "html", "htm", "json", "log", "out", "bench"}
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
    suffix = suffix.lower() if dot else ""
    check = _CHECKS.get(suffix)
    if check is None and size and size % tar.BLOCK == 0:  # a tar may have any name
        check = _is_bundle_or_image
    if check is None and suffix not in _REPORT_SUFFIXES:
        return False
    start = head(path)
    if check and check(start):
        return True
    text = _text(start)
    if suffix in _REPORT_SUFFIXES and (mark.starts_json(text) or _is_signed(path, size)):
        return True
    return unmarked_reports.is_report(suffix, text)


def _is_signed(path: str, size: int) -> bool:
    """Without its zero bytes, the mark reads the same in UTF-16 as in any code page."""
    with contextlib.suppress(OSError), open(files.long_path(path), "rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        lines = mark.lines_signed(file.read(_TAIL_BYTES).replace(b"\0", b"").decode("latin-1"))
        if lines and size <= limits.SAMPLES_BYTES:
            file.seek(0)
            return _text(file.read()).rstrip().count("\n") + 1 == lines
    return False


def head(path: str) -> bytes:
    """A file that cannot be read is reported later, by the code that needs its content."""
    with contextlib.suppress(OSError), open(files.long_path(path), "rb", buffering=0) as file:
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


def _is_lock_or_sbom(start: bytes) -> bool:
    return is_lock(start) or bool(_SBOM.search(_text(start), 0, limits.KIB))


def _is_csv_report(start: bytes) -> bool:
    return _text(start).startswith(mark.CSV_START)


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
    "json": _is_lock_or_sbom,
    **dict.fromkeys(("html", "htm", "md", "csv", "txt"), _is_csv_report),
    **dict.fromkeys(("yaml", "yml"), _is_settings),
    **dict.fromkeys(("wsl", "gz", "tgz"), _is_bundle_or_image),
}
