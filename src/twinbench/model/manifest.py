"""Reads a manifest: the YAML file that describes an environment, which all sides have in common."""

import re
from pathlib import Path

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.model import base, values, vm, yamlfile
from twinbench.model.arch import SPELLINGS, native_machine, read_hashes
from twinbench.model.base import Base
from twinbench.model.yamlfile import Field

_package = values.matching(
    r"!?[\w/][\w.+:/@<>=~-]*", "a package name", "Write names like gcc, or like python3=3.12.1-r0."
)
_go = values.matching(
    r"1\.\d+(\.\d+|rc\d+|beta\d+)", "a full Go version", "Give all three parts, such as 1.27.1."
)
go_package = values.matching(
    r"[\w.][\w./~+-]*", "a Go package", "Write it as for `go build`, such as ./cmd/server."
)


class Go(msgspec.Struct, frozen=True):
    version: str
    sha256: dict[str, str] = {}


class Module(msgspec.Struct, frozen=True):
    """A Go module to build: the user's own folder or, with no `path`, one from `gobench/`."""

    name: str
    path: str = ""
    package: str = ""
    # These are set only in a lock's `builds`, for a module that needs folders outside its own. They
    # are the module's folder and the folder of its go.work, relative to the folder in the image
    # that holds them all.
    inner: str | msgspec.UnsetType = msgspec.UNSET
    workspace: str | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        values.name(self.name)


class OwnFiles(msgspec.Struct, frozen=True):
    """The file at `source` becomes `target`. A folder's contents go into `target`."""

    source: str
    target: str
    mode: int | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What the user asks for in an environment. A lock pins it to exact files."""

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
        """Returns the keys that the image depends on, apart from the architecture."""
        keys = ("base", "packages", "go", "modules", "files")
        return {key: getattr(self, key) for key in keys}


def host_arch() -> str:
    machine = native_machine()
    if machine not in SPELLINGS:
        raise TwinbenchError(
            f"this host is '{machine}'; only x86_64 and aarch64 are supported",
            "To build for another machine, set `arch` in the manifest.",
        )
    return SPELLINGS[machine]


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
        arch=SPELLINGS[given["arch"].choice(SPELLINGS)] if "arch" in given else None,
        base=base.read(keys["base"]),
        packages=tuple(sorted({*given["packages"].words(_package)})) if "packages" in given else (),
        go=_read_go(given["go"]) if "go" in given else None,
        modules=_read_modules(given),
        files=tuple(map(_read_files, given["files"].items())) if "files" in given else (),
        vm=vm.DEFAULTS | (vm.read(given["vm"]) if "vm" in given else {}),
        suite=given["suite"].parse(values.path_below) if "suite" in given else "standard",
    )


def _read_go(field: Field) -> Go:
    keys = {"version": field} if field.is_text else field.entries(["version", "sha256"])
    if "version" not in keys:
        field.fail("`version` is missing", "Add `version: 1.27.1`.")
    version = keys["version"].parse(lambda text: _go(text.removeprefix("go")))
    return Go(version, read_hashes(keys.get("sha256")))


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
    typed = keys["from"].text()
    folder = re.sub(r"[/\\]\.[/\\]?$", "", typed)  # as for cp, `/.` means the folder's contents
    source = keys["from"].check(values.path_below, folder)
    name = "" if folder != typed or source == "." else source
    target = keys["to"].text() if "to" in keys else f"/work/{name}".removesuffix("/")
    if target.endswith("/"):
        target = (target + name.rpartition("/")[2]).removesuffix("/") or "/"
    if target != "/" and (target[:1] != "/" or {"", ".", ".."} & {*target[1:].split("/")}):
        item.fail(f"{target!r} is not a plain absolute path", "Write `to` like /work/data.")
    octal = values.matching(r"0?[0-7]{3,4}", "a file mode", "Write it in octal, such as 755.")
    return OwnFiles(source, target, int(keys["mode"].parse(octal), 8) if "mode" in keys else None)
