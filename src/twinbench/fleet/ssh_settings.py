"""The user's SSH settings and known host keys, as OpenSSH's own programs read them.

Paramiko's readers skip `Include`, `UserKnownHostsFile`, `HostKeyAlias`, wildcards and `@revoked`.
Neither program that is used here makes a connection.
"""

import getpass
import os
import re
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from twinbench.core import process
from twinbench.core.errors import TwinbenchError
from twinbench.fleet.hosts import Address

# `ssh -G` puts a space between two paths, and does not quote a space inside one.
_NEXT_PATH = r" (?=[/~%]|[A-Za-z]:|__PROGRAMDATA__)"


class KnownKey(NamedTuple):
    marker: str  # empty, @revoked or @cert-authority
    kind: str
    base64: str


def program(name: str) -> str:
    if found := process.find(name):
        return found
    raise TwinbenchError(
        f"--hosts needs OpenSSH's {name}, to read your SSH settings",
        "Install the package openssh-client, or Windows' optional feature OpenSSH Client.",
    )


def _account_home() -> Path:
    """Where OpenSSH looks for `.ssh`. Unlike twinbench and Fabric, it does not go by HOME."""
    if sys.platform == "win32":
        return Path.home()
    import pwd

    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


class Settings:
    """Those in force for one host."""

    def __init__(self, address: Address) -> None:
        command = [program("ssh"), "-G"]
        if Path.home() != _account_home():
            own = Path.home() / ".ssh" / "config"
            command += ["-F", str(own) if own.is_file() else os.devnull]
        if address.user:
            command += ["-l", address.user]
        if address.port:
            command += ["-p", str(address.port)]
        hint = "Correct your SSH settings, in ~/.ssh/config."
        self._values: dict[str, list[str]] = {}
        for line in process.run([*command, address.name], hint=hint, timeout=60).splitlines():
            key, _, value = line.partition(" ")
            self._values.setdefault(key, []).append(value)
        self._typed_name = address.name
        self.host, self.user, self.port = self["hostname"], self["user"], int(self["port"])

    def __getitem__(self, key: str) -> str:
        """Empty for a setting that is absent or `none`."""
        return "" if self.is_none(key) else self._values.get(key, [""])[0]

    def is_none(self, key: str) -> bool:
        return self._values.get(key) == ["none"]

    def expanded(self, text: str) -> str:
        """Fills in the tokens that `ssh -G` leaves in commands and paths."""
        tokens = {
            "%": "%",
            "d": str(Path.home()),
            "h": self.host,
            "k": self["hostkeyalias"] or self._typed_name,
            "l": socket.gethostname(),
            "n": self._typed_name,
            "p": str(self.port),
            "r": self.user,
            "u": getpass.getuser(),
        }
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(self, text: str) -> Path:
        text = text.replace("__PROGRAMDATA__", os.environ.get("PROGRAMDATA", ""))
        path = Path(os.path.expanduser(os.path.expandvars(self.expanded(text))))
        if path.is_relative_to(_account_home() / ".ssh"):
            return Path.home() / path.relative_to(_account_home())
        return path

    def identity_files(self) -> list[Path]:
        return [self.path(text) for text in self._values.get("identityfile", ())]

    @property
    def known_as(self) -> str:
        """The host's name in a known_hosts file."""
        usual = self.host if self.port == 22 else f"[{self.host}]:{self.port}"
        return self["hostkeyalias"] or usual

    def known_keys(self) -> list[KnownKey]:
        found = []
        for key in ("userknownhostsfile", "globalknownhostsfile"):
            for path in filter(Path.is_file, map(self.path, re.split(_NEXT_PATH, self[key]))):
                command = [program("ssh-keygen"), "-F", self.known_as, "-f", str(path)]
                lines = process.attempt(command, timeout=60).stdout.decode(errors="replace")
                found += re.findall(r"(?m)^(?!#)(?:(@\S+)[ \t]+)?\S+[ \t]+(\S+)[ \t]+(\S+)", lines)
        return [KnownKey(*fields) for fields in found]
