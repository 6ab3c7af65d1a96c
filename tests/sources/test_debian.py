import json
import shutil
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import read_tar
from tests.kit.debian import Deb, DebianMirror

pytestmark = pytest.mark.needs("apt")
ENV = ("--env", "env.yaml")


def manifest(*packages):
    write(
        "env.yaml", f"arch: x86_64\nbase: {{debian: bookworm}}\npackages: [{', '.join(packages)}]\n"
    )


def pins():
    return {
        p["name"]: p["version"] for p in json.loads(Path("env.lock.json").read_text())["packages"]
    }


@pytest.fixture
def debian(server, tmp_path, monkeypatch):
    mirror = DebianMirror(server.root)
    mirror.main += [
        Deb(
            "tool",
            "1:1.0+b1",
            scripts={"./postinst": "x"},
            Depends="libx | liby",
            Recommends="extra",
        ),
        *map(Deb, ["libx", "liby", "extra"]),
    ]
    mirror.security = [Deb("libx", "1.1")]
    mirror.publish()
    monkeypatch.setenv("APT_CONFIG", str(mirror.host_config(tmp_path / "apt", server.url)))
    manifest("tool")
    return mirror


def test_takes_the_hosts_mirrors_and_keys_but_not_its_hooks(cli, debian, tmp_path):
    cli("build-env", *ENV, "--output", "image.tar")
    locked = json.loads(Path("env.lock.json").read_text())
    assert pins().keys() == {"base-files", "busybox", "coreutils", "dash", "libx", "tool"}
    [libx] = [package["input"] for package in locked["packages"] if package["name"] == "libx"]
    assert (libx["archive"], libx["path"]) == ("debian-security", "pool/main/libx_1.1_amd64.deb")
    assert locked["skipped_scripts"] == {"tool": ["postinst"]}
    assert read_tar("image.tar")["etc/passwd"][1].startswith(b"root:x:0:0:")
    assert "127.0.0.1" not in json.dumps(locked)
    assert not (tmp_path / "apt/hook-ran").exists()


def test_a_locked_build_reads_no_index_and_needs_no_apt(cli, debian, server, monkeypatch):
    built = cli("build-env", *ENV).last
    for mirror in (
        [],
        ["--mirror", f"debian={server.url}/debian"],
        ["--mirror", f"debian={server.root}/debian"],
    ):
        cli("clean", "--all", "--yes")
        server.requests.clear()
        assert cli("build-env", *ENV, *mirror).last == built
        assert all(path.endswith(".deb") for path in server.paths)
        monkeypatch.setenv("PATH", "")


def test_lock_keeps_the_pins_that_fit_and_update_moves_them(cli, debian):
    cli("lock", *ENV)
    debian.main[1] = Deb("dash", "2.0")
    debian.main += [Deb("needy", Depends="libx (>= 2)"), Deb("plain")]
    debian.security = [Deb("libx", "2.0")]
    debian.publish()
    manifest("tool", "plain")
    cli("lock", *ENV)
    assert (pins()["dash"], pins()["libx"], pins()["plain"]) == ("1.0", "1.1", "1.0")
    manifest("needy")
    cli("lock", *ENV)
    assert (pins()["dash"], pins()["libx"]) == ("1.0", "2.0")
    assert not {"tool", "plain"} & pins().keys()
    cli("lock", *ENV, "--update")
    assert pins()["dash"] == "2.0"


def test_a_dropped_package_is_named(cli, debian):
    cli("lock", *ENV)
    debian.security = [Deb("libx", "2.0")]
    debian.publish()
    cli("clean", "--all", "--yes")
    message = cli.refuses("build-env", *ENV)
    assert "libx_1.1_amd64.deb" in message
    assert "lock --update" in message


def test_a_folder_mirror_may_lack_the_security_archive(cli, debian, tmp_path):
    shutil.copytree(debian.root / "debian", tmp_path / "a folder/debian")
    result = cli("lock", *ENV, "--dry", "--mirror", f"debian={tmp_path}/a folder/debian")
    assert "libx 1.0\n" in result.out
    assert "no bookworm-security" in result.err


def test_an_untrusted_index_and_an_unknown_package_are_refused(cli, debian, tmp_path):
    manifest("tooll")
    assert "tooll" in cli.refuses("lock", *ENV)
    (tmp_path / "apt/trusted.gpg.d/tests.gpg").unlink()
    assert "not signed" in cli.refuses("lock", *ENV)


def test_replaces_settles_a_clash(cli, debian):
    debian.main += [
        Deb("aa", files={"./x": "aa"}, Replaces="zz (<< 9)"),
        Deb("zz", files={"./x": "zz"}),
    ]
    debian.publish()
    manifest("aa", "zz")
    cli("build-env", *ENV, "--output", "image.tar")
    assert read_tar("image.tar")["x"][1] == b"aa"
