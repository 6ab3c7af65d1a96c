"""What Docker, Podman and `.netrc` have saved about registries: logins, and a mirror."""

import base64
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from twinbench.core import files, limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.model.address import Login

# With this as the user, the password is an OAuth refresh token. Docker's helpers say it so.
REFRESH_TOKEN = "<token>"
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


def login(host: str, name: str) -> Login | None:
    """The first login for the repository `name` on `host`."""
    for path in _settings_files():
        if path.is_file() and (found := _from_settings(path, host, name)):
            return found
    from requests.utils import get_netrc_auth

    in_netrc = get_netrc_auth(f"https://{host}/")
    return Login(*in_netrc) if in_netrc else None


def dockers_mirror() -> str | None:
    """The registry that this machine's Docker asks first for a name with no host."""
    for path in (_docker_folder() / "daemon.json", _DAEMON_SETTINGS):
        with contextlib.suppress(OSError, TwinbenchError, msgspec.MsgspecError):
            text = files.read_text(path, limits.JSON_BYTES)
            if mirrors := msgspec.json.decode(text, type=_Daemon).registry_mirrors:
                return mirrors[0].rstrip("/")
    return None


def _docker_folder() -> Path:
    return Path(os.getenv("DOCKER_CONFIG") or Path.home() / ".docker")


def _settings_files() -> Iterator[Path]:
    if named := os.getenv("REGISTRY_AUTH_FILE"):
        yield Path(named)
    yield _docker_folder() / "config.json"
    if runtime := os.getenv("XDG_RUNTIME_DIR"):
        yield Path(runtime, "containers/auth.json")
    yield Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json")


def _from_settings(path: Path, host: str, name: str) -> Login | None:
    try:
        text = files.read_text(path, limits.JSON_BYTES).strip() or "{}"
        settings = msgspec.json.decode(text, type=_Settings)
        helper = (settings.cred_helpers or {}).get(host) or settings.creds_store
        saved = {_scope(key): (key, item) for key, item in (settings.auths or {}).items()}
        # Podman can keep a login for a part of a registry. The most specific one wins.
        scopes = [scope for scope in saved if f"{host}/{name}/".startswith(f"{scope}/")]
        key, item = saved[max(scopes, key=len)] if scopes else (host, _Saved())
        return (_from_helper(helper, key) if helper else None) or _login(item)
    except (msgspec.MsgspecError, ValueError):
        raise TwinbenchError(
            f"the registry logins in {path} cannot be read", "Run `docker login` again."
        ) from None


def _scope(key: str) -> str:
    """Older clients save a whole URL, whose path means nothing."""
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
