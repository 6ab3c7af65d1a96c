"""Adding Debian's or Ubuntu's packages to the tree as dpkg would, but without running any script.

`install` is the entry point. Composer 2 also writes dpkg's database, so that dpkg and apt work in
the image, and makes the links and accounts that Debian's installer would. Composer 1 only unpacks
the files. Both decide an image's bytes, so neither may change.
"""

import re
from collections.abc import Container, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from twinbench.core import tar
from twinbench.core.tar import Kind
from twinbench.image.rules import alternatives, edits, options
from twinbench.image.rules.accounts import shadow_line
from twinbench.image.rules.queries import Queries
from twinbench.image.rules.setup import NewPackage, Script, set_up
from twinbench.image.scripts.reader import Call
from twinbench.image.tree import Entries, Node, Tree, from_bytes
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Lock
from twinbench.sources.distro import Unpacked

_STATUS = "var/lib/dpkg/status"
_INFO = "var/lib/dpkg/info"
_DIVERSIONS = "var/lib/dpkg/diversions"

_ALWAYS_MERGED = ("bin", "sbin", "lib")
_MERGED_IF_USED = ("lib32", "lib64", "libx32")
_STANDARD_LINKS = {name: f"usr/{name}" for name in (*_ALWAYS_MERGED, *_MERGED_IF_USED)}
_STANDARD_LINKS |= {"var/run": "/run", "var/lock": "/run/lock"}
_ONLY_ROOT = {"passwd": ["root:x:0:0:root:/root:/bin/sh"], "group": ["root:x:0:"]}
_SHADOW_GROUP = 42
# su, sudo and login include these files, which pam-auth-update would write.
_PAM = {
    "auth": "auth\trequired\tpam_unix.so nullok\n",
    "account": "account\trequired\tpam_unix.so\n",
    "password": "password\trequired\tpam_unix.so\n",
    "session": "session\trequired\tpam_unix.so\n",
    "session-noninteractive": "session\trequired\tpam_unix.so\n",
}

_COMPOSER_1_ACCOUNTS = {
    "etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
    "etc/group": b"root:x:0:\n",
}

BUSYBOXES = ("busybox", "busybox-static")  # they conflict, and either runs a suite
_FOR_THE_RUNNER = ("base-files", "dash", "coreutils")
# usr-is-merged keeps out usrmerge and its Perl. netbase has /etc/services and /etc/protocols.
_WHERE_OFFERED = ("usr-is-merged", "mawk", "netbase")


