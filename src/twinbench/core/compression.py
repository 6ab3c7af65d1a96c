"""Decompresses data as a stream, with limits on memory and on the expanded size."""

import bz2
import contextlib
import lzma
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Protocol

from zlib_ng import zlib_ng

from twinbench.core import limits
from twinbench.core.errors import ArchiveError

GZIP_MAGIC = b"\x1f\x8b"
# The most bytes that are read and yielded at a time. Larger chunks mean fewer Python calls, and
# more memory for each thread. The values were chosen by judgement.
_INPUT = 128 * limits.KIB
_OUTPUT = 512 * limits.KIB
_LARGE_DICTIONARY = threading.Lock()
_MAGICS = {GZIP_MAGIC: "gz", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zst", b"BZh": "bz2"}


class _Decoder(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def expansion_limit(size: int) -> int:
    """Returns the most bytes that an archive of this size may expand to."""
    generous = max(limits.EXPANSION_ALLOWANCE, size * limits.EXPANSION_RATIO)
    return min(generous, limits.EXPANDED_BYTES)


def capped(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Yields the chunks, and raises once they add up to more than `limit` bytes."""
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > limit:
            raise ArchiveError(f"it expands to more than the limit of {limits.show(limit)}")
        yield chunk


def stored(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yields the next `size` bytes of a file unchanged, in chunks."""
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
    decoder = zlib_ng.decompressobj(wbits=31)
    while not decoder.eof:
        raw = pending = file.read(_INPUT)
        if not raw:
            raise ArchiveError("the gzip data is cut short")
        try:
            while not decoder.eof and (chunk := decoder.decompress(pending, _OUTPUT)):
                pending = decoder.unconsumed_tail
                yield chunk
        except zlib_ng.error:  # type: ignore[misc]  # its stub does not call it a class
            raise ArchiveError("this is not gzip data, or it is damaged") from None
        spare = len(decoder.unused_data)
        consumed(raw[: len(raw) - spare])
        file.seek(-spare, 1)


def gzip_members(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Expands all the gzip members in the next `size` bytes of a file."""
    end = file.tell() + size
    while file.tell() < end:
        yield from gzip_member(file)


def _expand_streams(
    file: IO[bytes], size: int, start: Callable[[], _Decoder], failure: type[Exception] = OSError
) -> Iterator[bytes]:
    """Expands one or more compressed streams in a row. `start` makes the decoder for each."""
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
    except (lzma.LZMAError, OSError, failure) as error:
        raise ArchiveError(f"the compressed data cannot be read ({error})") from None
    if not decoder.eof:
        raise ArchiveError("the compressed data is cut short")


def _memory_guard(
    file: IO[bytes], small: _Decoder, failure: type[Exception]
) -> contextlib.AbstractContextManager[object]:
    """Returns a mutex if the stream needs more memory than the decoder `small` may use.

    So only one thread at a time expands such a stream, which limits the total memory.
    """
    start = file.read(limits.KIB)
    file.seek(-len(start), 1)
    try:
        small.decompress(start, 1)
    except failure:
        return _LARGE_DICTIONARY
    return contextlib.nullcontext()


def _xz(file: IO[bytes], size: int) -> Iterator[bytes]:
    with _memory_guard(file, lzma.LZMADecompressor(memlimit=10 * limits.MIB), lzma.LZMAError):
        yield from _expand_streams(
            file, size, lambda: lzma.LZMADecompressor(memlimit=limits.XZ_MEMORY)
        )


def _zstd(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Expands zstd data. The library itself refuses a window of over 128 MiB."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    usual: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}  # 8 MiB
    with _memory_guard(file, zstd.ZstdDecompressor(options=usual), zstd.ZstdError):
        yield from _expand_streams(file, size, zstd.ZstdDecompressor, zstd.ZstdError)


def suffix_of(start: bytes) -> str:
    """Returns the `suffix` for `expand`, judging by a file's first six bytes."""
    return next((suffix for magic, suffix in _MAGICS.items() if start.startswith(magic)), "tar")


def expand(file: IO[bytes], size: int, suffix: str) -> Iterator[bytes]:
    """The next `size` bytes of a file, decompressed as its name's `suffix` says."""
    match suffix:
        case "tar":
            return stored(file, size)
        case "gz":
            return gzip_members(file, size)
        case "xz":
            return _xz(file, size)
        case "zst":
            return _zstd(file, size)
        case "bz2":
            return _expand_streams(file, size, bz2.BZ2Decompressor)
    raise ArchiveError(f"'{suffix}' compression is not supported")
