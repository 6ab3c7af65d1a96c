"""One download over HTTP, through whatever a real network does to it."""

import base64
import contextlib
import ipaddress
import itertools
import netrc
import os
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import requests
import requests.adapters
import requests.utils
import socks  # type: ignore[import-untyped]
import truststore
import urllib3
from urllib3 import connection, connectionpool, exceptions

from twinbench import __version__
from twinbench.core import compression, files, limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.parallel import Background
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Advance
from twinbench.model.base import Login
from twinbench.store import mirrors, store
from twinbench.store.mirrors import TransientError

# --------------------------------------------------------------------------------------------------
# Connecting to a host of which some addresses never answer, as where IPv6 is dead (RFC 8305).


CONNECT_SECONDS = 7.0
HEAD_START_SECONDS = 0.25  # of each address over the next one


def connect(host: str, port: int) -> socket.socket:
    """Starts one address after another, and returns the first connection that is made."""
    waiting = _by_turns(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    racing: set[Future[socket.socket]] = set()
    while True:
        if waiting:
            racing.add(Background(partial(_open, waiting.pop(0))).future)
        ended, _ = wait(racing, HEAD_START_SECONDS if waiting else None, FIRST_COMPLETED)
        for attempt in ended:
            racing.remove(attempt)
            if not attempt.exception() or not (racing or waiting):
                for loser in racing:
                    loser.add_done_callback(_close)
                return attempt.result()


def _by_turns(addresses: list[Any]) -> list[Any]:
    """IPv6 and IPv4 alternate. The system's first choice stays first."""
    families: dict[int, list[Any]] = {}
    for address in addresses:
        families.setdefault(address[0], []).append(address)
    return [item for turn in itertools.zip_longest(*families.values()) for item in turn if item]


def _open(address: Any) -> socket.socket:
    family, kind, protocol, _, place = address
    attempt = socket.socket(family, kind, protocol)
    try:
        attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attempt.settimeout(CONNECT_SECONDS)
        attempt.connect(place)
    except OSError:
        attempt.close()
        raise
    return attempt


def _close(attempt: Future[socket.socket]) -> None:
    if not attempt.exception():
        attempt.result().close()


class _Plain(connection.HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """urllib3's own SOCKS support replaces this method too."""
        try:
            return connect(self.host, self.port)
        except OSError as error:
            raise exceptions.NewConnectionError(self, str(error)) from error


class _Secure(_Plain, connection.HTTPSConnection):
    pass


class _PlainPool(connectionpool.HTTPConnectionPool):
    ConnectionCls = _Plain


class _SecurePool(connectionpool.HTTPSConnectionPool):
    ConnectionCls = _Secure


POOLS = {"http": _PlainPool, "https": _SecurePool}


# --------------------------------------------------------------------------------------------------
# How requests is set up: proxies, certificates, and which login a request may carry.


_PROXY_KINDS = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_sessions = threading.local()


def of_this_thread() -> requests.Session:
    if not hasattr(_sessions, "session"):
        _sessions.session = _Session()
    found: requests.Session = _sessions.session
    return found


def is_private(url: str) -> bool:
    """Whether no one on the network can read a request to `url`."""
    if url.lower().startswith("https://"):
        return True
    proxies = requests.utils.get_environ_proxies
    return is_loopback(url) and not requests.utils.select_proxy(url, proxies(url))


def is_loopback(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def netrc_login(url: str) -> Login | None:
    """The `default` entry does not count: a stranger's lock or a redirect may name any host."""
    named = os.environ.get("NETRC")
    for name in [named] if named else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):
            entry = netrc.netrc(Path(name).expanduser()).hosts.get(urlsplit(url).hostname or "")
            return Login(entry[0] or entry[1] or "", entry[2] or "") if entry else None
    return None


def basic(login: Login) -> str:
    return "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()


def _add_login(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """The one in the address, or else a saved one if the way is private."""
    url = request.url or ""
    if "Authorization" not in request.headers:
        if any(typed := requests.utils.get_auth_from_url(url)):
            request.headers["Authorization"] = basic(Login(*typed))
        elif (saved := netrc_login(url)) and is_private(url):
            request.headers["Authorization"] = basic(saved)
    return request


class _Session(requests.Session):
    """requests by itself would send a login from `.netrc` to any host, with or without TLS."""

    def __init__(self) -> None:
        super().__init__()
        self.auth = _add_login
        self.mount("http://", _Adapter())
        self.mount("https://", _SystemTrust())
        self.headers["User-Agent"] = f"twinbench/{__version__}"
        self.headers["Accept-Encoding"] = "identity"

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        old, new = response.request.url, prepared_request.url
        if self.should_strip_auth(old, new):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)
        _add_login(prepared_request)


class _Adapter(requests.adapters.HTTPAdapter):
    """Tries a host's addresses side by side, and checks which kind of proxy was named."""

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs)
        self.poolmanager.pool_classes_by_scheme = POOLS

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        kind, _, address = proxy.partition("://")
        if kind.lower() == "socks":  # as GNOME's settings and several proxy clients write it
            proxy = f"socks5h://{address}"
        elif kind.lower() not in _PROXY_KINDS:
            raise TwinbenchError(
                f"the proxy {hide_passwords(proxy)} is of a kind that twinbench does not know",
                "Start its address with http://, https:// or socks5h://.",
            )
        manager = super().proxy_manager_for(proxy, **kwargs)
        if kind.lower() in POOLS:
            manager.pool_classes_by_scheme = POOLS
        return manager


class _SystemTrust(_Adapter):
    """Trusts what the system does, such as a company proxy's certificate."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if not hasattr(self, "_context"):
            self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, {**pool, "ssl_context": self._context}


# --------------------------------------------------------------------------------------------------
# One download over HTTP, through whatever a real network does to it.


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
    note: mirrors.Note,
    retry: bool,
    extras: Extras | None = None,
) -> None:
    """Writes the file at `url` to `target`. The caller checks what it holds."""
    extras = extras or Extras()
    with store.growing(url, target, extras.home) as part:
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
        part: store.PartialDownload,
        limit: int,
        advance: Advance,
        note: mirrors.Note,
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
        self._session = of_this_thread()
        self._watch = mirrors.DownloadTimer(self._shown, note)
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
            except TransientError as error:
                fault = error
            failures = 0 if self._file.tell() > furthest else failures + 1
            furthest = max(furthest, self._file.tell())
            if failures > (len(mirrors.PAUSES) if retry else 0) or self._site_is_silent():
                break
            if not has_noted:
                has_noted = True
                self._note(f"{self._shown}: {fault}; trying again.")
            time.sleep(mirrors.pause(failures, fault.is_busy, fault.wait))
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
        while not attempt.finished_within(mirrors.POLL_SECONDS):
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
            raise TransientError("the server sent a part of the file instead of all of it")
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
                timeout=(CONNECT_SECONDS, READ_SECONDS),
            )
        except (requests.ConnectionError, requests.Timeout) as error:
            cause = _cause(error) + self._redirection(getattr(error.request, "url", None))
            if any(isinstance(link, ssl.SSLCertVerificationError) for link in _chain(error)):
                raise TwinbenchError(
                    f"cannot download {self._shown}: {cause}",
                    "If a proxy inspects HTTPS, add its certificate to the system's store.",
                ) from None
            raise TransientError(cause) from None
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
        return mirrors.explain(self._shown, status, headers, body)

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
            raise TransientError("the connection stalled") from None
        except _BROKEN:
            raise TransientError("the connection was cut") from None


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
