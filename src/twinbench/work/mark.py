"""The fixed marks by which twinbench knows its own reports. A released mark never changes.

A text ends with a line that counts the lines above it. So a post or a note that holds a report,
with anything before or after it, is not taken for one. The marks are ASCII, which survives any
shell's redirection.
"""

import re

GENERATOR = "twinbench"  # in JSON, the value of the key that follows `format`
CSV_START = "benchmark,baseline,side,ratio,low,high,verdict,"

_JSON_START = re.compile(rf'\{{\s*"format": ?\d+,\s*"generator": ?"{GENERATOR}"')
_LAST_LINE = re.compile(r"\(twinbench report, (\d{1,9}) lines\)(?: -->)?\s*\Z")


def signed(text: str, comment: str = "{}") -> str:
    """Returns `text` with the mark as its last line.

    `comment` is a format string that wraps the mark, for formats that can hide it in a comment.
    """
    lines = text.count("\n") + 1
    return text + comment.format(f"(twinbench report, {lines} lines)") + "\n"


def unsigned(text: str) -> str:
    """Returns `text` without the line of the mark. On a terminal, that would only be in the way."""
    body, _, last = text.removesuffix("\n").rpartition("\n")
    return body.rstrip("\n") + "\n" if _LAST_LINE.search(last) else text


def starts_json(head: str) -> bool:
    """Returns whether `head`, the start of a file, is the start of a JSON report."""
    return bool(_JSON_START.match(head))


def lines_signed(tail: str) -> int | None:
    """Returns the number of lines that the mark at the end of `tail` states, or None if it has
    none.
    """
    found = _LAST_LINE.search(tail)
    return int(found[1]) if found else None
