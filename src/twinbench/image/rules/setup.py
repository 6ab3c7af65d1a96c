"""Setting up newly installed packages: the accounts, alternatives, folders and links they need.

`set_up` learns these from each package's install scripts, which are followed but never run, and
from its files in sysusers.d and tmpfiles.d.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from twinbench.image.rules import alternatives, edits, options
from twinbench.image.rules.accounts import SYSTEM_DOWNWARDS
from twinbench.image.rules.file_commands import FileCommands
from twinbench.image.rules.queries import Queries
from twinbench.image.scripts import reader
from twinbench.image.scripts.parser import UNKNOWN
from twinbench.image.scripts.reader import Call
from twinbench.image.tree import Tree

_SHELL = re.compile(rb"#! ?\S*(/| )(ba|da|a)?sh\b|(?!#!|\x7fELF)")
_DECLARATIONS = re.compile(r"(?:usr/lib|lib|etc)/(sysusers|tmpfiles)\.d/[^/]+\.conf")
_FIELD = re.compile(r""""([^"]*)"|'([^']*)'|([^ \t]+)""")

_Command = Callable[[list[str]], None]

_PHP_FOLDER = re.compile(r"(etc/php/[^/]+)/[^/]+/conf\.d")


class Script(NamedTuple):
    """An install script, with the arguments and variables that the package manager would give
    it.
    """

    content: bytes
    arguments: list[str]
    variables: dict[str, str]

    def follow(self, listener: reader.Listener) -> None:
        """Reports the script's calls to `listener`, unless it is not a shell script."""
        if _SHELL.match(self.content):
            text = self.content.decode("utf-8", "surrogateescape")
            reader.follow(text, self.arguments, self.variables, listener)


class NewPackage(NamedTuple):
    """What `set_up` needs to know about a package, in the same form for every distro."""

    paths: list[str]
    scripts: list[Script]
    needs: list[str]
    provides: list[str]


def set_up(tree: Tree, packages: Mapping[str, NewPackage], dpkg_arch: str = "") -> None:
    """Sets up the packages, each after its dependencies. Their files must be in the tree
    already.
    """
    system = _SetupListener(tree, dpkg_arch)
    ordered = [packages[name] for name in _dependency_order(packages)]
    for package in ordered:
        for fields in _declared(tree, package, "sysusers"):
            system.declare_account(*fields[:6])
        for script in package.scripts:
            if system.may_be_changed_by(script):
                script.follow(system)
    for package in ordered:
        for fields in _declared(tree, package, "tmpfiles"):
            system.declare_folder(*fields[:5])
    if any("php" in name for name in packages):
        _enable_in_php(tree)
    system.save()


def _dependency_order(packages: Mapping[str, NewPackage]) -> list[str]:
    providers = {given: name for name in sorted(packages) for given in packages[name].provides}
    providers |= {name: name for name in packages}
    order: list[str] = []
    seen: set[str] = set()
    pending = [(name, False) for name in sorted(packages, reverse=True)]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            order.append(name)
        elif name not in seen:
            seen.add(name)
            needed = [providers[need] for need in packages[name].needs if need in providers]
            pending += [(name, True), *((other, False) for other in reversed(needed))]
    return order


def _declared(tree: Tree, package: NewPackage, kind: str) -> Iterator[list[str]]:
    """Yields the fields of each line of a package's files in sysusers.d or tmpfiles.d.

    A field that is missing, or is `-`, becomes empty.
    """
    for path in sorted(path for path in package.paths if f"/{kind}.d/" in path):
        for line in edits.lines_of(tree, path) if _DECLARATIONS.fullmatch(path) else []:
            fields = ["".join(forms) for forms in _FIELD.findall(line)]
            yield ["" if field == "-" else field for field in fields] + [""] * 6


