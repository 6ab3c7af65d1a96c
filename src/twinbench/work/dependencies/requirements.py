"""Reading what a Python project requires, from the first of its files that says so."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from twinbench.work.dependencies.project import DependencyError, TarFiles, without_logins

# In order of preference.
FILES = ("pylock.toml", "uv.lock", "requirements.txt", "pyproject.toml")
# Files in which other tools state dependencies. They are not read, and the user is told so.
OTHER_FILES = ("poetry.lock", "pdm.lock", "Pipfile.lock", "setup.py", "setup.cfg")
BUILD_A_WHEEL = (
    "twinbench uses only wheels, because building a package would run its code on this machine. "
    "Build a wheel for Linux yourself and name its folder in PIP_FIND_LINKS, or add that version "
    "to the manifest's `packages`."
)
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
# The options that say where to look. No other option reaches pip, since some make it build.
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")


class Wanted(NamedTuple):
    """A requirement that applies in the image."""

    name: str  # in its normal form
    specifier: SpecifierSet
    extras: frozenset[str] = frozenset()
    hashes: tuple[str, ...] = ()  # such as sha256:12ab; the wheel must have one of them
    url: str = ""  # the address of one wheel

    @property
    def is_pinned(self) -> bool:
        exact = (s.operator in ("==", "===") and "*" not in s.version for s in self.specifier)
        return bool(self.url) or any(exact)

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"


@dataclass
class Requirements:
    """All that a project's files ask for."""

    wanted: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)  # they apply only to what is needed
    is_lock: bool = False  # `wanted` also holds the dependencies of the dependencies
    options: list[str] = field(default_factory=list)  # lines for pip, which may hold logins
    indexes_of_lock: list[str] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)  # the paths of wheels in the project
    folders: list[str] = field(default_factory=list)  # those of the project's own packages
    notes: list[str] = field(default_factory=list)


def applicable(
    lines: Iterable[str], environment: Mapping[str, str], extras: Iterable[str] = ()
) -> Iterator[Wanted]:
    """Yields those of these requirements whose markers hold in the image, with these extras."""
    for line in lines:
        try:
            one = Requirement(line)
        except InvalidRequirement:
            one = None
        # Any text may follow `===`, and pip could take a path there for a package to build.
        if not one or not re.fullmatch(r"[\w.*+!<>=~,-]*", str(one.specifier)):
            message = f"'{without_logins(line)[:200]}' is not a valid requirement"
            raise DependencyError(
                message, "Write it like name==1.0, with one requirement on each line."
            )
        environments = ({**environment, "extra": extra} for extra in ("", *extras))
        if not one.marker or any(map(one.marker.evaluate, environments)):
            wanted = Wanted(canonicalize_name(one.name), one.specifier, frozenset(one.extras))
            yield _at_address(wanted, one.url) if one.url else wanted


def _at_address(wanted: Wanted, url: str) -> Wanted:
    """Returns the requirement with its address. Raises unless that is a wheel on a web server."""
    parts = urlsplit(url)
    try:
        version = parse_wheel_filename(unquote(posixpath.basename(parts.path)))[1]
    except InvalidWheelFilename:
        version = None
    if not version or parts.scheme not in ("http", "https") or re.search(r"[\s;$]", url):
        message = f"{wanted.name} comes from {without_logins(url)}, which is not a wheel"
        raise DependencyError(message, BUILD_A_WHEEL)
    hashes = tuple(f"sha256:{h}" for h in re.findall(r"sha256=([0-9a-f]{64})", parts.fragment))
    return wanted._replace(
        specifier=SpecifierSet(f"=={version}"),
        url=parts._replace(fragment="").geturl(),
        hashes=wanted.hashes or hashes,
    )


