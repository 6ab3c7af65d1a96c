"""Installing packages into the tree, and writing apk's database so that apk accepts them."""

import base64
import contextlib
import hashlib
import io
import re
from collections.abc import Iterator, Sequence

from twinbench.core import compression, limits, tar
from twinbench.core.tar import Kind
from twinbench.image.entries import Node, from_bytes
from twinbench.image.rules.setup import NewPackage, Script, set_up
from twinbench.image.tree import Tree
from twinbench.model.lock import Lock
from twinbench.sources.alpine import index, package
from twinbench.sources.alpine.index import Record
from twinbench.sources.alpine.package import Details
from twinbench.sources.distro import Unpacked

INSTALLED = "lib/apk/db/installed"
WORLD = "etc/apk/world"
_TRIGGERS = "lib/apk/db/triggers"
_SCRIPTS = "lib/apk/db/scripts.tar"
_FROM_INDEX = "CPVASITULomtckDpi"


def text(tree: Tree, path: str) -> str:
    return tree.read(path).decode("utf-8", "surrogateescape")


def world_with(world: Sequence[str], requests: Sequence[str]) -> list[str]:
    """A request replaces what the world said of that name."""
    named = {index.dependency(request).name for request in requests}
    kept = [entry for entry in world if index.dependency(entry).name not in named]
    return sorted([*kept, *requests], key=lambda entry: (index.dependency(entry).name, entry))


