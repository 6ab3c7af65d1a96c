"""The crates that a project's Cargo.lock names, as a folder of vendored sources for the guest.

The user's `cargo vendor` fetches them, so the user's mirrors and logins apply. It is given only an
outline of the project: the manifests, the lock, and an empty file for each source file. It never
sees the project's `.cargo/config.toml` or `rust-toolchain.toml`, which can name programs to run.
"""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from twinbench.core import files, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.guest.script import DEPENDENCIES
from twinbench.image.tree import Entries, Spool, from_bytes
from twinbench.model.work import Dependency
from twinbench.store.workspace import Workspace
from twinbench.work.archive import read_chunks
from twinbench.work.dependencies.project import (
    DependencyError,
    Fetched,
    Image,
    TarFiles,
    folders_up,
    reading,
    run_tool,
    without_logins,
)
from twinbench.work.file_content import mode_of

_VENDOR_IT = "commit what `cargo vendor` writes, with the .cargo/config.toml that it prints"
_SOURCE = "twinbench"  # the name of the vendored sources in the guest's configuration
# The usual ways in which a manifest's `target` table says "only on Windows".
_WINDOWS = re.compile(
    r'cfg\((all\()?(windows|target_(os|family) *= *"windows")[,)].*|\w+-\w+-windows-\w+'
)
_VARIABLES = {
    "CARGO_TERM_QUIET": "false",  # a quiet `cargo vendor` prints no configuration
    "CARGO_TERM_COLOR": "never",
    # Where the lock leaves a choice, this prefers versions that the image's compiler can build.
    "CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS": "fallback",
}


class _Vendored(msgspec.Struct):
    """What one `cargo vendor` gave. It is kept in the store, so that it need not run again."""

    lock: str  # the Cargo.lock as cargo left it
    sources: dict[str, dict[str, str]]  # the sources that the vendored crates replace
    archives: dict[str, str]  # the hash of each crate's tar in the store, by its folder's name


