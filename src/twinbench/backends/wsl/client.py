"""Runs wsl.exe, and reads what it prints.

`Client` has a method for each command that twinbench needs. The functions below it parse the
output, which may be in any language, and in UTF-8 or UTF-16. So they rely on positions and error
codes, and never on English words.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from twinbench.backends import host
from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.channel import Channel

_PLATFORM = (
    "Turn on virtualisation in the firmware, run `wsl --install --no-distribution` as an "
    "administrator, and restart Windows."
)
_INSTALL = (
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
_DISK_GONE = "Something removed the distro's disk, perhaps an antivirus: run `twinbench build-env`."
# The hint for each of WSL's error codes, by the last one or two parts of the error's path.
REMEDIES = {
    "WSL_E_DISTRO_NOT_FOUND": "The distro was removed meanwhile. Run the command again.",
    "ERROR_ALREADY_EXISTS": "Another distro took this name meanwhile. Run the command again.",
    "E_ILLEGAL_STATE_CHANGE": "An import is under way. Wait for it, or run `wsl --shutdown`.",
    "ERROR_FILE_EXISTS": "Another distro uses that folder, and was left alone. Run the command "
    "again for a new folder, or set TWINBENCH_HOME elsewhere.",
    "WSL_E_IMPORT_FAILED": (
        "Check the free disk space, then run `twinbench clean` and `twinbench build-env`."
    ),
    "WSL_E_NOT_A_LINUX_DISTRO": "The image lacks /etc and /bin/sh: check the manifest's `base`.",
    "ERROR_PATH_NOT_FOUND": "Check that TWINBENCH_HOME is on a local disk.",
    "ERROR_FILE_NOT_FOUND": (
        "Something removed the image, perhaps an antivirus: run `twinbench build-env`."
    ),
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
    "WSL_E_USER_NOT_FOUND": (
        "The distro has lost its root account: run `twinbench clean`, then `twinbench build-env`."
    ),
    "WSL_E_TTY_LIMIT": "Close some WSL terminals.",
    "E_INVALIDARG": "This WSL does not accept the command: run `wsl --update`.",
}

T = TypeVar("T")

# How long wsl.exe may take to exit after the guest's last record, before it is killed. A longer
# time only delays the boots in which it hangs. The value was chosen by judgement.
EXIT_SECONDS = 2.0
# The pauses before each new try when a disk is held, as by a virus scanner. Longer pauses outlast
# more scans, and delay the error when the disk stays held. Chosen by judgement.
RETRY_SECONDS = (2, 10, 30)
# Windows's limit on a command line, in UTF-16 code units. It counts the NUL at the end.
_COMMAND_LINE_LIMIT = 32767


class Version(NamedTuple):
    """The versions that `wsl --version` prints."""

    wsl: str
    kernel: str
    windows: str

    @property
    def kernel_release(self) -> str:
        """How `uname -r` starts for the bundled kernel."""
        return self.kernel.partition("-")[0]


class Client:
    """The commands of wsl.exe. Creating one raises if WSL cannot be driven from here."""

    def __init__(self, reporter: Reporter | None = None) -> None:
        if host.is_inside_wsl():
            raise TwinbenchError(
                "the wsl backend restarts WSL's VM, which would end this very distro, "
                "so twinbench must run on Windows",
                "Run it from PowerShell, with Python for Windows, in a folder on a Windows drive. "
                "To measure inside the running VM, add --backend local.",
            )
        found = executable()
        if found is None:
            raise TwinbenchError(
                "there is no wsl.exe here, or only the old one that comes with Windows",
                f"On Windows: {_INSTALL} On Linux, use --backend local.",
            )
        self._exe = found
        self._reporter = reporter or Reporter()
        self.listed: set[str] = set()  # every distro that WSL has named so far

    def _attempt(self, *arguments: str, timeout: float = 180) -> subprocess.CompletedProcess[bytes]:
        return process.attempt([self._exe, *arguments], timeout=timeout, env=environment())

    def _run(self, *arguments: str, timeout: float = 180) -> subprocess.CompletedProcess[bytes]:
        done = self._attempt(*arguments, timeout=timeout)
        if done.returncode:
            cause, hint = diagnose(done.stdout, done.stderr)
            raise TwinbenchError(f"`wsl {' '.join(arguments[:2])}` failed:\n{cause}", hint)
        return done

    def version(self) -> Version:
        done = self._attempt("--version")
        _refuse_stub(decode(done.stdout) + decode(done.stderr))
        return version(decode(done.stdout))

    def _list_distros(self, which: str) -> list[str]:
        try:
            names = decode(self._run("--list", "--quiet", which).stdout).split()
        except TwinbenchError as error:
            if "WSL_E_DEFAULT_DISTRO_NOT_FOUND" in error.message:  # how older WSL says "none"
                return []
            raise
        self.listed = self.listed.union(names)
        return names

    def distros(self) -> list[str]:
        return self._list_distros("--all")

    def running(self) -> list[str]:
        return self._list_distros("--running")

    def _verbose_list(self) -> str:
        """Returns `wsl --list --verbose`. It fails if there are no distros, which is ignored."""
        return decode(self._attempt("--list", "--verbose").stdout)

    def default_distro(self) -> str:
        return default_distro(self._verbose_list())

    def wsl1_distros(self) -> list[str]:
        return wsl1_distros(self._verbose_list())

    def import_tar(self, name: str, folder: Path, tar: Path) -> None:
        paths = map(files.real_path, (folder, tar))
        self._run("--import", _checked_name(name), *paths, "--version", "2", timeout=3600)

    def unregister(self, name: str) -> None:
        self._run("--unregister", _checked_name(name))

    def terminate(self, name: str) -> None:
        self._attempt("--terminate", _checked_name(name))

    def shutdown(self) -> None:
        self._run("--shutdown")

    def command(self, name: str, *arguments: str) -> list[str]:
        """Returns the command line that runs a program as root in the distro `name`.

        With --exec, no shell in the guest interprets the arguments again.
        """
        return [
            self._exe,
            "-d",
            _checked_name(name),
            "-u",
            "root",
            "--cd",
            "/",
            "--exec",
            *arguments,
        ]

    def open_channel(self, name: str, script: bytes) -> Channel:
        """Starts a script in the distro. It is sent on standard input, so it may be any length."""
        command = self.command(name, "/bin/sh", "-s")
        return Channel(command, diagnose, stdin=script, env=environment(), grace=EXIT_SECONDS)

    def with_retries(self, start: Callable[[], T]) -> T:
        """Calls `start`, and calls it again after a pause while WSL cannot attach a disk.

        That is safe for any command, because nothing has run in the guest after such a failure.
        """
        for seconds in RETRY_SECONDS:
            try:
                return start()
            except TwinbenchError as error:
                if not _is_disk_held(error.message):
                    raise
                cause = _error_path(error.message)
                self._reporter.note(f"WSL did not start ({cause}); trying again in {seconds} s.")
            time.sleep(seconds)
        return start()

    def shell_output(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        """Like `shell_once`, but tries again while WSL cannot attach a disk."""
        return self.with_retries(lambda: self.shell_once(name, script, timeout))

    def shell_once(self, name: str, script: str, timeout: float = 180) -> tuple[bytes, list[str]]:
        """Runs one line of shell. Returns its output, and WSL's own warnings."""
        done = self._run(*self.command(name, "/bin/sh", "-c", script)[1:], timeout=timeout)
        return done.stdout, warnings(decode(done.stderr))


