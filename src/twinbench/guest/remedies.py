"""What to tell the user when a step lacks a program or a file, or the machine makes it fail."""

import re
import shutil
from collections.abc import Sequence

from twinbench.core import limits
from twinbench.core.home import Home

NO_SPACE = re.compile(r"(?i)no space left on device|disk quota exceeded|disk is full")
# The messages with which shells, make, env and gcc report a missing program.
_NOT_FOUND = re.compile(
    r"(?m)^(?:\S+: (?:(?:line )?\d+: |eval: |exec: )*(\S+): (?:command )?not found"
    r"|(?:make|make\[\d+\]|\S*env): (?:can't execute )?'?([^\s:']+)'?: No such file or directory"
    r"|.*cannot execute '(cc1plus)'.*)$"
)
# The messages with which glibc and musl report a missing shared library.
_NO_LIBRARY = re.compile(
    r"(?<!\S)(lib[\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+):"
)
# The messages with which programs, shells, make, Go and Cargo report a missing file.
_NO_FILE = re.compile(
    r"(?im)^.*(?:no such file|\./\S+: not found|no makefile found|no rule to make target"
    r"|go\.mod file not found|cannot find (?:main )?module|could not find `Cargo\.toml`).*"
)

# With less free space than this, the host's disk counts as full. It is above zero because a large
# write can fail while some space is left. A much higher value would blame the disk for faults of
# the work. Chosen by judgement.
_NEARLY_FULL = 16 * limits.MIB
_HOW_TO_ADD = (
    "to `packages` in your manifest, and lock it again. If you have no manifest, `twinbench init` "
    "writes one."
)
_IF_LOCK_IS_OLDER = (
    "If you use a built-in environment, its lock may be older than that package. Then run "
    "`twinbench lock --update`. The new image needs a new baseline."
)
# The packages that the built-in environments have gained since their first release.
_GAINED = {"make"}
_IF_NO_SUCH_PACKAGE = (
    "If no package has that name, check the spelling, or look up which one holds the program."
)
# By package: the programs in it whose names differ from the package's.
_PACKAGES = {
    "gcc": "cc",
    "g++": "c++ cc1plus",
    "binutils": "ar as ld nm objcopy objdump ranlib strip",
    "diffutils": "cmp diff",
    "findutils": "find xargs",
    "gawk": "awk",
    "nodejs": "node",
    "pkgconf": "pkg-config",
    "python3": "python",
    "autoconf": "autoreconf",
    "automake": "aclocal",
    "bison": "yacc",
    "golang-go (on Alpine, set the manifest's `go`)": "go gofmt",
    "linux-perf (on Alpine, perf)": "perf",
    "ninja-build (on Alpine, samurai)": "ninja",
    "rustc (on Alpine, rust)": "rustc",
    "default-jdk-headless (on Alpine, openjdk21)": "java javac",
    "sqlite3 (on Alpine, sqlite)": "sqlite3",
    "xz-utils (on Alpine, xz)": "xz",
    "netcat-openbsd": "nc",
    "procps": "ps pgrep pkill",
}
FREE_SPACE = "Free some disk space, or run `twinbench clean`."
# What the runner, the C library and the usual build tools print for each fault, and its remedy.
_FAULTS = [
    (NO_SPACE, FREE_SPACE),
    (
        re.compile(
            r"(?im)\bwas killed|\bkilled( signal terminated|\s*$|\s*\(program)|\bSIGKILL\b"
            r"|out of memory|cannot allocate memory|memory exhausted|\bError 137\b"
        ),
        "The guest probably ran out of memory. Close other programs, or run fewer jobs at once.",
    ),
    (
        re.compile(r"(?i)input/output error|\bI/O error"),
        "The guest could not read or write its disk. Check the host's disk.",
    ),
    (
        re.compile(r"\Athe guest "),
        "The guest stopped answering. `twinbench doctor --boot` checks this machine.",
    ),
]
# Compilers quote source lines, as in `12 | die("out of memory")`. Those must not match _FAULTS.
_QUOTED_SOURCE = re.compile(r"(?m)^ *[0-9]* \| .*")


