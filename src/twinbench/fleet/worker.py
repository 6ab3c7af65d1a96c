"""Carrying out a controller's order: an ordinary `bench`, with its inputs sent instead of found."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

import msgspec

from twinbench.api import session
from twinbench.building import build, provenance
from twinbench.core import command_line, files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.core.reporter import Reporter
from twinbench.fleet import order as orders
from twinbench.fleet import protocol
from twinbench.fleet.job import HostJob
from twinbench.fleet.order import Order, PackedExperiment, pack, place, unpack
from twinbench.fleet.protocol import Ending, Note
from twinbench.image.cache import ImageCache
from twinbench.measure import bench
from twinbench.measure.testbed import Testbed
from twinbench.results import run as runs_on_disk
from twinbench.store.workspace import Workspace

_LOOK_SECONDS = 0.5


class _Notes(Reporter):
    """Writes to the job's file, which is there whether or not a controller is listening."""

    def __init__(self, job: HostJob, order: Order) -> None:
        self._job = job
        self._order = order

    def shown(self, text: str) -> str:
        """The user will find the run on the controller."""
        folder = self._job.results / self._job.run
        own_command = command_line.command("bench", "--resume", folder)
        text = text.replace(own_command, self._order.resume_command)
        return text.replace(str(folder), self._order.shown_as)

    def note(self, message: str) -> None:
        with contextlib.suppress(OSError), self._job.notes.open("ab") as file:
            file.write(protocol.encode(Note(self.shown(message))))


def work(job: HostJob) -> Ending:
    finished, measured = job.folder / "finished", job.measured
    with job.held():
        order = _read_order(job)
        notes, budget = _Notes(job, order), orders.encode(order.budget)
        # Collecting must not depend on the machine, which may have been upgraded since.
        if measured.exists() and finished.exists() and finished.read_bytes() == budget:
            return Ending()
        files.remove(finished)
        files.remove(measured)
        ending = _attempt(job, order, notes)
        if (job.results / job.run / runs_on_disk.PLAN).is_file():
            pack([runs_on_disk.load(job.results / job.run)], measured)
        if ending == Ending():
            files.write_atomically(finished, budget)
        return ending


def _read_order(job: HostJob) -> Order:
    """A twinbench that knew fewer settings than the controller would measure something else."""
    sent = (job.folder / protocol.ORDER).read_bytes()
    with contextlib.suppress(msgspec.MsgspecError):
        if orders.encode(order := orders.decode(sent, Order)) == sent:
            return order
    raise TwinbenchError(
        "its twinbench does not understand all of the request",
        "Install the same twinbench there as here.",
    )


def _attempt(job: HostJob, order: Order, notes: _Notes) -> Ending:
    try:
        with (
            _stoppable(job),
            session.opened(notes, offline=True, yes=order.yes, verbose=order.verbose) as workspace,
        ):
            if lacking := _lacking(job, order.experiment, workspace):
                return Ending(lacking=lacking)
            _take_sent_runs(job, workspace)
            _measure(job, order, workspace)
    except KeyboardInterrupt:
        return Ending(error="it was stopped")
    except TwinbenchError as error:
        return Ending(error=notes.shown(error.message), hint=notes.shown(error.hint))
    return Ending()


@contextlib.contextmanager
def _stoppable(job: HostJob) -> Iterator[None]:
    """The job's stop file acts like Ctrl-C."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_LOOK_SECONDS):
            if job.stop.exists():
                if sys.platform == "win32":
                    signal.raise_signal(signal.SIGINT)
                else:  # only a signal to the process wakes the main thread from a system call
                    os.kill(os.getpid(), signal.SIGINT)
                return

    with process.handling([signal.SIGINT], signal.default_int_handler):
        watcher = Background(watch)
        try:
            yield
        finally:
            ended.set()
            watcher.result()


def _lacking(job: HostJob, experiment: PackedExperiment, workspace: Workspace) -> list[str]:
    """Stores the inputs that were sent whole, and returns the hashes of those still missing."""
    for path in job.folder.glob(f"{protocol.INPUT}*"):
        sha256 = path.name.removeprefix(protocol.INPUT)
        if files.sha256_of(path) == sha256:
            workspace.store.adopt(path, sha256)
        files.remove(path)
    wanted = list(experiment.own_files)
    if not ImageCache(workspace.home, workspace.reporter).has_composed(experiment.lock):
        wanted += [item.sha256 for item in experiment.lock.inputs()]
    return [sha256 for sha256 in wanted if not workspace.store.has(sha256)]


def _take_sent_runs(job: HostJob, workspace: Workspace) -> None:
    """A copy that is here already stays, since it may have samples that were never collected."""
    sent = job.folder / protocol.SENT_RUNS
    for run in unpack(sent, workspace.home) if sent.exists() else ():
        name = run.plan.id if files.is_plain_relative(run.plan.id) else files.unique_name()
        if not (job.results / name / runs_on_disk.PLAN).is_file():
            place(run, job.results / name)
    files.remove(sent)


def _measure(job: HostJob, order: Order, workspace: Workspace) -> None:
    experiment, folder = order.experiment, job.results / job.run
    if order.is_vouched_for:
        provenance.vouch_for(experiment.lock, workspace.home)
    if not experiment.options.bundle:
        provenance.vouch_for_code(experiment.items(), workspace.home)
    if (folder / runs_on_disk.PLAN).is_file():
        outcome = bench.go_on(runs_on_disk.load(folder), None, order.budget, workspace)
    else:
        files.remove_tree(folder)  # what a kill left of its creation
        testbed = Testbed(workspace, experiment.lock.manifest)
        sides = [testbed.resolve(side) for side in experiment.sides]
        build.build_locked(experiment.lock, workspace)
        outcome = bench.measure(
            experiment, sides, order.budget, job.results, testbed, job.run, order.host_label
        )
    if outcome.way_back:
        workspace.reporter.note(outcome.way_back)
