"""The packages that a Python project requires, installed for the image's Python.

They go into a folder of the user's own packages, which PYTHONUSERBASE names. Unlike PYTHONPATH,
that still works when a command sets PYTHONPATH itself, and Python reads the `.pth` files in it.
"""

import functools
import operator
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from twinbench.core import limits
from twinbench.guest.script import DEPENDENCIES, WORK
from twinbench.image.tree import Entries, Spool, from_bytes
from twinbench.model.work import Dependency
from twinbench.store.workspace import Workspace
from twinbench.work.dependencies import wheels
from twinbench.work.dependencies.project import (
    DependencyError,
    Fetched,
    Image,
    TarFiles,
    folders_up,
    reading,
)
from twinbench.work.dependencies.requirements import (
    FILES,
    OTHER_FILES,
    Requirements,
    RequirementsReader,
    Wanted,
    applicable,
)
from twinbench.work.dependencies.wheels import Interpreter, NoWheelError, Wheel, WheelDownloader

# How often the search for versions may download before it gives up. Each time takes a second or
# more, and real projects need one for each level of their dependencies. Chosen by judgement.
_MOST_STEPS = 40


class PythonPackages:
    """Fetches wheels through the user's pip or uv."""

    def __init__(self, image: Image, workspace: Workspace, known: Iterable[Dependency]) -> None:
        """`known` has the packages of an earlier run, whose versions are preferred."""
        self._image, self._workspace = image, workspace
        self._recorded: dict[str, list[str]] = defaultdict(list)
        for package in (one for one in known if one.language == "python"):
            self._recorded[package.name].append(package.version)
        self._resolved: dict[str, list[Wheel]] = defaultdict(list)  # what no file had pinned

    def fetch(self, project: TarFiles, subfolder: str) -> Fetched | None:
        path = _first_file(project, subfolder, FILES)
        others = _first_file(project, subfolder, OTHER_FILES)
        if not (path or others) or not (python := self._python):
            return None
        requirements = _read(project, path, subfolder, python) if path else Requirements()
        if others and not requirements.notes and not requirements.is_lock:
            is_unread = others.endswith(".lock") or not (path and _states_all(project, path))
            note = (
                f"twinbench cannot read {others}, so the dependencies in it are not fetched. "
                "To get them, list them in a requirements.txt."
            )
            requirements.notes += [note] if is_unread else []
        for note in sorted(requirements.notes):
            self._workspace.note_once(note)
        own = {
            posixpath.basename(name): project.read(name, limits.WORK_BYTES)
            for name in requirements.wheels
        }
        downloader = WheelDownloader(python, requirements, own, self._workspace)
        chosen = self._resolve(requirements, downloader, python)
        sources = _import_folders(project, requirements.folders, subfolder)
        if not (chosen or sources):
            return None
        base = f"{DEPENDENCIES}/python"
        return Fetched(
            [Dependency("python", w.name, w.version, f"sha256:{w.sha256}") for w in chosen],
            lambda spool: self._entries(chosen, sources, python, spool),
            (python, sources),
            {"PYTHONUSERBASE": base, "PATH": f"{base}/bin:$GUEST_PATH"},
        )

    @functools.cached_property
    def _python(self) -> Interpreter | None:
        """The image's `python3`, or None if it has none."""
        files, program = self._image.files, self._image.program("python3")
        real = files.real_path(program) if program else ""
        if not (short := re.search(r"/python(3\.\d+)$", real)):
            return None
        prefix = posixpath.dirname(posixpath.dirname(real))
        header = files.read(f"{prefix}/include/python{short[1]}/patchlevel.h").decode("latin-1")
        stated = " ".join([header, *self._image.package_versions(r"python3[\d.]*")])
        full = re.search(rf"\b{re.escape(short[1])}\.\d+", stated)
        glibc = 0
        if b"/ld-musl-" not in files.read(real, limits.GIB)[: 4 * limits.KIB]:
            libraries = files.matching(r"(usr/)?lib(64)?/([\w-]+-gnu/)?libc\.so\.6")
            content = b"".join(files.read(name, limits.GIB) for name in libraries)
            glibc = max(
                map(int, re.findall(rb"(?:GLIBC_|release version )2\.(\d+)", content)), default=0
            )
        version = full[0] if full else f"{short[1]}.0"
        return Interpreter(f"/{program}", version, self._image.lock.arch, glibc)

    @functools.cached_property
    def _installed(self) -> dict[str, str]:
        """The version of each package that the image's Python has already, by name."""
        assert self._python
        prefix = posixpath.dirname(
            posixpath.dirname(self._image.files.real_path(self._python.path))
        )
        pattern = (
            rf"{re.escape(prefix)}/lib/python3[\d.]*/(?:site|dist)-packages/"
            r"([\w.]+)-(\d[\w.+!]*?)(?:-py[\d.]+)?\.(?:dist|egg)-info"
        )
        matches = (re.fullmatch(pattern, path) for path in self._image.files.matching(pattern))
        return {canonicalize_name(match[1]): match[2] for match in matches if match}

    def _resolve(
        self, requirements: Requirements, downloader: WheelDownloader, python: Interpreter
    ) -> list[Wheel]:
        """Returns a wheel for everything that is required, directly or by another wheel.

        Each step gets what is missing or no longer fits. If no version satisfies all who need a
        package, one of them that is not pinned goes back to an older version.
        """
        chosen: dict[str, Wheel] = {}
        limits_found: list[Wanted] = []
        conflict: NoWheelError | None = None
        for _ in range(_MOST_STEPS):
            needed, parents = _needed(requirements, limits_found, chosen, python)
            needed = {name: one for name, one in needed.items() if not self._is_installed(one)}
            open_ones = [one for name, one in needed.items() if not _fits(chosen.get(name), one)]
            if not open_ones:
                for name in (name for name, one in needed.items() if not one.is_pinned):
                    self._resolved[name].append(chosen[name])
                return [chosen[name] for name in sorted(needed)]
            try:
                chosen |= self._choose(open_ones, downloader)
            except NoWheelError as error:
                conflict = conflict or error
                # Only a conflict is worth an older version. A package with no wheel at all is not.
                blamed = [name for name in error.names if name in chosen or len(parents[name]) > 1]
                movable = [p for n in blamed for p in parents[n] if p and not needed[p].is_pinned]
                if not movable:
                    raise conflict from None
                older = SpecifierSet(f"<{chosen[movable[-1]].version.partition('+')[0]}")
                limits_found.append(Wanted(movable[-1], older))
        raise DependencyError(
            f"{_MOST_STEPS} tries found no versions of its Python packages that work together"
            + (f". The first conflict was that {conflict.message}" if conflict else ""),
            "Pin the versions: write a lock file with `uv lock` or `pip lock`.",
        )

    def _is_installed(self, one: Wanted) -> bool:
        """Whether the image satisfies the requirement. Extras may need more, so they never do."""
        version = self._installed.get(one.name)
        return bool(version and not (one.extras or one.url) and _allows(one, version))

    def _choose(self, wanted: Sequence[Wanted], downloader: WheelDownloader) -> dict[str, Wheel]:
        """Returns a wheel for each. What is not pinned gets an earlier side's, if that fits."""
        found, asked = {}, []
        for one in wanted:
            if one.is_pinned:
                asked.append(one)
            elif same := [wheel for wheel in self._resolved[one.name] if _fits(wheel, one)]:
                found[one.name] = same[0]
            elif versions := [v for v in self._recorded[one.name] if _allows(one, v)]:
                asked.append(one._replace(specifier=SpecifierSet(f"=={versions[0]}")))
            else:
                asked.append(one)
        return found | downloader.get(asked)

    def _entries(
        self, chosen: Sequence[Wheel], sources: Sequence[str], python: Interpreter, spool: Spool
    ) -> Entries:
        lines = "".join(f"{posixpath.join(WORK, folder)}\n" for folder in sources)
        entries = {f"{wheels.site_folder(python)}/twinbench.pth": from_bytes(lines.encode())}
        for wheel in chosen:
            path = self._workspace.store.path(wheel.sha256)
            entries |= wheels.unpack(path, wheel.name, python, spool)
        return {f"python/{name}": node for name, node in entries.items()}