def executable() -> str | None:
    """Returns the path of the wsl.exe to run, or None if WSL is not installed."""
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
    """Returns the folder in which WSL is, or would be, installed."""
    registered = host.registry(
        r"SOFTWARE\Microsoft\Windows\CurrentVersion\Lxss\MSI", "InstallLocation"
    )
    usual = Path(os.environ.get("PROGRAMFILES", r"C:\Program Files"), "WSL")
    return Path(os.environ.get("TWINBENCH_WSL_DIR") or registered or usual)


def environment() -> dict[str, str]:
    """Returns the environment for wsl.exe: UTF-8 output, warnings on, no variables passed in."""
    quieting = ("WSL_DISABLE_WARNINGS", "WSLENV")
    return {key: value for key, value in os.environ.items() if key not in quieting} | {
        "WSL_UTF8": "1"
    }


def check_length(command: Sequence[str]) -> None:
    """Raises if the command that opens a shell is too long for Windows.

    Only a shell has its whole script on the command line, because its input is the terminal.
    """
    length = len(subprocess.list2cmdline(command).encode("utf-16-le", "surrogatepass")) // 2 + 1
    if length > _COMMAND_LINE_LIMIT:
        raise TwinbenchError(
            f"this shell's scripts and variables need a command line of {length:,} characters, "
            f"and Windows allows {_COMMAND_LINE_LIMIT:,}",
            "Name fewer benchmarks with --only, or move a long script into a file in the --work "
            "folder. `bench` has no such limit.",
        )


