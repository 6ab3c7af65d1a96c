"""The `local` backend: a guest in Linux namespaces, on the host's own kernel.

It needs no root and changes no host setting. The image is unpacked once (`unpacked.py`), and each
boot starts `enter.py`, which gives the guest a throw-away copy of those files.
"""

import contextlib
import dataclasses
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from twinbench.backends import unpacked
from twinbench.backends.base import Backend, Fields, Guest
from twinbench.core import files, process, user_ids
from twinbench.core.errors import TwinbenchError
from twinbench.guest import fingerprint
from twinbench.guest.channel import Channel
from twinbench.guest.records import RecordReader
from twinbench.guest.script import COPIES, STEPS, BootJob, Toolbox, archives_in
from twinbench.model import suite
from twinbench.model.lock import ImageDigest, Lock
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

_SCRIPT_START = archives_in("/dev/archives") + "PLAIN_ROOT=/dev/plain-root\n"  # see enter.py
_ENVIRONMENT = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "LC_ALL": "C"}
if "LD_LIBRARY_PATH" in os.environ:  # some Pythons cannot start without it
    _ENVIRONMENT["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]

_LACKS = {
    suite.VM_START: "the local backend has no VM to start",
    suite.SHARED_FOLDER: "on the local backend, the guest's disk is already a folder of the host",
    suite.TCP: "the local backend has no network between host and guest",
}


_CHANGES_ACCOUNT = re.compile(r"\b(su|sudo|runuser|setpriv|gosu|chown|chgrp|start-stop-daemon)\b")


class Local(Backend):
    """Runs each guest as a group of processes in their own namespaces."""

    enforces = frozenset({"processors"})
    honours = frozenset({"env"})
    fields = Fields(uses_host_kernel=True)
    mismatch_hint = "Something changed this process's CPU affinity; try again."
    # Far lower than for a VM, because the page cache is the host's and stays warm between boots.
    # The value was chosen by judgement.
    least_seconds_to_keep_warm_up = 0.2

    _checked = False
    _watch: unpacked.ChangeDetector | None = None

    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        if not self._checked:
            unpacked.require_namespaces("local")
            self._checked = True
        return {"kernel.release": platform.release()} | (self._watch.facts() if self._watch else {})

    def install(self, lock: Lock) -> None:
        self._tree = unpacked.tree(lock.image, self._workspace)
        self._watch = unpacked.ChangeDetector(self._tree, lock.image)
        self._ids = _GuestIds(lock.image, self._workspace)
        self._toolbox = Toolbox()
        self._copies = self._workspace.home.scratch("copies")  # where COPIES is between boots

    @contextlib.contextmanager
    def session(self, sides: list[Side]) -> Iterator[None]:
        for side in sides:
            _cpu_list(side)  # refuses a side with too many processors before anything is measured
        yield

    @contextlib.contextmanager
    def _guest_command(
        self, side: Side, works: Sequence[Work], *command: str
    ) -> Iterator[tuple[list[str], Path]]:
        """Yields the command line that runs `command` in a guest, and the folder to start it in."""
        folder = self._workspace.home.scratch("round")
        folder.mkdir()
        (folder / "scratch").mkdir()
        (folder / "scratch").chmod(0o755)  # every account of the guest must get into it
        (folder / "tree").symlink_to(self._tree)  # overlay options cannot quote a path
        self._ids.write_owners(folder)
        (folder / "archives").mkdir()
        for work in works:
            (folder / "archives" / work.sha256).symlink_to(self._workspace.store.path(work.sha256))
        namespaces = ["--mount", "--pid", "--net", "--ipc", "--uts"]
        try:
            yield (
                [
                    *("taskset", "--cpu-list", _cpu_list(side)),
                    *(*self._ids.unshare, *namespaces, "--fork", "--kill-child"),
                    *(sys.executable, "-IS", str(Path(__file__).with_name("enter.py")), *command),
                ],
                folder,
            )
        finally:
            with contextlib.suppress(OSError):  # a killed guest may still be writing
                files.remove_tree(folder)

    @contextlib.contextmanager
    def boot(self, job: BootJob) -> Iterator[Guest]:
        self._ids.warn_about(job)
        job = dataclasses.replace(job, toolbox=self._toolbox, keeps_copies=True)
        script, works = _SCRIPT_START.encode() + job.script(), job.archives()
        with self._guest_command(job.side, works, "/bin/sh", "-s") as (command, folder):
            if job.has_views:
                (folder / "shared-boot").mkdir()
            copies = folder / "scratch" / Path(COPIES).name
            with contextlib.suppress(FileNotFoundError):
                self._copies.rename(copies)
            with Channel(command, _diagnose, stdin=script, env=_ENVIRONMENT, cwd=folder) as channel:
                yield Guest(RecordReader(channel, job), _cgroup_limits())
            with contextlib.suppress(OSError):  # the next boot can unpack the archives again
                copies.rename(self._copies)

    def lacks(self, use: str, side: Side) -> str:
        return _LACKS.get(use, "")

    def shell(self, side: Side, script: str, works: Sequence[Work] = ()) -> None:
        env = _ENVIRONMENT | {"TERM": os.environ.get("TERM", "")}
        script = _SCRIPT_START + script
        with self._guest_command(side, works, "/bin/sh", "-c", script) as (command, folder):
            # The guest gets its own process session, so that it cannot inject keystrokes into the
            # user's terminal. It then gets no Ctrl-C either, so that signal is passed on here.
            child = subprocess.Popen(
                process.tethered(command), env=env, cwd=folder, start_new_session=True
            )
            try:
                with process.handling(
                    [signal.SIGINT], lambda *_: os.killpg(child.pid, signal.SIGINT)
                ):
                    child.wait()
            finally:
                child.kill()

    @classmethod
    def checks(cls) -> dict[str, Callable[[], str]]:
        return {"user ids": _check_user_ids} if sys.platform == "linux" else {}

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        return files.matching(workspace.home.unpacked, r"[0-9a-f]{64}(\.owners)?(\.stamp)?")


class _GuestIds:
    """The user ids that a guest has: 65,536 where the host allows it, and otherwise only root.

    All files of the unpacked image belong to the user. So with many ids, each boot must give the
    files the owners that they have in the image. `unshare` is the start of a command line that
    enters the user namespace.
    """

    def __init__(self, image: ImageDigest, workspace: Workspace) -> None:
        self._reporter = workspace.reporter
        self._missing: TwinbenchError | None = None
        self._owners = b""
        owners = unpacked.owners(image, workspace)
        try:
            self.unshare = [*user_ids.multi_id_namespace_prefix(), "unshare"]
        except TwinbenchError as missing:
            self.unshare, self._missing = ["unshare", "--map-root-user"], missing
            if any(uid for uid, *_ in owners):
                self._say_what_is_missing()
            return
        self._owners = b"".join(
            b"%d %d %d %b\n" % row for row in owners if max(row[:2]) <= user_ids.HIGHEST
        )

    def write_owners(self, folder: Path) -> None:
        """Writes the list of files and owners that `enter.py` reads."""
        (folder / "owners").write_bytes(self._owners)

    def warn_about(self, job: BootJob) -> None:
        """Tells the user if a benchmark seems to need another account, and there is only root."""
        steps = (getattr(benchmark, step) for benchmark in job.benchmarks for step in STEPS)
        if self._missing and any(map(_CHANGES_ACCOUNT.search, steps)):
            self._say_what_is_missing()

    def _say_what_is_missing(self) -> None:
        if missing := self._missing:
            self._reporter.note(
                f"Only root can run programs or own files in the guest, because {missing.message}. "
                f"{missing.hint} Or use --backend qemu."
            )
        self._missing = None  # once is enough


def _check_user_ids() -> str:
    """The check for `doctor`. Raises if a guest can have only one user id."""
    user_ids.multi_id_namespace_prefix()
    return "services in a local guest can run under their own accounts"


def _cpu_list(side: Side) -> str:
    """Returns the processors that the side's guest may use, in the form that `taskset` takes."""
    allowed = sorted(os.sched_getaffinity(0))
    wanted = int(side.vm.get("processors", len(allowed)))
    if wanted > len(allowed):
        raise TwinbenchError(
            f"side '{side.name}' asks for {wanted} processors, and this host offers {len(allowed)}",
            "Lower `vm.processors`, or use them all with --vm current.",
        )
    return ",".join(map(str, allowed[:wanted]))


def _cgroup_limits() -> Fingerprint:
    """Returns the cgroup limits on this process, which also apply to the guest.

    They are read on the host, because the guest's own /sys does not show them.
    """
    found = {}
    with contextlib.suppress(OSError):
        own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
        for folder in (Path(own), *Path(own).parents):
            for path in Path("/sys/fs/cgroup", folder).glob("*.max"):
                found[str(path)] = path.read_text()
    return fingerprint.cgroup_limits(found)


def _diagnose(stray: bytes, errors: bytes) -> tuple[str, str]:
    """Returns the cause and the hint for a guest that ended too early."""
    return (
        process.last_lines((stray + errors).decode(errors="replace")),
        "The image needs /bin/sh and busybox, and the host needs free disk space and memory. "
        "`twinbench doctor` checks the host.",
    )
