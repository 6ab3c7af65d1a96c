"""Downloads one file over HTTP, and copes with slow, broken and proxied networks.

`download` is the entry point. `_Transfer` tries again and resumes after a fault. `_Session` decides
which proxy, certificates and login a request uses, and `_connect` opens its socket. `mirrors.py`
has the rules for how long to wait, and for what an HTTP error means.
"""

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

# The time limits in this file were chosen by judgement. Longer ones would put up with a worse
# network, and make the user wait longer to learn that a mirror cannot be reached.
_CONNECT_SECONDS = 7.0
# How long one address is tried alone before the next is tried too. RFC 8305 recommends this value.
HEAD_START_SECONDS = 0.25
# A connection that sends nothing for this long is dropped, and the download is tried again.
READ_SECONDS = 30.0
# A site that has never answered is given up after this long, however many tries are left. Unlike
# the limits on connecting and reading, this also covers name look-ups and redirects.
FIRST_CONTACT_SECONDS = 16.0
# A try that gets further into the file is not counted as a failure. This limits even those.
_MOST_TRIES = 40
_BROKEN = (urllib3.exceptions.HTTPError, ssl.SSLError, ConnectionError, TimeoutError)
_PROXY_KINDS = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")

_sessions = threading.local()
_answered: set[str] = set()  # the sites that have answered this process at least once


class _RegistryLogin(Protocol):
    """The token or password for an OCI registry. It is not sent on to another host."""

    authorization: str

    def renew(self, refused: str, challenge: str) -> None:
        """Gets a new authorization, after `refused` got the WWW-Authenticate `challenge`."""


class Extras(NamedTuple):
    """What a request holds beside its address, and where an unfinished download is kept."""

    headers: Mapping[str, str] = {}
    login: _RegistryLogin | None = None
    form: Mapping[str, str] | None = None  # makes the request a POST
    home: Home | None = None


def download(
    url: str,
    target: Path,
    limit: int,
    advance: Advance,
    note: mirrors.Note,
    retry: bool,
    extras: Extras | None = None,
) -> None:
    """Writes the file at `url` to `target`. The caller must check its content.

    It fails if the file has more than `limit` bytes. Without `retry`, it gives up after the first
    try that makes no progress.
    """
    extras = extras or Extras()
    with store.resumable_download(url, target, extras.home) as part:
        transfer = _Transfer(url, part, limit, advance, note, extras)
        transfer.finish(retry)
    if transfer.gzip_encoded:
        _undo_encoding(target, url, limit)


def is_private(url: str) -> bool:
    """Returns whether a request to `url` is safe from anyone who listens on the network."""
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
    """Returns the login that the user's `.netrc` has for the URL's host, if any.

    The `default` entry is ignored, because a stranger's lock or a redirect may name any host.
    """
    named = os.environ.get("NETRC")
    for name in [named] if named else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):
            entry = netrc.netrc(Path(name).expanduser()).hosts.get(urlsplit(url).hostname or "")
            return Login(entry[0] or entry[1] or "", entry[2] or "") if entry else None
    return None


def basic(login: Login) -> str:
    """Returns the value of an Authorization header for HTTP's Basic scheme."""
    return "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()


class _Challenge(Exception):
    """The registry asks for a new login. The arguments are those of `_RegistryLogin.renew`."""


