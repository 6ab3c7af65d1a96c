"""The commits and the working tree of a git repository, as work. The repository is only read."""

from pathlib import Path

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model.work import Commit, Work, check_subfolder
from twinbench.sources import work
from twinbench.sources.git import history
from twinbench.sources.git.listing import Listing
from twinbench.sources.git.packing import Packing
from twinbench.sources.git.program import Git, said
from twinbench.sources.git.sieve import Sieve
from twinbench.store.workspace import Workspace


class MissingSubfolderError(TwinbenchError):
    """A commit or the working tree lacks the folder in which the commands are to run."""


class Repository:
    """The repository that holds a folder. Only the two `pack` calls write, and only to the home."""

    def __init__(self, folder: Path, workspace: Workspace, subfolder: str | None = None) -> None:
        """Commands run in `folder`, unless `subfolder` names another one from the top."""
        self.top, self._has_working_tree = _find(folder)
        self.subfolder = _path_from_top(folder) if subfolder is None else subfolder
        self._git = Git(self.top)
        self._name = work.as_label(f"{work.name_of(self.top)}/{self.subfolder}".rstrip("/"))
        self._workspace = workspace
        self._noted: set[str] = set()

    def commit(self, ref: str) -> Commit:
        return history.commit(self._git, ref)

    def first_parents(self, typed: str) -> list[Commit]:
        """For "A..B": A, and then B's line of first parents from there on, oldest first."""
        return history.first_parents(self._git, typed)

    def pack(self, commit: Commit) -> Work:
        listing = self._listing(f"the commit {commit.short}")
        with self._workspace.reporter.progress(f"Packing {commit.short}", None, ""):
            listing.add_commit(self._git, commit.hash)
            return self._store(listing, commit.short)

    def pack_working_tree(self) -> Work:
        """The tracked files as they are now, and the untracked ones that git does not ignore."""
        if not self._has_working_tree:
            raise TwinbenchError(
                f"{self.top} is a bare repository, which has no working tree",
                "Name a commit, such as HEAD, or name a checkout with --work.",
            )
        listing = self._listing(f"the working tree of {self.top}")
        with self._workspace.reporter.progress(f"Packing {self._name}", None, ""):
            listing.add_working_tree(self._git)
            return self._store(listing, "")

    def _listing(self, origin: str) -> Listing:
        return Listing(Sieve(self.top, self._workspace.home), origin)

    def _store(self, listing: Listing, commit: str) -> Work:
        packing = Packing(listing)
        if self.subfolder and not packing.has_folder(self.subfolder):
            raise MissingSubfolderError(
                f"{listing.origin} has no folder '{self.subfolder}' to run the commands in",
                "With --git, commands run in the folder that --work names, or else in the current "
                "one. Name a folder in which git tracks files, such as the repository's top: "
                f"{self.top}",
            )
        packed = packing.store(self._name, commit, self.subfolder, self._workspace)
        for note in packing.notes(str(self.top)):
            if note not in self._noted:  # a search packs many commits, of which the same is true
                self._noted.add(note)
                self._workspace.reporter.note(note)
        return packed


def _path_from_top(folder: Path) -> str:
    """Returns where `folder` lies in its working tree. It is empty for the top, or for no tree."""
    path = Git(folder).text("rev-parse", "--show-prefix").removesuffix("/")
    try:
        check_subfolder(path)
    except BadValueError as error:
        hint = "Rename it without control characters, in UTF-8, or name another folder with --work."
        raise TwinbenchError(error.message, hint) from None
    return path


def _find(folder: Path) -> tuple[Path, bool]:
    """The top folder, and whether it is a working tree."""
    elsewhere = "Run this in a repository, or name one with --work."
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise TwinbenchError(f"{folder} {state}", elsewhere)
    git = Git(folder)
    done = git.attempt("rev-parse", "--is-inside-work-tree", "--is-bare-repository")
    if b"not a git repository (or any" in done.stderr:
        raise TwinbenchError(f"{folder.absolute()} is not in a git repository", elsewhere)
    if done.returncode:
        raise TwinbenchError(
            f"git cannot use the repository of {folder.absolute()}:{said(done)}",
            "Do as git says, or mend the repository until `git status` works there.",
        )
    is_inside, is_bare = (word == b"true" for word in done.stdout.split())
    if is_inside:
        return git.path("--show-cdup"), True
    own = git.path("--git-dir")
    return (own.parent, True) if own.name == ".git" and not is_bare else (own, False)
