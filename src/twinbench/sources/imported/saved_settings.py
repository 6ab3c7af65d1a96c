"""What Docker, Podman and `.netrc` have saved about registries: logins, and mirrors."""

import base64
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core import files, limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.model.address import Login
from twinbench.store import session

# With this as the user, the password is an OAuth refresh token. Docker's helpers say it so.
REFRESH_TOKEN = "<token>"
HUB_NAMES = ("docker.io", "index.docker.io", "registry-1.docker.io")
_HUB_KEY = "https://index.docker.io/v1/"  # under which Docker saves that login
# A login through the browser saves these beside the password. They are not for the registry.
_OF_THE_BROWSER = ("/v1/access-token", "/v1/refresh-token")
_IN_CI = "DOCKER_AUTH_CONFIG"  # holds what config.json would, and comes before it
_DAEMON_SETTINGS = Path("/etc/docker/daemon.json")
_HELPER_SECONDS = 120  # it may ask the user to unlock a keyring


class _Saved(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Settings(msgspec.Struct, rename="camel"):
    auths: dict[str, _Saved] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str = ""


class _Daemon(msgspec.Struct, rename="kebab"):
    registry_mirrors: list[str] = []


class _HelpersAnswer(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


def login(hosts: Sequence[str], name: str) -> Login | None:
    """The first login for the repository `name`. `hosts` are the names of its registry."""
    for origin, text in _settings():
        try:
            settings = msgspec.json.decode(text.strip() or "{}", type=_Settings)
            if found := _from_settings(settings, hosts, name):
                return found
        except (msgspec.MsgspecError, ValueError):
            remedy = "Correct or unset it." if origin == _IN_CI else "Run `docker login` again."
            raise TwinbenchError(
                f"the registry logins in {origin} cannot be read", remedy
            ) from None
    return next(filter(None, (session.netrc_login(f"//{host}") for host in hosts)), None)


def dockers_mirrors() -> list[str]:
    """The registries that this machine's Docker asks before Docker Hub."""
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


def _settings() -> Iterator[tuple[str, str]]:
    """Where each text is from, and the text."""
    yield _IN_CI, os.getenv(_IN_CI, "")
    for path in filter(Path.is_file, _settings_files()):
        yield str(path), files.read_text(path, limits.JSON_BYTES)


def _from_settings(settings: _Settings, hosts: Sequence[str], name: str) -> Login | None:
    usual = _HUB_KEY if hosts == HUB_NAMES else hosts[0]
    saved, helpers = settings.auths or {}, settings.cred_helpers or {}
    repositories = [f"{host}/{name}/" for host in hosts]
    keys = [
        key
        for key in saved
        if any(repository.startswith(f"{_scope(key)}/") for repository in repositories)
        and not key.endswith(_OF_THE_BROWSER)
    ]
    # Podman can keep a login for a part of a registry. The most specific one wins.
    key = max(keys, key=lambda key: (_scope(key).count("/"), key == usual), default=usual)
    own = [server for server in (usual, *hosts) if helpers.get(server)]
    helper, server = (helpers[own[0]], own[0]) if own else (settings.creds_store, key)
    return (_from_helper(helper, server) if helper else None) or _login(saved.get(key, _Saved()))


def _scope(key: str) -> str:
    """Docker Hub's key and those of older clients are whole URLs, whose path means nothing."""
    return key.split("/")[2] if "://" in key else key.rstrip("/")


def _login(saved: _Saved) -> Login | None:
    if saved.identitytoken:
        return Login(REFRESH_TOKEN, saved.identitytoken)
    if saved.auth:
        user, _, password = base64.b64decode(saved.auth).decode().partition(":")
        return Login(user, password)
    return Login(saved.username, saved.password) if saved.username else None


def _from_helper(helper: str, server: str) -> Login | None:
    """Docker Desktop and the cloud providers keep logins behind a program."""
    program = f"docker-credential-{helper}"
    found = process.find(program) if re.fullmatch(r"[\w.-]+", helper) else None
    if not found:
        return None
    done = process.attempt([found, "get"], stdin=server.encode(), timeout=_HELPER_SECONDS)
    if done.returncode:  # this is also how it says that it has no login
        return None
    answer = msgspec.json.decode(done.stdout, type=_HelpersAnswer)
    return Login(answer.username, answer.secret) if answer.secret else None
