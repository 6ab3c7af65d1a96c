"""Writing the files of a listing as one tar in the store."""

import collections
import contextlib
import itertools
import re
from collections.abc import Generator, Iterator
from functools import partial
from typing import IO

from twinbench.core import limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.work import Work, content_hash
from twinbench.sources import stored_work, work_archive
from twinbench.sources.folder import walk
from twinbench.sources.git.listing import LINK, PROGRAM, Blob, HostFile, Listing
from twinbench.sources.git.program import Git, decode, said
from twinbench.sources.work_archive import Archive, Head, file_mode
from twinbench.store.workspace import Workspace

_LFS_POINTER = b"version https://git-lfs."
_OLDEST = 0  # the time of every folder, and of every file that comes from git and not the host


class Packing:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._files = dict(sorted(listing.files.items(), key=lambda item: tar.encode(item[0])))
        self._blobs = {name: file for name, file in self._files.items() if isinstance(file, Blob)}
        self._folders = work_archive.folders(self._files, listing.absent_submodules)
        on_host = {n: f.entry for n, f in self._files.items() if isinstance(f, HostFile)}
        self._sizes = {name: entry.status.st_size for name, entry in on_host.items()}
        self._archive = Archive([_OLDEST, *(e.status.st_mtime_ns for e in on_host.values())])
        self._links: dict[str, str] = {}
        self._pointers: list[str] = []

    def has_folder(self, name: str) -> bool:
        return name in self._folders

    def store(self, name: str, commit: str, subfolder: str, workspace: Workspace) -> Work:
        for folder in self._folders:
            if folder in self._files:  # unpacking would write through a link
                raise self._listing.cannot_hold(folder)
        self._sizes |= self._blob_sizes()
        work_archive.check_sizes(self._sizes, self._listing.origin)
        with contextlib.closing(self._chunks()) as chunks:
            sha256, _ = workspace.store.add(chunks)
        stored_work.record_ignored(sha256, [], workspace.home)
        content = content_hash(self._archive.content.hexdigest(), subfolder)
        return Work(name, sha256, content, len(self._files), commit, subfolder)

    def notes(self, origin: str) -> list[str]:
        """What the user should know about the copy, once it is stored."""
        listing = self._listing
        notes = [
            privacy.printable(walk.describe(listing.sieve.left_out, origin)),
            work_archive.describe_outward(self._links, origin),
            self._archive.describe_scripts(origin),
        ]
        if names := work_archive.some(listing.ignored_by_git):
            notes.append(f"Left out of {origin}, since git ignores them: {names}")
        if names := work_archive.some(listing.absent_submodules):
            notes.append(
                f"These submodules stay empty in {listing.origin}, since the commits that it "
                f"records for them are not here: {names}\n"
                "    `git submodule update --init --recursive` gets those of the checkout, and "
                "`git fetch` in a submodule gets others."
            )
        if names := work_archive.some(self._pointers):
            notes.append(
                f"In the commits of {origin}, these files are Git LFS pointers, and the data that "
                f"they stand for is not copied: {names}"
            )
        return list(filter(None, notes))

    def _batches(self) -> Iterator[tuple[Git, list[str], bytes]]:
        """Each stretch of blobs from one repository: their names, and the request for them."""
        for git, group in itertools.groupby(self._blobs, lambda name: self._blobs[name].git):
            names = list(group)
            yield git, names, "".join(f"{self._blobs[name].hash}\n" for name in names).encode()

    def _blob_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for git, names, request in self._batches():
            done = git.attempt("cat-file", "--batch-check", "--buffer", stdin=request)
            found = re.findall(rb" blob (\d+)\n", done.stdout)
            if len(found) != len(names):
                message = f"the repository lacks files of {self._listing.origin}"
                raise TwinbenchError(message + said(done), git.remedy)
            sizes.update(zip(names, map(int, found), strict=True))
        return sizes

    def _chunks(self) -> Generator[bytes, None, None]:
        waiting = collections.deque(self._files.items())

        def host_files() -> Iterator[bytes]:
            """Those that come before the next blob."""
            while waiting:
                name, file = waiting.popleft()
                if isinstance(file, Blob):
                    return
                yield from self._host_file(name, file)

        for git, names, request in self._batches():
            with git.reading("cat-file", "--batch", "--buffer", stdin=request) as output:
                for name in names:
                    yield from host_files()
                    yield from self._blob(name, output)
        yield from host_files()
        for name in self._folders:
            yield self._archive.folder(Head(tar.encode(name), _OLDEST))
        yield tar.END

    def _host_file(self, name: str, file: HostFile) -> Iterator[bytes]:
        entry = file.entry
        mode = partial(file_mode, file.has_execute_bit)
        head = Head(tar.encode(name), entry.status.st_mtime_ns, mode)
        if entry.kind is Kind.SYMLINK:
            yield self._link(name, head, tar.encode(entry.link))
        else:
            yield from self._archive.host_file(head, entry.path, file.line_ends)

    def _blob(self, name: str, output: IO[bytes]) -> Iterator[bytes]:
        blob, size = self._blobs[name], self._sizes[name]
        if output.readline() != f"{blob.hash} blob {size}\n".encode():
            raise EOFError
        head = Head(tar.encode(name), _OLDEST, partial(file_mode, blob.mode == PROGRAM))
        rest = work_archive.pieces(output, size)
        start = next(rest, b"")
        if start.startswith(_LFS_POINTER) and size < limits.KIB:
            self._pointers.append(name)
        if blob.mode == LINK:
            yield self._link(name, head, start)
        else:
            yield from self._archive.file(head, size, itertools.chain([start], rest))
        output.read(1)  # a newline

    def _link(self, name: str, head: Head, target: bytes) -> bytes:
        if not 0 < len(target) <= limits.PATH_BYTES or b"\0" in target:
            raise self._listing.cannot_hold(name)
        self._links[name] = decode(target)
        return self._archive.link(head, target)
