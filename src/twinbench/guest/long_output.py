"""Reading an output that is too long to hold in memory.

A step's record has only the end of its output. Where the rest matters, the guest also attaches all
of it, and the host goes through that in windows of a fixed size.
"""

import codecs
import re
import tempfile
from collections.abc import Iterable, Iterator

from twinbench.core import limits
from twinbench.core.errors import BadValueError

# A larger window needs more memory and more time for each search. The overlap lets a match on the
# edge of one window be whole in the next. Both sizes were chosen by judgement.
_WINDOW = 16 * limits.KIB
_OVERLAP = 2 * limits.KIB
_LINE_BREAK = re.compile(r"[\r\n]")
# If the overlap has no line break, a window starts at a word, which cannot be inside a number.
_WORD_START = re.compile(r"[\s,;](?=[A-Za-z\"{\[(])")


def without_cut_line(end: str) -> str:
    """Returns the end of a stream without its first line, since the cut may have split a number."""
    if match := _LINE_BREAK.search(end.rstrip()):
        return end[match.end() :]
    return "(the last line is too long to show)\n"


def checked_whole(chunks: Iterable[bytes], end: bytes) -> Iterator[bytes]:
    """Yields the chunks of an attached output, and then raises BadValueError if it is incomplete.

    A complete one is below the size limit, and ends with `end`, the bytes in the step's record.
    """
    size, latest = 0, b""
    for chunk in chunks:
        size, latest = size + len(chunk), (latest + chunk)[-len(end) :]
        yield chunk
    if size >= limits.GUEST_OUTPUT_BYTES:
        limit = limits.show(limits.GUEST_OUTPUT_BYTES)
        raise BadValueError(f"it printed over {limit}", "Make it print less.")
    if latest != end:
        raise BadValueError("the guest could not keep all of its output", "Free some disk space.")


def windows(chunks: Iterable[bytes]) -> Iterator[str]:
    """Yields the text in overlapping pieces, none of which starts inside a number."""
    text = ""
    for piece in codecs.iterdecode(chunks, "utf-8", "replace"):
        for start in range(0, len(piece), _WINDOW):
            text += piece[start : start + _WINDOW]
            if len(text) >= _WINDOW:
                yield text
                overlap = text[-_OVERLAP:]
                edge = _LINE_BREAK.search(overlap) or _WORD_START.search(overlap)
                # With no such place, a letter keeps the digits that follow from being a number.
                text = overlap[edge.end() :] if edge else "x"
    yield text


def last_first(texts: Iterable[str]) -> Iterator[str]:
    """Yields the texts in reverse order. A temporary file holds them, to save memory."""
    with tempfile.TemporaryFile() as file:
        sizes = [file.write(text.encode()) for text in texts]
        end = file.tell()
        for size in reversed(sizes):
            end = file.seek(end - size)
            yield file.read(size).decode()


def lines_with(chunks: Iterable[bytes], words: tuple[bytes, ...], limit: int) -> str:
    """Returns the lines that contain any of the words. Raises BadValueError above `limit` bytes."""
    kept, rest = bytearray(), b""
    for chunk in chunks:
        whole, _, rest = (rest[-limits.MIB :] + chunk).rpartition(b"\n")
        if any(word in whole for word in words):
            lines = (line for line in whole.split(b"\n") if any(word in line for word in words))
            kept += b"".join(line + b"\n" for line in lines)
        if len(kept) > limit:
            raise BadValueError(f"it printed over {limits.show(limit)} of results", "Run fewer.")
    return (kept + rest * any(word in rest for word in words)).decode(errors="replace")
