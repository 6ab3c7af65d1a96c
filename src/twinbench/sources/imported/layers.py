"""Reading the archives of a base. What this yields is part of composer 2.

These are other people's tars, with sparse files and any owner, so `tarfile` reads them.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.tar import Kind
from twinbench.image.entries import Node, Spool, clean_path

DEVICES = "device nodes"
ATTRIBUTES = "sets of extended attributes"
ODD_NAMES = "names with a control character"
LARGE_OWNERS = "owner numbers above 2097151, which become 65534"

_OWNERS, _NOBODY = range(8**7), 65534  # as many as the image's tar headers hold
_ATTRIBUTE_KEYS = ("SCHILY.xattr.", "LIBARCHIVE.xattr.", "SCHILY.acl.")
_OTHER_FORMATS = {
    b"vhdxfile": "a virtual disk",
    b"PK\3\4": "a zip file",
    b"hsqs": "a SquashFS image",
    b"\xff\xfe": "UTF-16 text, which is what PowerShell's `>` makes of any data",
}
_EXPORT_HINT = "Make it again, with `wsl --export NAME FILE`, `docker export -o FILE` or tar."


class Entry(NamedTuple):
    """With neither a node nor a link, it is a device, which only removes what was at its path."""

    path: str
    node: Node | None = None
    hard_link: str = ""


class Layer(NamedTuple):
    entries: list[Entry]  # in the archive's order
    left_out: dict[str, list[str]]  # the paths of each kind of thing that an image cannot hold


class _ShortReads:
    """A file for `tarfile`, which would read a header of any size into memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= limits.MIB:
            raise ArchiveError("an extended tar header is too large")
        return self._file.read(size)


def read(path: Path, spool: Spool, *, needs_end: bool) -> Layer:
    """The content tells the compression. Some tools write OCI layers with no end blocks."""
    size = path.stat().st_size
    room = compression.expansion_limit(size)
    with path.open("rb") as source:
        magic = source.read(8)
        for start_of, what in _OTHER_FORMATS.items():
            if magic.startswith(start_of):
                raise ArchiveError(f"this is not a tar archive, but {what}", _EXPORT_HINT)
        source.seek(0)
        chunks = compression.expand(source, size, compression.suffix_of(magic))
        file, start, end = spool.append(compression.capped(chunks, room))

    layer = Layer([], {DEVICES: [], ATTRIBUTES: [], ODD_NAMES: [], LARGE_OWNERS: []})
    for member in _members(file, start, end, needs_end):
        if any(character < " " for character in member.name):
            layer.left_out[ODD_NAMES].append(member.name)
            continue
        if not (name := _inside(member.name)):
            continue
        if any(key.startswith(_ATTRIBUTE_KEYS) for key in member.pax_headers):
            layer.left_out[ATTRIBUTES].append(name)
        if member.ischr() or member.isblk():
            layer.left_out[DEVICES].append(name)
            layer.entries.append(Entry(name))
        elif member.islnk():
            layer.entries.append(Entry(name, hard_link=_inside(member.linkname) or "/"))
        else:
            node = _node(member, file)
            if (node.uid, node.gid) != (member.uid, member.gid):
                layer.left_out[LARGE_OWNERS].append(name)
            if member.issparse():
                if (room := room - member.size) < 0:
                    raise ArchiveError(
                        f"the sparse file {member.name!r} expands to {limits.show(member.size)}",
                        "Delete or empty it, and make the archive again.",
                    )
                node.file, node.offset, _ = spool.append(_with_holes(member, file))
            layer.entries.append(Entry(name, node))
    return layer


def _inside(name: str) -> str:
    """Like tar and Docker, this takes an absolute name as one inside the image."""
    return clean_path(name.lstrip("/"))


def _members(file: IO[bytes], start: int, end: int, needs_end: bool) -> list[tarfile.TarInfo]:
    members: list[tarfile.TarInfo] = []
    if start == end and not needs_end:
        return members
    file.seek(start)
    reader = cast(IO[bytes], _ShortReads(file))
    try:
        archive = tarfile.TarFile(fileobj=reader, encoding="utf-8", errors="surrogateescape")
        while archive.offset < end or not members:
            if (member := archive.next()) is None:
                break
            if not member.offset_data <= archive.offset <= end + tar.BLOCK:
                raise ArchiveError("the archive is cut short or damaged", _EXPORT_HINT)
            members.append(member)
            if len(members) > limits.ENTRIES:
                raise ArchiveError(f"the archive has more than {limits.ENTRIES:,} entries")
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
        cause = "a tar header is damaged" if members else "this is not a tar archive"
        raise ArchiveError(cause, _EXPORT_HINT) from None
    # tarfile takes a damaged or partial header for the end.
    file.seek(archive.offset)
    rest = file.read(tar.BLOCK)
    if rest.strip(b"\0") or (needs_end and not rest):
        raise ArchiveError("the archive is cut short or damaged", _EXPORT_HINT)
    for member in members:
        stored = sum(size for _, size in _pieces(member)) if member.isreg() else 0
        if stored < 0 or member.offset_data + stored > end:
            raise ArchiveError("the archive is cut short", _EXPORT_HINT)
    return members


def _pieces(member: tarfile.TarInfo) -> list[tuple[int, int]]:
    """The offset and size of each part of a file that the archive stores."""
    if member.issparse():
        return cast(list[tuple[int, int]], member.sparse)
    return [(0, member.size)]


def _node(member: tarfile.TarInfo, file: IO[bytes]) -> Node:
    uid, gid = (number if number in _OWNERS else _NOBODY for number in (member.uid, member.gid))
    node = Node(Kind.FILE, member.mode & 0o7777, uid, gid)
    if member.isreg():
        node.file, node.offset, node.size = file, member.offset_data, member.size
    elif member.isdir():
        node.kind = Kind.FOLDER
    elif member.isfifo():
        node.kind = Kind.FIFO
    elif member.issym() and 0 < len(member.linkname) <= limits.PATH_BYTES:
        node.kind, node.link, node.mode = Kind.SYMLINK, member.linkname, 0o777
    else:
        raise ArchiveError(f"{member.name!r} is a kind of tar entry that is not supported")
    return node


def _with_holes(member: tarfile.TarInfo, file: IO[bytes]) -> Iterator[bytes]:
    """The spool appends these chunks to the same file, so each read restores the position."""
    written, source = 0, member.offset_data
    for offset, size in [*(piece for piece in _pieces(member) if piece[1]), (member.size, 0)]:
        if not written <= offset <= offset + size <= member.size:
            raise ArchiveError(f"the sparse file {member.name!r} has a damaged map")
        for position in range(written, offset, limits.MIB):
            yield bytes(min(limits.MIB, offset - position))
        for position in range(source, source + size, limits.MIB):
            resume = file.tell()
            file.seek(position)
            chunk = file.read(min(limits.MIB, source + size - position))
            file.seek(resume)
            yield chunk
        written, source = offset + size, source + size
