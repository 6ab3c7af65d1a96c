"""Reading commits and working trees with git."""

import os
import shutil
import tarfile
from pathlib import Path

import msgspec
import pytest

from tests.kit import git, write
from tests.kit.git import Repo
from twinbench.core import limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.model.work import Commit, Work
from twinbench.work import copies, git_folder
from twinbench.work.commits import Repository
from twinbench.work.copies import WorkPacker

pytestmark = pytest.mark.needs("git")


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    git.isolate(monkeypatch)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))


@pytest.fixture
def repo():
    return Repo("项目")


@pytest.fixture
def notes(workspace, monkeypatch):
    said = []
    monkeypatch.setattr(workspace.reporter, "note", said.append)
    return said


def pack(workspace, repo, ref="HEAD"):
    found = Repository(repo.path, workspace)
    return found.pack_working_tree() if ref == "." else found.pack(found.commit(ref))


def members(workspace, work):
    with tarfile.open(workspace.store.path(work.sha256), encoding="utf-8") as archive:
        own = (m for m in archive if not git_folder.is_inside(m.name))
        return {m.name[2:]: (m, archive.extractfile(m).read() if m.isreg() else b"") for m in own}


def files(workspace, repo, ref="HEAD"):
    found = members(workspace, pack(workspace, repo, ref))
    return {name: m.linkname or data for name, (m, data) in found.items() if not m.isdir()}


def refusal(call, *arguments):
    with pytest.raises(TwinbenchError) as raised:
        call(*arguments)
    assert raised.value.hint
    return f"{raised.value.message}\n{raised.value.hint}"


def test_the_repository_is_found_from_any_of_its_folders(workspace, repo):
    head = repo.commit({"src/a": "a"})
    repo.git("worktree", "add", "-q", "../linked")
    repo.git("clone", "-q", "--bare", ".", "../bare.git")
    tops = {
        "项目/src": "项目",
        "项目/.git": "项目",
        "linked/src": "linked",
        "bare.git/refs": "bare.git",
    }
    for folder, top in tops.items():
        found = Repository(Path(folder), workspace)
        assert found.top == Path(top).resolve()
        work = found.pack(found.commit("HEAD"))
        place = (folder, "src") if folder.endswith("src") else (top, "")
        assert (work.name, work.subfolder, work.files, work.commit) == (*place, 1, head[:7])
    assert "no working tree" in refusal(found.pack_working_tree)


def test_a_folder_that_git_cannot_use_is_refused(workspace, repo, monkeypatch):
    assert "not in a git repository" in refusal(Repository, Path(), workspace)
    assert "does not exist" in refusal(Repository, Path("absent"), workspace)
    assert "no commits yet" in refusal(Repository(repo.path, workspace).commit, "HEAD")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "safe.directory" in refusal(Repository, repo.path, workspace)
    monkeypatch.setenv("PATH", "")
    assert "git is not installed" in refusal(Repository, repo.path, workspace)


def test_refs_name_commits(workspace, repo):
    first = repo.commit({"a": "1"}, "修复\x1b[2J  it\n\nbody")
    repo.git("tag", "-a", "-m", "tag", "v1")
    repo.git("update-ref", "refs/tags/--all", first)
    repo.commit({"a": "2"}, "")
    repo.commit({"a": "3"}, "long " * 100)
    write(repo.path / "a", "4")
    repo.git("stash")
    repo.git("config", "i18n.logOutputEncoding", "GBK")
    found = Repository(repo.path, workspace)
    for ref in ("v1", "HEAD~2", "--all", first[:8], ":/修复"):
        assert found.commit(ref) == Commit(first, first[:7], "修复?[2J it")
    assert found.commit("main^").subject == ""
    assert len(found.commit("main").subject) == 200
    assert not workspace.home.root.exists()
    assert files(workspace, repo, "stash@{0}") == {"a": b"4"}


def test_a_ref_that_names_no_commit_gets_a_remedy(workspace, repo):
    repo.commit({"a": "1"})
    for ref in ("remotes/origin/topic", "heads/both", "tags/both"):
        repo.git("update-ref", f"refs/{ref}", "HEAD")
    expected = {
        "mian": "Did you mean 'main'?",
        "topic~1": "Write 'origin/topic~1'",
        "both": "heads/NAME",
        "HEAD~5": "has no commit 'HEAD~5'",
        "main@{9}": "only has 1 entries",
        "--output=x": "has no commit '--output=x'",
        "main..both": "bisect --all --git main..both",
        "HEAD:a": "not a commit",
        "HEAD^{tree}": "not a commit",
        "main\nmain": "not a ref",
        "": "not a ref",
    }
    found = Repository(repo.path, workspace)
    for ref, words in expected.items():
        assert words in refusal(found.commit, ref)


