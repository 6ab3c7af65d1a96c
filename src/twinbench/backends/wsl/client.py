"""Calling wsl.exe."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from twinbench.backends import host
from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.channel import Channel

# --------------------------------------------------------------------------------------------------
# Reading what wsl.exe prints, in any language and either encoding.


_PLATFORM = (
    "Turn on virtualisation in the firmware, run `wsl --install --no-distribution` as an "
    "administrator, and restart Windows."
)
INSTALL = (
    "Run `wsl --install --no-distribution` as an administrator and restart, or `wsl --update` if "
    "you have distros already."
)
# Where the Store installed WSL, Windows repairs it only from a file of this name.
_REPAIR = (
    "Copy the installer of this WSL version to a file named wsl.msi. Then, as an administrator, "
    "run `msiexec /fvamus` with that file's full path."
)
_DISK_HELD = (
    "Something holds the distro's disk, such as an antivirus, a backup or a program that syncs "
    "folders. Exclude TWINBENCH_HOME from it, or restart Windows."
)
_DISK_GONE = "Something removed the distro's disk, perhaps an antivirus: run `build-env`."
REMEDIES = {
    "WSL_E_DISTRO_NOT_FOUND": "The distro was removed meanwhile. Run the command again.",
    "ERROR_ALREADY_EXISTS": "Another distro took this name meanwhile. Run the command again.",
    "E_ILLEGAL_STATE_CHANGE": "An import is under way. Wait for it, or run `wsl --shutdown`.",
    "ERROR_FILE_EXISTS": "Another distro uses that folder, and was left alone. Run the command "
    "again for a new folder, or set TWINBENCH_HOME elsewhere.",
    "WSL_E_IMPORT_FAILED": "Check the free disk space, then run `clean` and `build-env`.",
    "WSL_E_NOT_A_LINUX_DISTRO": "The image lacks /etc and /bin/sh: check the manifest's `base`.",
    "ERROR_PATH_NOT_FOUND": "Check that TWINBENCH_HOME is on a local disk.",
    "ERROR_FILE_NOT_FOUND": "Something removed the image, perhaps an antivirus: run `build-env`.",
    "HCS/ERROR_FILE_NOT_FOUND": f"An upgrade lost WSL's own disks. {_REPAIR}",
    "WSL_E_CUSTOM_KERNEL_NOT_FOUND": "WSL cannot find the kernel or modules disk. Check that "
    "antivirus software has not removed it, and that TWINBENCH_HOME is on a local disk.",
    "E_ACCESSDENIED": "WSL's VM may not read the modules disk. Upgrade to WSL 2.7.5 or later, or "
    "set TWINBENCH_HOME outside your profile folder.",
    "HCS_E_HYPERV_NOT_INSTALLED": _PLATFORM,
    "HCS_E_SERVICE_NOT_AVAILABLE": _PLATFORM,
    "WSL_E_VIRTUAL_MACHINE_PLATFORM_REQUIRED": _PLATFORM,
    "WSL_E_WSL_OPTIONAL_COMPONENT_REQUIRED": _PLATFORM,
    "HCS_E_CONNECTION_TIMEOUT": "The VM did not boot in time. Check the side's kernel and "
    "arguments, or restart Windows.",
    "WSL_E_VM_CRASHED": "The VM crashed. Check the side's kernel, arguments and memory.",
    "WSL_E_LOCAL_SYSTEM_NOT_SUPPORTED": "Run twinbench as an ordinary user, not as SYSTEM.",
    "WSL_E_USER_NOT_FOUND": "The distro has lost its root account: run `clean`, then `build-env`.",
    "WSL_E_TTY_LIMIT": "Close some WSL terminals.",
    "E_INVALIDARG": "This WSL does not accept the command: run `wsl --update`.",
}


class Version(NamedTuple):
    wsl: str
    kernel: str
    windows: str

    @property
    def kernel_release(self) -> str:
        """How `uname -r` starts for the bundled kernel."""
        return self.kernel.partition("-")[0]


def decode(data: bytes) -> str:
    """wsl.exe writes UTF-16 unless it heeds WSL_UTF8; a guest's UTF-8 may follow in one stream."""
    if b"\0" not in data:
        return data.decode("utf-8-sig", "replace").replace("\r", "")
    end = data.rfind(b"\n\0") + 2
    if end == 1 or b"\0" in data[end:]:
        end = len(data)
    text = data[:end].decode("utf-16-le", "replace") + data[end:].decode(errors="replace")
    return text.replace("\r", "").removeprefix("\ufeff")


