"""Knows the mirror of each archive, and gets a file from there.

An archive is a publisher's collection of files, such as "alpine" or "go". Its mirror is a URL or a
folder. This file also has the rules for a slow or failing server, which downloads through `http.py`
and through apt both follow: wait without limit while data flows, and only briefly otherwise.
"""

import contextlib
import copy
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import TypeVar
from urllib.parse import quote, urlsplit

from twinbench.core import files, limits, process
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, suggest
from twinbench.core.home import Home
from twinbench.core.parallel import for_each
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance, Reporter

T = TypeVar("T")
R = TypeVar("R")
Note = Callable[[str], object]

# The environment variable that sets each archive's mirror.
VARIABLES = {
    "alpine": "TWINBENCH_ALPINE_MIRROR",
    "go": "TWINBENCH_GO_MIRROR",
    "debian": "TWINBENCH_DEBIAN_MIRROR",
    "debian-security": "TWINBENCH_DEBIAN_SECURITY_MIRROR",
    "debian-snapshot": "TWINBENCH_DEBIAN_SNAPSHOT_MIRROR",
    "ubuntu": "TWINBENCH_UBUNTU_MIRROR",
    "ubuntu-snapshot": "TWINBENCH_UBUNTU_SNAPSHOT_MIRROR",
    "rootfs": "TWINBENCH_ROOTFS_MIRROR",
    "oci": "TWINBENCH_OCI_MIRROR",
    "wsl": "TWINBENCH_WSL_MIRROR",
    "wsl-releases": "TWINBENCH_WSL_RELEASES",
    "goproxy": "GOPROXY",
}
# The publishers' own servers. Those of Debian and Ubuntu come from apt's sources instead, and Go's
# module proxy from the toolchain's go.env.
UPSTREAM = {
    "alpine": "https://dl-cdn.alpinelinux.org/alpine",
    "go": "https://dl.google.com/go",
    "debian-snapshot": "https://snapshot.debian.org",
    "ubuntu-snapshot": "https://snapshot.ubuntu.com",
    "wsl": "https://github.com/microsoft/WSL/releases/download",
    "wsl-releases": "https://api.github.com/repos/microsoft/WSL/releases",
}

# The values below were chosen by judgement. Larger ones would outlast longer faults, and make the
# user wait longer for an error. These are the seconds to pause after the first, second, third and
# fourth try in a row that got no further. After a fifth, the download fails.
PAUSES = (0.3, 1.0, 2.0, 4.0)
_BUSY_FACTOR = 8  # a server that throttles, as the snapshot services do, needs longer pauses
_LONGEST_PAUSE = 20.0
POLL_SECONDS = 0.1  # how often a download's progress is checked
# If the next `_PROGRESS_BYTES` take this long, the user is told, and later the download fails.
NOTICE_SECONDS = 10.0
GIVE_UP_SECONDS = 90.0
_PROGRESS_BYTES = 16 * limits.KIB
_GRACE_SECONDS = 5.0  # how long the other downloads may go on after one has failed


