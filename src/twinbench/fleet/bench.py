"""`bench --hosts`: starting or resuming an experiment on all of its hosts at once."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from twinbench.building import provenance
from twinbench.core import command_line
from twinbench.core.errors import TwinbenchError, explaining_os_errors, suggest
from twinbench.core.home import file_mutex
from twinbench.core.parallel import Background, for_each
from twinbench.fleet import planning
from twinbench.fleet import roster as rosters
from twinbench.fleet.hosts import Host
from twinbench.fleet.roster import Member, Roster
from twinbench.fleet.visit import Controller, Visit
from twinbench.measure import bench, lifetime, secret_values
from twinbench.measure.bench import Outcome
from twinbench.measure.consent import Payload
from twinbench.measure.experiment import Draft
from twinbench.model import masking
from twinbench.model.budget import Limits
from twinbench.model.choice import Choice
from twinbench.model.masking import Secrets
from twinbench.results import run as runs_on_disk
from twinbench.store.workspace import Workspace

_STOP_SECONDS = 60


def start(
    hosts: Sequence[Host], choice: Choice, limits: Limits, results: Path, workspace: Workspace
) -> Outcome:
    if workspace.is_dry:  # it contacts no host
        names = ", ".join(host.name for host in hosts)
        workspace.stop_dry_run(f"{bench.preview(choice, limits, workspace)}, on each of {names}")
    lifetime.check_ready(results, workspace)
    draft = Draft(choice, workspace)
    budget = bench.new_budget(limits, draft)
    roster = Roster(
        results=results,
        choice=choice,
        experiment=planning.packed(draft.built(), workspace),
        budget=budget,
        members=rosters.members(hosts, results),
    )
    if not choice.bundle:
        provenance.vouch_for_code(roster.experiment.items(), workspace.home)
    return _carry_out(roster, roster.members, workspace)._replace(authors_runs=draft.authors_runs)


def go_on(
    roster: Roster, hosts: Sequence[Host], asked: Choice, limits: Limits, workspace: Workspace
) -> Outcome:
    """With `hosts`, only those are visited."""
    members = _named_members(roster, hosts)
    roster.budget = bench.longer_budget(limits, roster.budget, members[0].run)
    workspace.stop_dry_run(
        f"collect or finish the runs of {', '.join(m.host.name for m in members)}"
    )
    lifetime.check_ready(roster.results, workspace)
    if asked != Choice():
        again = Draft(roster.choice.amended(asked), workspace).built()
        if planning.packed(again, workspace) != roster.experiment:
            raise TwinbenchError(
                f"with these flags, this is not the experiment that run {members[0].run} began",
                "Leave them out to go on with it as it was, or start a new run.",
            )
    return _carry_out(roster, members, workspace)


def _named_members(roster: Roster, hosts: Sequence[Host]) -> list[Member]:
    by_address = {member.host.address: member for member in roster.members}
    for host in hosts:
        if host.address not in by_address:
            known = [member.host.name for member in roster.members]
            raise TwinbenchError(f"{host.name} has no part in this run", suggest(host.name, known))
        if host.label not in ("", by_address[host.address].host.label):
            hint = "Leave the label out, or start a new run."
            raise TwinbenchError(f"{host.name} began this run without that label", hint)
    return [by_address[host.address] for host in hosts] or roster.members


def _carry_out(roster: Roster, members: Sequence[Member], workspace: Workspace) -> Outcome:
    def is_finished(member: Member) -> bool:
        is_there = (roster.results / member.run / runs_on_disk.PLAN).is_file()
        return is_there and member.finished == roster.budget

    resuming = command_line.command("bench", "--resume", roster.results / roster.members[0].run)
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
            workspace.reporter.note(
                f"Measuring on {len(waiting)} host(s). If this command is cut off, they go on. "
                f"Collect their runs with: {resuming}"
            )
        try:
            errors = _visit_all(Controller(roster, secrets, workspace), waiting)
        except KeyboardInterrupt:
            workspace.reporter.note(f"What was measured is saved. Go on with: {resuming}")
            raise
    runs = []
    for member in filter(is_finished, roster.members):
        runs.append(run := runs_on_disk.load(roster.results / member.run))
        if failure := bench.sample_failure(run):
            errors[member.host.name] = failure
    unfinished = [m for m in roster.members if not is_finished(m)]
    for member in unfinished:
        errors.setdefault(member.host.name, TwinbenchError("it has not finished", ""))
    advice = f"To collect or finish the rest, run: {resuming}" if unfinished else ""
    if runs:
        image = roster.experiment.lock.image.sha256
        workspace.reporter.note(f"{len(runs)} host(s) built and measured the image sha256:{image}")
    return Outcome(runs, _failure(errors, len(roster.members), advice) if errors else None)


def _secrets(roster: Roster, workspace: Workspace) -> Secrets:
    """What the hosts need. They never read a secret from their own environment."""
    experiment = roster.experiment
    secret_values.read_files_of([experiment.choice], experiment.items())
    payload = Payload(experiment.lock, experiment.items(), bool(experiment.choice.bundle))
    return masking.exported(secret_values.require(payload, workspace))


def _visit_all(controller: Controller, members: Sequence[Member]) -> dict[str, TwinbenchError]:
    """Returns why each host that failed did, by its name."""
    roster, workspace = controller.roster, controller.workspace

    def visit(member: Member) -> TwinbenchError | None:
        folder = roster.results / member.run
        try:
            with explaining_os_errors():
                folder.mkdir(parents=True, exist_ok=True)  # a name to resume after a kill
                Visit(controller, member).make()
        except TwinbenchError as error:
            workspace.reporter.note(f"{member.host.name}: {error.message}")
            if not member.host_id:  # it was never reached, so it has nothing to collect
                with contextlib.suppress(OSError):
                    folder.rmdir()
            return error
        return None

    visits = Background(lambda: for_each(visit, members, len(members)))
    try:
        errors = visits.result()
    except KeyboardInterrupt:
        controller.stopping.set()
        workspace.reporter.note("Stopping the hosts. Press Ctrl-C again not to wait for them.")
        # In steps, or Windows would ignore that Ctrl-C.
        if not any(visits.finished_within(0.2) for _ in range(5 * _STOP_SECONDS)):
            workspace.reporter.note("Not every host has answered, so some may still be measuring.")
        raise
    return {m.host.name: error for m, error in zip(members, errors, strict=True) if error}


def _failure(errors: Mapping[str, TwinbenchError], count: int, hint: str) -> TwinbenchError:
    """Hosts that failed alike are named together."""
    by_cause: dict[str, list[str]] = {}
    for name, error in errors.items():
        by_cause.setdefault(f"{error.message}\n{error.hint}".strip(), []).append(name)
    lines = [f"{len(errors)} of {count} host(s) failed"]
    for cause, names in by_cause.items():
        lines.append(f"  {', '.join(names)}: {cause}".replace("\n", "\n    "))
    return TwinbenchError("\n".join(lines), hint)
