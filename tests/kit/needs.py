"""Why a test cannot run here."""

import functools
import importlib.util
import os
import subprocess
import sys

from tests import wine
from tests.kit import ALPINE_DATA
from twinbench.core import process, user_ids
from twinbench.core.errors import TwinbenchError

_PROGRAMS = {
    "sshd": ["sshd", "ssh", "ssh-keygen", "ssh-agent"],
    "apt": ["apt-get", "gpg"],
    "qemu": ["qemu-system-x86_64", "mke2fs", "apt-get"],
    "msi": ["wixl", "msiextract"],
    "namespaces": ["unshare", "busybox"],
}
_VARIABLES = {"newest-python": "TWINBENCH_TEST_NEWEST_PYTHON", "gcc-15": "TWINBENCH_TEST_GCC_15"}
# Alpine's reference data is no part of the project, so not even CI can count on it.
OPTIONAL = {"shared"}


@functools.cache
def lacking(thing):
    if thing == "wine":
        return wine.available()
    if thing == "shared":
        return None if ALPINE_DATA.is_dir() else f"{ALPINE_DATA} is absent"
    if thing in _VARIABLES:
        variable = _VARIABLES[thing]
        return None if os.environ.get(variable) else f"{variable} is not set; .ci/run sets it"
    if thing in ("scipy", "statsmodels", "mypy", "pyperf"):
        return None if importlib.util.find_spec(thing) else f"{thing} is not installed"
    if sys.platform != "linux":
        return "this needs Linux"
    if thing == "linux":
        return None
    if thing == "many-ids":
        try:
            user_ids.multi_id_namespace_prefix()
        except TwinbenchError as missing:
            return missing.message
        return None
    if thing == "root":
        return None if os.getuid() == 0 else "this needs root"
    if thing == "two-cpus":
        return None if len(os.sched_getaffinity(0)) > 1 else "this needs two processors"
    for program in _PROGRAMS.get(thing, [thing]):
        if not process.find(program):
            return f"{program} is not installed"
    if thing == "namespaces" and subprocess.run(["unshare", "-Urmpfn", "true"]).returncode:
        return "user namespaces are forbidden"
    return None
