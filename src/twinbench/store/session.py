"""How requests is set up: proxies, certificates, and which login a request may carry."""

import base64
import contextlib
import ipaddress
import netrc
import os
import ssl
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import requests.adapters
import requests.utils
import truststore

from twinbench import __version__
from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.model.address import Login
from twinbench.store import connecting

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
        self.poolmanager.pool_classes_by_scheme = connecting.POOLS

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
        if kind.lower() in connecting.POOLS:
            manager.pool_classes_by_scheme = connecting.POOLS
        return manager


class _SystemTrust(_Adapter):
    """Trusts what the system does, such as a company proxy's certificate."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if not hasattr(self, "_context"):
            self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, {**pool, "ssl_context": self._context}
