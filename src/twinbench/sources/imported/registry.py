"""Downloading from an OCI registry, which may ask for a password or a token.

`Registry` is the entry point. It uses the logins and mirrors that Docker, Podman or `.netrc` have
saved on this machine.
"""

import base64
import contextlib
import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from twinbench.core import files, limits, process
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.reporter import Advance
from twinbench.model.base import Login, Reference
from twinbench.sources.imported import documents
from twinbench.store import http
from twinbench.store.mirrors import LimitError, RefusedError
from twinbench.store.workspace import Workspace

DOCKER_HUB = "registry-1.docker.io"  # the host that serves its API
# A scheme such as Bearer, or one of its parameters.
_CHALLENGE_PART = re.compile(r'([\w-]+)(\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')

# Docker's credential helpers give this user name when the password is an OAuth refresh token.
_REFRESH_TOKEN = "<token>"
_HUB_NAMES = ("docker.io", "index.docker.io", "registry-1.docker.io")
# The key under which Docker saves the login for Docker Hub.
_HUB_KEY = "https://index.docker.io/v1/"
# A login through the browser saves these beside the password. They are not for the registry.
_BROWSER_TOKEN_KEYS = ("/v1/access-token", "/v1/refresh-token")
_CONFIG_VARIABLE = "DOCKER_AUTH_CONFIG"  # holds what config.json would, and comes before it
_DAEMON_SETTINGS = Path("/etc/docker/daemon.json")
# The time limit of a credential helper. It is long because the helper may ask the user to unlock a
# keyring. Chosen by judgement, not measured.
_HELPER_SECONDS = 120


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Registry:
    """Downloads the parts of an image from its registry, or from a mirror of that."""

    def __init__(self, reference: Reference, login: Login | None, workspace: Workspace) -> None:
        self._workspace = workspace
        scheme, host, name = reference
        is_on_hub = host in ("", *_HUB_NAMES)
        if is_on_hub and "/" not in name:
            name = f"library/{name}"
        if mirror := workspace.mirrors.location("oci"):
            self._places = [_on_mirror(mirror, name, workspace)]
        elif is_on_hub:
            mirrors = _dockers_mirrors()
            self._places = [_on_mirror(mirror, name, workspace) for mirror in mirrors]
            self._places.append(
                _RemoteRepository(Reference("", DOCKER_HUB, name), login, workspace)
            )
        else:
            self._places = [_RemoteRepository(Reference(scheme, host, name), login, workspace)]

    def get(self, path: str, limit: int, advance: Advance = lambda amount: None) -> Path:
        """Downloads `manifests/...` or `blobs/...` to a scratch file, unchecked."""
        while True:
            place, *others = self._places
            self._workspace.mirrors.require_online(f"{place.name}/{path}")
            try:
                return place.get(path, limit, advance)
            except TwinbenchError as error:
                if not others:
                    raise
                self._places = others  # like Docker, skip a mirror that fails
                self._workspace.reporter.note(f"{error.message}; trying {others[0].host}.")


def _on_mirror(mirror: str, name: str, workspace: Workspace) -> "_RemoteRepository":
    """Returns the repository on a mirror. The registry's own password is never sent there."""
    parts = urlsplit(mirror if "://" in mirror else f"//{mirror}")
    host = parts.netloc.rpartition("@")[2]
    if not host:
        raise TwinbenchError(f"the oci mirror {mirror} is not a registry", "Give its host or URL.")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    reference = Reference(parts.scheme, host, f"{parts.path}/{name}".lstrip("/"))
    return _RemoteRepository(reference, Login(user, password) if user else None, workspace)


