"""`bench --hosts`: starting or resuming an experiment on all of its hosts at once."""

import contextlib
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from twinbench.core.errors import TwinbenchError, explaining_os_errors, suggest
from twinbench.core.home import file_mutex
from twinbench.core.parallel import Background, for_each
from twinbench.fleet import hosts as host_lists
from twinbench.fleet import planning
from twinbench.fleet import roster as rosters
from twinbench.fleet.hosts import Host
from twinbench.fleet.order import Length
from twinbench.fleet.roster import Member, Roster
from twinbench.measure import bench as benching
from twinbench.measure.request import Request
from twinbench.model import flags
from twinbench.model.run_data import MIN_ROUNDS
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace

_STOP_SECONDS = 60
# Every other keyword of `bench` chooses what is measured, and so cannot change in mid-experiment.
_FREE_KEYWORDS = {
    *Length.__struct_fields__,
    *("hosts", "resume", "results", "fail_on", "offline", "mirror", "yes", "reporter"),
}


class Outcome(NamedTuple):
    runs: list[Run]  # of the hosts that have finished
    failure: TwinbenchError | None  # names each host that has not, or that has failed samples
    authors_runs: Sequence[Run] = ()


def require_fabric() -> None:
    if not importlib.util.find_spec("fabric"):
        raise TwinbenchError(
            "--hosts needs Fabric, which is not installed",
            'Install the extra twinbench[hosts]. In a clone, run: pip install ".[hosts]"',
        )


def _choosing(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value and key not in _FREE_KEYWORDS}


def _asked(given: Mapping[str, Any], workspace: Workspace) -> tuple[Roster | None, list[Host]]:
    """The roster to resume, if any, and the hosts that are named."""
    named = [] if given["hosts"] is None else host_lists.parse(flags.repeated(given["hosts"]))
    require_fabric()
    return rosters.find(given["resume"], workspace.home) if given["resume"] else None, named


def measure(given: Mapping[str, Any], workspace: Workspace) -> Outcome:
    roster, hosts = _asked(given, workspace)
    return _go_on(roster, hosts, given, workspace) if roster else _start(hosts, given, workspace)


def _start(hosts: Sequence[Host], given: Mapping[str, Any], workspace: Workspace) -> Outcome:
    request = Request.from_flags(given)
    benching.round_counts(request, None)  # to refuse here what every host would refuse
    runs_on_disk.check_writable(request.results)
    workspace.home.claim()
    subject = request.subject(workspace)
    roster = Roster(
        results=request.results,
        keywords=_choosing(given),
        experiment=planning.experiment(request, subject, workspace),
        length=Length(request.rounds, request.max_rounds, request.time, request.threshold),
        members=rosters.members(hosts, request.results),
    )
    outcome = _carry_out(roster, roster.members, workspace, yes=bool(given.get("yes")))
    return outcome._replace(authors_runs=subject.authors_runs)


def _go_on(
    roster: Roster, hosts: Sequence[Host], given: Mapping[str, Any], workspace: Workspace
) -> Outcome:
    """With `hosts`, only those are visited."""
    members = _named_members(roster, hosts)
    roster.length = _longer(roster.length, Request.from_flags(given))
    workspace.home.claim()
    if chosen := _choosing(given):
        request = Request.from_flags({**given, **roster.keywords, **chosen})
        if planning.experiment(request, request.subject(workspace), workspace) != roster.experiment:
            listed = ", ".join(f"--{key}" for key in chosen)
            raise TwinbenchError(
                f"with {listed}, this is not the experiment that run {members[0].run} began",
                "Leave that out to go on with it as it was, or start a new run.",
            )
    runs_on_disk.check_writable(roster.results)
    return _carry_out(roster, members, workspace, yes=bool(given.get("yes")))


def preview(given: Mapping[str, Any], workspace: Workspace) -> str:
    """What would be done. This contacts no host."""
    request, (roster, hosts) = Request.from_flags(given), _asked(given, workspace)
    if roster:
        names = ", ".join(member.host.name for member in _named_members(roster, hosts))
        return f"collect or finish the runs of {names}"
    names = ", ".join(host.name for host in hosts)
    return f"{benching.preview(request, None, workspace)}, on each of {names}"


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


def _longer(saved: Length, request: Request) -> Length:
    """The length after the flags that came with --resume."""
    has_rounds = request.rounds or request.max_rounds
    if (saved.time and has_rounds) or (request.time and not saved.time):
        flag = "--time" if request.time else "--rounds" if request.rounds else "--max-rounds"
        raise TwinbenchError(
            f"{flag} contradicts how this run began", "Leave it out, or start a new run."
        )
    rounds, most = request.rounds or saved.rounds, request.max_rounds or saved.max_rounds
    if request.max_rounds:
        benching.round_counts(Request(rounds=rounds, max_rounds=most), None)
    return Length(
        rounds,
        most and max(most, rounds or MIN_ROUNDS),
        request.time or saved.time,
        request.threshold or saved.threshold,
    )


def _carry_out(
    roster: Roster, members: Sequence[Member], workspace: Workspace, *, yes: bool
) -> Outcome:
    def is_finished(member: Member) -> bool:
        is_there = (roster.results / member.run / runs_on_disk.PLAN).is_file()
        return is_there and member.finished == roster.length

    resuming = f"bench --resume {roster.results / roster.members[0].run}"
    waiting = [member for member in members if not is_finished(member)]
    mutex = roster.path(workspace.home).with_suffix(".lock")
    mutex.parent.mkdir(exist_ok=True)
    with file_mutex(mutex, wait=False) as ours:
        if not ours:
            raise TwinbenchError(
                "another twinbench is controlling this run", "Try again when it has finished."
            )
        roster.save(workspace.home)
        if waiting:
            workspace.reporter.note(
                f"Measuring on {len(waiting)} host(s). If this command is cut off, they go on. "
                f"Collect their runs with: {resuming}"
            )
        try:
            errors = _visit_all(roster, waiting, workspace, yes=yes)
        except KeyboardInterrupt:
            workspace.reporter.note(f"What was measured is saved. Go on with: {resuming}")
            raise
    runs = []
    for member in filter(is_finished, roster.members):
        runs.append(run := runs_on_disk.load(roster.results / member.run))
        if failure := benching.sample_failure(run):
            errors[member.host.name] = failure
    unfinished = [m for m in roster.members if not is_finished(m)]
    for member in unfinished:
        errors.setdefault(member.host.name, TwinbenchError("it has not finished", ""))
    advice = f"To collect or finish the rest, run: {resuming}" if unfinished else ""
    if runs:
        image = roster.experiment.lock.image.sha256
        workspace.reporter.note(f"{len(runs)} host(s) built and measured the image sha256:{image}")
    return Outcome(runs, _failure(errors, len(roster.members), advice) if errors else None)


def _visit_all(
    roster: Roster, members: Sequence[Member], workspace: Workspace, *, yes: bool
) -> dict[str, TwinbenchError]:
    """Returns why each host that failed did, by its name."""
    from twinbench.fleet.visit import Controller, Visit  # only these need Fabric

    controller = Controller(roster, workspace, yes=yes)

    def visit(member: Member) -> TwinbenchError | None:
        folder = roster.results / member.run
        try:
            with explaining_os_errors():
                folder.mkdir(parents=True, exist_ok=True)  # a name to resume after a kill
                Visit(controller, member).make()
        except TwinbenchError as error:
            workspace.reporter.note(f"{member.host.name}: {error.message}")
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
