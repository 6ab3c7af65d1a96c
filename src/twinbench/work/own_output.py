"""Recognising the files that twinbench wrote, so that they do not count as the user's.

Otherwise each run or report would change the user's folder, and make its lock stale. A file is
recognised by its content, since the user may have a file of any name. The name mostly decides which
files are worth opening.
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

# How much of a file is read to recognise it. More would slow the listing of a large folder. Chosen
# by judgement, not measured.
_HEAD_BYTES = 32 * limits.KIB
_PARTIAL = re.compile(r"\.(.+\.)?[0-9a-f]{12}\.partial")
_RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")

_LOCK = re.compile(r'\{\s*"format": ?\d+,\s*"composer": ?\d+,\s*"image": ?\{')
_PLAN = re.compile(r'\{\s*"format": ?\d+,\s*"id":.*"twinbench":', re.DOTALL)
_SBOM = re.compile(r'"documentNamespace": "\S+/twinbench-')
# How much of a file's end is read to find the mark of a report. The mark fits even in UTF-16.
_TAIL_BYTES = 256
# A marked report is looked for in files with these suffixes, or with no suffix.
_REPORT_SUFFIXES = {"", "txt", "md", "markdown", "html", "htm", "json", "log", "out", "bench"}
_TOP_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.MULTILINE)
# Matches the text between a top-level YAML key and the first key inside it.
_FIRST_KEY = r"[ \t]*:(?:\s|#[^\n]*\n)*+\{?\s*"
# For a manifest, a suite and a sides file: a pattern that it must match, and the top-level keys
# that it may have.
_SETTINGS = (
    (
        rf"^base{_FIRST_KEY}(alpine|debian|ubuntu|rootfs|oci|sha256|repositories)\s*:",
        "format name arch base packages go gobench modules files vm suite",
    ),
    (rf"^benchmarks{_FIRST_KEY}[^\s\[-][^\n]*:", "format name extends modules work benchmarks"),
    (rf"^sides{_FIRST_KEY}[^\s\[-][^\n]*:", "format sides"),
)


def is_run(folder: str, names: set[str]) -> bool:
    """Returns whether a folder is a run. `names` are the entries that it holds.

    A run that was killed as it began has no run.json yet, so it is known by its name and `boots`.
    """
    if "run.json" in names and _PLAN.match(_text(head(os.path.join(folder, "run.json")))):
        return True
    return "boots" in names and bool(_RUN_NAME.fullmatch(os.path.basename(folder)))


def is_twinbench_file(path: str, name: str, size: int) -> bool:
    """Returns whether a file is a lock, bundle, image or report, or a manifest, suite or sides
    file.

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
    """Returns whether the file ends with a report's mark that states the right number of lines.

    Zero bytes are dropped first, so that the mark is also found in UTF-16.
    """
    with contextlib.suppress(OSError), open(files.long_path(path), "rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        lines = mark.lines_signed(file.read(_TAIL_BYTES).replace(b"\0", b"").decode("latin-1"))
        if lines and size <= limits.SAMPLES_BYTES:
            file.seek(0)
            return _text(file.read()).rstrip().count("\n") + 1 == lines
    return False


def head(path: str) -> bytes:
    """Returns the first bytes of a file, or none if it cannot be read.

    An unreadable file is reported later, by the code that needs its content.
    """
    with contextlib.suppress(OSError), open(files.long_path(path), "rb", buffering=0) as file:
        return file.read(_HEAD_BYTES)
    return b""


def _text(start: bytes) -> str:
    """Decodes the start of a file, which may end in the middle of a character.

    It may be UTF-16, because PowerShell saves redirected output in that encoding.
    """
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