def _checked_name(name: str) -> str:
    """Returns a distro's name, or raises if it would need quotes on a command line.

    wsl.exe does not remove such quotes, and would treat them as part of the name.
    """
    if not re.fullmatch(r"\w[\w.-]{0,255}", name, re.ASCII):
        raise TwinbenchError(f"{name!r} cannot be a distro's name", "Use ASCII letters and digits.")
    return name


def diagnose(stdout: bytes, stderr: bytes) -> tuple[str, str]:
    """Returns the cause and the hint for a failed wsl.exe, which prints errors on stdout too."""
    text = f"{decode(stderr)}\n{decode(stdout)}"
    return process.last_lines(text), remedy(text)


def decode(data: bytes) -> str:
    """Returns the output of wsl.exe as text.

    wsl.exe writes UTF-16, unless it is new enough to obey WSL_UTF8. The guest's own UTF-8 may
    follow that in the same stream.
    """
    if b"\0" not in data:
        return data.decode("utf-8-sig", "replace").replace("\r", "")
    end = data.rfind(b"\n\0") + 2
    if end == 1 or b"\0" in data[end:]:
        end = len(data)
    text = data[:end].decode("utf-16-le", "replace") + data[end:].decode(errors="replace")
    return text.replace("\r", "").removeprefix("\ufeff")


def _refuse_stub(text: str) -> None:
    """Raises if `text` comes from the placeholder wsl.exe that Windows has without WSL.

    The placeholder's message is translated, but the link in it is not.
    """
    if "aka.ms/wslinstall" in text:
        raise TwinbenchError("WSL is not installed", _INSTALL)


def version(text: str) -> Version:
    """Parses `wsl --version` by the position of each line, since the labels are translated."""
    found = [re.split("[:：]", line)[-1].strip() for line in text.splitlines() if line.strip()]
    if len(found) < 7 or not all(
        re.fullmatch(r"\d{1,9}(\.\d{1,9}){2,3}[\w.-]*", found[n], re.ASCII) for n in (0, 1)
    ):
        raise TwinbenchError(
            f"cannot read WSL's version from what `wsl --version` printed: {text.strip()[:200]!r}",
            "The WSL that comes with Windows is too old: run `wsl --update` once.",
        )
    return Version(found[0], found[1], found[6])


def _error_path(text: str) -> str:
    """Returns the code in an error message, such as `Wsl/Service/WSL_E_DISTRO_NOT_FOUND`."""
    paths: list[str] = re.findall(r"\bWsl(?:/\w+)+", text, re.ASCII)
    return paths[-1] if paths else ""


def _failed_to_attach(text: str) -> bool:
    """Returns whether WSL failed to attach a disk. Older versions call that step MountVhd."""
    return bool({"MountDisk", "MountVhd"} & set(_error_path(text).split("/")))


def _is_disk_held(text: str) -> bool:
    """Returns whether WSL could not attach a disk that exists. That is often temporary."""
    return _failed_to_attach(text) and not _error_path(text).endswith("_NOT_FOUND")


def remedy(text: str) -> str:
    """Returns the hint for an error that wsl.exe printed.

    The middle of an error's path changes between versions, so only its end is matched.
    """
    parts = _error_path(text).split("/")
    # Every translation names the disk.
    if _failed_to_attach(text) and "ext4.vhdx" in text:
        return _DISK_HELD if _is_disk_held(text) else _DISK_GONE
    if known := REMEDIES.get("/".join(parts[-2:])) or REMEDIES.get(parts[-1]):
        return known
    if "execvpe" in text:
        return "A program is missing from the distro; the image needs /bin/sh and busybox."
    return (
        "Something may have stopped WSL. Run `wsl --shutdown`, try again, and see `twinbench "
        "doctor`."
    )


def warnings(text: str) -> list[str]:
    """Returns the lines that are WSL's own warnings, and not the guest's output."""
    return [line.strip() for line in text.splitlines() if line.startswith("wsl: ")]


def default_distro(listing: str) -> str:
    """Returns the default distro in the output of `wsl --list --verbose`, or ""."""
    match = re.search(r"(?m)^\* (\S+)", listing)
    return match[1] if match else ""


def wsl1_distros(listing: str) -> list[str]:
    """Returns the distros of WSL 1 in the output of `wsl --list --verbose`."""
    return re.findall(r"(?m)^[* ] (\S+) .* 1 *$", listing)
