"""Downloading wheels for the image's Python through the user's pip or uv, and unpacking them.

Both tools are asked only for single wheels, without their dependencies. pip would evaluate markers
for the host, which may be Windows, and it would build a dependency that is given by an address.
"""

import configparser
import csv
import email.parser
import hashlib
import importlib.util
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from twinbench.core import compression, files, limits, process
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.parallel import for_each
from twinbench.core.privacy import hide_passwords
from twinbench.image.tree import Entries, Spool, clean_path, from_bytes
from twinbench.store.workspace import Workspace
from twinbench.work.dependencies.project import DependencyError, run_tool
from twinbench.work.dependencies.requirements import BUILD_A_WHEEL, Requirements, Wanted
from twinbench.work.file_content import mode_of

# pip downloads one file at a time, so several run at once. Each takes about a second to start,
# which pays only if it has some wheels to get. Both values were chosen by judgement.
_MOST_PIPS, _LEAST_WHEELS_EACH = 4, 5
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_\w*(INDEX|FIND_LINKS|CONFIG_FILE)\w*")
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_ADDED_BY_UV = re.compile(r"[^/]+\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json|uv_.*)")
_LAUNCHER = """#!{python}
import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""


class Interpreter(NamedTuple):
    """The image's Python, as far as it decides which wheels fit."""

    path: str
    version: str  # such as 3.11.2
    arch: str
    glibc: int  # the second number of its version, or 0 for musl

    @property
    def short_version(self) -> str:
        return self.version.rpartition(".")[0]

    def platforms(self) -> list[str]:
        """Returns the platform tags of the wheels that run there, the best first."""
        names = [] if self.glibc else ["musllinux_1_2", "musllinux_1_1"]
        for minor in range(self.glibc, 4, -1):
            names += filter(None, [f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor)])
        return [f"{name}_{self.arch}" for name in (*names, "linux")]

    def environment(self) -> dict[str, str]:
        """Returns the value of every marker, so that none is taken from the host."""
        return {
            "implementation_name": "cpython",
            "implementation_version": self.version,
            "os_name": "posix",
            "platform_machine": self.arch,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.version,
            "python_version": self.short_version,
            "sys_platform": "linux",
        }

    def __str__(self) -> str:
        libc = f"glibc 2.{self.glibc}" if self.glibc else "musl"
        return f"Python {self.version} on {self.arch} with {libc}"


class Wheel(NamedTuple):
    """A wheel in the store, with what its metadata says."""

    name: str
    version: str
    requires: tuple[str, ...]
    sha256: str


class NoWheelError(DependencyError):
    """pip or uv failed. `names` are the packages that its message blames."""

    def __init__(self, message: str, names: Sequence[str]) -> None:
        hint = (
            "Check the name, the version, and your pip or uv configuration. The package may also "
            f"have no wheel for this Python. {BUILD_A_WHEEL}"
        )
        super().__init__(message, hint)
        self.names = names