def install(tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
    """Adds the lock's packages to a tree that holds the base, by the rules of the lock's
    composer.
    """
    if lock.composer == 1:
        _install_as_composer_1(tree, packages)
    elif packages or lock.removed:
        _Installation(tree, ARCHES[lock.arch], dict(sorted(packages.items()))).run(lock)


def always_included(
    composer: int, busybox: str, offered: Container[str], essential: Iterable[str]
) -> list[str]:
    """Returns the packages that an image holds even if its manifest names none.

    `offered` names the index's packages, and `essential` those marked `Essential: yes`. The
    essential ones, such as grep and bash, are needed because any package may use them without a
    dependency.
    """
    if composer == 1:
        return [*_FOR_THE_RUNNER, busybox]
    extras = [name for name in _WHERE_OFFERED if name in offered]
    return list(dict.fromkeys([*_FOR_THE_RUNNER, busybox, *extras, *sorted(essential)]))


class _Installation:
    """Installs packages by the rules of composer 2."""

    def __init__(self, tree: Tree, arch: str, packages: dict[str, Unpacked]) -> None:
        self._tree = tree
        self._arch = arch
        self._packages = packages
        self._database = _Database(tree, arch)
        self._lost: dict[str, set[str]] = {}  # each package's paths that another one replaced
        self._controls = {
            name: _Stanza(item.control.get("control", b"").decode("utf-8", "surrogateescape"))
            for name, item in packages.items()
        }

    def run(self, lock: Lock) -> None:
        tree, database = self._tree, self._database
        if not lock.imported:
            _merge_usr(tree, (item.entries for item in self._packages.values()))
        new = {name: self._as_new_package(name) for name in self._packages}
        leaving = sorted(database.stanzas.keys() & {*self._packages, *lock.removed})
        kept = {name: database.paths(name) for name in database.stanzas if name not in leaving}
        edited = self._remove(leaving, kept)
        for name, package in new.items():
            for script in package.scripts:
                if b"dpkg-divert" in script.content:
                    script.follow(_DiversionListener(tree, self._arch, database, name))
        self._unpack(kept, edited)
        alternatives.drop_missing(tree)
        _add_standard_accounts(tree)
        set_up(tree, new, self._arch)
        _add_login_rules(tree)

    def _as_new_package(self, name: str) -> NewPackage:
        item, control = self._packages[name], self._controls[name]
        old = self._database.stanzas.get(name, _Stanza(""))
        version = old.field("Version") if old.field("Status").endswith(" installed") else ""
        arguments = {
            "preinst": ["upgrade", version] if version else ["install"],
            "postinst": ["configure", version],
        }
        variables = {
            "DPKG_MAINTSCRIPT_PACKAGE": name,
            "DPKG_MAINTSCRIPT_ARCH": control.field("Architecture"),
            "DEBIAN_FRONTEND": "noninteractive",
        }
        scripts = [
            Script(item.details[kind].read(), given, variables | {"DPKG_MAINTSCRIPT_NAME": kind})
            for kind, given in arguments.items()
            if kind in item.details
        ]
        needs = control.names("Pre-Depends", "Depends")
        return NewPackage(list(item.entries), scripts, needs, control.names("Provides"))

    def _place(self, name: str, path: str) -> str:
        return self._tree.locate(self._database.diverted(name, path))

    def _remove(self, leaving: list[str], kept: dict[str, list[str]]) -> set[str]:
        """Removes the base's packages that are replaced or dropped.

        As with dpkg, configuration files that were edited in the base stay. Their paths are
        returned.
        """
        tree, database = self._tree, self._database
        if not leaving:
            return set()
        listed = {name: database.paths(name) for name in leaving}
        edited = {
            self._place(name, path)
            for name in leaving
            for path, md5 in database.stanzas[name].configuration_hashes().items()
            if (node := tree.get(path)) and node.digest("md5") != md5
        }
        staying = {self._place(name, path) for name, paths in kept.items() for path in paths}
        # What a package lists as a folder may be a link here, such as /bin.
        folders = {path.rpartition("/")[0] for paths in listed.values() for path in paths}
        staying |= {path for path in map(tree.locate, folders) if self._is_link(path)}
        for item in self._packages.values():
            paths = [path for path, node in item.entries.items() if node.kind is Kind.FOLDER]
            staying |= set(map(tree.locate, paths))
        going = {self._place(name, path) for name, paths in listed.items() for path in paths}
        tree.remove(going - staying - edited - _STANDARD_LINKS.keys())
        for name in leaving:
            database.forget(name)
        return edited

    def _is_link(self, path: str) -> bool:
        return path in self._tree.nodes and self._tree.nodes[path].kind is Kind.SYMLINK

    def _unpack(self, kept: dict[str, list[str]], edited: set[str]) -> None:
        tree, database = self._tree, self._database
        for name, paths in kept.items():
            places = (self._place(name, path) for path in paths)
            tree.owners |= {
                place: name
                for place in places
                if (node := tree.nodes.get(place)) and node.kind is not Kind.FOLDER
            }
        for name, item in self._packages.items():
            database.add(name, self._controls[name], item.details, item.entries)
        tree.install(
            {name: self._entries(name, edited) for name in self._packages}, self._choose_owner
        )
        for name, paths in kept.items():
            if (still_held := self._held(name, paths)) != paths:
                database.set_paths(name, still_held)
        for name, item in self._packages.items():
            database.set_paths(name, self._held(name, list(item.entries)))
        database.save()

    def _entries(self, name: str, edited: set[str]) -> Entries:
        entries = self._packages[name].entries
        if not edited and entries.keys().isdisjoint(self._database.diversions):
            return entries
        return {
            path if node.kind is Kind.FOLDER else self._database.diverted(name, path): node
            for path, node in entries.items()
            if self._place(name, path) not in edited
        }

    def _held(self, name: str, paths: list[str]) -> list[str]:
        """Returns a package's `paths`, without those that another package has taken over."""
        lost = self._lost.get(name)
        return [path for path in paths if not lost or self._place(name, path) not in lost]

    def _choose_owner(self, path: str, one: str, other: str) -> str | None:
        """Returns which of two packages keeps a path that both have, or None for a conflict."""
        stanzas = self._database.stanzas
        for name, rival in ((other, one), (one, other)):
            if rival in stanzas[name].names("Replaces"):
                self._lost.setdefault(rival, set()).add(path)
                return name
        if one.partition(":")[0] == other:  # two architectures of a library share its documents
            return other
        diverting = (
            name
            for name in (other, one)
            if name in self._packages
            and b"dpkg-divert" in self._packages[name].control.get("preinst", b"")
        )
        return next(diverting, None)


class _Stanza(NamedTuple):
    """One package's entry in dpkg's status file.

    This shares no parser with the resolver, so that a change there cannot change an image.
    """

    text: str

    def field(self, name: str) -> str:
        found = re.search(rf"(?m)^{name}:(.*(?:\n[ \t].*)*)", self.text)
        return found[1].strip(" \t\r\n") if found else ""

    def names(self, *fields: str) -> list[str]:
        """Returns every package named in fields such as Depends, including all alternatives."""
        relations = ",".join(map(self.field, fields))
        return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", relations, re.ASCII)

    def configuration_hashes(self) -> dict[str, str]:
        """Maps each configuration file to the MD5 that it had when its package was installed."""
        return dict(re.findall(r"(?m)^ ?/(.+) ([0-9a-f]{32})\b", self.field("Conffiles")))


class _Database:
    """dpkg's database in the tree.

    A package of the image's own architecture is keyed by its name, and any other by `name:arch`.
    """

    def __init__(self, tree: Tree, arch: str) -> None:
        self._tree = tree
        self.stanzas: dict[str, _Stanza] = {}
        for text in edits.text_of(tree, _STATUS).split("\n\n"):
            stanza = _Stanza(text.strip("\n"))
            name, own_arch = stanza.field("Package"), stanza.field("Architecture")
            if name:
                is_native = own_arch in (arch, "all", "")
                self.stanzas[name if is_native else f"{name}:{own_arch}"] = stanza
        lines = edits.lines_of(tree, _DIVERSIONS)
        self.diversions = {
            path[1:]: _Diversion(target[1:], package)
            for path, target, package in zip(lines[::3], lines[1::3], lines[2::3], strict=False)
        }
        self._info: dict[str, list[str]] = {}
        for path in edits.below(tree, _INFO):
            self._info.setdefault(path.rpartition(".")[0].rpartition("/")[2], []).append(path)

    def _stem(self, name: str) -> str:
        """Returns the name, without a suffix, of a package's files in the folder `info`."""
        stanza, plain = self.stanzas[name], name.partition(":")[0]
        is_shared = stanza.field("Multi-Arch") == "same"
        return f"{plain}:{stanza.field('Architecture')}" if is_shared else plain

    def paths(self, name: str) -> list[str]:
        """Returns the paths that a package lists, before any diversion."""
        lines = edits.lines_of(self._tree, f"{_INFO}/{self._stem(name)}.list")
        return [line[1:] for line in lines if line.startswith("/") and line != "/."]

    def diverted(self, name: str, path: str) -> str:
        diversion = self.diversions.get(path)
        return diversion.target if diversion and diversion.package != name else path

    def set_paths(self, name: str, paths: list[str]) -> None:
        text = "".join(f"/{path}\n" for path in (".", *paths))
        edits.write(self._tree, f"{_INFO}/{self._stem(name)}.list", text)

    def forget(self, name: str) -> None:
        for path in self._info.get(self._stem(name), []):
            self._tree.nodes.pop(path, None)
        del self.stanzas[name]

    def add(self, name: str, control: _Stanza, control_files: Entries, entries: Entries) -> None:
        lines = [f"Package: {name}", "Status: install ok installed"]
        lines += [
            line for line in control.text.split("\n") if line and not line.startswith("Package:")
        ]
        if hashes := list(_configuration_lines(control_files, entries)):
            lines += ["Conffiles:", *hashes]
        self.stanzas[name] = _Stanza("\n".join(lines))
        stem = f"{_INFO}/{self._stem(name)}"
        self._tree.overlay({f"{stem}.{kind}": node for kind, node in control_files.items()})

    def save(self) -> None:
        status = "".join(f"{self.stanzas[name].text}\n\n" for name in sorted(self.stanzas))
        diversions = (f"/{path}\n/{to}\n{name}\n" for path, (to, name) in self.diversions.items())
        edits.write(self._tree, _STATUS, status)
        edits.write(self._tree, _DIVERSIONS, "".join(diversions))
        edits.write(self._tree, f"{_INFO}/format", "1\n")


class _DiversionListener(Queries):
    """Applies a script's calls of dpkg-divert. This happens before any new file is in the tree."""

    def __init__(self, tree: Tree, arch: str, database: _Database, package: str) -> None:
        super().__init__(tree, arch)
        self._diversions = database.diversions
        self._package = package

    def answer(self, call: Call) -> bool | str | None:
        if call.program != "dpkg-divert":
            return super().answer(call)
        given, paths = options.split(call.words, "package divert admindir instdir root")
        if len(paths) != 1 or not (source := edits.place(self._tree, paths[0])):
            return None
        path, target = paths[0][1:], given.get("divert", f"{paths[0]}.distrib")
        old = self._diversions.get(path)
        if "listpackage" in given:
            return old.package if old else ""
        if "truename" in given:
            return f"/{old.target if old else path}"
        if "list" in given or not call.is_certain:
            return None
        if "remove" in given:
            self._diversions.pop(path, None)
        elif not old and edits.place(self._tree, target):
            self._diversions[path] = _Diversion(target[1:], given.get("package", self._package))
            node = self._tree.nodes.get(source)
            is_movable = node and node.kind is not Kind.FOLDER and "rename" in given
            if node and is_movable and edits.add(self._tree, target, node):
                del self._tree.nodes[source]
        return True


class _Diversion(NamedTuple):
    """A rule of dpkg-divert: a file goes to `target` instead, unless it is from `package`."""

    target: str
    package: str


def _configuration_lines(control_files: Entries, entries: Entries) -> Iterator[str]:
    listing = control_files["conffiles"].read() if "conffiles" in control_files else b""
    for path in listing.decode("utf-8", "surrogateescape").split("\n"):
        if (node := entries.get(path[1:])) and node.kind is Kind.FILE:
            yield f" {path} {node.digest('md5')}"


def _merge_usr(tree: Tree, packages: Iterable[Entries]) -> None:
    """Makes /bin, /lib and the like links into /usr, and /var/run and /var/lock links into /run.

    This must come before the packages, so that a package's files in /bin go to /usr/bin.
    """
    paths = (path for entries in packages for path in entries)
    used = {path.removeprefix("usr/").partition("/")[0] for path in paths}
    links = {
        name: to
        for name, to in _STANDARD_LINKS.items()
        if name in used or name not in _MERGED_IF_USED
    }
    tree.overlay({name: edits.symlink(target) for name, target in links.items()})
    tree.overlay(
        {
            target.lstrip("/"): Node(Kind.FOLDER, 0o1777 if name == "var/lock" else 0o755)
            for name, target in links.items()
        }
    )


def _add_standard_accounts(tree: Tree) -> None:
    """Writes the account files as base-passwd's script would, unless the tree has them."""
    if tree.get("etc/passwd"):
        return
    lines = {
        name: edits.lines_of(tree, f"usr/share/base-passwd/{name}.master") or fallback
        for name, fallback in _ONLY_ROOT.items()
    }
    for name in lines:
        text = "".join(line.replace(":*:", ":x:", 1) + "\n" for line in lines[name])
        edits.write(tree, f"etc/{name}", text)
    text = "".join(shadow_line(line.partition(":")[0]) + "\n" for line in lines["passwd"])
    shadow = from_bytes(tar.encode(text), 0o640)
    shadow.gid = _SHADOW_GROUP
    edits.add(tree, "/etc/shadow", shadow)


def _add_login_rules(tree: Tree) -> None:
    if tree.get("usr/share/pam/common-auth"):
        for name, text in _PAM.items():
            edits.add(tree, f"/etc/pam.d/common-{name}", from_bytes(text.encode()))


def _install_as_composer_1(tree: Tree, packages: dict[str, Unpacked]) -> None:
    entries = {name: item.entries for name, item in packages.items()}
    tree.install(entries, partial(_composer_1_owner, packages))
    tree.overlay({path: from_bytes(content) for path, content in _COMPOSER_1_ACCOUNTS.items()})


def _composer_1_owner(packages: dict[str, Unpacked], path: str, one: str, other: str) -> str | None:
    """Returns which of two packages keeps a path that both have, or None for a conflict."""
    for name, rival in ((other, one), (one, other)):
        if rival in _composer_1_replaces(packages[name]):
            return name
    diverting = (
        n for n in (other, one) if b"dpkg-divert" in packages[n].control.get("preinst", b"")
    )
    return next(diverting, None)


def _composer_1_replaces(package: Unpacked) -> list[str]:
    """Returns the packages in a package's Replaces field.

    This shares no parser with the resolver, so that a change there cannot change an image.
    """
    text = package.control.get("control", b"").decode("latin-1")
    fields = re.findall(r"(?m)^Replaces: *(.*?)\s*$", text)
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", ",".join(fields))
