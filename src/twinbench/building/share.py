"""Making a bundle, and taking one in."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from twinbench import backends
from twinbench.building import build, disclosure, image_secrets, shared_runs, shared_work
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.privacy import printable
from twinbench.model import FORMAT, jsonfile, lock, work
from twinbench.model.lock import Lock
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Suite
from twinbench.results import comparable
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.sources.fetcher import InputFetcher
from twinbench.sources.work import WorkPacker
from twinbench.store import bundle
from twinbench.store.workspace import Workspace

_MOST_RUNS = 99

User = TypeVar("User", Side, Benchmark)  # of a folder of work


class Contents(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    runs: int
    recipient_supplies: list[str]
    results_only: bool = False


class Shared(NamedTuple):
    lock: Lock
    suite: Suite
    runs: list[Run]
    lacking: Sequence[work.Work] = ()  # the folders of which a bundle holds only the hash

    def items(self) -> list[Side | Benchmark]:
        sides = [side for run in self.runs for side in run.plan.sides]
        benchmarks = [item for run in self.runs for item in run.suite.benchmarks]
        return [*sides, *benchmarks, *self.suite.standard, *self.suite.quick]

    def works(self) -> list[work.Work]:
        return work.of(self.items())


def to_supply(runs: Sequence[Run]) -> list[str]:
    kinds = [kind for kind in backends.every() if kind.fields.product]
    needs = [
        f"{kind.fields.product} {version}"
        for kind in kinds
        for run in runs
        for version in run.facts(kind.fields.version)
    ]
    needs += [
        f"the {role} {file.name} (sha256:{file.sha256})"
        for run in runs
        for side in run.plan.sides
        for role, file in side.boot_files().items()
    ]
    return list(dict.fromkeys(needs))


def of_runs(runs: Sequence[Run]) -> Shared:
    kinds = [run.plan.kind for run in runs]
    if (set(kinds) != {"bench"} and kinds != ["bisect"]) or len(runs) > _MOST_RUNS:
        raise TwinbenchError(
            f"a bundle holds up to {_MOST_RUNS} `bench` runs, or one `bisect` run",
            "Leave out `explain` runs, and make a bundle for each `bisect` run.",
        )
    for run in runs:
        for mismatch in comparable.mismatches(run, runs[-1]):
            if mismatch.kind in ("sizes", "image"):
                raise TwinbenchError(mismatch.reason, "Make a bundle for each.")
    chosen = runs[-1].suite
    suite = Suite(name=chosen.name, standard=chosen.benchmarks, quick=())
    return Shared(runs[-1].lock, suite, list(runs))


def of_environment(locked: Lock, suite: Suite, workspace: Workspace) -> Shared:
    pack = WorkPacker(workspace).benchmark
    standard, quick = tuple(map(pack, suite.standard)), tuple(map(pack, suite.quick))
    return Shared(locked, msgspec.structs.replace(suite, standard=standard, quick=quick), [])


def publish(
    shared: Shared, output: Path, workspace: Workspace, *, with_work: bool, with_secrets: bool
) -> str:
    """Returns the bundle's SHA-256."""
    workspace.home.claim()
    held, lacking = (shared.works(), []) if with_work else ([], shared.works())
    shared_work.check_and_list(held, workspace)
    build.build_locked(shared.lock, workspace)  # or else no recipient could
    if not with_secrets:
        image_secrets.refuse_any(shared.lock, workspace)
    InputFetcher(shared.lock, workspace).finish()
    needs = [*to_supply(shared.runs), *map(shared_work.described, lacking)]
    needs += disclosure.secrets_to_supply(shared.items())
    contents = Contents(runs=len(shared.runs), recipient_supplies=needs)
    of_each_run = shared_runs.members(shared.runs)
    if lacking:
        of_each_run = shared_runs.without_profiles(of_each_run, workspace.reporter)
    members: dict[str, bytes | Path] = {
        "bundle.json": jsonfile.encode(contents),
        "lock.json": jsonfile.encode(shared.lock),
        "suite.json": jsonfile.encode(shared.suite),
        **of_each_run,
    }
    hashes = sorted(item.sha256 for item in shared.lock.inputs()) + [one.sha256 for one in held]
    members |= {f"inputs/{sha256}": workspace.store.path(sha256) for sha256 in hashes}
    disclosure.show(shared.items(), shared.runs, workspace.reporter)
    if shared.lock.imported:
        workspace.reporter.note("The bundle holds the whole base.")
    _mention(contents, "The recipient must supply", workspace)
    if lacking:
        workspace.reporter.note("Of the work, only its hash goes in; --with-work adds its files.")
    with workspace.home.output(output) as out:
        return bundle.write(out, members, workspace.reporter)


