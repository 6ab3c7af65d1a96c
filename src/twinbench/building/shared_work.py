"""Folders of work and bundles: what may go in, and supplying what stayed out."""

from collections.abc import Sequence
from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.model.sides import Side
from twinbench.model.work import Work, content_hash, used
from twinbench.results.run import Run
from twinbench.sources import stored_work
from twinbench.sources.folder import ignore_file, walk
from twinbench.sources.work import WorkPacker, require_stored
from twinbench.store.workspace import Workspace

_OTHER_WORK = "To measure other work in this image, add --command or --suite."


def described(work: Work) -> str:
    kind = f"the commit {work.commit} of" if work.commit else "the folder"
    return f"{kind} '{work.name}' ({work.files} file(s), {work.content[:12]})"


def check_and_list(works: Sequence[Work], workspace: Workspace) -> None:
    """Names every file that would be published, unless one of them is private."""
    require_stored(works, workspace)
    listings = {work: stored_work.contents(work.sha256, workspace) for work in works}
    for work, listing in listings.items():
        private = [
            f"\n    {reason}: {walk.listed([name for name in listing if listing[name] == reason])}"
            for reason in dict.fromkeys(filter(None, listing.values()))
        ]
        if private:
            raise TwinbenchError(
                printable(f"the copy of '{work.name}' holds private files:{''.join(private)}"),
                f"Name them in the folder's {ignore_file.NAME} and measure again, or leave out "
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
        if contents == theirs and len(copies) in (len(run.plan.choice.git), len(theirs)):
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