class _RemoteRepository:
    """One repository on one host. Several threads may download from it at once."""

    def __init__(self, reference: Reference, login: Login | None, workspace: Workspace) -> None:
        self._workspace = workspace
        self._scheme, self.host, self.name = reference
        self._login = login
        self.authorization = ""
        self._mutex = threading.Lock()

    @property
    def _site(self) -> str:
        return f"{self._scheme}://{self.host}"

    @property
    def _login_command(self) -> str:
        return "`docker login`" if self.host == DOCKER_HUB else f"`docker login {self.host}`"

    def get(self, path: str, limit: int, advance: Advance) -> Path:
        with self._mutex:
            self._scheme = self._scheme or self._usual_scheme()
        headers = {"Accept": ", ".join(documents.MEDIA_TYPES)}
        extras = http.Extras(headers, self, home=self._workspace.home)
        try:
            return self._download(f"{self._site}/v2/{self.name}/{path}", extras, limit, advance)
        except RefusedError as refusal:
            raise self._refused(refusal.status) from None
        except LimitError as error:
            if not self._login:
                error.hint += f" A login has a higher limit: run {self._login_command}."
            error.hint += " --mirror oci=URL names another registry."
            raise
        except NotOnMirrorError:
            raise TwinbenchError(
                f"{self.host} has no {path.partition('/')[2]} in {self.name}",
                "Check the name and the tag. If the registry has deleted a locked image, use the "
                "author's bundle, or run `twinbench lock --update`.",
            ) from None

    def _download(
        self,
        url: str,
        extras: http.Extras,
        limit: int = limits.MIB,
        advance: Advance = lambda amount: None,
        retry: bool = True,
    ) -> Path:
        target = self._workspace.home.scratch("download")
        note = self._workspace.reporter.note
        try:
            http.download(url, target, limit, advance, note, retry, extras)
        except TwinbenchError as error:
            no_tls = "Check the address. Start it with http:// if the registry has no TLS. "
            error.hint = error.hint or (
                f"{'' if self.host == DOCKER_HUB else no_tls}"
                "--mirror oci=URL names another registry. Behind a proxy, set HTTPS_PROXY."
            )
            raise
        return target

    def _usual_scheme(self) -> str:
        """Returns the scheme for an address that has none.

        As in Docker, only a registry on this machine may then be used without TLS.
        """
        if not http.is_loopback(f"//{self.host}"):
            return "https"
        try:
            self._download(f"http://{self.host}/v2/", http.Extras(), retry=False)
        except (RefusedError, NotOnMirrorError):
            return "http"
        except TwinbenchError:
            return "https"
        return "http"

    def renew(self, refused: str, challenge: str) -> None:
        """Gets a new authorization, after the server refused `refused` and sent `challenge`."""
        with self._mutex:
            if self.authorization != refused:
                return  # another thread has done it
            # A stranger's lock can say http://, so a saved password needs a private connection.
            if not self._login and http.is_private(self._site):
                names = _HUB_NAMES if self.host in (DOCKER_HUB, *_HUB_NAMES) else (self.host,)
                self._login = _saved_login(names, self.name)
            if (bearer := _challenges(challenge).get("bearer")) is not None:
                self.authorization = f"Bearer {self._token(bearer)}"
            elif self._login:
                self.authorization = http.basic(self._login)
            else:
                raise self._refused(401)

    def _token(self, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        if http.is_private(self._site) and not http.is_private(realm):
            raise TwinbenchError(
                f"{self.host} names a token service that has no TLS",
                "Ask the registry's administrator to correct its `realm`.",
            )
        asked = {"scope": challenge.get("scope") or f"repository:{self.name}:pull"}
        if "service" in challenge:
            asked["service"] = challenge["service"]
        if self._login and self._login.user == _REFRESH_TOKEN:
            asked |= {"grant_type": "refresh_token", "client_id": "twinbench"}
            url, extras = realm, http.Extras(form=asked | {"refresh_token": self._login.password})
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(asked)}"
            extras = http.Extras({"Authorization": http.basic(self._login)} if self._login else {})
        saved = self._download(url, extras)
        answer = _Token()
        with contextlib.suppress(msgspec.MsgspecError):
            answer = msgspec.json.decode(files.read_capped(saved, limits.MIB), type=_Token)
        saved.unlink()
        if not re.fullmatch(r"[!-~]+", token := answer.token or answer.access_token):
            raise TwinbenchError(
                f"the token service of {self.host} gave no token",
                "If a proxy or a guest network has a login page, sign in there first.",
            )
        return token

    def _refused(self, status: int) -> TwinbenchError:
        """Returns the error for a refusal. Docker Hub also refuses an image that does not exist."""
        hint = f"Check the image's name, and run {self._login_command} or `podman login`."
        if self._login:
            cause = "there is no such image, or the login is wrong or may not read it"
        else:
            cause = "there is no such image, or it needs a login and none was found"
            hint += " Or write USER:PASSWORD@ before the host; the lock will not hold that."
            if not http.is_private(self._site):
                hint += " A saved login is never sent without TLS."
        return TwinbenchError(f"{self.host} refused {self.name} (HTTP {status}): {cause}", hint)


def _challenges(header: str) -> dict[str, dict[str, str]]:
    """Returns the parameters of each scheme in a WWW-Authenticate header."""
    found: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for word, value, quoted, bare in _CHALLENGE_PART.findall(header):
        if value:
            parameters.setdefault(word.lower(), re.sub(r"\\(.)", r"\1", quoted) or bare)
        else:
            parameters = found.setdefault(word.lower(), {})
    return found


