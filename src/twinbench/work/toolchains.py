"""Which Go, Rust or Python a project's own files ask for, and a manifest that has it.

`requirements` reads a copy of work. measure/toolchain_check.py compares the result with the image.
A file that cannot be understood asks for nothing here, since the toolchain will report it better.
"""

import contextlib
import functools
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from twinbench.core import limits, tar
from twinbench.model.manifest import Manifest
from twinbench.sources.go import gomod

Version = tuple[int, ...]


class Toolchain(NamedTuple):
    name: str
    program: str
    version_command: str  # fails if the toolchain is missing, and otherwise prints its version
    packages: tuple[str, ...]  # Debian's
    in_debian: Mapping[str, Version]  # the version in each release, the oldest first
    oci_image: str  # the official one, which has a tag for each version
    # The commands that refuse to work if the toolchain is too old, and the first version that does.
    strict_commands: tuple[str, ...] = ()
    strict_since: Version = ()


GO = Toolchain(
    "Go",
    "go",
    "go version",
    ("golang-go",),
    {"bookworm": (1, 19, 8), "trixie": (1, 24, 4)},
    "golang",
    ("build", "run", "test", "vet"),
    (1, 21),
)
RUST = Toolchain(
    "Rust",
    "cargo",
    "command -v cargo >/dev/null && rustc --version",
    ("cargo", "gcc", "libc6-dev"),
    {"bookworm": (1, 63, 0), "trixie": (1, 85, 1)},
    "rust",
    ("bench", "build", "check", "run", "test"),
    (1, 56),
)
PYTHON = Toolchain(
    "Python",
    "python3",
    "python3 --version",
    ("python3",),
    {"bookworm": (3, 11, 2), "trixie": (3, 13, 5)},
    "python",
)
EVERY = GO, RUST, PYTHON

_FIRST_RUST_OF_EDITION = {"2018": (1, 31), "2021": (1, 56), "2024": (1, 85)}
_PYTHON_CLAUSE = re.compile(r"(>=?|<=?|~=|===?)\s*(\d+(?:\.\d+)*)")


class Requirement(NamedTuple):
    """A toolchain that a project needs."""

    toolchain: Toolchain
    file: str  # the path, in the copy, of the file that says so
    least: Version = ()  # empty if any version will do
    below: Version = ()  # the first version that is too new, if there is one
    is_binding: bool = True  # False for a Cargo workspace's default, which a member may not use

    def is_too_old(self, version: Version) -> bool:
        return _in_full(version) < _in_full(self.least)

    def is_met_by(self, version: Version) -> bool:
        return not (self.is_too_old(version) or (self.below and version >= self.below))


@functools.cache  # every batch asks again, and the name of an archive is the hash of its content
def requirements(archive: Path, subfolder: str) -> list[Requirement]:
    """Returns what the nearest go.mod, Cargo.toml and pyproject.toml ask for.

    As the toolchains do, it looks in the folder where commands run, and then in those above it.
    """
    parts = subfolder.split("/") if subfolder else []
    folders = ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]
    readers = {"go.mod": _of_go, "Cargo.toml": _of_rust, "pyproject.toml": _of_python}
    texts = _read(archive, {posixpath.join(f, name) for f in folders for name in readers})
    found: list[Requirement] = []
    for name, reader in readers.items():
        paths = (posixpath.join(folder, name) for folder in folders)
        if nearest_first := {path: texts[path] for path in paths if path in texts}:
            with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError):
                found += reader(nearest_first)
    return found


