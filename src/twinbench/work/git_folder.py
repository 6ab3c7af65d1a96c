"""The `.git` folder in a copy of a commit or a working tree, from which builds take their version.

It is made anew from git's objects, and no file of the user's `.git` is copied. So it has none of
their remotes, logins, hooks, branches or settings. It is like a shallow clone with a detached HEAD:
it has the latest commits with their tags, the names and hashes of HEAD's files, and an index. The
contents of the files are left out, since they would double the size of the copy.

The same commit and tags give the same bytes, so a build that was kept for the copy is found again.
The formats are described in gitrepository-layout(5) and gitformat-index(5).
"""

import hashlib
import posixpath
import re
import shutil
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from twinbench.core import files, tar
from twinbench.core.home import Home
from twinbench.work.git import SUBMODULE, Git, IndexEntry

# The history has at least this many commits, and more if `git describe` needs them. A higher number
# would give the right `git rev-list --count` in larger projects, but each 1,000 commits add about
# 0.3 MiB to every copy (measured on Lua). Chosen by judgement.
_LEAST_COMMITS = 1000
# The most commits that are included only to repeat a miscount of `git describe`. Chosen by
# judgement; in Git's own repository, one such commit needed 2,157.
_MOST_VISITED = 10_000
# Objects that `git replace` has substituted would not match their hashes.
_AS_STORED = "--no-replace-objects"
# With these, a pack does not depend on how the user's repository happens to be packed.
_PACK_AFRESH = "--no-reuse-object", "--window=0", "--compression=1"
# The flag of an index entry for which git does not look at the file.
_ASSUME_UNCHANGED = 0x8000
_LONGEST_STATED_NAME = 0xFFF

# A copy keeps only the size and the time of a file, and gives every script an execute bit. Looking
# for renames would need the contents of committed files.
_CONFIG = """\
[core]
	repositoryformatversion = {version}
	abbrev = {abbrev}
	checkStat = minimal
	fileMode = false
[diff]
	renames = false
"""


class Checkout(NamedTuple):
    """A repository or a submodule, whose files are in a copy."""

    git: Git
    head: str  # the hash of its commit
    prefix: str  # the path of its top in the copy with a last `/`, or empty
    tracked: Mapping[str, IndexEntry]  # its index, by the path from its top

    @property
    def algorithm(self) -> str:
        return "sha1" if len(self.head) == 40 else "sha256"


class FileStatus(NamedTuple):
    """The modification time and size that a file has in the guest."""

    time: int
    size: int


def is_inside(name: str) -> bool:
    """Whether a path in a copy belongs to a `.git` folder. None of the user's files can."""
    return ".git" in name.split("/")


def describe(names: Iterable[str]) -> str:
    """Returns what the `.git` folders among a copy's files reveal, or "" if it has none."""
    if not any(map(is_inside, names)):
        return ""
    return (
        f"Its .git has the history that version stamps need, which is the last {_LEAST_COMMITS:,} "
        "commits or more: their messages, tags, and authors' names and e-mail addresses. It also "
        "names the tracked files that were left out. It has no earlier contents of files, and no "
        "remotes, logins or hooks."
    )


def files_of(
    checkout: Checkout, unchanged: Mapping[str, FileStatus | None], home: Home
) -> dict[str, bytes]:
    """Returns the files of the checkout's `.git` folder, by their paths in the copy.

    `unchanged` has the paths of the index that the user has not edited. Git in the guest takes such
    a file as clean while it has the given status, and always if that is None.
    """
    git, head = checkout.git, checkout.head
    commits, cut_off = _history(git, head)
    short = git.text("rev-parse", "--short", head)
    config = _CONFIG.format(version=int(checkout.algorithm != "sha1"), abbrev=len(short))
    if checkout.algorithm != "sha1":
        config += f"[extensions]\n\tobjectFormat = {checkout.algorithm}\n"
    found = {
        "HEAD": f"{head}\n".encode(),
        "config": config.encode(),
        "index": _index(checkout, unchanged),
        "packed-refs": tar.encode("".join(_tag_lines(git, set(commits)))),
        **_pack(git, [*commits, *_objects_of_files(checkout, unchanged)], home),
    }
    if cut_off:
        found["shallow"] = "".join(f"{commit}\n" for commit in sorted(cut_off)).encode()
    return {f"{checkout.prefix}.git/{name}": content for name, content in found.items()}


def empty_folder(checkout: Checkout) -> str:
    """Returns the path of the folder that git requires, although no file is in it."""
    return f"{checkout.prefix}.git/refs/tags"


def _history(git: Git, head: str) -> tuple[list[str], set[str]]:
    """Returns the commits to include, and those of them whose parents are not all included.

    They are the newest ones, in the order in which `git describe` visits them.
    """
    needed, visited = _needed_by_describe(git, head)
    count = max(_LEAST_COMMITS, len(needed), min(visited, _MOST_VISITED))
    while True:
        newest = git.text(_AS_STORED, "rev-list", "--parents", f"--max-count={count}", head, "--")
        parents = {commit: own for commit, *own in map(str.split, newest.split("\n"))}
        if needed <= parents.keys() or len(parents) < count:
            break
        count *= 2
    # A shallow commit loses all of its parents. So the history is cut only at the parents of these
    # commits, and every path between two of them stays whole.
    cut_off = {parent for own in parents.values() for parent in own} - parents.keys()
    commits = [*parents, *sorted(cut_off)]
    if git.is_shallow():
        cut_off |= {commit for commit, own in parents.items() if not own}
    return commits, cut_off


