"""The runner's listing of files."""

import shutil
import subprocess
from pathlib import Path

import pytest

from twinbench.guest import script


@pytest.mark.needs("namespaces")
def test_a_listing_has_every_file_even_if_the_names_fill_several_command_lines():
    Path("a").touch()
    # A small stack lowers the limit of a command line to 128 KiB, which these names exceed.
    names = [Path(f"{number:0150}") for number in range(1500)]
    for name in names:
        name.hardlink_to("a")
    text = f"ulimit -s 512; BB={shutil.which('busybox')}\n{script.source('runner.sh')}\nlisting ."
    done = subprocess.run(["sh"], input=text, capture_output=True, text=True, check=True)
    assert {line.split()[0] for line in done.stdout.splitlines()} >= {f"./{n}" for n in names}
