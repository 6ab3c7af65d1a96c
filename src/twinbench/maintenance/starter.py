"""The `init` command: writes a small manifest, suite and sides file for the user to edit."""

import contextlib
import os
import platform
import re
from pathlib import Path

from twinbench.core import assets, command_line, files
from twinbench.core.errors import TwinbenchError
from twinbench.store import mirrors

DEFAULT_NAME = "mine"
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)

_MANIFEST = """\
# The environment: what is the same on every side. Paths start from this file's folder.
# After an edit to any key but `vm` and `suite`, run: twinbench lock --env {name}
base: {base}
packages: [{packages}] # twinbench compiles its precise timer with these; add your own
# files: [data] # the folder `data` becomes /work/data
# vm: {{processors: 2, memory: 4GB}}
suite: suites/{name}.yaml
"""
_SUITE = """\
# The suite: what is measured. Each script runs in the guest, with /bin/sh.
# extends: standard # the built-in benchmarks too; they need perf and Go among the packages
benchmarks:
  sort:
    prepare: busybox seq ${{COUNT:-200000}} > numbers # once a round, and not timed
    run: busybox sort -r numbers > /dev/null # this is timed
    samples: 3 # in each round
  # A benchmark can also print its own number:
  # rate: {{run: my-program, unit: ops/s}}
"""
_SIDES = """\
# The sides: what differs. The first one is the baseline.
# Besides `env`, a side can set `vm`, `kernel`, `kernel_args`, `sysctl` and `work`.
sides:
  short:
    env: {{COUNT: 200000}} # a variable for the suite's scripts
  long:
    env: {{COUNT: 400000}}
  # one-cpu:
  #   vm: {{processors: 1}}
"""


def texts(name: str) -> dict[Path, str]:
    """Returns the text of each of the three files, by its path. Raises if `name` is in use.

    The paths are where --env, --suite and --sides look for a name.
    """
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name) or _WINDOWS_DEVICE.fullmatch(name):
        hint = "Use letters, digits, '.', '_' and '-', such as my-test."
        raise TwinbenchError(f"{name!r} is not a usable name", hint)
    if assets.is_path(name):
        hint = command_line.suggestion("Leave out its ending", "init", Path(name).stem)
        raise TwinbenchError(f"'{name}' is a file's name", hint)
    base, packages = _system()
    found = {
        Path("envs", folder, f"{name}.yaml"): text.format(name=name, base=base, packages=packages)
        for folder, text in (("", _MANIFEST), ("suites", _SUITE), ("sides", _SIDES))
    }
    hint = "Nothing was written. Choose another name, as in `twinbench init other`."
    for path in found:
        for taken in (path, path.with_suffix(".yml"), path.with_suffix(".lock.json")):
            if os.path.lexists(taken):
                raise TwinbenchError(f"{taken} exists already", hint)
        if (assets.ROOT / path).exists():
            raise TwinbenchError(f"{path} would hide the built-in '{name}'", hint)
    return found


def write(found: dict[Path, str]) -> None:
    """Writes all the files, or none of them if one fails."""
    written = []
    try:
        for path, text in found.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(text.encode())
    except BaseException:
        for path in written:
            files.remove(path)
        raise


def _system() -> tuple[str, str]:
    """Returns the new manifest's `base` and `packages`.

    That is Debian if the host runs Debian or has a Debian mirror set, and has no Alpine mirror set.
    Otherwise it is Alpine, which is the smaller download.
    """
    has_mirror = {name: bool(os.environ.get(key)) for name, key in mirrors.VARIABLES.items()}
    with contextlib.suppress(OSError):
        has_mirror["debian"] |= platform.freedesktop_os_release()["ID"] == "debian"
    if has_mirror["debian"] and not has_mirror["alpine"]:
        return "{debian: bookworm}", "gcc, libc6-dev"
    return "{alpine: 3.23.0}", "gcc, musl-dev"
