"""Boots a side on WSL: writes its `.wslconfig`, restarts WSL's VM, and runs the script there.

All of a user's distros share that one VM. So this backend asks before it stops them, and puts the
user's own `.wslconfig` back at the end.
"""

import contextlib
import dataclasses
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from twinbench.backends.base import Backend, Fields, Guest, Resident, Upgradable
from twinbench.backends.wsl import access, boot_checks, client, config, installer, kept, releases
from twinbench.backends.wsl.backup import WslconfigBackup
from twinbench.backends.wsl.boot_checks import StateAtBoot
from twinbench.backends.wsl.distros import Archives, Distros, claims
from twinbench.core import command_line, errors, files, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.records import RecordReader
from twinbench.guest.script import BootJob
from twinbench.model import suite, vm
from twinbench.model.lock import Lock
from twinbench.model.run_data import Fingerprint
from twinbench.model.search_plans import BackendRelease
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

# What these do by default depends on the WSL version. Users get the defaults, so they are recorded
# and not pinned.
_DEFAULTS_DIFFER = ("autoMemoryReclaim", "isolateDistroCgroup")
_RESTART_HINT = "Quit whatever else manages WSL, such as Docker Desktop."


class Wsl(Backend, Upgradable, Resident):
    """Runs each guest in twinbench's own distro, in a freshly started VM."""

    enforces = frozenset(vm.KEYS)
    honours = frozenset({"env", "kernel", "kernel_args", "sysfs", "sysctl"})
    keeps_disk = True
    danger = (
        "WSL does not isolate a guest: its programs run as root, and can read and change your "
        "files on every Windows drive, reach the network and start Windows programs."
    )
    record_suffix = "wslconfig"
    fields = Fields("WSL", "wsl.version", ("wsl.version", "wsl.windows"), ("wsl.networking",))
    version_kernel = "kept:{}"
    update_hint = "The Microsoft Store can update WSL in the background. Start a new run."
    mismatch_hint = (
        "WSL caps processors and memory at the host's, and a company policy can override the rest. "
        "If it reads .wslconfig from another folder, set TWINBENCH_WSLCONFIG. Before WSL 2.7.1, "
        "virtiofs serves only whole drives, and never twinbench's scratch folder."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._client = client.Client(workspace.reporter)
        self._distros = Distros(self._client, workspace)
        self._archives = Archives(self._client, workspace)
        self._backup = WslconfigBackup(workspace.reporter)
        self._agreed: set[str] = set()  # the distros that the user has allowed us to stop
        self._disks: list[str] = []  # those that the user had mounted with `wsl --mount`
        self._boot_ids: set[str] = set()
        self._mode_is_chosen = False  # whether a side asks for a particular networking mode

    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        self._version = self._client.version()
        return {"wsl.version": self._version.wsl, "wsl.windows": self._version.windows}

    def install(self, lock: Lock) -> None:
        self._image = lock.image
        self._name = self._distros.ensure(lock.image)

    def has_installed(self, lock: Lock) -> bool:
        return any(c.is_ready and c.is_of([lock.image.sha256]) for c in claims(self._workspace))

    def vm_defaults(self) -> vm.Settings:
        return config.defaults()

    def check_folders(self, results: Path | None) -> None:
        boot_checks.refuse_folders_in_distros(results, self._workspace.home.root)

    def _others_running(self) -> set[str]:
        """Returns the running distros that the user has not yet allowed us to stop."""
        return set(self._client.running()) - {self._name} - self._agreed

    def _ask_before_stopping(self) -> None:
        if others := self._others_running():
            docker = boot_checks.QUIT_DOCKER if boot_checks.DOCKER in others else ""
            self._workspace.confirm(
                "Each round runs `wsl --shutdown`, which stops all of WSL and detaches any "
                f"`wsl --mount` disk. {docker}Running now: {', '.join(sorted(others))}. Stop them?"
            )
            self._agreed |= others

    def _ask_before_detaching(self) -> None:
        self._disks = boot_checks.mounted_disks(self._client, self._name)
        if self._disks:
            self._workspace.confirm(
                "Each round runs `wsl --shutdown`, which detaches disks until you run "
                f"`wsl --mount` again. Mounted now: {', '.join(self._disks)}. Detach them?"
            )

    @contextlib.contextmanager
    def session(self, sides: list[Side]) -> Iterator[None]:
        for side in sides:
            self._config_text(side)  # finds a bad template before anything is changed
        self._mode_is_chosen = boot_checks.chooses_networking(sides)
        with contextlib.ExitStack() as stack, self._backup.held():
            self._ask_before_stopping()
            self._keep_kernel()
            self._name = self._distros.verified(self._name, self._image)
            self._ask_before_detaching()
            stack.callback(self._stop)  # runs after the user's file is back, so WSL reads that
            stack.callback(self._archives.remove_secrets, self._name)
            yield

    def _keep_kernel(self) -> None:
        """Saves the installed kernel, so that it can still be booted after an upgrade of WSL.

        The run does not depend on this, so a failure only gives a note.
        """
        note, version = self._workspace.reporter.note, self._version
        try:
            with errors.explaining_os_errors():
                saved = kept.Kept(self._workspace.home, version.wsl)
                saved.mark(only_visited=False)
                if not saved.has("kernel"):
                    saved.add_tools(client.install_folder() / "tools", version.kernel_release)
                    note(f"Kept the kernel of WSL {saved.version} in {saved.folder}")
        except TwinbenchError as error:
            note(f"The kernel was not kept: {error.message}. {error.hint}")

    def _stop(self) -> None:
        """Stops the VM at the end of a run, or only our distro if another has started meanwhile."""
        try:
            if others := self._others_running():
                self._client.terminate(self._name)
                self._workspace.reporter.note(
                    f"WSL was not stopped, because {', '.join(sorted(others))} started meanwhile. "
                    "Your own .wslconfig takes effect after the next `wsl --shutdown`."
                )
            else:
                self._client.shutdown()
        except TwinbenchError as error:
            self._workspace.reporter.note(f"Run `wsl --shutdown` yourself: {error.message}")
        if boot_checks.DOCKER in self._agreed:
            self._workspace.reporter.note(boot_checks.START_DOCKER)

    def _config_text(self, side: Side) -> str:
        return (
            "" if side.vm_current else config.render(side, config.paths(side, self._workspace.home))
        )

    def _apply_settings(self, side: Side) -> Fingerprint:
        """Writes the side's `.wslconfig`, and returns the facts to record about it.

        With `--vm current`, the user's own file stays, and its settings are recorded.
        """
        if side.vm_current and self._backup.path.exists():
            own = config.users_settings(self._backup.path.read_bytes())
            return {key: privacy.hide_names(value) for key, value in own.items()}
        if not side.vm_current:
            config.stage(side, self._workspace)  # first, since `real_path` needs the files
            self._backup.write(self._config_text(side).encode())
        return {f"wsl.{key}": vm.show(side.vm.get(key, "default")) for key in _DEFAULTS_DIFFER}

    def _restart(self, is_timed: bool) -> tuple[StateAtBoot, float | None, list[str]]:
        """Stops the VM and starts it again.

        Returns the new VM's state, the seconds that the start took if `is_timed`, and WSL's
        warnings. The start is timed with a command that does nothing.
        """
        self._client.shutdown()
        started, seconds, warnings = time.perf_counter(), None, list[str]()
        if is_timed:
            _, warnings = self._client.shell_once(self._name, ":")
            seconds = time.perf_counter() - started
        printed, later_warnings = self._client.shell_once(self._name, boot_checks.SCRIPT)
        return StateAtBoot.parse(printed), seconds, warnings + later_warnings

    def _check_boot(self, job: BootJob, seen: StateAtBoot, warnings: list[str]) -> None:
        """Raises if the VM is not a fresh one, or lacks the side's modules or networking mode."""
        if seen.boot_id in self._boot_ids:
            raise TwinbenchError(
                "`wsl --shutdown` did not stop the VM, so this round would not be a fresh boot",
                "Run `wsl --shutdown --force`, or restart Windows.",
            )
        self._boot_ids.add(seen.boot_id)
        boot_checks.check_modules(job.side, seen.has_modules, self._version.wsl)
        if self._mode_is_chosen or suite.TCP in job.uses():
            boot_checks.check_networking(job.side, seen.networking, warnings)

    @contextlib.contextmanager
    def boot(self, job: BootJob) -> Iterator[Guest]:
        side = job.side
        self._ask_before_stopping()
        facts = self._apply_settings(side)
        script_start = self._archives.supply(self._name, job.archives())
        # Each try starts from a stopped VM, since only the call that boots it prints the warnings.
        is_timed = suite.VM_START in job.uses()
        seen, seconds, warnings = self._client.with_retries(lambda: self._restart(is_timed))
        self._check_boot(job, seen, warnings)
        facts["wsl.networking"] = seen.networking
        if ignored := boot_checks.not_enforced(side.vm, warnings, seen.networking):
            facts["vm.not_enforced"] = ", ".join(ignored)
        expected = {"boot.id": seen.boot_id}
        if not (side.vm_current or side.kernel):
            expected["kernel.release"] = self._version.kernel_release
        with access.provided(job.uses(), self._workspace.home, seconds) as provided:
            job = dataclasses.replace(job, access=provided, keeps_copies=True)
            script = script_start.encode() + job.script()
            with self._client.open_channel(self._name, script) as channel:
                guest = Guest(
                    RecordReader(channel, job),
                    facts,
                    expected,
                    notes=(*map(privacy.hide_names, warnings), *seen.notes()),
                    counts_stolen_time=False,
                    restart_hint=_RESTART_HINT,
                )
                with boot_checks.watching_for_other_distros(self._client, self._name, guest):
                    yield guest

    def lacks(self, use: str, side: Side) -> str:
        settings = {key: vm.show(value) for key, value in side.vm.items()}
        if side.vm_current and self._backup.path.exists():
            own = config.users_settings(self._backup.path.read_bytes())
            settings = {key.rpartition(".")[2]: value for key, value in own.items()}
        return access.lacks(use, settings, self._workspace.home)

    def shell(self, side: Side, script: str, works: Sequence[Work] = ()) -> None:
        self._workspace.reporter.note(
            "This shell uses your own .wslconfig, and not the `vm` settings of a run."
        )
        script = self._archives.supply(self._name, works) + script
        command = self._client.command(self._name, "/bin/sh", "-c", script)
        client.check_length(command)
        subprocess.run(command, env=client.environment())

    def processors(self, side: Side) -> int:
        if side.vm_current and self._backup.path.exists():
            own = config.users_settings(self._backup.path.read_bytes())
            if own.get("wslconfig.wsl2.processors") == "1":
                return 1
        return super().processors(side)

    def record(self, side: Side) -> str:
        names = {role: f"sha256-{file.sha256[:12]}" for role, file in side.boot_files().items()}
        return "" if side.vm_current else config.render(side, names)

    def private_names(self) -> set[str]:
        distros = {name for name in self._client.listed if not name.startswith("twinbench-")}
        return distros | set(self._disks)

    def way_back(self) -> str:
        saved = kept.Kept(self._workspace.home, self._version.wsl)
        if not saved.has("kernel"):
            state = "Nothing is kept"
        elif not saved.installer():
            state = "Its kernel is kept, but not its installer"
        else:
            return f"The way back is saved: WSL {saved.version}'s kernel and installer are kept."
        return (
            f"The way back to WSL {saved.version} is NOT saved. {state}: run "
            f"`{command_line.command('keep')}` now."
        )

    @classmethod
    def releases(cls, typed: str, workspace: Workspace) -> list[BackendRelease]:
        return releases.between(typed, workspace)

    def fetch_kernel(self, release: BackendRelease) -> str:
        return self.version_kernel.format(
            installer.keep_for_search(release, self._workspace).version
        )

    @classmethod
    def imports_on_build(cls, reporter: Reporter) -> bool:
        if sys.platform == "win32" and not client.executable():
            reporter.note("The image was not imported, because WSL is absent.")
            return False
        return sys.platform == "win32"

    @classmethod
    def recover(cls, reporter: Reporter) -> None:
        WslconfigBackup(reporter).recover()

    @classmethod
    def checks(cls) -> dict[str, Callable[[], str]]:
        return {".wslconfig": WslconfigBackup(Reporter()).check}

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        return files.matching(config.folder(workspace.home), r"[0-9a-f]{12}")

    @classmethod
    def irreplaceable(cls, workspace: Workspace) -> dict[str, list[Path]]:
        every = kept.every(workspace.home)
        return {f"WSL {saved.version}, kept in {saved.folder}": [saved.folder] for saved in every}

    @classmethod
    def imported(cls, workspace: Workspace, kept: Collection[str]) -> dict[str, Path]:
        return {c.description: c.folder for c in claims(workspace) if not c.is_of(kept)}

    @classmethod
    def uninstall(cls, workspace: Workspace, kept: Collection[str] = ()) -> list[str]:
        if not any(workspace.home.distros.glob("twinbench-*")):
            return []
        distros = Distros(client.Client(), workspace)
        doomed = [claim for claim in distros.ours() if not claim.is_of(kept)]
        for claim in doomed:
            distros.remove(claim)
        return [claim.description for claim in doomed]
