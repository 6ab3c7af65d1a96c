"""`bench`, `compare`, `explain` and `bisect`. Each calls the Python function of its name."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import twinbench
from twinbench.core.errors import TwinbenchError
from twinbench.tasks.wrapper import DIFFERENT, Session, command

Call = Callable[..., Any]


@command
def bench(
    session: Session,
    rounds: str | None = None,
    env: str | None = None,
    sides: str | None = None,
    suite: str | None = None,
    command: list[str] | None = None,
    name: list[str] | None = None,
    build: str | None = None,
    before: str | None = None,
    warmup: str | None = None,
    read: str | None = None,
    work: list[str] | None = None,
    quick: bool = False,
    only: list[str] | None = None,
    backend: str | None = None,
    label: str | None = None,
    results: str = "results",
    resume: str | None = None,
    max_rounds: str | None = None,
    time: str | None = None,
    threshold: str | None = None,
    fail_on: str | None = None,
    bundle: str | None = None,
    vm: str | None = None,
    git: list[str] | None = None,
    vary: list[str] | None = None,
    same_output: bool = False,
    profile: bool = False,
    no_profile: bool = False,
    hosts: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
    yes: bool = False,
    verbose: bool = False,
) -> int:
    """Measure each side, save the run, and print the table.

    Example: twinbench bench --env debian --sides cpus --quick --rounds 3
    """
    session.keywords["profile"] = profile or None  # to a call, False means no profile
    return _show(session, _resuming_function(session) if resume else twinbench.bench)


def _resuming_function(session: Session) -> Call:
    """`bench --resume` also finishes a search, with the flags that the search has too."""
    from twinbench.api.measuring import to_resume
    from twinbench.measure.lifetime import refuse_any
    from twinbench.results import run as runs

    given, results = session.keywords, Path(session.keywords["results"])
    given["resume"] = to_resume(given["resume"], results, None)
    try:
        plan = runs.load_plan(runs.find(given["resume"], results))
    except TwinbenchError:  # a run on hosts may have no plan here yet
        return twinbench.bench
    function: Call = getattr(twinbench, plan.kind)
    if plan.kind == "bisect":  # it takes one range
        given["git"] = " ".join(given["git"]) or None
    foreign = given.keys() - inspect.signature(function).parameters.keys()
    given["offline"] = given["offline"] and "offline" not in foreign
    refuse_any(plan.id, **{name: given.pop(name) for name in sorted(foreign)})
    return function


def _show(session: Session, function: Call) -> int:
    """Prints a call's result, also when it failed. Returns the exit status."""
    console, given, failure = session.console, session.keywords, None
    try:
        result = function(**given)
    except twinbench.ResultError as error:
        result, failure = error.result, error
    form = (given.get("format") or "text").lower()
    if not given.get("output"):
        text = result.render(form, console.encoding, verbose=given["verbose"])
        console.result(text) if form == "text" else console.document(text)
    if isinstance(failure, twinbench.SlowerError):
        console.note(f"--fail-on: {failure.message}. {failure.hint}".rstrip())
        return DIFFERENT
    if failure:
        raise failure
    return 0


@command
def compare(
    session: Session,
    run: list[str] | None = None,
    samples: list[str] | None = None,
    results: str = "results",
    only: list[str] | None = None,
    format: str | None = None,
    output: str | None = None,
    threshold: str | None = None,
    fail_on: str | None = None,
    force: bool = False,
    baseline: str | None = None,
    bundle: list[str] | None = None,
    verbose: bool = False,
) -> int:
    """Say which differences between sides are real. The first side is the baseline.

    Example: twinbench compare --format html --output report.html
    """
    return _show(session, twinbench.compare)


@command
def explain(
    session: Session,
    run: list[str] | None = None,
    only: list[str] | None = None,
    format: str | None = None,
    output: str | None = None,
    rounds: str | None = None,
    time: str | None = None,
    threshold: str | None = None,
    results: str = "results",
    resume: str | None = None,
    mirror: list[str] | None = None,
    yes: bool = False,
    verbose: bool = False,
) -> int:
    """Find which of the settings that differ between two sides causes a difference.

    Example: twinbench explain --run results/20261225-140000-ab12
    """
    return _show(session, twinbench.explain)


@command
def bisect(
    session: Session,
    sides: str | None = None,
    wsl: str | None = None,
    git: str | None = None,
    env: str | None = None,
    suite: str | None = None,
    command: list[str] | None = None,
    name: list[str] | None = None,
    build: str | None = None,
    before: str | None = None,
    warmup: str | None = None,
    read: str | None = None,
    work: list[str] | None = None,
    quick: bool = False,
    only: list[str] | None = None,
    backend: str | None = None,
    rounds: str | None = None,
    max_rounds: str | None = None,
    time: str | None = None,
    threshold: str | None = None,
    format: str | None = None,
    output: str | None = None,
    results: str = "results",
    resume: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
    yes: bool = False,
    verbose: bool = False,
) -> int:
    """Find where along commits, ordered sides or WSL's releases a benchmark changed.

    Example: twinbench bisect --wsl 2.4.12..3.0.1 --quick --only c/getppid
    """
    return _show(session, twinbench.bisect)
