"""Runs `bench --hosts` on the controller: sends the experiment out, and collects the runs.

`start` and `resume` both work from a roster, which says which host has which run. Each host gets a
thread with a `_HostConnection`. A host that fails does not stop the others.
"""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from twinbench.building import provenance
from twinbench.compat import baseline
from twinbench.core import command_line, limits
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError, explaining_os_errors, suggest
from twinbench.core.home import file_mutex
from twinbench.core.parallel import Background, for_each
from twinbench.fleet import order, protocol, remote
from twinbench.fleet import roster as rosters
from twinbench.fleet.hosts import Host
from twinbench.fleet.order import Order
from twinbench.fleet.protocol import Ending, Note
from twinbench.fleet.remote import Remote
from twinbench.fleet.roster import HostRun, Roster
from twinbench.measure import bench, lifetime, secret_values
from twinbench.measure.bench import Outcome
from twinbench.measure.consent import Payload
from twinbench.measure.experiment import Draft
from twinbench.model import masking
from twinbench.model.masking import Secrets
from twinbench.model.options import BenchOptions, Limits
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.sources.fetcher import InputFetcher
from twinbench.store.workspace import Workspace

# The most earlier runs that a host is sent, counting from the latest. More would reach further back
# for a baseline, and take longer to send. The value was chosen by judgement.
_MOST_EARLIER_RUNS = 50
SAME_ID_HINT = (
    "Name each machine once. If these are clones of one disk, set TWINBENCH_HOST_ID to a different "
    "word on each."
)

# How long to wait after Ctrl-C for the hosts to stop and send their samples. The user can end the
# wait with another Ctrl-C. The value was chosen by judgement.
_STOP_SECONDS = 60


def start(
    hosts: Sequence[Host],
    options: BenchOptions,
    limits: Limits,
    results: Path,
    workspace: Workspace,
) -> Outcome:
    """Begins a new experiment on all the hosts, and returns when each has finished or failed."""
    if workspace.is_dry:  # it contacts no host
        names = ", ".join(host.name for host in hosts)
        workspace.stop_dry_run(f"{bench.preview(options, limits, workspace)}, on each of {names}")
    lifetime.check_ready(results, workspace)
    draft = Draft(options, workspace)
    budget = bench.new_budget(limits, draft)
    roster = Roster(
        results=results,
        options=options,
        experiment=order.pack_experiment(draft.built(), workspace),
        budget=budget,
        members=rosters.assign_runs(hosts, results),
    )
    if not options.bundle:
        provenance.vouch_for_code(roster.experiment.items(), workspace.home)
    return _run_roster(roster, roster.members, workspace)._replace(authors_runs=draft.authors_runs)


def resume_run(
    roster: Roster, hosts: Sequence[Host], asked: BenchOptions, limits: Limits, workspace: Workspace
) -> Outcome:
    """Collects or finishes the runs of an experiment that was begun earlier.

    If `hosts` is not empty, only those hosts are contacted. If the user typed options again
    (`asked`), they must describe the same experiment.
    """
    members = _named_members(roster, hosts)
    roster.budget = bench.longer_budget(limits, roster.budget, members[0].run)
    workspace.stop_dry_run(
        f"collect or finish the runs of {', '.join(m.host.name for m in members)}"
    )
    lifetime.check_ready(roster.results, workspace)
    if asked != BenchOptions():
        again = Draft(roster.options.amended(asked), workspace).built()
        if order.pack_experiment(again, workspace) != roster.experiment:
            raise TwinbenchError(
                f"with these flags, this is not the experiment that run {members[0].run} began",
                "Leave them out to go on with it as it was, or start a new run.",
            )
    return _run_roster(roster, members, workspace)


def _named_members(roster: Roster, hosts: Sequence[Host]) -> list[HostRun]:
    """Returns the roster's entries for these hosts, or all its entries if none is named."""
    by_address = {member.host.address: member for member in roster.members}
    for host in hosts:
        if host.address not in by_address:
            known = [member.host.name for member in roster.members]
            raise TwinbenchError(f"{host.name} has no part in this run", suggest(host.name, known))
        if host.label not in ("", by_address[host.address].host.label):
            hint = "Leave the label out, or start a new run."
            raise TwinbenchError(f"{host.name} began this run without that label", hint)
    return [by_address[host.address] for host in hosts] or roster.members


