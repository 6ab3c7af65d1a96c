"""Which WSL releases exist, from the list that GitHub's API gives or from a folder mirror."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from twinbench.backends.wsl import installer, kept
from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.model.search_plans import BackendRelease
from twinbench.store import mirrors
from twinbench.store.workspace import Workspace

_MIRROR = "wsl-releases"
# GitHub allows at most 100 entries on a page. The limit on pages only stops an endless list.
_PAGE_SIZE, _MOST_PAGES = 100, 50
_OTHER_WAYS = (
    f"Name another address of the list, or a file in which you saved it, with --mirror {_MIRROR}="
    f"PLACE or {mirrors.VARIABLES[_MIRROR]}. Behind a proxy, set HTTPS_PROXY."
)


class _Asset(msgspec.Struct):
    name: str
    digest: str | None = None  # GitHub has none for older files


class _Entry(msgspec.Struct):
    tag_name: str
    assets: list[_Asset]
    prerelease: bool = False
    draft: bool = False
    published_at: str | None = None  # such as 2025-03-01T12:00:00Z


def between(typed: str, workspace: Workspace) -> list[BackendRelease]:
    """The releases of a range such as `2.4.12..3.0.1`, with both ends, in order of version.

    The list itself is in order of date, in which the fixes of an older series come among the
    pre-releases of the next.
    """
    ends = [end.strip() for end in typed.split("..")]
    if len(ends) != 2 or not all(ends):
        raise TwinbenchError(
            f"'{typed}' is not a range of releases", "Write it like 2.4.12..3.0.1."
        )
    first, last = map(_numbers, ends)
    if first >= last:
        raise TwinbenchError(
            f"in '{typed}', {ends[0]} is not older than {ends[1]}", "Put the older release first."
        )
    known = {_numbers(release.version): release for release in _releases(workspace)}
    for end, numbers in zip(ends, (first, last), strict=True):
        if numbers not in known:
            below = sorted(other for other in known if other < numbers)[-1:]
            above = sorted(other for other in known if other > numbers)[:1]
            nearest = " and ".join(known[other].version for other in (*below, *above))
            hint = f"The nearest: {nearest}." if nearest else _OTHER_WAYS
            raise TwinbenchError(f"the list of WSL's releases has no {end}", hint)
    return [known[numbers] for numbers in sorted(known) if first <= numbers <= last]


def named(version: str, workspace: Workspace) -> BackendRelease:
    """Returns one release, with its installer's hash if the list of releases gives that.

    The list is asked only if the hash is needed. Without the list the installer can still be had,
    as `keep --version` gets it.
    """
    full = kept.full_version(version)
    is_known = installer.file_name(full) in installer.KNOWN_HASHES
    if not (is_known or kept.Kept(workspace.home, full).has_sound_tools()):
        with contextlib.suppress(TwinbenchError):
            for release in _releases(workspace):
                if kept.full_version(release.version) == full:
                    return release
    return BackendRelease(full)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, kept.full_version(version).split(".")))


def _releases(workspace: Workspace) -> Iterator[BackendRelease]:
    for entry in _entries(workspace):
        if entry.draft or not re.fullmatch(kept.VERSION, entry.tag_name, re.ASCII):
            continue
        version = entry.tag_name.removeprefix("v")
        name = installer.file_name(kept.full_version(version))
        digests = [asset.digest or "" for asset in entry.assets if asset.name == name]
        sha256 = re.fullmatch(r"sha256:([0-9a-f]{64})", digests[0]) if digests else None
        problem = "" if digests else f"the release has no {name}"
        digest, day = sha256[1] if sha256 else None, (entry.published_at or "")[:10]
        yield BackendRelease(version, entry.prerelease, digest, problem, day)


def _entries(workspace: Workspace) -> list[_Entry]:
    """Returns the list of releases, from GitHub's API or from a saved copy.

    If the installers' mirror is a folder and the user has named no list, the content of that folder
    is the list.
    """
    place = workspace.mirrors.location(_MIRROR) or ""
    folder = mirrors.folder_of(workspace.mirrors.location("wsl") or "")
    try:
        if folder and place == mirrors.UPSTREAM[_MIRROR]:
            found = (path for path in folder.iterdir() if path.is_dir())
            return [_Entry(one.name, [_Asset(f.name) for f in one.iterdir()]) for one in found]
        if saved := mirrors.folder_of(place):
            return _parse(saved, saved)
        return _download(place, workspace)
    except TwinbenchError as error:
        error.hint = f"{error.hint} {_OTHER_WAYS}".strip()
        raise


def _download(address: str, workspace: Workspace) -> list[_Entry]:
    """Downloads every page of the list.

    Pages are asked for by number, because a mirror's `Link` header would lead back to GitHub.
    """
    from twinbench.store import http  # requests is slow to import

    if workspace.mirrors.offline:
        raise TwinbenchError("--offline forbids fetching the list of WSL's releases")
    entries: dict[str, _Entry] = {}
    with workspace.reporter.progress("Downloading the list of WSL's releases", None) as advance:
        for page in range(1, _MOST_PAGES + 1):
            url = f"{address.partition('?')[0]}?per_page={_PAGE_SIZE}&page={page}"
            target = workspace.home.scratch("releases")
            http.download(url, target, limits.JSON_BYTES, advance, workspace.reporter.note, True)
            found = {entry.tag_name: entry for entry in _parse(target, hide_passwords(url))}
            # After its last page GitHub gives an empty one, and a plain file gives itself again.
            if found.keys() <= entries.keys():
                return list(entries.values())
            entries |= found
    raise TwinbenchError(f"{hide_passwords(address)} has more than {_MOST_PAGES} pages")


def _parse(path: Path, origin: object) -> list[_Entry]:
    if not path.is_file():
        raise TwinbenchError(f"there is no file {path} with a list of WSL's releases")
    text = files.decode_text(files.read_capped(path, limits.JSON_BYTES), origin)
    try:
        return msgspec.json.decode(text, type=list[_Entry])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise TwinbenchError(f"{origin} is not GitHub's list of releases: {error}") from None
