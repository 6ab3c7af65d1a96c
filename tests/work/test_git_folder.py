"""The `.git` in a copy gives the version stamps of a checkout, and nothing private."""

import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.kit import git, write
from tests.kit.git import Repo
from twinbench.work import git_folder
from twinbench.work.commits import Repository

pytestmark = pytest.mark.needs("git", "busybox")
STAMPS = (
    "describe --tags --dirty --always",
    "describe --always --long",
    "rev-parse --short HEAD",
    "log -1 --format=fuller --no-decorate",
    "status --porcelain",
)


@pytest.fixture
def repo(monkeypatch):
    git.isolate(monkeypatch)
    return Repo("project")


def pack(workspace, repo, ref="HEAD"):
    found = Repository(repo.path, workspace)
    return found.pack_working_tree() if ref == "." else found.pack(found.commit(ref))


def unpacked(workspace, repo, ref="HEAD"):
    """The copy, as a guest unpacks it."""
    work = pack(workspace, repo, ref)
    Path(work.sha256).mkdir()
    archive = workspace.store.path(work.sha256)
    subprocess.run(["busybox", "tar", "-xf", archive, "-C", work.sha256], check=True)
    assert Path(work.sha256, ".git").is_dir()
    return Repo(work.sha256)


def stamps(repo):
    return [repo.git(*line.split()) for line in STAMPS]


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_commit_has_the_stamps_of_its_checkout(workspace, repo, algorithm):
    repo = Repo(algorithm, f"--object-format={algorithm}")
    (repo.path / "link").symlink_to("a")
    repo.commit({"a": "1", "src/run.sh": "#!/bin/sh\n", "big": "", ".twinbenchignore": "big"})
    repo.git("tag", "-a", "-m", "first", "v1")
    repo.commit({"a": "2"})
    repo.git("tag", "light")
    repo.commit({"a": "3", "go.mod": "module m"})
    copy = unpacked(workspace, repo)
    copy.git("diff-index", "--quiet", "HEAD")  # first, since the others refresh the index
    assert stamps(copy) == stamps(repo)
    assert copy.git("rev-list", "--count", "HEAD") == "3"
    assert copy.git("show", "HEAD:go.mod") == "module m"
    write(copy.path / "a", "by the build")
    assert copy.git("describe", "--dirty").endswith("-dirty")


@pytest.mark.parametrize("change", ["none", "edit", "remove", "stage", "untracked"])
def test_a_working_tree_is_as_dirty_as_its_checkout(workspace, repo, change):
    repo.commit({"a": "1", "b": "2"})
    if change == "remove":
        (repo.path / "a").unlink()
    elif change != "none":
        write(repo.path / ("a" if change == "edit" else "new"), "3")
    if change == "stage":
        repo.git("add", "new")
    assert stamps(unpacked(workspace, repo, ".")) == stamps(repo)


def test_a_long_history_is_cut_but_describes_a_merged_old_branch_rightly(
    workspace, repo, monkeypatch
):
    monkeypatch.setattr(git_folder, "_LEAST_COMMITS", 1)
    monkeypatch.setattr(git_folder, "_MOST_VISITED", 1)
    parents = {number: [number - 1] for number in range(2, 61)} | {58: [50], 59: [57, 58]}
    stream = "".join(
        f"commit refs/heads/main\nmark :{number}\ncommitter A <a@b> {number}000 +0000\ndata 0\n"
        + "".join(f"{word} :{n}\n" for word, n in zip(("from", "merge"), own, strict=False))
        for number, own in ({1: []} | parents).items()
    )
    repo.git("fast-import", "--quiet", stdin=f"{stream}reset refs/tags/v1\nfrom :55\n".encode())
    copy = unpacked(workspace, repo)
    assert stamps(copy) == stamps(repo)
    assert int(copy.git("rev-list", "--count", "HEAD")) < 20


def test_a_shallow_clone_and_its_submodule_keep_their_own_stamps(workspace, repo):
    Repo("library").commit({"l": "l"}, "library")
    repo.commit({"a": "1"})
    repo.git("submodule", "add", "-q", "../library", "lib")
    repo.commit({})
    clone = repo.clone("clone", "--depth=1")
    clone.git(
        "-c", f"submodule.lib.url={Path('library').absolute()}", "submodule", "update", "--init"
    )
    copy = unpacked(workspace, clone)
    assert stamps(copy) == stamps(clone)
    assert copy.git("-C", "lib", "log", "--format=%s") == "library"


def test_nothing_private_comes_along_and_only_a_tag_changes_the_copy(workspace, repo):
    old = repo.commit({"password": "PRIVATE"})
    repo.commit({"password": None, "a": "1"})
    first = pack(workspace, repo)
    repo.git("remote", "add", "origin", "https://me:PRIVATE@example.invalid/x")
    write(repo.path / ".git/hooks/post-index-change", "PRIVATE")
    repo.git("checkout", "-q", "-b", "PRIVATE")
    repo.commit({"later": ""}, "PRIVATE")
    repo.git("tag", "PRIVATE-tag")
    repo.git("gc", "-q")
    assert pack(workspace, repo, "main") == first
    assert b"PRIVATE" not in workspace.store.path(first.sha256).read_bytes()
    objects = unpacked(workspace, repo, "main").git("cat-file", "--batch-all-objects", "--batch")
    assert old in objects and "PRIVATE" not in objects
    repo.git("tag", "v1", "main")
    tagged = pack(workspace, repo, "main")
    assert tagged.sha256 != first.sha256 and tagged.content == first.content


def test_a_repository_without_commits_has_no_git_folder(workspace, repo):
    write(repo.path / "a", "1")
    with tarfile.open(workspace.store.path(pack(workspace, repo, ".").sha256)) as archive:
        assert archive.getnames() == ["./a"]
