"""Reading .apk packages, and installing them into the tree with a database that apk accepts.

An .apk is three gzip members: a signature, the control files and the data. The index gives the hash
of the control member, which in turn gives the hash of the data.

`base_repositories` reads the repositories that an imported base has configured.
"""

import base64
import contextlib
import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, TwinbenchError, naming_archive
from twinbench.core.privacy import hide_passwords, printable
from twinbench.core.tar import Kind
from twinbench.image.rules.setup import NewPackage, Script, set_up
from twinbench.image.tree import Node, Spool, Tree, from_bytes
from twinbench.model.lock import Lock
from twinbench.sources.alpine import index
from twinbench.sources.alpine.index import AlpinePackage
from twinbench.sources.distro import Unpacked
from twinbench.store.workspace import Workspace

_SCRIPT_KINDS = (
    "pre-install",
    "post-install",
    "pre-deinstall",
    "post-deinstall",
    "pre-upgrade",
    "post-upgrade",
    "trigger",
)

INSTALLED = "lib/apk/db/installed"
WORLD = "etc/apk/world"
_TRIGGERS = "lib/apk/db/triggers"
_SCRIPTS_ARCHIVE = "lib/apk/db/scripts.tar"
# The one-letter fields that the database copies from the index, in the order that they are written.
_FROM_INDEX = "CPVASITULomtckDpi"

_ON_A_MIRROR = re.compile(
    r"(?P<mirror>https?://\S+)/(?P<branch>v\d+\.\d+|edge|latest-stable)/"
    r"(?P<name>main|community|testing)/?"
)


class _ApkDetails(NamedTuple):
    """What `install` needs to know about a package besides its entries."""

    record: AlpinePackage
    info: dict[str, str]  # .PKGINFO, with a repeated key's values joined by spaces
    checksums: dict[Node, str]  # SHA-1, where the package states it
    owners: dict[Node, tuple[str, str]]  # by name, where they are not root


def verify(path: Path, record: AlpinePackage) -> None:
    """Checks a download against the index, before it is stored."""
    limit = compression.expansion_limit(path.stat().st_size)
    hint = "It was not stored. Try again later, or use --mirror alpine=URL."
    with naming_archive(f"{record.name}-{record.version}.apk", hint), path.open("rb") as file:
        for _ in compression.capped(_checked_data(file, _checked_control(file, record)[1]), limit):
            pass


def unpack(path: Path, record: AlpinePackage, spool: Spool) -> Unpacked:
    """Checks a package against its record from the index, and reads its entries."""
    entries = {}
    with path.open("rb") as file:
        control, info = _checked_control(file, record)
        details = _ApkDetails(record, info, {}, {})
        for name, node, member in spool.members(_checked_data(file, info), path.stat().st_size):
            if name.startswith("."):
                continue
            entries[name] = node
            if member.kind is not Kind.HARD_LINK:
                if stated := member.pax.get("APK-TOOLS.checksum.SHA1"):
                    details.checksums[node] = stated
                if (member.user, member.group) != ("root", "root"):
                    details.owners[node] = member.user, member.group
    skipped = [name for name in _SCRIPT_KINDS if f".{name}" in control and "deinstall" not in name]
    return Unpacked(entries, control, tuple(skipped), details)


def install(tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
    """Adds the packages to the tree, removes those that they replace, and rewrites apk's
    database.
    """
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
        lambda path, one, other: _choose_owner(headers[one], headers[other]),
    )
    if lock.composer >= 2:
        set_up(
            tree, {name: _as_new_package(headers[name], item) for name, item in packages.items()}
        )
    users, groups = _ids(tree, "etc/passwd"), _ids(tree, "etc/group")
    for item in packages.values():
        for node, (user, group) in item.details.owners.items():
            node.uid, node.gid = users.get(user, node.uid), groups.get(group, node.gid)

    blocks = {name: _without_lost_files(record, tree) for name, record in kept.items()}
    blocks |= {name: _database_entry(headers[name], item, tree) for name, item in packages.items()}
    world = world_with(text(tree, WORLD).split(), lock.manifest.packages)
    written = {
        INSTALLED: "".join(f"{blocks[name]}\n\n" for name in sorted(blocks)),
        WORLD: "".join(f"{entry}\n" for entry in world),
        _TRIGGERS: _triggers_text(tree, dropped, packages),
    }
    nodes = {path: from_bytes(tar.encode(content)) for path, content in written.items()}
    # apk prefers the plain archive, whose bytes do not depend on the host's zlib.
    nodes[_SCRIPTS_ARCHIVE] = from_bytes(_scripts_archive(tree, dropped, packages))
    tree.remove([f"{_SCRIPTS_ARCHIVE}.gz"])
    tree.overlay(nodes)


