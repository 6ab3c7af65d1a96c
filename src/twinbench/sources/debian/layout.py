"""What Debian's installer and its first scripts make, in a tree that starts from nothing."""

from collections.abc import Iterable

from twinbench.core import tar
from twinbench.core.tar import Kind
from twinbench.image.entries import Entries, Node, from_bytes
from twinbench.image.rules import edits
from twinbench.image.rules.accounts import shadow_line
from twinbench.image.tree import Tree

_ALWAYS_MERGED = ("bin", "sbin", "lib")
_MERGED_IF_USED = ("lib32", "lib64", "libx32")
LINKS = {name: f"usr/{name}" for name in (*_ALWAYS_MERGED, *_MERGED_IF_USED)}
LINKS |= {"var/run": "/run", "var/lock": "/run/lock"}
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


def merge_usr(tree: Tree, packages: Iterable[Entries]) -> None:
    """With these links in place first, what a package has in /bin goes to /usr/bin."""
    paths = (path for entries in packages for path in entries)
    used = {path.removeprefix("usr/").partition("/")[0] for path in paths}
    links = {name: to for name, to in LINKS.items() if name in used or name not in _MERGED_IF_USED}
    tree.overlay({name: edits.symlink(target) for name, target in links.items()})
    tree.overlay(
        {
            target.lstrip("/"): Node(Kind.FOLDER, 0o1777 if name == "var/lock" else 0o755)
            for name, target in links.items()
        }
    )


def add_standard_accounts(tree: Tree) -> None:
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


def add_login_rules(tree: Tree) -> None:
    if tree.get("usr/share/pam/common-auth"):
        for name, text in _PAM.items():
            edits.add(tree, f"/etc/pam.d/common-{name}", from_bytes(text.encode()))
