"""One Windows user's WSL: its state, and the handles by which a test changes it."""

import contextlib
import os
import re
import shutil
import threading
from pathlib import Path

from tests import wine as windows

from . import cli, distros, guest, installation, messages, vm
from .messages import Failure
from .server import Server


class Machine:
    """A context manager. On exit it stops every guest and raises what a hook or the model did."""

    ignore_utf8 = False  # always print UTF-16LE
    ignore_wslconfig = False  # boot with the defaults
    ignore_shutdown = False  # --shutdown exits 0 and does nothing
    inbox = False  # the wsl.exe that ships with Windows: no --version, no WSL_UTF8
    absent = False  # only Windows' stub is there, which offers to install WSL
    prompt_seconds = 0  # how long the stub waits for a key; the real one waits for 60
    default_version = 2
    broken_networks = ()  # the networking modes that this host cannot set up
    hyper_v_firewall = True  # Windows 10 has none
    redirected = None  # a folder that exists only for the caller, as AppData does for Store Python
    exit_seconds = 0  # how long wsl.exe runs on after a guest command has ended
    boot_error = None  # the end of the code with which every boot fails
    attach_errors = ()  # the ends of the codes with which the next starts of a distro fail
    background_load = 0  # how many processors plug-ins keep busy, in /proc/stat
    wslg_load = 0  # how many more WSLg keeps busy, unless it is turned off
    has_mitigations = True  # false for a kernel that was built without them
    interrupt_import = False  # the next import fails and stays in the state Installing
    clock_rate = 1  # speed of the guest's /proc/uptime
    drops_partial_writes = False  # of a guest's input, when its pipe is nearly full
    before_call = None  # called with each raw command line, in a thread of the server
    drive = None  # a folder below which mount.drvfs works; it logs its mounts there, in drvfs.log
    has_localhost = False  # the host can reach the guest's listeners, if the settings allow it
    host_memory = 32 * vm.GB

    def __init__(self, folder, version="2.6.3.0", locale="en-US", wine=False):
        self.folder = Path(folder).resolve()
        self.version, self.locale, self.wine = version, locale, wine
        self.host_processors = len(os.sched_getaffinity(0))
        self.install_dir = self.folder / "Program Files" / "WSL"
        self.exe = self.install_dir / "wsl.exe"
        self.wslconfig = self.folder / "profile" / ".wslconfig"
        self.distros = {}
        self.default = None  # a name
        self.calls = []  # raw command lines, program name included
        self.boots = []  # for each boot, the settings that wslconfig.parse gave
        self.mounted = []  # the names of the disks that `wsl --mount` attached
        self.forwarded = []  # the networking mode of each connection to a guest
        self.killed = []  # the command lines of the calls that were killed after their command
        self.vm = None
        self.lock = threading.RLock()
        self._answering = set()
        self._shared = {}  # by folder: a distribution's name, and the folder's network path
        self._shared_files = {}  # by folder: its files at the last call, with their times

    def __enter__(self):
        self.wslconfig.parent.mkdir(parents=True, exist_ok=True)
        installation.write_tools(self.install_dir, self.version)
        installation.write_forwarder(self.exe, self.wine)
        self._server = Server(self._handle)
        return self

    def __exit__(self, *_):
        self._server.close()
        self.stop_vm()
        if self._server.errors:
            raise self._server.errors[0]

    def environment(self):
        """Return the variables to add to a caller's environment."""
        return {
            "TWINBENCH_WSL_EXE": self.windows_path(self.exe),
            "TWINBENCH_WSL_DIR": self.windows_path(self.install_dir),
            "TWINBENCH_WSLCONFIG": self.windows_path(self.wslconfig),
            "TWINBENCH_WSL_MODEL": self._server.address,
        }

    @property
    def busy(self):
        """Whether a call is still being answered."""
        return bool(self._answering)

    def upgrade(self, version):
        """Install another version, newer or older."""
        with self.lock:
            self.stop_vm()
            self.version = version
            installation.write_tools(self.install_dir, version)

    def add_distro(self, name, running=False, folder=None, version=2):
        """Register a distribution of the user's own, with an empty tree."""
        with self.lock:
            folder = Path(folder or self.folder / "own" / name)
            distro = distros.create(self, name, folder, version)
            distro.state = "Stopped"
            self.default = self.default or name
            if running:
                self.start_distro(distro, warn=lambda _: None)
        return distro

    def shared_folder(self, name, host="wsl.localhost", drive=None):
        r"""Return the folder that stands for \\HOST\NAME, or for a drive that is mapped to that.

        Windows starts a distribution whenever its files are used. Here that happens at each call,
        if the caller's current folder is in there or a file there has changed since the last one.
        """
        folder = self.folder / "network" / (drive or f"{host}/{name}")
        folder.mkdir(parents=True)
        self._shared[folder] = name, rf"\\{host}\{name}"
        return folder

    def real_path(self, path):
        """Do as Windows' realpath, which gives a network path also for a mapped drive."""
        path = Path(path).resolve()
        for folder, (_, network_path) in self._shared.items():
            if path.is_relative_to(folder):
                return "\\".join((network_path, *path.relative_to(folder).parts))
        return str(path)

    def restart_vm(self):
        """Stop as after an idle time: the next command reads .wslconfig and gets a new boot id."""
        self.stop_vm()

    # The rest is for the model's own modules.

    @property
    def new(self):
        return installation.is_new(self.version)

    def windows_path(self, path):
        return windows.windows_path(path) if self.wine else str(path)

    def linux_path(self, path, relative_to=None):
        found = self._translated(path, relative_to)
        if self.redirected and found.is_relative_to(self.redirected):
            return self.folder / "not redirected" / found.relative_to(self.redirected)
        return found

    def _translated(self, path, relative_to):
        path = path.removeprefix("\\\\?\\").replace("\\", "/")
        if drive := re.match(r"([A-Za-z]):/+(.*)", path, re.DOTALL):
            letter = drive[1].lower()
            drives = windows.prefix() if self.wine else self.folder
            return Path("/" if letter == "z" else drives / f"drive_{letter}", drive[2])
        # The service's own folder is System32, where a relative path finds nothing.
        return (self.linux_path(relative_to) if relative_to else self.folder / "System32") / path

    def find(self, name, installing=False):
        for distro in list(self.distros.values()):
            if distro.name.lower() == name.lower() and (installing or distro.state != "Installing"):
                return distro
        raise Failure("Wsl/Service/WSL_E_DISTRO_NOT_FOUND")

    def start_vm(self, context, warn):
        with self.lock:
            self.vm = self.vm or vm.boot(self, context, warn)
            return self.vm

    def start_distro(self, distro, warn):
        context = "Wsl/Service/CreateInstance"
        if distro.version == 1:
            kernel = vm.Vm(self, {}, vm.WSL1_RELEASE)
        else:
            kernel = self.start_vm(context, warn)
        error = None if distro.disk.exists() else "MountDisk/HCS/ERROR_FILE_NOT_FOUND"
        if self.attach_errors:
            error, *self.attach_errors = self.attach_errors
        if error:
            cause = messages.text(self.locale, "E_FAIL")
            raise Failure(f"{context}/{error}", "attach", self.windows_path(distro.disk), cause)
        distro.state = "Running"
        return kernel

    def stop_distro(self, distro):
        with self.lock:
            for process in distro.processes:
                guest.kill(process)
            if distro.state == "Running":
                distro.state = "Stopped"

    def stop_vm(self):
        with self.lock:
            for distro in self.distros.values():
                self.stop_distro(distro)
            self.vm = None
            shutil.rmtree(self.folder / "boots", ignore_errors=True)

    def _start_distros_in_use(self, call):
        for folder, (name, _) in self._shared.items():
            now = {}
            for path in folder.rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    now[path] = path.stat().st_mtime_ns
            before, self._shared_files[folder] = self._shared_files.get(folder, {}), now
            if now != before or self.linux_path(call.folder).is_relative_to(folder):
                self.start_distro(self.find(name), warn=lambda _: None)

    def _handle(self, call):
        self.calls.append(call.line)
        self._start_distros_in_use(call)
        if self.before_call:
            self.before_call(call.line)
        call.utf8 &= not (self.ignore_utf8 or self.inbox or self.absent)
        self._answering.add(call)
        try:
            return cli.main(self, call)
        finally:
            self._answering.discard(call)
