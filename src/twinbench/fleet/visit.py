"""One host's part of an experiment, from the login to its run in the controller's results."""

import contextlib
import threading
from pathlib import Path

from twinbench.building import provenance
from twinbench.core import command_line, limits
from twinbench.core.errors import TwinbenchError
from twinbench.fleet import order, parcel, protocol, remote
from twinbench.fleet.order import Order
from twinbench.fleet.protocol import Ending, Note
from twinbench.fleet.remote import Remote
from twinbench.fleet.roster import Member, Roster
from twinbench.measure import baseline
from twinbench.model.masking import Secrets
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.sources.fetcher import InputFetcher
from twinbench.store.workspace import Workspace

_MOST_EARLIER_RUNS = 50
SAME_ID_HINT = (
    "Name each machine once. If these are clones of one disk, set TWINBENCH_HOST_ID to a different "
    "word on each."
)


class Controller:
    """What the visits to all hosts share. Each visit has a thread of its own."""

    def __init__(self, roster: Roster, secrets: Secrets, workspace: Workspace) -> None:
        self.roster = roster
        self.secrets = secrets
        self.workspace = workspace
        self.stopping = threading.Event()
        self._saving = threading.Lock()
        self._reading = threading.Lock()
        self._has_inputs = False
        self._one_sided_runs: list[Run] | None = None

    def save(self) -> None:
        with self._saving:
            self.roster.save(self.workspace.home)

    def identify(self, member: Member, host_id: str) -> None:
        """Results are told apart by this id, so no two members may have the same one."""
        with self._saving:
            if member.host_id not in ("", host_id):
                raise TwinbenchError(
                    "it is not the machine that began this run",
                    "Correct your SSH settings, or start a new run.",
                )
            for other in self.roster.members:
                if other is not member and other.host_id == host_id:
                    raise TwinbenchError(f"it has the same id as {other.host.name}", SAME_ID_HINT)
            member.host_id = host_id
        self.save()

    def stored(self, sha256: str) -> Path:
        """A host can ask only for the files of the experiment."""
        experiment, store = self.roster.experiment, self.workspace.store
        if any(item.sha256 == sha256 for item in experiment.lock.inputs()):
            with self._reading:
                if not self._has_inputs:
                    InputFetcher(experiment.lock, self.workspace).finish()
                    self._has_inputs = True
        elif sha256 not in experiment.own_files or not store.has(sha256):
            raise TwinbenchError(
                f"it lacks sha256:{sha256[:64]}, which the controller cannot send",
                "Start a new run.",
            )
        return store.path(sha256)

    def earlier_runs(self, member: Member) -> list[Run]:
        """A one-sided run is measured for comparing with the host's earlier runs."""
        if len(self.roster.experiment.sides) > 1:
            return []
        with self._reading:
            if self._one_sided_runs is None:
                self._one_sided_runs = []
                for folder in runs_on_disk.folders(self.roster.results):
                    with contextlib.suppress(TwinbenchError):  # the closing report names these
                        if len(runs_on_disk.load_plan(folder).sides) == 1:
                            self._one_sided_runs.append(runs_on_disk.load(folder))
        own = [run for run in self._one_sided_runs if run.facts("host.id") == [member.host_id]]
        return [run for run in own if run.plan.id != member.run][-_MOST_EARLIER_RUNS:]


