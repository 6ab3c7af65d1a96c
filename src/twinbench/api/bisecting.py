"""`twinbench.bisect`."""

from collections.abc import Iterable, Mapping
from typing import Any

from twinbench import backends, report
from twinbench.api import session
from twinbench.api.outcomes import Bisection
from twinbench.api.session import Name, Names
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.measure import bisect as bisecting
from twinbench.measure.bisect import Releases
from twinbench.measure.request import Request
from twinbench.model import flags
from twinbench.model.run_data import MIN_ROUNDS
from twinbench.report import PAGE_FORMATS as FORMATS
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


def bisect(
    *,
    sides: Name | None = None,
    wsl: str | None = None,
    env: Name | None = None,
    suite: Name | None = None,
    command: str | None = None,
    before: str | None = None,
    work: Names = None,
    quick: bool = False,
    only: str | Iterable[str] | None = None,
    backend: str | None = None,
    rounds: int | None = None,
    max_rounds: int | None = None,
    time: float | str | None = None,
    threshold: float | None = None,
    format: str | None = None,
    output: Name | None = None,
    results: Name = "results",
    resume: Name | None = None,
    offline: bool = False,
    mirror: Names = None,
    yes: bool = False,
    reporter: Reporter | None = None,
) -> Bisection:
    """Finds where along ordered sides, or along a range of releases, each row changed."""
    given = dict(locals())
    with session.opened(given) as workspace:
        return bisect_with(given, workspace)


def bisect_with(given: Mapping[str, Any], workspace: Workspace) -> Bisection:
    saved, request, releases = _checked(given, workspace)
    if saved:
        outcome = bisecting.go_on(saved, request, releases, workspace)
    else:
        outcome = bisecting.start(request, releases, workspace)
    found = Bisection.of(*outcome)
    if not found.ranges and all(row.outcome == "failed" for row in found.rows):
        message = "\n".join(["every benchmark failed at the ends", *found.warnings])
        raise TwinbenchError(message, f"The logs are in {outcome.run.folder / 'boots'}")
    if given.get("output"):
        session.write(found.render(format_of(given)), given["output"], workspace)
    return found


def preview(given: Mapping[str, Any], workspace: Workspace) -> str:
    saved, request, releases = _checked(given, workspace)
    if saved:
        return bisecting.preview_going_on(saved, request, releases, workspace)
    return bisecting.preview(request, releases, workspace)


def conclusion(run: Run) -> tuple[list[str], str | None]:
    """For `list`: a saved run's sides, and its report's summary unless it is unfinished."""
    outcome = bisecting.saved_outcome(run)
    return bisecting.saved_plan(run).sides, Bisection.of(*outcome).summary if outcome else None


def format_of(given: Mapping[str, Any]) -> str:
    """As named, or else as the name of the output suggests."""
    suggested = report.format_for(given.get("output"))
    named = flags.choice("format", given.get("format"), FORMATS)
    return named or (suggested if suggested in FORMATS else "text")


def _checked(
    given: Mapping[str, Any], workspace: Workspace
) -> tuple[Run | None, Request, Releases | None]:
    """The run to resume, the checked flags, and the range of releases."""
    format_of(given)
    request = Request.from_flags(given, MIN_ROUNDS)
    session.check_output(given.get("output"), filter(None, [request.sides]), workspace)
    releases = None
    for name in (name for name in backends.REGISTRY if given.get(name) is not None):
        releases = Releases(name, str(given[name]))
        other_backend = request.backend not in (None, name)
        flags.exclusive(**{name: True}, sides=request.sides, backend=other_backend)
    if given.get("resume"):
        return runs_on_disk.load_named([given["resume"]], request.results)[0], request, releases
    return None, request, releases
