"""Fetching Go modules from a proxy, and laying them out as Go's module cache.

The settings GOPROXY, GOPRIVATE and GONOPROXY are read by the rules of the `go` command.

A checksum in go.sum covers the files in a module's zip, but not the bytes of the zip. So the store
keeps each module as a plain sorted tar, which is the same whichever proxy packed the zip.
"""

import base64
import hashlib
import os
import re
import sys
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from twinbench.core import compression, limits, process, tar
from twinbench.core.errors import ArchiveError, NotOnMirrorError, TwinbenchError
from twinbench.core.privacy import hide_passwords
from twinbench.image.tree import Entries, Spool, from_bytes
from twinbench.model.lock import GoModule, Input, Lock
from twinbench.sources.go import toolchain
from twinbench.sources.go.gomod import Sum
from twinbench.store.mirrors import folder_of, other_sources_hint
from twinbench.store.workspace import Workspace

CACHE = "opt/twinbench/gomod"
_MODULE_BYTES = 500 * limits.MIB  # Go's own limit
_NO_DIRECT = "twinbench cannot fetch from version control"

_EXAMPLE = "Write GOPROXY like https://proxy.example.com,direct."
_CLASS_CHARACTER = r"(?:\\.|[^-\]\\])"
_CLASS_RANGE = rf"({_CLASS_CHARACTER})(?:-({_CLASS_CHARACTER}))?"
_GLOB_PART = re.compile(rf"\[\^?+(?:{_CLASS_RANGE})+\]|\\?.", re.DOTALL)


class _ProxyEntry(NamedTuple):
    address: str  # or `direct`, or `off`
    any_failure_moves_on: bool  # `|` follows it; after `,` only a missing file moves on


class Proxy:
    """Downloads modules from the proxies that GOPROXY lists.

    If the user has not set GOPROXY, the default comes from the toolchain that `lock` pins, or else
    from the host's `go`, or else from the go.env file that `image_go_env` returns.
    """

    def __init__(
        self, workspace: Workspace, lock: Lock | None, image_go_env: Callable[[], bytes] = bytes
    ) -> None:
        self._workspace = workspace
        self._lock = lock
        self._image_go_env = image_go_env
        self._settings = user_settings(workspace.mirrors.location("goproxy"))
        self._reading = threading.Lock()

    def _proxies(self) -> list[_ProxyEntry]:
        with self._reading:
            if not self._settings.get("GOPROXY"):
                self._settings["GOPROXY"] = self._default_goproxy()
        return parse_goproxy(self._settings["GOPROXY"])

    def _default_goproxy(self) -> str:
        pinned = toolchain.go_env(self._lock, self._workspace) if self._lock else b""
        found = _parse_go_env(pinned).get("GOPROXY") or _goproxy_of_host()
        if found := found or _parse_go_env(self._image_go_env()).get("GOPROXY", ""):
            return found
        raise TwinbenchError(
            "GOPROXY is not set, and neither the image's Go nor a `go` on this machine has a "
            "default for it",
            _EXAMPLE,
        )

    def _get(self, module: str, path: str) -> Path:
        self._workspace.mirrors.require_online(path)
        if setting := _private_by(module, self._settings):
            raise TwinbenchError(
                f"{setting} keeps {module} from every proxy, and {_NO_DIRECT}",
                "Run `go mod vendor` in your module. If the proxies in GOPROXY are your own, "
                "set GONOPROXY=none instead.",
            )
        listed = self._proxies()
        proxies = [entry for entry in listed if entry.address not in ("direct", "off")]
        if not proxies:
            reason = _NO_DIRECT if listed[0].address == "direct" else "that forbids fetching it"
            raise TwinbenchError(
                f"{module} is needed, but GOPROXY starts with {listed[0].address}, and {reason}",
                "Set GOPROXY to a proxy's address, or run `go mod vendor` in your module.",
            )
        failures: list[TwinbenchError] = []
        for entry in proxies:
            try:
                return self._get_from(entry, path, is_last=entry is proxies[-1])
            except NotOnMirrorError as error:
                failures.append(error)
            except TwinbenchError as error:
                failures.insert(0, error)  # this tells the user more than a missing file does
                if not entry.any_failure_moves_on:
                    raise
        if listed[-1].address == "direct":
            failures[0].message += f"\nGOPROXY goes on with direct, but {_NO_DIRECT}."
            failures[0].hint = f"For a private module, run `go mod vendor`. {failures[0].hint}"
        raise failures[0]

    def _get_from(self, entry: _ProxyEntry, path: str, *, is_last: bool) -> Path:
        folder = folder_of(entry.address)
        if folder and not folder.exists():
            raise NotOnMirrorError(
                f"the proxy's folder {folder} does not exist", other_sources_hint("goproxy")
            )
        # If another proxy can take over, retries would only waste seconds on each of many files.
        retry = is_last or not entry.any_failure_moves_on
        return self._workspace.mirrors.get(
            "goproxy", path, limit=_MODULE_BYTES, mirror=entry.address, retry=retry
        )

    def fetch(self, item: Sum) -> GoModule:
        """Stores one module or go.mod after checking it against go.sum, and returns its pin."""
        path = f"{_escape(item.path)}/@v/{_escape(item.version)}.{item.part}"
        store, checksum = self._workspace.store, f"{path} {item.h1}"
        if not (stored := store.recall(checksum)):
            stored = self._download(item, path)
            store.remember(checksum, stored[0])
        return GoModule(*item, Input("goproxy", path, *stored))

    def _download(self, item: Sum, path: str) -> tuple[str, int]:
        partial = self._get(item.path, path)
        try:
            content = _repacked(partial, item) if item.part == "zip" else _go_mod(partial, item)
            return self._workspace.store.add(content)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise ArchiveError(
                f"{path}: not a valid zip file ({error})", other_sources_hint("goproxy")
            ) from None
        except ArchiveError as error:
            raise ArchiveError(f"{path}: {error.message}", other_sources_hint("goproxy")) from None
        finally:
            partial.unlink()


