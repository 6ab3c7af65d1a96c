"""Downloading through the host's apt, so that its proxies, passwords and certificates apply.

apt alone would wait for a dripping mirror for ever, so this watches it.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.core import process
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.store import pace

PROGRAM = "/usr/lib/apt/apt-helper"
_OPTIONS = (
    "-qq",
    "-oAPT::Sandbox::User=root",  # apt's own user cannot write to our scratch folder
    "-oAcquire::Retries=1",
    # apt 2.6 can hang for ever after a delayed retry, so twinbench makes the pauses itself.
    "-oAcquire::Retries::Delay=false",
)
_NETWORK_FAULT = re.compile(
    r"Could not (handshake|connect)|Unable to connect|Connection (failed|timed out)"
    r"|Error (reading from|writing to) (the )?server|Temporary failure|  (408|429|5\d\d)  "
)


class Wanted(NamedTuple):
    url: str
    target: Path
    sha256: str = ""


class _NetworkError(TwinbenchError):
    """apt failed in a way that another try may get past."""


def is_installed() -> bool:
    return sys.platform == "linux" and os.access(PROGRAM, os.X_OK)


class Download:
    """It may go on for as long as its files grow.

    `tend` is called often while apt runs, and once after it has ended in any way.
    """

    def __init__(self, what: str, note: pace.Note, tend: Callable[[], None] = lambda: None) -> None:
        self._what = what
        self._note = note
        self._tend = tend
        self._watch = pace.Watch(what, note)
        self._largest: dict[Path, int] = {}

    def run(self, waiting: Callable[[], Sequence[Wanted]]) -> None:
        """`waiting` gives the files for each try. An absent file does not stop the others."""
        for number, pause in enumerate(pace.PAUSES):
            with contextlib.suppress(_NetworkError):
                return self._try(waiting())
            if number == 0:
                self._note(f"apt could not download {self._what}; trying again.")
            time.sleep(pause)
        self._try(waiting())

    def _try(self, files: Sequence[Wanted]) -> None:
        if not files:
            return
        command = [PROGRAM, *_OPTIONS, "download-file"]
        for url, target, sha256 in files:
            command += [url, str(target), f"SHA256:{sha256}" if sha256 else ""]
            self._largest.setdefault(target, 0)
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                process.tethered(command),
                env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "", **_socks_proxies()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as child:
                try:
                    self._follow(child)
                finally:
                    child.kill()
                    self._tend()
            output.seek(0)
            said = output.read().decode(errors="replace")
        if child.returncode:
            raise self._failure(said)

    def _failure(self, said: str) -> TwinbenchError:
        causes = re.findall(r"(?m)^E: Failed to fetch .*", said)
        if causes and all(re.search(r"  4(04|10) ", cause) for cause in causes):
            return NotOnMirrorError(f"{self._what} is not on the mirror")
        message = hide_passwords(f"apt cannot download {self._what}:\n{process.last_lines(said)}")
        if _NETWORK_FAULT.search(said) and "Certificate verification failed" not in said:
            return _NetworkError(message)
        return TwinbenchError(message)

    def _follow(self, child: subprocess.Popen[bytes]) -> None:
        while child.returncode is None:
            try:
                child.wait(pace.POLL_SECONDS)
            except subprocess.TimeoutExpired:
                self._tend()
                self._watch.check(self._received())

    def _received(self) -> int:
        for path, size in self._largest.items():
            with contextlib.suppress(FileNotFoundError):
                self._largest[path] = max(path.stat().st_size, size)
        return sum(self._largest.values())


def _socks_proxies() -> dict[str, str]:
    """A SOCKS 5 proxy as apt wants it: apt ignores ALL_PROXY, and knows only `socks5h`."""
    from urllib.request import getproxies_environment  # slow to import

    named = getproxies_environment()
    for_apt: dict[str, str] = {}
    for scheme in ("http", "https"):
        kind, _, address = named.get(scheme, named.get("all", "")).partition("://")
        if kind.lower() in ("socks", "socks5", "socks5h"):
            for_apt |= {f"{scheme}_proxy": f"socks5h://{address}", "no_proxy": named.get("no", "")}
    return for_apt
