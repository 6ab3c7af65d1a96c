"""What every call and command shares: opening a workspace, and writing to --output."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from twinbench import backends
from twinbench.api.options import Name, Names
from twinbench.core import errors, files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.model import flags, masking
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace


@contextlib.contextmanager
def opened(
    reporter: Reporter | None,
    mirror: Names = None,
    *,
    offline: bool = False,
    yes: bool = False,
    verbose: bool = False,
) -> Iterator[Workspace]:
    """Yields the workspace for one call or command, and cleans up after it.

    If an earlier run was killed while it had changed the machine's settings, they are restored
    first. Inside the block, an OSError becomes a TwinbenchError.
    """
    if not isinstance(reporter, Reporter | None):
        raise TwinbenchError(f"{reporter!r} is not a reporter", "Subclass twinbench.Reporter.")
    reporter, named = reporter or Reporter(), flags.parse_names("mirror", mirror)
    with (
        errors.explaining_os_errors(),
        process.stopping_cleanly(),
        masking.session(is_dry=reporter.is_dry),
        Home() as home,
    ):
        for kind in () if reporter.is_dry else backends.residents():
            kind.recover(reporter)
        mirrors = Mirrors(home, named, offline=bool(offline))
        yield Workspace(home, mirrors, reporter, yes=bool(yes), verbose=bool(verbose))


def check_output(output: Name | None, inputs: Iterable[Name], workspace: Workspace) -> None:
    """Refuses an --output that would replace one of the inputs, or any part of a run."""
    if not output:
        return
    from twinbench.results import run as runs

    target, home = Path(os.path.realpath(output)), workspace.home
    if target.exists() and not target.is_file():  # a pipe or device is written into, not replaced
        return
    own = [os.path.realpath(folder) for folder in (home.store, home.images, home.kept)]
    is_input = target in [Path(os.path.realpath(path)) for path in inputs]
    if is_input or runs.is_file_of_a_run(target) or any(map(target.is_relative_to, own)):
        raise TwinbenchError(
            f"--output {output} would replace a file that twinbench reads", "Choose another name."
        )


def write(text: str, output: Name, workspace: Workspace) -> None:
    """Writes text to the file that --output names. Does nothing if it names none."""
    if output and workspace.is_dry:
        workspace.reporter.note(f"--dry: would write {output}. Nothing was changed.")
    elif output:
        with files.output(Path(output)) as file:
            file.write(text.encode())
        workspace.reporter.note(f"Wrote {output}")