def test_a_range_follows_first_parents_and_reads_no_tree(workspace):
    repo = Repo("p", "--object-format=sha256")
    start = repo.commit({"a": "1"})
    repo.git("checkout", "-q", "-b", "topic")
    side = repo.commit({"b": "1"})
    repo.commit({"b": "2"})
    repo.git("checkout", "-q", "main")
    before = repo.commit({"a": "2"})
    repo.git("merge", "-q", "--no-edit", "topic")
    merge, last = repo.git("rev-parse", "HEAD"), repo.commit({"a": "3"})
    assert files(workspace, repo) == {"a": b"3", "b": b"2"}
    for tree in repo.git("log", "--format=%T").split():
        (repo.path / ".git/objects" / tree[:2] / tree[2:]).unlink()
    found = Repository(repo.path, workspace)
    assert [c.hash for c in found.first_parents(f"{start}..")] == [start, before, merge, last]
    assert [c.hash for c in found.first_parents(f"{side}..main")] == [side, merge, last]
    other = repo.git("commit-tree", "-m", "other", repo.git("mktree"))
    expected = {
        "main": "of the form A..B",
        "topic...main": "of the form A..B",
        "main..": "both ends",
        "main..main~1": "'main~1..main'",
        f"{before}..topic": f"'{start[:7]}..topic'",
        f"{other}..main": "no history in common",
    }
    for typed, words in expected.items():
        assert words in refusal(found.first_parents, typed)


def test_a_shallow_clone_serves_only_the_range_that_it_has(workspace, repo):
    hashes = [repo.commit({"a": str(number)}) for number in range(4)]
    repo.git("tag", "v1", hashes[0])
    shallow = repo.clone("shallow", "--depth=2")
    found = Repository(shallow.path, workspace)
    assert [c.hash for c in found.first_parents("HEAD~1..")] == hashes[2:]
    for typed in ("HEAD~3..", "v1.."):
        assert "--unshallow" in refusal(found.first_parents, typed)
    shallow.git("fetch", "-q", "--depth=1", "origin", "tag", "v1")
    assert "lacks the range" in refusal(found.first_parents, "v1..")


def test_a_commit_is_its_blobs_and_a_clean_working_tree_is_the_same_work(workspace, repo, notes):
    big = b"x" * (limits.MIB - 1) + b"\n" * 3  # in the checkout, a piece ends inside a CR LF
    given = {
        ".gitattributes": b"hidden export-ignore\nversion export-subst\n*.txt text eol=crlf\n",
        "hidden": b"",
        "version": b"$Format:%H$",
        "big.txt": big,
        "dos.sh": b"#!/bin/sh\r\n",
        "tool": b"binary",
        'odd/a:b*\\"\t\n.': b"1",
        "odd/\udcff": b"2",
        "odd.c": b"3",
        "数据/" + "long" * 40: b"4",
    }
    write(repo.path / "tool", "").chmod(0o755)
    (repo.path / "link").symlink_to("/etc/absent")
    repo.commit(given)
    clone = repo.clone("clone")
    assert (clone.path / "big.txt").read_bytes().endswith(b"\r\n")
    assert files(workspace, clone) == given | {"link": "/etc/absent"}
    head, tree = pack(workspace, clone), pack(workspace, clone, ".")
    assert (tree.content, tree.files, tree.commit) == (head.content, head.files, "")
    found = members(workspace, head)
    assert (found["tool"][0].mode, found["hidden"][0].mode) == (0o755, 0o644)
    assert {member.mtime for member, _ in found.values()} == {tar.MTIME + 1}
    assert "point outside" in notes[0] and notes[0].endswith(": link")


def test_a_checkout_as_on_windows_is_the_same_work_as_its_commit(workspace, repo):
    write(repo.path / "tool", "").chmod(0o755)
    (repo.path / "link").symlink_to("a.c")
    repo.commit({"tool": "t", "a.c": "a\nb\n", "dos.bat": "a\r\n", "data": "\0\r\n"})
    settings = "core.autocrlf=true", "core.symlinks=false"
    clone = repo.clone("clone", *(f"--config={setting}" for setting in settings))
    clone.git("config", "core.filemode", "false")
    (clone.path / "tool").chmod(0o644)
    (clone.path / "a.c").chmod(0o755)
    assert (clone.path / "a.c").read_bytes() == b"a\r\nb\r\n"
    assert pack(workspace, clone, ".").content == pack(workspace, repo).content
    assert pack(workspace, clone).sha256 == pack(workspace, repo).sha256
    assert WorkPacker(workspace).pack(repo.path).content == pack(workspace, repo).content


