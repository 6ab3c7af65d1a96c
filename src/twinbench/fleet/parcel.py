"""Runs on their way between the controller and a host. They travel as in a bundle."""

from collections.abc import Sequence
from pathlib import Path

from twinbench.building import share, shared_runs
from twinbench.core import files
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.model import jsonfile
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store import bundle


def pack(runs: Sequence[Run], path: Path) -> None:
    contents = jsonfile.encode(share.Contents(runs=len(runs), recipient_supplies=[]))
    with files.replacing(path) as out:
        bundle.write(out, {"bundle.json": contents, **shared_runs.members(runs)}, Reporter())


def unpack(path: Path, home: Home) -> list[Run]:
    """Into scratch folders, with every check that a bundle's runs get."""
    with path.open("rb") as file:
        reader = bundle.Reader(file, Path(path.name))
        contents = jsonfile.decode(reader.read("bundle.json"), share.Contents, path.name)
        return share.read_runs(reader, contents, home)


def place(run: Run, folder: Path) -> None:
    """Copies an unpacked run over an older state of it. The plan is last, as when one is made."""
    paths = [path for path in run.folder.rglob("*") if path.is_file()]
    (folder / "boots").mkdir(parents=True, exist_ok=True)
    for path in sorted(paths, key=lambda path: (path.name == runs_on_disk.PLAN, path)):
        target, content = folder / path.relative_to(run.folder), path.read_bytes()
        if not target.is_file() or target.read_bytes() != content:
            files.write_atomically(target, content)
