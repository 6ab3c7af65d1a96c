"""What to tell a user whose script needs a program that the image lacks."""

import re
from collections.abc import Sequence

_HOW = (
    "to a manifest's `packages`, and run `lock`; `init` writes a manifest. For a built-in "
    "environment that has gained it since you locked, run `lock --update`; the new image needs a "
    "new baseline."
)
_IF_NO_SUCH_PACKAGE = (
    "If no package has that name, check the spelling, or look up which one holds the program."
)
# As shells, make, env and gcc say it.
_NOT_FOUND = re.compile(
    r"(?m)^(?:\S+: (?:(?:line )?\d+: |eval: |exec: )*(\S+): (?:command )?not found"
    r"|(?:make|make\[\d+\]|\S*env): (?:can't execute )?'?([^\s:']+)'?: No such file or directory"
    r"|.*cannot execute '(cc1plus)'.*)$"
)
# Programs whose package has another name.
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


def remedy(programs: Sequence[str]) -> str:
    by_program = {name: package for package, names in _PACKAGES.items() for name in names.split()}
    names = (program.rpartition("/")[2] for program in programs)
    packages = dict.fromkeys("gcc" if n.startswith("tb-") else by_program.get(n, n) for n in names)
    said = f"Add the package {' and '.join(packages)} {_HOW}"
    is_assumed = any(package not in _PACKAGES for package in packages)
    return f"{said} {_IF_NO_SUCH_PACKAGE}" if is_assumed else said


def remedy_in(errors: str) -> str:
    """For the first program or header that a script did not find. Empty if there is none."""
    if header := re.search(r"fatal error: (\S+\.h): No such file", errors):
        return f"The image has no {header[1]}. If it is a library's, add the -dev package {_HOW}"
    if not (match := _NOT_FOUND.search(errors)):
        return ""
    program = match[match.lastindex or 0]
    if "/" in program and not program.startswith("/"):
        return (
            f"The copy of the work has no {program} that runs here. To make it there, use --build, "
            "or a suite's `build`."
        )
    return f"The guest has only the image's programs, and no `{program}`. {remedy([program])}"
