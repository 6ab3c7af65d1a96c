import gzip
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, write
from tests.kit import cli as commands
from tests.kit.alpine import Apk
from tests.kit.archives import read_tar
from twinbench.core import assets

ENV = ("--env", "env.yaml")
LOCK = Path("env.lock.json")


def pins():
    return {
        package["name"]: package["version"] for package in json.loads(LOCK.read_bytes())["packages"]
    }


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """A copy of the shipped folders, for a test to play a newer twinbench with."""
    for name in ("rootfs", "csrc", "gobench", "envs"):
        shutil.copytree(ROOT / name, tmp_path / "shipped" / name)
    monkeypatch.setattr(assets, "ROOT", tmp_path / "shipped")
    return assets.ROOT


def test_the_last_line_is_the_hash_of_the_plain_tar(cli, alpine):
    first = cli("build-env", *ENV, "--output", "a.tar")
    second = cli("build-env", *ENV, "--output", "a.wsl")
    assert (
        first.out
        == second.out
        == f"sha256:{hashlib.sha256(Path('a.tar').read_bytes()).hexdigest()}\n"
    )
    assert gzip.decompress(Path("a.wsl").read_bytes()) == Path("a.tar").read_bytes()
    assert Path("a.wsl").read_bytes()[3:8] == bytes(5)  # no name and no time
    assert "Choosing the versions" in first.err
    assert "Choosing the versions" not in second.err


@pytest.mark.needs("linux")
def test_the_hash_ignores_clock_zone_locale_umask_folder_and_threads(cli, alpine, tmp_path):
    alpine.manifest("gcc", "perf", "musl-dev")
    built = cli("build-env", *ENV).last
    other = write(tmp_path / "别处 x/env.yaml", Path("env.yaml").read_bytes()).parent
    env = os.environ | {"TZ": "Asia/Shanghai", "LC_ALL": "C", "PYTHONHASHSEED": "7"}
    env["TWINBENCH_HOME"] = str(other / "home")
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *commands.COMMAND]
    assert (
        commands.run("build-env", *ENV, command=pinned, env=env, cwd=other, umask=0o077).last
        == built
    )
    assert (other / LOCK).read_bytes() == LOCK.read_bytes()


def test_the_hash_ignores_the_checkouts_line_endings(cli, alpine, shipped):
    built = cli("lock", *ENV).last
    for path in filter(Path.is_file, shipped.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("lock", *ENV, "--update").last == built


def test_a_newer_twinbench_never_makes_a_lock_stale(cli, alpine, shipped):
    alpine.manifest("zlib", name=shipped / "envs/alpine.yaml")
    built = cli("build-env").last
    write(shipped / "csrc/tb-pipe.c", "changed")
    alpine.manifest("gcc", name=shipped / "envs/alpine.yaml")
    for arguments in (["build-env"], ["lock"], ["build-env", "--env", "envs/alpine.lock.json"]):
        cli("clean", "--all", "--yes")
        assert cli(*arguments).last == built
    assert cli("lock", "--update").last != built


def test_an_edit_to_the_image_stops_the_build_and_one_to_vm_does_not(cli, alpine):
    built, before = cli("build-env", *ENV).last, LOCK.read_bytes()
    alpine.manifest(more="vm: {processors: 7}\nsuite: workloads\nname: other\n")
    assert cli("build-env", *ENV).last == built
    alpine.manifest("zlib")
    assert "is stale: `packages`" in cli.refuses("build-env", *ENV)
    assert LOCK.read_bytes() == before


def test_lock_keeps_the_pins_that_fit_and_update_moves_them(cli, alpine):
    alpine.manifest("zlib", "musl-dev")
    cli("lock", *ENV)
    alpine.main[3] = Apk("zlib", "2.0-r0", p="so:libz.so.1=2.0")
    alpine.publish()
    alpine.manifest("gcc")
    cli("lock", *ENV)
    assert pins() == {"gcc": "1.0-r0", "musl": "1.1-r0", "zlib": "1.0-r0"}
    cli("lock", *ENV, "--update")
    assert pins()["zlib"] == "2.0-r0"


def test_lock_dry_reads_only_the_base_and_indexes(cli, alpine, server, home):
    alpine.manifest("musl-dev")
    assert cli("lock", *ENV, "--dry").out == "musl 1.1-r0\nmusl-dev 1.1-r0\n"
    assert not [path for path in server.paths if path.endswith(".apk")]
    assert not LOCK.exists()
    assert not home.exists()


def test_a_full_store_makes_no_request_and_a_damaged_entry_is_fetched_again(
    cli, alpine, server, home
):
    alpine.manifest("zlib")
    assert "--offline forbids" in cli.refuses("build-env", *ENV, "--offline")
    assert not server.requests
    built = cli("build-env", *ENV).last
    cli("clean")
    server.requests.clear()
    assert cli("build-env", *ENV).last == built
    assert not server.requests
    write(home / "store" / json.loads(LOCK.read_bytes())["packages"][0]["input"]["sha256"], "rot")
    cli("clean")
    assert "zlib-1.0-r0.apk is not in the store" in cli.refuses("build-env", *ENV, "--offline")
    assert cli("build-env", *ENV).last == built
    assert len(server.requests) == 1


def test_a_damaged_image_is_never_handed_out(cli, alpine, home):
    built = cli("build-env", *ENV).last
    [stored] = (home / "images").glob("*.tar")
    good, times = stored.read_bytes(), stored.stat()
    stored.write_bytes(good[::-1])
    os.utime(stored, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "is damaged" in cli.refuses("build-env", *ENV, "--output", "a.tar")
    assert not Path("a.tar").exists()
    assert cli("build-env", *ENV).last == built
    assert stored.read_bytes() == good


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda lock: lock["image"].update(sha256="1" * 64), "but the lock records"),
        (lambda lock: lock["files"][0].update(text="x"), "the lock's copy of /etc/wsl"),
        (lambda lock: lock["files"][0].update(path="/../x"), "leaves the image's root"),
        (lambda lock: lock["base"].update(path="../../etc/passwd"), "not a plain relative path"),
        (lambda lock: lock["base"].update(sha256="../../x"), "not a valid lock"),
        (lambda lock: lock["base"].update(archive="own", path="env.yaml"), "author's own files"),
        (lambda lock: lock["manifest"]["vm"].update(swapFile="C:/x"), "not a WSL key"),
        (lambda lock: lock["manifest"]["vm"].update(memory="4GB\nkernel=x"), "not a size"),
        (lambda lock: lock["manifest"].update(suite="/etc/x.yaml"), "not a path in"),
        (lambda lock: lock.update(format=2), "upgrade twinbench"),
        (lambda lock: lock.update(composer=3), "upgrade twinbench"),
    ],
)
def test_an_edited_or_hostile_lock_is_refused(cli, alpine, edit, expected):
    cli("lock", *ENV)
    cli("clean", "--all", "--yes")
    lock = json.loads(LOCK.read_bytes())
    edit(lock)
    assert expected in cli.refuses("build-env", "--env", write("their.lock.json", json.dumps(lock)))


