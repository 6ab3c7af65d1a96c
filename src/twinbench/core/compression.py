"""Streaming decompression with a cap on memory and on expansion."""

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
    end = file.tell() + size
    while file.tell() < end:
        yield from gzip_member(file)


def _framed(
    file: IO[bytes], size: int, start: Callable[[], _Decoder], failure: type[Exception] = OSError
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
    except (lzma.LZMAError, OSError, failure) as error:
        raise ArchiveError(f"the compressed data cannot be read ({error})") from None
    if not decoder.eof:
        raise ArchiveError("the compressed data is cut short")


def _turn(
    file: IO[bytes], small: _Decoder, failure: type[Exception]
) -> contextlib.AbstractContextManager[object]:
    """Streams that need more memory than `small` may use take turns, to bound our own."""
    start = file.read(limits.KIB)
    file.seek(-len(start), 1)
    try:
        small.decompress(start, 1)
    except failure:
        return _LARGE_DICTIONARY
    return contextlib.nullcontext()


def _xz(file: IO[bytes], size: int) -> Iterator[bytes]:
    with _turn(file, lzma.LZMADecompressor(memlimit=10 * limits.MIB), lzma.LZMAError):
        yield from _framed(file, size, lambda: lzma.LZMADecompressor(memlimit=limits.XZ_MEMORY))


def _zstd(file: IO[bytes], size: int) -> Iterator[bytes]:
    """The library refuses a window of over 128 MiB."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    usual: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}  # 8 MiB
    with _turn(file, zstd.ZstdDecompressor(options=usual), zstd.ZstdError):
        yield from _framed(file, size, zstd.ZstdDecompressor, zstd.ZstdError)


def suffix_of(start: bytes) -> str:
    """The `suffix` for `expand`, from a file's first six bytes."""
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
            return _framed(file, size, bz2.BZ2Decompressor)
    raise ArchiveError(f"'{suffix}' compression is not supported")