def test_the_working_tree_is_what_git_sees(workspace, repo, notes):
    repo.commit({"kept.o": "o"})
    repo.commit({".gitignore": "*.o\nbuild/\n", "a": "a\n", "gone": "", "dir/x": "", "was": ""})
    for name in ("gone", "was"):
        (repo.path / name).unlink()
    (repo.path / "dir").rename("outside")
    (repo.path / "dir").symlink_to("../outside")
    Repo(repo.path / "nested").commit({"n": "n"})
    edits = {"a": b"dos\r\n", "new.c": b"new", "was/file": b""}
    run = {"results/20240101-000000-abcd/boots/1.json": "{}"}
    for name, text in (edits | run | {"build/x": "", "b.o": "", "run.sh": "a\r\n"}).items():
        write(repo.path / name, text)
    assert files(workspace, repo, ".") == edits | {
        ".gitignore": b"*.o\nbuild/\n",
        "kept.o": b"o",
        "dir": "../outside",
        "nested/n": b"n",
        "run.sh": b"a\n",
    }
    assert any(note.endswith("git ignores them: b.o, build/") for note in notes)
    for ref in ("HEAD", "."):
        assert copies.privacy_reasons(pack(workspace, repo, ref).sha256, workspace)["kept.o"] == ""


def test_files_outside_a_sparse_checkout_come_from_the_index(workspace, repo):
    repo.commit({"a/1": "1", "b/2": "2", "c/3": "3", "d": "4"})
    repo.git("sparse-checkout", "set", "b")
    assert not (repo.path / "a").exists()
    assert pack(workspace, repo, ".").content == pack(workspace, repo).content


def test_submodules_are_at_the_recorded_commit_wherever_they_are_now(workspace, repo, notes):
    inner, library = Repo("inner"), Repo("library")
    inner.commit({"i": "i"})
    library.git("submodule", "add", "-q", "../inner", "inner")
    library.commit({"l": "old"})
    repo.git("submodule", "add", "-q", "--name", "the.name", "../library", "lib")
    repo.git("submodule", "update", "-q", "--init", "--recursive")
    first = repo.commit({"z": "z"})
    expected = files(workspace, repo)
    assert (expected["lib/l"], expected["lib/inner/i"], expected["z"]) == (b"old", b"i", b"z")
    assert files(workspace, repo, ".") == expected
    Repo(repo.path / "lib").commit({"l": "new"})
    assert files(workspace, repo) == expected
    assert files(workspace, repo, ".") == expected | {"lib/l": b"new"}
    shutil.rmtree(repo.path / "lib")
    repo.commit({".gitmodules": None})
    assert files(workspace, repo, first) == expected
    assert not notes
    shutil.rmtree(repo.path / ".git/modules/the.name/modules")
    assert members(workspace, pack(workspace, repo, first))["lib/inner"][0].isdir()
    assert "lacks their commits: lib/inner\n" in notes[0]