class _Transfer:
    """One download, through all of its tries.

    Each try runs in its own thread, so that it can be abandoned: a socket's time limit never ends a
    server that sends a byte now and then. An abandoned try ends at its next write, because the file
    is closed by then.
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
        self._session = _thread_session()
        self._timer = mirrors.DownloadTimer(self._shown, note)
        self._first_contact_by = time.monotonic() + FIRST_CONTACT_SECONDS
        self._received = 0
        self._is_part_old = self._file.tell() > 0  # an earlier command got it
        self._authorization = ""  # of the latest request
        self._is_login_new = False
        self.gzip_encoded = False

    def finish(self, retry: bool) -> None:
        """Tries until the file is whole, or until too many tries in a row have got no further."""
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
        """Makes one try, and repeats it with a new login if the registry asks for that.

        A token lasts only some minutes, so each try of a long download may need a new one.
        """
        self._is_login_new = False
        try:
            self._watched_try()
        except _Challenge as challenge:
            assert self._extras.login
            self._extras.login.renew(*challenge.args)
            self._is_login_new = True
            self._timer.excuse_delay()
            self._watched_try()

    def _watched_try(self) -> None:
        """Runs one try in a thread, and raises if it makes too little progress."""
        attempt = Background(self._try)
        while not attempt.finished_within(mirrors.POLL_SECONDS):
            if self._site_is_silent():
                raise TwinbenchError(f"cannot download {self._shown}: no answer in time")
            self._timer.check(self._received)
        attempt.result()

    def _try(self) -> None:
        """Asks for the rest of the file. Starts again from zero if the server cannot resume."""
        with self._request() as response:
            _answered.add(self._site)
            if response.status_code not in (200, 206, 416):
                raise self._refusal(response)
            if self._continues_file(response):
                return self._receive(response)
            offset = self._file.tell()
            self._advance(-offset)
            self._part.start_anew(_content_version(response))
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
                timeout=(_CONNECT_SECONDS, READ_SECONDS),
            )
        except (requests.ConnectionError, requests.Timeout) as error:
            cause = _cause(error) + self._redirection(getattr(error.request, "url", None))
            if any(isinstance(link, ssl.SSLCertVerificationError) for link in _error_chain(error)):
                raise TwinbenchError(
                    f"cannot download {self._shown}: {cause}",
                    "If a proxy inspects HTTPS, add its certificate to the system's store.",
                ) from None
            raise TransientError(cause) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause = type(error).__name__  # its text may quote the address, password and all
            raise TwinbenchError(f"cannot download {self._shown}: {cause}") from None

    def _redirection(self, url: str | None) -> str:
        """Returns words for a message if `url` is on another host than was asked, or else "".

        A firewall often lets a site through, but not the storage that the site redirects to.
        """
        asked, reached = (
            urlsplit(item).netloc.rpartition("@")[2].lower() for item in (self._url, url or "")
        )
        return f" (at {reached}, where it redirects)" if reached not in ("", asked) else ""

    def _refusal(self, response: requests.Response) -> Exception:
        """Returns the exception for an answer with an error status."""
        status, headers = response.status_code, response.headers
        # Another host must not get to say where the registry's password goes.
        challenge = "" if self._redirection(response.url) else headers.get("WWW-Authenticate")
        if status in (401, 403) and challenge and self._extras.login and not self._is_login_new:
            return _Challenge(self._authorization, challenge)
        body = b""
        if status in (403, 429):
            with contextlib.suppress(*_BROKEN):
                body = response.raw.read(limits.KIB)
        return mirrors.error_for_status(self._shown, status, headers, body)

    def _continues_file(self, response: requests.Response) -> bool:
        """Whether the answer continues the file from its end."""
        is_old, self._is_part_old = self._is_part_old, False
        if response.status_code != 206 or (
            is_old and _content_version(response) != self._part.version
        ):
            return False
        return response.headers.get("Content-Range", "").startswith(f"bytes {self._file.tell()}-")

    def _receive(self, response: requests.Response) -> None:
        """Appends the body to the file, without undoing any Content-Encoding."""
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


def _content_version(response: requests.Response) -> str:
    """Returns the header that changes when the server's file does, or "" if there is none."""
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _error_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> str:
    """Returns the innermost cause of a failed connection, in words for the user."""
    chain = list(_error_chain(error))
    by_proxy = isinstance(error, requests.exceptions.ProxyError) or any(
        isinstance(link, socks.ProxyError) for link in chain
    )
    cause = hide_passwords(getattr(chain[-1], "strerror", None) or str(chain[-1]))
    if isinstance(chain[-1], socket.gaierror):
        cause = f"the host's name was not found ({cause})"
    return f"the proxy failed: {cause}" if by_proxy else cause


def _undo_encoding(target: Path, url: str, limit: int) -> None:
    """Decompresses a download that came with `Content-Encoding: gzip`, if that is right.

    Some servers give a .tar.gz that header and send it unchanged, while others really compress it a
    second time. So a file that should be gzip is decompressed only if the result is gzip too.
    """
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


def _thread_session() -> requests.Session:
    """Returns this thread's session. One session is not safe to use from several threads."""
    if not hasattr(_sessions, "session"):
        _sessions.session = _Session()
    found: requests.Session = _sessions.session
    return found


def _add_login(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Adds the login from the URL, or else the one from `.netrc` if the request is private."""
    url = request.url or ""
    if "Authorization" not in request.headers:
        if any(typed := requests.utils.get_auth_from_url(url)):
            request.headers["Authorization"] = basic(Login(*typed))
        elif (saved := netrc_login(url)) and is_private(url):
            request.headers["Authorization"] = basic(saved)
    return request


class _Session(requests.Session):
    """A session that is careful with logins.

    requests by itself would send a login from `.netrc` to any host, with or without TLS.
    """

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
        self.poolmanager.pool_classes_by_scheme = _POOLS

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
        if kind.lower() in _POOLS:
            manager.pool_classes_by_scheme = _POOLS
        return manager


class _SystemTrust(_Adapter):
    """Trusts the certificates that the system trusts, such as that of a company's proxy."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if not hasattr(self, "_context"):
            self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, {**pool, "ssl_context": self._context}


def _connect(host: str, port: int) -> socket.socket:
    """Connects to whichever of the host's addresses answers first ("Happy Eyeballs", RFC 8305).

    Trying one address after another would wait for each to time out where IPv6 is broken.
    """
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
    """Orders the addresses so that IPv6 and IPv4 alternate, with the first one still first."""
    families: dict[int, list[Any]] = {}
    for address in addresses:
        families.setdefault(address[0], []).append(address)
    return [item for turn in itertools.zip_longest(*families.values()) for item in turn if item]


def _open(address: Any) -> socket.socket:
    family, kind, protocol, _, place = address
    attempt = socket.socket(family, kind, protocol)
    try:
        attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attempt.settimeout(_CONNECT_SECONDS)
        attempt.connect(place)
    except OSError:
        attempt.close()
        raise
    return attempt


def _close(attempt: Future[socket.socket]) -> None:
    if not attempt.exception():
        attempt.result().close()


class _HttpConnection(connection.HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """Overrides a private method of urllib3, as urllib3's own SOCKS support does."""
        try:
            return _connect(self.host, self.port)
        except OSError as error:
            raise exceptions.NewConnectionError(self, str(error)) from error


class _HttpsConnection(_HttpConnection, connection.HTTPSConnection):
    pass


class _HttpPool(connectionpool.HTTPConnectionPool):
    ConnectionCls = _HttpConnection


class _HttpsPool(connectionpool.HTTPSConnectionPool):
    ConnectionCls = _HttpsConnection


_POOLS = {"http": _HttpPool, "https": _HttpsPool}
