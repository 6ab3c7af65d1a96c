"""Recognising reports that were written before reports had a mark (see `work/mark.py`).

They are known by their wording. Existing locks left these files out, so a lock would become stale
if one of them now counted as the user's file. The patterns are frozen: add nothing here.
"""

import re

_JSON = re.compile(
    r'\{\s*"format": \d+,\s*("forced": \[|"threshold": [\d.]+,\s*"setup"|"baseline": .*\s*"side")'
    r'|\{\s*"format": \d+,\s*"changes": \[(\],\s*"ranges"|\s*\{\s*"benchmark")'
)
_TEXT = re.compile(
    r"(Against '|Only side '|Over \d+ host|Each of the \d+ hosts|It depends on the machine: "
    r"|(\*\*)?(FORCED, so |The machine itself changed ))"
    r".*(\n(### )?Typical value, and the range of all samples|\n(- )?image:? +sha256:)"
    r"|(# [^\n]*\n)*# Read with: benchstat -col side FILE"
    r"|(# )?twinbench bisect: "
    r"|\s*<!doctype html>.*<title>twinbench: ",
    re.DOTALL,
)


def is_report(suffix: str, head: str) -> bool:
    """Returns whether a file with this suffix, whose text starts with `head`, is such a report."""
    if suffix == "json":
        return bool(_JSON.search(head, 0, 1024))
    return suffix in ("html", "htm", "md", "csv", "txt") and bool(_TEXT.match(head))