def _run_roster(roster: Roster, members: Sequence[HostRun], workspace: Workspace) -> Outcome:
    """Runs those of `members` that are unfinished. Returns all finished runs of the roster."""

    def is_finished(member: HostRun) -> bool:
        is_there = (roster.results / member.run / runs_on_disk.PLAN).is_file()
        return is_there and member.finished == roster.budget

    resume = "bench", "--resume", roster.results / roster.members[0].run
    waiting = [member for member in members if not is_finished(member)]
    secrets = _secrets(roster, workspace) if waiting else Secrets()
    mutex = roster.path(workspace.home).with_suffix(".lock")
    mutex.parent.mkdir(exist_ok=True)
    with file_mutex(mutex, wait=False) as ours:
        if not ours:
            raise TwinbenchError(
                "another twinbench is controlling this run", "Try again when it has finished."
            )
        roster.save(workspace.home)
        runs_on_disk.make_results_folder(roster.results)
        if waiting:
            lead = (
                f"Measuring on {counted(len(waiting), 'host')}. The measuring goes on even if this "
                "command loses its connection. In that case, collect the results with"
            )
            workspace.reporter.note(command_line.suggestion(lead, *resume))
        try:
            errors = _run_hosts(_SharedState(roster, secrets, workspace), waiting)
        except KeyboardInterrupt:
            workspace.reporter.note(command_line.suggestion(lifetime.SAVED_SO_FAR, *resume))
            raise
    runs = []
    for member in filter(is_finished, roster.members):
        runs.append(run := runs_on_disk.load(roster.results / member.run))
        if failure := bench.sample_failure(run):
            errors[member.host.name] = failure
    unfinished = [m for m in roster.members if not is_finished(m)]
    for member in unfinished:
        errors.setdefault(member.host.name, TwinbenchError("it has not finished", ""))
    lead = "To collect or finish the rest, run"
    advice = command_line.suggestion(lead, *resume) if unfinished else ""
    if runs:
        image = roster.experiment.lock.image.sha256
        workspace.reporter.note(
            f"{counted(len(runs), 'host')} built and measured the image sha256:{image}"
        )
    return Outcome(runs, _combined_failure(errors, len(roster.members), advice) if errors else None)


def _secrets(roster: Roster, workspace: Workspace) -> Secrets:
    """Returns the secrets that the hosts need. A host never reads one from its own environment."""
    experiment = roster.experiment
    secret_values.read_files_of([experiment.options], experiment.items())
    payload = Payload(experiment.lock, experiment.items(), bool(experiment.options.bundle))
    return masking.exported(secret_values.require(payload, workspace))


def _run_hosts(shared: "_SharedState", members: Sequence[HostRun]) -> dict[str, TwinbenchError]:
    """Runs all the hosts at once. Returns the error of each one that failed, by its name."""
    roster, workspace = shared.roster, shared.workspace

    def run_host(member: HostRun) -> TwinbenchError | None:
        folder = roster.results / member.run
        try:
            with explaining_os_errors():
                folder.mkdir(parents=True, exist_ok=True)  # so --resume can name it after a kill
                _HostConnection(shared, member).run()
        except TwinbenchError as error:
            workspace.reporter.note(f"{member.host.name}: {error.message}")
            if not member.host_id:  # it was never reached, so it has nothing to collect
                with contextlib.suppress(OSError):
                    folder.rmdir()
            return error
        return None

    all_hosts = Background(lambda: for_each(run_host, members, len(members)))
    try:
        errors = all_hosts.result()
    except KeyboardInterrupt:
        shared.stopping.set()
        workspace.reporter.note("Stopping the hosts. To stop waiting for them, press Ctrl-C again.")
        # Wait in short steps, because Ctrl-C cannot interrupt a long wait on Windows.
        if not any(all_hosts.finished_within(0.2) for _ in range(5 * _STOP_SECONDS)):
            workspace.reporter.note("Not every host has answered, so some may still be measuring.")
        raise
    return {m.host.name: error for m, error in zip(members, errors, strict=True) if error}


def _combined_failure(
    errors: Mapping[str, TwinbenchError], count: int, hint: str
) -> TwinbenchError:
    """Returns one error for all failed hosts, in which hosts with the same cause share a line."""
    by_cause: dict[str, list[str]] = {}
    for name, error in errors.items():
        by_cause.setdefault(f"{error.message}\n{error.hint}".strip(), []).append(name)
    lines = [f"{len(errors)} of {counted(count, 'host')} failed"]
    for cause, names in by_cause.items():
        lines.append(f"  {', '.join(names)}: {cause}".replace("\n", "\n    "))
    return TwinbenchError("\n".join(lines), hint)


class _SharedState:
    """What the threads of all hosts share, with the mutexes that guard it."""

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

    def identify(self, member: HostRun, host_id: str) -> None:
        """Records the id of a host that has answered, or raises if the id is wrong.

        Results are told apart by this id. So it must not change during a run, and no two hosts may
        have the same one.
        """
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

    def stored_file(self, sha256: str) -> Path:
        """Returns the path of a file that a host asked for, and downloads it first if necessary.

        A host may ask only for the files of the experiment, and not for anything else in the store.
        """
        experiment, store = self.roster.experiment, self.workspace.store
        if any(item.sha256 == sha256 for item in experiment.lock.inputs()):
            with self._reading:
                if not self._has_inputs:
                    InputFetcher(experiment.lock, self.workspace).finish()
                    self._has_inputs = True
        elif sha256 not in experiment.own_files or not store.has(sha256):
            raise TwinbenchError(
                f"it lacks sha256:{sha256[:64]}, which this machine cannot send",
                "Start a new run.",
            )
        return store.path(sha256)

    def earlier_runs(self, member: HostRun) -> list[Run]:
        """Returns the earlier runs to send to a host.

        Only an experiment with one side needs any, because it is compared with that host's earlier
        runs of one side.
        """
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


