"""Connecting to a host of which some addresses never answer, as where IPv6 is dead (RFC 8305)."""

import itertools
import socket
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from urllib3 import connection, connectionpool, exceptions

from twinbench.core.parallel import Background

CONNECT_SECONDS = 7.0
HEAD_START_SECONDS = 0.25  # of each address over the next one


def connect(host: str, port: int) -> socket.socket:
    """Starts one address after another, and returns the first connection that is made."""
    waiting = _by_turns(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    racing: set[Future[socket.socket]] = set()
    while True:
        if waiting:
            racing.add(Background(partial(_open, waiting.pop(0))).future)
        ended, _ = wait(racing, HEAD_START_SECONDS if waiting else None, FIRST_COMPLETED)
        for attempt in ended:
            racing.remove(attempt)
            if not attempt.exception() or not (racing or waiting):
                for loser in racing:
                    loser.add_done_callback(_close)
                return attempt.result()


def _by_turns(addresses: list[Any]) -> list[Any]:
    """IPv6 and IPv4 alternate. The system's first choice stays first."""
    families: dict[int, list[Any]] = {}
    for address in addresses:
        families.setdefault(address[0], []).append(address)
    return [item for turn in itertools.zip_longest(*families.values()) for item in turn if item]


def _open(address: Any) -> socket.socket:
    family, kind, protocol, _, place = address
    attempt = socket.socket(family, kind, protocol)
    try:
        attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attempt.settimeout(CONNECT_SECONDS)
        attempt.connect(place)
    except OSError:
        attempt.close()
        raise
    return attempt


def _close(attempt: Future[socket.socket]) -> None:
    if not attempt.exception():
        attempt.result().close()


class _Plain(connection.HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """urllib3's own SOCKS support replaces this method too."""
        try:
            return connect(self.host, self.port)
        except OSError as error:
            raise exceptions.NewConnectionError(self, str(error)) from error


class _Secure(_Plain, connection.HTTPSConnection):
    pass


class _PlainPool(connectionpool.HTTPConnectionPool):
    ConnectionCls = _Plain


class _SecurePool(connectionpool.HTTPSConnectionPool):
    ConnectionCls = _Secure


POOLS = {"http": _PlainPool, "https": _SecurePool}
