"""The last rules of composer 2, applied once the packages and the user's files are in the tree.

They write /etc/hosts, the bundle of certificates and glibc's library cache, make `perf` usable, and
link common commands to busybox.
"""

import base64
import re
import struct
import textwrap
from collections.abc import Iterator
from fnmatch import fnmatchcase

from twinbench.core import files, tar
from twinbench.core.tar import Kind
from twinbench.image.rules import edits
from twinbench.image.rules.queries import find_program
from twinbench.image.tree import Node, Tree, from_bytes
from twinbench.model.lock import Lock

_HOSTS = "etc/hosts"
# As in Ubuntu, localhost is not ::1 too: some clients try only one address of a name.
_HOST_LINES = {
    "localhost": "127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n",
    "twinbench": "127.0.1.1\ttwinbench\n",  # the guest's own name
}
_CERTIFICATE_BUNDLE = "etc/ssl/certs/ca-certificates.crt"
_CERTIFICATES = "usr/share/ca-certificates"
_CHOSEN_CERTIFICATES = "etc/ca-certificates.conf"
_EVERYDAY_COMMANDS = """
    awk basename bc bunzip2 bzcat bzip2 cat chgrp chmod chown clear cmp cp cpio cut date dd df diff
    dirname du echo egrep env expr false fgrep find free grep gunzip gzip head hexdump hostname id
    ip kill killall less ln ls md5sum mkdir mkfifo mktemp mv nc netstat nproc od patch pgrep pidof
    ping pkill printf ps pwd readlink realpath rm rmdir sed seq sha1sum sha256sum sleep sort stat
    strings sync sysctl tail tar taskset tee test time timeout top touch tr true uname uniq unxz
    unzip uptime vi watch wc wget which whoami xargs xxd xz xzcat yes zcat
"""

_LIBRARY_CACHE = "etc/ld.so.cache"
_LD_SO_CONF = "etc/ld.so.conf"
_LIBRARY = re.compile(r"(lib|ld-)[^/]*\.so[^/]*")
_HEADER = struct.Struct("<20sIIB19x")
_ENTRY = struct.Struct("<iII12x")
_LITTLE_ENDIAN = 2
# glibc's flags for a library, by the machine in its ELF header: x86-64 and 64-bit Arm.
_FLAGS = {0x3E: 0x0303, 0xB7: 0x0A03}
_ELF_HEADER = struct.Struct("<6s10xHH12xQ16xH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SHARED_OBJECT, _LOADED, _DYNAMIC, _STRINGS, _SONAME = 3, 1, 2, 5, 14


def finish(tree: Tree, lock: Lock) -> None:
    """Applies every finishing rule, except to the files that the manifest itself supplies."""
    supplied = {tree.locate(file.image_path.lstrip("/")) for file in lock.files if file.own}
    if _HOSTS not in supplied:
        _name_the_hosts(tree)
    if _CERTIFICATE_BUNDLE not in supplied:
        _bundle_certificates(tree, lock, supplied)
    if _LIBRARY_CACHE not in supplied and (lock.packages or any(".so" in p for p in supplied)):
        _write_library_cache(tree)
    if tree.locate("usr/bin/perf") not in supplied:
        _unwrap_perf(tree)
    _link_everyday_commands(tree)
    edits.add(tree, "/etc/mtab", edits.symlink("../proc/self/mounts"))


def _name_the_hosts(tree: Tree) -> None:
    lines = edits.lines_of(tree, _HOSTS)
    named = {word for line in lines for word in re.split(r"[ \t\r]", line.partition("#")[0])}
    if missing := [text for name, text in _HOST_LINES.items() if name not in named]:
        edits.write(tree, _HOSTS, "".join([*(f"{line}\n" for line in lines), *missing]))


def _bundle_certificates(tree: Tree, lock: Lock, supplied: set[str]) -> None:
    """Writes the bundle as update-ca-certificates does, but not the links named after hashes."""
    own = _certificates(tree, "usr/local/share/ca-certificates")
    bundle = edits.text_of(tree, _CERTIFICATE_BUNDLE)
    if any(package.name == "ca-certificates" for package in lock.packages):
        shipped = {
            p.partition("/ca-certificates/")[2]: p for p in _certificates(tree, _CERTIFICATES)
        }
        chosen = edits.lines_of(tree, _CHOSEN_CERTIFICATES)
        if not chosen:
            edits.write(tree, _CHOSEN_CERTIFICATES, "".join(f"{name}\n" for name in shipped))
        paths = [path for name, path in shipped.items() if f"!{name}" not in chosen] + own
        bundle = "" if shipped else bundle
    else:
        paths = [path for path in own if path in supplied]
    if paths:
        texts = [bundle, *(_as_pem(tree, path) for path in paths)]
        edits.write(
            tree, _CERTIFICATE_BUNDLE, "".join(text.rstrip("\n") + "\n" for text in texts if text)
        )


def _as_pem(tree: Tree, path: str) -> str:
    """Returns a certificate as PEM with LF line ends. Windows may export it as DER or with CR
    LF.
    """
    content = tree.read(path)
    if not content.startswith(b"\x30\x82"):
        return files.decode_text(content, f"/{path}").replace("\r\n", "\n")
    lines = textwrap.wrap(base64.b64encode(content).decode(), 64)
    return "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----"])


