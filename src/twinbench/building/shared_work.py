"""Folders of work and bundles: what may go in, and supplying what stayed out."""

from collections.abc import Sequence
from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.model.work import Work
from twinbench.sources import stored_work
from twinbench.sources.folder import ignore_file, walk
from twinbench.sources.work import WorkPacker, require_stored
from twinbench.store.workspace import Workspace


def described(work: Work) -> str:
    return f"the folder '{work.name}' ({work.files} file(s), {work.content[:12]})"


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
    packer, wanted = WorkPacker(workspace), {work.content for work in lacking}
    copies = {folder: packer.pack(folder) for folder in folders}
    for folder, copy in copies.items():
        if copy.content not in wanted:
            raise TwinbenchError(
                f"{folder} ({copy.files} file(s), {copy.content[:12]}) is not the author's work: "
                f"the bundle names {' and '.join(map(described, lacking))}",
                "Get the same files as the author had, with no others beside them. To measure "
                "other work in this image, add --command or --suite.",
            )
    found = {copy.content: copy for copy in copies.values()}
    for work in lacking:
        if work.content not in found and not workspace.store.has(work.sha256):
            raise TwinbenchError(
                f"the bundle holds only the hash of {described(work)}",
                "Give that folder with --work, or ask for a bundle made with --with-work.",
            )
    return found