class Visit:
    def __init__(self, controller: Controller, member: Member) -> None:
        self._controller = controller
        self._member = member
        self._roster = controller.roster
        self._home = controller.workspace.home
        self._folder = controller.roster.results / member.run

    def make(self) -> None:
        """Raises unless the host's run is whole, and in the results."""
        with remote.opened(self._member.host, self._give_up_if_stopping) as host:
            host.require_arch(self._roster.experiment.lock.arch)
            self._controller.identify(self._member, host.greeting.host_id)
            self._send_order(host)
            ending = self._measure(host)
            if ending.lacking:
                self._send_inputs(host, ending.lacking)
                ending = self._measure(host)
            is_collected = self._collect(host)
            if is_collected and not ending.error:
                self._member.finished = self._roster.budget
                self._controller.save()
            with contextlib.suppress(TwinbenchError):  # a leftover copy does no harm
                host.ask(Note, "forget", self._member.run)
        if ending.error:
            raise TwinbenchError(ending.error, ending.hint)
        if ending.lacking:
            raise TwinbenchError("an input was damaged on its way there", "Try again.")
        if not is_collected:
            raise TwinbenchError("it sent no run back", "Run `doctor --hosts`.")

    def _say(self, text: str) -> None:
        self._controller.workspace.reporter.note(f"{self._member.host.name}: {text}")

    def _give_up_if_stopping(self) -> None:
        if self._controller.stopping.is_set():
            raise TwinbenchError("it was stopped")

    def _saved_run(self) -> Run | None:
        if not (self._folder / runs_on_disk.PLAN).is_file():
            return None
        run = runs_on_disk.load(self._folder)
        run.check_no_links()
        return run

    def _send_order(self, host: Remote) -> None:
        job = self._member.run
        sent = Order(
            experiment=self._roster.experiment,
            budget=self._roster.budget,
            host_label=self._member.host.label,
            yes=self._controller.workspace.yes,
            is_vouched_for=provenance.is_vouched_for(
                self._roster.experiment.lock, self._controller.workspace.home
            ),
            verbose=self._controller.workspace.verbose,
            shown_as=str(self._folder),
            resume_command=command_line.command("bench", "--resume", self._folder),
        )
        if self._controller.secrets.values:
            host.confide(self._controller.secrets)
        host.put(order.encode(sent), job, protocol.ORDER)
        runs = [*self._controller.earlier_runs(self._member), *filter(None, [self._saved_run()])]
        if runs:
            parcel.pack(runs, path := self._home.scratch("runs"))
            host.put(path, job, protocol.SENT_RUNS, self._give_up_if_stopping)

    def _send_inputs(self, host: Remote, hashes: list[str]) -> None:
        paths = {sha256: self._controller.stored(sha256) for sha256 in hashes}
        size = limits.show(sum(path.stat().st_size for path in paths.values()))
        self._say(f"Sending the {len(paths)} input(s) that it lacks, {size}...")
        for sha256, path in paths.items():
            host.put(path, self._member.run, protocol.INPUT + sha256, self._give_up_if_stopping)

    def _measure(self, host: Remote) -> Ending:
        def hear(text: str) -> None:
            if text:
                self._say(text)
            if self._controller.stopping.is_set():
                host.put(b"", self._member.run, protocol.STOP)

        self._give_up_if_stopping()
        return host.ask(Ending, "measure", self._member.run, hear=hear)

    def _collect(self, host: Remote) -> bool:
        """Returns whether the host had a run to send."""
        path = self._home.scratch("run") / protocol.MEASURED_RUN
        path.parent.mkdir()
        if not host.get(self._member.run, protocol.MEASURED_RUN, path, limits.HOST_RUN_BYTES):
            return False
        runs = parcel.unpack(path, self._home)
        if fault := self._fault(runs):
            raise TwinbenchError(
                f"what it sent back was not stored: {fault}",
                "Install the same twinbench there as here, and start a new run.",
            )
        parcel.place(runs[0], self._folder)
        return True

    def _fault(self, runs: list[Run]) -> str | None:
        """Returns how these differ from the one run that was asked for, or None."""
        if [(run.plan.id, run.plan.kind) for run in runs] != [(self._member.run, "bench")]:
            return "it is another run"
        [run], asked, before = runs, self._roster.experiment, self._saved_run()
        if run.lock != asked.lock:
            return f"it is of another lock, with the image sha256:{run.lock.image.sha256}"
        # A host may have followed the sizes of its own baseline.
        if any(
            b not in baseline.with_lengths_of(asked.suite, run).benchmarks
            for b in run.suite.benchmarks
        ):
            return "it has other benchmarks"
        if len(run.plan.sides) != len(asked.sides) or run.plan.choice != asked.choice:
            return "it has other sides or flags"
        if set(run.facts("host.id")) - {self._member.host_id}:
            return "it is of another host"
        if before and run.samples[: len(before.samples)] != before.samples:
            return "it lacks samples that were collected before"
        return None