def world_with(world: Sequence[str], requests: Sequence[str]) -> list[str]:
    """Returns apk's world, the list of requested packages, with `requests` added.

    A request replaces any earlier entry for the same name.
    """
    named = {index.dependency(request).name for request in requests}
    kept = [entry for entry in world if index.dependency(entry).name not in named]
    return sorted([*kept, *requests], key=lambda entry: (index.dependency(entry).name, entry))


def base_repositories(
    tree: Tree, chosen: Sequence[str], arch: str, workspace: Workspace
) -> list[str]:
    """Returns the folders, on a mirror, of the repositories that an imported base names.

    This also makes the workspace use the base's mirror, unless the user chose one. If `chosen` is
    not empty, it replaces the base's repositories, but not its branch.
    """
    own = []
    for line in text(tree, "etc/apk/repositories").splitlines():
        line = line.partition("#")[0].strip()
        if found := _ON_A_MIRROR.fullmatch(line):
            own.append(found)
        elif line:
            shown = printable(hide_passwords(line))
            workspace.reporter.note(f"The base's repository {shown} is not read.")
    if own:
        workspace.mirrors.prefer("alpine", own[0]["mirror"])
        if not chosen:
            return list(dict.fromkeys(f"{item['branch']}/{item['name']}/{arch}" for item in own))
    branch = own[0]["branch"] if own else _branch(tree)
    return [f"{branch}/{name}/{arch}" for name in chosen or ("main", "community")]


def read_control(file: IO[bytes]) -> tuple[str, dict[str, bytes], dict[str, str]]:
    """Returns a package's identity, its control files and the fields of its .PKGINFO.

    It leaves `file` at the start of the data member.
    """
    for _ in range(2):  # the signature may be absent
        digest = hashlib.sha1()
        chunks = compression.gzip_member(file, digest.update)
        archive = b"".join(compression.capped(chunks, limits.CONTROL_BYTES))
        control = {member.name: content for member, content in tar.read_members(archive)}
        if ".PKGINFO" in control:
            info: dict[str, str] = {}
            for line in control[".PKGINFO"].decode(errors="replace").split("\n"):
                key, found, value = line.partition(" = ")
                if found and not key.startswith("#"):
                    info[key] = f"{info.get(key, '')} {value}".strip()
            return _checksum(digest.digest()), control, info
    raise ArchiveError("it has no .PKGINFO")


def text(tree: Tree, path: str) -> str:
    return tree.read(path).decode("utf-8", "surrogateescape")


def _checksum(sha1: bytes) -> str:
    return "Q1" + base64.b64encode(sha1).decode()


def _checked_control(
    file: IO[bytes], record: AlpinePackage
) -> tuple[dict[str, bytes], dict[str, str]]:
    identity, control, info = read_control(file)
    if identity != record.identity:
        raise ArchiveError(f"its identity is {identity}, but the index says {record.identity}")
    return control, info


