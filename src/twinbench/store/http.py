"""One download over HTTP, through whatever a real network does to it."""

import re
import ssl
import threading
import time
from pathlib import Path
from typing import IO, Any

import requests
import requests.adapters
import truststore
import urllib3

from twinbench import __version__
from twinbench.core import compression, limits
from twinbench.core.errors import ArchiveError, NotOnMirrorError, TwinbenchError
from twinbench.core.parallel import Background
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance

CONNECT_SECONDS = 7.0
READ_SECONDS = 30.0
# Covers name look-ups and hosts with many addresses, which the two above do not.
FIRST_CONTACT_SECONDS = 16.0
PAUSES = (0.3, 1.0, 2.0, 4.0)
_MOST_TRIES = 40

_sessions = threading.local()
_answered: set[str] = set()


class UnreachableError(TwinbenchError):
    """No usable answer came from the mirror."""


class _PassingError(Exception):
    """A fault that another try may get past."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


class _SystemTrust(requests.adapters.HTTPAdapter):
    """Trusts what the system does, such as a company proxy's certificate."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if not hasattr(self, "_context"):
            self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, {**pool, "ssl_context": self._context}


def _session() -> requests.Session:
    if not hasattr(_sessions, "session"):
        session = _sessions.session = requests.Session()
        session.mount("https://", _SystemTrust())
        session.headers["User-Agent"] = f"twinbench/{__version__}"
        session.headers["Accept-Encoding"] = "identity"
    found: requests.Session = _sessions.session
    return found


def download(url: str, target: Path, limit: int, advance: Advance) -> None:
    """Writes the file at `url` to `target`. The caller checks what it holds."""
    shown = hide_passwords(url)
    site = "/".join(url.split("/")[:3])
    deadline = time.monotonic() + FIRST_CONTACT_SECONDS
    failures = furthest = 0
    with target.open("w+b") as file:
        for tries in range(1, _MOST_TRIES + 1):
            try:
                patience = None if site in _answered else deadline - time.monotonic()
                with _request(url, file.tell(), patience) as response:
                    _answered.add(site)
                    encoded = _receive(response, file, limit, advance, shown)
                break
            except _PassingError as fault:
                failures = 0 if file.tell() > furthest else failures + 1
                furthest = max(furthest, file.tell())
                silent = site not in _answered and (failures > 1 or time.monotonic() > deadline)
                if silent or failures > len(PAUSES) or tries == _MOST_TRIES:
                    raise UnreachableError(f"cannot download {shown}: {fault}") from None
                time.sleep(max(fault.wait, PAUSES[failures - 1] if failures else 0))
    if encoded:
        _undo_encoding(target, url, limit)


def _request(url: str, offset: int, patience: float | None) -> requests.Response:
    session = _session()
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    timeout = (CONNECT_SECONDS, READ_SECONDS)
    call = Background(lambda: session.get(url, headers=headers, stream=True, timeout=timeout))
    if patience is not None and not call.finished_within(max(patience, 0.1)):
        raise _PassingError("no answer in time")
    try:
        return call.result()
    except requests.exceptions.SSLError as error:
        raise UnreachableError(
            f"cannot download {hide_passwords(url)}: {_cause(error)}",
            "If a proxy inspects HTTPS, add its certificate to the system's store.",
        ) from None
    except (requests.ConnectionError, requests.Timeout) as error:
        raise _PassingError(_cause(error)) from None
    except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
        cause = type(error).__name__  # its text may quote the address, password and all
        raise UnreachableError(f"cannot download {hide_passwords(url)}: {cause}") from None


def _cause(error: BaseException) -> str:
    proxy = "the proxy failed: " if isinstance(error, requests.exceptions.ProxyError) else ""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return proxy + hide_passwords(getattr(error, "strerror", None) or str(error))


def _receive(
    response: requests.Response, file: IO[bytes], limit: int, advance: Advance, shown: str
) -> bool:
    """Appends the body as it was sent. Returns whether the server called it gzip-encoded."""
    status, headers = response.status_code, response.headers
    if status in (404, 410):
        raise NotOnMirrorError(f"{shown} is not on the mirror (HTTP {status})")
    if status in (408, 429) or status >= 500:
        wait = headers.get("Retry-After", "")
        raise _PassingError(f"HTTP {status}", min(int(wait), 20) if wait.isdecimal() else 0)
    resumed = re.match(rf"bytes {file.tell()}-", headers.get("Content-Range", ""))
    if not (status == 206 and resumed):
        advance(-file.tell())
        file.seek(0)
        file.truncate()
        if status in (206, 416):
            raise _PassingError("the server did not resume where it was asked to")
        if status != 200:
            hint = "It may need a user name and password in its address." * (status in (401, 403))
            raise UnreachableError(f"cannot download {shown}: HTTP {status}", hint)
    try:
        for chunk in response.raw.stream(64 * limits.KIB, decode_content=False):
            file.write(chunk)
            advance(len(chunk))
            if file.tell() > limit:
                raise UnreachableError(f"{shown} is larger than the expected {limits.show(limit)}")
    except (urllib3.exceptions.HTTPError, ssl.SSLError, ConnectionError, TimeoutError):
        raise _PassingError("the connection was cut") from None
    return "gzip" in headers.get("Content-Encoding", "").lower()


def _undo_encoding(target: Path, url: str, limit: int) -> None:
    """Some servers label a .tar.gz as gzip-encoded; others really compress it a second time."""
    decoded = target.with_name(target.name + ".decoded")
    try:
        with target.open("rb") as file, decoded.open("wb") as out:
            chunks = compression.capped(
                compression.gzip_members(file, target.stat().st_size), limit
            )
            first = next(chunks, b"")
            if url.endswith((".gz", ".apk")) and not first.startswith(compression.GZIP_MAGIC):
                return
            out.write(first)
            out.writelines(chunks)
        decoded.replace(target)
    except ArchiveError:
        return  # left as it came, for the caller's check to judge
    finally:
        decoded.unlink(missing_ok=True)
