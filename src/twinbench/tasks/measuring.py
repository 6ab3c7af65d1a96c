"""`bench`, `compare`, `explain` and `bisect`. Each calls the Python function of its name."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import twinbench
from twinbench.core.errors import TwinbenchError
from twinbench.tasks.wrapper import DIFFERENT, Invocation, command


@command
def bench(
    invocation: Invocation,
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
    go_bench: list[str] | None = None,
    ignore_failure: bool = False,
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
    wsl: list[str] | None = None,
    no_old_kernel: bool = False,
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
    """Run the benchmarks, save the results, and print the report.

    A side is one of the things that you compare: a commit, a command, a setting or a WSL version.
    With only one side, the report compares the run with earlier runs in the results folder.

    Example: twinbench bench --env debian --sides cpus --quick --rounds 3
    Example: twinbench bench --env debian --git HEAD~1 --git HEAD --command make
    """
    # To the Python function, False means --no-profile, and None that neither flag was given.
    invocation.keywords["profile"] = profile or None
    return _call_and_print(
        invocation, _resuming_function(invocation) if resume else twinbench.bench
    )


@command
def compare(
    invocation: Invocation,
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
    return _call_and_print(invocation, twinbench.compare)


@command
def explain(
    invocation: Invocation,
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
    return _call_and_print(invocation, twinbench.explain)


@command
def bisect(
    invocation: Invocation,
    sides: str | None = None,
    wsl: str | None = None,
    git: str | None = None,
    all: bool = False,
    env: str | None = None,
    suite: str | None = None,
    command: list[str] | None = None,
    name: list[str] | None = None,
    build: str | None = None,
    before: str | None = None,
    warmup: str | None = None,
    read: str | None = None,
    go_bench: list[str] | None = None,
    ignore_failure: bool = False,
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
    """Find the commit, WSL release or side at which a benchmark changed.

    Example: twinbench bisect --wsl 2.4.12..3.0.1 --quick --only c/getppid
    """
    return _call_and_print(invocation, twinbench.bisect)


def _resuming_function(invocation: Invocation) -> Callable[..., Any]:
    """Returns the Python function that can finish the run which `bench --resume` names.

    That run may be one of `explain` or `bisect`. The flags that such a function lacks are then
    removed from the keywords, or refused if they were given.
    """
    from twinbench.api.measuring import run_to_resume
    from twinbench.measure.lifetime import refuse_any
    from twinbench.results import run as runs

    given, results = invocation.keywords, Path(invocation.keywords["results"])
    given["resume"] = run_to_resume(given["resume"], results, None)
    try:
        plan = runs.load_plan(runs.find(given["resume"], results))
    except TwinbenchError:  # a run of `bench --hosts` may have no plan on this machine yet
        return twinbench.bench
    function: Callable[..., Any] = getattr(twinbench, plan.kind)
    if plan.kind == "bisect":  # its --git and --wsl are each one range, and not a list
        given |= {name: " ".join(given[name]) or None for name in ("git", "wsl")}
    foreign = given.keys() - inspect.signature(function).parameters.keys()
    # `explain` has no --offline. That flag does not contradict a run, so it is only dropped.
    given["offline"] = given["offline"] and "offline" not in foreign
    refuse_any(plan.id, **{name: given.pop(name) for name in sorted(foreign)})
    return function


def _call_and_print(invocation: Invocation, function: Callable[..., Any]) -> int:
    """Calls a Python function with the command's flags, and returns the exit status.

    The report is printed even if a sample failed or --fail-on did not pass.
    """
    console, given, failure = invocation.console, invocation.keywords, None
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