class _SavedLogin(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _DockerSettings(msgspec.Struct, rename="camel"):
    auths: dict[str, _SavedLogin] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str = ""


class _Daemon(msgspec.Struct, rename="kebab"):
    registry_mirrors: list[str] = []


class _HelpersAnswer(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


def _saved_login(hosts: Sequence[str], name: str) -> Login | None:
    """Returns the first saved login for the repository `name`. `hosts` are its registry's names."""
    for origin, text in _settings_texts():
        try:
            settings = msgspec.json.decode(text.strip() or "{}", type=_DockerSettings)
            if found := _from_settings(settings, hosts, name):
                return found
        except (msgspec.MsgspecError, ValueError):
            remedy = (
                "Correct or unset it."
                if origin == _CONFIG_VARIABLE
                else "Run `docker login` again."
            )
            raise TwinbenchError(
                f"the registry logins in {origin} cannot be read", remedy
            ) from None
    return next(filter(None, (http.netrc_login(f"//{host}") for host in hosts)), None)


def _dockers_mirrors() -> list[str]:
    """Returns the registries that this machine's Docker asks before Docker Hub."""
    for path in (_docker_folder() / "daemon.json", _DAEMON_SETTINGS):
        with contextlib.suppress(OSError, TwinbenchError, msgspec.MsgspecError):
            text = files.read_text(path, limits.JSON_BYTES)
            if mirrors := msgspec.json.decode(text, type=_Daemon).registry_mirrors:
                return [mirror.rstrip("/") for mirror in mirrors]
    return []


def _docker_folder() -> Path:
    return Path(os.getenv("DOCKER_CONFIG") or Path.home() / ".docker")


def _settings_files() -> Iterator[Path]:
    if named := os.getenv("REGISTRY_AUTH_FILE"):
        yield Path(named)
    yield _docker_folder() / "config.json"
    if runtime := os.getenv("XDG_RUNTIME_DIR"):
        yield Path(runtime, "containers/auth.json")
    yield Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json")


def _settings_texts() -> Iterator[tuple[str, str]]:
    """Yields the origin and the text of each of Docker's and Podman's login files, by priority."""
    yield _CONFIG_VARIABLE, os.getenv(_CONFIG_VARIABLE, "")
    for path in filter(Path.is_file, _settings_files()):
        yield str(path), files.read_text(path, limits.JSON_BYTES)


def _from_settings(settings: _DockerSettings, hosts: Sequence[str], name: str) -> Login | None:
    usual = _HUB_KEY if hosts == _HUB_NAMES else hosts[0]
    saved, helpers = settings.auths or {}, settings.cred_helpers or {}
    repositories = [f"{host}/{name}/" for host in hosts]
    keys = [
        key
        for key in saved
        if any(repository.startswith(f"{_scope(key)}/") for repository in repositories)
        and not key.endswith(_BROWSER_TOKEN_KEYS)
    ]
    # Podman can keep a login for a part of a registry. The most specific one wins.
    key = max(keys, key=lambda key: (_scope(key).count("/"), key == usual), default=usual)
    own = [server for server in (usual, *hosts) if helpers.get(server)]
    helper, server = (helpers[own[0]], own[0]) if own else (settings.creds_store, key)
    return (_from_helper(helper, server) if helper else None) or _decode_login(
        saved.get(key, _SavedLogin())
    )


def _scope(key: str) -> str:
    """Returns the host, and any path, that a saved login applies to.

    Docker Hub's key and those of older clients are whole URLs, whose path means nothing.
    """
    return key.split("/")[2] if "://" in key else key.rstrip("/")


def _decode_login(saved: _SavedLogin) -> Login | None:
    if saved.identitytoken:
        return Login(_REFRESH_TOKEN, saved.identitytoken)
    if saved.auth:
        user, _, password = base64.b64decode(saved.auth).decode().partition(":")
        return Login(user, password)
    return Login(saved.username, saved.password) if saved.username else None


def _from_helper(helper: str, server: str) -> Login | None:
    """Asks a credential helper for a login. Docker Desktop and the cloud providers use these."""
    program = f"docker-credential-{helper}"
    found = process.find(program) if re.fullmatch(r"[\w.-]+", helper) else None
    if not found:
        return None
    done = process.attempt([found, "get"], stdin=server.encode(), timeout=_HELPER_SECONDS)
    if done.returncode:  # this is also how it says that it has no login
        return None
    answer = msgspec.json.decode(done.stdout, type=_HelpersAnswer)
    return Login(answer.username, answer.secret) if answer.secret else None