class WheelDownloader:
    """Gets wheels for one project, from the store if they were downloaded before."""

    def __init__(
        self,
        python: Interpreter,
        requirements: Requirements,
        own_wheels: Mapping[str, bytes],
        workspace: Workspace,
    ) -> None:
        """`own_wheels` has the content of the wheels among the project's files, by file name."""
        self._python, self._requirements = python, requirements
        self._own_wheels, self._workspace = own_wheels, workspace
        self._own_hashes = [hashlib.sha256(one).hexdigest() for one in own_wheels.values()]
        variables = sorted(f"{k}={v}" for k, v in os.environ.items() if _INDEX_VARIABLE.match(k))
        self._indexes = hide_passwords(" ".join([*requirements.options, *variables]))

    def get(self, wanted: Sequence[Wanted]) -> dict[str, Wheel]:
        """Returns a wheel for each requirement, by name. The same requirement keeps its wheel."""
        store, found = self._workspace.store, {}
        for one in wanted:
            # Two indexes may have different wheels of one name and version, unless a hash tells.
            is_any_index = bool(one.hashes) or self._workspace.mirrors.offline
            keys = [self._key(one, self._indexes), *[self._key(one, "any")] * is_any_index]
            if stored := next(filter(None, map(store.recall, keys)), None):
                found[one.name] = _read_wheel(store.path(stored[0]), stored[0])
        if missing := [one for one in wanted if one.name not in found]:
            if "--no-index" not in self._requirements.options or not self._own_wheels:
                self._workspace.mirrors.require_online(f"the wheel of {missing[0]}")
            with self._workspace.reporter.progress("Downloading wheels", None, ""):
                for wheels in for_each(self._download, _batches(missing), _MOST_PIPS):
                    found |= wheels
        return found

    def _key(self, one: Wanted, indexes: str) -> str:
        parts = self._python, one, hide_passwords(one.url), *one.hashes, *self._own_hashes, indexes
        return f"wheel {' '.join(map(str, parts))}"

    def _download(self, wanted: Sequence[Wanted]) -> dict[str, Wheel]:
        options, store = self._requirements.options, self._workspace.store
        try:
            found = self._run_tool(wanted, options)
        except NoWheelError:
            # The user's mirrors come first. The indexes that a lock was made from come second.
            more = [f"--extra-index-url {url}" for url in self._requirements.indexes_of_lock]
            if not more:
                raise
            found = self._run_tool(wanted, [*options, *more])
        for one in wanted:
            if one.name not in found:
                raise NoWheelError(f"no wheel of {one} was downloaded", [one.name])
            for indexes in (self._indexes, "any"):
                store.remember(self._key(one, indexes), found[one.name].sha256)
        return {one.name: found[one.name] for one in wanted}

    def _run_tool(self, wanted: Sequence[Wanted], options: Sequence[str]) -> dict[str, Wheel]:
        """Runs pip or uv in a new folder, and stores the wheels that it gets."""
        with tempfile.TemporaryDirectory(prefix="twinbench-") as temporary:
            folder, lines = Path(temporary), [*options, *map(_line, wanted)]
            (folder / "uv.toml").touch()  # so that uv looks for no project's settings above it
            (folder / "own").mkdir()
            for name in filter(files.is_plain_relative, self._own_wheels):
                (folder / "own" / name).write_bytes(self._own_wheels[name])
            lines += ["--find-links own"] if self._own_wheels else []
            (folder / "wanted.txt").write_text("\n".join(lines), "utf-8")
            tool, command = self._command()
            if failure := run_tool(command, folder)[1]:
                words = set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w|\w", failure)))
                blamed = [one for one in wanted if one.name in words] or wanted
                raise NoWheelError(
                    f"{tool} found no wheel of {', '.join(map(str, blamed[:5]))} for the image's "
                    f"{self._python}:\n{failure}",
                    [one.name for one in blamed],
                )
            paths = _repacked(folder / "got") if tool == "uv" else (folder / "got").glob("*.whl")
            wheels = [_read_wheel(path, self._workspace.store.add_file(path)) for path in paths]
        return {wheel.name: wheel for wheel in wheels}

    def _command(self) -> tuple[str, list[str]]:
        """Returns the tool's name and command: pip, unless only uv is there or uv has settings."""
        python, uv = self._python, process.find_on_path("uv")
        shared = ["--no-deps", "--only-binary", ":all:", "--python-version", python.version]
        shared += ["--requirement", "wanted.txt", "--quiet"]
        # With -P, Python imports nothing from the current folder.
        pip = [sys.executable, "-P", "-m", "pip"] if importlib.util.find_spec("pip") else []
        pip = pip or list(
            filter(None, [process.find_on_path("pip") or process.find_on_path("pip3")])
        )
        if uv and (_uv_has_settings() or not pip):
            # uv knows every version of glibc from 2.31 to 2.40, but few older ones.
            known = min(python.glibc, 40) if python.glibc > 30 else 28 if python.glibc > 27 else 17
            system = f"manylinux_2_{known}" if python.glibc else "unknown-linux-musl"
            target = ["--target", "got", "--python-platform", f"{python.arch}-{system}"]
            return "uv", [uv, "pip", "install", "--python", sys.executable, *target, *shared]
        if not pip:
            raise TwinbenchError(
                "its wheels are fetched with your own pip or uv, and neither is on PATH",
                "Install pip or uv on this machine.",
            )
        target = ["--implementation", "cp", "--abi", f"cp{python.short_version.replace('.', '')}"]
        target += [f"--platform={tag}" for tag in python.platforms()]
        quiet = ["--no-input", "--disable-pip-version-check"]
        return "pip", [*pip, "download", "--dest", "got", *target, *quiet, *shared]


