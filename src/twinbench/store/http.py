"""One download over HTTP, through whatever a real network does to it."""

import contextlib
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

import requests
import socks  # type: ignore[import-untyped]
import urllib3

from twinbench.core import compression, files, limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.parallel import Background
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance
from twinbench.store import connecting, pace, refusals, session, unfinished
from twinbench.store.refusals import PassingError

READ_SECONDS = 30.0
# Covers name look-ups and redirects, which the limits on connecting and reading do not.
FIRST_CONTACT_SECONDS = 16.0
_MOST_TRIES = 40
_BROKEN = (urllib3.exceptions.HTTPError, ssl.SSLError, ConnectionError, TimeoutError)

_answered: set[str] = set()


class Pass(Protocol):
    """A registry's token or password. It does not follow a redirect to another host."""

    authorization: str

    def renew(self, refused: str, challenge: str) -> None:
        """`refused` is the authorization that got the WWW-Authenticate header `challenge`."""


class Extras(NamedTuple):
    """What a request holds beside its address, and where an unfinished download is kept."""

    headers: Mapping[str, str] = {}
    login: Pass | None = None
    form: Mapping[str, str] | None = None  # makes the request a POST
    home: Home | None = None


class _Challenge(Exception):
    """Its arguments are those of `Pass.renew`."""


def download(
    url: str,
    target: Path,
    limit: int,
    advance: Advance,
    note: pace.Note,
    retry: bool,
    extras: Extras | None = None,
) -> None:
    """Writes the file at `url` to `target`. The caller checks what it holds."""
    extras = extras or Extras()
    with unfinished.growing(url, target, extras.home) as part:
        transfer = _Transfer(url, part, limit, advance, note, extras)
        transfer.finish(retry)
    if transfer.gzip_encoded:
        _undo_encoding(target, url, limit)


