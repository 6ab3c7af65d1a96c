"""The process that carries out a controller's order on a host.

It runs an ordinary `bench`, except that it downloads nothing. If files are missing, it ends with a
list of their hashes. The controller then sends them, and starts another worker.
"""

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
from twinbench.fleet.order import Order, PackedExperiment, copy_run, pack_runs, unpack_runs
from twinbench.fleet.protocol import Ending, Note
from twinbench.image.cache import ImageCache
from twinbench.measure import bench
from twinbench.measure.testbed import Testbed
from twinbench.results import run as runs_on_disk
from twinbench.store.workspace import Workspace

# How often the worker checks for the stop file. A shorter time stops it sooner, but wakes the
# machine that is being measured more often. The value was chosen by judgement.
_POLL_SECONDS = 0.5


class _NoteFile(Reporter):
    """Appends notes to a file in the job's folder, so that it needs no connection."""

    def __init__(self, job: HostJob, order: Order) -> None:
        self._job = job
        self._order = order

    def reworded(self, text: str) -> str:
        """Replaces the run's path and resume command with those that work on the controller."""
        folder = self._job.results / self._job.run
        own_command = command_line.command("bench", "--resume", folder)
        text = text.replace(own_command, self._order.resume_command)
        return text.replace(str(folder), self._order.shown_as)

    def note(self, message: str) -> None:
        with contextlib.suppress(OSError), self._job.notes.open("ab") as file:
            file.write(protocol.encode(Note(self.reworded(message))))


def work(job: HostJob) -> Ending:
    """Measures what the job's order asks for, and packs the run for the controller to collect."""
    finished, measured = job.folder / "finished", job.measured
    with job.held():
        order = _read_order(job)
        notes, budget = _NoteFile(job, order), orders.encode(order.budget)
        # If this budget is already measured, do not try to resume the run. That would fail if
        # the host has been upgraded since, and the run could then not be collected.
        if measured.exists() and finished.exists() and finished.read_bytes() == budget:
            return Ending()
        files.remove(finished)
        files.remove(measured)
        ending = _attempt(job, order, notes)
        if (job.results / job.run / runs_on_disk.PLAN).is_file():
            pack_runs([runs_on_disk.load(job.results / job.run)], measured)
        if ending == Ending():
            files.write_atomically(finished, budget)
        return ending


def _read_order(job: HostJob) -> Order:
    """Returns the job's order, or raises if this twinbench does not know every key in it.

    An unknown key would be dropped silently, and the host would measure something else. So the
    order is encoded again, and must give the same bytes.
    """
    sent = (job.folder / protocol.ORDER).read_bytes()
    with contextlib.suppress(msgspec.MsgspecError):
        if orders.encode(order := orders.decode(sent, Order)) == sent:
            return order
    raise TwinbenchError(
        "its twinbench does not understand all of the request",
        "Install the same twinbench there as here.",
    )


def _attempt(job: HostJob, order: Order, notes: _NoteFile) -> Ending:
    """Measures, and returns how that ended. A failure is returned and not raised."""
    try:
        with (
            _stoppable(job),
            session.opened(notes, offline=True, yes=order.yes, verbose=order.verbose) as workspace,
        ):
            if lacking := _missing_inputs(job, order.experiment, workspace):
                return Ending(lacking=lacking)
            _import_sent_runs(job, workspace)
            _measure(job, order, workspace)
    except KeyboardInterrupt:
        return Ending(error="it was stopped")
    except TwinbenchError as error:
        return Ending(error=notes.reworded(error.message), hint=notes.reworded(error.hint))
    return Ending()


@contextlib.contextmanager
def _stoppable(job: HostJob) -> Iterator[None]:
    """Raises KeyboardInterrupt in the block when the job's stop file appears."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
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


def _missing_inputs(job: HostJob, experiment: PackedExperiment, workspace: Workspace) -> list[str]:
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


def _import_sent_runs(job: HostJob, workspace: Workspace) -> None:
    """Puts the runs that the controller sent into the job's results.

    A run that is there already is not replaced, since it may have samples that were never
    collected.
    """
    sent = job.folder / protocol.SENT_RUNS
    for run in unpack_runs(sent, workspace.home) if sent.exists() else ():
        name = run.plan.id if files.is_plain_relative(run.plan.id) else files.unique_name()
        if not (job.results / name / runs_on_disk.PLAN).is_file():
            copy_run(run, job.results / name)
    files.remove(sent)


def _measure(job: HostJob, order: Order, workspace: Workspace) -> None:
    """Resumes the job's run if it exists. Otherwise builds the image and begins the run."""
    experiment, folder = order.experiment, job.results / job.run
    if order.is_vouched_for:
        provenance.vouch_for(experiment.lock, workspace.home)
    if not experiment.options.bundle:
        provenance.vouch_for_code(experiment.items(), workspace.home)
    if (folder / runs_on_disk.PLAN).is_file():
        outcome = bench.resume_run(runs_on_disk.load(folder), None, order.budget, workspace)
    else:
        files.remove_tree(folder)  # a killed worker may have left it half made
        testbed = Testbed(workspace, experiment.lock.manifest)
        sides = [testbed.resolve(side) for side in experiment.sides]
        build.build_locked(experiment.lock, workspace)
        outcome = bench.measure(
            experiment, sides, order.budget, job.results, testbed, job.run, order.host_label
        )
    if outcome.way_back:
        workspace.reporter.note(outcome.way_back)
