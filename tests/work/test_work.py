"""Packing a folder of work."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.kit import write
from twinbench.core import limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.work import copies
from twinbench.work.copies import WorkPacker


@pytest.fixture
def notes(workspace, monkeypatch):
    said = []
    monkeypatch.setattr(workspace.reporter, "note", said.append)
    return said


def pack(workspace, folder="p"):
    return WorkPacker(workspace).pack(Path(folder))


def unpacked(workspace):
    """Each member of the archive of ./p, with its content."""
    with tarfile.open(workspace.store.path(pack(workspace).sha256), encoding="utf-8") as archive:
        return {
            member.name[2:]: (member, archive.extractfile(member).read() if member.isreg() else b"")
            for member in archive
        }


def test_the_same_files_are_the_same_work_whatever_their_times_and_place(workspace):
    write("p/a.c", "a")
    write("p/src/b.c", "b")
    first = pack(workspace)
    shutil.copytree("p", "clone")
    os.utime("clone/a.c", (2_000_000_000, 2_000_000_000))
    write("clone/.git/HEAD", "ref")
    Path("clone/empty").mkdir()
    clone = pack(workspace, "clone")
    assert (clone.content, clone.files, clone.name) == (first.content, 2, "clone")
    assert clone.sha256 != first.sha256


def test_a_change_of_name_or_content_is_other_work(workspace):
    write("p/a", "bc")
    seen = [pack(workspace).content]
    write("p/a", "bd")
    seen.append(pack(workspace).content)
    Path("p/a").rename("p/b")
    seen.append(pack(workspace).content)
    write("p/c", "")
    seen.append(pack(workspace).content)
    assert len(set(seen)) == 4


def test_times_keep_their_order_within_a_second_and_are_never_in_the_future(workspace):
    second = 1_700_000_000 * 10**9
    times = {"a.o": second + 1000, "a.c": second + 2000, "b.c": second + 2000, "z": 2 * second}
    for name, time in (times | {"old": 10**9}).items():
        os.utime(write(f"p/{name}", name), ns=(time, time))
    found = {name: member.mtime - tar.MTIME for name, (member, _) in unpacked(workspace).items()}
    assert found == {"old": 1, "a.o": 2, "a.c": 3, "b.c": 3, "z": 4}


def test_a_checkout_from_windows_runs_and_is_the_same_work(workspace, notes):
    unix = {"configure": b"#!/bin/sh\necho\n", "lib.sh": b"a=1\n", "tool": b"\x7fELF\r\n"}
    for name, content in (unix | {"data.txt": b"x\r\n"}).items():
        write(f"unix/{name}", content).chmod(0o755 if name in ("configure", "tool") else 0o644)
        write(f"p/{name}", content if b"\r" in content else content.replace(b"\n", b"\r\n"))
    found = {name: (member.mode, data) for name, (member, data) in unpacked(workspace).items()}
    assert found == {
        "configure": (0o755, unix["configure"]),
        "lib.sh": (0o644, unix["lib.sh"]),
        "tool": (0o755, unix["tool"]),
        "data.txt": (0o644, b"x\r\n"),
    }
    assert notes == ["In the copy of p, CR LF becomes LF in these scripts: configure, lib.sh"]
    assert pack(workspace).content == pack(workspace, "unix").content


@pytest.mark.needs("linux")
def test_links_stay_links_and_are_never_followed(workspace, notes, tmp_path):
    write("p/src/a.c", "a")
    write(tmp_path / "private/key", "secret")
    Path("p/near").symlink_to("src/a.c")
    Path("p/src/whole").symlink_to(Path("p/near").absolute())
    Path("p/far").symlink_to(tmp_path / "private")
    Path("p/src/up").symlink_to("../../other")
    links = {name: m.linkname for name, (m, _) in unpacked(workspace).items() if m.issym()}
    assert links == {
        "near": "src/a.c",
        "src/whole": "../near",
        "far": str(tmp_path / "private"),
        "src/up": "../../other",
    }
    assert notes == ["These links point outside p, and their targets are not copied: far, src/up"]
    assert b"secret" not in workspace.store.path(pack(workspace).sha256).read_bytes()


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("WORK_ENTRIES", 1, "limit of 1 files"), ("WORK_BYTES", 5, "largest file is big (5 bytes)")],
)
def test_a_folder_over_a_limit_is_refused(workspace, monkeypatch, limit, value, cause):
    write("p/small", "1")
    write("p/big", "12345")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TwinbenchError) as refusal:
        pack(workspace)
    assert cause in refusal.value.message
    assert ".twinbenchignore" in refusal.value.hint


@pytest.mark.parametrize("content", ["", "1", "12345"])
def test_a_file_that_changes_size_in_mid_copy_stores_nothing(workspace, monkeypatch, content):
    write("p/log", "123")
    mode = copies._mode

    def edited_after_the_first_read(*arguments):
        write("p/log", content)
        return mode(*arguments)

    monkeypatch.setattr(copies, "_mode", edited_after_the_first_read)
    with pytest.raises(TwinbenchError, match="changed while it was being copied"):
        pack(workspace)
    assert not list(workspace.home.store.glob("*"))


def test_the_record_of_a_copy_with_many_ignored_files_can_be_read_again(workspace):
    workspace.home.claim()
    ignored = [f"node_modules/{'x' * 100}/{number}" for number in range(150_000)]
    copies.record_ignored("a" * 64, ignored, workspace.home)
    assert copies.load_origin("a" * 64, workspace.home).ignored == ignored