def refuse_stub(text: str) -> None:
    """Windows has a wsl.exe even without WSL. Its message is translated, but its link is not."""
    if "aka.ms/wslinstall" in text:
        raise TwinbenchError("WSL is not installed", INSTALL)


def version(text: str) -> Version:
    """By position, since the labels are translated."""
    found = [re.split("[:：]", line)[-1].strip() for line in text.splitlines() if line.strip()]
    if len(found) < 7 or not all(
        re.fullmatch(r"\d{1,9}(\.\d{1,9}){2,3}[\w.-]*", found[n], re.ASCII) for n in (0, 1)
    ):
        raise TwinbenchError(
            f"cannot read WSL's version from what `wsl --version` printed: {text.strip()[:200]!r}",
            "The WSL that ships inside Windows is too old: run `wsl --update` once.",
        )
    return Version(found[0], found[1], found[6])


def error_path(text: str) -> str:
    """Such as `Wsl/Service/WSL_E_DISTRO_NOT_FOUND`; the label before it is translated."""
    paths: list[str] = re.findall(r"\bWsl(?:/\w+)+", text, re.ASCII)
    return paths[-1] if paths else ""


def _failed_to_attach(text: str) -> bool:
    """Older WSL calls that step MountVhd."""
    return bool({"MountDisk", "MountVhd"} & set(error_path(text).split("/")))


def is_disk_held(text: str) -> bool:
    """Whether a disk is there, and WSL could not attach it. That often passes."""
    return _failed_to_attach(text) and not error_path(text).endswith("_NOT_FOUND")


def remedy(text: str) -> str:
    """The middle of an error's path changes between versions, so only its end is matched."""
    parts = error_path(text).split("/")
    # Every translation names the disk.
    if _failed_to_attach(text) and "ext4.vhdx" in text:
        return _DISK_HELD if is_disk_held(text) else _DISK_GONE
    if known := REMEDIES.get("/".join(parts[-2:])) or REMEDIES.get(parts[-1]):
        return known
    if "execvpe" in text:
        return "A program is missing from the distro; the image needs /bin/sh and busybox."
    return "Something may have stopped WSL. Run `wsl --shutdown`, try again, and see `doctor`."


def warnings(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.startswith("wsl: ")]


def default_distro(listing: str) -> str:
    """From `wsl --list --verbose`."""
    match = re.search(r"(?m)^\* (\S+)", listing)
    return match[1] if match else ""


def wsl1_distros(listing: str) -> list[str]:
    """From `wsl --list --verbose`."""
    return re.findall(r"(?m)^[* ] (\S+) .* 1 *$", listing)


# --------------------------------------------------------------------------------------------------
# Calling wsl.exe.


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
                f"On Windows: {INSTALL} On Linux, use --backend local.",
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

    def version(self) -> Version:
        done = self._attempt("--version")
        refuse_stub(decode(done.stdout) + decode(done.stderr))
        return version(decode(done.stdout))

    def _names(self, which: str) -> list[str]:
        try:
            names = decode(self._run("--list", "--quiet", which).stdout).split()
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
        return decode(self._attempt("--list", "--verbose").stdout)

    def default_distro(self) -> str:
        return default_distro(self._table())

    def wsl1_distros(self) -> list[str]:
        return wsl1_distros(self._table())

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
                if not is_disk_held(error.message):
                    raise
                cause = error_path(error.message)
                self._reporter.note(f"WSL did not start ({cause}); trying again in {seconds} s.")
            time.sleep(seconds)
        return start()

    def shell_output(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        return self.patiently(lambda: self.shell_once(name, script, timeout))

    def shell_once(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        """Runs one line of shell. Returns its output, and WSL's own warnings."""
        done = self._run(*self.command(name, "/bin/sh", "-c", script)[1:], timeout=timeout)
        return done.stdout, warnings(decode(done.stderr))


def diagnose(stdout: bytes, stderr: bytes) -> tuple[str, str]:
    """wsl.exe prints its errors on standard output."""
    text = f"{decode(stderr)}\n{decode(stdout)}"
    return process.last_lines(text), remedy(text)