class _Transfer:
    """Each try runs in a thread of its own, since no socket time limit ends a slow drip.

    A try that is given up on ends when it next writes, because the file is closed by then.
    """

    def __init__(
        self,
        url: str,
        part: unfinished.Part,
        limit: int,
        advance: Advance,
        note: pace.Note,
        extras: Extras,
    ) -> None:
        self._url = url
        self._extras = extras
        self._shown = hide_passwords(url).partition("?")[0]  # a query may hold a token
        self._site = "/".join(url.split("/")[:3])
        self._part = part
        self._file = part.file
        self._limit = limit
        self._advance = advance
        self._note = note
        self._session = session.of_this_thread()
        self._watch = pace.Watch(self._shown, note)
        self._first_contact_by = time.monotonic() + FIRST_CONTACT_SECONDS
        self._received = 0
        self._is_part_old = self._file.tell() > 0  # an earlier command got it
        self._authorization = ""  # of the latest request
        self._is_login_new = False
        self.gzip_encoded = False

    def finish(self, retry: bool) -> None:
        failures, furthest, has_noted = 0, self._file.tell(), False
        self._advance(furthest)
        for _ in range(_MOST_TRIES):
            try:
                return self._try_with_login()
            except PassingError as error:
                fault = error
            failures = 0 if self._file.tell() > furthest else failures + 1
            furthest = max(furthest, self._file.tell())
            if failures > (len(pace.PAUSES) if retry else 0) or self._site_is_silent():
                break
            if not has_noted:
                has_noted = True
                self._note(f"{self._shown}: {fault}; trying again.")
            time.sleep(pace.pause(failures, fault.is_busy, fault.wait))
        raise TwinbenchError(f"cannot download {self._shown}: {fault}")

    def _site_is_silent(self) -> bool:
        return self._site not in _answered and time.monotonic() > self._first_contact_by

    def _try_with_login(self) -> None:
        """A token lasts some minutes, so each try of a long download may need a new one."""
        self._is_login_new = False
        try:
            self._watched_try()
        except _Challenge as challenge:
            assert self._extras.login
            self._extras.login.renew(*challenge.args)
            self._is_login_new = True
            self._watch.excuse_delay()
            self._watched_try()

    def _watched_try(self) -> None:
        attempt = Background(self._try)
        while not attempt.finished_within(pace.POLL_SECONDS):
            if self._site_is_silent():
                raise TwinbenchError(f"cannot download {self._shown}: no answer in time")
            self._watch.check(self._received)
        attempt.result()

    def _try(self) -> None:
        with self._request() as response:
            _answered.add(self._site)
            if response.status_code not in (200, 206, 416):
                raise self._refusal(response)
            if self._goes_on(response):
                return self._receive(response)
            offset = self._file.tell()
            self._advance(-offset)
            self._part.start_anew(_version(response))
            if response.status_code == 200:
                return self._receive(response)
        if not offset:
            raise PassingError("the server sent a part of the file instead of all of it")
        return self._try()

    def _request(self) -> requests.Response:
        headers = dict(self._extras.headers)
        if offset := self._file.tell():
            headers["Range"] = f"bytes={offset}-"
        self._authorization = self._extras.login.authorization if self._extras.login else ""
        if self._authorization:
            headers["Authorization"] = self._authorization
        try:
            return self._session.request(
                "POST" if self._extras.form else "GET",
                self._url,
                headers=headers,
                data=self._extras.form,
                allow_redirects=not self._extras.form,  # the form may hold a password
                stream=True,
                timeout=(connecting.CONNECT_SECONDS, READ_SECONDS),
            )
        except (requests.ConnectionError, requests.Timeout) as error:
            cause = _cause(error) + self._redirection(getattr(error.request, "url", None))
            if any(isinstance(link, ssl.SSLCertVerificationError) for link in _chain(error)):
                raise TwinbenchError(
                    f"cannot download {self._shown}: {cause}",
                    "If a proxy inspects HTTPS, add its certificate to the system's store.",
                ) from None
            raise PassingError(cause) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause = type(error).__name__  # its text may quote the address, password and all
            raise TwinbenchError(f"cannot download {self._shown}: {cause}") from None

    def _redirection(self, url: str | None) -> str:
        """A firewall often lets a site through, but not the storage that it redirects to."""
        asked, reached = (
            urlsplit(item).netloc.rpartition("@")[2].lower() for item in (self._url, url or "")
        )
        return f" (at {reached}, where it redirects)" if reached not in ("", asked) else ""

    def _refusal(self, response: requests.Response) -> Exception:
        status, headers = response.status_code, response.headers
        # Another host must not get to say where the registry's password goes.
        challenge = "" if self._redirection(response.url) else headers.get("WWW-Authenticate")
        if status in (401, 403) and challenge and self._extras.login and not self._is_login_new:
            return _Challenge(self._authorization, challenge)
        body = b""
        if status in (403, 429):
            with contextlib.suppress(*_BROKEN):
                body = response.raw.read(limits.KIB)
        return refusals.explain(self._shown, status, headers, body)

    def _goes_on(self, response: requests.Response) -> bool:
        """Whether the answer continues the file from its end."""
        is_old, self._is_part_old = self._is_part_old, False
        if response.status_code != 206 or (is_old and _version(response) != self._part.version):
            return False
        return response.headers.get("Content-Range", "").startswith(f"bytes {self._file.tell()}-")

    def _receive(self, response: requests.Response) -> None:
        """Appends the body as it was sent."""
        self.gzip_encoded = "gzip" in response.headers.get("Content-Encoding", "").lower()
        try:
            # `read1` returns whatever has arrived, so a slow link shows its progress.
            while chunk := response.raw.read1(64 * limits.KIB, decode_content=False):
                self._file.write(chunk)
                self._received += len(chunk)
                self._advance(len(chunk))
                if self._file.tell() > self._limit:
                    self._part.start_anew("")
                    expected = limits.show(self._limit)
                    raise TwinbenchError(f"{self._shown} is larger than the expected {expected}")
        except (urllib3.exceptions.ReadTimeoutError, TimeoutError):
            raise PassingError("the connection stalled") from None
        except _BROKEN:
            raise PassingError("the connection was cut") from None


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> str:
    chain = list(_chain(error))
    by_proxy = isinstance(error, requests.exceptions.ProxyError) or any(
        isinstance(link, socks.ProxyError) for link in chain
    )
    cause = hide_passwords(getattr(chain[-1], "strerror", None) or str(chain[-1]))
    if isinstance(chain[-1], socket.gaierror):
        cause = f"the host's name was not found ({cause})"
    return f"the proxy failed: {cause}" if by_proxy else cause


def _undo_encoding(target: Path, url: str, limit: int) -> None:
    """Some servers label a .tar.gz as gzip-encoded; others really compress it a second time."""
    decoded = target.with_name(target.name + ".decoded")
    try:
        with target.open("rb") as file, decoded.open("wb") as out:
            chunks = compression.capped(
                compression.gzip_members(file, target.stat().st_size), limit
            )
            first = next(chunks, b"")
            is_gzip = url.partition("?")[0].endswith((".gz", ".tgz", ".wsl", ".apk"))
            if is_gzip and not first.startswith(compression.GZIP_MAGIC):
                return
            out.write(first)
            out.writelines(chunks)
        files.replace(decoded, target)
    except ArchiveError:
        return  # left as it came, for the caller's check to judge
    finally:
        decoded.unlink(missing_ok=True)