def cache_paths(module: GoModule) -> list[str]:
    """Returns a go.mod's file in the module cache, or a module's `.ziphash` file and its folder."""
    name, version = _escape(module.path), _escape(module.version)
    download = f"cache/download/{name}/@v/{version}"
    if module.part == "mod":
        return [f"{download}.mod"]
    return [f"{download}.ziphash", f"{name}@{version}"]


def unpack(module: GoModule, path: Path, spool: Spool, cache: str = CACHE) -> Entries:
    """Returns the module cache's entries for one stored module or go.mod.

    The zip itself is not needed: Go uses the unpacked folder if the `.ziphash` file is there.
    """
    paths = [f"{cache}/{inner}" for inner in cache_paths(module)]
    with path.open("rb") as file:
        chunks = compression.stored(file, module.input.size)
        if module.part == "mod":
            return {paths[0]: spool.file(chunks)}
        entries = spool.entries(chunks, module.input.size)
    ziphash, folder = paths
    placed = {f"{folder}/{name}": node for name, node in entries.items()}
    return placed | {ziphash: from_bytes(module.h1.encode())}


def _escape(text: str) -> str:
    """Escapes capital letters as Go does in the paths of a proxy and of the module cache."""
    return re.sub(r"[A-Z]", lambda capital: "!" + capital[0].lower(), text)


def _h1(hashes: dict[str, str]) -> str:
    """Returns the checksum in the form of go.sum, given the SHA-256 of each file by its name."""
    listing = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes, key=tar.encode))
    return "h1:" + base64.b64encode(hashlib.sha256(tar.encode(listing)).digest()).decode()


def _require_sum(hashes: dict[str, str], item: Sum) -> None:
    if _h1(hashes) != item.h1:
        raise ArchiveError(f"its checksum is {_h1(hashes)}, but go.sum says {item.h1}")


def _go_mod(partial: Path, item: Sum) -> Iterator[bytes]:
    with partial.open("rb") as file:
        content = file.read(limits.JSON_BYTES)
    _require_sum({"go.mod": hashlib.sha256(content).hexdigest()}, item)
    yield content


def _repacked(partial: Path, item: Sum) -> Iterator[bytes]:
    """Yields a module's zip as a sorted tar. Raises an error at the end if its checksum is
    wrong.
    """
    prefix, hashes = f"{item.path}@{item.version}/", {}
    with zipfile.ZipFile(partial) as archive:
        members = {_name(info): info for info in archive.infolist()}
        if sum(info.file_size for info in members.values()) > _MODULE_BYTES:
            raise ArchiveError(f"it expands past the limit of {limits.show(_MODULE_BYTES)}")
        for name in sorted(members, key=tar.encode):
            digest, size = hashlib.sha256(), members[name].file_size
            if not name.startswith(prefix):
                raise ArchiveError(f"it holds {name!r}, which is outside the module")
            if not name.endswith("/"):
                yield tar.header(name.removeprefix(prefix), size=size)
                with archive.open(members[name]) as file:
                    for chunk in compression.stored(file, size):
                        digest.update(chunk)
                        yield chunk
                yield bytes(tar.padding(size))
            hashes[name] = digest.hexdigest()
    _require_sum(hashes, item)
    yield tar.END


