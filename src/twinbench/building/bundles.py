"""Writing and reading bundles: single files that share an environment, and optionally its runs.

`publish` writes a whole bundle, with the lock and every input, and `receive` reads one. A bundle of
results has runs and no inputs, so it is small enough to send back. `runs_in` reads the runs of
either kind. The file format itself is in `store/bundle.py`.
"""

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
from twinbench.core import command_line, compression, limits
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.core.privacy import printable
from twinbench.core.reporter import Reporter
from twinbench.model import FORMAT, jsonfile, lock
from twinbench.model.lock import Lock
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Suite
from twinbench.model.work import Work, archives_of, content_hash, needed_by, used
from twinbench.results import comparable
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run, is_profile
from twinbench.sources.fetcher import InputFetcher
from twinbench.store import bundle
from twinbench.store.workspace import Workspace
from twinbench.work import git_folder
from twinbench.work.copies import WorkPacker, privacy_reasons, require_stored
from twinbench.work.folder import IGNORE_FILE, listed_names

# A run's folder in a bundle is named by a number of at most two digits.
_MOST_RUNS = 99

# A side or a benchmark: either may name a folder of work.
_HasWork = TypeVar("_HasWork", Side, Benchmark)

_OTHER_WORK = "To measure other work in this image, add --command or --suite."

# The member of a bundle of results that holds the runs: an inner bundle, compressed with xz. The
# runs' locks and fingerprints repeat each other, so it shrinks well.
_RUNS = "runs.bundle.xz"


class Contents(msgspec.Struct, kw_only=True):
    """A bundle's `bundle.json`: how many runs it has, and what the recipient must supply."""

    format: int = FORMAT
    runs: int
    recipient_supplies: list[str]
    results_only: bool = False


class Shared(NamedTuple):
    """What a bundle shares: a lock, the suite to run in it, and any runs of the author's."""

    lock: Lock
    suite: Suite
    runs: list[Run]
    lacking: Sequence[Work] = ()  # the folders of which a bundle holds only the hash

    def items(self) -> list[Side | Benchmark]:
        """Returns every side and benchmark of the runs and of the suite."""
        sides = [side for run in self.runs for side in run.plan.sides]
        benchmarks = [item for run in self.runs for item in run.suite.benchmarks]
        return [*sides, *benchmarks, *self.suite.standard, *self.suite.quick]

    def works(self) -> list[Work]:
        """Returns the copies of work that those sides and benchmarks need."""
        return needed_by(self.items())


def shared_runs(runs: Sequence[Run]) -> Shared:
    """Returns what a bundle of these runs would share. Refuses runs that do not belong together."""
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


def shared_environment(locked: Lock, suite: Suite, workspace: Workspace) -> Shared:
    """Returns what a bundle without runs would share. The suite's folders of work are packed."""
    packer = WorkPacker(workspace)
    packer.use_image(locked)
    pack = packer.benchmark
    standard, quick = tuple(map(pack, suite.standard)), tuple(map(pack, suite.quick))
    return Shared(locked, msgspec.structs.replace(suite, standard=standard, quick=quick), [])


def publish(
    shared: Shared, output: Path, workspace: Workspace, *, with_work: bool, with_secrets: bool
) -> str:
    """Writes a whole bundle to `output`, and returns its SHA-256.

    It refuses secrets in the image unless `with_secrets` is set. Without `with_work`, the bundle
    holds only the hashes of the folders of work.
    """
    workspace.home.claim()
    held, lacking = (shared.works(), []) if with_work else ([], shared.works())
    archives = archives_of(shared.items()) if with_work else []
    require_stored(archives, workspace)
    _check_and_list_work(held, workspace)
    build.build_locked(shared.lock, workspace)  # proves that the recipient can build it too
    if not with_secrets:
        disclosure.refuse_image_secrets(shared.lock, workspace)
    InputFetcher(shared.lock, workspace).finish()
    needs = [*_recipient_needs(shared.runs), *map(_describe_work, lacking)]
    needs += disclosure.secrets_to_supply(shared.items())
    contents = Contents(runs=len(shared.runs), recipient_supplies=needs)
    of_each_run = run_members(shared.runs)
    if lacking:
        of_each_run = _without_profiles(of_each_run, workspace.reporter)
    members: dict[str, bytes | Path] = {
        "bundle.json": jsonfile.encode(contents),
        "lock.json": jsonfile.encode(shared.lock),
        "suite.json": jsonfile.encode(shared.suite),
        **of_each_run,
    }
    hashes = sorted(item.sha256 for item in shared.lock.inputs())
    hashes += [one.sha256 for one in archives]
    members |= {f"inputs/{sha256}": workspace.store.path(sha256) for sha256 in hashes}
    disclosure.show(shared.items(), shared.runs, workspace.reporter)
    if shared.lock.imported:
        workspace.reporter.note("The bundle holds every file of the base image.")
    _note_needs(contents, "The recipient must supply", workspace)
    if lacking:
        workspace.reporter.note(
            "The bundle has only a hash of the files that you measured. To include the files, add "
            "--with-work."
        )
    with workspace.home.output(output) as out:
        return bundle.write(out, members, workspace.reporter)


