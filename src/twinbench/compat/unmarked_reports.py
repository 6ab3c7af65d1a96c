"""Reports from before they had a mark, known by their wording. Frozen: add nothing here.

Locks left these files out. If one counted as the user's now, its lock would be stale.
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
    if suffix == "json":
        return bool(_JSON.search(head, 0, 1024))
    return suffix in ("html", "htm", "md", "csv", "txt") and bool(_TEXT.match(head))
