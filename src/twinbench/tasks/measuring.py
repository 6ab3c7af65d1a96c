"""`bench`, `compare` and `explain`."""

import functools
from collections.abc import Callable

import twinbench
from twinbench.tasks import bisecting
from twinbench.tasks.wrapper import DIFFERENT, Session, command


@command(
    rounds="Boots of each side (default: 3, the fewest that give a verdict).",
    quick="Small sizes, to check that everything works.",
    label="The name of a run's only side (default: the WSL version, or the kernel release).",
    max_rounds="Go on up to this many rounds, with the benchmarks that are still unsure.",
    time="Instead of rounds: take short turns until all is settled, for at most this long (5m).",
    vm="'current' keeps your own VM settings instead of the environment's.",
    hosts="Measure on these SSH hosts at once: a,b,c or a file with one on each line.",
)
def bench(
    session: Session,
    rounds: str | None = None,
    env: str | None = None,
    sides: str | None = None,
    suite: str | None = None,
    command: str | None = None,
    before: str | None = None,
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
    hosts: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
    yes: bool = False,
) -> int:
    """Measure each side, save the run, and print the table.

    Example: twinbench bench --env debian --sides cpus --quick --rounds 3
    """
    from twinbench.api import on_hosts
    from twinbench.measure import bench as benching
    from twinbench.measure.request import Request
    from twinbench.results import run as runs

    request = Request.from_flags(session.keywords)
    if on_hosts.applies(session.keywords, session.workspace):
        if session.dry:
            session.would(on_hosts.preview(session.keywords, session.workspace))
            return 0
    elif resume:
        kind = runs.load_plan(runs.find(resume, request.results)).kind
        if kind == "explain":
            return _explain(session, "text", None)
        if kind == "bisect":
            bisecting.search(session)
            return 0
    if session.dry:
        saved = runs.load_named([resume], request.results)[0] if resume else None
        session.would(benching.preview(request, saved, session.workspace))
        return 0
    return _show(session, lambda: twinbench.bench(**session.keywords), "text")


def _show(
    session: Session,
    call: Callable[[], "twinbench.BenchRun | twinbench.Comparison | twinbench.Explanation"],
    form: str | None,
) -> int:
    """Prints a call's result in this format, also when it failed. Returns the exit status."""
    console, failure = session.console, None
    try:
        result = call()
    except twinbench.ResultError as error:
        result, failure = error.result, error
    if form == "text":
        console.result(result.render(form, console.encoding))
    elif form:
        console.document(result.render(form))
    if isinstance(failure, twinbench.SlowerError):
        console.note(f"--fail-on: {failure.message}. {failure.hint}".rstrip())
        return DIFFERENT
    if failure:
        raise failure
    return 0


@command(
    run="A run's folder or name; repeat it for more. Default: the latest, with those like it.",
    samples="A CSV of samples, or results of hyperfine, `go test -bench` or pyperf; repeatable.",
    format="text, markdown, html, json, csv or benchstat (default: by --output's name, or text).",
    force="Compare different images, suites or tools, and say so at the top.",
    baseline="The side that the others are held against. One host's side compares across hosts.",
    bundle="Read the runs in this bundle, without building or running anything; repeatable.",
)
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
) -> int:
    """Say which differences between sides are real. The first side is the baseline.

    Example: twinbench compare --format html --output report.html
    """
    from twinbench.api.measuring import compare_with

    form = None if output else (format or "text").lower()
    call = functools.partial(compare_with, session.keywords, session.workspace, dry=session.dry)
    status = _show(session, call, form)
    if output:
        session.would(f"write {output}")
    return status


@command(
    run="A two-sided run; or give it twice, for a before run and an after run.",
    format="text or json.",
    rounds="Boots of each variant in each step (default: 3).",
)
def explain(
    session: Session,
    run: list[str] | None = None,
    only: list[str] | None = None,
    format: str = "text",
    output: str | None = None,
    rounds: str | None = None,
    threshold: str | None = None,
    results: str = "results",
    resume: str | None = None,
    mirror: list[str] | None = None,
    yes: bool = False,
) -> int:
    """Find which of the settings that differ between two sides causes a difference.

    Example: twinbench explain --run results/20261225-140000-ab12
    """
    return _explain(session, format, output)


def _explain(session: Session, form: str, output: str | None) -> int:
    from twinbench.api import measuring

    if session.dry:
        session.would(measuring.preview_explain(session.keywords, session.workspace))
        return 0
    return _show(
        session,
        lambda: measuring.explain_with(session.keywords, session.workspace),
        None if output else form.lower(),
    )