def publish_results(runs: Sequence[Run], output: Path, workspace: Workspace) -> str:
    """Writes a bundle of results, which has runs but no inputs, and returns its SHA-256."""
    shared = shared_runs(runs)  # refuses runs that do not belong together
    contents = Contents(runs=len(runs), recipient_supplies=[], results_only=True)
    heading = {"bundle.json": jsonfile.encode(contents)}
    paths = run_members(runs)
    if shared.works() or shared.lock.manifest.files or shared.lock.imported:
        paths = _without_profiles(paths, workspace.reporter)
    members = paths | _locks_without_files(runs)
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


def receive(path: Path, workspace: Workspace) -> Shared:
    """Reads a whole bundle. Its inputs are stored only after all of them have been checked."""
    with path.open("rb") as file, workspace.reporter.progress(f"Checking {path.name}", None, ""):
        reader = bundle.BundleReader(file, path)
        contents = jsonfile.decode(reader.read("bundle.json"), Contents, path)
        if contents.results_only:
            raise TwinbenchError(
                f"{path} holds results alone, so no image can be built from it",
                command_line.suggestion(
                    "Ask its author for a whole bundle, or see its results with",
                    "compare",
                    "--bundle",
                    path,
                ),
            )
        locked = lock.decode(reader.read("lock.json"), f"the lock in {path}")
        suite = jsonfile.decode(reader.read("suite.json"), Suite, f"the suite in {path}")
        shared = Shared(locked, suite, read_runs(reader, contents, workspace.home))
        archives = archives_of(shared.items())
        held = [one for one in archives if f"inputs/{one.sha256}" in reader.members]
        named = {item.sha256: item.name for item in locked.inputs()}
        named |= {one.sha256: f"the folder '{one.name}'" for one in held}
        _store_inputs(reader, named, workspace)
    _note_needs(contents, "To repeat the author's runs exactly, you must supply", workspace)
    return shared._replace(lacking=[one for one in shared.works() if one not in held])


