"""What every call and every command starts and ends with."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from twinbench import backends
from twinbench.core import errors, files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.model import flags
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace

Name = str | Path
Names = Name | Iterable[Name] | None

_ONE_NAME = ("env", "sides", "suite", "bundle", "results", "resume", "output")
_SEVERAL_NAMES = ("runs", "samples", "bundles", "only", "mirror", "work", "hosts")


def _check_keywords(given: dict[str, Any]) -> None:
    """A program can pass what no command line can. Iterators are turned into lists here."""
    for keyword, value in given.items():
        if value is None and keyword != "results":
            continue
        if keyword == "reporter" and not isinstance(value, Reporter):
            raise TwinbenchError(f"{value!r} is not a reporter", "Subclass twinbench.Reporter.")
        if keyword in _SEVERAL_NAMES and isinstance(value, Iterable) and not isinstance(value, str):
            given[keyword] = [_checked_name(keyword, name) for name in value]
        elif keyword in (*_ONE_NAME, *_SEVERAL_NAMES):
            _checked_name(keyword, value)


def _checked_name(keyword: str, name: object) -> Name:
    with contextlib.suppress(UnicodeError):
        if isinstance(name, str | Path) and b"\0" not in os.fsencode(name):
            return name
    raise TwinbenchError(f"{keyword}: {name!r} is not a name", "Give a str or a pathlib.Path.")


@contextlib.contextmanager
def opened(given: dict[str, Any], *, dry: bool = False) -> Iterator[Workspace]:
    """`given` holds the flags or keywords. What a killed run left changed is put back first."""
    _check_keywords(given)
    reporter = given.get("reporter") or Reporter()
    with errors.explaining_os_errors(), process.stopping_cleanly(), Home() as home:
        if not dry:
            for kind in backends.residents():
                kind.recover(reporter)
        offline = bool(given.get("offline") or given.get("bundle"))
        mirrors = Mirrors(home, flags.repeated(given.get("mirror")), offline=offline)
        yield Workspace(home, mirrors, reporter, yes=bool(given.get("yes")))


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
    if is_input or runs.holds(target) or any(map(target.is_relative_to, own)):
        raise TwinbenchError(
            f"--output {output} would replace a file that twinbench reads", "Choose another name."
        )


def write(text: str, output: Name, workspace: Workspace) -> None:
    with files.output(Path(output)) as file:
        file.write(text.encode())
    workspace.reporter.note(f"Wrote {output}")
