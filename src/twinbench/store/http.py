"""One download over HTTP, through whatever a real network does to it."""

import re
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import requests
import requests.adapters
import socks  # type: ignore[import-untyped]
import truststore
import urllib3

from twinbench import __version__
from twinbench.core import compression, files, limits
from twinbench.core.errors import ArchiveError, NotOnMirrorError, TwinbenchError
from twinbench.core.parallel import Background
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance
from twinbench.store import pace

CONNECT_SECONDS = 7.0
READ_SECONDS = 30.0
# Covers name look-ups and hosts with many addresses, which the two above do not.
FIRST_CONTACT_SECONDS = 16.0
_MOST_TRIES = 40
_PROXY_KINDS = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")

_sessions = threading.local()
_answered: set[str] = set()


class Extras(NamedTuple):
    """What a request to a registry holds beside its address."""

    headers: Mapping[str, str] = {}
    authorization: str = ""  # it does not follow a redirect to another host
    form: Mapping[str, str] | None = None  # makes the request a POST

    def authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self.authorization
        return request


class RefusedError(TwinbenchError):
    """The server wants a login, or does not accept the one that it got."""

    def __init__(self, message: str, status: int, challenge: str) -> None:
        super().__init__(message, "It may need a user name and password in its address.")
        self.status = status
        self.challenge = challenge  # the WWW-Authenticate header


class _PassingError(Exception):
    """A fault that another try may get past."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


class _AnyProxy(requests.adapters.HTTPAdapter):
    """Checks which kind of proxy was named."""

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        kind, _, address = proxy.partition("://")
        if kind.lower() == "socks":  # as GNOME's settings and several proxy clients write it
            proxy = f"socks5h://{address}"
        elif kind.lower() not in _PROXY_KINDS:
            raise TwinbenchError(
                f"the proxy {hide_passwords(proxy)} is of a kind that twinbench does not know",
                "Start its address with http://, https:// or socks5h://.",
            )
        return super().proxy_manager_for(proxy, **kwargs)


class _SystemTrust(_AnyProxy):
    """Trusts what the system does, such as a company proxy's certificate."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if not hasattr(self, "_context"):
            self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, {**pool, "ssl_context": self._context}


def _session() -> requests.Session:
    if not hasattr(_sessions, "session"):
        session = _sessions.session = requests.Session()
        session.mount("http://", _AnyProxy())
        session.mount("https://", _SystemTrust())
        session.headers["User-Agent"] = f"twinbench/{__version__}"
        session.headers["Accept-Encoding"] = "identity"
    found: requests.Session = _sessions.session
    return found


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
    with target.open("w+b") as file:
        transfer = _Transfer(url, file, limit, advance, note, extras or Extras())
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
        file: IO[bytes],
        limit: int,
        advance: Advance,
        note: pace.Note,
        extras: Extras,
    ) -> None:
        self._url = url
        self._extras = extras
        self._shown = hide_passwords(url).partition("?")[0]  # a query may hold a token
        self._site = "/".join(url.split("/")[:3])
        self._file = file
        self._limit = limit
        self._advance = advance
        self._note = note
        self._session = _session()
        self._watch = pace.Watch(self._shown, note)
        self._first_contact_by = time.monotonic() + FIRST_CONTACT_SECONDS
        self._received = 0
        self.gzip_encoded = False

    def finish(self, retry: bool) -> None:
        failures = furthest = 0
        for tries in range(1, _MOST_TRIES + 1):
            try:
                return self._watched_try()
            except _PassingError as fault:
                failures = 0 if self._file.tell() > furthest else failures + 1
                furthest = max(furthest, self._file.tell())
                allowed = len(pace.PAUSES) if retry else 0
                if failures > allowed or tries == _MOST_TRIES or self._site_is_silent():
                    raise TwinbenchError(f"cannot download {self._shown}: {fault}") from None
                if tries == 1:
                    self._note(f"{self._shown}: {fault}; trying again.")
                time.sleep(max(fault.wait, pace.PAUSES[failures - 1] if failures else 0))

    def _site_is_silent(self) -> bool:
        return self._site not in _answered and time.monotonic() > self._first_contact_by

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
            self._check_answer(response)
            self._receive(response)

    def _request(self) -> requests.Response:
        offset = self._file.tell()
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        timeout = (CONNECT_SECONDS, READ_SECONDS)
        try:
            return self._session.request(
                "POST" if self._extras.form else "GET",
                self._url,
                headers={**self._extras.headers, **headers},
                data=self._extras.form,
                auth=self._extras.authorize if self._extras.authorization else None,
                allow_redirects=not self._extras.form,  # the form may hold a password
                stream=True,
                timeout=timeout,
            )
        except (requests.ConnectionError, requests.Timeout) as error:
            if any(isinstance(link, ssl.SSLCertVerificationError) for link in _chain(error)):
                raise TwinbenchError(
                    f"cannot download {self._shown}: {_cause(error)}",
                    "If a proxy inspects HTTPS, add its certificate to the system's store.",
                ) from None
            raise _PassingError(_cause(error)) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause = type(error).__name__  # its text may quote the address, password and all
            raise TwinbenchError(f"cannot download {self._shown}: {cause}") from None

    def _check_answer(self, response: requests.Response) -> None:
        """Empties the file, unless the answer goes on from its end."""
        status, headers = response.status_code, response.headers
        if status in (404, 410):
            raise NotOnMirrorError(f"{self._shown} is not on the mirror (HTTP {status})")
        if status in (403, 429) and headers.get("X-RateLimit-Remaining") == "0":
            raise TwinbenchError(
                f"cannot download {self._shown}: the server's limit on requests is used up",
                f"Try again {_when(headers.get('X-RateLimit-Reset', ''))}.",
            )
        if status in (408, 429) or status >= 500 or (status == 403 and "Retry-After" in headers):
            wait = headers.get("Retry-After", "")
            raise _PassingError(f"HTTP {status}", min(int(wait), 20) if wait.isdecimal() else 0)
        offset = self._file.tell()
        if status == 206 and re.match(rf"bytes {offset}-", headers.get("Content-Range", "")):
            return
        self._advance(-offset)
        self._file.seek(0)
        self._file.truncate()
        if status in (206, 416):
            raise _PassingError("the server did not resume where it was asked to")
        if status != 200:
            message = f"cannot download {self._shown}: HTTP {status}"
            if status in (401, 403):
                raise RefusedError(message, status, headers.get("WWW-Authenticate", ""))
            raise TwinbenchError(message)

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
                    expected = limits.show(self._limit)
                    raise TwinbenchError(f"{self._shown} is larger than the expected {expected}")
        except (urllib3.exceptions.ReadTimeoutError, TimeoutError):
            raise _PassingError("the connection stalled") from None
        except (urllib3.exceptions.HTTPError, ssl.SSLError, ConnectionError):
            raise _PassingError("the connection was cut") from None


def _when(reset: str) -> str:
    """GitHub says when its limit starts anew, in seconds since 1970."""
    if not re.fullmatch(r"[0-9]{1,10}", reset):
        return "later"
    return f"in {max(int((int(reset) - time.time()) / 60), 0) + 1} min"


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