def _name(info: zipfile.ZipInfo) -> str:
    """Returns a zip member's name. Go reads it as UTF-8, whether or not the zip says so."""
    flagged = info.flag_bits & 0x800
    return info.orig_filename if flagged else info.orig_filename.encode("cp437").decode()


def _parse_go_env(content: bytes) -> dict[str, str]:
    """Returns the settings in a toolchain's go.env, or in the file that `go env -w` writes."""
    lines = content.decode("utf-8-sig", "replace").splitlines()
    return dict(line.split("=", 1) for line in lines if re.match(r"[A-Z].*=", line))


def _goproxy_of_host() -> str:
    """Returns what the host's `go env` says. Before Go 1.21, the default is built into `go`."""
    if not (go := process.find_on_path("go")):
        return ""
    # In the current folder, a go.mod or go.work could choose another toolchain to run.
    done = process.attempt([go, "env", "GOPROXY"], timeout=60, cwd=Path(Path(go).anchor))
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()


def _users_file() -> Path | None:
    if named := os.environ.get("GOENV"):
        return None if named == "off" else Path(named)
    if sys.platform == "win32":
        folder = os.environ.get("APPDATA", "")
    elif sys.platform == "darwin":
        folder = os.path.expanduser("~/Library/Application Support")
    else:
        folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "go", "env") if os.path.isabs(folder) else None


def user_settings(goproxy: str | None) -> dict[str, str]:
    """Returns the user's Go settings. `goproxy` and the environment override `go env -w`."""
    path = _users_file()
    try:
        written = _parse_go_env(path.read_bytes()) if path else {}
    except OSError:  # Go also goes on without a file that it cannot read
        written = {}
    given = {name: os.environ.get(name) for name in ("GOPRIVATE", "GONOPROXY")}
    given["GOPROXY"] = goproxy
    return written | {name: value for name, value in given.items() if value}


def parse_goproxy(goproxy: str) -> list[_ProxyEntry]:
    """Returns the entries of a GOPROXY value.

    Unlike Go, this also accepts the plain path of a folder, as every other mirror setting does.
    """
    entries: list[_ProxyEntry] = []
    for text, separator in re.findall(r"([^,|]+)([,|]?)", goproxy):
        address = text.strip()
        if address in ("direct", "off"):
            return [*entries, _ProxyEntry(address, False)]
        if address:
            entries.append(_ProxyEntry(_proxy_url(address), separator == "|"))
    if not entries:
        raise TwinbenchError("GOPROXY names no module proxy", _EXAMPLE)
    return entries


def _proxy_url(address: str) -> str:
    if os.path.isabs(address) or os.path.isdir(address):
        return address
    if re.search("[.:/]", address) and ":/" not in address:
        address = f"https://{address}"
    scheme, _, rest = address.partition(":")
    if scheme.lower() not in ("http", "https", "file"):
        raise TwinbenchError(
            f"'{hide_passwords(address)}' in GOPROXY is not an http, https or file address",
            _EXAMPLE,
        )
    return f"{scheme.lower()}:{rest.removesuffix('/')}"


def _private_by(module: str, settings: dict[str, str]) -> str | None:
    """Returns the name of the setting that keeps a module away from every proxy, or None."""
    name = "GONOPROXY" if settings.get("GONOPROXY") else "GOPRIVATE"
    for listed in settings.get(name, "").split(","):
        glob = listed.removesuffix("/")
        prefix = "/".join(module.split("/")[: glob.count("/") + 1])
        if re.fullmatch("".join(_as_regex(part[0]) for part in _GLOB_PART.finditer(glob)), prefix):
            return name
    return None


def _as_regex(part: str) -> str:
    """Translates one part of a pattern for Go's `path.Match`, which differs from `fnmatch`."""
    never = "(?!)"
    if part in ("[", "\\"):  # a malformed pattern matches nothing
        return never
    if not part.startswith("["):
        return {"*": "[^/]*", "?": "[^/]"}.get(part, re.escape(part[-1]))
    ranges = [
        (low[-1], (high or low)[-1])
        for low, high in re.findall(_CLASS_RANGE, part[1:-1].removeprefix("^"))
    ]
    members = "|".join(f"[{re.escape(a)}-{re.escape(b)}]" for a, b in ranges if a <= b) or never
    return f"(?!{members})." if part.startswith("[^") else f"(?:{members})"