def _certificates(tree: Tree, folder: str) -> list[str]:
    return [path for path in edits.below(tree, folder) if path.endswith(".crt")]


def _unwrap_perf(tree: Tree) -> None:
    """Replaces Ubuntu's /usr/bin/perf script with the newest real program.

    The script refuses to run on any kernel but Ubuntu's own.
    """
    wrapper = tree.get("usr/bin/perf")
    if wrapper and wrapper.part(0, 2) != b"#!":
        return
    paths = [path for path in tree.nodes if path.endswith("/perf")]
    paths = [path for path in paths if re.fullmatch(r"usr/lib/linux-[^/]*tools[^/]*/.*", path)]
    paths.sort(key=lambda path: ([int(part) for part in re.findall(r"[0-9]{1,9}", path)], path))
    programs = [node for node in map(tree.get, paths) if node and node.kind is Kind.FILE]
    if programs:
        tree.overlay({"usr/bin/perf": programs[-1]})


def _link_everyday_commands(tree: Tree) -> None:
    """Links each common command that no package supplies to busybox, if busybox has it."""
    for listing in edits.below(tree, "etc/busybox-paths.d"):  # Alpine's lists of such links
        if program := find_program(tree, listing.rpartition("/")[2]):
            for path in edits.lines_of(tree, listing):
                edits.add(tree, f"/{path.lstrip('/')}", edits.symlink(program))
    path = find_program(tree, "busybox")
    if not (busybox := edits.find(tree, path)):
        return
    # Busybox holds its commands' names in one sorted table, each ended by a zero byte.
    table = re.search(rb"\0awk\0(?:[\w.[-]+\0)+", busybox.part(0, 8 << 20))
    offered = table[0].decode().split("\0") if table else []
    for name in _EVERYDAY_COMMANDS.split():
        if name in offered and not find_program(tree, name):
            edits.add(tree, f"/usr/bin/{name}", edits.symlink(path))


def _write_library_cache(tree: Tree) -> None:
    """Writes /etc/ld.so.cache as ldconfig does, and adds missing links named after sonames.

    Without the cache, glibc finds no library in the folders that ld.so.conf adds. Each program
    would also search more folders at its start than on a real system.
    """
    if not tree.get(_LD_SO_CONF):
        return
    by_folder: dict[str, list[str]] = {}
    for folder, _, name in (path.rpartition("/") for path in tree.nodes if ".so" in path):
        if _LIBRARY.fullmatch(name):
            by_folder.setdefault(folder, []).append(name)
    found: dict[tuple[str, int], str] = {}
    for folder in _library_folders(tree):
        names = by_folder.pop(tree.resolve(folder), [])
        for name in sorted(names, key=_library_sort_key, reverse=True):
            node = edits.find(tree, f"{folder}/{name}")
            if node and node.kind is Kind.FILE and (library := _library_flags_and_soname(node)):
                flags, soname = library[0], library[1] or name
                edits.add(tree, f"{folder}/{soname}", edits.symlink(name))
                for key in (soname, name) if name.endswith(".so") else (soname,):
                    found.setdefault((key, flags), f"{folder}/{key}")
    tree.overlay({_LIBRARY_CACHE: from_bytes(_encode_library_cache(found))})


def _library_folders(tree: Tree) -> Iterator[str]:
    for line in edits.lines_of(tree, _LD_SO_CONF):
        lines = [line]
        if included := re.fullmatch(r"include[ \t]+(\S+)\s*", line, re.ASCII):
            pattern = included[1][1:] if included[1].startswith("/") else f"etc/{included[1]}"
            nearby = edits.below(tree, pattern.rpartition("/")[0])
            paths = [path for path in nearby if fnmatchcase(path, pattern)]
            lines = [inner for path in paths for inner in edits.lines_of(tree, path)]
        folders = (text.partition("#")[0].strip(" \t\r").rstrip("/") for text in lines)
        yield from (folder for folder in folders if edits.place(tree, folder))
    yield from ("/lib", "/usr/lib", "/lib64", "/usr/lib64")


def _library_sort_key(name: str) -> list[tuple[int, int]]:
    """Returns a key for glibc's order, in which digits compare as a number and after other
    bytes.
    """
    parts = re.findall(rb"[0-9]{1,18}|.", tar.encode(name), re.DOTALL)
    return [(1, int(part)) if part.isdigit() else (0, part[0]) for part in parts]


def _library_flags_and_soname(node: Node) -> tuple[int, str] | None:
    """Reads a shared library's ELF headers. Returns None for other files, such as linker
    scripts.
    """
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


def _encode_library_cache(found: dict[tuple[str, int], str]) -> bytes:
    start = _HEADER.size + len(found) * _ENTRY.size
    entries, strings = bytearray(), bytearray()
    for name, flags in sorted(
        found, key=lambda key: (_library_sort_key(key[0]), key), reverse=True
    ):
        path = tar.encode(found[name, flags])
        at = start + len(strings)
        entries += _ENTRY.pack(flags, at + len(path) - len(tar.encode(name)), at)
        strings += path + b"\0"
    header = _HEADER.pack(b"glibc-ld.so.cache1.1", len(found), len(strings), _LITTLE_ENDIAN)
    return header + entries + strings
