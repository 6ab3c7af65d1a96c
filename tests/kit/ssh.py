"""Real SSH servers on loopback, each a host with a twinbench home of its own."""

import contextlib
import getpass
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.kit import write
from tests.kit.cli import wait_until
from twinbench.core import process


def new_key(path, kind="ed25519", passphrase=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ssh-keygen", "-qt", kind, "-N", passphrase, "-C", "", "-f", path], check=True)
    return path


def public(key):
    return Path(f"{key}.pub").read_text().strip()


def _processes():
    """The parent and the session of each live process."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if state != "Z":
                found[int(path.parent.name)] = int(parent), int(session)
    return found


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not _processes().keys() & set(pids))


class Sshd:
    def __init__(self, folder, authorized, variables):
        self.name, self.folder, self.home = folder.name, folder, folder / "twinbench"
        self.key = new_key(folder / "host_key")
        self.more_settings = ""
        self.variables = {
            "HOME": folder,
            "PATH": f"{folder}/bin:/usr/bin:/bin",
            "TWINBENCH_HOME": self.home,
            "TWINBENCH_WSLCONFIG": folder / ".wslconfig",
            "TWINBENCH_CALM_SECONDS": 0,
            "TWINBENCH_TEST_SERVER": folder,  # marks the processes that this server started
        } | variables
        write(folder / "authorized_keys", public(authorized))
        self.install(f'exec {shlex.quote(sys.executable)} -m twinbench "$@"')
        # Bound but not listening: this keeps the port ours, also while the server is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self._server = None

    def install(self, script):
        """Makes `twinbench` a script that first records how it was called."""
        text = f'#!/bin/sh\necho "$*" >> "$HOME/commands"\n{script}\n'
        write(self.folder / "bin/twinbench", text).chmod(0o755)

    def commands(self):
        path = self.folder / "commands"
        return path.read_text().splitlines() if path.exists() else []

    def logins(self):
        """How many there were since the server started."""
        return (self.folder / "log").read_text().count("Accepted ")

    def start(self):
        variables = " ".join(f'"{name}={value}"' for name, value in self.variables.items())
        settings = f"""{self.more_settings}
            ListenAddress 127.0.0.1:{self.port}
            HostKey "{self.key}"
            AuthorizedKeysFile "{self.folder}/authorized_keys"
            AuthenticationMethods publickey
            PermitUserRC no
            PidFile none
            StrictModes no
            SetEnv {variables}
        """
        if os.getuid() == 0:  # as root, sshd insists on this empty folder
            Path("/run/sshd").mkdir(exist_ok=True)
        log = write(self.folder / "log", "")
        config = write(self.folder / "sshd_config", settings)
        self._server = subprocess.Popen([process.find("sshd"), "-D", "-f", config, "-E", log])
        wait_until(lambda: "listening" in log.read_text() or self._server.poll() is not None)
        assert self._server.poll() is None, log.read_text()
        return self

    def _started_here(self, word=""):
        mark, found = f"TWINBENCH_TEST_SERVER={self.folder}\0".encode(), []
        for pid in _processes():
            with contextlib.suppress(OSError):
                variables, line = (Path(f"/proc/{pid}/{n}") for n in ("environ", "cmdline"))
                if mark in variables.read_bytes() and word.encode() in line.read_bytes():
                    found.append(pid)
        return found

    def workers(self):
        return self._started_here("--as-host\0work\0")

    def connections(self):
        """The processes of sshd that serve a connection."""
        return [pid for pid, (parent, _) in _processes().items() if parent == self._server.pid]

    def kill(self):
        """Kills sshd and, as Windows does, every process of its sessions."""
        if self._server:
            known = _processes()
            leaders = self._started_here("--as-host\0greet\0")
            sessions = {known[pid][1] for pid in (*leaders, *self.connections()) if pid in known}
            sessions.discard(os.getsid(0))
            _kill([self._server.pid, *(pid for pid in known if known[pid][1] in sessions)])
            self._server.wait()
            self._server = None

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        self.kill()
        _kill(self._started_here())
        self._reserved.close()


class Fleet(contextlib.ExitStack):
    """A user whose SSH settings name the servers that `add` starts.

    `ssh` ignores HOME. With `path` as PATH, it reads these settings and none of the real user's.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self.home = folder, folder / "user"
        self.key = new_key(self.home / ".ssh/id_ed25519")
        self.known_hosts = write(self.home / ".ssh/known_hosts", "")
        files = f'IdentityFile "{self.key}"\nUserKnownHostsFile "{self.known_hosts}"'
        own = f"Host *\n{files}\nGlobalKnownHostsFile /dev/null\nIdentityAgent none\n"
        self.config = write(self.home / ".ssh/config", own)
        real = shlex.join([process.find("ssh"), "-F", str(self.config)])
        write(self.home / "bin/ssh", f'#!/bin/sh\nexec {real} "$@"\n').chmod(0o755)
        self.path = f"{self.home}/bin:{os.environ['PATH']}"
        self.user = getpass.getuser()

    def add(self, name, **variables):
        server = Sshd(self.folder / name, self.key, variables)
        self.callback(server.close)
        with self.config.open("a") as file:
            file.write(f"Host {name}\n  HostName 127.0.0.1\n  Port {server.port}\n")
        with self.known_hosts.open("a") as file:
            file.write(f"[127.0.0.1]:{server.port} {public(server.key)}\n")
        return server.start()

    def prefer(self, settings):
        """The first value of a setting counts."""
        write(self.config, f"{settings}\n{self.config.read_text()}")