def manifest_for(needed: Requirement, now: Manifest) -> str:
    """Returns the YAML of a manifest whose image meets the requirement.

    A Debian base keeps its packages, and its release if that will do. Other distros name their
    packages differently, so theirs cannot be carried over.
    """
    toolchain, base = needed.toolchain, now.base
    is_debian = base.distro == "debian"
    fitting = [name for name, version in toolchain.in_debian.items() if needed.is_met_by(version)]
    if fitting and (is_debian or toolchain is not GO):
        release = base.version if base.version in fitting else fitting[-1]
        own = [name.partition("=")[0] for name in now.packages] if is_debian else ["make"]
        go = now.go.version if now.go and toolchain is not GO else ""
        return _manifest("debian", release, [*own, *toolchain.packages], go)
    if toolchain is GO and not base.is_imported:
        # Older releases of Go have archives whose names lack the third number.
        newest = max(_in_full(needed.least), *GO.in_debian.values())
        own = [name for name in now.packages if name not in ("go", *GO.packages)]
        return _manifest(base.distro, base.version, own, show(newest))
    tag = show(needed.least[:2]) or "latest"
    return _manifest("oci", f'"{toolchain.oci_image}:{tag}"', [], "")


def parse_version(text: str) -> Version:
    """Returns the first version in a text, such as (1, 21, 3). It is empty if there is none."""
    found = re.search(r"\d{1,9}(\.\d{1,9}){1,2}", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def show(version: Version) -> str:
    return ".".join(map(str, version))


def _in_full(version: Version) -> Version:
    return (*version, 0, 0, 0)[:3]


def _manifest(kind: str, release: str, packages: list[str], go: str) -> str:
    lines = [f"base: {{{kind}: {release}}}"]
    if packages:
        names = (n if re.fullmatch(r"[\w.+=-]+", n) else f'"{n}"' for n in sorted(set(packages)))
        lines.append(f"packages: [{', '.join(names)}]")
    return "\n".join([*lines, f"go: {go}"] if go else lines)


def _read(archive: Path, paths: set[str]) -> dict[str, str]:
    """Returns the text of those files that the archive has."""
    found = {}
    with archive.open("rb") as file:
        for member in tar.scan(file, 0, archive.stat().st_size):
            name = member.name.removeprefix("./")
            if name in paths and member.kind is tar.Kind.FILE and member.size <= limits.YAML_BYTES:
                file.seek(member.offset)
                found[name] = file.read(member.size).decode("utf-8-sig", "replace")
    return found


def _of_go(texts: Mapping[str, str]) -> Iterator[Requirement]:
    path, text = next(iter(texts.items()))
    stated = gomod.directives(text, "go")
    yield Requirement(GO, path, gomod.language_version(text) if stated else ())


def _of_rust(texts: Mapping[str, str]) -> Iterator[Requirement]:
    path = next(iter(texts))
    documents = [tomllib.loads(text) for text in texts.values()]
    workspace = next((one for one in documents if "workspace" in one), {})
    has_package = "package" in documents[0]

    def stated(key: str) -> str:
        own = _value(documents[0], "package", key)
        is_inherited = isinstance(own, dict) or not has_package
        return str(_value(workspace, "workspace", "package", key) if is_inherited else own)

    of_edition = _FIRST_RUST_OF_EDITION.get(stated("edition"), ())
    least = max(parse_version(stated("rust-version")), of_edition)
    yield Requirement(RUST, path, least, is_binding=has_package)


def _of_python(texts: Mapping[str, str]) -> Iterator[Requirement]:
    """Yields nothing for a pyproject.toml that only holds the settings of tools."""
    path, text = next(iter(texts.items()))
    document = tomllib.loads(text)
    if "project" not in document:
        return
    lower: list[Version] = []
    upper: list[Version] = []
    stated = str(_value(document, "project", "requires-python"))
    for operator, digits in _PYTHON_CLAUSE.findall(stated):
        version = gomod.version_numbers(digits)
        if not operator.startswith("<"):
            lower.append(version)
        if operator == "<":
            upper.append(version)
        elif not operator.startswith(">"):
            fixed = (version[:-1] or version) if operator == "~=" else version
            upper.append((*fixed[:-1], fixed[-1] + 1))
    yield Requirement(PYTHON, path, max(lower, default=()), min(upper, default=()))


def _value(table: object, *keys: str) -> object:
    """Returns the value under these nested keys of a TOML document, or "" if there is none."""
    for key in keys:
        table = table.get(key, "") if isinstance(table, dict) else ""
    return table
