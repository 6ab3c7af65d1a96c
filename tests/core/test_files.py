import os
from pathlib import Path

import pytest

from tests.kit import write
from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.model import jsonfile


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = write("a", "old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (os.listdir(), path.read_text()) == (["a"], "old")


def test_what_a_killed_writer_left_goes_but_a_live_writers_file_stays():
    dead, live, other = (
        write(name, "x")
        for name in (f".a.{'0' * 12}.partial", f".a.{'1' * 12}.partial", ".a.mine.partial")
    )
    for path in (dead, other):
        os.utime(path, (1e9, 1e9))
    files.write_atomically(Path("a"), b"new")
    assert [path.exists() for path in (dead, live, other)] == [False, True, True]


def test_a_json_file_too_large_to_read_again_is_not_written(tmp_path):
    path = tmp_path / "a.json"
    jsonfile.save(path, ["small"], limit=100)
    with pytest.raises(TwinbenchError, match="could not be read again"):
        jsonfile.save(path, ["large" * 20], limit=100)
    assert b"small" in path.read_bytes()
