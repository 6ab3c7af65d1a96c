"""Where blanks at the end of a script's line change what the script does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core.errors import BadValueError

_BLANKS = " \t"
_TOKEN = re.compile(
    r"""\\.|(?<![^\s;&|(])#.*|\$?\(\([^()]*\)\)|<<<|'[^']*'|"(?:[^"\\]|\\.)*"|(?P<open>['"])"""
    r"""|<<(?P<dash>-?)[ \t]*(?P<word>[^\s;&|<>()]+)"""
)
_CLOSING = {"'": re.compile(r"[^']*'"), '"': re.compile(r'(?:[^"\\]|\\.)*"')}


class _Line(NamedTuple):
    text: str
    ends_in_data: bool  # in a here-document or between quotes
    spoilt_end: bool = False  # it would end a here-document, but for blanks after it


def _lines(script: str) -> Iterator[_Line]:
    quote = ""
    documents: list[tuple[str, str]] = []  # the word that ends each, and what may stand before it
    for line in script.split("\n"):
        if documents and not quote:
            word, indent = documents[0]
            if line.lstrip(indent) == word:
                documents.pop(0)
                yield _Line(line, False)
            else:
                yield _Line(line, True, line.lstrip(indent).rstrip(_BLANKS) == word)
            continue
        closed = _CLOSING[quote].match(line) if quote else None
        if closed or not quote:
            quote = ""
            for token in _TOKEN.finditer(line, closed.end() if closed else 0):
                if quote := token["open"] or "":
                    break
                if token["word"]:
                    word = re.sub(r"""['"\\]""", "", token["word"])
                    documents.append((word, "\t" if token["dash"] else ""))
        yield _Line(line, bool(quote))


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