class Mirrors:
    """The mirrors of one command. A --mirror flag wins over an environment variable."""

    def __init__(self, home: Home, flags: Sequence[str] = (), *, offline: bool = False) -> None:
        self.home = home
        self.offline = offline
        self._reporter = Reporter()
        self._usual = UPSTREAM
        self._chosen = {name: url for name, key in VARIABLES.items() if (url := os.getenv(key))}
        for flag in flags:
            name, _, mirror = flag.partition("=")
            if name not in VARIABLES or not mirror:
                raise TwinbenchError(
                    f"--mirror takes NAME=URL or NAME=FOLDER, not '{hide_passwords(flag)}'",
                    suggest(name, VARIABLES),
                )
            self._chosen[name] = mirror
        for name, mirror in self._chosen.items():
            if re.search(r"://[^/@]*:\d*[^/@\d][^@]*[/?#\s][^@]*@", mirror) and name != "goproxy":
                raise TwinbenchError(
                    f"the password in the {name} mirror's address holds '/', '?', '#' or a space",
                    "Write those as %2F, %3F, %23 and %20.",
                )

    def working_in(self, home: Home, reporter: Reporter) -> "Mirrors":
        """Returns a copy that downloads into `home`, and tells `reporter` about delays."""
        mirrors = copy.copy(self)
        mirrors.home, mirrors._reporter = home, reporter
        return mirrors

    def is_chosen(self, archive: str) -> bool:
        """Returns whether the user has set this archive's mirror."""
        return archive in self._chosen

    def prefer(self, archive: str, mirror: str) -> None:
        """Uses `mirror` in place of the publisher's server. The user's choice still wins."""
        self._usual = self._usual | {archive: mirror}

    def location(self, archive: str) -> str | None:
        """The mirror that the user chose, else the publisher's own server if we know it."""
        mirror = self._chosen.get(archive) or self._usual.get(archive)
        if mirror is None and archive == "debian-security" and (debian := self.location("debian")):
            return beside(debian, archive)
        return mirror.rstrip("/") if mirror else None

    def require_online(self, what: str) -> None:
        """Raises under --offline. `what` names the file that would have to be fetched."""
        if self.offline:
            raise TwinbenchError(
                f"{what} is not in the store, and --offline forbids fetching it",
                "Run once without --offline, or use --bundle FILE.",
            )

    def get(
        self,
        archive: str,
        path: str,
        *,
        limit: int = limits.DOWNLOAD_BYTES,
        advance: Advance = lambda amount: None,
        mirror: str | None = None,
        retry: bool = True,
    ) -> Path:
        """Downloads the archive's file `path`, and returns where it is in the scratch folder.

        The caller must check its hash. The only check here is that it is not a web page.
        """
        self.require_online(path)
        mirror = mirror or self.location(archive)
        # A colon, as in a version with an epoch, is harmless in a URL.
        if not mirror or not files.is_plain_relative(path.replace(":", "_")):
            raise TwinbenchError(
                f"there is no mirror to get {path} from", other_sources_hint(archive)
            )
        if folder := folder_of(mirror):
            with self._receiving(archive, f"{mirror}/{path}") as target:
                _copy(folder, path, target, limit, advance)
            return target
        url = f"{mirror}/{quote(path, safe='/!@')}"  # S3 would read a bare + as a space
        return self.get_url(archive, url, limit=limit, advance=advance, retry=retry)

    def get_url(
        self, archive: str, url: str, *, limit: int, advance: Advance, retry: bool = True
    ) -> Path:
        """Like `get`, for a file that has an address of its own."""
        from twinbench.store import http  # requests is slow to import

        shown = hide_passwords(url).partition("?")[0]  # a query may hold a token
        self.require_online(shown)
        with self._receiving(archive, shown) as target:
            note, extras = self._reporter.note, http.Extras(home=self.home)
            http.download(url, target, limit + limits.MIB, advance, note, retry, extras)
        return target

    @contextlib.contextmanager
    def _receiving(self, archive: str, address: str) -> Iterator[Path]:
        """Yields a scratch path to download to. After a failure, removes it and adds a hint."""
        target = self.home.scratch("download")
        try:
            yield target
            refuse_web_page(target, hide_passwords(address))
        except TwinbenchError as error:
            target.unlink(missing_ok=True)
            error.hint = f"{error.hint} {other_sources_hint(archive)}".strip()
            raise

    def read(self, archive: str, path: str, limit: int) -> bytes:
        """Downloads a small file, and returns its content."""
        target = self.get(archive, path, limit=limit)
        try:
            return files.read_capped(target, limit)
        finally:
            target.unlink()


def folder_of(mirror: str) -> Path | None:
    """Returns the folder that a mirror names, or None if it is on the network."""
    if mirror.startswith("file:"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(mirror).path))
    return None if "://" in mirror else Path(mirror).expanduser()


def beside(mirror: str, name: str) -> str:
    """Returns the mirror with the last part of its path replaced by `name`."""
    if folder := folder_of(mirror):
        return str(folder.absolute().with_name(name))
    parts = urlsplit(mirror)
    return parts._replace(path=f"{parts.path.rpartition('/')[0]}/{name}").geturl()


def other_sources_hint(archive: str) -> str:
    """Returns the hint for a mirror that failed: the other ways to get the archive's files."""
    ways = [f"Choose another mirror with --mirror {archive}=URL or {VARIABLES[archive]}"]
    if archive != "wsl":
        ways.append("build from a file with --bundle FILE")
    if archive in ("alpine", "go") and process.find("apt-get"):
        ways.append("use this host's apt with --env debian")
    return ", or ".join(ways) + ". Behind a proxy, set HTTPS_PROXY and HTTP_PROXY."


def _copy(folder: Path, path: str, target: Path, limit: int, advance: Advance) -> None:
    source = folder / path
    if not folder.is_dir():
        raise TwinbenchError(f"the mirror {folder} is neither a folder nor an http(s) address")
    if ":" in path or not source.is_file():  # on Windows, a colon could name another drive
        raise NotOnMirrorError(f"{source} is not on the mirror")
    if source.stat().st_size > limit + limits.MIB:
        raise TwinbenchError(f"{source} is larger than the expected {limits.show(limit)}")
    shutil.copyfile(source, target)
    advance(target.stat().st_size)


