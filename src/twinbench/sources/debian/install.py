"""Adding Debian's or Ubuntu's packages to the tree, as dpkg would. No maintainer script runs."""

from twinbench.core.tar import Kind
from twinbench.image.entries import Entries
from twinbench.image.rules import alternatives, edits, options
from twinbench.image.rules.queries import Queries
from twinbench.image.rules.setup import NewPackage, Script, set_up
from twinbench.image.scripts.reader import Call
from twinbench.image.tree import Tree
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Lock
from twinbench.sources.debian import install_1, layout
from twinbench.sources.debian.database import Database, Diversion, Stanza
from twinbench.sources.distro import Unpacked


def install(tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
    if lock.composer == 1:
        install_1.install(tree, packages)
    elif packages or lock.removed:
        _Installation(tree, ARCHES[lock.arch], dict(sorted(packages.items()))).run(lock)


class _Installation:
    def __init__(self, tree: Tree, arch: str, packages: dict[str, Unpacked]) -> None:
        self._tree = tree
        self._arch = arch
        self._packages = packages
        self._database = Database(tree, arch)
        self._lost: dict[str, set[str]] = {}  # by the package that another took them from
        self._controls = {
            name: Stanza(item.control.get("control", b"").decode("utf-8", "surrogateescape"))
            for name, item in packages.items()
        }

    def run(self, lock: Lock) -> None:
        tree, database = self._tree, self._database
        if not lock.imported:
            layout.merge_usr(tree, (item.entries for item in self._packages.values()))
        new = {name: self._described(name) for name in self._packages}
        leaving = sorted(database.stanzas.keys() & {*self._packages, *lock.removed})
        kept = {name: database.paths(name) for name in database.stanzas if name not in leaving}
        edited = self._remove(leaving, kept)
        for name, package in new.items():
            for script in package.scripts:
                if b"dpkg-divert" in script.content:
                    script.follow(_Diverting(tree, self._arch, database, name))
        self._unpack(kept, edited)
        alternatives.drop_missing(tree)
        layout.add_standard_accounts(tree)
        set_up(tree, new, self._arch)
        layout.add_login_rules(tree)

    def _described(self, name: str) -> NewPackage:
        item, control = self._packages[name], self._controls[name]
        old = self._database.stanzas.get(name, Stanza(""))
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
        """Returns the configuration files that the base's maker edited. They stay, as with dpkg."""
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
        tree.remove(going - staying - edited - layout.LINKS.keys())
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
        tree.install({name: self._entries(name, edited) for name in self._packages}, self._referee)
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
        """Leaves out each file that another package has taken over."""
        lost = self._lost.get(name)
        return [path for path in paths if not lost or self._place(name, path) not in lost]

    def _referee(self, path: str, one: str, other: str) -> str | None:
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


class _Diverting(Queries):
    """Follows a script's calls of dpkg-divert, before any new file is in the tree."""

    def __init__(self, tree: Tree, arch: str, database: Database, package: str) -> None:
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
            self._diversions[path] = Diversion(target[1:], given.get("package", self._package))
            node = self._tree.nodes.get(source)
            is_movable = node and node.kind is not Kind.FOLDER and "rename" in given
            if node and is_movable and edits.add(self._tree, target, node):
                del self._tree.nodes[source]
        return True
