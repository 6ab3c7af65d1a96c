"""/etc/passwd and /etc/group, and the programs that add to them."""

import re
from collections.abc import Iterable

from twinbench.core.tar import Kind
from twinbench.image.rules import edits, options
from twinbench.image.rules.options import first
from twinbench.image.scripts.parser import UNKNOWN
from twinbench.image.tree import Node, Tree

_SYSTEM_UPWARDS = range(100, 1000)  # as adduser chooses
SYSTEM_DOWNWARDS = range(999, 99, -1)  # as useradd and systemd choose
_PEOPLE = range(1000, 60000)
_NOBODY = 65534
_NO_HOME = "/nonexistent"
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,31}", re.ASCII)
_NUMBER = re.compile(r"[0-9]{1,6}")
_FILES = ("passwd", "group", "shadow", "gshadow")


class Accounts:
    """The image's users and groups. Existing accounts are kept, and no new one has a password."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._rows = {name: self._read(name) for name in _FILES}

    def _read(self, name: str) -> list[list[str]]:
        return [line.split(":") for line in edits.lines_of(self._tree, f"etc/{name}")]

    def save(self) -> None:
        for name, rows in self._rows.items():
            is_in_use = name in ("passwd", "group") or self._tree.get(f"etc/{name}")
            if is_in_use and rows != self._read(name):
                text = "".join(":".join(row) + "\n" for row in rows)
                edits.write(self._tree, f"etc/{name}", text)

    def _ids(self, file: str, column: int = 2) -> dict[str, int]:
        rows = (row for row in self._rows[file] if row[column:] and _NUMBER.fullmatch(row[column]))
        return {row[0]: int(row[column]) for row in rows}

    def uid(self, user: str) -> int | None:
        return int(user) if _NUMBER.fullmatch(user) else self._ids("passwd").get(user)

    def gid(self, group: str) -> int | None:
        return int(group) if _NUMBER.fullmatch(group) else self._ids("group").get(group)

    def gid_of_user(self, user: str) -> int | None:
        return self._ids("passwd", 3).get(user)

    def has(self, file: str, key: str) -> bool:
        ids = self._ids(file)
        return key in ids or key in map(str, ids.values())

    def _new_id(self, file: str, name: str, wanted: str, choices: Iterable[int]) -> int | None:
        if not _NAME.fullmatch(name) or any(row[0] == name for row in self._rows[file]):
            return None
        taken = set(self._ids(file).values())
        preferred = [int(wanted)] if _NUMBER.fullmatch(wanted) else []
        return next((number for number in (*preferred, *choices) if number not in taken), None)

    def add_group(self, name: str, wanted: str, choices: Iterable[int]) -> None:
        if (gid := self._new_id("group", name, wanted, choices)) is not None:
            self._rows["group"].append([name, "x", str(gid), ""])
            self._rows["gshadow"].append([name, "!", "", ""])

    def add_user(
        self,
        name: str,
        wanted: str,
        choices: Iterable[int],
        *,
        group: str,
        comment: str,
        home: str,
        shell: str,
    ) -> bool:
        """Returns whether the user is new. Its group is made too, if it has the user's name."""
        uid = self._new_id("passwd", name, wanted, choices)
        if uid is None:
            return False
        if group == name:
            self.add_group(name, str(uid), choices)
        gid = self.gid(group)
        comment, home, shell = (_field(text) for text in (comment, home, shell))
        no_login = "/usr/sbin/nologin" if self._tree.get("usr/sbin/nologin") else "/sbin/nologin"
        numbers = str(uid), str(_NOBODY if gid is None else gid)
        row = [name, "x", *numbers, comment, home or _NO_HOME, shell or no_login]
        self._rows["passwd"].append(row)
        self._rows["shadow"].append(shadow_line(name).split(":"))
        return True

    def join(self, user: str, group: str) -> None:
        if user not in self._ids("passwd"):
            return
        for row in (*self._rows["group"], *self._rows["gshadow"]):
            if row[0] == group and row[3:] and user not in row[3].split(","):
                row[3] = f"{row[3]},{user}".lstrip(",")

    def _make_home(self, user: str, home: str) -> None:
        if home != _NO_HOME:
            owner = self.uid(user) or 0, self.gid_of_user(user) or 0
            edits.add(self._tree, home, Node(Kind.FOLDER, 0o755, *owner))

    def adduser(self, words: list[str]) -> None:
        """Debian's has long options, and busybox's has short ones."""
        valued = "home h shell s gecos comment g ingroup G gid uid u conf k firstuid lastuid"
        given, names = options.split(words, valued)
        is_system = bool(given.keys() & {"system", "S"})
        if is_system:  # such as an unknown `$quiet`
            names = [name for name in names if name != UNKNOWN]
        if len(names) == 2:
            self.join(*names)
        elif len(names) == 1 and "group" in given and not is_system:
            self.addgroup(words)
        elif len(names) == 1:
            [name] = names
            usual_group = "nogroup" if is_system and "group" not in given else name
            home = first(given, "home", "h") or (_NO_HOME if "system" in given else f"/home/{name}")
            is_new = self.add_user(
                name,
                first(given, "uid", "u"),
                _SYSTEM_UPWARDS if is_system else _PEOPLE,
                group=first(given, "ingroup", "G", "gid") or usual_group,
                comment=first(given, "gecos", "comment", "g"),
                home=home,
                shell=first(given, "shell", "s") or ("" if is_system else "/bin/sh"),
            )
            if is_new and not given.keys() & {"no-create-home", "H"}:
                self._make_home(name, home)

    def addgroup(self, words: list[str], system_ids: range = _SYSTEM_UPWARDS) -> None:
        given, names = options.split(words, "gid g conf K key root R prefix P")
        is_system = bool(given.keys() & {"system", "S", "r"})
        if is_system:
            names = [name for name in names if name != UNKNOWN]
        if len(names) == 2:
            self.join(*names)
        elif len(names) == 1:
            self.add_group(names[0], first(given, "gid", "g"), system_ids if is_system else _PEOPLE)

    def groupadd(self, words: list[str]) -> None:
        self.addgroup(words, SYSTEM_DOWNWARDS)

    def useradd(self, words: list[str]) -> None:
        valued = "home-dir home d shell s comment c gid g groups G uid u key K root R prefix P p"
        given, names = options.split(words, valued)
        if len(names) != 1:
            return
        [name] = names
        home = first(given, "home-dir", "home", "d") or f"/home/{name}"
        usual_group = "users" if given.keys() & {"no-user-group", "N"} else name
        is_new = self.add_user(
            name,
            first(given, "uid", "u"),
            SYSTEM_DOWNWARDS if given.keys() & {"system", "r"} else _PEOPLE,
            group=first(given, "gid", "g") or usual_group,
            comment=first(given, "comment", "c"),
            home=home,
            shell=first(given, "shell", "s") or "/bin/sh",
        )
        if is_new and given.keys() & {"create-home", "m"}:
            self._make_home(name, home)
        self.usermod(["-G", first(given, "groups", "G"), name])

    def usermod(self, words: list[str]) -> None:
        """Only joining groups is followed."""
        given, names = options.split(words, "groups G")
        for group in first(given, "groups", "G").split(","):
            self.join("".join(names[-1:]), group)

    def gpasswd(self, words: list[str]) -> None:
        given, names = options.split(words, "add a")
        self.join(first(given, "add", "a"), "".join(names[-1:]))


def shadow_line(user: str) -> str:
    """Returns a user's line for /etc/shadow, with no password and no expiry date."""
    return f"{user}:*:::::::"


def _field(text: str) -> str:
    return "" if re.search(r"[:\x00-\x1f]", text) else text