class _HostConnection:
    """One host's part of an experiment, from the login until its run is in the results."""

    def __init__(self, shared: _SharedState, member: HostRun) -> None:
        self._shared = shared
        self._member = member
        self._roster = shared.roster
        self._home = shared.workspace.home
        self._folder = shared.roster.results / member.run

    def run(self) -> None:
        """Sends the order, waits for the measuring, and collects the run.

        Raises unless the whole run is in the results folder. A partial run is collected first.
        """
        with remote.opened(self._member.host, self._give_up_if_stopping) as host:
            host.require_arch(self._roster.experiment.lock.arch)
            self._shared.identify(self._member, host.greeting.host_id)
            self._send_order(host)
            ending = self._measure(host)
            if ending.lacking:
                self._send_inputs(host, ending.lacking)
                ending = self._measure(host)
            is_collected = self._collect(host)
            if is_collected and not ending.error:
                self._member.finished = self._roster.budget
                self._shared.save()
            with contextlib.suppress(TwinbenchError):  # a leftover copy does no harm
                host.ask(Note, "forget", self._member.run)
        if ending.error:
            raise TwinbenchError(ending.error, ending.hint)
        if ending.lacking:
            raise TwinbenchError("an input was damaged on its way there", "Try again.")
        if not is_collected:
            raise TwinbenchError(
                "it sent no run back", f"Run `twinbench doctor --hosts {self._member.host.name}`."
            )

    def _note(self, text: str) -> None:
        self._shared.workspace.reporter.note(f"{self._member.host.name}: {text}")

    def _give_up_if_stopping(self) -> None:
        if self._shared.stopping.is_set():
            raise TwinbenchError("it was stopped")

    def _saved_run(self) -> Run | None:
        """Returns what has been collected of this host's run so far, if anything."""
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
            yes=self._shared.workspace.yes,
            is_vouched_for=provenance.is_vouched_for(
                self._roster.experiment.lock, self._shared.workspace.home
            ),
            verbose=self._shared.workspace.verbose,
            shown_as=str(self._folder),
            resume_command=command_line.command("bench", "--resume", self._folder),
        )
        if self._shared.secrets.values:
            host.confide(self._shared.secrets)
        host.put(order.encode(sent), job, protocol.ORDER)
        runs = [*self._shared.earlier_runs(self._member), *filter(None, [self._saved_run()])]
        if runs:
            order.pack_runs(runs, path := self._home.scratch("runs"))
            host.put(path, job, protocol.SENT_RUNS, self._give_up_if_stopping)

    def _send_inputs(self, host: Remote, hashes: list[str]) -> None:
        paths = {sha256: self._shared.stored_file(sha256) for sha256 in hashes}
        size = limits.show(sum(path.stat().st_size for path in paths.values()))
        self._note(f"Sending {counted(len(paths), 'file')} that it lacks, {size}...")
        for sha256, path in paths.items():
            host.put(path, self._member.run, protocol.INPUT + sha256, self._give_up_if_stopping)

    def _measure(self, host: Remote) -> Ending:
        """Tells the host to measure, and shows its notes until it has ended."""

        def on_note(text: str) -> None:
            if text:
                self._note(text)
            if self._shared.stopping.is_set():
                host.put(b"", self._member.run, protocol.STOP)

        self._give_up_if_stopping()
        return host.ask(Ending, "measure", self._member.run, on_note=on_note)

    def _collect(self, host: Remote) -> bool:
        """Fetches, checks and saves the host's run. Returns whether it had one to send."""
        path = self._home.scratch("run") / protocol.MEASURED_RUN
        path.parent.mkdir()
        if not host.get(self._member.run, protocol.MEASURED_RUN, path, limits.HOST_RUN_BYTES):
            return False
        runs = order.unpack_runs(path, self._home)
        if mismatch := self._mismatch(runs):
            raise TwinbenchError(
                f"what it sent back was not stored: {mismatch}",
                "Install the same twinbench there as here, and start a new run.",
            )
        order.copy_run(runs[0], self._folder)
        return True

    def _mismatch(self, runs: list[Run]) -> str | None:
        """Returns how these differ from the one run that was asked for, or None."""
        if [(run.plan.id, run.plan.kind) for run in runs] != [(self._member.run, "bench")]:
            return "it is another run"
        [run], asked, before = runs, self._roster.experiment, self._saved_run()
        if run.lock != asked.lock:
            return f"it is of another lock, with the image sha256:{run.lock.image.sha256}"
        # A host may have changed the benchmarks' lengths, to match its own baseline.
        if any(
            b not in baseline.as_measured_in(asked.suite, run).benchmarks
            for b in run.suite.benchmarks
        ):
            return "it has other benchmarks"
        if len(run.plan.sides) != len(asked.sides) or run.plan.options != asked.options:
            return "it has other sides or flags"
        if set(run.facts("host.id")) - {self._member.host_id}:
            return "it is of another host"
        if before and run.samples[: len(before.samples)] != before.samples:
            return "it lacks samples that were collected before"
        return None
