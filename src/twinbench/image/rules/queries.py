"""Answers to what a script asks about the system, as far as the tree can give them."""

import posixpath

from twinbench.core.tar import Kind
from twinbench.image.rules import edits
from twinbench.image.rules.accounts import Accounts
from twinbench.image.scripts.parser import UNKNOWN
from twinbench.image.scripts.reader import Call
from twinbench.image.tree import Tree

_PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Of dpkg's comparisons, these hold between no version at all and any version.
_HOLD_FOR_NONE = ("lt", "le", "ne", "gt-nl", "ge-nl", "<<", "<=")


def find_program(tree: Tree, name: str) -> str:
    paths = [name] if "/" in name else [f"{folder}/{name}" for folder in _PROGRAM_FOLDERS]
    return next((path for path in paths if edits.find(tree, path)), "")


class Queries:
    """A listener for install scripts that answers their questions, and changes nothing."""

    def __init__(self, tree: Tree, dpkg_arch: str) -> None:
        self._tree = tree
        self._accounts = Accounts(tree)
        self._dpkg_arch = dpkg_arch

    def answer(self, call: Call) -> bool | str | None:
        if any(UNKNOWN in word for word in call.words):
            return None
        match [call.program, *call.words]:
            case ["getent", "passwd" | "group" as file, key]:
                return self._accounts.has(file, key) and UNKNOWN
            case ["id", "-u"]:
                return "0"
            case ["id", *_, user] if not user.startswith("-"):
                return self._accounts.has("passwd", user) and UNKNOWN
            case ["command", "-v", name] | ["which" | "type", name]:
                return find_program(self._tree, name) or False
            case ["dpkg", "--compare-versions", "", relation, other] if other:
                return relation in _HOLD_FOR_NONE
            case ["dpkg", "--print-architecture"]:
                return self._dpkg_arch
            case ["dpkg-statoverride", "--list", _]:
                return False
            case ["uname"] | ["uname", "-s"]:
                return "Linux"
            case ["basename", path]:
                return posixpath.basename(path.rstrip("/"))
            case ["dirname", path]:
                return posixpath.dirname(path.rstrip("/")) or "."
        return None

    def test_file(self, option: str, path: str) -> bool | None:
        found = edits.place(self._tree, path)
        if found is None:
            return None if path else False
        node, entry = self._tree.get(found), self._tree.nodes.get(found)
        if option in ("-L", "-h"):
            return entry is not None and entry.kind is Kind.SYMLINK
        if node is None:
            return False
        answers = {
            "-f": node.kind is Kind.FILE,
            "-d": node.kind is Kind.FOLDER,
            "-x": node.mode & 0o111 != 0,
            "-s": node.kind is Kind.FOLDER or node.size > 0,
        }
        return True if option in ("-e", "-r", "-w") else answers.get(option)

    def sourced(self, path: str) -> str:
        """Returns the text of an included file.

        Debconf's file counts as empty, because it would start the script again under its own
        control.
        """
        node = None if path.endswith("/debconf/confmodule") else edits.find(self._tree, path)
        return node.read().decode("utf-8", "surrogateescape") if node else ""