def install(tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
    base = index.parse(text(tree, INSTALLED), installed=True)
    kept = {r.name: r for r in base if r.name not in packages and r.name not in lock.removed}
    dropped = [record for record in base if record.name not in kept]
    still_owned = {path for record in kept.values() for path, _ in _paths(record)}
    tree.remove({path for record in dropped for path, _ in _paths(record)} - still_owned)
    for record in kept.values():
        tree.owners |= {
            tree.locate(path): record.name for path, key in _paths(record) if key == "R"
        }

    headers = kept | {name: _header(item.details) for name, item in packages.items()}
    tree.install(
        {name: item.entries for name, item in packages.items()},
        lambda path, one, other: _referee(headers[one], headers[other]),
    )
    if lock.composer >= 2:
        set_up(tree, {name: _described(headers[name], item) for name, item in packages.items()})
    users, groups = _ids(tree, "etc/passwd"), _ids(tree, "etc/group")
    for item in packages.values():
        for node, (user, group) in item.details.owners.items():
            node.uid, node.gid = users.get(user, node.uid), groups.get(group, node.gid)

    blocks = {name: _without_lost_files(record, tree) for name, record in kept.items()}
    blocks |= {name: _block(headers[name], item, tree) for name, item in packages.items()}
    world = world_with(text(tree, WORLD).split(), lock.manifest.packages)
    written = {
        INSTALLED: "".join(f"{blocks[name]}\n\n" for name in sorted(blocks)),
        WORLD: "".join(f"{entry}\n" for entry in world),
        _TRIGGERS: _triggers(tree, dropped, packages),
    }
    nodes = {path: from_bytes(tar.encode(content)) for path, content in written.items()}
    # apk prefers the plain archive, whose bytes do not depend on the host's zlib.
    nodes[_SCRIPTS] = from_bytes(_scripts(tree, dropped, packages))
    tree.remove([f"{_SCRIPTS}.gz"])
    tree.overlay(nodes)


def _described(header: Record, item: Unpacked) -> NewPackage:
    scripts = [
        Script(item.control[kind], [header.version], {})
        for kind in (".pre-install", ".post-install")
        if kind in item.control
    ]
    needs, provides = (re.findall(r"(?:^| )([^ !<>=~]+)", header.fields.get(k, "")) for k in "Dp")
    return NewPackage(list(item.entries), scripts, needs, provides)


def _lines(record: Record) -> Iterator[tuple[str, str]]:
    """Each line of an installed record, with the path that it speaks of, if any."""
    folder = path = ""
    for line in record.text.split("\n"):
        if line.startswith("F:"):
            folder = path = line[2:]
        elif line.startswith("R:"):
            path = f"{folder}/{line[2:]}".lstrip("/")
        yield line, path


def _paths(record: Record) -> Iterator[tuple[str, str]]:
    return ((path, line[0]) for line, path in _lines(record) if line.startswith(("F:", "R:")))


def _without_lost_files(record: Record, tree: Tree) -> str:
    return "\n".join(
        line
        for line, path in _lines(record)
        if not line.startswith(("R:", "a:", "Z:"))
        or tree.owners.get(tree.locate(path)) == record.name
    )


def _header(details: Details) -> Record:
    fields = {key: details.record.fields.get(key, "") for key in _FROM_INDEX}
    fields |= {
        "r": details.info.get("replaces", ""),
        "q": details.info.get("replaces_priority", ""),
    }
    fields = {key: value for key, value in fields.items() if value or key in "TUL"}
    return Record("\n".join(f"{key}:{value}" for key, value in fields.items()), fields)


def _referee(one: Record, other: Record) -> str | None:
    def claim(record: Record, rival: Record) -> int:
        replaced = index.dependencies(record.fields.get("r", ""))
        named = any(item.name == rival.name and item.matches(rival) for item in replaced)
        return record.number("q") if named else -1

    claims = {one.name: claim(one, other), other.name: claim(other, one)}
    if max(claims.values()) < 0 and one.fields.get("o", one.name) != other.fields.get("o"):
        return None
    return other.name if claims[other.name] >= claims[one.name] else one.name


def _ids(tree: Tree, path: str) -> dict[str, int]:
    rows = (line.split(":") for line in text(tree, path).splitlines())
    return {
        row[0]: int(row[2]) for row in rows if row[2:] and row[2].isdecimal() and len(row[2]) < 7
    }


def _block(header: Record, item: Unpacked, tree: Tree) -> str:
    folders: dict[str, list[str]] = {}
    for path, node in sorted(item.entries.items()):
        access = f"{node.uid}:{node.gid}:{node.mode:o}"
        if node.kind is Kind.FOLDER:
            folders[path] = [f"M:{access}"] if access != "0:0:755" else []
        elif tree.owners.get(tree.locate(path)) == header.name:
            folder, _, name = path.rpartition("/")
            lines = folders.setdefault(folder, [])
            lines += [f"R:{name}", *([f"a:{access}"] if access != "0:0:644" else [])]
            if node.kind is not Kind.FIFO:
                lines.append(f"Z:{package.checksum(_sha1(node, item.details))}")
    listing = (line for folder, lines in folders.items() for line in (f"F:{folder}", *lines))
    return "\n".join([header.text, *listing])


def _sha1(node: Node, details: Details) -> bytes:
    with contextlib.suppress(KeyError, ValueError):
        return bytes.fromhex(details.checksums[node])
    if node.kind is Kind.SYMLINK:
        return hashlib.sha1(tar.encode(node.link)).digest()
    return bytes.fromhex(node.digest("sha1"))


def _triggers(tree: Tree, dropped: list[Record], packages: dict[str, Unpacked]) -> str:
    gone = tuple(record.identity for record in dropped)
    lines = [line for line in text(tree, _TRIGGERS).splitlines() if not line.startswith(gone)]
    for name in sorted(packages):
        details: Details = packages[name].details
        if watched := details.info.get("triggers"):
            lines.append(f"{details.record.identity} {watched}")
    return "".join(f"{line}\n" for line in lines)


def _scripts(tree: Tree, dropped: list[Record], packages: dict[str, Unpacked]) -> bytes:
    archive = tree.read(_SCRIPTS)
    if not archive:
        packed = tree.read(f"{_SCRIPTS}.gz")
        chunks = compression.gzip_members(io.BytesIO(packed), len(packed))
        archive = b"".join(compression.capped(chunks, limits.CONTROL_BYTES))
    gone = tuple(f"{record.name}-{record.version}." for record in dropped)
    scripts = {m.name: data for m, data in tar.read_members(archive) if not m.name.startswith(gone)}
    for item in packages.values():
        record: Record = item.details.record
        for kind in package.SCRIPTS:
            if f".{kind}" in item.control:
                identity = base64.b64decode(record.identity[2:]).hex()
                name = f"{record.name}-{record.version}.X1{identity}.{kind}"
                scripts[name] = item.control[f".{kind}"]
    return (
        b"".join(tar.file_entry(name, scripts[name], 0o755) for name in sorted(scripts)) + tar.END
    )