class Crates:
    """Fetches crates through the user's cargo."""

    def __init__(self, image: Image, workspace: Workspace) -> None:
        self._image, self._workspace = image, workspace
        # The lock that cargo wrote for the first side without one. Later such sides start from it,
        # and cargo keeps each version that their manifests allow.
        self._resolved = ""

    def fetch(self, project: TarFiles, subfolder: str) -> Fetched | None:
        root = _workspace_root(project, subfolder)
        if root is None or not self._image.program("cargo"):
            return None
        config = _configuration(project, subfolder)
        own_sources = config.get("source", {})
        if any({"directory", "local-registry"} & set(one) for one in own_sources.values()):
            return None
        manifests = {name: project.text(name) for name in project.matching(r"(.*/)?Cargo\.toml")}
        lock_name = posixpath.join(root, "Cargo.lock")
        with reading(lock_name):
            own_lock = project.toml(lock_name)
            locked = _packages(own_lock)
        is_locked = bool(own_lock)  # cargo, too, takes an empty lock for none
        declared = list(_declared(manifests))
        if not (locked if is_locked else _any_remote(declared)):
            return None
        outline = manifests | {lock_name: project.text(lock_name) or self._resolved}
        if not is_locked:
            outline |= {name: self._with_rust_version(text) for name, text in manifests.items()}
        vendored = self._recall(outline, root) or self._vendor(project, outline, root)
        if not is_locked:
            self._resolved = self._resolved or vendored.lock
        lock = tomllib.loads(vendored.lock)
        from_git = [one.name for one in _packages(lock) if one.checksum.startswith("git:")]
        if from_git and not is_locked:
            raise DependencyError(
                f"the crate {from_git[0]} comes from git, and there is no Cargo.lock to pin it",
                "Run `cargo generate-lockfile`. With --git, also commit the Cargo.lock.",
            )
        # A mirror that the project names wins over the guest's settings, so it is replaced too.
        mirrors = [name for name, one in own_sources.items() if "replace-with" not in one]
        text = _guest_configuration(
            {name: {} for name in mirrors} | vendored.sources, _registries(declared, lock)
        )
        return Fetched(
            _packages(lock),
            lambda spool: self._entries(vendored, text, spool),
            (vendored.archives, text),
        )

    def _with_rust_version(self, manifest: str) -> str:
        """Adds the image's version of Rust to a manifest that states none, for cargo's resolver."""
        versions = " ".join(self._image.package_versions("rustc?"))
        if "rust-version" in manifest or not (version := re.match(r"\d+\.\d+", versions)):
            return manifest
        return re.sub(r"(?m)^\[package\]", rf'\g<0>\nrust-version = "{version[0]}"', manifest)

    def _recall(self, outline: Mapping[str, str], root: str) -> _Vendored | None:
        store = self._workspace.store
        if stored := store.recall(_key(outline, root)):
            vendored = msgspec.json.decode(store.path(stored[0]).read_bytes(), type=_Vendored)
            if all(map(store.has, vendored.archives.values())):
                return vendored
        return None

    def _vendor(self, project: TarFiles, outline: Mapping[str, str], root: str) -> _Vendored:
        """Runs `cargo vendor` on the outline of the project, and stores each crate."""
        store = self._workspace.store
        self._workspace.mirrors.require_online("the set of crates that it needs")
        if not (cargo := process.find_on_path("cargo")):
            raise TwinbenchError(
                "its crates are fetched with your own cargo, and there is none on PATH",
                f"Install Rust on this machine, or {_VENDOR_IT}.",
            )
        with (
            self._workspace.reporter.progress("Downloading crates", None, ""),
            tempfile.TemporaryDirectory(prefix="twinbench-") as temporary,
        ):
            top, crates = Path(temporary, "project"), Path(temporary, "crates")
            _write_files(top, dict.fromkeys(project.matching(r".*\.rs"), "") | dict(outline))
            command = [cargo, "vendor", "--respect-source-config", "--versioned-dirs", str(crates)]
            command += ["--manifest-path", str(top / root / "Cargo.toml")]
            # Cargo reads its configuration from the current folder and those above it.
            printed, failure = run_tool(command, Path(top.anchor), _VARIABLES)
            if failure:
                raise DependencyError(
                    f"`cargo vendor` failed:\n{failure.replace(f'{top}{os.sep}', '')}",
                    "Check that `cargo fetch` works in a checkout of it. The project's own .cargo "
                    "folder is not used, so name its registries in your own cargo configuration. "
                    f"Or {_VENDOR_IT}.",
                )
            lock = (top / root / "Cargo.lock").read_text("utf-8")
            _refuse_logins(printed + lock)
            sources = tomllib.loads(printed).get("source", {})
            folders = sorted(crates.iterdir()) if crates.exists() else []
            used = _used_on_linux(outline, folders)
            chunks = {
                one.name: _tar_chunks(one) if one in used else _emptied(one) for one in folders
            }
            vendored = _Vendored(
                lock,
                {name: one for name, one in sources.items() if "directory" not in one},
                {name: store.add(content)[0] for name, content in chunks.items()},
            )
        store.remember(_key(outline, root), store.add([msgspec.json.encode(vendored)])[0])
        return vendored

    def _entries(self, vendored: _Vendored, configuration: str, spool: Spool) -> Entries:
        entries = {"cargo/config.toml": from_bytes(configuration.encode())}
        for folder, sha256 in vendored.archives.items():
            path = self._workspace.store.path(sha256)
            with path.open("rb") as file:
                size = path.stat().st_size
                found = spool.entries(read_chunks(file, size), size)
            entries |= {f"cargo/crates/{folder}/{name}": node for name, node in found.items()}
        return entries


def _workspace_root(project: TarFiles, subfolder: str) -> str | None:
    """Returns the folder in which cargo keeps the lock for `subfolder`, or None without one."""
    above = [f for f in folders_up(subfolder) if project.has_file(posixpath.join(f, "Cargo.toml"))]
    for folder in above:
        workspace = project.toml(posixpath.join(folder, "Cargo.toml")).get("workspace")
        if isinstance(workspace, dict):
            excluded = (posixpath.join(folder, name) for name in workspace.get("exclude", ()))
            is_member = set(map(posixpath.normpath, excluded)).isdisjoint(folders_up(above[0]))
            return folder if is_member else above[0]
    return above[0] if above else None


def _configuration(project: TarFiles, subfolder: str) -> dict[str, Any]:
    """Returns the project's own configuration of cargo. The nearest file's tables win."""
    merged: dict[str, Any] = {}
    for folder in folders_up(subfolder):
        for name in ("config", "config.toml"):
            merged = project.toml(posixpath.join(folder, ".cargo", name)) | merged
    return merged