def runs_in(path: Path, workspace: Workspace) -> list[Run]:
    """Returns the runs of either kind of bundle. Nothing in it is stored, built or run."""
    with path.open("rb") as file:
        reader = bundle.BundleReader(file, path)
        contents = jsonfile.decode(reader.read("bundle.json"), Contents, path)
        if contents.runs < 1:
            raise TwinbenchError(
                f"{path} holds an environment, but no results",
                command_line.suggestion(
                    "Ask its author for one that was made with --run, or measure in it with",
                    "bench",
                    "--bundle",
                    path,
                ),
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


def read_runs(reader: bundle.BundleReader, contents: Contents, home: Home) -> list[Run]:
    """Unpacks a bundle's runs into scratch folders. Members that are not a run's files are
    ignored.
    """
    folder = home.scratch("runs")
    for name in reader.members:
        match = re.fullmatch(r"runs/\d\d?/(.+)", name, re.ASCII)
        if match and runs_on_disk.is_run_file(match[1]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as out:
                out.writelines(reader.chunks(name))
    numbers = range(1, min(contents.runs, _MOST_RUNS) + 1)
    return [runs_on_disk.load(folder / "runs" / str(number)) for number in numbers]


def supply_work(shared: Shared, folders: Sequence[Path], workspace: Workspace) -> Shared:
    """Returns `shared` with the recipient's `folders` in place of the work that the bundle lacks.

    The folders must have the content that the bundle names. Their file times may differ from the
    author's, which gives other tars, so the sides and benchmarks are pointed to the new ones.
    """
    copies = _matching_copies(shared.lacking, folders, workspace)
    replace = msgspec.structs.replace

    def supplied(item: _HasWork) -> _HasWork:
        if not item.work or item.work.content not in copies:
            return item
        return replace(item, work=replace(item.work, sha256=copies[item.work.content].sha256))

    def each(items: Sequence[_HasWork]) -> tuple[_HasWork, ...]:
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


def run_of_commits(copies: Sequence[Work], runs: Sequence[Run]) -> Run:
    """Returns the author's latest run whose sides had the same files as `copies`, in that order.

    `copies` are the commits that the recipient gave with `--git`. Raises an error if no run
    matches.
    """
    contents = list(dict.fromkeys(copy.content for copy in copies))
    for run in reversed(runs):
        theirs = [work.content for work in _works_of_sides(run)]
        # Two commits may have the same files, so the number of refs is compared as well.
        if contents == theirs and len(copies) in (len(run.plan.options.git), len(theirs)):
            return run
    given, wanted = (
        ", then ".join(map(_describe_work, works)) or "no single folder"
        for works in (copies, _works_of_sides(runs[-1]))
    )
    raise TwinbenchError(
        f"what --git names is not the author's work: it names {given}, and the author measured "
        f"{wanted}",
        f"Give --git once for each of the author's commits, in the author's order. {_OTHER_WORK}",
    )


def work_of_side(run: Run, side: Side) -> Work | None:
    """Returns the work in which a side runs all of its benchmarks, or None if there is no single
    one.
    """
    works = {used(side, item) for item in run.suite.benchmarks}
    return works.pop() if len(works) == 1 else None


def run_members(runs: Sequence[Run]) -> dict[str, bytes | Path]:
    """Returns the files of these runs by their names in a bundle, as paths or as masked content."""
    found: dict[str, bytes | Path] = {}
    for number, run in enumerate(runs, 1):
        run.check_no_links()
        paths = {path.relative_to(run.folder).as_posix(): path for path in run.folder.rglob("*")}
        masked = old_secrets.masked_files(run)
        for name in sorted(filter(runs_on_disk.is_run_file, paths)):
            found[f"runs/{number}/{name}"] = masked.get(name, paths[name])
    return found


def _recipient_needs(runs: Sequence[Run]) -> list[str]:
    """Describes what the runs used and a bundle does not hold, such as a kernel or a WSL
    version.
    """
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


def _store_inputs(reader: bundle.BundleReader, named: dict[str, str], workspace: Workspace) -> None:
    """Stores a bundle's inputs, or none of them if one has the wrong hash.

    `named` maps the hash of each input to its name for messages.
    """
    wanted = [sha256 for sha256 in named if not workspace.store.has(sha256)]
    for sha256 in wanted:
        digest = hashlib.sha256()
        for chunk in reader.chunks(f"inputs/{sha256}"):
            digest.update(chunk)
        if digest.hexdigest() != sha256:
            raise reader.refusal(f"{named[sha256]} does not have the hash that is recorded for it")
    for sha256 in wanted:
        workspace.store.add(reader.chunks(f"inputs/{sha256}"))


def _note_needs(contents: Contents, lead: str, workspace: Workspace) -> None:
    if contents.recipient_supplies:
        workspace.reporter.note(printable(f"{lead}: {'; '.join(contents.recipient_supplies)}."))


def _describe_work(work: Work) -> str:
    kind = f"the commit {work.commit} of" if work.commit else "the folder"
    return f"{kind} '{work.name}' ({counted(work.files, 'file')}, hash {work.content[:12]})"


def _check_and_list_work(works: Sequence[Work], workspace: Workspace) -> None:
    """Shows every file of the work that will be published. Raises an error if one is private."""
    listings = {work: privacy_reasons(work.sha256, workspace) for work in works}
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
        if work.packages:
            fetched = ", ".join(f"{one.name} {one.version}" for one in work.packages)
            names += f"\n    and its dependencies: {fetched}"
        workspace.reporter.note(printable(f"The bundle holds {_describe_work(work)}:{names}"))
        if history := git_folder.describe(listing):
            workspace.reporter.note(history)


def _matching_copies(
    lacking: Sequence[Work], folders: Sequence[Path], workspace: Workspace
) -> dict[str, Work]:
    """Packs the recipient's `folders`, and maps each content hash in `lacking` to its copy.

    Raises an error if a folder matches none of `lacking`, or if some work is still missing
    afterwards.
    """
    packer = WorkPacker(workspace)
    found: dict[str, Work] = {}
    for folder in folders:
        copy = packer.pack(folder)
        same = [w for w in lacking if w.content == content_hash(copy.content, w.subfolder)]
        found |= {work.content: copy for work in same}
        if not same:
            raise TwinbenchError(
                f"{folder} ({counted(copy.files, 'file')}, hash {copy.content[:12]}) is not the "
                f"author's work: the bundle names {' and '.join(map(_describe_work, lacking))}",
                f"Get the same files as the author had, with no others beside them. {_OTHER_WORK}",
            )
    for work in lacking:
        if work.content not in found and not workspace.store.has(work.sha256):
            how = "commit with --git" if work.commit else "folder with --work"
            raise TwinbenchError(
                f"the bundle holds only the hash of {_describe_work(work)}",
                f"Give that {how}, or ask for a bundle made with --with-work.",
            )
    return found


def _works_of_sides(run: Run) -> list[Work]:
    """Returns the work of the run's sides, each once, in the order of the sides."""
    works = (work_of_side(run, side) for side in run.plan.sides)
    return list({work.content: work for work in works if work}.values())


def _without_profiles(
    files: Mapping[str, bytes | Path], reporter: Reporter
) -> dict[str, bytes | Path]:
    """Returns `files` without the profiles, and tells the user if there were any.

    A bundle that lacks the user's own files must not reveal the names of their functions.
    """
    kept = {name: file for name, file in files.items() if not is_profile(name)}
    if len(kept) < len(files):
        reporter.note("The profiles are left out, since they may name functions in your own files.")
    return kept


def _locks_without_files(runs: Sequence[Run]) -> dict[str, bytes]:
    """Returns each run's lock without its `files`, which may embed the user's own text."""
    return {
        f"runs/{number}/lock.json": jsonfile.encode(msgspec.structs.replace(run.lock, files=()))
        for number, run in enumerate(runs, 1)
    }
