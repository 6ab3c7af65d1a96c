"""`bisect`."""

from twinbench.tasks.wrapper import Session, command


@command(
    sides="A sides file's name or path. Its sides are in order, the oldest first.",
    wsl="Instead of --sides: the kernels of a range of WSL's releases, such as 2.4.12..3.0.1.",
    quick="Small sizes, which allow many more rounds in the same time.",
    rounds="The fewest rounds in each step (default: 3).",
    max_rounds="The most rounds in each step (default: 200).",
    time="The most time for all steps (default: 10m for each benchmark in each step).",
    format="text, markdown, html or json (default: by --output's name, or text).",
    resume="Finish this run, or give its report again.",
)
def bisect(
    session: Session,
    sides: str | None = None,
    wsl: str | None = None,
    env: str | None = None,
    suite: str | None = None,
    command: str | None = None,
    before: str | None = None,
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
) -> None:
    """Find where along ordered sides, or along WSL's releases, a benchmark changed.

    Example: twinbench bisect --wsl 2.4.12..3.0.1 --quick --only c/getppid
    """
    search(session)


def search(session: Session) -> None:
    """`bench --resume` hands a `bisect` run to this too."""
    from twinbench.api import bisecting

    given, console = session.keywords, session.console
    if session.dry:
        session.would(bisecting.preview(given, session.workspace))
        return
    found, form = bisecting.bisect_with(given, session.workspace), bisecting.format_of(given)
    if given.get("output"):
        return
    if form == "text":
        console.result(found.render(form, console.encoding))
    else:
        console.document(found.render(form))
