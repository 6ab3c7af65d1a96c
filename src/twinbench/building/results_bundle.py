"""A bundle with runs and no inputs, small enough to send back; and the runs of any bundle."""

import lzma
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

from twinbench.building import disclosure, share, shared_runs
from twinbench.core import compression, limits
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.reporter import Reporter
from twinbench.model import jsonfile
from twinbench.results.run import Run
from twinbench.store import bundle
from twinbench.store.workspace import Workspace

# A whole bundle of the runs, compressed. Their locks and fingerprints repeat, so it shrinks well.
_RUNS = "runs.bundle.xz"


def write(runs: Sequence[Run], output: Path, workspace: Workspace) -> str:
    """Returns the bundle's SHA-256."""
    shared = share.of_runs(runs)  # refuses runs that do not belong together
    contents = share.Contents(runs=len(runs), recipient_supplies=[], results_only=True)
    heading = {"bundle.json": jsonfile.encode(contents)}
    paths = shared_runs.members(runs)
    if shared.works() or shared.lock.manifest.files or shared.lock.imported:
        paths = shared_runs.without_profiles(paths, workspace.reporter)
    members = paths | shared_runs.without_files(runs)
    disclosure.show(shared.items(), runs, workspace.reporter)
    packed = workspace.home.scratch("results")
    with lzma.open(packed, "wb") as out:
        bundle.write(cast(IO[bytes], out), {**heading, **members}, Reporter())
        if out.tell() > limits.RUN_SAMPLES_BYTES:
            raise TwinbenchError(
                f"these runs are over the limit of {limits.show(limits.RUN_SAMPLES_BYTES)} for a "
                "bundle of results, so it could not be read again",
                "Bundle fewer runs at a time, or leave out --results-only.",
            )
    with workspace.home.output(output) as file:
        return bundle.write(file, {**heading, _RUNS: packed}, Reporter())


def runs_in(path: Path, workspace: Workspace) -> list[Run]:
    """Reads either kind of bundle. Nothing of it is stored, built or run."""
    with path.open("rb") as file:
        reader = bundle.Reader(file, path)
        contents = jsonfile.decode(reader.read("bundle.json"), share.Contents, path)
        if contents.runs < 1:
            raise TwinbenchError(
                f"{path} holds an environment, but no results",
                "Measure it with `bench --bundle`, or ask for one made with `bundle --run RUN`.",
            )
        if not contents.results_only:
            return share.read_runs(reader, contents, workspace.home)
        if _RUNS not in reader.members:
            raise reader.refusal(f"it lacks {_RUNS}")
        file.seek(reader.members[_RUNS].offset)
        chunks = compression.expand(file, reader.members[_RUNS].size, "xz")
        with workspace.home.scratch("results").open("w+b") as expanded:
            with naming_archive(path.name):
                expanded.writelines(compression.capped(chunks, limits.RUN_SAMPLES_BYTES))
            return share.read_runs(bundle.Reader(expanded, path), contents, workspace.home)
