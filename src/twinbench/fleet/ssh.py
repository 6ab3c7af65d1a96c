"""Opening a Fabric connection where `ssh` would open one."""

import contextlib
import logging
import socket
import sys
import threading
from collections.abc import Iterator

import fabric
import paramiko

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.fleet.hosts import Address
from twinbench.fleet.ssh_keys import KnownHostsOnly, UsersKeys
from twinbench.fleet.ssh_settings import Settings

FAILURES = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)

_CONNECT_SECONDS = 30
_MOST_JUMPS = 8
# By default, sshd turns logins away at random while ten others are under way.
_logins_to_jump_hosts = threading.Semaphore(8)

# With no handler, Python would print a traceback for each failure that Paramiko logs.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@contextlib.contextmanager
def connected(address: Address) -> Iterator[fabric.Connection]:
    with contextlib.ExitStack() as stack:
        settings = Settings(address)
        yield _log_in(settings, _gateway(settings, [], stack, 0), stack)


def _gateway(
    settings: Settings, earlier_jumps: list[str], stack: contextlib.ExitStack, depth: int
) -> fabric.Connection | str | None:
    """The way to a host: an open connection to its last jump host, or a command, or neither."""
    jumps = earlier_jumps or [jump for jump in settings["proxyjump"].split(",") if jump]
    if not jumps:
        if settings["proxycommand"] and sys.platform == "win32":
            raise TwinbenchError("Paramiko cannot use ProxyCommand on Windows", "Use ProxyJump.")
        return settings.expanded(settings["proxycommand"]) or None
    if depth == _MOST_JUMPS:
        raise TwinbenchError("ProxyJump leads in a circle", "Correct it in ~/.ssh/config.")
    try:
        last = Settings(Address.parse(settings.expanded(jumps[-1])))
    except BadValueError as error:
        raise TwinbenchError(f"ProxyJump: {error.message}", "Write it as user@name:port.") from None
    gateway = _gateway(last, jumps[:-1], stack, depth + 1)
    with _logins_to_jump_hosts:
        return _log_in(last, gateway, stack)


def _log_in(
    settings: Settings, gateway: fabric.Connection | str | None, stack: contextlib.ExitStack
) -> fabric.Connection:
    policy = KnownHostsOnly(settings)
    seconds = int(settings["connecttimeout"] or 0) or _CONNECT_SECONDS
    connection = fabric.Connection(
        settings.host,
        settings.user,
        settings.port,
        config=fabric.Config(lazy=True),  # which reads no file: `settings` has it all
        gateway=gateway,
        forward_agent=False,
        connect_timeout=seconds,
        connect_kwargs={
            "auth_strategy": UsersKeys(settings),
            "banner_timeout": seconds,
            "channel_timeout": _CONNECT_SECONDS,
            "transport_factory": policy.transport,
        },
    )
    connection.client.set_missing_host_key_policy(policy)
    stack.callback(_close, connection)
    try:
        connection.open()
    except paramiko.AuthenticationException:
        raise TwinbenchError(
            f"{settings.user}@{settings.host} accepted none of your keys",
            "Put your public key in its authorized_keys file. A key with a passphrase must be in "
            "the SSH agent (`ssh-add`). twinbench sends no passwords.",
        ) from None
    except (*FAILURES, UnicodeError) as error:
        raise TwinbenchError(
            f"cannot connect to {settings.host}, port {settings.port}: {cause(error)}",
            "Check that it is on, and that `ssh` reaches it.",
        ) from None
    if not connection.transport.is_authenticated():
        raise TwinbenchError(
            f"{settings.host} asks for more than one key, such as a password or a code",
            "Use an account there for which a key is enough.",
        )
    if isinstance(link := connection.transport.sock, socket.socket):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each request waits 40 ms
    return connection


def _close(connection: fabric.Connection) -> None:
    """Fabric's own `close` leaves a connection open if its login failed."""
    with contextlib.suppress(*FAILURES):
        connection.client.close()


def cause(error: Exception) -> str:
    if isinstance(error, paramiko.ssh_exception.NoValidConnectionsError):
        error = next(iter(error.errors.values()))
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return getattr(error, "strerror", None) or str(error) or "it closed the connection"
