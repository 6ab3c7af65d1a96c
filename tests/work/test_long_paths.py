"""Folders with paths beyond the 260 characters that Windows takes without a prefix."""

import builtins
import errno
import io
import os
import tarfile
from pathlib import Path

import pytest

from tests.kit import git, write
from twinbench.core import files
from twinbench.work import folder
from twinbench.work.commits import Repository
from twinbench.work.copies import WorkPacker
from twinbench.work.file_content import Content

DEEP = "/".join(["d" * 60] * 5)
LONG = "x" * 250


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("C:/short/name", "C:/short/name"),
        (f"C:/a/../b/{LONG}", rf"\\?\C:\b\{LONG}"),
        (rf"\\server\share\{LONG}", rf"\\?\UNC\server\share\{LONG}"),
        (rf"\\?\C:\{LONG}", rf"\\?\C:\{LONG}"),
    ],
)
def test_a_long_windows_path_gets_its_prefix_once(path, expected):
    assert files.with_windows_prefix(path) == expected


def limit_paths(monkeypatch):
    """Makes Linux act like Windows: a long path is not found, unless `long_path` gave it."""
    if os.name == "nt":
        return
    prefix = "/././"
    monkeypatch.setattr(files, "long_path", lambda path: prefix + os.path.abspath(path))

    def limited(call):
        def checked(path, *arguments, **keywords):
            if len(str(path)) > 260 and not str(path).startswith(prefix):
                raise FileNotFoundError(errno.ENOENT, "The path is too long", path)
            return call(path, *arguments, **keywords)

        return checked

    calls = [(os, name) for name in ("stat", "lstat", "scandir", "readlink")]
    for module, name in (*calls, (builtins, "open"), (io, "open")):
        monkeypatch.setattr(module, name, limited(getattr(module, name)))


def write_deep(**contents):
    for name, text in contents.items():
        write(files.long_path(Path("project", DEEP, name)), text)


def deep_files(work, workspace):
    with tarfile.open(workspace.store.path(work.sha256)) as archive:
        own = (m for m in archive if m.isreg() and not m.name.startswith("./.git/"))
        return {Path(m.name).name: archive.extractfile(m).read() for m in own}


def test_a_folder_is_read_whole(workspace, monkeypatch):
    write_deep(kept="a", dropped="b", **{".twinbenchignore": "dropped"})
    limit_paths(monkeypatch)
    assert deep_files(WorkPacker(workspace).pack(Path("project")), workspace) == {"kept": b"a"}
    [entry] = folder.walk(Path("project")).entries
    assert Content(Path(entry.path)).text() == "a"
    assert workspace.store.add_file(Path(entry.path)) == Content(Path(entry.path)).summary.sha256


@pytest.mark.needs("git")
def test_a_working_tree_is_read_whole(workspace, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("project")
    repo.git("config", "core.longpaths", "true")
    write_deep(tracked="old", dropped="b")
    repo.commit({})
    write_deep(tracked="new", untracked="c", **{".twinbenchignore": "dropped"})
    limit_paths(monkeypatch)
    work = Repository(repo.path, workspace).pack_working_tree()
    assert deep_files(work, workspace) == {"tracked": b"new", "untracked": b"c"}