def _checked_data(file: IO[bytes], info: dict[str, str]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    yield from compression.gzip_member(file, digest.update)
    if digest.hexdigest() != info.get("datahash"):
        raise ArchiveError("its files do not match the data hash that it states")
    if file.read(1):
        raise ArchiveError("something follows its data member")


def _as_new_package(header: AlpinePackage, item: Unpacked) -> NewPackage:
    scripts = [
        Script(item.control[kind], [header.version], {})
        for kind in (".pre-install", ".post-install")
        if kind in item.control
    ]
    needs, provides = (re.findall(r"(?:^| )([^ !<>=~]+)", header.fields.get(k, "")) for k in "Dp")
    return NewPackage(list(item.entries), scripts, needs, provides)


def _lines(record: AlpinePackage) -> Iterator[tuple[str, str]]:
    """Yields each line of an installed record, with the path that it describes, if any."""
    folder = path = ""
    for line in record.text.split("\n"):
        if line.startswith("F:"):
            folder = path = line[2:]
        elif line.startswith("R:"):
            path = f"{folder}/{line[2:]}".lstrip("/")
        yield line, path


def _paths(record: AlpinePackage) -> Iterator[tuple[str, str]]:
    return ((path, line[0]) for line, path in _lines(record) if line.startswith(("F:", "R:")))


def _without_lost_files(record: AlpinePackage, tree: Tree) -> str:
    """Returns an installed record without the files that another package has taken over."""
    return "\n".join(
        line
        for line, path in _lines(record)
        if not line.startswith(("R:", "a:", "Z:"))
        or tree.owners.get(tree.locate(path)) == record.name
    )


def _header(details: _ApkDetails) -> AlpinePackage:
    fields = {key: details.record.fields.get(key, "") for key in _FROM_INDEX}
    fields |= {
        "r": details.info.get("replaces", ""),
        "q": details.info.get("replaces_priority", ""),
    }
    fields = {key: value for key, value in fields.items() if value or key in "TUL"}
    return AlpinePackage("\n".join(f"{key}:{value}" for key, value in fields.items()), fields)


def _choose_owner(one: AlpinePackage, other: AlpinePackage) -> str | None:
    """Returns which of two packages keeps a path that both have, or None for a conflict."""

    def claim(record: AlpinePackage, rival: AlpinePackage) -> int:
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


def _database_entry(header: AlpinePackage, item: Unpacked, tree: Tree) -> str:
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
                lines.append(f"Z:{_checksum(_sha1(node, item.details))}")
    listing = (line for folder, lines in folders.items() for line in (f"F:{folder}", *lines))
    return "\n".join([header.text, *listing])


def _sha1(node: Node, details: _ApkDetails) -> bytes:
    with contextlib.suppress(KeyError, ValueError):
        return bytes.fromhex(details.checksums[node])
    if node.kind is Kind.SYMLINK:
        return hashlib.sha1(tar.encode(node.link)).digest()
    return bytes.fromhex(node.digest("sha1"))


def _triggers_text(tree: Tree, dropped: list[AlpinePackage], packages: dict[str, Unpacked]) -> str:
    gone = tuple(record.identity for record in dropped)
    lines = [line for line in text(tree, _TRIGGERS).splitlines() if not line.startswith(gone)]
    for name in sorted(packages):
        details: _ApkDetails = packages[name].details
        if watched := details.info.get("triggers"):
            lines.append(f"{details.record.identity} {watched}")
    return "".join(f"{line}\n" for line in lines)


def _scripts_archive(
    tree: Tree, dropped: list[AlpinePackage], packages: dict[str, Unpacked]
) -> bytes:
    archive = tree.read(_SCRIPTS_ARCHIVE)
    if not archive:
        packed = tree.read(f"{_SCRIPTS_ARCHIVE}.gz")
        chunks = compression.gzip_members(io.BytesIO(packed), len(packed))
        archive = b"".join(compression.capped(chunks, limits.CONTROL_BYTES))
    gone = tuple(f"{record.name}-{record.version}." for record in dropped)
    scripts = {m.name: data for m, data in tar.read_members(archive) if not m.name.startswith(gone)}
    for item in packages.values():
        record: AlpinePackage = item.details.record
        for kind in _SCRIPT_KINDS:
            if f".{kind}" in item.control:
                identity = base64.b64decode(record.identity[2:]).hex()
                name = f"{record.name}-{record.version}.X1{identity}.{kind}"
                scripts[name] = item.control[f".{kind}"]
    return (
        b"".join(tar.file_entry(name, scripts[name], 0o755) for name in sorted(scripts)) + tar.END
    )


def _branch(tree: Tree) -> str:
    stated = text(tree, "etc/alpine-release") + text(tree, "etc/os-release")
    found = re.search(r"""(?m)^(?:VERSION_ID=["']?)?(\d+\.\d+)[\d.]*(_alpha)?""", stated)
    if not found:
        raise TwinbenchError(
            "the base names its release neither in /etc/alpine-release nor in its repositories",
            "Install the packages when you make the base, and remove `packages`.",
        )
    return "edge" if found[2] else f"v{found[1]}"
