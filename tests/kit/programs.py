"""The guest's C programs, compiled on the host, for an image too small to hold a compiler."""

import functools
import subprocess
import tempfile
from pathlib import Path

from tests.kit import ROOT
from tests.kit.archives import program

SOURCES = ROOT / "src/twinbench/guest/programs"
# It hands out programs that the host has compiled, and marks each boot in which it has run.
GCC = '#!/bin/sh\nname=${4##*/}\necho >> /compiled\nexec /bin/busybox cp "/built/${name%.c}" "$3"\n'


@functools.cache
def compiled(name):
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-O2", "-Wall", "-Werror", "-o", name, SOURCES / f"{name}.c"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, name).read_bytes()


def stand_in_compiler():
    """Files for the image's base."""
    built = {f"built/{path.stem}": program(compiled(path.stem)) for path in SOURCES.glob("*.c")}
    return built | {"usr/bin/gcc": program(GCC)}
