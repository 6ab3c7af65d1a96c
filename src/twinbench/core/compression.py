"""Streaming decompression with a cap on memory and on expansion."""

import bz2
import contextlib
import lzma
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from twinbench.core import limits
from twinbench.core.errors import ArchiveError

GZIP_MAGIC = b"\x1f\x8b"
_INPUT = 128 * limits.KIB
_OUTPUT = 512 * limits.KIB
_LARGE_DICTIONARY = threading.Lock()


def expansion_limit(size: int) -> int:
    generous = max(limits.EXPANSION_ALLOWANCE, size * limits.EXPANSION_RATIO)
    return min(generous, limits.EXPANDED_BYTES)


def capped(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > limit:
            raise ArchiveError(f"it expands to more than the limit of {limits.show(limit)}")
        yield chunk


def stored(file: IO[bytes], size: int) -> Iterator[bytes]:
    """The next `size` bytes of a file, as they are."""
    while size:
        chunk = file.read(min(size, _OUTPUT))
        if not chunk:
            raise ArchiveError("the file is cut short")
        size -= len(chunk)
        yield chunk


def gzip_member(
    file: IO[bytes], consumed: Callable[[bytes], object] = lambda data: None
) -> Iterator[bytes]:
    """Expands one gzip member and leaves `file` just after it. `consumed` sees its raw bytes."""
    decoder = zlib.decompressobj(wbits=31)
    while not decoder.eof:
        raw = pending = file.read(_INPUT)
        if not raw:
            raise ArchiveError("the gzip data is cut short")
        try:
            while not decoder.eof and (chunk := decoder.decompress(pending, _OUTPUT)):
                pending = decoder.unconsumed_tail
                yield chunk
        except zlib.error:
            raise ArchiveError("this is not gzip data, or it is damaged") from None
        spare = len(decoder.unused_data)
        consumed(raw[: len(raw) - spare])
        file.seek(-spare, 1)


def gzip_members(file: IO[bytes], size: int) -> Iterator[bytes]:
    end = file.tell() + size
    while file.tell() < end:
        yield from gzip_member(file)


def _framed(
    file: IO[bytes], size: int, start: Callable[[], lzma.LZMADecompressor | bz2.BZ2Decompressor]
) -> Iterator[bytes]:
    decoder = start()
    try:
        for raw in stored(file, size):
            while raw or not (decoder.eof or decoder.needs_input):
                if decoder.eof:  # another stream may follow, after padding
                    if not (raw := raw.lstrip(b"\0")):
                        break
                    decoder = start()
                yield decoder.decompress(raw, _OUTPUT)
                raw = decoder.unused_data if decoder.eof else b""
    except (lzma.LZMAError, OSError) as error:
        raise ArchiveError(f"the compressed data cannot be read ({error})") from None
    if not decoder.eof:
        raise ArchiveError("the compressed data is cut short")


def _xz(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Streams with a larger dictionary than xz's default take turns, to bound our memory."""
    start = file.read(limits.KIB)
    file.seek(-len(start), 1)
    turn: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    try:
        lzma.LZMADecompressor(memlimit=10 * limits.MIB).decompress(start, 1)
    except lzma.LZMAError:
        turn = _LARGE_DICTIONARY
    with turn:
        yield from _framed(file, size, lambda: lzma.LZMADecompressor(memlimit=limits.XZ_MEMORY))


def expand(file: IO[bytes], size: int, suffix: str) -> Iterator[bytes]:
    """The next `size` bytes of a file, decompressed as its name's `suffix` says."""
    match suffix:
        case "tar":
            return stored(file, size)
        case "gz":
            return gzip_members(file, size)
        case "xz":
            return _xz(file, size)
        case "bz2":
            return _framed(file, size, bz2.BZ2Decompressor)
    raise ArchiveError(f"'{suffix}' compression is not supported")