def test_lfs_pointers_are_noted_once(workspace, repo, notes):
    repo.commit({"model.bin": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"})
    repo.commit({"a": "a"})
    found = Repository(repo.path, workspace)
    for commit in found.first_parents("HEAD~.."):
        found.pack(commit)
    [note] = notes
    assert "LFS pointers" in note and note.endswith("model.bin")


def test_a_partial_clone_fetches_nothing_and_the_remedy_works(workspace, repo):
    repo.commit({"a": "old"})
    repo.commit({"a": "new"})
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone("clone", "--filter=blob:none")
    assert files(workspace, clone) == {"a": b"new"}
    remedy = "fetch --refetch --no-filter"
    assert remedy in refusal(pack, workspace, clone, "HEAD~")
    clone.git(*remedy.split())
    assert files(workspace, clone, "HEAD~") == {"a": b"old"}


def test_nothing_is_written_or_run_and_a_hooks_variables_do_not_count(workspace, repo, monkeypatch):
    other = Repo("other")
    other.commit({"other": ""})
    repo.commit({".gitattributes": "* filter=f diff=f\n", "a": "1"})
    repo.commit({"a": "2"})
    os.utime(repo.path / "a", (1, 1))  # which a refresh would write to the index
    program = write("program", f"#!/bin/sh\ntouch '{repo.path}/ran'\n").absolute()
    program.chmod(0o755)
    for key in ("core.fsmonitor", "core.pager", "filter.f.clean", "filter.f.smudge"):
        repo.git("config", key, program)

    def state():
        return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in repo.path.rglob("*")}

    before = state()
    monkeypatch.setenv("GIT_DIR", str(other.path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other.path / ".git/index"))
    assert len(Repository(repo.path, workspace).first_parents("HEAD~..")) == 2
    assert files(workspace, repo)["a"] == files(workspace, repo, ".")["a"] == b"2"
    assert state() == before


@pytest.mark.parametrize("ref", ["HEAD", "."])
@pytest.mark.parametrize(
    ("limit", "words"), [("WORK_BYTES", "data/big"), ("WORK_ENTRIES", "3 files")]
)
def test_the_checkouts_ignore_files_bring_work_under_the_limits(
    workspace, repo, monkeypatch, ref, limit, words
):
    repo.commit({"a": "a", "data/big": "x" * 9, "src/b.log": "", "src/c.log": "c"})
    monkeypatch.setattr(limits, limit, 3)
    assert words in refusal(pack, workspace, repo, ref)
    write(repo.path / ".twinbenchignore", "data/\n*.log\n")
    write(repo.path / "src/.twinbenchignore", "!c.log\n")
    assert files(workspace, repo, ref) == {"a": b"a", "src/c.log": b"c"}


def test_a_commit_that_no_checkout_could_hold_is_refused(workspace, repo):
    repo.commit({"a": "a"})
    blob, tree = repo.git("rev-parse", "HEAD:a", "HEAD^{tree}").split()
    for lines in (f"040000 tree {tree}\t..\n", f"120000 blob {blob}\tx\n040000 tree {tree}\tx\n"):
        commit = repo.git("commit-tree", "-m", "odd", repo.git("mktree", stdin=lines.encode()))
        assert "no checkout can hold" in refusal(pack, workspace, repo, commit)


def test_a_damaged_blob_stores_nothing(workspace, repo):
    repo.commit({"a": "".join(map(str, range(9000)))})
    blob = repo.git("rev-parse", "HEAD:a")
    path = repo.path / ".git/objects" / blob[:2] / blob[2:]
    start = path.read_bytes()[:2000]
    path.unlink()
    path.write_bytes(start)
    assert "git fsck" in refusal(pack, workspace, repo)
    assert not copies.stored_copies(workspace.home)


def test_changed_files_are_named_while_both_copies_are_stored(workspace, repo):
    (repo.path / "link").symlink_to("same")
    repo.commit({"same": "s", "edited": "1", "removed": "", "mode": ""})
    (repo.path / "mode").chmod(0o755)
    (repo.path / "link").unlink()
    (repo.path / "link").symlink_to("mode")
    repo.commit({"edited": "2", "removed": None, "new/added": ""})
    old, new = pack(workspace, repo, "HEAD~"), pack(workspace, repo)
    changed = ["edited", "link", "mode", "new/added", "removed"]
    assert copies.changed_files(old, new, workspace) == changed
    assert copies.changed_files(new, pack(workspace, repo, "."), workspace) == []
    gone = msgspec.structs.replace(old, sha256="0" * 64)
    assert copies.changed_files(gone, new, workspace) is None


def test_a_copy_is_known_by_its_time_or_by_its_origin(workspace, repo):
    repo.commit({"a": "a"})
    packed = pack(workspace, repo).sha256
    copies.origin_path(packed, workspace.home).unlink()
    built, _ = workspace.store.add([b"built"])
    workspace.store.add([b"an input"])
    copies.record_ignored(built, None, workspace.home)
    assert {path.name for path in copies.stored_copies(workspace.home)} == {packed, built}


def test_stored_values_are_checked():
    old = {"name": "p", "sha256": "0" * 64, "content": "0" * 64, "files": 1}
    assert msgspec.convert(old, Work).commit == ""
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(old | {"commit": "--all"}, Work)
    good = {"hash": "a" * 40, "short": "a" * 7, "subject": "s"}
    for bad in ({"hash": "a" * 41}, {"short": "b" * 7}, {"subject": "a\nb"}, {"subject": "\x1b"}):
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert(good | bad, Commit)
