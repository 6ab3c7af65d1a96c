"""Writes the text of a side's `.wslconfig`, and reads the user's own.

The text comes from a Jinja template that the user may replace, so it is checked after rendering.
`.wslconfig` names a kernel and a modules disk by path, and WSL corrupts a path that is not ASCII.
So `stage` first copies those files to a folder with a safe name.
"""

import contextlib
import copy
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sized
from pathlib import Path, PureWindowsPath
from typing import Any

from twinbench.backends.wsl import kept
from twinbench.core import assets, files, limits
from twinbench.core.errors import TwinbenchError, suggest
from twinbench.core.home import Home
from twinbench.model import vm
from twinbench.model.manifest import Manifest
from twinbench.model.sides import Side, SideRequest
from twinbench.store.workspace import Workspace

_TEMPLATE = "wslconfig.j2"
_BOOT_KEYS = {"kernel": "kernel", "modules": "kernelModules"}
_EXPERIMENTAL = (
    "autoMemoryReclaim sparseVhd hostAddressLoopback bestEffortDnsParsing ignoredPorts "
    "dnsTunnelingIpAddress initialAutoProxyTimeout"
)
_SECTIONS = dict.fromkeys([*vm.KEYS, *_BOOT_KEYS.values(), "kernelCommandLine"], "wsl2")
_SECTIONS |= dict.fromkeys(_EXPERIMENTAL.split(), "experimental")
_SECTIONS["instanceIdleTimeout"] = "general"
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b"}

_STAGED_NAMES = {"kernel": "kernel", "modules": "modules.vhd"}  # WSL goes by the disk's extension

# WSLg starts some seconds after each boot, in the VM and on the host, and so would run beside the
# first samples.
_DEFAULTS: vm.Settings = {"guiApplications": False}


def defaults() -> vm.Settings:
    """Returns the settings for a side that has none of its own, except those in the template."""
    template = files.read_text(_template(), limits.YAML_BYTES)
    in_template = {key.lower() for _, _, key, _ in _entries(template)}
    return {key: value for key, value in _DEFAULTS.items() if key.lower() not in in_template}


def _template() -> Path:
    """Returns the user's own template if there is one, and otherwise the built-in one."""
    own = Path("envs", _TEMPLATE)
    return own if own.is_file() else assets.ROOT / "envs" / _TEMPLATE


def render(side: Side, paths: Mapping[str, str]) -> str:
    """Returns the side's `.wslconfig`. `paths` gives its "kernel" and "modules" files, if any."""
    settings = {key: vm.show(value) for key, value in side.vm_in_force().items()}
    for role, path in paths.items():
        if not _is_safe_path(path):
            raise TwinbenchError(
                f"WSL would corrupt {path!r} in .wslconfig",
                r"Set TWINBENCH_HOME to a folder with an ASCII name, such as C:\twinbench.",
            )
        settings[_BOOT_KEYS[role]] = path
    if side.kernel_args:
        settings["kernelCommandLine"] = " ".join(side.kernel_args)
    sections: dict[str, dict[str, str]] = {}
    for key, text in settings.items():
        sections.setdefault(_SECTIONS[key], {})[key] = _escaped(text)

    template = _template()
    text = _rendered(template, sections=sections, vm=side.vm_in_force())
    _check_rendered(text, sections, template)
    return text


def preview(manifest: Manifest, request: SideRequest, workspace: Workspace) -> str:
    """Returns the `.wslconfig` that a side would get. It works on any OS and changes nothing.

    Kernel files are shown where they are now. A real run names copies that `stage` has made.
    """
    if request.initrd or request.kernel.startswith("debian:"):
        raise TwinbenchError(
            f"side '{request.name}' has an initrd or a Debian kernel, which WSL cannot boot",
            "Choose a side for the wsl backend.",
        )
    paths = {}
    if request.kernel.startswith("kept:"):
        saved = kept.find(workspace.home, request.kernel.removeprefix("kept:"), "")
        paths = {"kernel": str(saved.folder / "kernel")}
        if saved.has(kept.MODULES):
            paths["modules"] = str(saved.folder / kept.MODULES)
    elif PureWindowsPath(request.kernel).is_absolute():
        paths = {"kernel": request.kernel}
    elif request.kernel:
        paths = {"kernel": os.path.abspath(request.folder / request.kernel)}
    settings = manifest.vm | request.vm
    side = Side(
        name="preview",
        backend="wsl",
        vm=settings,
        vm_defaults=defaults(),
        kernel_args=request.kernel_args,
    )
    if not all(map(_is_safe_path, paths.values())):
        workspace.reporter.note(
            "WSL cannot read this side's path from .wslconfig, so a run uses a copy of the file in "
            "another folder."
        )
        paths = {role: f"(a copy of the {role})" for role in paths}
    return render(side, paths)


def users_settings(data: bytes) -> dict[str, str]:
    """Returns the settings in the user's own file, as fingerprint fields for `--vm current`.

    A path is cut down to its file name, because its folders may name the user.
    """
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    found: dict[str, str] = {}
    for _, section, key, value in _entries(data.decode(encoding, "replace")):
        if value and key.isalnum():
            if key.lower() == "kernelcommandline":
                shown = _unescaped(value)
            else:
                shown = re.split(r"[\\/]", value)[-1].strip('"')
            found.setdefault(f"wslconfig.{section}.{key.lower()}", shown)  # the first value wins
    return found