@pytest.mark.parametrize(
    "text", ['{"format": 1, "x": ' + "[" * 100_000, " " * 17_000_000, "[]"], ids=range(3)
)
def test_a_deep_huge_or_alien_json_file_is_refused(cli, text):
    assert "their.json" in cli.refuses("build-env", "--env", write("their.json", text))


def test_own_files_go_in_and_an_edit_makes_the_lock_stale(cli, alpine):
    write("data/run.sh", "#!/bin/sh\r\nls\r\n")
    write("data/table.csv", "a\r\n")
    write("blob", bytes(range(256)))
    alpine.manifest(more="files:\n- data\n- {from: blob, to: /etc/, mode: 600}\n")
    built = cli("build-env", *ENV, "--output", "image.tar").last
    found = {name: (info.mode, content) for name, (info, content) in read_tar("image.tar").items()}
    assert found["work/data/run.sh"] == (0o755, b"#!/bin/sh\nls\n")
    assert found["work/data/table.csv"] == (0o644, b"a\r\n")
    assert found["etc/blob"] == (0o600, bytes(range(256)))
    cli("clean", "--all", "--yes")
    assert "blob is one of the author's own files" in cli.refuses("build-env", "--env", LOCK)
    assert cli("build-env", *ENV).last == built
    write("data/new", "x")
    assert "/work/data/new changed" in cli.refuses("build-env", *ENV)


def test_a_mirrors_password_reaches_no_lock_or_message(cli, alpine, server, monkeypatch):
    monkeypatch.setenv(
        "TWINBENCH_ALPINE_MIRROR", server.url.replace("//", "//me:hunter2@") + "/alpine"
    )
    said = cli("build-env", *ENV).err + cli("doctor", *ENV, status=None).out
    alpine.path("APKINDEX.tar.gz").unlink()
    said += cli.refuses("lock", *ENV, "--update")
    said += cli.refuses(
        "lock", *ENV, "--update", "--mirror", "alpine=http://me:hunter2/x@127.0.0.1"
    )
    assert "hunter2" not in said + LOCK.read_text("utf-8")


def test_clean_removes_only_its_own_and_asks_before_the_irreplaceable(cli, alpine, home):
    cli("build-env", *ENV)
    mine = [
        write(path, "mine")
        for path in (home / "images/photo.png", home / "store/notes", "results/x/y")
    ]
    cli("clean")
    assert not list(home.glob("images/*.tar"))
    assert "1 stored input " in cli.refuses("clean", "--all")
    assert len(list(home.glob("store/*"))) == 2
    cli("clean", "--all", "--yes")
    assert len(list(home.glob("store/*"))) == 1
    assert all(path.exists() for path in mine)
