"""Where blanks at the end of a script's line change what the script does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import shell_syntax


class _Line(NamedTuple):
    text: str
    ends_in_data: bool  # in a here-document or between quotes
    spoilt_end: bool  # it would end a here-document, but for blanks after it


def _lines(script: str) -> Iterator[_Line]:
    found, end = shell_syntax.scan(script), -1
    for line in script.split("\n"):
        end += len(line) + 1
        yield _Line(line, any(end in data for data in found.data), end in found.spoilt_ends)


def essence(script: str) -> str:
    """The script without the white space that the shell ignores at the ends of lines."""
    lines = (
        line.text if line.ends_in_data else re.sub(r"(?<![\\ \t])[ \t]+$", "", line.text)
        for line in _lines(script)
    )
    return "\n".join(lines).strip()


def checked(script: str) -> str:
    """Refuses a character that nobody sees, and that makes the shell do something else."""
    lines = list(_lines(script))
    starts_in_data = [False, *(line.ends_in_data for line in lines)]
    for number, line in enumerate(lines, 1):
        if line.spoilt_end:
            cause = "has a space or tab after the word that should end the here-document"
        elif line.ends_in_data:
            continue
        elif re.search(r"(^|\s)\\[ \t]+$", line.text):
            cause = "has a space or tab after the backslash that should continue it"
        elif re.match(r"[ \t]*\xa0", line.text) and not starts_in_data[number - 1]:
            cause = "starts with a no-break space, which the shell takes as part of a word"
        else:
            continue
        raise BadValueError(f"line {number} of the script {cause}", "Remove that character.")
    return script