def stage(side: Side, workspace: Workspace) -> None:
    """Copies the side's boot files from the store to `paths`, unless sound copies are there."""
    for role, name in paths(side, workspace.home).items():
        sha256 = side.boot_files()[role].sha256
        with contextlib.suppress(FileNotFoundError):
            if files.sha256_of(Path(name)) == sha256:
                continue
        with workspace.store.path(sha256).open("rb") as file, files.replacing(Path(name)) as copy:
            shutil.copyfileobj(file, copy)


def paths(side: Side, home: Home) -> dict[str, str]:
    """Returns where `stage` puts the side's kernel and modules disk, by role."""
    return {
        role: _path_for_wsl(folder(home) / file.sha256[:12] / _STAGED_NAMES[role])
        for role, file in side.boot_files().items()
    }


def folder(home: Home) -> Path:
    """Returns the folder for the copies that `stage` makes.

    It is in the home folder if `.wslconfig` can hold that path. Otherwise, as under a profile with
    a Chinese name, it is in ProgramData. Windows' short 8.3 names would be ASCII too, but they may
    be turned off.
    """
    root = str(home.root)
    if not _is_safe_path(root) and (shared := os.environ.get("PROGRAMDATA")):
        owner = hashlib.sha256(os.fsencode(home.root)).hexdigest()[:12]
        return Path(shared, f"twinbench-{owner}")
    return Path(root, "staged")


def _path_for_wsl(path: Path) -> str:
    """The real path, unless a link leads to one that `.wslconfig` cannot hold."""
    real = files.real_path(path)
    return real if _is_safe_path(real) else str(path)


def _is_safe_path(text: str) -> bool:
    """Returns whether WSL would read this path from `.wslconfig` unchanged.

    WSL cuts each character of a value to one byte, and reads each line as one setting.
    """
    return text.isascii() and text.isprintable() and '"' not in text


def _escaped(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{text}"' if "#" in text else text


def _unescaped(value: str) -> str:
    """Returns a value as WSL reads it: with escapes resolved, and without unescaped quotes."""
    return re.sub(r'\\(.)|"', lambda match: _ESCAPES.get(match[1], match[1] or ""), value)


def _rendered(template: Path, **variables: object) -> str:
    import jinja2.sandbox  # slow to import, and every command imports this module

    engine = jinja2.sandbox.SandboxedEnvironment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    )
    engine.intercepted_binops = frozenset({"*"})
    engine.binop_table["*"] = _limited_product
    source = files.read_text(template, limits.YAML_BYTES)
    try:
        # With copies, a template cannot change the settings that it is checked against.
        return engine.from_string(source).render(copy.deepcopy(variables))
    except Exception as error:  # a template is a program, and can fail in any way
        line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise TwinbenchError(
            f"{template}{line}: {cause}",
            "Correct the template, or remove it to use the built-in one.",
        ) from None


def _limited_product(one: Any, other: Any) -> Any:
    """The `*` operator for templates. It refuses to repeat a text or a list to a huge size."""
    for items, count in ((one, other), (other, one)):
        if isinstance(items, Sized) and len(items) * count > limits.YAML_BYTES:
            raise ValueError(f"it makes a value of over {limits.show(limits.YAML_BYTES)}")
    return one * other


def _entries(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Yields each line's number, section, key and raw value. A line with no `=` has no value."""
    section = ""
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r'^((?:\\.|[^\\"#]|"(?:\\.|[^\\"])*")*)#.*', r"\1", line).strip()
        if match := re.fullmatch(r"\[(\w+)\]", line):
            section = match[1].lower()
        elif line:
            key, _, value = line.partition("=")
            yield number, section, key.strip(), value.strip()


def _check_rendered(text: str, sections: dict[str, dict[str, str]], template: Path) -> None:
    """Raises unless the rendered text holds all the side's settings, and only valid ones.

    WSL would only warn of a bad line and boot anyway, so a user's template is checked here.
    """
    wanted = {key: value for settings in sections.values() for key, value in settings.items()}
    spelling = {key.lower(): key for key in _SECTIONS}
    seen = set()
    for number, section, typed, value in _entries(text):
        key = spelling.get(typed.lower(), typed)
        problem = hint = ""
        if key not in _SECTIONS or (key not in vm.KEYS and key not in wanted):
            problem, hint = "is not a key that a template may set", suggest(key, vm.KEYS)
        elif section != _SECTIONS[key] or key in seen:
            problem, hint = "is repeated or misplaced", f"Give it once, under [{_SECTIONS[key]}]."
        elif value.lower() != wanted.get(key, value).lower():
            problem, hint = f"should be {wanted[key]}", "Change it under `vm`, not in the template."
        elif key in vm.KEYS and not _is_canonical(key, value):
            problem, hint = (
                f"has the value {value!r}",
                "Write it as `wslconfig` does for `vm` keys.",
            )
        if problem:
            raise TwinbenchError(f"{template}, line {number} as rendered: '{key}' {problem}", hint)
        seen.add(key)
    if left_out := wanted.keys() - seen:
        raise TwinbenchError(
            f"{template} leaves out {', '.join(sorted(left_out))}",
            "Loop over `sections`, as the built-in template does.",
        )


def _is_canonical(key: str, value: str) -> bool:
    """Returns whether a value is valid for its key, and in the form that WSL reads."""
    try:
        parsed = vm.KEYS[key](value)
    except ValueError:
        return False
    if key in ("memory", "swap", "defaultVhdSize"):
        return bool(re.fullmatch(r"\d+[KMGT]?B?", value))
    return vm.show(parsed).lower() == value.lower()
