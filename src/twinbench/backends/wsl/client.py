"""Calling wsl.exe."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from twinbench.backends import host
from twinbench.backends.wsl import output
from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.channel import Channel

T = TypeVar("T")

# How long wsl.exe may take to end by itself after the guest's last word.
EXIT_SECONDS = 2.0
RETRY_SECONDS = (2, 10, 30)


def executable() -> str | None:
    """None where WSL is not installed."""
    if chosen := os.environ.get("TWINBENCH_WSL_EXE"):
        return chosen
    # In an SSH session, Windows' own wsl.exe may fail to reach a WSL that the Store installed.
    if "SSH_CONNECTION" in os.environ and (own := install_folder() / "wsl.exe").is_file():
        return str(own)
    # Without one of these, Windows' own wsl.exe is too old, or is a stub that waits for a key.
    folders = install_folder(), Path(os.environ.get("LOCALAPPDATA", ""), "Microsoft", "WindowsApps")
    is_installed = any(os.path.lexists(folder / "wsl.exe") for folder in folders)
    return _windows_own() if is_installed else None


def _windows_own() -> str | None:
    if sys.platform != "win32":
        return None
    # Not by PATH, which on Windows starts with the current folder.
    return shutil.which(Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "wsl.exe"))


def install_folder() -> Path:
    registered = host.registry(
        r"SOFTWARE\Microsoft\Windows\CurrentVersion\Lxss\MSI", "InstallLocation"
    )
    usual = Path(os.environ.get("PROGRAMFILES", r"C:\Program Files"), "WSL")
    return Path(os.environ.get("TWINBENCH_WSL_DIR") or registered or usual)


def environment() -> dict[str, str]:
    quieting = ("WSL_DISABLE_WARNINGS", "WSLENV")
    return {key: value for key, value in os.environ.items() if key not in quieting} | {
        "WSL_UTF8": "1"
    }


def _checked(name: str) -> str:
    """wsl.exe keeps the quotes around a name, so a name must never need any."""
    if not re.fullmatch(r"\w[\w.-]{0,255}", name, re.ASCII):
        raise TwinbenchError(f"{name!r} cannot be a distro's name", "Use ASCII letters and digits.")
    return name


class Client:
    def __init__(self, reporter: Reporter | None = None) -> None:
        if host.is_inside_wsl():
            raise TwinbenchError(
                "the wsl backend restarts WSL's VM, which would end this very distro, "
                "so twinbench must run on Windows",
                "Run it from PowerShell, with Python for Windows. To measure inside the running "
                "VM, add --backend local.",
            )
        found = executable()
        if found is None:
            raise TwinbenchError(
                "there is no wsl.exe here, or only the one that ships inside Windows",
                f"On Windows: {output.INSTALL} On Linux, use --backend local.",
            )
        self._exe = found
        self._reporter = reporter or Reporter()
        self.listed: set[str] = set()  # every distro that WSL has named so far

    def _attempt(self, *arguments: str, timeout: float = 180) -> subprocess.CompletedProcess[bytes]:
        return process.attempt([self._exe, *arguments], timeout=timeout, env=environment())

    def _run(self, *arguments: str, timeout: float = 180) -> subprocess.CompletedProcess[bytes]:
        done = self._attempt(*arguments, timeout=timeout)
        if done.returncode:
            said, hint = diagnose(done.stdout, done.stderr)
            raise TwinbenchError(f"`wsl {' '.join(arguments[:2])}` failed:\n{said}", hint)
        return done

    def version(self) -> output.Version:
        done = self._attempt("--version")
        output.refuse_stub(output.decode(done.stdout) + output.decode(done.stderr))
        return output.version(output.decode(done.stdout))

    def _names(self, which: str) -> list[str]:
        try:
            names = output.decode(self._run("--list", "--quiet", which).stdout).split()
        except TwinbenchError as error:
            if "WSL_E_DEFAULT_DISTRO_NOT_FOUND" in error.message:  # how older WSL says "none"
                return []
            raise
        self.listed = self.listed.union(names)
        return names

    def distros(self) -> list[str]:
        return self._names("--all")

    def running(self) -> list[str]:
        return self._names("--running")

    def _table(self) -> str:
        """With no distros this list fails, which here just means that it has no rows."""
        return output.decode(self._attempt("--list", "--verbose").stdout)

    def default_distro(self) -> str:
        return output.default_distro(self._table())

    def wsl1_distros(self) -> list[str]:
        return output.wsl1_distros(self._table())

    def import_tar(self, name: str, folder: Path, tar: Path) -> None:
        paths = map(files.real_path, (folder, tar))
        self._run("--import", _checked(name), *paths, "--version", "2", timeout=3600)

    def unregister(self, name: str) -> None:
        self._run("--unregister", _checked(name))

    def terminate(self, name: str) -> None:
        self._attempt("--terminate", _checked(name))

    def shutdown(self) -> None:
        self._run("--shutdown")

    def command(self, name: str, *arguments: str) -> list[str]:
        """With --exec, no shell in the guest reinterprets the arguments."""
        return [self._exe, "-d", _checked(name), "-u", "root", "--cd", "/", "--exec", *arguments]

    def open_channel(self, name: str, script: bytes) -> Channel:
        """Starts a script of any length."""
        command = self.command(name, "/bin/sh", "-s")
        return Channel(command, diagnose, stdin=script, env=environment(), grace=EXIT_SECONDS)

    def patiently(self, start: Callable[[], T]) -> T:
        """Tries again while WSL cannot attach a disk. No command has run in such a try."""
        for seconds in RETRY_SECONDS:
            try:
                return start()
            except TwinbenchError as error:
                if not output.is_disk_held(error.message):
                    raise
                cause = output.error_path(error.message)
                self._reporter.note(f"WSL did not start ({cause}); trying again in {seconds} s.")
            time.sleep(seconds)
        return start()

    def shell_output(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        return self.patiently(lambda: self.shell_once(name, script, timeout))

    def shell_once(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        """Runs one line of shell. Returns its output, and WSL's own warnings."""
        done = self._run(*self.command(name, "/bin/sh", "-c", script)[1:], timeout=timeout)
        return done.stdout, output.warnings(output.decode(done.stderr))


def diagnose(stdout: bytes, stderr: bytes) -> tuple[str, str]:
    """wsl.exe prints its errors on standard output."""
    text = f"{output.decode(stderr)}\n{output.decode(stdout)}"
    return process.last_lines(text), output.remedy(text)
