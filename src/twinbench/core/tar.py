"""Tar headers, read and written.

`tarfile` takes several times as long for each entry, and its output has changed between Python
versions. The headers written here are part of every image's identity: they must never change.
"""

import enum
import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from twinbench.core import limits
from twinbench.core.errors import ArchiveError

BLOCK = 512
END = bytes(2 * BLOCK)
MTIME = 946_684_800  # 2000-01-01; tar warns about a time of zero

_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s8s32s32s16s155s12x")


class Kind(enum.Enum):
    FILE = b"0"
    HARD_LINK = b"1"
    SYMLINK = b"2"
    DEVICE = b"3"
    FOLDER = b"5"
    FIFO = b"6"


_KINDS = {kind.value: kind for kind in Kind} | {
    b"\0": Kind.FILE,
    b"7": Kind.FILE,
    b"4": Kind.DEVICE,
}


class Member(NamedTuple):
    """One entry of an archive, without its content."""

    name: str
    kind: Kind
    mode: int
    uid: int
    gid: int
    size: int
    link: str
    offset: int  # of its content, in the file that was scanned
    user: str
    group: str
    pax: dict[str, str]


def encode(name: str) -> bytes:
    """Returns a name's bytes. Bytes that were not UTF-8 when it was read come back unchanged."""
    return name.encode("utf-8", "surrogateescape")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _checksum(header: bytes) -> int:
    # The low half of Adler-32 is one more than the sum of up to 256 bytes, at C's speed.
    halves = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    return halves - sum(header[148:156]) + 8 * ord(" ")


def padding(size: int) -> int:
    """Returns how many zero bytes must follow content of this size, to fill its last block."""
    return -size % BLOCK


def _pax_records(data: bytes) -> dict[str, str]:
    records, position = {}, 0
    while position < len(data):
        space = data.index(b" ", position)
        end = position + int(data[position:space])
        if not space < end <= len(data):
            raise ValueError("bad record length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[_text(key)] = _text(value)
        position = end
    return records


def scan(file: IO[bytes], start: int, end: int) -> Iterator[Member]:
    """Yields the members of the archive that lies between the offsets `start` and `end`.

    The archive may lack its end blocks, as the parts of an Alpine package do.
    """
    position, count = start, 0
    extended: dict[str, str] = {}
    while position < end:
        file.seek(position)
        raw = file.read(BLOCK)
        if raw == END[:BLOCK]:
            return
        if position + BLOCK > end or len(raw) < BLOCK:
            raise ArchiveError("the archive is cut short")
        count += 1
        if count > 2 * limits.ENTRIES:
            raise ArchiveError(f"the archive has more than {limits.ENTRIES:,} entries")
        try:
            member, position = _member(file, raw, position + BLOCK, end, extended)
        except ValueError:
            raise ArchiveError("this is not a tar archive, or a header is damaged") from None
        if member:
            extended = {}
            yield member


def _member(
    file: IO[bytes], raw: bytes, offset: int, end: int, extended: dict[str, str]
) -> tuple[Member | None, int]:
    """Parses one header. Returns its member, and the offset of the next header.

    A pax or GNU header that only describes the next member gives None, and updates `extended`.
    """
    name, mode, uid, gid, length, _, check, flag, link, magic, user, group, _, prefix = (
        _HEADER.unpack(raw)
    )
    describes_next = flag in (b"x", b"g", b"L", b"K")
    size = int(extended["size"]) if "size" in extended and not describes_next else _number(length)
    if _number(check) != _checksum(raw) or size < 0:
        raise ValueError("bad header")
    if offset + size > end:
        raise ArchiveError("the archive is cut short")
    following = offset + size + padding(size)
    if describes_next:
        if size > 64 * limits.KIB or len(extended) > 1000:
            raise ArchiveError("an extended tar header is too large")
        data = file.read(size)
        if flag == b"x":
            extended.update(_pax_records(data))
        elif flag != b"g":
            extended["path" if flag == b"L" else "linkpath"] = _text(data)
        return None, following
    path = _text(name)
    if prefix[0] and magic.startswith(b"ustar\0"):
        path = f"{_text(prefix)}/{path}"
    if flag not in _KINDS or (extended and any(key.startswith("GNU.sparse") for key in extended)):
        raise ArchiveError(f"{path!r} is a kind of tar entry that is not supported")
    owners = int(extended.get("uid") or _number(uid)), int(extended.get("gid") or _number(gid))
    if not all(0 <= owner < 8**7 for owner in owners):
        raise ArchiveError(f"{path!r} has an owner number out of range")
    member = Member(
        extended.get("path", path),
        _KINDS[flag],
        _number(mode) & 0o7777,
        *owners,
        size,
        extended.get("linkpath") or _text(link),
        offset,
        _text(user),
        _text(group),
        extended,
    )
    return member, following


def read_members(data: bytes) -> Iterator[tuple[Member, bytes]]:
    """Each member of a small archive in memory, with its content."""
    for member in scan(io.BytesIO(data), 0, len(data)):
        yield member, data[member.offset : member.offset + member.size]


def header(
    name: str,
    kind: Kind = Kind.FILE,
    size: int = 0,
    mode: int = 0o644,
    owner: tuple[int, int] = (0, 0),
    link: str = "",
) -> bytes:
    """Returns an entry's header in GNU format.

    Unlike pax, that format carries names as plain bytes, which no reader's locale can reject.
    """
    raw_name, raw_link = encode(name), encode(link)
    blocks = b""
    for flag, text in ((b"K", raw_link), (b"L", raw_name)):
        if len(text) > 100:
            blocks += _block(b"././@LongLink", flag, len(text) + 1, 0o644, (0, 0), b"")
            blocks += text + bytes(1 + padding(len(text) + 1))
    return blocks + _block(raw_name, kind.value, size, mode, owner, raw_link)


def _block(
    name: bytes, flag: bytes, size: int, mode: int, owner: tuple[int, int], link: bytes
) -> bytes:
    numbers = b"%07o" % mode, b"%07o" % owner[0], b"%07o" % owner[1], b"%011o" % size
    raw = _HEADER.pack(
        name, *numbers, b"%011o" % MTIME, b"", flag, link, b"ustar  ", b"", b"", b"", b""
    )
    return raw[:148] + b"%06o\0 " % _checksum(raw) + raw[156:]


def file_entry(name: str, content: bytes, mode: int = 0o644) -> bytes:
    """Returns a whole entry for a file: its header, content and padding."""
    return header(name, Kind.FILE, len(content), mode) + content + bytes(padding(len(content)))
