"""Making a bundle, and taking one in."""

import dataclasses
import hashlib
import lzma
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple, TypeVar, cast

import msgspec

from twinbench import backends
from twinbench.building import build, disclosure
from twinbench.compat import old_secrets
from twinbench.core import compression, limits
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.core.privacy import printable
from twinbench.core.reporter import Reporter
from twinbench.model import FORMAT, jsonfile, lock
from twinbench.model.lock import Lock
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Suite
from twinbench.model.work import Work, content_hash, needed_by, used
from twinbench.results import comparable
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run, is_profile
from twinbench.sources.fetcher import InputFetcher
from twinbench.store import bundle
from twinbench.store.workspace import Workspace
from twinbench.work.copies import WorkPacker, contents, require_stored
from twinbench.work.folder import IGNORE_FILE, listed_names

# --------------------------------------------------------------------------------------------------
# A run's files as a bundle holds them.


def run_members(runs: Sequence[Run]) -> dict[str, bytes | Path]:
    """The files of these runs, by their names in a bundle."""
    found: dict[str, bytes | Path] = {}
    for number, run in enumerate(runs, 1):
        run.check_no_links()
        paths = {path.relative_to(run.folder).as_posix(): path for path in run.folder.rglob("*")}
        masked = old_secrets.masked_files(run)
        for name in sorted(filter(runs_on_disk.is_run_file, paths)):
            found[f"runs/{number}/{name}"] = masked.get(name, paths[name])
    return found


def without_profiles(
    files: Mapping[str, bytes | Path], reporter: Reporter
) -> dict[str, bytes | Path]:
    """For a bundle that lacks the user's own files, whose functions a profile would name."""
    kept = {name: file for name, file in files.items() if not is_profile(name)}
    if len(kept) < len(files):
        reporter.note("The profiles stay out, since they may name functions in your own files.")
    return kept


def without_files(runs: Sequence[Run]) -> dict[str, bytes]:
    """A lock for each run that names its image and packages, and none of the user's files."""
    return {
        f"runs/{number}/lock.json": jsonfile.encode(msgspec.structs.replace(run.lock, files=()))
        for number, run in enumerate(runs, 1)
    }


# --------------------------------------------------------------------------------------------------
# Folders of work and bundles: what may go in, and supplying what stayed out.


_OTHER_WORK = "To measure other work in this image, add --command or --suite."


def described(work: Work) -> str:
    kind = f"the commit {work.commit} of" if work.commit else "the folder"
    return f"{kind} '{work.name}' ({work.files} file(s), {work.content[:12]})"


def check_and_list(works: Sequence[Work], workspace: Workspace) -> None:
    """Names every file that would be published, unless one of them is private."""
    require_stored(works, workspace)
    listings = {work: contents(work.sha256, workspace) for work in works}
    for work, listing in listings.items():
        private = [
            f"\n    {reason}: {listed_names([name for name in listing if listing[name] == reason])}"
            for reason in dict.fromkeys(filter(None, listing.values()))
        ]
        if private:
            raise TwinbenchError(
                printable(f"the copy of '{work.name}' holds private files:{''.join(private)}"),
                f"Name them in the folder's {IGNORE_FILE} and measure again, or leave out "
                "--with-work.",
            )
    for work, listing in listings.items():
        names = "".join(f"\n    {name}" for name in listing)
        workspace.reporter.note(printable(f"The bundle holds {described(work)}:{names}"))


def stand_ins(
    lacking: Sequence[Work], folders: Sequence[Path], workspace: Workspace
) -> dict[str, Work]:
    """Copies of `folders` by their content, which between them must be all that is lacking."""
    packer = WorkPacker(workspace)
    found: dict[str, Work] = {}
    for folder in folders:
        copy = packer.pack(folder)
        same = [w for w in lacking if w.content == content_hash(copy.content, w.subfolder)]
        found |= {work.content: copy for work in same}
        if not same:
            raise TwinbenchError(
                f"{folder} ({copy.files} file(s), {copy.content[:12]}) is not the author's work: "
                f"the bundle names {' and '.join(map(described, lacking))}",
                f"Get the same files as the author had, with no others beside them. {_OTHER_WORK}",
            )
    for work in lacking:
        if work.content not in found and not workspace.store.has(work.sha256):
            how = "commit with --git" if work.commit else "folder with --work"
            raise TwinbenchError(
                f"the bundle holds only the hash of {described(work)}",
                f"Give that {how}, or ask for a bundle made with --with-work.",
            )
    return found