def _needed_by_describe(git: Git, head: str) -> tuple[set[str], int]:
    """Returns the commits that `git describe` needs, with or without --tags, and how far it walks.

    It counts the commits that the nearest tag does not contain. For that it also needs the commits
    at which merged branches began. Among such branches its count can be a little too high, by an
    amount that depends on how far it walks. Without them that makes no difference, and is given
    as 0.
    """
    visits: dict[bytes, int] = {}  # by the nearest tag
    for flags in ((), ("--tags",)):
        done = git.attempt(_AS_STORED, "describe", *flags, "--long", "--debug", head)
        if done.returncode == 0:  # the output is TAG-COUNT-gHASH
            walked = re.search(rb"traversed (\d+) commits", done.stderr)
            visits[done.stdout.rsplit(b"-", 2)[0]] = int(walked[1]) if walked else 0
    needed: set[str] = set()
    visited = 0
    for tag, count in visits.items():
        listing = "rev-list", "--boundary", "--ignore-missing", head, "--stdin"
        since = git.text(_AS_STORED, *listing, stdin=b"^refs/tags/%s\n" % tag)
        needed.update(since.replace("-", "").split())
        if since.count("-") > 1:  # each commit at the boundary has this mark
            visited = max(visited, count)
    return needed, visited


def _tag_lines(git: Git, commits: set[str]) -> Iterator[str]:
    """Yields a line of `packed-refs` for each tag of one of the commits."""
    # An annotated tag has a second line, with its commit and `^{}` after its name.
    listed = git.attempt(_AS_STORED, "show-ref", "--tags", "--dereference").stdout
    lines = (line.decode(errors="surrogateescape").split(" ", 1) for line in listed.splitlines())
    hashes = {name: hash for hash, name in lines}
    for name, hash in hashes.items():
        if not name.endswith("^{}") and hashes.get(name + "^{}", hash) in commits:
            yield f"{hash} {name}\n"


def _objects_of_files(checkout: Checkout, unchanged: Mapping[str, FileStatus | None]) -> list[str]:
    """Returns HEAD's trees, and each go.mod, which Go reads from git to find a module's version."""
    git, head = checkout.git, checkout.head
    found = [git.text(_AS_STORED, "rev-parse", f"{head}^{{tree}}")]
    for record in git.records(_AS_STORED, "ls-tree", "-r", "-d", "-z", "--full-tree", head):
        mode, _, hash = record.partition("\t")[0].split()
        if mode != SUBMODULE:
            found.append(hash)
    go_mods = [name for name in unchanged if posixpath.basename(name) == "go.mod"]
    return found + [checkout.tracked[name].hash for name in go_mods if unchanged[name]]


def _pack(git: Git, objects: list[str], home: Home) -> dict[str, bytes]:
    """Returns a pack of the objects and of the annotated tags that name them, and its index."""
    pack = home.scratch("history").with_suffix(".pack")
    request = "".join(f"{hash}\n" for hash in objects).encode()
    packing = "pack-objects", "--stdout", "--quiet", "--include-tag", *_PACK_AFRESH
    with git.reading(*packing, stdin=request) as output, pack.open("wb") as file:
        shutil.copyfileobj(output, file)
    git.text("index-pack", "--index-version=2", str(pack))
    paths = pack, pack.with_suffix(".idx")
    found = {f"objects/pack/pack-history{path.suffix}": path.read_bytes() for path in paths}
    for path in paths:
        files.remove_tree(path)
    return found


def _index(checkout: Checkout, unchanged: Mapping[str, FileStatus | None]) -> bytes:
    """Returns the index, in version 2 of its format.

    Git cannot write it for us, because it must hold the status that each file will have in the
    guest. Without that, `git diff-index` would call every file changed.
    """
    parts = [struct.pack(">4sII", b"DIRC", 2, len(checkout.tracked))]
    for name in sorted(checkout.tracked, key=tar.encode):
        (mode, hash), path = checkout.tracked[name], tar.encode(name)
        status = unchanged.get(name, FileStatus(0, 0))
        flags = min(len(path), _LONGEST_STATED_NAME) | (0 if status else _ASSUME_UNCHANGED)
        time, size = status or (0, 0)
        # The gaps are for nanoseconds, the device, the inode and the owner.
        entry = struct.pack(">I4xI12xI8xI", time, time, int(mode, 8), size % 2**32)
        entry += bytes.fromhex(hash) + struct.pack(">H", flags) + path
        parts.append(entry + bytes(8 - len(entry) % 8))
    whole = b"".join(parts)
    return whole + hashlib.new(checkout.algorithm, whole, usedforsecurity=False).digest()
