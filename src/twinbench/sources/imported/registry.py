"""Downloading from an OCI registry, which may ask for a password or a token."""

import base64
import contextlib
import ipaddress
import re
import threading
from pathlib import Path
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from twinbench.core import files, limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.reporter import Advance
from twinbench.model.address import Login, Reference
from twinbench.sources.imported import documents, saved_settings
from twinbench.store import http
from twinbench.store.workspace import Workspace


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Registry:
    """One repository. Several threads may download from it at once."""

    def __init__(self, reference: Reference, login: Login | None, workspace: Workspace) -> None:
        self._workspace = workspace
        self._scheme, self._host, self._name = reference
        self._login = login
        mirror = workspace.mirrors.location("oci")
        if mirror := mirror or (None if self._host else saved_settings.dockers_mirror()):
            self._use_mirror(mirror)
        if not self._host:
            raise TwinbenchError(
                f"'{self._name}' is no folder beside the manifest, and names no registry",
                "Put the registry's host before the name, or give it with --mirror oci=URL.",
            )
        self._authorization = ""
        self._mutex = threading.Lock()

    def _use_mirror(self, mirror: str) -> None:
        """The registry's own password is not for its mirror."""
        parts = urlsplit(mirror if "://" in mirror else f"//{mirror}")
        if not self._host and "/" not in self._name:  # as Docker completes a short name
            self._name = f"library/{self._name}"
        self._scheme, self._host = parts.scheme, parts.netloc.rpartition("@")[2]
        self._name = f"{parts.path}/{self._name}".lstrip("/")
        self._login = None
        if parts.username:
            self._login = Login(unquote(parts.username), unquote(parts.password or ""))

    def get(self, path: str, limit: int, advance: Advance = lambda amount: None) -> Path:
        """Downloads `manifests/...` or `blobs/...` to a scratch file, unchecked."""
        self._workspace.mirrors.require_online(f"{self._name}/{path}")
        with self._mutex:
            self._scheme = self._scheme or self._usual_scheme()
        url = f"{self._scheme}://{self._host}/v2/{self._name}/{path}"
        headers = {"Accept": ", ".join(documents.MEDIA_TYPES)}
        try:
            used = self._authorization
            try:
                return self._download(url, http.Extras(headers, used), limit, advance)
            except http.RefusedError as refusal:  # the first request, or a token has expired
                if not refusal.challenge:
                    raise
                with self._mutex:
                    if self._authorization == used:
                        self._authorization = self._answer(refusal.challenge)
            return self._download(url, http.Extras(headers, self._authorization), limit, advance)
        except http.RefusedError as refusal:
            raise self._refused(refusal.status) from None
        except NotOnMirrorError:
            version = path.partition("/")[2]
            raise TwinbenchError(
                f"{self._host} has no {version} in {self._name}",
                "Check the name and the tag. If the registry has deleted a locked image, "
                "use the author's bundle, or run `lock --update`.",
            ) from None

    def _download(
        self, url: str, extras: http.Extras, limit: int, advance: Advance, retry: bool = True
    ) -> Path:
        target = self._workspace.home.scratch("download")
        note = self._workspace.reporter.note
        try:
            http.download(url, target, limit, advance, note, retry, extras)
        except TwinbenchError as error:
            error.hint = error.hint or (
                "Check the address. Start it with http:// if the registry has no TLS. "
                "--mirror oci=URL names another registry. Behind a proxy, set HTTPS_PROXY."
            )
            raise
        return target

    def _usual_scheme(self) -> str:
        """As for Docker, only a registry on this machine may do without TLS unless that is said."""
        if not _is_loopback(self._host):
            return "https"
        try:
            url = f"http://{self._host}/v2/"
            self._download(url, http.Extras(), limits.MIB, lambda amount: None, retry=False)
        except (http.RefusedError, NotOnMirrorError):
            return "http"
        except TwinbenchError:
            return "https"
        return "http"

    def _answer(self, challenge: str) -> str:
        """The Authorization header for a WWW-Authenticate header."""
        # A stranger's lock can say http://, so a saved password is sent only in private.
        if not self._login and _is_private_way(self._scheme, self._host):
            self._login = saved_settings.login(self._host, self._name)
        if re.match(r"(?i)\s*bearer\b", challenge):
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)
            return self._token({key.lower(): quoted or bare for key, quoted, bare in pairs})
        if not self._login:
            raise self._refused(401)
        return _basic(self._login)

    def _token(self, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        scheme, _, rest = realm.partition("://")
        is_private = _is_private_way(scheme, rest.partition("/")[0])
        if not (is_private or scheme == self._scheme):
            raise TwinbenchError(
                f"{self._host} names a token service that has no TLS",
                "Ask the registry's administrator to correct its `realm`.",
            )
        asked = {"scope": challenge.get("scope") or f"repository:{self._name}:pull"}
        if "service" in challenge:
            asked["service"] = challenge["service"]
        if self._login and self._login.user == saved_settings.REFRESH_TOKEN:
            asked |= {"grant_type": "refresh_token", "client_id": "twinbench"}
            url, extras = realm, http.Extras(form=asked | {"refresh_token": self._login.password})
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(asked)}"
            extras = http.Extras(authorization=_basic(self._login) if self._login else "")
        saved = self._download(url, extras, limits.MIB, lambda amount: None)
        answer = _Token()
        with contextlib.suppress(msgspec.MsgspecError):
            answer = msgspec.json.decode(files.read_capped(saved, limits.MIB), type=_Token)
        saved.unlink()
        if not re.fullmatch(r"[!-~]+", token := answer.token or answer.access_token):
            raise TwinbenchError(
                f"the token service of {self._host} gave no token",
                "If a proxy or a guest network has a login page, sign in there first.",
            )
        return f"Bearer {token}"

    def _refused(self, status: int) -> TwinbenchError:
        hint = f"Check the image's name, and run `docker login {self._host}` or `podman login`."
        if self._login:
            cause = "the login is wrong, or may not read it"
        else:
            cause = "it needs a login, and none was found"
            hint += " Or write USER:PASSWORD@ before the host; the lock will not hold that."
            if not _is_private_way(self._scheme, self._host):
                hint += " A saved login is never sent without TLS."
        return TwinbenchError(f"{self._host} refused {self._name} (HTTP {status}): {cause}", hint)


def _basic(login: Login) -> str:
    return "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()


def _is_private_way(scheme: str, host: str) -> bool:
    return scheme == "https" or _is_loopback(host)


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