class RequirementsReader:
    """Reads one project. Markers are evaluated for the image, and never for the host."""

    def __init__(self, project: TarFiles, environment: Mapping[str, str]) -> None:
        self._project, self._environment = project, environment
        self._found = Requirements()
        self._seen: set[object] = set()

    def read(self, path: str, subfolder: str) -> Requirements:
        """Reads one of `FILES`. Commands will run in `subfolder`."""
        folder, name = posixpath.split(path)
        self._found.is_lock = name in ("pylock.toml", "uv.lock")
        if self._found.is_lock and not self._project.toml(path):
            raise DependencyError(f"{path} is empty", "Generate it again, or delete it.")
        if name == "pylock.toml":
            self._pylock(path)
        elif name == "uv.lock":
            self._uv_lock(path, subfolder)
        elif name == "requirements.txt":
            self._requirements_txt(path, folder, self._found.wanted)
        else:
            self._local(folder, ".")
        if self._project.has_file(posixpath.join(folder, "pyproject.toml")):
            self._found.folders.append(folder)
        return self._found

    def _holds(self, marker: str | None, groups: Iterable[str] = ()) -> bool:
        sets: dict[str, Any] = {"extras": frozenset(), "dependency_groups": frozenset(groups)}
        environment = {**self._environment, **sets, "extra": ""}
        return not marker or Marker(marker).evaluate(environment, "lock_file")

    def _inside(self, folder: str, relative: str) -> str:
        """Returns the path in the copy that a file in `folder` refers to."""
        path = posixpath.normpath(posixpath.join(folder, relative.replace("\\", "/")))
        path = "" if path == "." else path
        exists = self._project.has_file(path) or self._project.has_folder(path)
        if re.match(r"/|\.\.(/|$)", path) or not exists:
            raise DependencyError(
                f"it needs {without_logins(relative)}, which is not in the copy of the work",
                "Use a relative path to it, and give --work a folder that contains it too.",
            )
        return path

    def _local(self, folder: str, relative: str, extras: Iterable[str] = ()) -> None:
        """Adds a wheel or a package's folder that is part of the project."""
        path, found = self._inside(folder, relative), self._found
        if path.endswith(".whl"):
            name, version, _, _ = parse_wheel_filename(posixpath.basename(path))
            found.wheels.append(path)
            found.wanted.append(Wanted(name, SpecifierSet(f"=={version}"), frozenset(extras)))
        elif self._project.has_file(path):
            raise DependencyError(f"{path} is not a wheel", BUILD_A_WHEEL)
        else:
            found.folders.append(path)
            if not found.is_lock:
                self._pyproject(posixpath.join(path, "pyproject.toml"), frozenset(extras))

    def _pyproject(self, path: str, extras: frozenset[str]) -> None:
        if (path, extras) in self._seen:
            return
        self._seen.add((path, extras))
        whole = self._project.toml(path)
        table = whole.get("project", {})
        is_poetry = "poetry" in whole.get("tool", {}) and "dependencies" not in table
        if is_poetry or "dependencies" in table.get("dynamic", ()):
            self._found.notes.append(
                f"The dependencies of {path} are not fetched, because only its build backend can "
                "list them. Put them into a requirements.txt."
            )
        lines = list(table.get("dependencies", ()))
        for extra, more in table.get("optional-dependencies", {}).items():
            lines += more if canonicalize_name(extra) in map(canonicalize_name, extras) else []
        for one in applicable(lines, self._environment):
            if one.name == canonicalize_name(table.get("name", "")):  # one extra includes others
                self._pyproject(path, one.extras)
            else:
                self._found.wanted.append(one)

    def _requirements_txt(self, path: str, top: str, into: list[Wanted]) -> None:
        """Reads a requirements file. As in pip, the paths of packages in it start from `top`."""
        if path in self._seen:
            return
        self._seen.add(path)
        for whole_line in re.sub(r"\\(\r\n?|\n)", " ", self._project.text(path)).splitlines():
            line = re.sub(r"(^|\s)#.*", "", whole_line).strip()
            if match := re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", line):
                option, value = _SHORT_OPTIONS.get(match[1], match[1]), match[2].strip("\"'")
                if option == "--editable":
                    self._requirement(value, top, into)
                elif option in ("--requirement", "--constraint"):
                    target = self._found.constraints if option == "--constraint" else into
                    other = self._inside(posixpath.dirname(path), value)
                    self._requirements_txt(other, top, target)
                else:
                    self._index_option(option, value, path)
            elif line:
                self._requirement(line, top, into)

    def _index_option(self, option: str, value: str, path: str) -> None:
        if option in ("--no-index", "--pre"):
            self._found.options.append(option)
        elif option not in _INDEX_OPTIONS:
            return
        elif re.fullmatch(r"https?://[^\s$\"'\\]+", value):
            self._found.options.append(f"{option} {value}")
        elif option == "--find-links" and not re.match(r"/|\w+:|.*\$", value):
            folder = self._inside(posixpath.dirname(path), value)
            pattern = re.escape(posixpath.join(folder, "")) + r"[^/]*\.whl"
            self._found.wheels += self._project.matching(pattern)
        else:
            self._found.notes.append(
                f"The {option} in {path} is not used, because a project may not read this "
                "machine's variables or files. Put it into your own pip configuration."
            )

    def _requirement(self, line: str, top: str, into: list[Wanted]) -> None:
        text, *options = re.split(r"\s+(?=--[a-z])", line)
        pattern = r"(?:[\w.-]+\s*@\s*)?(?:file:)?([^:;\[@<>=]+?)(?:\[(.*?)\])?\s*(?:;(.*))?"
        local = re.fullmatch(pattern, text)
        if local and re.search(r"^\.|[/\\]|\.(whl|zip|tar\.gz)$", local[1]):
            if self._holds(local[3]):
                self._local(top, local[1], re.findall(r"[\w.-]+", local[2] or ""))
            return
        if re.match(r"[\w+]+://", text):  # an address with no name before it
            name = re.search(r"#egg=([\w.-]+)", text) or re.search(r"/(\w+)[^/]*$", text)
            text = f"{name[1] if name else 'it'} @ {text}"
        hashes = tuple(re.findall(r"--hash[\s=]+(\w+:[0-9a-f]+)", " ".join(options)))
        for one in applicable([text], self._environment):
            into.append(one._replace(hashes=hashes or one.hashes))

    def _pylock(self, path: str) -> None:
        lock, folder = self._project.toml(path), posixpath.dirname(path)
        for package in lock.get("packages", ()):
            if not self._holds(package.get("marker"), lock.get("default-groups", ())):
                continue
            source = package.get("directory") or package.get("archive") or package.get("vcs") or {}
            wheels = [source] if "archive" in package else package.get("wheels", ())
            hashes = [f"sha256:{w['hashes']['sha256']}" for w in wheels if "sha256" in w["hashes"]]
            for wheel in package.get("wheels", ()):
                inner = posixpath.normpath(posixpath.join(folder, wheel.get("path", "")))
                self._found.wheels += [inner] if self._project.has_file(inner) else []
            if "path" in source:
                self._local(folder, source["path"])
            else:
                self._locked(package, hashes, source.get("url", ""), package.get("index", ""))

    def _uv_lock(self, path: str, subfolder: str) -> None:
        """Adds what `uv sync` would install: the project's dependencies and its default groups."""
        folder, packages = posixpath.dirname(path), self._project.toml(path).get("package", [])
        by_name: dict[str, list[dict[str, Any]]] = {}
        members = {}
        for package in packages:
            by_name.setdefault(package["name"], []).append(package)
            if place := package["source"].get("editable") or package["source"].get("virtual"):
                members[posixpath.normpath(posixpath.join("/", folder, place, ".")) + "/"] = package
        around = [
            place for place in members if f"/{subfolder}/".startswith(place.rstrip("/") + "/")
        ]
        edges = []
        for place in [max(around, key=len)] if around else members:
            settings = self._project.toml(f"{place}pyproject.toml").get("tool", {}).get("uv", {})
            groups = members[place].get("dev-dependencies", {})
            chosen = settings.get("default-groups", ["dev"])
            edges.append({"name": members[place]["name"]})
            edges += (
                e for name in groups if chosen == "all" or name in chosen for e in groups[name]
            )
        while edges:
            edge = edges.pop()
            if not self._holds(edge.get("marker")):
                continue
            # An edge states a version and a source only if the lock has several for the name.
            package = next(
                one
                for one in by_name[edge["name"]]
                if all(one.get(key) == edge[key] for key in ("version", "source") if key in edge)
            )
            for extra in ("", *edge.get("extra", ())):
                if (id(package), extra) in self._seen:
                    continue
                self._seen.add((id(package), extra))
                if extra:
                    edges += package.get("optional-dependencies", {}).get(extra, ())
                else:
                    edges += package.get("dependencies", ())
                    self._uv_package(package, folder)

    def _uv_package(self, package: dict[str, Any], folder: str) -> None:
        source = package["source"]
        places = [source[k] for k in ("editable", "virtual", "directory", "path") if k in source]
        if places:
            self._local(folder, places[0])
            return
        hashes = [wheel["hash"] for wheel in package.get("wheels", ()) if "hash" in wheel]
        url = source.get("url") or source.get("git", "")
        self._locked(package, hashes, url, source.get("registry", ""))

    def _locked(self, package: dict[str, Any], hashes: list[str], url: str, index: str) -> None:
        """Adds one package of a lock. Its values reach pip, so each is checked."""
        version = f"=={package['version']}" if "version" in package else ""
        [one] = applicable([f"{package['name']}{version}"], self._environment)
        if bad := [text for text in hashes if not re.fullmatch(r"\w+:[0-9a-f]+", text)]:
            raise ValueError(f"{bad[0]!r} is not a hash")
        one = one._replace(hashes=tuple(hashes))
        self._found.wanted.append(_at_address(one, url) if url else one)
        is_address = re.fullmatch(r"https?://[^\s$\"'\\]+", index)
        if is_address and index not in self._found.indexes_of_lock:
            self._found.indexes_of_lock.append(index)