def work_of_side(run: Run, side: Side) -> Work | None:
    """Returns the work in which a side runs all of its benchmarks, or None if there is no such."""
    works = {used(side, item) for item in run.suite.benchmarks}
    return works.pop() if len(works) == 1 else None


def run_of_commits(copies: Sequence[Work], runs: Sequence[Run]) -> Run:
    """Returns the author's latest run of exactly these files, in this order, or refuses."""
    contents = list(dict.fromkeys(copy.content for copy in copies))
    for run in reversed(runs):
        theirs = [work.content for work in _in_order(run)]
        # Two commits may have the same files, so the number of refs is compared as well.
        if contents == theirs and len(copies) in (len(run.plan.options.git), len(theirs)):
            return run
    given, wanted = (
        ", then ".join(map(described, works)) or "no single folder"
        for works in (copies, _in_order(runs[-1]))
    )
    raise TwinbenchError(
        f"what --git names is not the author's work: it names {given}, and the author measured "
        f"{wanted}",
        f"Give --git once for each of the author's commits, in the author's order. {_OTHER_WORK}",
    )


def _in_order(run: Run) -> list[Work]:
    """Returns the work of the run's sides, each once, in the order of the sides."""
    works = (work_of_side(run, side) for side in run.plan.sides)
    return list({work.content: work for work in works if work}.values())


# --------------------------------------------------------------------------------------------------
# Making a bundle, and taking one in.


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
    lacking: Sequence[Work] = ()  # the folders of which a bundle holds only the hash

    def items(self) -> list[Side | Benchmark]:
        sides = [side for run in self.runs for side in run.plan.sides]
        benchmarks = [item for run in self.runs for item in run.suite.benchmarks]
        return [*sides, *benchmarks, *self.suite.standard, *self.suite.quick]

    def works(self) -> list[Work]:
        return needed_by(self.items())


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
    check_and_list(held, workspace)
    build.build_locked(shared.lock, workspace)  # or else no recipient could
    if not with_secrets:
        disclosure.refuse_any(shared.lock, workspace)
    InputFetcher(shared.lock, workspace).finish()
    needs = [*to_supply(shared.runs), *map(described, lacking)]
    needs += disclosure.secrets_to_supply(shared.items())
    contents = Contents(runs=len(shared.runs), recipient_supplies=needs)
    of_each_run = run_members(shared.runs)
    if lacking:
        of_each_run = without_profiles(of_each_run, workspace.reporter)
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
        reader = bundle.BundleReader(file, path)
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
    copies = stand_ins(shared.lacking, folders, workspace)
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


def _store_inputs(reader: bundle.BundleReader, named: dict[str, str], workspace: Workspace) -> None:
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


def read_runs(reader: bundle.BundleReader, contents: Contents, home: Home) -> list[Run]:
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


# --------------------------------------------------------------------------------------------------
# A bundle with runs and no inputs, small enough to send back; and the runs of any bundle.


# A whole bundle of the runs, compressed. Their locks and fingerprints repeat, so it shrinks well.
_RUNS = "runs.bundle.xz"


def write(runs: Sequence[Run], output: Path, workspace: Workspace) -> str:
    """Returns the bundle's SHA-256."""
    shared = of_runs(runs)  # refuses runs that do not belong together
    contents = Contents(runs=len(runs), recipient_supplies=[], results_only=True)
    heading = {"bundle.json": jsonfile.encode(contents)}
    paths = run_members(runs)
    if shared.works() or shared.lock.manifest.files or shared.lock.imported:
        paths = without_profiles(paths, workspace.reporter)
    members = paths | without_files(runs)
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
        reader = bundle.BundleReader(file, path)
        contents = jsonfile.decode(reader.read("bundle.json"), Contents, path)
        if contents.runs < 1:
            raise TwinbenchError(
                f"{path} holds an environment, but no results",
                "Measure it with `bench --bundle`, or ask for one made with `bundle --run RUN`.",
            )
        if not contents.results_only:
            return read_runs(reader, contents, workspace.home)
        if _RUNS not in reader.members:
            raise reader.refusal(f"it lacks {_RUNS}")
        file.seek(reader.members[_RUNS].offset)
        chunks = compression.expand(file, reader.members[_RUNS].size, "xz")
        with workspace.home.scratch("results").open("w+b") as expanded:
            with naming_archive(path.name):
                expanded.writelines(compression.capped(chunks, limits.RUN_SAMPLES_BYTES))
            return read_runs(bundle.BundleReader(expanded, path), contents, workspace.home)
