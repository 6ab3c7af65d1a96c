"""Unpacking an imported base into a tree, and finding out which system and packages it has.

`read_layer` reads one archive, and `stack` lays the layers on one another as the OCI image
specification says. Both are part of composer 2, so their results must never change. A base may have
sparse files and any owners, so Python's `tarfile` reads it, and not our own tar reader.
"""

import contextlib
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, cast

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, TwinbenchError, naming_archive
from twinbench.core.parallel import cores, for_each
from twinbench.core.tar import Kind
from twinbench.image.tree import Node, Spool, Tree, clean_path
from twinbench.model.lock import ImportedBase, Input
from twinbench.sources.alpine import database, index
from twinbench.store.workspace import Workspace

_DPKG_STATUS = "var/lib/dpkg/status"
_ELF_MACHINES = {3: "i386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
# The most threads that read layers. More would be faster, but each decompressor needs memory.
# Chosen by judgement, not measured.
_MOST_THREADS = 4

# The kinds of thing that an image cannot hold, as they are worded for the user.
_DEVICES = "device nodes"
_ATTRIBUTES = "sets of extended attributes"
_ODD_NAMES = "names with a control character"
_LARGE_OWNERS = "owner numbers above 2097151, which become 65534"

# The owner numbers that fit in the image's tar headers, and the one that replaces any other.
_OWNERS, _NOBODY = range(8**7), 65534
_ATTRIBUTE_KEYS = ("SCHILY.xattr.", "LIBARCHIVE.xattr.", "SCHILY.acl.")
_OTHER_FORMATS = {
    b"vhdxfile": "a virtual disk",
    b"PK\3\4": "a zip file",
    b"hsqs": "a SquashFS image",
    b"\xff\xfe": "UTF-16 text, which is what PowerShell's `>` makes of any data",
}
_EXPORT_HINT = "Make it again, with `wsl --export NAME FILE`, `docker export -o FILE` or tar."

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class _LayerEntry(NamedTuple):
    """One member of a layer.

    With neither a node nor a hard link it is a device, which only removes what was at its path.
    """

    path: str
    node: Node | None = None
    hard_link: str = ""


class Layer(NamedTuple):
    """The contents of one archive of a base."""

    entries: list[_LayerEntry]  # in the archive's order
    left_out: dict[str, list[str]]  # the paths of each kind of thing that an image cannot hold


@contextlib.contextmanager
def opened(base: ImportedBase, workspace: Workspace) -> Iterator[tuple[Tree, list[Layer]]]:
    """Gives the tree and the layers of a stored base. They can be read inside the `with` block."""
    total = sum(item.size for item in base.layers)
    with Spool(workspace.home.claim()) as spool:
        with workspace.reporter.progress("Reading the base", total) as advance:

            def read(item: Input) -> Layer:
                with naming_archive(item.name):
                    layer = read_layer(base, workspace.store.path(item.sha256), spool)
                advance(item.size)
                return layer

            every = for_each(read, base.layers, min(cores(), _MOST_THREADS))
        tree = Tree()
        stack(tree, base, every)
        yield tree, every


def read_layer(base: ImportedBase, path: Path, spool: Spool) -> Layer:
    """Reads one of the base's archives. Its compression is recognised from its content."""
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

    layer = Layer([], {_DEVICES: [], _ATTRIBUTES: [], _ODD_NAMES: [], _LARGE_OWNERS: []})
    # Some tools write OCI layers without a tar's end blocks. A plain rootfs must have them.
    for member in _members(file, start, end, needs_end=base.manifest is None):
        if any(character < " " for character in member.name):
            layer.left_out[_ODD_NAMES].append(member.name)
            continue
        if not (name := _image_path(member.name)):
            continue
        if any(key.startswith(_ATTRIBUTE_KEYS) for key in member.pax_headers):
            layer.left_out[_ATTRIBUTES].append(name)
        if member.ischr() or member.isblk():
            layer.left_out[_DEVICES].append(name)
            layer.entries.append(_LayerEntry(name))
        elif member.islnk():
            layer.entries.append(_LayerEntry(name, hard_link=_image_path(member.linkname) or "/"))
        else:
            node = _node(member, file)
            if (node.uid, node.gid) != (member.uid, member.gid):
                layer.left_out[_LARGE_OWNERS].append(name)
            if member.issparse():
                if (room := room - member.size) < 0:
                    raise ArchiveError(
                        f"the sparse file {member.name!r} expands to {limits.show(member.size)}",
                        "Delete or empty it, and make the archive again.",
                    )
                node.file, node.offset, _ = spool.append(_with_holes(member, file))
            layer.entries.append(_LayerEntry(name, node))
    return layer


def stack(tree: Tree, base: ImportedBase, layers: Sequence[Layer]) -> None:
    """Fills an empty tree with the base's layers, the lowest first.

    In an OCI image, `.wh.NAME` is a whiteout, which deletes NAME. In a plain root file system it is
    an ordinary file.
    """
    stacker, has_whiteouts = _Stacker(tree), base.manifest is not None
    with naming_archive("the base"):
        for layer in layers:
            stacker.begin_layer()
            for entry in layer.entries:
                if has_whiteouts and entry.path.rpartition("/")[2].startswith(_WHITEOUT):
                    stacker.white_out(entry.path)
                else:
                    stacker.add(entry)
            if len(tree.nodes) > limits.ENTRIES:
                raise ArchiveError(f"the image would have more than {limits.ENTRIES:,} entries")


def has_file(tree: Tree, *paths: str) -> bool:
    """Whether one of the paths leads to a file."""
    for path in paths:
        with contextlib.suppress(TwinbenchError):  # a loop of symlinks
            if (node := tree.get(path)) and node.kind is Kind.FILE:
                return True
    return False


def text(tree: Tree, path: str) -> str:
    """Returns a file's text, or an empty string if there is no such file."""
    return tree.read(path).decode(errors="replace") if has_file(tree, path) else ""


def os_release(tree: Tree) -> dict[str, str]:
    stated = text(tree, "etc/os-release") or text(tree, "usr/lib/os-release")
    return {key: value.strip("\"'\r ") for key, value in re.findall(r"(?m)^(\w+)=(.*)", stated)}


def distro(tree: Tree) -> str:
    """Returns the distro whose packages can be added to the base.

    It is empty if the base is another system, or has no package database.
    """
    name = os_release(tree).get("ID", "alpine" if has_file(tree, "etc/alpine-release") else "")
    databases = {"alpine": database.INSTALLED, "debian": _DPKG_STATUS, "ubuntu": _DPKG_STATUS}
    return name if name in databases and has_file(tree, databases[name]) else ""


def apk_records(tree: Tree) -> list[index.AlpinePackage]:
    listed = text(tree, database.INSTALLED) or text(tree, f"usr/{database.INSTALLED}")
    with naming_archive("the base's apk database"):
        return index.parse(listed, installed=True)


def dpkg_records(tree: Tree) -> list[dict[str, str]]:
    """Returns the one-line fields of each package that dpkg has installed.

    Distroless images have a file for each package, in place of one status file.
    """
    paths = [_DPKG_STATUS, *sorted(p for p in tree.nodes if p.startswith(f"{_DPKG_STATUS}.d/"))]
    stanzas = (stanza for path in paths for stanza in text(tree, path).split("\n\n"))
    records = (dict(re.findall(r"(?m)^([\w-]+): *(.*)", stanza)) for stanza in stanzas)
    return [
        record
        for record in records
        if {"Package", "Version"} <= record.keys()
        and not record.get("Status", "").endswith(("not-installed", "config-files"))
    ]


def installed(tree: Tree) -> dict[str, str]:
    """Maps each of the base's packages to its version."""
    found = {record.name: record.version for record in apk_records(tree)}
    found |= {record["Package"]: record["Version"] for record in dpkg_records(tree)}
    return dict(sorted(found.items()))


def architecture(tree: Tree) -> str:
    """Returns the architecture of the base's shell, or an empty string if that is no ELF
    program.
    """
    shell = tree.get("bin/sh") if has_file(tree, "bin/sh") else None
    start = next(shell.chunks(), b"") if shell else b""
    if not start.startswith(b"\x7fELF") or len(start) < 20:
        return ""
    machine = int.from_bytes(start[18:20], "big" if start[5] == 2 else "little")
    return _ELF_MACHINES.get(machine, "another architecture")


class _LimitedReader:
    """Wraps a file for `tarfile`, which would otherwise read a header of any size into memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= limits.MIB:
            raise ArchiveError("an extended tar header is too large")
        return self._file.read(size)


def _image_path(name: str) -> str:
    """Returns a member's path in the image. As in tar and Docker, a leading `/` is dropped."""
    return clean_path(name.lstrip("/"))


def _members(file: IO[bytes], start: int, end: int, needs_end: bool) -> list[tarfile.TarInfo]:
    members: list[tarfile.TarInfo] = []
    if start == end and not needs_end:
        return members
    file.seek(start)
    reader = cast(IO[bytes], _LimitedReader(file))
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
        stored = sum(size for _, size in _stored_ranges(member)) if member.isreg() else 0
        if stored < 0 or member.offset_data + stored > end:
            raise ArchiveError("the archive is cut short", _EXPORT_HINT)
    return members


def _stored_ranges(member: tarfile.TarInfo) -> list[tuple[int, int]]:
    """Returns the offset and size of each part of a file that is not a hole."""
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
    """Yields the content of a sparse file, with zeros for its holes.

    The spool appends these chunks to the file that they are read from, so each read restores the
    position.
    """
    written, source = 0, member.offset_data
    for offset, size in [
        *(piece for piece in _stored_ranges(member) if piece[1]),
        (member.size, 0),
    ]:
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


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


class _Stacker:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._children: dict[str, set[str]] = defaultdict(set)
        self._from_this_layer: set[str] = set()  # with the folders above them
        self._devices: set[str] = set()

    def begin_layer(self) -> None:
        self._from_this_layer = {""}

    def white_out(self, marker: str) -> None:
        """Removes what a whiteout hides. That is only what lower layers hold, never its own
        layer.
        """
        folder, _, name = self._tree.locate(marker).rpartition("/")
        if name == _OPAQUE:
            hidden = list(self._children[folder])
        else:
            hidden = [f"{folder}/{name.removeprefix(_WHITEOUT)}".lstrip("/")]
        for path in hidden:
            if path:
                self._remove(path, spared=self._from_this_layer)

    def add(self, entry: _LayerEntry) -> None:
        path, node = self._tree.locate(entry.path), entry.node
        if entry.hard_link:
            target = self._tree.locate(entry.hard_link)
            node = self._tree.nodes.get(target)
            if (node is None and target not in self._devices) or _is_folder(node):
                raise ArchiveError(f"the hard link {path!r} has no earlier file as its target")
        if not (_is_folder(node) and _is_folder(self._tree.nodes.get(path))):
            self._remove(path, spared=set())
        if node is None:
            self._devices.add(path)
            return
        self._tree.nodes[path] = node
        while path not in self._from_this_layer:
            self._from_this_layer.add(path)
            parent = _parent(path)
            self._children[parent].add(path)
            if not _is_folder(self._tree.nodes.get(parent)):
                self._tree.nodes[parent] = Node(Kind.FOLDER, 0o755)
            path = parent

    def _remove(self, top: str, spared: set[str]) -> None:
        pending = [top]
        while pending:
            path = pending.pop()
            pending += self._children.get(path, ())
            if path not in spared and path in self._tree.nodes:
                del self._tree.nodes[path]
                self._children[_parent(path)].discard(path)
                self._from_this_layer.discard(path)


def _is_folder(node: Node | None) -> bool:
    return node is not None and node.kind is Kind.FOLDER