def _batches(wanted: Sequence[Wanted]) -> Iterator[list[Wanted]]:
    """Yields the requirements for each call of pip. If one has hashes, pip wants them for all."""
    for group in ([w for w in wanted if w.hashes], [w for w in wanted if not w.hashes]):
        count = min(_MOST_PIPS, len(group) // _LEAST_WHEELS_EACH) or len(group[:1])
        yield from (group[start::count] for start in range(count))


def _line(one: Wanted) -> str:
    text = f"{one.name} @ {one.url}" if one.url else str(one)
    return " ".join([text, *(f"--hash={value}" for value in one.hashes)])


def _uv_has_settings() -> bool:
    if any(name.startswith("UV_") and _INDEX_VARIABLE.match(name) for name in os.environ):
        return True
    if sys.platform == "win32":
        folders = [os.environ.get("APPDATA"), os.environ.get("PROGRAMDATA")]
    else:
        folders = [os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "/etc"]
    return any(files.is_file(Path(folder, "uv", "uv.toml")) for folder in folders if folder)


def _repacked(target: Path) -> Iterator[Path]:
    """Yields a wheel for each package that uv has unpacked, since uv cannot only download."""
    for info in sorted(target.glob("*.dist-info")):
        points = info / "entry_points.txt"
        launchers = _entry_points(points.read_bytes() if points.exists() else b"")
        rows = csv.reader((info / "RECORD").read_text("utf-8").splitlines())
        path = target.with_name(f"{info.stem}.whl")
        with zipfile.ZipFile(path, "w") as wheel:
            for name in sorted(row[0] for row in rows if row):
                script = re.fullmatch(r"(?:bin|Scripts)/([^/]+)", name)
                is_launcher = script and script[1].removesuffix(".exe") in launchers
                if is_launcher or _ADDED_BY_UV.fullmatch(name) or not files.is_plain_relative(name):
                    continue
                content = Path(files.long_path(target / name)).read_bytes()
                if script:  # uv has put the host's Python into its first line
                    content = re.sub(rb"\A#!.*python.*", b"#!python", content)
                member = zipfile.ZipInfo(
                    f"{info.stem}.data/scripts/{script[1]}" if script else name
                )
                member.create_system = 3  # the same bytes on every host
                wheel.writestr(member, content)
        yield path


def _read_wheel(path: Path, sha256: str) -> Wheel:
    try:
        with zipfile.ZipFile(path) as wheel:
            [name] = filter(_METADATA.fullmatch, wheel.namelist())
            with wheel.open(name) as file:
                text = file.read(limits.JSON_BYTES).decode(errors="replace")
    except (zipfile.BadZipFile, zlib.error, ValueError) as error:
        raise DependencyError(f"{path.name} is not a valid wheel: {error}", BUILD_A_WHEEL) from None
    fields = email.parser.HeaderParser().parsestr(text)
    requires = tuple(" ".join(line.split()) for line in fields.get_all("Requires-Dist", []))
    return Wheel(canonicalize_name(fields["Name"]), fields["Version"].strip(), requires, sha256)


def _entry_points(content: bytes) -> dict[str, tuple[str, str]]:
    """Returns the module and the function of each command in an entry_points.txt."""
    parser = configparser.RawConfigParser(delimiters="=", strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # names keep their case
    parser.read_string(content.decode(errors="replace"))
    return {
        name: (match[1], match[2])
        for section in ("console_scripts", "gui_scripts")
        for name, value in (parser.items(section) if parser.has_section(section) else ())
        if (match := re.match(r"([\w.]+)\s*:\s*([\w.]+)", value))
    }


def site_folder(python: Interpreter) -> str:
    """Returns the folder from which Python imports, below the one that PYTHONUSERBASE names."""
    return f"lib/python{python.short_version}/site-packages"


def unpack(path: Path, name: str, python: Interpreter, spool: Spool) -> Entries:
    """Returns a wheel's files and commands where `pip install --user` would put them."""
    site, entries = site_folder(python), Entries()
    places = {"purelib": site, "platlib": site, "scripts": "bin", "headers": f"include/{name}"}
    try:
        with zipfile.ZipFile(path) as wheel:
            members = [member for member in wheel.infolist() if not member.is_dir()]
            if sum(m.file_size for m in members) > compression.expansion_limit(path.stat().st_size):
                raise ArchiveError("its unpacked size is too large for a file of its size")
            for member in members:
                inner = clean_path(member.filename)
                data = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", inner)
                target = f"{places.get(data[1], '.')}/{data[2]}" if data else f"{site}/{inner}"
                with wheel.open(member) as file:
                    node = spool.file(compression.stored(file, member.file_size))
                start = node.part(0, 8)
                if target.startswith("bin/") and start == b"#!python":
                    first_line = f"#!{python.path}\n".encode()
                    node = from_bytes(first_line + node.read().partition(b"\n")[2])
                node.mode = 0o755 if member.external_attr >> 16 & 0o100 else mode_of(start)
                entries[clean_path(target)] = node
                if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", inner):
                    entries |= _launchers(node.read(), python)
    except (ArchiveError, zipfile.BadZipFile, zlib.error, configparser.Error) as error:
        hint = "Choose another version of it."
        raise DependencyError(f"the wheel of {name} cannot be unpacked: {error}", hint) from None
    return entries


def _launchers(entry_points: bytes, python: Interpreter) -> Entries:
    launchers = {}
    for command, (module, function) in _entry_points(entry_points).items():
        first = function.partition(".")[0]
        text = _LAUNCHER.format(python=python.path, module=module, first=first, function=function)
        launchers[clean_path(f"bin/{command}")] = from_bytes(text.encode(), 0o755)
    return launchers
