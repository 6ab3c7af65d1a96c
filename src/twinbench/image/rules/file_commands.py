"""The file commands of install scripts. They add entries, and set owners and modes."""

import dataclasses
import re

from twinbench.core import limits, tar
from twinbench.core.tar import Kind
from twinbench.image.rules import edits, options
from twinbench.image.rules.accounts import Accounts
from twinbench.image.rules.options import first
from twinbench.image.scripts.parser import UNKNOWN
from twinbench.image.tree import Node, Tree, from_bytes

_TEMPORARY = "twinbench-temporary"
_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
_WHAT = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}


class FileCommands:
    """A method that is named after a command takes that command's arguments.

    Nothing that a package or the base holds is replaced, moved or removed.
    """

    def __init__(self, tree: Tree, accounts: Accounts) -> None:
        self._tree = tree
        self._accounts = accounts
        self._made: set[Node] = set()
        self._unknowable: set[str] = set()  # files that are written with text that is not known
        self._temporaries = 0

    def _add(self, path: str, node: Node) -> None:
        if edits.add(self._tree, path, node):
            self._made.add(node)

    def _nodes(self, paths: list[str], given: dict[str, str]) -> list[Node]:
        """Returns the nodes that a command's paths name.

        The root is never among them: a path that expands to `/` most likely held an unset variable.
        """
        found = []
        for path in filter(None, (edits.place(self._tree, path) for path in paths)):
            follows_link = not given.keys() & {"h", "no-dereference"}
            found.append(self._tree.get(path) if follows_link else self._tree.nodes.get(path))
            if given.keys() & {"R", "recursive"}:
                found += [self._tree.nodes[inner] for inner in edits.below(self._tree, path)]
        return [node for node in found if node]

    def set_access(self, paths: list[str], user: str, group: str, mode: str) -> None:
        """Sets the owner, group and mode. A value that is empty or unknown changes nothing."""
        for node in self._nodes(paths, {}):
            self._set_owner(node, user, group)
            _set_mode(node, mode)

    def _set_owner(self, node: Node, user: str, group: str) -> None:
        uid, gid = self._accounts.uid(user), self._accounts.gid(group)
        node.uid = node.uid if uid is None else uid
        node.gid = node.gid if gid is None else gid

    def chown(self, words: list[str]) -> None:
        given, operands = options.split(words)
        if operands and not given.keys() & {"reference", "from"}:
            owner = operands[0] if ":" in operands[0] else operands[0].replace(".", ":")
            user, has_colon, group = owner.partition(":")
            if has_colon and not group:
                group = str(self._accounts.gid_of_user(user))
            for node in self._nodes(operands[1:], given):
                self._set_owner(node, user, group)

    def chgrp(self, words: list[str]) -> None:
        given, operands = options.split(words)
        for node in self._nodes(operands[1:], given):
            self._set_owner(node, "", operands[0])

    def chmod(self, words: list[str]) -> None:
        given, operands = options.split(words)
        for node in self._nodes(operands[1:], given):
            _set_mode(node, operands[0])

    def dpkg_statoverride(self, words: list[str]) -> None:
        given, operands = options.split(words)
        if "add" in given and len(operands) == 4:
            self.set_access(operands[3:], *(word.lstrip("#") for word in operands[:3]))

    def mkdir(self, words: list[str]) -> None:
        given, paths = options.split(words, "m mode")
        for path in paths:
            folder = Node(Kind.FOLDER, 0o755)
            _set_mode(folder, first(given, "m", "mode"))
            edits.add(self._tree, path, folder)

    def install(self, words: list[str]) -> None:
        given, paths = options.split(words, "m mode o owner g group")
        user, group = first(given, "o", "owner"), first(given, "g", "group")
        mode = first(given, "m", "mode")
        if given.keys() & {"d", "directory"}:
            self.mkdir(["--", *paths])
            self.set_access(paths, user, group, mode)
        elif len(paths) == 2 and (node := self._copy(*paths)):
            self._set_owner(node, user, group)
            _set_mode(node, mode or "755")

    def _inside(self, source: str, target: str) -> str:
        folder = edits.find(self._tree, target)
        is_folder = folder and folder.kind is Kind.FOLDER
        return f"{target}/{source.rstrip('/').rpartition('/')[2]}" if is_folder else target

    def _copy(self, source: str, target: str) -> Node | None:
        node = from_bytes(b"") if source == "/dev/null" else edits.find(self._tree, source)
        if not node or node.kind is not Kind.FILE:
            return None
        self._add(self._inside(source, target), copy := dataclasses.replace(node))
        return copy

    def cp(self, words: list[str]) -> None:
        given, paths = options.split(words)
        if not given.keys() & {"t", "target-directory"}:
            for source in paths[:-1]:
                self._copy(source, paths[-1])

    def ucf(self, words: list[str]) -> None:
        """Debian's tool that installs a configuration file from its template."""
        _, paths = options.split(words, "src-dir s sum-file state-dir")
        if len(paths) == 2:
            self._copy(*paths)

    def ln(self, words: list[str]) -> None:
        given, paths = options.split(words)
        if len(paths) != 2 or not re.fullmatch(r"[^\x00-\x1f]{1,1000}", paths[0]):
            return
        is_plain = not given.keys() & {"t", "target-directory"}
        if is_plain and given.keys() & {"s", "symbolic"}:
            names_the_link = given.keys() & {"n", "T", "no-dereference", "no-target-directory"}
            self._add(paths[1] if names_the_link else self._inside(*paths), edits.symlink(paths[0]))

    def touch(self, words: list[str]) -> None:
        """Creates only log files. Any other file may be filled later, in a way that we cannot
        follow.
        """
        for path in options.split(words, "r reference d date t")[1]:
            if path.startswith("/var/log/"):
                self._add(path, from_bytes(b""))

    def _take(self, path: str) -> Node | None:
        found = edits.place(self._tree, path) or ""
        return self._tree.nodes.pop(found) if self._tree.nodes.get(found) in self._made else None

    def write(self, path: str, text: str, *, appends: bool) -> None:
        """Handles `>` and `>>`. The file is left out if any part is unknown, or if it grows too
        large.
        """
        old = self._take(path) or from_bytes(b"")
        if UNKNOWN in text or old.kind is not Kind.FILE or old.size > limits.EMBEDDED_FILE_BYTES:
            self._unknowable.add(path)
        if path not in self._unknowable:
            node = from_bytes((old.read() if appends else b"") + tar.encode(text), old.mode)
            node.uid, node.gid = old.uid, old.gid
            self._add(path, node)

    def mktemp(self) -> str:
        self._temporaries += 1
        return f"/{_TEMPORARY}/{self._temporaries}"

    def remove_temporaries(self) -> None:
        if _TEMPORARY in self._tree.nodes:
            self._tree.remove([_TEMPORARY, *edits.below(self._tree, _TEMPORARY)])

    def rm(self, words: list[str]) -> None:
        for path in options.split(words)[1]:
            self._take(path)

    def mv(self, words: list[str]) -> None:
        _, paths = options.split(words)
        if len(paths) == 2 and UNKNOWN not in paths[1] and (node := self._take(paths[0])):
            self._add(self._inside(*paths), node)


def _set_mode(node: Node, mode: str) -> None:
    if node.kind is Kind.SYMLINK:
        return
    if re.fullmatch(r"0*[0-7]{1,4}", mode):
        node.mode = int(mode, 8)
    for clause in mode.split(","):
        if parts := re.fullmatch(r"([ugoa]*)([-+=])([rwxXst]*)", clause):
            is_searchable = node.kind is Kind.FOLDER or node.mode & 0o111
            letters = parts[3].replace("X", "x" if is_searchable else "")
            who = _union(_WHO, parts[1]) or 0o7755  # with no letter, the usual umask applies
            bits = who & _union(_WHAT, letters)
            kept = node.mode & ~who if parts[2] == "=" else node.mode
            node.mode = kept & ~bits if parts[2] == "-" else kept | bits


def _union(bits: dict[str, int], letters: str) -> int:
    total = 0
    for letter in letters:
        total |= bits[letter]
    return total
