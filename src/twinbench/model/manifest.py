"""An environment: what is the same on every side."""

import platform
import re
from pathlib import Path
from typing import Literal

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.model import values, vm, yamlfile
from twinbench.model.yamlfile import Field

ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}  # the kernel's name, and Debian's and Go's
_SPELLINGS = {name: arch for arch, other in ARCHES.items() for name in (arch, other)}

_package = values.matching(
    r"!?[\w/][\w.+:/@<>=~-]*", "a package name", "Write names like gcc, or like python3=3.12.1-r0."
)
_alpine = values.matching(
    r"\d+\.\d+\.\d+", "a full Alpine release", "Give all three parts, such as 3.23.0."
)
_debian = values.matching(r"[a-z]+", "a Debian release", "Give its code name, such as bookworm.")
_go = values.matching(
    r"1\.\d+(\.\d+|rc\d+|beta\d+)", "a full Go version", "Give all three parts, such as 1.27.1."
)
go_package = values.matching(
    r"[\w.][\w./~+-]*", "a Go package", "Write it as for `go build`, such as ./cmd/server."
)


class Base(msgspec.Struct, frozen=True):
    distro: Literal["alpine", "debian"]
    version: str
    sha256: dict[str, str] = {}
    repositories: tuple[str, ...] = ()


class Go(msgspec.Struct, frozen=True):
    version: str
    sha256: dict[str, str] = {}


class Module(msgspec.Struct, frozen=True):
    """A Go module to build: the user's own folder or, with no `path`, one from `gobench/`."""

    name: str
    path: str = ""
    package: str = ""

    def __post_init__(self) -> None:
        values.name(self.name)


class OwnFiles(msgspec.Struct, frozen=True):
    source: str
    target: str
    mode: int | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    arch: str | None = None
    base: Base
    packages: tuple[str, ...] = ()
    go: Go | None = None
    modules: tuple[Module, ...] = ()
    files: tuple[OwnFiles, ...] = ()
    vm: dict[str, bool | int | str]
    suite: str = "standard"

    def __post_init__(self) -> None:
        values.label(self.name)
        values.path_below(self.suite)
        vm.check(self.vm)

    def image_keys(self) -> dict[str, object]:
        """What the image depends on, apart from the architecture."""
        keys = ("base", "packages", "go", "modules", "files")
        return {key: getattr(self, key) for key in keys}


def host_arch() -> str:
    machine = platform.machine().lower()
    if machine not in _SPELLINGS:
        raise TwinbenchError(
            f"this host is '{machine}'; only x86_64 and aarch64 are supported",
            "To build for another machine, set `arch` in the manifest.",
        )
    return _SPELLINGS[machine]


def load(path: Path) -> Manifest:
    top = yamlfile.load(path)
    keys = top.document(
        ["name", "arch", "base", "packages", "go", "gobench", "modules", "files", "vm", "suite"]
    )
    if "base" not in keys:
        top.fail("`base` is missing", "Add `base: {alpine: 3.23.0}` or `base: {debian: bookworm}`.")
    given = {key: field for key, field in keys.items() if not field.is_empty}
    return Manifest(
        name=top.check(values.label, given["name"].text() if "name" in given else path.stem),
        arch=_SPELLINGS[given["arch"].choice(_SPELLINGS)] if "arch" in given else None,
        base=_read_base(keys["base"]),
        packages=tuple(sorted({*given["packages"].words(_package)})) if "packages" in given else (),
        go=_read_go(given["go"]) if "go" in given else None,
        modules=_read_modules(given),
        files=tuple(map(_read_files, given["files"].items())) if "files" in given else (),
        vm=vm.DEFAULTS | (vm.read(given["vm"]) if "vm" in given else {}),
        suite=given["suite"].parse(values.path_below) if "suite" in given else "standard",
    )


def _read_hashes(field: Field | None) -> dict[str, str]:
    if field is None:
        return {}
    if field.is_text:
        return dict.fromkeys(ARCHES, field.parse(values.sha256))
    by_arch = field.entries(_SPELLINGS)
    return {_SPELLINGS[arch]: item.parse(values.sha256) for arch, item in by_arch.items()}


def _read_base(field: Field) -> Base:
    keys = field.entries(["alpine", "debian", "sha256", "repositories"])
    if ("alpine" in keys) == ("debian" in keys):
        field.fail("needs exactly one distro", "Give `alpine: 3.23.0` or `debian: bookworm`.")
    chosen = tuple(keys["repositories"].words(values.name)) if "repositories" in keys else ()
    if "alpine" in keys:
        hashes = _read_hashes(keys.get("sha256"))
        return Base(
            "alpine", keys["alpine"].parse(_alpine), hashes, chosen or ("main", "community")
        )
    if "sha256" in keys:
        keys["sha256"].fail(
            "a Debian base is a set of packages, not one archive", "Remove this key."
        )
    release = keys["debian"].parse(lambda text: _debian(text.lower()))
    return Base("debian", release, repositories=chosen or ("main",))


def _read_go(field: Field) -> Go:
    keys = {"version": field} if field.is_text else field.entries(["version", "sha256"])
    if "version" not in keys:
        field.fail("`version` is missing", "Add `version: 1.27.1`.")
    version = keys["version"].parse(lambda text: _go(text.removeprefix("go")))
    return Go(version, _read_hashes(keys.get("sha256")))


def _read_modules(given: dict[str, Field]) -> tuple[Module, ...]:
    shipped = given["gobench"].words(values.name) if "gobench" in given else []
    modules = {name: Module(name) for name in shipped}
    for item in given["modules"].items() if "modules" in given else []:
        keys = {"path": item} if item.is_text else item.entries(["path", "name", "package"])
        if "path" not in keys:
            item.fail("`path` is missing", "Name the folder that holds go.mod.")
        path = keys["path"].parse(values.path_below)
        guess = re.sub(r"[^\w.-]+", "-", path.rpartition("/")[2], flags=re.ASCII).strip("-.")
        name = item.check(values.name, keys["name"].text() if "name" in keys else guess or "module")
        if name in (*modules, "go", "quick"):
            item.fail(f"the name '{name}' is taken", "Give this module another `name`.")
        package = keys["package"].parse(go_package) if "package" in keys else ""
        modules[name] = Module(name, path, package)
    return tuple(modules[name] for name in sorted(modules))


def _read_files(item: Field) -> OwnFiles:
    keys = {"from": item} if item.is_text else item.entries(["from", "to", "mode"])
    if "from" not in keys:
        item.fail("`from` is missing", "Name a file or folder beside the manifest.")
    source = keys["from"].parse(values.path_below)
    target = keys["to"].text() if "to" in keys else f"/work/{source}".removesuffix("/.")
    if target.endswith("/"):
        target += source.rpartition("/")[2]
    if not target.startswith("/") or {"", ".", ".."} & {*target[1:].split("/")}:
        item.fail(f"{target!r} is not a plain absolute path", "Write `to` like /work/data.")
    octal = values.matching(r"0?[0-7]{3,4}", "a file mode", "Write it in octal, such as 755.")
    return OwnFiles(source, target, int(keys["mode"].parse(octal), 8) if "mode" in keys else None)
