"""/etc/ld.so.cache, as ldconfig writes it.

Without it, glibc finds no library in the folders that ld.so.conf adds, and each start of a program
searches more folders than it would on a real system.
"""

import re
import struct
from collections.abc import Iterator
from fnmatch import fnmatchcase

from twinbench.core import tar
from twinbench.core.tar import Kind
from twinbench.image.entries import Node, from_bytes
from twinbench.image.rules import edits
from twinbench.image.tree import Tree

PATH = "etc/ld.so.cache"
_CONFIGURATION = "etc/ld.so.conf"
_LIBRARY = re.compile(r"(lib|ld-)[^/]*\.so[^/]*")
_HEADER = struct.Struct("<20sIIB19x")
_ENTRY = struct.Struct("<iII12x")
_LITTLE_ENDIAN = 2
# glibc's flags for a library, by the machine in its ELF header: x86-64 and 64-bit Arm.
_FLAGS = {0x3E: 0x0303, 0xB7: 0x0A03}
_ELF_HEADER = struct.Struct("<6s10xHH12xQ16xH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SHARED_OBJECT, _LOADED, _DYNAMIC, _STRINGS, _SONAME = 3, 1, 2, 5, 14


def write(tree: Tree) -> None:
    """Also makes the link that is named after a library's soname, where that is missing."""
    if not tree.get(_CONFIGURATION):
        return
    by_folder: dict[str, list[str]] = {}
    for folder, _, name in (path.rpartition("/") for path in tree.nodes if ".so" in path):
        if _LIBRARY.fullmatch(name):
            by_folder.setdefault(folder, []).append(name)
    found: dict[tuple[str, int], str] = {}
    for folder in _folders(tree):
        names = by_folder.pop(tree.resolve(folder), [])
        for name in sorted(names, key=_order, reverse=True):
            node = edits.find(tree, f"{folder}/{name}")
            if node and node.kind is Kind.FILE and (library := _describe(node)):
                flags, soname = library[0], library[1] or name
                edits.add(tree, f"{folder}/{soname}", edits.symlink(name))
                for key in (soname, name) if name.endswith(".so") else (soname,):
                    found.setdefault((key, flags), f"{folder}/{key}")
    tree.overlay({PATH: from_bytes(_packed(found))})


def _folders(tree: Tree) -> Iterator[str]:
    for line in edits.lines_of(tree, _CONFIGURATION):
        lines = [line]
        if included := re.fullmatch(r"include[ \t]+(\S+)\s*", line, re.ASCII):
            pattern = included[1][1:] if included[1].startswith("/") else f"etc/{included[1]}"
            nearby = edits.below(tree, pattern.rpartition("/")[0])
            paths = [path for path in nearby if fnmatchcase(path, pattern)]
            lines = [inner for path in paths for inner in edits.lines_of(tree, path)]
        folders = (text.partition("#")[0].strip(" \t\r").rstrip("/") for text in lines)
        yield from (folder for folder in folders if edits.place(tree, folder))
    yield from ("/lib", "/usr/lib", "/lib64", "/usr/lib64")


def _order(name: str) -> list[tuple[int, int]]:
    """glibc's: digits compare as a number, and come after every other character."""
    parts = re.findall(rb"[0-9]{1,18}|.", tar.encode(name), re.DOTALL)
    return [(1, int(part)) if part.isdigit() else (0, part[0]) for part in parts]


def _describe(node: Node) -> tuple[int, str] | None:
    """A shared library's flags and soname. Any other file, such as a linker script, has none."""
    try:
        magic, kind, machine, table, count = _ELF_HEADER.unpack(node.part(0, _ELF_HEADER.size))
        if magic != b"\x7fELF\x02\x01" or kind != _SHARED_OBJECT or machine not in _FLAGS:
            return None
        segments = list(_SEGMENT.iter_unpack(node.part(table, count * _SEGMENT.size)))
        tags: dict[int, int] = {}
        for role, offset, _, size in segments:
            if role == _DYNAMIC:
                tags = dict(struct.iter_unpack("<qQ", node.part(offset, min(size, 65536))))
    except struct.error:
        return None
    soname = ""
    for role, offset, address, size in segments:
        if role == _LOADED and _SONAME in tags and 0 <= tags.get(_STRINGS, -1) - address < size:
            start = offset + tags[_STRINGS] - address + tags[_SONAME]
            soname = node.part(start, 255).partition(b"\0")[0].decode("latin-1")
    return _FLAGS[machine], soname if re.fullmatch(r"\w[\w.+-]*", soname, re.ASCII) else ""


def _packed(found: dict[tuple[str, int], str]) -> bytes:
    start = _HEADER.size + len(found) * _ENTRY.size
    entries, strings = bytearray(), bytearray()
    for name, flags in sorted(found, key=lambda key: (_order(key[0]), key), reverse=True):
        path = tar.encode(found[name, flags])
        at = start + len(strings)
        entries += _ENTRY.pack(flags, at + len(path) - len(tar.encode(name)), at)
        strings += path + b"\0"
    header = _HEADER.pack(b"glibc-ld.so.cache1.1", len(found), len(strings), _LITTLE_ENDIAN)
    return header + entries + strings