class _SetupListener(Queries):
    """The listener for install scripts. It applies the commands that it knows to the tree."""

    def __init__(self, tree: Tree, dpkg_arch: str) -> None:
        super().__init__(tree, dpkg_arch)
        accounts = self._accounts
        self._files = files = FileCommands(tree, accounts)
        # These are applied even in an uncertain branch, because they do no harm if a real
        # installation would have skipped them.
        self._harmless: dict[str, _Command] = {
            "adduser": accounts.adduser,
            "addgroup": accounts.addgroup,
            "useradd": accounts.useradd,
            "groupadd": accounts.groupadd,
            "usermod": accounts.usermod,
            "gpasswd": accounts.gpasswd,
            "update-alternatives": partial(alternatives.update, tree),
            "mkdir": files.mkdir,
            "chown": files.chown,
            "chgrp": files.chgrp,
            "ucf": files.ucf,
        }
        self._commands: dict[str, _Command] = {
            **self._harmless,
            "chmod": files.chmod,
            "dpkg-statoverride": files.dpkg_statoverride,
            "install": files.install,
            "cp": files.cp,
            "ln": files.ln,
            "touch": files.touch,
            "a2enmod": partial(_enable_in_apache, tree, "mods"),
            "a2enconf": partial(_enable_in_apache, tree, "conf"),
            "a2ensite": partial(_enable_in_apache, tree, "sites"),
        }
        names = "|".join(sorted(self._commands.keys() - {"install"}))
        pattern = rf"\b({names}|install +-|source)\b|\s\. +(?!/usr/share/debconf/)[/$\"]"
        self._worth_reading = re.compile(pattern.encode())
        self._commands |= {"rm": files.rm, "mv": files.mv}

    def may_be_changed_by(self, script: Script) -> bool:
        """Returns whether a script names a command that we apply. Other scripts are not parsed."""
        return bool(self._worth_reading.search(script.content))

    def answer(self, call: Call) -> bool | str | None:
        if call.program in (">", ">>"):
            path, text = call.words
            self._files.write(
                path, text if call.is_certain else UNKNOWN, appends=call.program == ">>"
            )
        elif call.program == "mktemp":
            return self._files.mktemp()
        known = super().answer(call)
        if known is not None or call.program not in self._commands:
            return known
        if call.is_certain or call.program in self._harmless:
            self._commands[call.program](call.words)
        is_question = call.program == "update-alternatives" and "--install" not in call.words
        return None if is_question else True

    def declare_account(
        self, kind: str, name: str, number: str, comment: str, home: str, shell: str
    ) -> None:
        if kind == "g":
            self._accounts.add_group(name, number, SYSTEM_DOWNWARDS)
        elif kind == "m":
            self._accounts.add_group(number, "", SYSTEM_DOWNWARDS)
            self._accounts.join(name, number)
        elif kind in ("u", "u!"):
            uid, _, group = number.partition(":")
            details = {"group": group or name, "comment": comment, "home": home or "/"}
            self._accounts.add_user(name, uid, SYSTEM_DOWNWARDS, shell=shell, **details)

    def declare_folder(self, kind: str, path: str, mode: str, user: str, group: str) -> None:
        if kind in ("d", "D") and "%" not in path:
            self._files.install(["-d", "-m", mode, "-o", user, "-g", group, "--", path])

    def save(self) -> None:
        self._files.remove_temporaries()
        self._accounts.save()


def _enable_in_apache(tree: Tree, kind: str, words: list[str]) -> None:
    """Makes the links that a2enmod, a2enconf or a2ensite would. Apache cannot work without them.

    `kind` is `mods`, `conf` or `sites`, and `words` are the command's arguments.
    """
    pending = options.split(words)[1]
    while pending:
        name = pending.pop().removesuffix(".conf")
        for file in (f"{name}.load", f"{name}.conf"):
            available = f"/etc/apache2/{kind}-available/{file}"
            link = edits.symlink(f"../{kind}-available/{file}")
            exists = edits.find(tree, available)
            if exists and edits.add(tree, f"/etc/apache2/{kind}-enabled/{file}", link):
                needs = re.findall(r"(?m)^# Depends: (.*)", edits.text_of(tree, available[1:]))
                pending += " ".join(needs).split(" ") if kind == "mods" else []


def _enable_in_php(tree: Tree) -> None:
    """Turns on each PHP module for each server API, such as cli, as Debian's packages do."""
    for folder in filter(None, map(_PHP_FOLDER.fullmatch, edits.below(tree, "etc/php"))):
        for path in edits.below(tree, f"{folder[1]}/mods-available"):
            stated = re.search(r"(?m)^; *priority *= *([0-9]+)", edits.text_of(tree, path))
            name = f"{stated[1] if stated else 20}-{path.rpartition('/')[2]}"
            if name.endswith(".ini"):
                edits.add(tree, f"/{folder[0]}/{name}", edits.symlink(f"/{path}"))