def remedy_for_missing(programs: Sequence[str]) -> str:
    """Returns advice on which packages to add to the image, to get these programs."""
    by_program = {name: package for package, names in _PACKAGES.items() for name in names.split()}
    names = (program.rpartition("/")[2] for program in programs)
    packages = dict.fromkeys("gcc" if n.startswith("tb-") else by_program.get(n, n) for n in names)
    remedy = f"Add the package {' and '.join(packages)} {_HOW_TO_ADD}"
    if _GAINED & packages.keys():
        return f"{remedy} {_IF_LOCK_IS_OLDER}"
    is_assumed = any(package not in _PACKAGES for package in packages)
    return f"{remedy} {_IF_NO_SUCH_PACKAGE}" if is_assumed else remedy


def remedy_for_missing_in(errors: str) -> str:
    """Returns advice for a missing header or program that these errors report, or "" for none."""
    if header := re.search(r"fatal error: (\S+\.h): No such file", errors):
        return (
            f"The image has no {header[1]}. If it is a library's, add the -dev package "
            f"{_HOW_TO_ADD}"
        )
    if library := _NO_LIBRARY.search(errors):
        name = library[1] or library[2]
        if name.startswith("libstdc++"):  # wheels with C++ code expect every Linux to have it
            return f"The image has no {name}. Add libstdc++6 (on Alpine, libstdc++) {_HOW_TO_ADD}"
        return f"{name} is missing. Unless your build makes it, add its package {_HOW_TO_ADD}"
    if not (match := _NOT_FOUND.search(errors)):
        return ""
    program = match[match.lastindex or 0]
    if "/" in program and not program.startswith("/"):
        return (
            f"The guest's copy of your files has no {program} that it can run. To build it in the "
            "guest, use --build, or a suite's `build`."
        )
    remedy = remedy_for_missing([program])
    return f"The guest has only the image's programs, and no `{program}`.\n{remedy}"


def remedy_for_failed_command(cause: str, errors: str, *, has_work: bool) -> str:
    """Returns the likely remedy for a command's bad exit status, or "" if there is none.

    `errors` is its standard error, and `has_work` says whether it ran in a copy of some folder.
    """
    if not has_work and _NO_FILE.search(errors) and not _names_missing_program(errors):
        return (
            "It seems to lack a file, and it runs in an empty folder. To run it in a copy of the "
            "current one, add `--work .` (in a suite, `work: .`)."
        )
    if cause == "it exited with status 1" and not errors.strip():
        return (
            "It exited with status 1 and no message, as grep does when it finds nothing. If that "
            "is expected, add --ignore-failure (in a suite, `ignore_failure: true`)."
        )
    return ""


def _names_missing_program(errors: str) -> bool:
    """Returns whether the errors report a program that the image lacks, and not a file of work."""
    match = _NOT_FOUND.search(errors)
    return bool(match and not match[match.lastindex or 0].startswith("."))


def remedy_for_machine_fault(failure: str, output: str, home: Home) -> str:
    """Returns what to do if the machine made a step fail, and otherwise an empty string.

    This keeps a commit from being blamed for a full disk or a lack of memory. `failure` is the
    step's cause of failure, and `output` is the end of what it printed.
    """
    if is_home_full(home):
        return FREE_SPACE
    text = _QUOTED_SOURCE.sub("", f"{failure}\n{output}")
    return next((advice for pattern, advice in _FAULTS if pattern.search(text)), "")


def is_home_full(home: Home) -> bool:
    """Returns whether the host's disk that holds TWINBENCH_HOME is nearly full.

    A guest's disk is a file there, and the guest can fail in any way when that file cannot grow.
    """
    return shutil.disk_usage(home.root).free < _NEARLY_FULL
