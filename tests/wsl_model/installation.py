"""WSL's install folder: the forwarder that stands for wsl.exe, and the files under tools."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
COMPILER = "x86_64-w64-mingw32-gcc"

# The first WSL version known to bundle each kernel.
_KERNELS = {
    (0,): "6.6.87.2-1",
    (2, 7, 0): "6.6.114.1-1",
    (2, 7, 5): "6.18.26.1-1",
    (2, 7, 11): "6.18.33.2-1",
    (2, 9, 4): "6.18.35.2-1",
    (3, 0, 0): "6.18.40.1-1",
    (3, 0, 3): "6.18.54.1-1",
}


def _numbers(version):
    return tuple(map(int, version.split(".")))


def is_new(version):
    return _numbers(version) >= (2, 8, 5)


def takes_console_input(version):
    return _numbers(version) >= (2, 7, 1)


def has_virtiofs_for_folders(version):
    """Earlier versions use virtiofs for whole drives only, and 9p for a folder."""
    return _numbers(version) >= (2, 7, 1)


def proxy_network(version):
    """The name of the networking mode that runs in a process on the host."""
    return "consomme" if _numbers(version) >= (2, 9, 0) else "virtioproxy"


def bundled_kernel(version):
    return _KERNELS[max(first for first in _KERNELS if first <= _numbers(version))]


def has_cgroup_namespaces(version):
    return _numbers(version) >= (2, 9, 9)


def modules_name(version):
    """The newer disk has its modules in RELEASE/modules, where only newer versions look."""
    return "artifacts.vhd" if _numbers(version) >= (2, 9, 11) else "modules.vhd"


def write_tools(install_dir, version):
    tools = install_dir / "tools"
    shutil.rmtree(tools, ignore_errors=True)
    tools.mkdir(parents=True)
    release = bundled_kernel(version).partition("-")[0] + "-microsoft-standard-WSL2"
    for name in ("kernel", modules_name(version)):
        (tools / name).write_text(f"model {name} {release}\n")


def release_in(path, name):
    """Return the release that a copy of tools/`name` names, or None for any other file."""
    match = re.match(rf"model {name} (\S+)\n", path.read_text("latin-1"))
    return match and match[1]


@functools.cache
def _windows_forwarder():
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "wsl.exe")
        source = HERE / "forwarder.c"
        subprocess.run([COMPILER, "-Wall", "-s", "-o", program, source, "-lws2_32"], check=True)
        return program.read_bytes()


def write_forwarder(path, wine):
    if wine:
        path.write_bytes(_windows_forwarder())
    else:
        python = os.path.realpath(sys.executable)
        path.write_text(f"#!{python} -IS\n" + (HERE / "forwarder.py").read_text())
    path.chmod(0o755)
