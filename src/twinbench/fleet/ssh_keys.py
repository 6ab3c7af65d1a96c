"""The two checks of a login: that the host is the known one, and that we are the user."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey
from paramiko.pkey import UnknownKeyType

from twinbench.core.errors import TwinbenchError
from twinbench.fleet.ssh_settings import Settings

_UNREADABLE_KEY = (
    OSError,
    TypeError,  # it has a passphrase
    ValueError,
    UnknownKeyType,
    UnsupportedAlgorithm,
    paramiko.SSHException,
)


class KnownHostsOnly(paramiko.MissingHostKeyPolicy):
    """Fabric gives Paramiko no known keys, so every host's key comes here to be judged."""

    def __init__(self, settings: Settings) -> None:
        self._name = settings.known_as
        self._known = settings.known_keys()

    def transport(self, *arguments: Any, **keywords: Any) -> paramiko.Transport:
        """One that asks first for a kind of key that is known, since a host has several kinds."""
        transport = paramiko.Transport(*arguments, **keywords)
        kinds = {key.kind for key in self._known if not key.marker}
        if "ssh-rsa" in kinds:
            kinds |= {"rsa-sha2-512", "rsa-sha2-256"}
        options = transport.get_security_options()
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in kinds)
        return transport

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        markers = {known.marker for known in self._known if known.base64 == key.get_base64()}
        if "@revoked" in markers:
            raise TwinbenchError(
                f"the host key of {self._name} is revoked ({key.fingerprint})",
                "Ask the host's owner to replace it.",
            )
        if "" in markers:
            return
        if any(not known.marker for known in self._known):
            raise TwinbenchError(
                f"the host key of {self._name} has changed, to {key.fingerprint}",
                "Another machine may be answering. If the host's owner confirms the new key, run "
                f'`ssh-keygen -R "{self._name}"`, and then log in once with `ssh`.',
            )
        if any(known.marker == "@cert-authority" for known in self._known):
            raise TwinbenchError(
                f"the host key of {self._name} is unknown, and Paramiko checks no certificates",
                f"Add the key itself, {key.fingerprint}, to known_hosts.",
            )
        raise TwinbenchError(
            f"the host key of {self._name} is unknown ({key.fingerprint})",
            "Log in once with `ssh`, check that key, and let it be added to known_hosts.",
        )


class UsersKeys(AuthStrategy):
    """The agent's keys and the identity files, in the order of `ssh`. It never asks for anything.

    Paramiko's default stops at an identity file that is absent, and ignores `IdentitiesOnly`.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(paramiko.SSHConfig())
        self._settings = settings

    def get_sources(self) -> Iterator[AuthSource]:
        settings, paths = self._settings, self._settings.identity_files()
        named = {word for path in paths for word in _public_words(path)}
        with self._agent_keys() as held:
            keys: list[paramiko.PKey] = [key for key in held if key.get_base64() in named]
            if settings["identitiesonly"] != "yes":
                keys += [key for key in held if key.get_base64() not in named]
            yield from (InMemoryPrivateKey(settings.user, key) for key in keys)
        for path in paths:
            try:
                key = paramiko.PKey.from_path(path)
            except _UNREADABLE_KEY:
                continue
            yield InMemoryPrivateKey(settings.user, key)

    @contextlib.contextmanager
    def _agent_keys(self) -> Iterator[tuple[paramiko.AgentKey, ...]]:
        """As for `ssh`, an agent that does not answer has no keys."""
        agent, chosen = AgentSSH(), self._settings["identityagent"]
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, paramiko.SSHException):
                if sys.platform != "win32" and chosen not in ("", "SSH_AUTH_SOCK"):
                    link = stack.enter_context(socket.socket(socket.AF_UNIX))
                    link.connect(str(self._settings.path(chosen)))
                    agent._connect(link)  # type: ignore[attr-defined]
                elif not self._settings.is_none("identityagent"):
                    agent = stack.enter_context(contextlib.closing(paramiko.Agent()))
            yield agent.get_keys()


def _public_words(identity: Path) -> list[str]:
    """The words of an identity's public files. `IdentityFile` may name either half of a key."""
    stem = str(identity).removesuffix(".pub")
    paths = filter(Path.is_file, (Path(f"{stem}.pub"), Path(f"{stem}-cert.pub")))
    return [word for path in paths for word in path.read_text("latin-1").split()]