def receive(path: Path, workspace: Workspace) -> Shared:
    """Checks the whole bundle, and only then stores its inputs."""
    with path.open("rb") as file, workspace.reporter.progress(f"Checking {path.name}", None, ""):
        reader = bundle.Reader(file, path)
        contents = jsonfile.decode(reader.read("bundle.json"), Contents, path)
        if contents.results_only:
            raise TwinbenchError(
                f"{path} holds results alone, so no image can be built from it",
                "Read it with `compare --bundle`, or ask its author for a whole bundle.",
            )
        locked = lock.decode(reader.read("lock.json"), f"the lock in {path}")
        suite = jsonfile.decode(reader.read("suite.json"), Suite, f"the suite in {path}")
        shared = Shared(locked, suite, read_runs(reader, contents, workspace.home))
        held = [one for one in shared.works() if f"inputs/{one.sha256}" in reader.members]
        named = {item.sha256: item.name for item in locked.inputs()}
        named |= {one.sha256: f"the folder '{one.name}'" for one in held}
        _store_inputs(reader, named, workspace)
    _mention(contents, "To repeat the author's runs exactly, you must supply", workspace)
    return shared._replace(lacking=[one for one in shared.works() if one not in held])


def with_work(shared: Shared, folders: Sequence[Path], workspace: Workspace) -> Shared:
    """A bundle as if it had held its work. `folders` must have the content that it names.

    Their file times may differ from the author's, so the sides and benchmarks get other archives.
    """
    copies = shared_work.stand_ins(shared.lacking, folders, workspace)
    replace = msgspec.structs.replace

    def supplied(item: User) -> User:
        if not item.work or item.work.content not in copies:
            return item
        return replace(item, work=replace(item.work, sha256=copies[item.work.content].sha256))

    def each(items: Sequence[User]) -> tuple[User, ...]:
        return tuple(map(supplied, items))

    runs = [
        dataclasses.replace(
            run,
            plan=replace(run.plan, sides=each(run.plan.sides)),
            suite=replace(
                run.suite,
                benchmarks=each(run.suite.benchmarks),
                picked_from=each(run.suite.picked_from),
            ),
        )
        for run in shared.runs
    ]
    suite = shared.suite
    return Shared(
        shared.lock, replace(suite, standard=each(suite.standard), quick=each(suite.quick)), runs
    )


def _store_inputs(reader: bundle.Reader, named: dict[str, str], workspace: Workspace) -> None:
    """`named` has each input's name, by its hash. If one is wrong, none is stored."""
    wanted = [sha256 for sha256 in named if not workspace.store.has(sha256)]
    for sha256 in wanted:
        digest = hashlib.sha256()
        for chunk in reader.chunks(f"inputs/{sha256}"):
            digest.update(chunk)
        if digest.hexdigest() != sha256:
            raise reader.refusal(f"{named[sha256]} does not have the hash that is recorded for it")
    for sha256 in wanted:
        workspace.store.add(reader.chunks(f"inputs/{sha256}"))


def read_runs(reader: bundle.Reader, contents: Contents, home: Home) -> list[Run]:
    """Unpacks a bundle's runs into scratch folders. Only the files that a run has are written."""
    folder = home.scratch("runs")
    for name in reader.members:
        match = re.fullmatch(r"runs/\d\d?/(.+)", name, re.ASCII)
        if match and runs_on_disk.is_run_file(match[1]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as out:
                out.writelines(reader.chunks(name))
    numbers = range(1, min(contents.runs, _MOST_RUNS) + 1)
    return [runs_on_disk.load(folder / "runs" / str(number)) for number in numbers]


def _mention(contents: Contents, lead: str, workspace: Workspace) -> None:
    if contents.recipient_supplies:
        workspace.reporter.note(printable(f"{lead}: {'; '.join(contents.recipient_supplies)}."))