def _declared(
    manifests: Mapping[str, str], *, on_linux: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the name and the table of each dependency that the manifests declare."""

    def within(table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        for key, inner in table.items():
            if isinstance(inner, dict) and key.endswith("dependencies"):
                yield from ((n, v if isinstance(v, dict) else {}) for n, v in inner.items())
            elif (
                isinstance(inner, dict)
                and key != "metadata"
                and not (on_linux and _WINDOWS.fullmatch(key))
            ):
                yield from within(inner)

    for text in filter(_is_toml, manifests.values()):  # one may be a template, or a test's input
        yield from within(tomllib.loads(text))


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _used_on_linux(outline: Mapping[str, str], crates: list[Path]) -> set[Path]:
    """Returns the folders of all crates but those that are needed only on Windows.

    Those are often most of the bytes, and every boot would have to unpack them.
    """
    unused: dict[str, list[Path]] = {}
    for folder in crates:
        manifest = tomllib.loads((folder / "Cargo.toml").read_text("utf-8"))
        unused.setdefault(manifest.get("package", {}).get("name", ""), []).append(folder)
    used, waiting = set(unused.pop("", ())), [outline]
    if not all(map(_is_toml, outline.values())):
        return set(crates)  # cargo may read what we cannot, such as a newer TOML
    for manifests in waiting:
        for name, table in _declared(manifests, on_linux=True):
            for folder in unused.pop(table.get("package", name), ()):
                used.add(folder)
                waiting.append({name: (folder / "Cargo.toml").read_text("utf-8")})
    return used


def _any_remote(declared: list[tuple[str, dict[str, Any]]]) -> bool:
    return any({"path", "workspace"}.isdisjoint(table) for _, table in declared)


def _packages(lock: Mapping[str, Any]) -> list[Dependency]:
    """Returns the crates of a lock that are not the project's own."""
    return [
        Dependency("rust", one["name"], one["version"], _checksum(one, lock))
        for one in lock.get("package", ())
        if "source" in one
    ]


def _checksum(package: Mapping[str, str], lock: Mapping[str, Any]) -> str:
    if package["source"].startswith("git+"):
        return f"git:{package['source'].rpartition('#')[2]}"
    # The first format of Cargo.lock has the checksums in a table of their own.
    key = "checksum {name} {version} ({source})".format_map(package)
    return f"sha256:{package.get('checksum') or lock.get('metadata', {}).get(key, '')}"


def _registries(
    declared: list[tuple[str, dict[str, Any]]], lock: Mapping[str, Any]
) -> dict[str, str]:
    """Returns the index of each registry that a manifest names, since the guest must know them."""
    sources = {one["name"]: one["source"] for one in lock.get("package", ()) if "source" in one}
    return {
        table["registry"]: source.removeprefix("registry+")
        for name, table in declared
        if "registry" in table and (source := sources.get(table.get("package", name)))
    }


def _guest_configuration(
    sources: Mapping[str, Mapping[str, str]], registries: Mapping[str, str]
) -> str:
    settings = {("source", _SOURCE, "directory"): f"{DEPENDENCIES}/cargo/crates"}
    for name, table in sources.items():
        replaced = {**table, "replace-with": _SOURCE}
        settings |= {("source", name, key): value for key, value in replaced.items()}
    settings |= {("registries", name, "index"): index for name, index in registries.items()}
    # A string of JSON is also one of TOML.
    lines = (f"{'.'.join(map(json.dumps, key))} = {json.dumps(v)}\n" for key, v in settings.items())
    return "net.offline = true\n" + "".join(lines)


def _refuse_logins(text: str) -> None:
    """Raises if a source's address holds a login. The guest's cargo would need it as it is."""
    if address := re.search(r'https?://[^/\s"]*@[^\s"]*', text):
        raise DependencyError(
            f"the address {without_logins(address[0])} contains a login, and twinbench never "
            "stores logins",
            "Take the login out of the address, and give it to `cargo login` or to git's "
            "credential helper.",
        )


def _key(outline: Mapping[str, str], root: str) -> str:
    return f"crates {hashlib.sha256(json.dumps([root, outline]).encode()).hexdigest()}"


def _write_files(top: Path, texts: Mapping[str, str]) -> None:
    """Writes the outline. If the host cannot hold a name, and cargo needs it, cargo says so."""
    for name, text in texts.items():
        if files.is_plain_relative(name) and (text or name.endswith(".rs")):
            with contextlib.suppress(OSError):
                path = Path(files.long_path(top / name))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode())


def _emptied(crate: Path) -> Iterator[bytes]:
    """Yields a tar of a crate without its code. Cargo reads the manifests of unused crates too."""
    checksums = json.loads((crate / ".cargo-checksum.json").read_bytes()) | {"files": {}}
    yield tar.file_entry(".cargo-checksum.json", json.dumps(checksums).encode())
    yield tar.file_entry("Cargo.toml", (crate / "Cargo.toml").read_bytes())
    yield tar.file_entry("src/lib.rs", b'compile_error!("twinbench left out this Windows crate");')
    yield tar.END


def _tar_chunks(crate: Path) -> Iterator[bytes]:
    """Yields a crate's folder as a tar. Modes follow from the content, since Windows has none."""
    top = Path(files.long_path(crate))
    paths = {path.relative_to(top).as_posix(): path for path in top.rglob("*") if path.is_file()}
    for name in sorted(paths):
        content = paths[name].read_bytes()
        yield tar.file_entry(name, content, mode_of(content))
    yield tar.END