def _first_file(project: TarFiles, subfolder: str, names: Sequence[str]) -> str | None:
    """Returns the first of these files in `subfolder`, or else in the nearest folder above it."""
    paths = [posixpath.join(folder, name) for folder in folders_up(subfolder) for name in names]
    found = list(filter(project.has_file, paths))
    # The members of a uv workspace have their own pyproject.toml, and share the lock above them.
    if found and found[0].endswith("pyproject.toml"):
        return next((path for path in found if path.endswith("uv.lock")), found[0])
    return found[0] if found else None


def _states_all(project: TarFiles, path: str) -> bool:
    """Whether the file lists dependencies. A pyproject.toml may hold only settings of tools."""
    return not path.endswith("pyproject.toml") or "project" in project.toml(path)


def _read(project: TarFiles, path: str, subfolder: str, python: Interpreter) -> Requirements:
    with reading(path):
        return RequirementsReader(project, python.environment()).read(path, subfolder)


def _needed(
    requirements: Requirements,
    more_constraints: Sequence[Wanted],
    chosen: Mapping[str, Wheel],
    python: Interpreter,
) -> tuple[dict[str, Wanted], dict[str, list[str]]]:
    """Returns all that the project and the chosen wheels require, joined for each name.

    The second result names the packages that limit each one's version. The project's is empty.
    """
    asked: dict[str, list[Wanted]] = defaultdict(list)
    parents: dict[str, list[str]] = defaultdict(list)
    constraints = [*requirements.constraints, *more_constraints]
    waiting, followed = [("", one) for one in requirements.wanted], set()
    for parent, one in waiting:
        if one.name not in asked:
            asked[one.name] = [other for other in constraints if other.name == one.name]
            parents[one.name] = [""] * len(asked[one.name])
        asked[one.name].append(one)
        parents[one.name] += [parent] if one.specifier else []
        wheel, key = chosen.get(one.name), (one.name, one.extras)
        fits = wheel and all(_fits(wheel, other) for other in asked[one.name])
        if wheel and fits and key not in followed and not requirements.is_lock:
            followed.add(key)
            inner = applicable(wheel.requires, python.environment(), one.extras)
            waiting += ((one.name, other) for other in inner)
    return {name: _joined(all_asked) for name, all_asked in asked.items()}, parents


def _joined(asked: Sequence[Wanted]) -> Wanted:
    """Returns one requirement that holds all of these, which name the same package."""
    return Wanted(
        asked[0].name,
        functools.reduce(operator.and_, (one.specifier for one in asked)),
        frozenset().union(*(one.extras for one in asked)),
        next((one.hashes for one in asked if one.hashes), ()),
        next((one.url for one in asked if one.url), ""),
    )


def _allows(one: Wanted, version: str) -> bool:
    return one.specifier.contains(version, prereleases=True)


def _fits(wheel: Wheel | None, one: Wanted) -> bool:
    return bool(wheel and _allows(one, wheel.version))


def _import_folders(project: TarFiles, folders: Iterable[str], subfolder: str) -> list[str]:
    """Returns the folders from which the project's own packages are imported, without a build."""
    inner = {folder: posixpath.join(folder, "src") for folder in folders}
    found = {src if project.has_folder(src) else folder for folder, src in inner.items()}
    return sorted(folder for folder in found - {subfolder} if folder.isprintable())
