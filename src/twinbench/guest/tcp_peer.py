"""The host's end of a TCP benchmark. programs/tb-sockets.c is the other end, and does the timing.

The host never listens. It connects to a port of 127.0.0.1 that it chose itself, and only after the
guest has reported that it is listening. Whatever the guest asks for, the host only discards bytes,
echoes them, or sends random ones.
"""

import contextlib
import os
import re
import secrets
import socket
import threading
import time
from typing import Self

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background

LOCALHOST = "127.0.0.1"
# How long the host tries to reach the guest. tb-sockets.c waits for the same time.
_TIMEOUT_SECONDS = 30.0
# These lie below the ephemeral ports of Linux and Windows. The guest must bind a fixed port: under
# mirrored networking, WSL 2.6 does not tell Windows of a port that the kernel chose.
_PORTS = range(20000, 32000)
_REQUEST_BYTES = 32
_REQUEST = re.compile(rb"(send|receive|round-trips) +(\d+) *")


class TcpPeer:
    """Serves the guest's TCP benchmarks in a background thread, until the `with` block ends."""

    def __init__(self, guest_address: str = LOCALHOST) -> None:
        self.guest_address = guest_address  # where the guest must listen to be reached
        self.port = _free_port()
        self.key = secrets.token_hex(16)
        self._guest_listens = threading.Event()
        self._has_ended = threading.Event()
        self._connection: socket.socket | None = None

    def __enter__(self) -> Self:
        Background(self._serve_until_closed)
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._guest_listens.set()
        if connection := self._connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def guest_is_listening(self) -> None:
        """Tells the background thread to connect now."""
        self._guest_listens.set()

    def _serve_until_closed(self) -> None:
        while not self._has_ended.is_set():
            self._guest_listens.wait()
            self._guest_listens.clear()
            # Under NAT, WSL looks for new listeners only once a second.
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while time.monotonic() < deadline and not self._has_ended.is_set():
                if self._try_to_serve():
                    break
                time.sleep(0.05)

    def _try_to_serve(self) -> bool:
        """Connects once, and returns whether the guest answered. The guest reports any later
        failure."""
        request = None
        with (
            contextlib.suppress(OSError),
            socket.create_connection((LOCALHOST, self.port), timeout=0.5) as connection,
        ):
            self._connection = connection
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.sendall(self.key.encode())
            with connection.makefile("rb", buffering=0) as stream:
                received = b"".join(stream.read(1) or b"" for _ in range(_REQUEST_BYTES))
            if request := _REQUEST.fullmatch(received):
                self._guest_listens.clear()
                connection.settimeout(None)  # with a time limit, Python polls before every call
                _serve(connection, request[1], int(request[2]))
        return request is not None


def _serve(connection: socket.socket, work: bytes, amount: int) -> None:
    """Does the host's part of a request. `work` is named as the guest sees it.

    Data moves in calls of 1 MiB, so that nearly all of the time is the kernel's and not Python's.
    """
    block = memoryview(bytearray(os.urandom(limits.MIB)))
    _echo(connection, 1)
    if work == b"round-trips":
        _echo(connection, amount)
    elif work == b"send":
        left = amount * limits.MIB
        while left > 0:
            count = connection.recv_into(block, min(left, limits.MIB), socket.MSG_WAITALL)
            if not count:
                return
            left -= count
        connection.sendall(b".")
    else:
        connection.recv(1)
        for _ in range(amount):
            connection.sendall(block)
    # Wait for the guest to close first, because WSL's relay stops as soon as either end closes.
    connection.recv(1)


def _echo(connection: socket.socket, count: int) -> None:
    for _ in range(count):
        byte = connection.recv(1)
        if not byte:
            return
        connection.send(byte)


def _free_port() -> int:
    for _ in range(100):
        with contextlib.suppress(OSError), socket.socket() as probe:
            port = secrets.choice(_PORTS)
            probe.bind((LOCALHOST, port))
            return port
    raise TwinbenchError(
        f"no port of {LOCALHOST} from {_PORTS[0]} to {_PORTS[-1]} could be used",
        "Leave out the benchmarks that use TCP, with --only.",
    )
