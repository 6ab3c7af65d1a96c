"""Connections from Windows' localhost to the listeners of a guest command.

Run as a script in the guest's network namespace, this file carries one such connection.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

_LISTENING = "0A"
_ANY_OR_LOOPBACK = ("00000000", "0100007F")


def is_reachable(settings):
    mode = settings.get("wsl2.networkingmode", "none")
    return mode == "mirrored" or (mode != "none" and settings.get("wsl2.localhostforwarding", True))


def forward(machine, process, mode):
    """Mirror the guest's listeners on the host, for as long as its command runs."""
    # WSL's relay finds listeners by looking from time to time. Mirrored mode is told of each bind.
    pause = 0.02 if mode == "mirrored" else 0.25
    listeners, carriers = {}, []
    while process.poll() is None:
        ports = _listening_ports(process.pid)
        for port in listeners.keys() - ports:
            listeners.pop(port).close()
        for port in ports - listeners.keys():
            listeners[port] = socket.create_server(("127.0.0.1", port))
        next_look = time.monotonic() + pause
        while (left := next_look - time.monotonic()) > 0:
            for listener in select.select(list(listeners.values()), [], [], left)[0]:
                machine.forwarded.append(mode)
                carriers.append(_start_carrier(listener, process.pid))
    for listener in listeners.values():
        listener.close()
    for carrier in carriers:
        carrier.kill()
        carrier.wait()


def _listening_ports(pid):
    with contextlib.suppress(OSError):
        # For its first moments, the process is still in the host's namespace.
        if os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"):
            rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()]
            bound = [row[1].split(":") for row in rows if row[3] == _LISTENING]
            return {int(port, 16) for address, port in bound if address in _ANY_OR_LOOPBACK}
    return set()


def _start_carrier(listener, pid):
    entering = ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]
    port = str(listener.getsockname()[1])
    with listener.accept()[0] as caller:
        return subprocess.Popen([*entering, sys.executable, "-IS", __file__, port], stdin=caller)


def _carry(port):
    """Like WSL's relay, this ends both directions as soon as one ends."""
    caller, guest = socket.socket(fileno=0), socket.create_connection(("127.0.0.1", port))
    other = {caller: guest, guest: caller}
    while True:
        for source in select.select(list(other), [], [])[0]:
            if not (data := source.recv(0x20000)):
                return
            other[source].sendall(data)


if __name__ == "__main__":
    with contextlib.suppress(OSError):
        _carry(int(sys.argv[1]))