def refuse_web_page(target: Path, address: str) -> None:
    """Raises if a download is HTML or XML, such as the login page of a guest network."""
    with target.open("rb") as file:
        start = file.read(512)
    if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!|\?xml|html|head|body|script|meta|title|form)", start):
        raise TwinbenchError(
            f"{address} gave a web page instead of the file",
            "It may be the login page of a proxy or a guest network: sign in there first.",
        )


def download_each(download: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`for_each`, but after a failure the downloads under way get a moment to reach the store."""
    return for_each(download, items, workers, _GRACE_SECONDS)


def pause(failures: int, is_busy: bool, asked_for: float) -> float:
    """Returns the seconds to wait after `failures` tries in a row got no further.

    `is_busy` says that the server is throttling, and `asked_for` is its Retry-After.
    """
    usual = PAUSES[failures - 1] * (_BUSY_FACTOR if is_busy else 1) if failures else 0
    return min(max(usual, asked_for), _LONGEST_PAUSE)


class DownloadTimer:
    """Watches one download through all of its tries, to report or end it if it stalls."""

    def __init__(self, name: str, note: Note) -> None:
        self._name = name
        self._note = note
        self._last_progress = monotonic()
        self._received_before = 0
        self._reported = False

    def excuse_delay(self) -> None:
        """Restarts the clock, after a delay that was not the mirror's fault."""
        self._last_progress = monotonic()

    def check(self, received: int) -> None:
        """Raises if the download has stalled. Call it often, with the total bytes so far."""
        if received - self._received_before >= _PROGRESS_BYTES:
            self._last_progress, self._received_before = monotonic(), received
        waited = monotonic() - self._last_progress
        lately = f"{received - self._received_before} bytes in {waited:.0f} s"
        if waited >= NOTICE_SECONDS and not self._reported:
            self._reported = True
            self._note(
                f"The download of {self._name} is slow or has stalled ({lately}). "
                f"Still trying; it is given up after {GIVE_UP_SECONDS:.0f} s like this."
            )
        if waited >= GIVE_UP_SECONDS:
            raise TwinbenchError(f"cannot download {self._name}: the mirror has stalled ({lately})")


class TransientError(Exception):
    """A fault that another try may get past."""

    def __init__(self, cause: str, *, is_busy: bool = False, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.is_busy = is_busy
        self.wait = wait


class LimitError(TwinbenchError):
    """The server takes no more requests from this user for a long time."""


class RefusedError(TwinbenchError):
    """The server wants a login, or does not accept the one that it got."""

    def __init__(self, message: str, status: int) -> None:
        hint = "It may need a user name and password: in its address, or with TLS in .netrc."
        super().__init__(message, hint)
        self.status = status


class BucketRefusedError(RefusedError):
    """A refusal from S3 or a similar service, which may only mean that the file is missing.

    Such a service answers 403 and not 404, unless anyone may list the bucket.
    """


def error_for_status(name: str, status: int, headers: Mapping[str, str], body: bytes) -> Exception:
    """Returns the exception for an HTTP error status. `body` is the start of the answer."""
    if status in (404, 410):
        return NotOnMirrorError(f"{name} is not on the mirror (HTTP {status})")
    after = headers.get("Retry-After", "")
    wait = int(after) if re.fullmatch(r"[0-9]{1,9}", after) else 0
    if status in (403, 429) and (when := _end_of_limit(headers, body, wait)):
        message = f"cannot download {name}: the server's limit on requests is used up"
        return LimitError(message, f"Try again {when}.")
    if status in (408, 429) or status >= 500 or (status == 403 and after):
        return TransientError(
            f"HTTP {status}", is_busy=status in (429, 503) and not after, wait=wait
        )
    message = f"cannot download {name}: HTTP {status}"
    if status == 403 and b"<Code>AccessDenied</Code>" in body:
        return BucketRefusedError(f"{message} (the bucket lacks it, or forbids it)", status)
    return RefusedError(message, status) if status in (401, 403) else TwinbenchError(message)


def _end_of_limit(headers: Mapping[str, str], body: bytes, wait: float) -> str:
    """Returns when a used-up rate limit ends ("in 5 min"), or "" if the server is just busy."""
    is_used_up = headers.get("X-RateLimit-Remaining") == "0"
    if is_used_up and re.fullmatch(r"[0-9]{1,10}", reset := headers.get("X-RateLimit-Reset", "")):
        return _in_minutes(int(reset) - time.time())  # GitHub's way
    if wait > GIVE_UP_SECONDS:
        return _in_minutes(wait)
    if b"pull rate limit" in body:  # Docker Hub's long limit, as opposed to its brief one
        return "in some hours"
    return "later" if is_used_up else ""


def _in_minutes(seconds: float) -> str:
    return f"in {max(int(seconds / 60), 0) + 1} min"
