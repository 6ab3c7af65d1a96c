"""`init` and `list`."""

from pathlib import Path

from twinbench.core import command_line
from twinbench.tasks.wrapper import Invocation, command


@command
def init(invocation: Invocation, name: str | None = None) -> None:
    """Write a commented manifest, suite and sides under envs/. Overwrites nothing.

    Example: twinbench init mine
    """
    from twinbench.maintenance import starter

    name = starter.DEFAULT_NAME if name is None else name
    texts = starter.texts(name)
    if invocation.would(f"write {', '.join(map(str, texts))}"):
        return
    starter.write(texts)
    lines = [f"Wrote {path}" for path in texts]
    first_run = "bench", "--env", name, "--sides", name
    lines.append(command_line.suggestion("To try them as they are", *first_run))
    invocation.console.result("\n".join(lines))


@command
def list(invocation: Invocation, results: str = "results", format: str | None = None) -> None:
    """Show each run's date, sides, rounds and conclusion, the newest last.

    Example: twinbench list --format json
    """
    from twinbench.api import listing
    from twinbench.model import flags
    from twinbench.report import exports, run_list

    format = flags.choice("format", format, ["text", "json"])
    found = listing.runs_in(Path(results))
    if format == "json":
        invocation.console.document(exports.as_json(found))
    else:
        invocation.console.result(run_list.as_text(found, results, invocation.console.encoding))
